"""Any mail model's scorer, seen as weights on tokens."""

from functools import lru_cache, singledispatch

import numpy as np

from stockade.core.arrays import Array
from stockade.core.sparse_rows import SparseRows
from stockade.models.banks.scorer import Bank, LinearScorer
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Tiers
from stockade.models.tokens.capped_scorer import PLAIN, CappedScorer, Caps
from stockade.models.tokens.sums import SumScorer


@singledispatch
def summed_parts(scorer: Scorer) -> tuple[SumScorer, ...]:
    """Scorers of which one fires exactly when this does. None for a bank or a kernel, whose scores are no sums."""
    return ()


@summed_parts.register
def _itself(scorer: SumScorer) -> tuple[SumScorer, ...]:
    return (scorer,)


@summed_parts.register
def _tiers(scorer: Tiers) -> tuple[SumScorer, ...]:
    return tuple(part for tier in scorer.tiers for part in summed_parts(tier.scorer))


@summed_parts.register(LinearScorer)
@lru_cache(maxsize=2)
def _uncapped(scorer: LinearScorer) -> tuple[SumScorer, ...]:
    if scorer.n_members > 1:
        return ()
    roles = np.full(scorer.n_columns, PLAIN, np.int8)
    return (CappedScorer(scorer.weights[0], roles, float(scorer.bias[0]), Caps(0, 0, 0)),)


@singledispatch
@lru_cache(maxsize=2)
def token_weights(scorer: Scorer) -> Array:
    """About what each column adds to a score. Where nothing better is registered: its effect on an empty message."""
    width = scorer.n_columns
    columns = np.arange(width)
    scores = scorer.scores(SparseRows.of_cells(columns, columns, np.ones(width), (width + 1, width)))
    return scores[:-1] - scores[-1]


@token_weights.register(SumScorer)
@token_weights.register(Tiers)
def _summed_slopes(scorer: Scorer) -> Array:
    return np.sum([part.slopes for part in summed_parts(scorer)], axis=0)


@token_weights.register(Bank)
@lru_cache(maxsize=2)
def _mean_slopes(scorer: Bank) -> Array:
    empty = np.zeros((1, scorer.n_columns))
    evenly = np.full((1, scorer.n_members), 1 / scorer.n_members)
    return scorer.gradients(empty, evenly)[0]


@singledispatch
def never_rewarded(scorer: Scorer) -> Array:
    """The tokens that cannot lower any message's score under an estimator's scorer."""
    return np.zeros(scorer.n_columns, bool)


@never_rewarded.register
def _linear_evidence(scorer: LinearScorer) -> Array:
    return scorer.weights.min(axis=0) >= 0
