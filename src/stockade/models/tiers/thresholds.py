"""Thresholds for a false-positive rate, for one scorer or for several that share a budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stockade.core.arrays import Array
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Curve, Tier, Tiers

DEFAULT_FPR = 0.01
TAIL_ROWS = 5  # above the last few benign scores, their share is taken to fall exponentially
STEADY_ROWS = 3
N_KNOTS = 40
FLAT_FROM = 0.7  # the level, at about half the false positives, from which a tier that gives way falls behind
FLATNESS = 0.15
ROUNDING = 1e-9  # scores this close, relative to their size, count as tied


def benign_rows_needed(max_fpr: float) -> int:
    """The fewest scores from which `threshold_at` can honour this rate."""
    return math.ceil(1 / max_fpr - 1e-9)


def supported_rate(max_fpr: float, n_benign: int) -> float:
    """The rate nearest to `max_fpr` that this many benign rows can support."""
    return max_fpr if n_benign >= benign_rows_needed(max_fpr) else 1 / max(n_benign, 2)


def comparison_rates(max_fpr: float, factors: Sequence[float], n_benign: int) -> Array:
    """Multiples of a rate at which to compare models, raised together until the lowest rests on a few rows."""
    return np.minimum(np.array(factors) * max(max_fpr, STEADY_ROWS / n_benign / min(factors)), 0.5)


def threshold_at(benign_scores: Array, weights: Array, max_fpr: float, copies: int = 1) -> float:
    """The lowest cut that a new benign row exceeds with a chance of at most `max_fpr`.

    A new row ranks anywhere among n scored ones, hence n + 1. A weight counts as that many equal rows, and each row
    was scored `copies` times. The cut stands just above a score, so that rounding cannot flag the rows tied at it.
    """
    order = np.argsort(-benign_scores, kind="stable")
    new_row = copies * _one_row(weights)
    allowed = max_fpr * (weights.sum() + new_row) * (1 + 1e-9) - new_row
    n_above = np.searchsorted(np.cumsum(weights[order]), allowed, "right")
    return _just_above(float(benign_scores[order[min(n_above, len(order) - 1)]]))


def _between_rows(benign_scores: Array, weights: Array, max_fpr: float) -> float:
    """As `threshold_at`, but where the rate falls between two single rows, so does the cut.

    With 190 benign rows, a cut at one of them would keep a rate of 1% by flagging about 0.5%.
    """
    one_row = _one_row(weights)
    high = threshold_at(benign_scores, weights, max_fpr)
    passed = benign_scores <= high
    highest = benign_scores[passed].max()
    lower = benign_scores[benign_scores < highest].max(initial=-np.inf)
    unspent = (max_fpr * (weights.sum() + one_row) - weights[~passed].sum()) / one_row - 1
    fits = weights[benign_scores >= highest].sum() <= weights[~passed].sum() + one_row * (1 + 1e-9)
    return float(high - np.clip(unspent, 0, 0.99) * (highest - lower)) if fits and np.isfinite(lower) else high


def refitted_threshold(held_out: float, fitted_scores: Array, weights: Array, max_fpr: float) -> float:
    """Raise a threshold from out-of-fold scores until it also holds for the final model on its own benign rows.

    Where many rows are equal, a refit can lift all of them over a cut that the folds' models left them under.
    """
    order = np.argsort(-fitted_scores, kind="stable")
    n_above = np.searchsorted(np.cumsum(weights[order]), max_fpr * weights.sum() * (1 + 1e-9), "right")
    return max(held_out, _just_above(float(fitted_scores[order[min(n_above, len(order) - 1)]])))


def _one_row(weights: Array) -> float:
    """The weight of a single row: 1, unless the weights are too small to be counts."""
    return min(1.0, float(weights.mean()))


def _just_above(score: float) -> float:
    return score + ROUNDING * max(1.0, abs(score)) if math.isfinite(score) else score


def rarity_curve(benign_scores: Array, weights: Array, share: float = 1.0) -> Curve:
    """Maps a score to -log(the fraction of benign rows that reach it / `share`). A score of -inf is an abstention."""
    spoke = np.isfinite(benign_scores)
    values, group = np.unique(benign_scores[spoke].round(12), return_inverse=True)
    if len(values) < 2:
        start = values[0] if len(values) else 0.0
        return Curve.through(start + np.array([0.0, 1.0]), math.log(share) + np.array([0.0, 1.0]))
    reaching = np.cumsum(np.bincount(group, weights[spoke])[::-1])[::-1]
    rarity = np.log(share * weights.sum() / reaching)
    last = max(len(values) - 1 - TAIL_ROWS, (len(values) - 1) // 2)
    knots = np.unique(np.searchsorted(rarity[:last], np.linspace(rarity[0], rarity[last], N_KNOTS)))
    mean_excess = (values[last + 1 :] - values[last]).mean()
    return Curve.through(np.r_[values[knots], values[last] + mean_excess], np.r_[rarity[knots], rarity[last] + 1])


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted scorer that is to become a tier."""

    name: str
    scorer: Scorer
    held_out: Array  # out-of-fold scores of the benign rows, in one order for all tiers; -inf where it abstains
    share: float = 1.0  # of the false positives, relative to the other tiers' shares
    columns: Array | None = None  # the positions of the columns that it reads, or None for all
    floor: float = -np.inf  # it never fires at or below this score of its own, even if false positives are to spare
    fitted: Array | None = None  # its own scores of the same rows, to guard against ties as `refitted_threshold` does
    gives_way: bool = False  # whether it should be the first to stop firing when a user raises the threshold


