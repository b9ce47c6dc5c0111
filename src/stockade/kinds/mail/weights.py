"""What each token does to a score, for each type of scorer that a mail model can have."""

from functools import lru_cache, singledispatch

import numpy as np

from stockade.core.arrays import Array
from stockade.scorers.banks import Bank, LinearScorer
from stockade.scorers.base import Scorer
from stockade.scorers.capped import CappedScorer


@singledispatch
def token_weights(scorer: Scorer) -> Array:
    """Each token's weight; for a bank or a kernel, the mean slope at an empty message."""
    raise TypeError(f"A {type(scorer).__name__} has no weights for tokens.")


@token_weights.register
def _capped_weights(scorer: CappedScorer) -> Array:
    return scorer.weights


@token_weights.register(Bank)
@lru_cache(maxsize=2)
def _mean_slopes(scorer: Bank) -> Array:
    empty = np.zeros((1, scorer.n_columns))
    evenly = np.full((1, scorer.n_members), 1 / scorer.n_members)
    return scorer.gradients(empty, evenly)[0]


@singledispatch
def never_rewarded(scorer: Scorer) -> Array:
    """The tokens that cannot lower any message's score."""
    return np.zeros(scorer.n_columns, bool)


@never_rewarded.register
def _capped_evidence(scorer: CappedScorer) -> Array:
    return scorer.weights >= 0


@never_rewarded.register
def _linear_evidence(scorer: LinearScorer) -> Array:
    return scorer.weights.min(axis=0) >= 0
