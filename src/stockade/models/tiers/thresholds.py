"""A threshold for a false-positive rate: counted among benign scores, or read from a line fitted to their tail."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array

DEFAULT_FPR = 0.01
STEADY_ROWS = 3
NOTABLE_EXCESS = 1.05  # a rate nearer than this to the one that was asked for would be printed as the same
CLEARANCE = 1e-6  # of a cut above a score, relative to its size: more than single precision can round by
# The scores that a tail is fitted to, as multiples of the rate.
TAIL_FROM = 0.8
TAIL_TO = 16.0
LEAST_POINTS = 30
LEAST_SLOPE = 0.02


def benign_rows_needed(max_fpr: float) -> int:
    """The fewest scores from which `cut_for_rate` can honour this rate on new rows."""
    return math.ceil(1 / max_fpr - 1e-9)


def supported_rate(max_fpr: float, n_benign: int) -> float:
    """The rate nearest to `max_fpr` that this many benign rows can support."""
    return max_fpr if n_benign >= benign_rows_needed(max_fpr) else 1 / max(n_benign, 2)


def rate_notes(max_fpr: float, n_benign: int) -> list[str]:
    """Tell the user if `supported_rate` is not the rate that they asked for."""
    rate = supported_rate(max_fpr, n_benign)
    note = (
        f"{n_benign:,} benign rows cannot support a false-positive rate of {100 * max_fpr:g}%, "
        f"so the threshold is set for {100 * rate:.2g}%."
    )
    return [note] if rate > NOTABLE_EXCESS * max_fpr else []


def n_counted(weights: Array) -> int:
    """How many rows these weights stand for."""
    return max(int(np.count_nonzero(weights)), round(weights.sum()))


def comparison_rates(max_fpr: float, factors: Sequence[float], n_benign: int) -> Array:
    """Multiples of a rate at which to compare models, raised together until the lowest rests on a few rows."""
    return np.minimum(np.array(factors) * max(max_fpr, STEADY_ROWS / n_benign / min(factors)), 0.5)


def one_row(weights: Array) -> float:
    """The weight of a single row: 1, unless the weights are too small to be counts."""
    return min(1.0, float(weights.mean()))


def cut_for_rate(benign_scores: Array, rate: float, weights: Array | None = None, *, new_rows: int = 0) -> float:
    """The lowest cut that at most `rate` of these benign rows exceed. A weight counts as that many equal rows.

    With `new_rows=1` the rate holds for a new row instead, which may rank anywhere among the scored ones. If each row
    was scored several times, give that number. The cut stands clear of the scores, so rounding flags no tied rows.
    """
    weights = np.ones(len(benign_scores)) if weights is None else weights
    order = np.argsort(-benign_scores, kind="stable")
    ranked = benign_scores[order]
    unseen = new_rows * one_row(weights)
    allowed = rate * (weights.sum() + unseen) * (1 + 1e-9) - unseen
    last_passed = float(ranked[np.searchsorted(np.cumsum(weights[order])[:-1], allowed, "right")])
    if not math.isfinite(last_passed):
        return last_passed
    gap = float(ranked[ranked > last_passed].min(initial=np.inf)) - last_passed
    return last_passed + min(CLEARANCE * (1 + abs(last_passed)), gap / 2)


def cut_between_rows(benign_scores: Array, rate: float, weights: Array) -> float:
    """The cut for a rate on new rows. Where the rate falls between two single rows, so does the cut.

    With 190 benign rows, a cut at one of them would keep a rate of 1% by flagging about 0.5%.
    """
    single = one_row(weights)
    high = cut_for_rate(benign_scores, rate, weights, new_rows=1)
    passed = benign_scores <= high
    highest = benign_scores[passed].max()
    lower = benign_scores[benign_scores < highest].max(initial=-np.inf)
    unspent = (rate * (weights.sum() + single) - weights[~passed].sum()) / single - 1
    fits = weights[benign_scores >= highest].sum() <= weights[~passed].sum() + single * (1 + 1e-9)
    return float(high - np.clip(unspent, 0, 0.99) * (highest - lower)) if fits and np.isfinite(lower) else high


class Tail(NamedTuple):
    """A share exp(-r) of benign samples scores above `start + slope * r`.

    A cut at the tenth highest of 2,000 scores moves with a handful of odd or mislabelled samples. This line is fitted
    to the next hundred or so, on the premise that the share of benign samples above a score falls exponentially.
    """

    start: float
    slope: float

    def cut(self, rate: float) -> float:
        return self.start - self.slope * math.log(rate)


def fit_tail(benign_scores: Array, rate: float, weights: Array) -> Tail:
    """The line through the scores that lie a little below the cut for `rate`. A score of -inf is an abstention."""
    counts = weights / one_row(weights)
    total = counts.sum()
    order = np.argsort(-benign_scores, kind="stable")[: np.isfinite(benign_scores).sum()]
    reaching = np.cumsum(counts[order])
    n_scored = int(counts[order].sum())
    last = min(max(int(TAIL_TO * rate * total), LEAST_POINTS), max(n_scored // 2, 2), n_scored)
    first = min(int(TAIL_FROM * rate * total), last // 2)
    if last - first < 2:
        return Tail(float(benign_scores.max(initial=0)), LEAST_SLOPE)
    ranks = np.linspace(first, last - 1, min(last - first, len(order))) + 0.5
    scores = benign_scores[order[np.searchsorted(reaching, ranks)]]
    rarities = np.log(total / ranks)
    slope = max(float(np.polyfit(rarities, scores, 1)[0]), LEAST_SLOPE) if len(ranks) > 1 else LEAST_SLOPE
    return Tail(float((scores - slope * rarities).mean()), slope)