def fit_tiers(candidates: Sequence[Candidate], n_columns: int, max_fpr: float, weights: Array | None = None) -> Tiers:
    """Join scorers so that together they flag at most `max_fpr` of new benign rows, whose `weights` these are.

    Each score is restated as its rarity among benign rows, and one threshold applies to the greatest. So a row that
    several tiers flag is paid for once, and the budget that this saves is shared out again.
    """
    weights = np.ones(len(candidates[0].held_out)) if weights is None else weights
    curves = [rarity_curve(candidate.held_out, weights, candidate.share) for candidate in candidates]
    cuts = shared_cuts(candidates, curves, weights, max_fpr)
    tiers = []
    for candidate, curve, cut in zip(candidates, curves, cuts, strict=True):
        tier = Tier(candidate.name, candidate.scorer, curve, candidate.columns).with_cut(cut)
        tiers.append(replace(tier, curve=_flattened(tier.curve)) if candidate.gives_way else tier)
    return Tiers(tuple(tiers), n_columns)


def _flattened(curve: Curve) -> Curve:
    """The curve, with the levels above `FLAT_FROM` growing only as their logarithm."""
    excess = np.r_[0.0, FLATNESS * np.geomspace(0.5, 1e8, 24)]
    excess = excess[FLAT_FROM + excess < curve.outputs[-1]]
    kept = curve.outputs < FLAT_FROM
    inputs = np.r_[curve.inputs[kept], np.interp(FLAT_FROM + excess, curve.outputs, curve.inputs)]
    return Curve(inputs, np.r_[curve.outputs[kept], FLAT_FROM + FLATNESS * np.log1p(excess / FLATNESS)])


def shared_cuts(
    candidates: Sequence[Candidate], curves: Sequence[Curve], weights: Array, max_fpr: float
) -> list[float]:
    """Each candidate's threshold on its own scale, given its `rarity_curve`."""

    def greatest(scores: Sequence[Array]) -> Array:
        levels = [
            np.where(own > candidate.floor, curve(own), -np.inf)
            for candidate, curve, own in zip(candidates, curves, scores, strict=True)
        ]
        return np.max(levels, axis=0)

    # Every cut is fitted to these rows, so each further tier can cost up to one false positive more than they show.
    shares = [candidate.share for candidate in candidates]
    spare = (sum(shares) / max(shares) - 1) * _one_row(weights) / weights.sum()
    level = _between_rows(greatest([candidate.held_out for candidate in candidates]), weights, max_fpr - spare)
    if any(candidate.fitted is not None for candidate in candidates):
        fitted = [candidate.held_out if candidate.fitted is None else candidate.fitted for candidate in candidates]
        level = refitted_threshold(level, greatest(fitted), weights, max_fpr)
    return [
        max(_just_above(curve.inverse(level)), candidate.floor)
        for candidate, curve in zip(candidates, curves, strict=True)
    ]
