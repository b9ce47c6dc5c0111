"""XGBoost's trees, from its model in JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood
from stockade.models.trees.building import Tree, join_trees, just_below, single_precision_cut
from stockade.models.trees.scorer import Forest

LOGISTIC = ("binary:logistic", "reg:logistic")


def read_xgboost(learner: dict[str, Any], n_rounds: int | None, blanks: Sequence[float]) -> Forest:
    """A forest whose scores are the margins after `n_rounds`. Cells equal to one of `blanks` count as missing."""
    booster = learner["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    if "trees" not in model:
        raise NotUnderstood("it has no trees")
    stated = model["trees"][: model["iteration_indptr"][n_rounds]] if n_rounds else model["trees"]
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in stated):
        raise NotUnderstood("its leaves hold a score for each class")
    # The weights of dart moved into the model in release 3.4.
    weights = np.array(model.get("weight_drop") or booster.get("weight_drop") or np.ones(len(model["trees"])))
    settings = learner["learner_model_param"]
    starts = np.array(settings["base_score"].strip("[]").split(","), np.float32).astype(np.float64)
    start = starts[0]
    if settings["num_class"] == "2":  # the second class's score less the first's
        weights = np.where(model["tree_info"], weights, -weights)
        start = starts[-1] - starts[0]
    elif learner["objective"]["name"] in LOGISTIC:
        start = np.log(start / (1 - start))
    trees = [_tree(tree, weight, blanks) for tree, weight in zip(stated, weights, strict=False)]
    return join_trees(trees, start, int(settings["num_feature"]), np.float32)


def fits_squared_error(trees: Sequence[dict[str, Any]]) -> bool:
    """Whether these trees were grown for regression, and not under a custom objective, which leaves no other trace.

    A squared error has the same curvature everywhere. So each node's total is its count of rows or, if rows have
    weights, every root has the same total.
    """
    counts_rows = all(float(total).is_integer() for tree in trees for total in tree["sum_hessian"])
    return counts_rows or (len(trees) > 1 and len({tree["sum_hessian"][0] for tree in trees}) == 1)


def _below(numbers: Array | float) -> Array:
    """The cut under which a cell, as float32, is less than each number."""
    return single_precision_cut(just_below(np.asarray(numbers, np.float32)))


def _tree(stated: dict[str, Any], weight: float, blanks: Sequence[float]) -> Tree:
    children = np.column_stack([stated["left_children"], stated["right_children"]])
    conditions = np.array(stated["split_conditions"], np.float32)  # at a leaf, its value
    tree = Tree(
        column=np.where(children[:, 0] < 0, -1, stated["split_indices"]),
        threshold=_below(conditions),
        children=children,
        missing_right=np.logical_not(stated["default_left"]),
        value=conditions.astype(np.float64) * weight,
    )
    sets = zip(stated["categories_nodes"], stated["categories_segments"], stated["categories_sizes"], strict=True)
    for node, start, size in sets:
        if tree.column[node] >= 0:
            categories = np.array(stated["categories"][start : start + size])
            tree.split_by_set(node, np.column_stack([_below(categories), _below(categories + 1)]), right=True)
    for blank in blanks:
        low = float(_below(blank))
        high = float(single_precision_cut(float(np.float32(blank))))
        for node in np.flatnonzero(tree.column >= 0).tolist():
            tree.treat_as_missing(node, low, high)
    return tree
