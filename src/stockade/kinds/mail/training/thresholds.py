"""Thresholds that stay steady from one sample of mail to the next.

A threshold at the tenth highest of 2,000 scores moves with a handful of odd or misfiled messages. So a line is fitted
to the next hundred or so, on the premise that the share of benign mail above a score falls exponentially.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array

AIM = 0.8  # of the rate asked for, since later mail is never quite like the training mail
# The scores that a tail is fitted to, as multiples of the rate.
TAIL_FROM = 0.8
TAIL_TO = 16.0
LEAST_POINTS = 30
MOST_SEEN = 1.5  # whatever the line says, the rate in the training mail is at most this multiple
LEAST_SLOPE = 0.02


class Tail(NamedTuple):
    """A share exp(-r) of benign mail scores above `start + slope * r`."""

    start: float
    slope: float

    def rarity(self, scores: Array) -> Array:
        return (scores - self.start) / self.slope

    def score_at(self, rarity: float) -> float:
        return self.start + self.slope * rarity


def fit_tail(scores: Array, rate: float) -> Tail:
    """A score of -inf is an abstention."""
    highest = np.sort(scores[np.isfinite(scores)])[::-1]
    last = min(max(int(TAIL_TO * rate * len(scores)), LEAST_POINTS), max(len(highest) // 2, 2), len(highest))
    ranks = np.arange(min(int(TAIL_FROM * rate * len(scores)), last // 2), last)
    if len(ranks) < 2:
        return Tail(float(highest.max(initial=0)), LEAST_SLOPE)
    rarities = np.log(len(scores) / (ranks + 0.5))
    slope = max(float(np.polyfit(rarities, highest[ranks], 1)[0]), LEAST_SLOPE)
    return Tail(float((highest[ranks] - slope * rarities).mean()), slope)


class Cut(NamedTuple):
    threshold: float
    slope: float  # the rise in score that makes benign mail e times rarer


def shared_cuts(held_out: Mapping[str, Array], shares: Mapping[str, float], rate: float) -> dict[str, Cut]:
    """Thresholds at which the tiers together flag `rate` of benign mail, given its out-of-fold scores under each."""
    tails = {name: fit_tail(scores, rate) for name, scores in held_out.items()}
    levels = np.max([tails[name].rarity(held_out[name]) + math.log(shares[name]) for name in tails], axis=0)
    level = fit_tail(levels, rate).score_at(-math.log(AIM * rate))
    n_allowed = min(int(MOST_SEEN * rate * len(levels)), len(levels) - 1) if rate * len(levels) >= 1 else 0
    level = max(level, np.sort(levels)[-1 - n_allowed] + 1e-6)
    return {name: Cut(tail.score_at(level - math.log(shares[name])), tail.slope) for name, tail in tails.items()}
