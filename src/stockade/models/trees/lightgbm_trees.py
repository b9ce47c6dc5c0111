"""LightGBM's trees, from the text of its model file."""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood
from stockade.models.trees.building import Tree, join_trees, just_below
from stockade.models.trees.scorer import Forest

ZERO = float(np.float32(1e-35))  # LightGBM reads anything this small as zero
# The bits of a node's `decision_type`.
CATEGORICAL = 1
DEFAULT_LEFT = 2
ZERO_IS_MISSING = 4
NAN_IS_MISSING = 8


def read_lightgbm(text: str) -> Forest:
    """A forest whose scores are LightGBM's raw scores. Under a softmax: the second class's less the first's."""
    header, *blocks = text.partition("\nend of trees")[0].split("\nTree=")
    settings = fields(header)
    trees = [_tree(fields(block)) for block in blocks]
    if settings["num_tree_per_iteration"] == "2":
        for tree in trees[::2]:
            tree.value = -tree.value
    return join_trees(trees, 0.0, int(settings["max_feature_idx"]) + 1)


def fields(block: str) -> dict[str, str]:
    """The `name=value` lines of one part of the file."""
    return dict(line.split("=", 1) for line in block.split("\n") if "=" in line)


def _tree(stated: dict[str, str]) -> Tree:
    def numbers(name: str, dtype: type = np.int64) -> Array:
        return np.array(stated.get(name, "").split(), dtype)

    if stated.get("is_linear", "0") != "0":
        raise NotUnderstood("its leaves hold linear models")
    leaves = numbers("leaf_value", np.float64)
    decision = numbers("decision_type")
    threshold = numbers("threshold", np.float64)
    children = np.column_stack([numbers("left_child"), numbers("right_child")])
    has_default = decision & (ZERO_IS_MISSING | NAN_IS_MISSING) > 0
    # Without a default side, NaN is read as zero.
    missing_right = np.where(has_default, decision & DEFAULT_LEFT == 0, threshold < 0)
    past_zero = np.where(threshold < 0, just_below(-ZERO), ZERO)
    at_leaves = np.full(len(leaves), -1)
    children = np.where(children < 0, len(decision) + ~children, children)
    tree = Tree(
        column=np.append(numbers("split_feature"), at_leaves),
        threshold=np.append(np.where(np.abs(threshold) <= ZERO, past_zero, threshold), at_leaves),
        children=np.vstack([children, np.full((len(leaves), 2), -1)]),
        missing_right=np.append(missing_right, np.zeros(len(leaves), bool)),
        value=np.append(np.zeros(len(decision)), leaves),
    )
    words = numbers("cat_threshold").astype("<u4")
    first_word = numbers("cat_boundaries")
    for node in np.flatnonzero(decision & (CATEGORICAL | ZERO_IS_MISSING)).tolist():
        if decision[node] & CATEGORICAL:
            which = int(threshold[node])
            bits = words[first_word[which] : first_word[which + 1]].view(np.uint8)
            tree.missing_right[node] = True
            tree.split_by_set(node, _stretches(np.flatnonzero(np.unpackbits(bits, bitorder="little"))), right=False)
        else:
            tree.treat_as_missing(node, float(just_below(-ZERO)), ZERO)
    return tree


def _stretches(categories: Array) -> Array:
    """The cells that count as these categories. A fraction is cut off towards zero."""
    return np.column_stack([np.where(categories == 0, -1, just_below(categories)), just_below(categories + 1)])
