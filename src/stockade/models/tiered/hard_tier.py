"""The hard tier: a few ways to train one, and the choice among them by cross-validation."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, dense
from stockade.core.threats.cover import greedy_cover
from stockade.core.threats.limits import Limits
from stockade.models.experts.binning import Binned, ValueCounts, fit_bins
from stockade.models.experts.drops import largest_drops
from stockade.models.experts.scorer import Experts
from stockade.models.experts.shapes import edit_costs
from stockade.models.experts.solver import Schedule, solve_experts
from stockade.models.hardened.solver import HardenedProblem, Rooms
from stockade.models.hardened.strength import TUNING_TOLERANCE, fit_linear
from stockade.models.tiered.blanks import HARD, UsualCells, with_blank_counter, with_typical_blanks
from stockade.models.tiers.folds import ALL_ROWS, Folds, run_fits
from stockade.models.tiers.scorer import Tiers
from stockade.models.tiers.thresholds import comparison_rates, cut_for_rate
from stockade.models.training_set import DistinctRows

LEARNED_ROWS = 40_000  # more add little, since a fit draws fewer than this
LEARNED_ENTRIES = 12_000_000  # cells other than zero in those rows, so that a wide table takes little memory
TALLIED_ENTRIES = 2_000_000  # and in the rows that place the cuts
MAX_COLUMNS = 4096  # for a bank; the linear model takes them all
FEW_EXPERTS = 32  # a bank has up to four times as many, as far as these two allow:
MAX_POINTS = 300_000
ROWS_PER_EXPERT = 6
FINE_BINS = 16
COARSE_BINS = 3
WIDE = 500  # columns, from which a sparse table is tried with the linear model too
SPARSE_BELOW = 0.15
FEW_ROWS = 1500  # and so is a small one
ATTACKED_ROWS = 200  # in each fold of a trial, or as many as have this many cells:
ATTACKED_CELLS = 300_000
CONTENDING = 0.7  # a design with less than this share of the best one's edits on the first fold is tried no further
# Times the target, of which the hard tier gets a part. Their mean is steadier than any one.
TRIAL_RATES = (0.3, 0.45, 0.65, 0.9)


class TierData(NamedTuple):
    """What one fit learns from."""

    binned: Binned
    malicious: Array
    weights: Array
    limits: Limits
    max_fpr: float
    seed: int


class Design(Protocol):
    """One way to train a hard tier."""

    @property
    def name(self) -> str: ...

    @property
    def binning(self) -> tuple[int, int | None]:
        """The most bins in a column, and the most columns."""

    def fit(self, data: TierData, trial: bool) -> Experts:
        """A fit for a `trial` may cut corners."""


@dataclass(frozen=True)
class BankDesign:
    """A bank of additive experts. The `mass` of its schedule is in multiples of the target rate."""

    name: str
    n_bins: int
    schedule: Schedule

    @property
    def binning(self) -> tuple[int, int | None]:
        return self.n_bins, MAX_COLUMNS

    def fit(self, data: TierData, trial: bool) -> Experts:
        # A threshold that rests on fewer than a few rows would follow their noise.
        rate = max(data.max_fpr, 3 / np.count_nonzero(~data.malicious))
        affordable = min(MAX_POINTS // data.binned.bins.count, int(data.malicious.sum()) // ROWS_PER_EXPERT)
        schedule = replace(
            self.schedule,
            mass=min(self.schedule.mass * rate, 0.4),
            n_experts=FEW_EXPERTS * (1 if trial else int(np.clip(affordable // FEW_EXPERTS, 1, 4))),
            n_rounds=5 if trial else 10,
        )
        return solve_experts(data.binned, data.malicious, data.weights, data.limits, schedule, data.seed)


@dataclass(frozen=True)
class LinearDesign:
    """The linear hardened model on the ranks of bins, written as one expert."""

    strength: float

    @property
    def name(self) -> str:
        return f"linear, strength {self.strength:g}"

    @property
    def binning(self) -> tuple[int, int | None]:
        return FINE_BINS, None

    def fit(self, data: TierData, trial: bool) -> Experts:
        binned = data.binned
        encoding, limits = _linear_encoding(binned, data.limits)
        X = sparse.csr_array(binned.rows @ encoding)
        signs = np.where(data.malicious, 1.0, -1.0)
        problem = HardenedProblem(X, signs, data.weights, Rooms.of(X, limits))
        fit = fit_linear(problem, "worst-case", self.strength, None, TUNING_TOLERANCE * (10 if trial else 1))
        # Scaled by its strength, the score counts edits, as a bank's does.
        return binned.experts(self.strength * (encoding @ fit.weights)[:, None], np.array([self.strength * fit.bias]))


def _linear_encoding(binned: Binned, limits: Limits) -> tuple[sparse.csr_array, Limits]:
    """A sparse matrix from bins to the linear model's columns, and the limits of those columns.

    A number becomes its bin's rank, counted from zero's bin. A blank or a category has a column of its own.
    """
    bins = binned.bins
    every = np.arange(bins.count)
    ranked = binned.ordered[bins.owner]
    ranked[bins.blank] = False
    ranks = (every - bins.zero[bins.owner]) / np.diff(bins.first_cut)[bins.owner]
    starts = np.where(ranked, bins.first[bins.owner], every)
    firsts, column = np.unique(starts, return_inverse=True)
    values = np.where(ranked, ranks, every != bins.zero[bins.owner])
    encoding = sparse.csr_array((values, (every, column)), shape=(bins.count, len(firsts)))

    feature = bins.columns[bins.owner[firsts]]
    free = ~ranked[firsts] & limits.movable[feature]
    unlimited = np.full(len(firsts), np.inf)
    of_bins = Limits(*(part[feature] for part in limits))._replace(
        first=np.arange(len(firsts) + 1),
        lower=np.minimum(np.minimum.reduceat(values, firsts), 0),
        upper=np.maximum.reduceat(values, firsts),
        rises=limits.rises[feature] | free,
        falls=limits.falls[feature] | free,
        cost=edit_costs(limits)[feature],
        max_change=unlimited,
        max_ratio=unlimited,
        group=np.arange(len(firsts)),
    )
    return encoding, of_bins


SHARP = BankDesign(
    "experts, sharp", FINE_BINS, Schedule(0.8, softness=0.4, smoothing=2e-4, blend=0.4, learning_rate=0.1)
)
SMOOTH = BankDesign(
    "experts, smooth", FINE_BINS, Schedule(1.3, softness=0.7, smoothing=2e-3, blend=1.7, learning_rate=0.2)
)
COARSE = BankDesign("experts, coarse", COARSE_BINS, replace(SMOOTH.schedule, mass=2.0, smoothing=2e-4))
SIMPLEST = LinearDesign(1.0)
LINEAR = (LinearDesign(1.5), LinearDesign(4.0))


class HardTrainer:
    """Fits hard tiers on parts of one training set. A sample of its rows is binned once for all of them."""

    design: Design

    def __init__(
        self, rows: DistinctRows, learned: Array, limits: Limits, categorical: Array, max_fpr: float, seed: int
    ) -> None:
        """`learned` has the positions of the rows that any fit may learn from."""
        self.rows = rows
        self.limits = limits
        self.categorical = categorical
        self.max_fpr = max_fpr
        self.seed = seed
        per_row = _entries_per_row(rows)
        size = min(max(LEARNED_ROWS, int(100 / max_fpr)), max(int(LEARNED_ENTRIES / per_row), FEW_ROWS))
        drawn, weights = rows.take(learned).sample_weights(size, seed)
        self.positions = learned[drawn]
        self.sample = replace(rows.take(self.positions), weights=weights)
        self.n_tallied = max(int(TALLIED_ENTRIES / per_row), FEW_ROWS)
        self.binned: dict[tuple[int, int | None], Binned] = {}

    def choose_design(self, folds: Folds, simplest: bool, n_jobs: int | None) -> dict[str, float]:
        """Settle on a design by short trials. Returns the mean proven edits of those that came close, by name."""
        tally = ValueCounts.of(self.sample.sample(self.n_tallied, self.seed).cells())
        designs: list[Design] = [SIMPLEST] if simplest else _designs_for(tally, self.categorical)
        for binning in {design.binning for design in designs}:
            bins = fit_bins(tally, self.categorical, *binning)
            self.binned[binning] = Binned.of(bins, self.sample.blocks(), self.categorical)
        del tally
        edits = self._trials(designs, folds, n_jobs)
        self.design = max(edits, key=edits.__getitem__)
        self.binned = {self.design.binning: self.binned[self.design.binning]}
        return {design.name: mean for design, mean in edits.items()}

    def held_out_scores(self, learned: Array, held_out: Array) -> Array:
        return self.rows.take(held_out).scores(self.scorer(learned))

    def scorer(self, learned: Array) -> Experts:
        return self._fit(self.design, learned, trial=False)

    def with_blank_counter(self, tiers: Tiers) -> Tiers:
        """The joined tiers, of which the hard one now also flags a row that lacks most of its columns."""
        hard = tiers[HARD]
        assert isinstance(hard.scorer, Experts)
        usual = UsualCells.of(self.binned[self.design.binning], self.sample.malicious, self.sample.weights)
        counting = replace(hard, scorer=with_blank_counter(hard.scorer, usual, self.limits))
        return replace(tiers, tiers=tuple(counting if tier is hard else tier for tier in tiers.tiers))

    def _fit(self, design: Design, learned: Array, trial: bool) -> Experts:
        kept = np.flatnonzero(np.isin(self.positions, learned))
        binned = self.binned[design.binning].take(kept)
        if not binned.rows.nnz:  # nothing varies, so there is nothing to learn
            return binned.experts(np.zeros((binned.bins.count, 1)), np.zeros(1))
        sample = self.sample.take(kept)
        data = TierData(binned, sample.malicious, sample.weights, self.limits, self.max_fpr, self.seed)
        usual = UsualCells.of(binned, sample.malicious, sample.weights)
        return with_typical_blanks(design.fit(data, trial), usual, self.limits)

    def _trials(self, designs: list[Design], folds: Folds, n_jobs: int | None) -> dict[Design, float]:
        """The mean proven edits over held-out malicious rows, near the target rate, of the designs that contend."""
        found: dict[Design, list[_DesignTrial]] = {design: [] for design in designs}

        def run(tried: list[Design], numbers: list[int]) -> dict[Design, float]:
            jobs = [(design, folds, fold) for design in tried for fold in numbers]
            results = run_fits("Choosing the hard tier", HardTrainer._trial, self, jobs, n_jobs)
            for job, trial in zip(jobs, results, strict=True):
                found[job[0]].append(trial)
            return {design: self._proven_edits(found[design]) for design in tried}

        numbers = list(range(folds.count)) or [ALL_ROWS]
        if len(self.sample) < FEW_ROWS:  # one fold says too little
            return run(designs, numbers)
        edits = run(designs, numbers[:1])
        contenders = [design for design in edits if edits[design] >= CONTENDING * max(edits.values())]
        return run(contenders, numbers[1:] if len(contenders) > 1 else [])

    def _trial(self, job: tuple[Design, Folds, int]) -> "_DesignTrial":
        design, folds, fold = job
        experts = self._fit(design, folds.learned(fold), trial=True)
        sample = self.sample
        held = folds.of_row[self.positions] == fold
        benign = np.flatnonzero(held & (sample.signs < 0))
        attacked = np.flatnonzero(held & (sample.signs > 0))
        attacked = attacked[: np.clip(ATTACKED_CELLS // sample.width, 10, ATTACKED_ROWS)]
        rows = dense(sample.cells(attacked)).astype(np.float64)
        scores = experts.expert_scores(rows)
        drops = largest_drops(experts, rows, scores.argmax(axis=1), self.limits)
        gains, costs = self.limits.per_edit(drops)
        useful = gains.any(axis=0)
        return _DesignTrial(
            benign_scores=sample.take(benign).scores(experts),
            benign_weights=sample.weights[benign],
            scores=scores.max(axis=1),
            weights=sample.weights[attacked],
            gains=gains[:, useful],
            costs=costs[useful],
        )

    def _proven_edits(self, trials: list["_DesignTrial"]) -> float:
        """A row that no edits can help counts as changing every feature that can change."""
        benign_scores = np.concatenate([trial.benign_scores for trial in trials])
        benign_weights = np.concatenate([trial.benign_weights for trial in trials])
        weights = np.concatenate([trial.weights for trial in trials])
        if not len(weights) or not len(benign_weights):  # folds of groups may lack a class
            return 0.0
        everything = max(self.limits.ungrouped().cost[self.limits.movable].sum(), self.limits.cost.min())
        means = []
        for rate in comparison_rates(self.max_fpr, TRIAL_RATES, len(benign_weights)):
            threshold = cut_for_rate(benign_scores, rate, benign_weights, new_rows=1)
            costs = [greedy_cover(trial.gains, trial.costs, trial.scores - threshold)[1] for trial in trials]
            means.append(np.average(np.minimum(np.concatenate(costs), everything), weights=weights))
        return float(np.mean(means))


class _DesignTrial(NamedTuple):
    """One fold's held-out rows. Each malicious one comes with what every edit takes from its highest expert."""

    benign_scores: Array
    benign_weights: Array
    scores: Array
    weights: Array
    gains: Array
    costs: Array


def _entries_per_row(rows: DistinctRows) -> float:
    """About how many of a row's cells are not zero."""
    block = next(rows.blocks())
    return max((block != 0).sum() / block.shape[0], 1.0)


def _designs_for(tally: ValueCounts, categorical: Array) -> list[Design]:
    designs: list[Design] = [SHARP, SMOOTH]
    if (tally.n_distinct[~categorical] > COARSE_BINS).any():
        designs.append(COARSE)
    is_wide_and_sparse = tally.width >= WIDE and tally.n_entries < SPARSE_BELOW * tally.n_rows * tally.width
    if tally.n_rows < FEW_ROWS or is_wide_and_sparse:
        designs += LINEAR
    return designs
