"""Reading other libraries' fitted models into plain arrays, through their public attributes.

What is read here is only a guess until its scores are found to match the real model's.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier

from stockade.auditing.attacks.forest import Forest
from stockade.core.arrays import Array, dense
from stockade.core.kernels import Kernel
from stockade.scorers.banks import Bank, KernelScorer, LinearScorer

# Column (-1 at a leaf), threshold, left, right, whether a missing cell goes right, leaf value.
Nodes = Array


def raw_scores(model: Any) -> Callable[[Any], Array] | None:
    """The model's finest score in favour of `classes_[1]`, with the usual threshold at zero."""
    if hasattr(model, "get_booster"):
        return lambda X: model.predict(X, output_margin=True).astype(np.float64)
    if hasattr(model, "booster_"):
        return lambda X: model.predict(X, raw_score=True)
    if hasattr(model, "decision_function"):
        return lambda X: np.ravel(model.decision_function(X))
    if hasattr(model, "predict_proba"):
        return lambda X: np.diff(model.predict_proba(X), axis=1)[:, 0]
    return None


def read_model(model: Any, encoded: Array, scores: Array, sign: int) -> Bank | Forest | None:
    """The model as arrays, with scores multiplied by `sign`, if it reproduces `scores` on these rows."""
    if getattr(model, "kernel", None) in ("rbf", "poly", "sigmoid") and hasattr(model, "dual_coef_"):
        core: Bank | Forest = _kernel_scorer(model, encoded, scores, sign)
    elif (trees := _trees(model)) is not None:
        core = _forest(*trees, sign)
        unit = (
            1 / len(core.roots)
            if isinstance(model, ensemble.RandomForestClassifier | ensemble.ExtraTreesClassifier)
            else 1
        )
        scores = scores / unit
        offset = float(np.median(sign * scores - core.scores(encoded)))
        # A tied vote goes to the first class.
        core = core._replace(bias=(offset if abs(offset) > 1e-9 else 0.0) + 1e-8 * (sign < 0))
    elif hasattr(model, "coef_") and np.prod(model.coef_.shape) == encoded.shape[1]:
        weights, bias = dense(model.coef_).reshape(1, -1), np.ravel(getattr(model, "intercept_", 0.0))
        core = LinearScorer(weights=sign * weights.astype(np.float64), bias=sign * bias.astype(np.float64))
    else:
        return None
    return core if np.allclose(core.scores(encoded), sign * scores, rtol=1e-4, atol=1e-4) else None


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


def _trees(model: Any) -> tuple[list[Nodes], bool] | None:
    """Each tree's nodes, and whether the library compares in float32."""
    if isinstance(model, DecisionTreeClassifier | ensemble.RandomForestClassifier | ensemble.ExtraTreesClassifier):
        return [
            _sklearn_nodes(tree, np.diff(tree.tree_.value[:, 0])[:, 0])
            for tree in getattr(model, "estimators_", [model])
        ], True
    if isinstance(model, ensemble.GradientBoostingClassifier):
        return [
            _sklearn_nodes(tree, model.learning_rate * tree.tree_.value[:, 0, 0]) for tree in model.estimators_[:, 0]
        ], True
    if isinstance(model, ensemble.AdaBoostClassifier) and isinstance(model.estimator_, DecisionTreeClassifier):
        says = 2 * model.estimator_weights_ / model.estimator_weights_.sum()
        votes = [2 * tree.tree_.value[:, 0].argmax(axis=1) - 1 for tree in model.estimators_]
        return [
            _sklearn_nodes(tree, say * vote) for tree, say, vote in zip(model.estimators_, says, votes, strict=False)
        ], True
    if hasattr(model, "get_booster"):
        booster = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]
        trees = booster.get("model", {}).get("trees", [])[: getattr(model, "best_iteration", 10**9) + 1]
        return (
            ([_xgboost_nodes(tree) for tree in trees], True)
            if trees and not any(any(t["split_type"]) for t in trees)
            else None
        )
    if hasattr(model, "booster_"):
        nodes = [_lightgbm_nodes(tree["tree_structure"]) for tree in model.booster_.dump_model()["tree_info"]]
        return None if any(np.isnan(tree[:, 1]).any() for tree in nodes) else (nodes, False)
    return None


def _sklearn_nodes(model: Any, values: Array) -> Nodes:
    tree = model.tree_
    parts = np.maximum(tree.feature, -1), tree.threshold, tree.children_left, tree.children_right
    return np.column_stack([*parts, tree.missing_go_to_left == 0, values])


def _xgboost_nodes(tree: dict[str, Any]) -> Nodes:
    left, conditions = np.array(tree["left_children"]), np.array(tree["split_conditions"], np.float32)
    below = np.nextafter(conditions, np.float32(-np.inf))  # XGBoost goes left on <, not <=
    column = np.where(left < 0, -1, tree["split_indices"])
    return np.column_stack(
        [column, below, left, tree["right_children"], np.logical_not(tree["default_left"]), conditions]
    )


def _lightgbm_nodes(root: dict[str, Any]) -> Nodes:
    """A split that is not a plain comparison gets a threshold of NaN."""
    queue, nodes = [root], list[tuple]()
    for node in queue:
        if "split_feature" not in node:
            nodes.append((-1, 0, -1, -1, 0, node["leaf_value"]))
            continue
        plain = node["decision_type"] == "<=" and node["missing_type"] != "Zero"
        threshold = node["threshold"] if plain else np.nan
        missing_right = not node["default_left"] if node["missing_type"] == "NaN" else threshold < 0
        nodes.append((node["split_feature"], threshold, len(queue), len(queue) + 1, missing_right, 0))
        queue += [node["left_child"], node["right_child"]]
    return np.array(nodes, np.float64)


def _forest(trees: list[Nodes], single_precision: bool, sign: int) -> Forest:
    sizes = np.array([len(tree) for tree in trees])
    roots, nodes = np.cumsum(sizes) - sizes, np.concatenate(trees)
    children = nodes[:, 2:4].astype(np.int64) + np.repeat(roots, sizes)[:, None]
    column, threshold = nodes[:, 0].astype(np.int64), nodes[:, 1].copy()
    return Forest(roots, column, threshold, children, nodes[:, 4] > 0, sign * nodes[:, 5], 0.0, single_precision)
