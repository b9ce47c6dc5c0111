"""Finding training samples that bear the wrong label, such as malware that nobody has noticed among benign files.

Malicious samples that are labelled benign score as other malicious ones do. So if c benign-labelled samples score
among the top half of the malicious ones, there are about 2c in all, and the top quarter holds about half of the c.
Benign samples that are merely odd thin out much faster towards the top, which tells the two apart.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from stockade.core.arrays import Array
from stockade.models.tiers.folds import Folds
from stockade.models.tiers.thresholds import DEFAULT_FPR, cut_for_rate, one_row

LEAST_SAMPLES = 30  # of each class, for scores to say anything about one sample
EVEN = 0.75  # the estimate from the upper half of some top scores, as a multiple of that from all of them
FEW_STRAYS = 15  # spread unevenly by chance
LEAST_STRAYS = 3
MANY_STRAYS = 0.1  # from this share of their class, no less even a spread will do
MOST_STRAYS = 0.2  # as a share of either class
CROWD = 0.003  # fewer strays than this share of the benign samples count as false positives, as a rule
BEARABLE = 1 / 3  # and so do those that use up less than this share of the allowed ones
ROUNDS = 4
ATYPICAL = 0.2  # a sample is typical of the other class if it scores as all but this share of that class do
MOST_TYPICAL = (0.02, 0.05)  # of the benign and of the malicious class, that are doubted for this alone


class Top(NamedTuple):
    """A share of one class's highest scores, among which the other class's strays are counted."""

    share: float
    least_even: float  # below this multiple, the estimate from its upper half is not trusted either
    usual: float = 0.0  # the share of strays that it finds in well-labelled data
    least_count: int = 0


# Where strays show only among the higher scores, the classes overlap, and it takes more to prove wrong labels.
TOPS = (Top(0.9, 0.5), Top(0.75, 0.55), Top(0.5, 0.65, 0.005, 20), Top(0.25, EVEN, 0.01, 60))


@dataclass(frozen=True, eq=False)
class Strays:
    """An estimate of how many samples of one class, the suspect one, belong to the other."""

    suspect: Array  # this and the next are masks, of shape (samples,)
    other: Array
    weights: Array
    count: float = 0.0
    surely: float = 0.0  # their share of the suspect class, less two standard errors and what is usual
    stand_apart: bool = False  # whether they show among nearly all of the other class's scores, and nothing else does

    @classmethod
    def estimated(cls, scores: Array, suspect: Array, other: Array, weights: Array) -> Self:
        """From out-of-fold scores that favour the other class. The two classes are given as masks."""
        none = cls(suspect, other, weights / one_row(weights))
        if min(suspect.sum(), other.sum()) < LEAST_SAMPLES:
            return none
        n_suspects = none.weights @ suspect
        estimates = []
        surely = 0.0
        stand_apart = False
        for top in TOPS:
            whole = none._count_among_top(scores, top.share)
            upper = none._count_among_top(scores, top.share / 2)
            least_even = top.least_even if whole[0] < MANY_STRAYS * n_suspects else EVEN
            if whole[0] * top.share >= top.least_count and upper[0] >= least_even * whole[0]:
                stand_apart |= top is TOPS[0]
                is_even = upper[0] >= EVEN * whole[0] or (top is TOPS[0] and whole[0] < FEW_STRAYS)
                count, error = whole if is_even else upper
                estimates.append(count)
                surely = max(surely, (count - 2 * error) / n_suspects - top.usual)
        return replace(none, count=float(np.median(estimates or 0)), surely=surely, stand_apart=stand_apart)

    def _count_among_top(self, scores: Array, share: float) -> tuple[float, float]:
        """The number of strays that the suspects among this share of the other class imply, and its standard error."""
        others = scores[self.other]
        cut = cut_for_rate(others, share, self.weights[self.other])
        among_top = scores >= others[others <= cut].max()
        covered = np.average(among_top, weights=self.weights * self.other)
        found = self.weights[self.suspect & among_top]
        return found.sum() / covered, float(np.linalg.norm(found)) / covered

    @property
    def are_too_many(self) -> bool:
        """Whether they are so many that the classes may simply overlap, and leaving them out would hide that."""
        return bool(self.count > MOST_STRAYS * min(self.weights @ self.suspect, self.weights @ self.other))

    @property
    def are_certain(self) -> bool:
        """Whether they are more than the odd samples that any class has, and not too many."""
        n_sure = self.surely * (self.weights @ self.suspect)
        return (self.surely > CROWD or n_sure > self.count / 2 > 0) and not self.are_too_many

    def outnumber(self, rate: float) -> bool:
        """Whether they are a handful that stand apart, and yet more than a low rate of their class allows."""
        n_suspects = self.weights @ self.suspect
        return self.stand_apart and max(rate * n_suspects, LEAST_STRAYS) + 1 < self.count < DEFAULT_FPR * n_suspects

    def crowd_out(self, max_fpr: float) -> bool:
        """Whether they are so clearly too many for the allowed false positives that they must not set a threshold."""
        return self.outnumber(2 * max_fpr) or (self.are_certain and self.surely > max(CROWD, BEARABLE * max_fpr))

    def highest(self, scores: Array, rate: float) -> Array:
        """The positions of the suspects that score highest, in that order.

        They are as many as there are strays above the cut that `rate` of the rightly labelled suspects exceed.
        """
        order = np.argsort(-scores, kind="stable")
        expected = self.count * np.cumsum((self.weights * self.other)[order]) / (self.weights @ self.other)
        seen = np.cumsum((self.weights * self.suspect)[order])
        n_taken = expected[seen - expected <= rate * (seen[-1] - self.count)].max(initial=0)
        ranked = order[self.suspect[order]]
        return ranked[np.cumsum(self.weights[ranked]) - self.weights[ranked] / 2 <= n_taken]


def likely_mislabelled(held_out_scores: Callable[[Folds], Array], folds: Folds, malicious: Array) -> Array:
    """Mark the samples of either class that likely belong to the other, for data in which the classes lie far apart.

    These are the strays, and also the samples that are too few to be counted so, but are typical of the other class.
    `held_out_scores(folds)` fits a quick model on those folds, and returns every sample's out-of-fold score.
    Mislabelled samples hide each other, so the search is repeated without those that it has found.
    """
    classes = ~malicious & ~folds.left_out, malicious & ~folds.left_out
    counted = np.zeros(len(malicious), bool)
    if min(map(np.sum, classes)) < LEAST_SAMPLES:
        return counted
    scores = held_out_scores(folds)
    for sign, (suspect, other) in ((1, classes), (-1, classes[::-1])):
        strays = Strays.estimated(sign * scores, suspect, other, np.ones(len(scores)))
        if strays.are_certain:
            counted[strays.highest(sign * scores, DEFAULT_FPR)] = True
    found = np.zeros(len(malicious), bool)
    for done in range(1, ROUNDS + 1):
        before = found
        found = counted | _typical_of_other_class(scores, classes, found)
        if done == ROUNDS or (found & ~before).sum() <= len(scores) // 5000:
            break
        scores = held_out_scores(folds.without(found, malicious))
    return found


def _typical_of_other_class(scores: Array, classes: tuple[Array, Array], doubted: Array) -> Array:
    """Mark a few of the benign and of the malicious class, going by the scores of the samples that are not doubted."""
    benign, malicious = classes
    like_malicious = np.quantile(scores[malicious & ~doubted], ATYPICAL)
    like_benign = np.quantile(scores[benign & ~doubted], 1 - ATYPICAL)
    found = np.zeros(len(scores), bool)
    excesses = scores - like_malicious, like_benign - scores
    if like_malicious > like_benign:  # or else the classes overlap too much to tell
        for side, most, excess in zip(classes, MOST_TYPICAL, excesses, strict=True):
            members = np.flatnonzero(side)
            worst = members[np.argsort(-excess[members], kind="stable")[: int(most * len(members))]]
            found[worst[excess[worst] > 0]] = True
    return found
