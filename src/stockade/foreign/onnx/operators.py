"""Reading an ONNX graph that is one tree ensemble or one linear model, and nothing more, into plain arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.foreign.base import ProbabilityLink
from stockade.foreign.onnx.graph import ReadGraph, attributes
from stockade.models.banks.scorer import LinearScorer
from stockade.models.trees.building import Tree, join_trees, just_below, single_precision_cut
from stockade.models.trees.scorer import Forest

SINGLE = float(np.finfo(np.float32).eps)
TREES = ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
LINEAR = ("LinearClassifier", "LinearRegressor")
# What converters put around those. None of them changes a verdict, once `_is_harmless` has looked.
AROUND = (
    "Identity",
    "Cast",
    "Concat",
    "Reshape",
    "ZipMap",
    "Normalizer",
    "Mul",
    "Div",
    "Scaler",
    "ArrayFeatureExtractor",
)


def read_operator(graph: ReadGraph) -> tuple[Forest | LinearScorer, ProbabilityLink | None]:
    """The graph's raw score for the second class, and how that becomes its output. Raises `NotUnderstood`."""
    others = [node for node in graph.nodes if node.op_type not in AROUND]
    if len(others) != 1 or others[0].op_type not in (*TREES, *LINEAR):
        raise NotUnderstood("its graph is not just one tree ensemble or linear model")
    core = others[0]
    scaler = graph.producer(core.input[0], through=("Identity", "Cast"))
    if not (scaler and scaler.op_type == "Scaler" and core.op_type in LINEAR):
        scaler = None
    around = [node for node in graph.nodes if node is not core and node is not scaler]
    if strange := [node.op_type for node in around if not _is_harmless(graph, node)]:
        raise NotUnderstood(f"its operator {strange[0]} is not understood")
    takes_floats = all(given.dtype in (np.float32, np.float64) for given in graph.inputs)
    if graph.positions((scaler or core).input[0]) != list(range(graph.width)) or not takes_floats:
        raise NotUnderstood("its inputs do not reach the model as they are")

    settings = attributes(core)
    if core.op_type in LINEAR:
        return _linear(settings, attributes(scaler) if scaler else {}, graph.width)
    precisions = {given.dtype for given in graph.inputs}
    casts = [node for node in graph.nodes if node.op_type == "Cast" and graph.positions(node.input[0])]
    if len(precisions) > 1 or (casts and precisions != {np.dtype(np.float32)}):
        raise NotUnderstood("its inputs change their precision on the way")
    return _forest(settings, precisions == {np.dtype(np.float32)}, graph.width, core.op_type == TREES[0])


def _is_harmless(graph: ReadGraph, node: onnx.NodeProto) -> bool:
    is_before = graph.positions(node.input[0]) is not None
    settings = attributes(node)
    if node.op_type in ("Mul", "Div"):
        return bool(np.all(graph.constant(node.input[1]) == 1))
    if node.op_type == "Cast" and is_before:
        return settings["to"] == onnx.TensorProto.FLOAT
    if node.op_type == "Normalizer":  # of two probabilities, which add up to 1 already
        return not is_before and settings.get("norm") == "L1"
    return node.op_type != "Scaler" and (node.op_type != "Concat" or graph.positions(node.output[0]) is not None)


def _one_score(by_class: Array, transform: str) -> Array:
    """Weights with one line for each output, as those of the one score that decides."""
    if len(by_class) == 1:
        return by_class[0]
    if len(by_class) == 2 and transform == "SOFTMAX":
        return by_class[1] - by_class[0]
    if len(by_class) == 2 and (by_class[0] == -by_class[1]).all():
        return by_class[1]
    raise NotUnderstood("it has a score of its own for each class")


def _link(transform: str) -> ProbabilityLink | None:
    if transform not in ("NONE", "LOGISTIC", "SOFTMAX"):
        raise NotUnderstood(f"its scores go through {transform}")
    return None if transform == "NONE" else ProbabilityLink(1.0, 4 * SINGLE)


def _linear(
    settings: dict[str, Any], scaler: dict[str, Any], width: int
) -> tuple[LinearScorer, ProbabilityLink | None]:
    transform = settings.get("post_transform", "NONE")
    coefficients = np.reshape(settings["coefficients"], (-1, width))
    intercepts = settings.get("intercepts", np.zeros(len(coefficients)))
    combined = _one_score(np.c_[coefficients, intercepts], transform)
    weights = combined[:-1] * scaler.get("scale", 1.0)
    bias = combined[-1] - (weights * scaler.get("offset", 0.0)).sum()
    return LinearScorer(weights=weights[None], bias=np.array([bias])), _link(transform)


