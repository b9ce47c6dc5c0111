"""The hard tier: a few ways to train one, and the choice among them by cross-validation."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, dense
from stockade.core.threats.cover import greedy_cover
from stockade.core.threats.limits import Limits
from stockade.models.experts.binning import Binned, ValueCounts
from stockade.models.experts.drops import largest_drops
from stockade.models.experts.scorer import Experts
from stockade.models.experts.shapes import edit_costs
from stockade.models.experts.solver import Schedule, solve_experts
from stockade.models.hardened.solver import HardenedProblem, Rooms
from stockade.models.hardened.strength import TUNING_TOLERANCE, fit_linear
from stockade.models.tiers.folds import ALL_ROWS, Folds, run_fits
from stockade.models.tiers.thresholds import comparison_rates, cut_for_rate
from stockade.models.training_set import TrainingSet

LEARNED_ROWS = 40_000  # more add little, since a fit draws fewer than this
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
TRIAL_RATES = (
    0.3,
    0.45,
    0.65,
    0.9,
)  # times the target, of which the hard tier gets a part. Their mean is steadier than any one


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

    def fit(self, lesson: TierData, trial: bool) -> Experts:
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

    def fit(self, lesson: TierData, trial: bool) -> Experts:
        # A threshold that rests on fewer than a few rows would follow their noise.
        rate = max(lesson.max_fpr, 3 / np.count_nonzero(~lesson.malicious))
        affordable = min(MAX_POINTS // lesson.binned.bins.count, int(lesson.malicious.sum()) // ROWS_PER_EXPERT)
        schedule = replace(
            self.schedule,
            mass=min(self.schedule.mass * rate, 0.4),
            n_experts=FEW_EXPERTS * (1 if trial else int(np.clip(affordable // FEW_EXPERTS, 1, 4))),
            n_rounds=5 if trial else 10,
        )
        return solve_experts(lesson.binned, lesson.malicious, lesson.weights, lesson.limits, schedule, lesson.seed)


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

    def fit(self, lesson: TierData, trial: bool) -> Experts:
        binned = lesson.binned
        encoding, limits = _linear_encoding(binned, lesson.limits)
        X = sparse.csr_array(binned.rows @ encoding)
        signs = np.where(lesson.malicious, 1.0, -1.0)
        problem = HardenedProblem(X, signs, lesson.weights, Rooms.of(X, limits))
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
    own = Limits(*(part[feature] for part in limits))._replace(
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
    return encoding, own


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
    """Fits hard tiers on the folds of one training set. The rows are binned once for all of them."""

    def __init__(
        self, rows: TrainingSet, limits: Limits, categorical: Array, max_fpr: float, seed: int, simplest: bool
    ) -> None:
        self.rows = rows
        self.limits = limits
        self.max_fpr = max_fpr
        self.seed = seed
        numbered = replace(rows, origin=np.arange(len(rows)))
        self.sample = numbered.sample(max(LEARNED_ROWS, int(100 / max_fpr)), seed)
        tally = ValueCounts.of(self.sample.X)
        self.designs: list[Design] = [SIMPLEST] if simplest else _designs_for(tally, categorical)
        binnings = {design.binning for design in self.designs}
        self.binned = {binning: Binned.of(tally, categorical, *binning) for binning in binnings}

    def fit(self, design: Design, folds: Folds, fold: int, trial: bool = False) -> Experts:
        """The fit on all rows but one fold's."""
        sample = self.sample
        kept = np.flatnonzero(np.isin(sample.origin, folds.learned(fold)))
        binned = self.binned[design.binning].take(kept)
        if not binned.rows.nnz:  # nothing varies, so there is nothing to learn
            return binned.experts(np.zeros((binned.bins.count, 1)), np.zeros(1))
        lesson = TierData(binned, sample.signs[kept] > 0, sample.weights[kept], self.limits, self.max_fpr, self.seed)
        return design.fit(lesson, trial)

    def trials(self, folds: Folds, n_jobs: int | None) -> dict[Design, float]:
        """The mean proven edits over held-out malicious rows, near the target rate, of the designs that contend."""
        found: dict[Design, list[_Trial]] = {design: [] for design in self.designs}

        def run(designs: list[Design], numbers: list[int]) -> dict[Design, float]:
            jobs = [(design, folds, fold) for design in designs for fold in numbers]
            results = run_fits("Choosing the hard tier", HardTrainer._trial, self, jobs, n_jobs)
            for job, trial in zip(jobs, results, strict=True):
                found[job[0]].append(trial)
            return {design: self._proven_edits(found[design]) for design in designs}

        numbers = list(range(folds.count)) or [ALL_ROWS]
        if len(self.rows) < FEW_ROWS:  # one fold says too little
            return run(self.designs, numbers)
        edits = run(self.designs, numbers[:1])
        contenders = [design for design in edits if edits[design] >= CONTENDING * max(edits.values())]
        return run(contenders, numbers[1:] if len(contenders) > 1 else [])

    def _trial(self, job: tuple[Design, Folds, int]) -> "_Trial":
        design, folds, fold = job
        experts = self.fit(design, folds, fold, trial=True)
        sample = self.sample
        held = folds.of_row[sample.origin] == fold
        benign = np.flatnonzero(held & (sample.signs < 0))
        attacked = np.flatnonzero(held & (sample.signs > 0))
        attacked = attacked[: np.clip(ATTACKED_CELLS // sample.X.shape[1], 10, ATTACKED_ROWS)]
        rows = dense(sample.X[attacked])
        scores = experts.expert_scores(rows)
        drops = largest_drops(experts, rows, scores.argmax(axis=1), self.limits)
        gains, costs = self.limits.per_edit(drops)
        useful = gains.any(axis=0)
        return _Trial(
            benign_scores=experts.scores(sample.X[benign]),
            benign_weights=sample.weights[benign],
            scores=scores.max(axis=1),
            weights=sample.weights[attacked],
            gains=gains[:, useful],
            costs=costs[useful],
        )

    def _proven_edits(self, trials: list["_Trial"]) -> float:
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


class _Trial(NamedTuple):
    """One fold's held-out rows. Each malicious one comes with what every edit takes from its highest expert."""

    benign_scores: Array
    benign_weights: Array
    scores: Array
    weights: Array
    gains: Array
    costs: Array


def _designs_for(tally: ValueCounts, categorical: Array) -> list[Design]:
    designs: list[Design] = [SHARP, SMOOTH]
    if (tally.n_distinct[~categorical] > COARSE_BINS).any():
        designs.append(COARSE)
    n_rows, width = tally.by_column.shape
    if n_rows < FEW_ROWS or (width >= WIDE and tally.by_column.nnz < SPARSE_BELOW * n_rows * width):
        designs += LINEAR
    return designs
