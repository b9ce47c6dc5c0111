"""Reading other libraries' fitted models into plain arrays."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import NotUnderstood
from stockade.core.registry import Registry
from stockade.foreign.base import Foreign, is_customised, library_class
from stockade.foreign.estimators import ESTIMATORS, Estimator, OwnEstimator
from stockade.models.banks.scorer import KernelScorer, LinearScorer
from stockade.models.scorer import Scorer
from stockade.models.trees.scorer import Forest

CHECKED_ROWS = 256

BOOSTERS = Registry[Callable[[Any], Foreign]](
    {
        "lightgbm": "stockade.foreign.boosters.lightgbm_model:LightGBM",
        "xgboost": "stockade.foreign.boosters.xgboost_model:XGBoost",
        "catboost": "stockade.foreign.boosters.catboost_model:CatBoost",
    }
)


def open_model(model: Any) -> Foreign:
    """The reader that suits a model. One with the user's own code in it is seen only from outside."""
    if is_customised(model):
        return Estimator(model)
    known = library_class(model)
    library = known.__module__.partition(".")[0]
    if library == "stockade" and hasattr(model, "columns_"):
        return OwnEstimator(model)
    return BOOSTERS[library](model) if library in BOOSTERS else ESTIMATORS.get(known, Estimator)(model)


def read_scorer(model: Any, rows: Matrix, sign: int = 1) -> Scorer:
    """A fitted binary classifier as a scorer, whose scores are the model's raw ones, times `sign`.

    `rows` are numbers that the model takes, dense or sparse as in training. The two must agree on them.
    Raises `NotUnderstood`, with the reason, for a model that cannot be written as arrays.
    """
    if is_customised(model):
        raise NotUnderstood("it predicts with code of its own")
    foreign = open_model(model)
    scorer = foreign.scorer({}, is_sparse(rows))
    rows = rows[:: max(1, rows.shape[0] // CHECKED_ROWS)]
    check_scores(scorer, rows, foreign.raw(rows))
    return oriented(scorer, sign)


def check_scores(scorer: Scorer, rows: Matrix, expected: Array | None) -> None:
    """Guard against a release of a library that reads its own parameters in another way."""
    fits = expected is not None and rows.shape[1] == scorer.n_columns
    if not fits or not np.allclose(scorer.scores(rows), np.asarray(expected), rtol=1e-4, atol=1e-4):
        raise NotUnderstood("its parameters do not give its scores")


def oriented(scorer: Scorer, sign: int) -> Scorer:
    """A scorer that was read from a library, with its scores times `sign`."""
    match scorer:
        case Forest():
            return scorer.scaled(sign)
        case LinearScorer():
            return replace(scorer, weights=sign * scorer.weights, bias=sign * scorer.bias)
        case KernelScorer():
            return replace(scorer, coefs=sign * scorer.coefs, bias=sign * scorer.bias)
    raise NotUnderstood("its scores cannot be turned round")