def _forest(
    settings: dict[str, Any], is_single: bool, width: int, is_classifier: bool
) -> tuple[Forest, ProbabilityLink | None]:
    def numbers(name: str) -> Array:
        return np.array(settings.get(f"{name}_as_tensor", settings.get(name, ())), np.float64)

    transform = settings.get("post_transform", "NONE")
    leaf = "class" if is_classifier else "target"
    amounts = numbers(f"{leaf}_weights")
    outputs = np.array(settings[f"{leaf}_ids"])
    node_keys = zip(settings["nodes_treeids"], settings["nodes_nodeids"], strict=True)
    number_of = {key: number for number, key in enumerate(node_keys)}
    leaves = [number_of[key] for key in zip(settings[f"{leaf}_treeids"], settings[f"{leaf}_nodeids"], strict=True)]
    # The last place is for the value that each output starts from.
    by_class = np.zeros((outputs.max() + 1, len(number_of) + 1))
    np.add.at(by_class, (outputs, np.array(leaves)), amounts)
    starts = numbers("base_values")
    if len(starts) > len(by_class) or settings.get("aggregate_function", "SUM") != "SUM":
        raise NotUnderstood("its trees are not simply added up")
    by_class[: len(starts), -1] = starts
    values = _one_score(by_class, transform)

    thresholds = numbers("nodes_values")
    if is_single and (thresholds != thresholds.astype(np.float32)).any():
        raise NotUnderstood("its thresholds are finer than its inputs")
    at_most: Callable[[Any], Array] = single_precision_cut if is_single else np.asarray
    cuts = at_most(thresholds), at_most(just_below(thresholds))
    roots = np.flatnonzero(np.diff(settings["nodes_treeids"], prepend=-1))
    trees = [_tree(settings, number_of, root, cuts, values) for root in roots.tolist()]
    forest = join_trees(trees, values[-1], width, np.float32)

    # Where no leaf is negative, a classifier takes its one score for a probability, and cuts it at a half.
    if is_classifier and len(by_class) == 1 and (amounts >= 0).all():
        if transform != "NONE":
            raise NotUnderstood("its labels do not follow its probabilities")
        return forest.with_threshold(0.5).scaled(2), ProbabilityLink(None, 4 * SINGLE)
    return forest, _link(transform)


def _tree(
    settings: dict[str, Any], number_of: dict[tuple[int, int], int], root: int, cuts: tuple[Array, Array], values: Array
) -> Tree:
    """One tree, breadth first. `cuts` has for each node the last cell at most its threshold, and the last below it."""
    modes = settings["nodes_modes"]
    tree_id = settings["nodes_treeids"][root]
    order = [root]
    children = []
    for node in order:
        children.append([len(order), len(order) + 1])
        if modes[node] != "LEAF":
            order += [number_of[tree_id, settings[side][node]] for side in ("nodes_truenodeids", "nodes_falsenodeids")]
        if len(order) > len(modes):
            raise NotUnderstood("its trees share their branches")

    mode = np.array([modes[node] for node in order])
    if strange := set(mode) - {"LEAF", *(f"BRANCH_{test}" for test in ("LEQ", "LT", "GT", "GTE", "EQ", "NEQ"))}:
        raise StockadeError(f"The model is damaged (it has the test {min(strange)}); save it again.")
    at_most, below = (cut[order] for cut in cuts)
    tracks = settings.get("nodes_missing_value_tracks_true")
    blank_passes = np.array([bool(tracks and tracks[node]) for node in order]) | (mode == "BRANCH_NEQ")
    # The first child is for a test that holds. These tests hold for what a `Tree` sends to the right.
    is_turned = np.isin(mode, ("BRANCH_GT", "BRANCH_GTE", "BRANCH_EQ"))
    tree = Tree(
        column=np.where(mode == "LEAF", -1, [settings["nodes_featureids"][node] for node in order]),
        threshold=np.where(np.isin(mode, ("BRANCH_LT", "BRANCH_GTE")), below, at_most),
        children=np.where(is_turned[:, None], np.fliplr(children), children),
        missing_right=blank_passes == is_turned,
        value=values[order],
    )
    for node in np.flatnonzero(np.isin(mode, ("BRANCH_EQ", "BRANCH_NEQ"))).tolist():
        tree.split_by_set(node, np.array([[below[node], at_most[node]]]), right=True)
    return tree
