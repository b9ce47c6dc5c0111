"""Joining fitted tiers into one scorer. This is the one place where their thresholds are set.

Each tier's score is restated as its *level*: how rare it is among benign samples, as a negative logarithm, plus the
logarithm of the tier's share of the false positives. One threshold applies to the greatest level. So a sample that
several tiers flag is paid for once, and what this saves is shared out again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from stockade.core.arrays import Array, rows_of
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Curve, Tier, Tiers
from stockade.models.tiers.thresholds import (
    DEFAULT_FPR,
    benign_rows_needed,
    cut_between_rows,
    cut_for_rate,
    fit_tail,
    n_counted,
    one_row,
)

TAIL_ROWS = 5  # above the last few benign scores, their share is taken to fall exponentially
N_KNOTS = 40
FEW_FALSE_POSITIVES = 10  # among the benign rows. With fewer, thresholds come from fitted tails
MOST_SEEN = 1.5  # whatever a fitted tail says, the rate among the scored samples is at most this multiple
FLAT_FROM = 0.7  # the level, at about half the false positives, from which a tier that gives way falls behind
FLATNESS = 0.15
ROUNDING = 1e-9  # of a score that has been through a curve and back, relative to its size


@dataclass(frozen=True, eq=False)
class FittedTier:
    """A fitted scorer whose threshold is yet to be set. The arrays of scores have shape (samples,)."""

    name: str
    scorer: Scorer
    held_out: Array  # from fits that did not see the sample; -inf where the tier abstains
    share: float = 1.0  # of the false positives, relative to the other tiers' shares
    columns: Array | None = None  # the positions of the columns that it reads, or None for all
    floor: float = -np.inf  # it never fires at or below this score of its own, even if false positives are to spare
    # The scorer's own scores. Where many samples are equal, the final fit can lift them all over a cut that the
    # folds' fits left them under, so the rate is made to hold for these too.
    fitted: Array | None = None
    gives_way: bool = False  # whether it should be the first to stop firing when a user raises the threshold
    fixed: bool = False  # whether it keeps its threshold of zero. The samples that it flags cost the others nothing

    def take(self, samples: Array) -> Self:
        return replace(self, held_out=self.held_out[samples], fitted=rows_of(self.fitted, samples))


@dataclass(frozen=True, eq=False)
class Joined:
    """The joined scorer, and for each tier the cut on its former scale."""

    scorer: Tiers
    cuts: Sequence[float]

    def held_out_scores(self, tiers: Sequence[FittedTier]) -> Array:
        """What the scorer makes of the held-out scores of the tiers that it was joined from."""
        parts = zip(self.scorer.tiers, tiers, self.cuts, strict=True)
        return reduce(np.fmax, (joined.levels(tier.held_out - cut) for joined, tier, cut in parts))


def join_tiers(
    tiers: Sequence[FittedTier], n_columns: int, max_fpr: float, counted: Array, *, tail_aim: float | None = None
) -> Joined:
    """Set thresholds at which the tiers together flag `max_fpr` of new benign samples, beyond what fixed tiers flag.

    `counted`, of shape (samples,), is a mask of the benign samples that set the thresholds, or their weights with 0
    for every other sample. With `tail_aim`, the thresholds are not counted among those samples but read from fitted
    tails, at that multiple of the rate.
    """
    samples = np.flatnonzero(counted)
    weights = counted[samples].astype(float)
    benign = [tier.take(samples) for tier in tiers]
    curves = [level_curve(tier, weights, None if tail_aim is None else max_fpr) for tier in benign]
    cuts = shared_cuts(benign, curves, weights, max_fpr, tail_aim)
    joined = []
    for tier, curve, cut in zip(tiers, curves, cuts, strict=True):
        thresholded = Tier(tier.name, tier.scorer, curve, tier.columns).with_cut(cut)
        joined.append(replace(thresholded, curve=_flattened(thresholded.curve)) if tier.gives_way else thresholded)
    return Joined(Tiers(tuple(joined), n_columns), cuts)


def table_tail_aim(max_fpr: float, counted: Array) -> float | None:
    """The `tail_aim` for a table: its thresholds are counted, unless at a low rate one odd row would set them."""
    return 1.0 if max_fpr < DEFAULT_FPR and max_fpr * n_counted(counted) < FEW_FALSE_POSITIVES else None


def level_curve(tier: FittedTier, weights: Array, tail_rate: float | None = None) -> Curve:
    """Maps the scores of a tier of benign samples to levels: by the line fitted near `tail_rate`, or by their ranks."""
    log_share = math.log(tier.share)
    unit = np.array([0.0, 1.0])
    if tail_rate is not None:
        tail = fit_tail(tier.held_out, tail_rate, weights)
        return Curve.through(tail.start + tail.slope * unit, log_share + unit)
    spoke = np.isfinite(tier.held_out)
    values, group = np.unique(tier.held_out[spoke].round(12), return_inverse=True)
    if len(values) < 2:
        return Curve.through(values.sum() + unit, log_share + unit)
    reaching = np.cumsum(np.bincount(group, weights[spoke])[::-1])[::-1]
    levels = log_share + np.log(weights.sum() / reaching)
    last = max(len(values) - 1 - TAIL_ROWS, (len(values) - 1) // 2)
    knots = np.unique(np.searchsorted(levels[:last], np.linspace(levels[0], levels[last], N_KNOTS)))
    mean_excess = (values[last + 1 :] - values[last]).mean()
    return Curve.through(np.r_[values[knots], values[last] + mean_excess], np.r_[levels[knots], levels[last] + 1])


def shared_cuts(
    tiers: Sequence[FittedTier], curves: Sequence[Curve], weights: Array, max_fpr: float, tail_aim: float | None = None
) -> list[float]:
    """Each tier's threshold on its own scale, given its scores of benign samples alone, and its `level_curve`."""
    free = [(tier, curve) for tier, curve in zip(tiers, curves, strict=True) if not tier.fixed]
    paid_for = np.any([np.zeros(len(weights), bool), *(tier.held_out > 0 for tier in tiers if tier.fixed)], axis=0)

    def greatest_level(scores: Sequence[Array]) -> Array:
        pairs = zip(free, scores, strict=True)
        levels = [np.where(np.isneginf(values), -np.inf, curve(values)) for (_, curve), values in pairs]
        return np.where(paid_for, -np.inf, np.max(levels, axis=0))

    held_out = greatest_level([tier.held_out for tier, _ in free])
    if tail_aim is None:
        # Every cut is fitted to these samples, so each further tier can cost one false positive more than they show.
        shares = [tier.share for tier, _ in free]
        spare = (sum(shares) / max(shares) - 1) * one_row(weights) / weights.sum()
        level = cut_between_rows(held_out, max_fpr - spare, weights)
    else:
        most_seen = MOST_SEEN * max_fpr if n_counted(weights) >= benign_rows_needed(max_fpr) else 0.0
        by_tail = fit_tail(held_out, max_fpr, weights).cut(tail_aim * max_fpr)
        level = max(by_tail, cut_for_rate(held_out, most_seen, weights))
    if any(tier.fitted is not None for tier, _ in free):
        fitted = greatest_level([tier.held_out if tier.fitted is None else tier.fitted for tier, _ in free])
        level = max(level, cut_for_rate(fitted, max_fpr, weights))
    return [
        0.0 if tier.fixed else max(_just_above(curve.inverse(level)), tier.floor)
        for tier, curve in zip(tiers, curves, strict=True)
    ]


def _just_above(score: float) -> float:
    return score + ROUNDING * max(1.0, abs(score))


def _flattened(curve: Curve) -> Curve:
    """The curve, with the levels above `FLAT_FROM` growing only as their logarithm."""
    excess = np.r_[0.0, FLATNESS * np.geomspace(0.5, 1e8, 24)]
    excess = excess[FLAT_FROM + excess < curve.outputs[-1]]
    kept = curve.outputs < FLAT_FROM
    inputs = np.r_[curve.inputs[kept], np.interp(FLAT_FROM + excess, curve.outputs, curve.inputs)]
    return Curve(inputs, np.r_[curve.outputs[kept], FLAT_FROM + FLATNESS * np.log1p(excess / FLATNESS)])
