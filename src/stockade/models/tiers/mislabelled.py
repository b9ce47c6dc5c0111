"""Finding training samples that bear the wrong label, such as malware that nobody has noticed among benign files."""

from collections.abc import Callable

import numpy as np

from stockade.core.arrays import Array
from stockade.models.tiers.folds import Folds

ROUNDS = 4
LEAST_SAMPLES = 30  # of each class, for scores to say anything about one sample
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
