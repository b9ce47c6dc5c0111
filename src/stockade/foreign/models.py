"""Reading other libraries' fitted models into plain arrays."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier

from stockade.core.arrays import Array, Matrix, dense, is_sparse
from stockade.core.kernels import Kernel
from stockade.foreign import sklearn_trees
from stockade.foreign.lightgbm_trees import read_lightgbm
from stockade.foreign.trees import NotUnderstood
from stockade.foreign.xgboost_trees import read_xgboost
from stockade.scorers.banks import KernelScorer, LinearScorer
from stockade.scorers.base import Scorer
from stockade.scorers.forest import Forest

CHECKED_ROWS = 256


def raw_scores(model: Any) -> Callable[[Any], Array] | None:
    """The model's finest score in favour of `classes_[1]`, with the usual threshold at zero."""
    if hasattr(model, "get_booster"):
        return lambda X: model.predict(X, output_margin=True).astype(np.float64)
    if hasattr(model, "booster_"):
        return lambda X: model.predict(X, raw_score=True)
    if hasattr(model, "model_to_string"):
        return lambda X: model.predict(X, raw_score=True)
    if hasattr(model, "decision_function"):
        return lambda X: np.ravel(model.decision_function(X))
    if hasattr(model, "predict_proba"):
        return lambda X: np.diff(model.predict_proba(X), axis=1)[:, 0]
    return None


def read_scorer(model: Any, rows: Matrix, sign: int = 1) -> Scorer:
    """A fitted binary classifier as a scorer, whose scores are the model's `raw_scores` times `sign`.

    `rows` are some that the model takes, dense or sparse as in training. The two must agree on them.
    Raises `NotUnderstood`, with the reason, for a model that cannot be written as arrays.
    """
    score = raw_scores(model)
    if score is None:
        raise NotUnderstood("it gives no scores")
    rows = rows[:: max(1, rows.shape[0] // CHECKED_ROWS)]
    scores = sign * score(rows)
    scorer: Scorer
    if getattr(model, "kernel", None) in ("rbf", "poly", "sigmoid") and hasattr(model, "dual_coef_"):
        scorer = _kernel_scorer(model, dense(rows), sign * scores, sign)
    elif (forest := _forest(model, is_sparse(rows))) is not None:
        scorer = forest.scaled(sign)
    elif hasattr(model, "coef_") and np.prod(model.coef_.shape) == rows.shape[1]:
        weights = dense(model.coef_).reshape(1, -1).astype(np.float64)
        bias = np.ravel(getattr(model, "intercept_", 0.0)).astype(np.float64)
        scorer = LinearScorer(weights=sign * weights, bias=sign * bias)
    else:
        raise NotUnderstood("it is not made of trees, weights or support vectors")
    if not np.allclose(scorer.scores(rows), scores, rtol=1e-4, atol=1e-4):
        raise NotUnderstood("its parameters do not give its scores")
    return scorer


def _forest(model: Any, sparse: bool) -> Forest | None:
    if isinstance(model, DecisionTreeClassifier | ensemble.RandomForestClassifier | ensemble.ExtraTreesClassifier):
        return sklearn_trees.read_averaged(model)
    if isinstance(model, ensemble.GradientBoostingClassifier):
        return sklearn_trees.read_gradient_boosting(model)
    if isinstance(model, ensemble.AdaBoostClassifier):
        return sklearn_trees.read_adaboost(model)
    if isinstance(model, ensemble.HistGradientBoostingClassifier):
        return sklearn_trees.read_histogram_boosting(model)
    if hasattr(model, "get_booster") and model.booster != "gblinear":
        learner = json.loads(model.get_booster().save_raw("json"))["learner"]
        n_rounds = getattr(model, "best_iteration", -1) + 1
        blanks = [blank for blank in (model.missing, 0.0 if sparse else np.nan) if not np.isnan(blank)]
        return read_xgboost(learner, n_rounds, blanks)
    booster = getattr(model, "booster_", model)
    return read_lightgbm(booster.model_to_string()) if hasattr(booster, "model_to_string") else None


def _kernel_scorer(model: Any, encoded: Array, scores: Array, sign: int) -> KernelScorer:
    vectors, coefs = dense(model.support_vectors_), dense(model.dual_coef_)
    count = vectors.shape[1]

    def kernel(gamma: float) -> Kernel:
        return Kernel(model.kernel, gamma, model.degree, model.coef0)

    gamma = 1 / count if model.gamma == "auto" else model.gamma
    if gamma == "scale":  # its value is not public, so it is recovered from the scores
        argument = kernel(1.0).argument(encoded[:16], vectors)

        def misfit(log_gamma: Array) -> Array:
            return kernel(np.exp(log_gamma[0])).value(argument) @ coefs[0] + model.intercept_[0] - scores[:16]

        starts = np.linspace(-6, 6, 49)[:, None] - np.log(count * (vectors.var() or 1.0))
        start = min(starts, key=lambda start: np.abs(misfit(start)).sum())
        gamma = float(np.exp(least_squares(misfit, start, xtol=1e-15, ftol=1e-15, gtol=1e-15).x[0]))
    return KernelScorer.single(kernel(gamma), vectors, sign * coefs[0], sign * model.intercept_[0])
