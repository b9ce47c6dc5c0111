"""Each scorer of table rows as ONNX operators."""

from functools import singledispatch

import numpy as np

from stockade.core.errors import StockadeError
from stockade.models.banks.scorer import LinearScorer
from stockade.models.experts.scorer import UNIT, Experts
from stockade.models.onnx.graph import Graph
from stockade.models.onnx.trees import TreeOperator, interpolated
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Tiers
from stockade.models.trees.scorer import Forest, Nodes

EXPORTABLE = "a tiered, hardened, lightgbm or other linear model"


def scores_in(scorer: Scorer, graph: Graph, X: str) -> str:
    """Add the scorer to the graph, unless it is there. Returns its scores of X, of shape (rows, 1)."""
    if (scorer, X) not in graph.results:
        graph.results[scorer, X] = _written(scorer, graph, X)
    return graph.results[scorer, X]


@singledispatch
def _written(scorer: Scorer, graph: Graph, X: str) -> str:
    raise StockadeError(f"Only trees and linear models can be exported, and no kernel SVM; train {EXPORTABLE}.")


@_written.register
def _linear(scorer: LinearScorer, graph: Graph, X: str) -> str:
    if scorer.is_random:
        raise StockadeError(f"A random vote cannot be exported, since its key must stay secret; train {EXPORTABLE}.")
    sums = graph.add("MatMul", X, scorer.weights.mean(axis=0, dtype=np.float64)[:, None])
    return graph.add("Add", sums, float(scorer.bias.mean()))


@_written.register
def _experts(scorer: Experts, graph: Graph, X: str) -> str:
    bins = scorer.bins
    experts = np.arange(scorer.n_experts)
    operator = TreeOperator(scorer.n_experts)
    operator.start_tree()
    at_zero = scorer.points[bins.zero]
    operator.leaf(experts.tolist(), at_zero.sum(axis=0).tolist())
    for place, column in enumerate(bins.columns.tolist()):
        cuts = bins.cuts[bins.first_cut[place] : bins.first_cut[place + 1]]
        # Points are counted from those of a zero, so that the commonest cell adds nothing.
        changes = scorer.points[bins.first[place] : bins.first[place + 1]] - at_zero[place]
        operator.look_up(column, cuts, changes, experts)
    scores = graph.add("Add", graph.add("Mul", operator.sums(graph, X), UNIT), scorer.bias)
    return graph.add("ReduceMax", scores, axes=[1])


@_written.register
def _forest(scorer: Forest, graph: Graph, X: str) -> str:
    nodes = scorer.nodes
    sides, side_column = _sides_of_sets(nodes, graph, X)
    operator = TreeOperator(1)
    for root, end in zip(nodes.roots, [*nodes.roots[1:], len(nodes.column)], strict=True):
        operator.start_tree()
        for node in range(root, end):
            children = (nodes.children[node] - root).tolist()
            if nodes.column[node] < 0:
                operator.leaf([0], [nodes.value[node]])
            elif node in side_column:
                operator.split(scorer.width + side_column[node], 0.5, False, children)
            else:
                threshold = nodes.cuts[nodes.first_cut[node]]
                operator.split(int(nodes.column[node]), threshold, not nodes.missing_right[node], children)
    return operator.sums(graph, graph.side_by_side(X, *sides), np.array([scorer.bias]))


def _sides_of_sets(nodes: Nodes, graph: Graph, X: str) -> tuple[list[str], dict[int, int]]:
    """Decides the nodes that have several cuts, such as a set of categories, for which ONNX has no split.

    Returns no matrix or one, with a column for each distinct test that is 1 for right; and each such node's column.
    """
    tests: dict[tuple[int, bool, bytes], int] = {}
    side_column = {}
    for node in np.flatnonzero(np.diff(nodes.first_cut) > 1).tolist():
        cuts = nodes.cuts[nodes.first_cut[node] : nodes.first_cut[node + 1]]
        test = int(nodes.column[node]), bool(nodes.missing_right[node]), cuts.tobytes()
        side_column[node] = tests.setdefault(test, len(tests))
    if not tests:
        return [], {}
    operator = TreeOperator(len(tests))
    for (column, missing_right, packed_cuts), output in tests.items():
        cuts = np.frombuffer(packed_cuts)
        goes_right = np.r_[np.arange(len(cuts) + 1) % 2, missing_right]
        operator.look_up(column, cuts, goes_right[:, None], np.array([output]))
    return [operator.sums(graph, X)], side_column


@_written.register
def _tiers(scorer: Tiers, graph: Graph, X: str) -> str:
    by_tier = []
    for tier in scorer.tiers:
        columns = X if tier.columns is None else graph.columns(X, tier.columns)
        by_tier.append(scores_in(tier.scorer, graph, columns))
    scores = graph.side_by_side(*by_tier)
    # A tier that makes NaN of a blank leaves the row to the others.
    scores = graph.add("Where", graph.add("IsNaN", scores), -np.inf, scores)
    levels = interpolated(graph, scores, [np.stack([tier.curve.inputs, tier.curve.outputs]) for tier in scorer.tiers])
    signed = graph.add("Mul", graph.add("Abs", levels), graph.add("Sign", scores))
    return graph.add("ReduceMax", signed, axes=[1])
