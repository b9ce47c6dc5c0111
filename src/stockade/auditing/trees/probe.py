"""The effect of every single edit on a tree ensemble, for the greedy search."""

import numpy as np

from stockade.auditing.search.encoding import Encoding
from stockade.auditing.search.moves import Moves
from stockade.auditing.search.probes import Probe
from stockade.auditing.trees.splits import Splits
from stockade.auditing.trees.splits import moves_between_thresholds as moves_between_thresholds
from stockade.core.arrays import Array
from stockade.core.jit import in_place, inlined
from stockade.models.trees.nodes import Nodes
from stockade.models.trees.scorer import Forest
from stockade.models.trees.scorer_loops import goes_right


class ForestProbe(Probe):
    """Its promises are exact. Proofs are left to the branch and bound, which allows for the library's rounding."""

    restarts = 16
    shortlist = 1

    def __init__(self, forest: Forest, encoding: Encoding, moves: Moves) -> None:
        self.forest = forest
        self.encoding = encoding
        self.moves = moves
        self.splits = Splits.of(forest.nodes, encoding, moves)

    @property
    def covers_every_value(self) -> bool:
        return self.encoding.monotone or super().covers_every_value

    def cells(self, rows: Array) -> Array:
        return np.ascontiguousarray(self.encoding.apply(rows), np.float64)

    def distance(self, rows: Array) -> Array:
        """A row within rounding of the threshold may pass, so it is left to the real model."""
        return self.forest.scores(self.encoding.apply(rows)) - self.forest.rounding

    def promise(self, which: Array, rows: Array) -> Array:
        size = len(self.moves) + 1
        gains = np.zeros((len(rows), size))
        stack = np.empty((size, 3), np.int64)
        visited = np.full(len(self.splits.first_move), -1)
        _single_edit_gains(self.forest.nodes, self.splits, self.cells(rows), stack, visited, gains)
        return gains[:, :-1]


@in_place
def _single_edit_gains(nodes: Nodes, splits: Splits, rows: Array, stack: Array, visited: Array, gains: Array) -> None:
    """Fill in `gains`, first as differences from move to move.

    Only features on a row's path matter. For each, follow every range of its moves down to a leaf.
    """
    for index in range(len(rows)):
        row = rows[index]
        for tree in range(len(nodes.roots)):
            top = nodes.roots[tree]
            stamp = index * len(nodes.roots) + tree
            leaf = top
            while nodes.column[leaf] >= 0:
                leaf = nodes.children[leaf, goes_right(nodes, leaf, row[nodes.column[leaf]])]
            while top != leaf:
                feature = splits.feature[top]
                if feature >= 0 and visited[feature] != stamp:
                    visited[feature] = stamp
                    _add_gains(nodes, splits, row, top, nodes.value[leaf], stack, gains[index])
                top = nodes.children[top, goes_right(nodes, top, row[nodes.column[top]])]
        for move in range(1, gains.shape[1]):
            gains[index, move] += gains[index, move - 1]


@inlined
def _add_gains(nodes: Nodes, splits: Splits, row: Array, top: int, present: float, stack: Array, gains: Array) -> None:
    """What each move of the feature at node `top` takes off the `present` leaf's value."""
    feature = splits.feature[top]
    stack[0, 0] = top
    stack[0, 1] = splits.first_move[feature]
    stack[0, 2] = splits.first_move[feature + 1]
    depth = 1
    while depth:
        depth -= 1
        node = stack[depth, 0]
        low = stack[depth, 1]
        high = stack[depth, 2]
        while nodes.column[node] >= 0 and splits.feature[node] != feature:
            node = nodes.children[node, goes_right(nodes, node, row[nodes.column[node]])]
        if nodes.column[node] < 0:
            gains[low] += present - nodes.value[node]
            gains[high] -= present - nodes.value[node]
            continue
        # The edges of the node's runs cut the range into pieces that go left and right in turn.
        last_edge = 2 * splits.first_run[node + 1]
        for edge in range(2 * splits.first_run[node], last_edge + 1):
            end = high if edge == last_edge else min(splits.runs[edge >> 1, edge & 1], high)
            if low < end:
                stack[depth, 0] = nodes.children[node, edge & 1]
                stack[depth, 1] = low
                stack[depth, 2] = end
                depth += 1
                low = end
