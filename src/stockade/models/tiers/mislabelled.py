"""Finding training samples that bear the wrong label, such as malware that nobody has noticed among benign files.

Malicious samples that are labelled benign score as other malicious ones do. So if c benign-labelled samples score
among the top half of the malicious ones, there are about 2c in all, and the top quarter holds about half of the c.
Benign samples that are merely odd thin out much faster towards the top, which tells the two apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.models.tiers.folds import Folds
from stockade.models.tiers.thresholds import cut_for_rate, one_row

LEAST_SAMPLES = 30  # of each class, for scores to say anything about one sample
LEAST_EVENNESS = 0.75  # the estimate from the upper half of such a share, as a multiple of that from all of it
MOST_STRAYS = 0.15  # as a share of the class that they look like. With more, the classes simply overlap
CROWD = 0.003  # fewer strays than this share of the benign samples always count as false positives
BEARABLE = 1 / 3  # and so do those that use up less than this share of the allowed ones


class Top(NamedTuple):
    """A share of one class's highest scores, among which the other class's strays are counted."""

    share: float
    least_count: int  # that can be trusted there
    usual: float  # the share of strays that it finds in well-labelled data


# Where strays show only among the higher scores, the classes overlap, and it takes more to prove wrong labels.
TOPS = (Top(0.9, 0, 0.0), Top(0.75, 0, 0.0), Top(0.5, 0, 0.005), Top(0.25, 60, 0.01))


class Strays(NamedTuple):
    """The samples of one class that score as the other class does."""

    samples: Array  # their positions, the most plainly wrong first
    surely: float  # a lower bound on their share of the class, at two standard errors, beyond what is usual

    def crowd_out(self, max_fpr: float) -> bool:
        """Whether they are so clearly too many for the allowed false positives that they must not set a threshold."""
        return self.surely > max(CROWD, BEARABLE * max_fpr)


NO_STRAYS = Strays(np.empty(0, np.int64), 0.0)


def find_strays(scores: Array, suspect: Array, other: Array, weights: Array) -> Strays:
    """Find those of the `suspect` class that belong to the `other`, from out-of-fold scores that favour the other.

    The arguments have shape (samples,), and the two classes are masks.
    """
    if min(suspect.sum(), other.sum()) < LEAST_SAMPLES:
        return NO_STRAYS
    weights = weights / one_row(weights)
    n_other = weights[other].sum()

    def count_among_top(share: float) -> tuple[float, float]:
        """The estimate of the number of strays, and its standard error."""
        cut = cut_for_rate(scores[other], share, weights[other])
        lowest = scores[other & (scores <= cut)].max()
        among = weights[suspect & (scores >= lowest)]
        covered = weights[other & (scores >= lowest)].sum() / n_other
        return among.sum() / covered, np.linalg.norm(among) / covered

    estimates = []
    surely = 0.0
    for top in TOPS:
        count, error = count_among_top(top.share)
        if count * top.share >= top.least_count and count_among_top(top.share / 2)[0] >= LEAST_EVENNESS * count:
            estimates.append((count, error))
            surely = max(surely, (count - 2 * error) / weights[suspect].sum() - top.usual)
    count, _ = min(estimates, key=sum, default=(0.0, 0.0))
    if not 0 < count <= MOST_STRAYS * n_other:
        return NO_STRAYS

    # From the top down, take samples for as long as most of those taken lately can be strays.
    order = np.argsort(-scores, kind="stable")
    expected = count * np.cumsum((weights * other)[order]) / n_other
    seen = np.cumsum((weights * suspect)[order])
    n_taken = expected[np.argmax(2 * expected - seen)]
    ranked = order[suspect[order]]
    taken = ranked[np.cumsum(weights[ranked]) - weights[ranked] / 2 <= n_taken]
    return Strays(taken, surely)


ROUNDS = 4
ATYPICAL = 0.2  # a sample is likely mislabelled if it scores as all but this share of the other class do
MOST_MISLABELLED = {False: 0.02, True: 0.05}  # of the benign and the malicious class


def likely_mislabelled(held_out_scores: Callable[[Folds], Array], folds: Folds, malicious: Array) -> Array:
    """Mark the samples that a model which never saw them takes for typical of the other class.

    `held_out_scores(folds)` fits a quick model on those folds, and returns every sample's out-of-fold score.
    Mislabelled samples hide each other, so the search is repeated without those that it has found.
    """
    rows = folds.learned()
    found = np.zeros(len(malicious), bool)
    if np.bincount(malicious[rows], minlength=2).min() < LEAST_SAMPLES:
        return found
    for _ in range(ROUNDS):
        scores = held_out_scores(folds.without(found, malicious))[rows]
        like_malicious = np.quantile(scores[malicious[rows] & ~found[rows]], ATYPICAL)
        like_benign = np.quantile(scores[~malicious[rows] & ~found[rows]], 1 - ATYPICAL)
        if like_malicious <= like_benign:
            break  # the classes overlap too much to tell
        before = found
        found = np.zeros(len(malicious), bool)
        for side, excess in ((False, scores - like_malicious), (True, like_benign - scores)):
            members = np.flatnonzero(malicious[rows] == side)
            worst = members[np.argsort(-excess[members], kind="stable")[: int(MOST_MISLABELLED[side] * len(members))]]
            found[rows[worst[excess[worst] > 0]]] = True
        if (found & ~before).sum() <= len(rows) // 5000:
            break
    return found
