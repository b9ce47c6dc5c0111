"""Fitting a tiered table model: wrong labels, folds, the hard tier's design, the tiers, the thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from joblib import effective_n_jobs

from stockade.core.arrays import Array, is_sparse
from stockade.core.memory import require_memory
from stockade.core.notes import audience
from stockade.core.parallel.processes import on_cluster
from stockade.core.splits import hold_out
from stockade.core.threats.limits import Limits
from stockade.models.scorer import Scorer
from stockade.models.tiered.accurate_tier import LARGE, BoostedTrees, TierTrainer
from stockade.models.tiered.blanks import ACCURATE, HARD, RISING
from stockade.models.tiered.hard_tier import HardTrainer
from stockade.models.tiered.memory import fit_bytes
from stockade.models.tiered.rising_tier import RisingTrees, readable_columns
from stockade.models.tiered.shares import with_best_shares
from stockade.models.tiers.folds import ALL_ROWS, Folds, run_fits
from stockade.models.tiers.joining import FittedTier, join_tiers, table_tail_aim
from stockade.models.tiers.mislabelled import CROWD, Strays
from stockade.models.tiers.scorer import Tiers
from stockade.models.tiers.thresholds import DEFAULT_FPR, n_counted, supported_rate
from stockade.models.training_set import DistinctRows

MIN_ROWS = 30  # of each class, for trees and experts
MANY_ROWS = 20_000  # fewer folds will do
FEW_PATTERNS = 500
# One hold-out takes the place of folds in a large table, if it need not be a greater share of the rows than this
# to hold the least number of false positives. It is no larger than it must be to hold the most.
MOST_HELD_OUT = 0.2
HELD_OUT_FALSE_POSITIVES = (40, 100)
TOO_MANY_STRAYS = (
    "About {:.0%} of the benign rows score just as malicious ones do, which is too many to leave out, so they set the "
    "threshold. Check the labels, or add columns that tell these rows apart."
)


class TieredFit(NamedTuple):
    """A fitted model, and what was found on the way. The arrays are over the distinct rows."""

    scorer: Tiers
    fpr: float  # that the thresholds are set for
    scores: Array  # each row's, out of fold where `judged` is above zero
    judged: Array  # the weights of the rows by which the model is judged, and 0 for the others
    mislabelled: Array  # the positions of benign rows that no tier learned from, the most plainly malicious first
    mislabelled_counted: bool  # whether those still helped to set the thresholds
    hard_share: float
    proven_edits: dict[str, float]  # of each design of the hard tier that came close


@dataclass(frozen=True, eq=False)
class TieredFitter:
    """Everything that a tiered model is fitted from. The arrays are over the distinct rows."""

    rows: DistinctRows
    n_given: int  # rows, before copies were merged
    limits: Limits
    categorical: Array
    max_fpr: float
    seed: int
    n_jobs: int | None
    left_out: Array  # marks the rows that are not to be learned from
    counted: Array  # the weights of the benign rows that are to set the thresholds, and 0 for the others
    vouched_for: Array  # marks the rows whose labels are not to be doubted
    given_tiers: Sequence[FittedTier] = ()  # joined with its own. One that is fixed or `ACCURATE` replaces the trees
    accurate: TierTrainer | None = None  # and so does this

    @cached_property
    def is_repetitive(self) -> bool:
        """Where a few patterns make up all the rows, new rows repeat them. Folds would hide whole patterns."""
        return len(self.rows) <= min(FEW_PATTERNS, self.n_given / 10)

    @cached_property
    def has_few_rows(self) -> bool:
        """Whether there are too few for trees and experts, so that the hard tier is the linear model."""
        smaller_class = np.bincount(self.rows.malicious[~self.left_out], minlength=2).min()
        return not self.is_repetitive and bool(smaller_class < MIN_ROWS)

    @cached_property
    def is_large(self) -> bool:
        """A large table's fits run in turn, with the threads inside each, so that more cores take no more memory."""
        return len(self.rows) * self.rows.width > LARGE and not is_sparse(self.rows.table)

    @property
    def _side_by_side(self) -> int | None:
        return 1 if self.is_large else self.n_jobs

    @property
    def _trees(self) -> BoostedTrees:
        n_threads = effective_n_jobs(self.n_jobs) if self.is_large else 1
        return BoostedTrees(self.rows, self.categorical, self.seed, n_threads, self.limits)

    def fit(self) -> TieredFit:
        rows = self.rows
        if self.is_large and not on_cluster():
            require_memory(
                fit_bytes(len(rows), rows.width), f"Training on {len(rows):,} rows of {rows.width:,} columns"
            )
        strays, mislabelled = self._strays()
        held_out = self._single_hold_out()
        left_out = self.left_out | self._mask(mislabelled) | held_out
        judged = held_out if held_out.any() else np.ones(len(rows), bool)
        rate = supported_rate(self.max_fpr, n_counted(self.counted * judged))

        hard = HardTrainer(rows, np.flatnonzero(~left_out), self.limits, self.categorical, rate, self.seed)
        proven_edits = hard.choose_design(self._folds(3, left_out), self.has_few_rows, self._side_by_side)
        n_folds = 0 if held_out.any() else 3 if len(rows) > MANY_ROWS else 5
        tiers = self._fitted_tiers(hard, self._folds(n_folds, left_out))
        strays_count = not len(mislabelled) or not strays.crowd_out(self.max_fpr)
        if not strays_count:  # the full model finds more of them than the quick one did
            judged = judged & ~self._mask(strays.highest(tiers[0].held_out, rate))
        counted = self.counted * judged
        fixed = [tier for tier in self.given_tiers if tier.fixed]
        tiers = with_best_shares([*fixed, *tiers], counted, rows.weights * judged * rows.malicious, rate)
        hard_share = next(tier.share for tier in tiers if tier.name == HARD)
        tiers += [tier for tier in self.given_tiers if not tier.fixed and tier.name != ACCURATE]

        # Choosing the shares on these rows costs about one false positive. Folds' weaker fits make up for it.
        spare = 1 / n_counted(counted) if len(tiers) > 1 and left_out[counted > 0].all() else 0
        tail_aim = table_tail_aim(rate, counted)
        joined = join_tiers(tiers, rows.width, max(rate - spare, rate / 2), counted, tail_aim=tail_aim)
        return TieredFit(
            scorer=hard.with_blank_counter(joined.scorer),
            fpr=rate,
            scores=joined.held_out_scores(tiers),
            judged=rows.weights * judged,
            mislabelled=mislabelled,
            mislabelled_counted=strays_count,
            hard_share=hard_share,
            proven_edits=proven_edits,
        )

    def _mask(self, positions: Array) -> Array:
        return np.isin(np.arange(len(self.rows)), positions)

    def _strays(self) -> tuple[Strays, Array]:
        """How many benign rows are malicious, and the positions of the likeliest, unless chance explains them."""
        rows = self.rows
        classes = ~rows.malicious & ~self.vouched_for, rows.malicious, rows.weights
        folds = self._folds(3, np.zeros(len(rows), bool))
        if folds.count and not self.has_few_rows:
            scores = self._trees.quick_scores(folds, self._side_by_side)
            strays = Strays.estimated(scores, *classes)
            if strays.are_certain or strays.outnumber(self.max_fpr):
                return strays, strays.highest(scores, DEFAULT_FPR)
            if strays.are_too_many and CROWD < strays.surely < 0.5:  # with more, the columns plainly tell nothing
                audience().notes([TOO_MANY_STRAYS.format(strays.count / (strays.weights @ strays.suspect))])
        return Strays(*classes), np.empty(0, np.int64)

    def _single_hold_out(self) -> Array:
        """Marks the rows that take the place of folds in a large table, where refits are dear. Otherwise none."""
        rows = self.rows
        available = (self.counted > 0) & ~self.left_out
        least, most = np.array(HELD_OUT_FALSE_POSITIVES) / self.max_fpr
        if self.is_large and available.any():
            share = min(MOST_HELD_OUT, most / available.sum())
            held_out = hold_out(rows.fold_keys, rows.malicious, share, self.seed)
            is_fair = all(0 < held_out[side].mean() < 2 * share for side in (rows.malicious, available))
            if is_fair and (held_out & available).sum() >= least:  # groups may be too uneven
                return held_out
        return np.zeros(len(rows), bool)

    def _folds(self, count: int, left_out: Array) -> Folds:
        """The rows that are left out are scored by the final fit, which has not seen them either."""
        rows = self.rows
        folds = Folds.none(len(rows))
        if count and not self.is_repetitive:
            folds = Folds.dealt([rows.fold_keys, rows.fingerprints], rows.malicious, count, self.seed)
        folds = folds.without(left_out, rows.malicious)
        return replace(folds, of_row=np.where(left_out, ALL_ROWS, folds.of_row))

    def _fitted_tiers(self, hard: HardTrainer, folds: Folds) -> list[FittedTier]:
        """The hard tier, and the accurate and the rising one where they apply. All their fits run side by side."""
        trainers: dict[str, TierTrainer] = {}
        if self.accurate is not None:
            trainers[ACCURATE] = self.accurate
        elif not self.has_few_rows and not any(tier.fixed or tier.name == ACCURATE for tier in self.given_tiers):
            trainers[ACCURATE] = self._trees
        trainers[HARD] = hard
        if not self.has_few_rows and len(readable_columns(self.limits)):
            trainers[RISING] = RisingTrees(self.rows, self.limits, self.categorical, self.seed)
        numbers = np.union1d(folds.of_row, ALL_ROWS).tolist()
        jobs = [(name, fold) for name in trainers for fold in numbers]
        done = run_fits("Fitting the tiers", _fit_on_fold, (self.rows, trainers, folds), jobs, self._side_by_side)
        results = dict(zip(jobs, done, strict=True))
        tiers = [tier for tier in self.given_tiers if tier.name == ACCURATE and not tier.fixed]
        for name in trainers:
            scorer, fitted = results[name, ALL_ROWS]
            assert scorer is not None
            by_fold = {fold: results[name, fold][1] for fold in numbers}
            by_fold[ALL_ROWS] = fitted[folds.held_out(ALL_ROWS)]
            tiers.append(FittedTier(name, scorer, folds.pooled(by_fold), fitted=fitted))
        return tiers


def _fit_on_fold(
    shared: tuple[DistinctRows, Mapping[str, TierTrainer], Folds], job: tuple[str, int]
) -> tuple[Scorer | None, Array]:
    """For the final fit, the scorer and its scores of all rows. For a fold, the scores of its held-out rows."""
    rows, trainers, folds = shared
    name, fold = job
    if fold != ALL_ROWS:
        return None, trainers[name].held_out_scores(folds.learned(fold), folds.held_out(fold))
    scorer = trainers[name].scorer(folds.learned())
    return scorer, rows.scores(scorer)
