"""Tree ensembles as flat arrays, and the effect of every single edit on them."""

from typing import NamedTuple

import numpy as np

from stockade.auditing.attacks.encoding import Encoding, side_by_side
from stockade.auditing.attacks.moves import Moves
from stockade.auditing.attacks.probes import Probe
from stockade.core.arrays import Array
from stockade.core.columns import Columns
from stockade.core.jit import compiled
from stockade.core.limits import Limits
from stockade.scorers.forest import Forest, Nodes
from stockade.scorers.forest_loops import goes_right


class Splits(NamedTuple):
    """Each node's test in terms of moves: its feature's moves from `start` to `stop` go to child `side`.

    The feature's other moves go to the other child. `feature` is -1 where no move has any effect.
    """

    feature: Array
    start: Array
    stop: Array
    side: Array
    first: Array  # `Moves.first`


def moves_between_thresholds(forest: Forest, encoding: Encoding, columns: Columns, limits: Limits) -> Moves:
    """One value from every interval that the trees can tell apart, found by bisection in the user's units."""
    tests = np.unique(
        np.column_stack([np.repeat(forest.nodes.column, np.diff(forest.nodes.first_cut)), forest.nodes.cuts]), axis=0
    )
    owner = encoding.owner[tests[:, 0].astype(int)]
    order = np.argsort(owner, kind="stable")
    order = order[(owner[order] >= 0) & ~columns.categorical[owner[order]]]
    feature, column, threshold = owner[order], tests[order, 0].astype(int), tests[order, 1]

    def side(values: Array) -> Array:
        rows, line = side_by_side(feature, values, encoding.sample)
        return encoding.apply(rows)[line, column] > threshold

    whole, below, above = limits.integer[feature], limits.lower[feature], limits.upper[feature]
    start_side = side(below)
    for _ in range(64):
        middle = np.where(whole, np.floor((below + above) / 2), (below + above) / 2)
        crossed = side(middle) != start_side
        below, above = np.where(crossed, below, middle), np.where(crossed, middle, above)
    values = []
    for index, cuts in enumerate(np.split(above, np.searchsorted(feature, np.arange(1, limits.n_features)))):
        cuts = np.unique(cuts)
        inner = cuts[:-1] if limits.integer[index] else cuts[:-1] + np.diff(cuts) / 2
        categories = np.arange(len(columns.levels[index]))
        values.append(np.r_[limits.lower[index], inner, limits.upper[index], categories])
    return Moves.listing(values, limits, columns.categorical)


class ForestProbe(Probe):
    restarts = 16

    def __init__(self, forest: Forest, encoding: Encoding, moves: Moves) -> None:
        self.forest, self.encoding, self.moves = forest, encoding, moves
        by_column = encoding.settings(moves).tocsc()
        by_column.sort_indices()
        feature = np.where(forest.nodes.column >= 0, encoding.owner[forest.nodes.column], -1)
        start, stop, side, self.regular = _runs(forest.nodes, by_column.indptr, by_column.indices, by_column.data)
        self.splits = Splits(np.where(np.diff(moves.first)[feature] > 0, feature, -1), start, stop, side, moves.first)
        self.foresees_first_edit = self.regular
        self.shortlist = 1 if self.regular else 8

    @property
    def covers_every_value(self) -> bool:
        return self.encoding.monotone or super().covers_every_value

    def cells(self, rows: Array) -> Array:
        return np.ascontiguousarray(self.encoding.apply(rows), np.float64)

    def distance(self, rows: Array) -> Array:
        return self.forest.scores(self.encoding.apply(rows))

    def promise(self, which: Array, rows: Array) -> Array:
        return _single_edit_gains(self.forest.nodes, self.splits, self.cells(rows))


@compiled
def _runs(forest: Nodes, indptr: Array, moves: Array, cells: Array) -> tuple[Array, Array, Array, bool]:
    """For each node, the run of moves that go the other way than its feature's first, and whether it is one run."""
    size = len(forest.column)
    start, stop, side, regular = (
        np.zeros(size, np.int64),
        np.zeros(size, np.int64),
        np.zeros(size, np.int64),
        True,
    )
    for node in range(size):
        column = forest.column[node]
        if column < 0 or indptr[column] == indptr[column + 1]:
            continue
        side[node] = 1 - goes_right(forest, node, cells[indptr[column]])
        start[node] = stop[node] = moves[indptr[column]]
        count = 0
        for entry in range(indptr[column], indptr[column + 1]):
            if goes_right(forest, node, cells[entry]) == side[node]:
                start[node] = start[node] if count else moves[entry]
                stop[node], count = moves[entry] + 1, count + 1
        regular &= stop[node] - start[node] == count
    return start, stop, side, regular


@compiled
def _single_edit_gains(forest: Nodes, splits: Splits, rows: Array) -> Array:
    """Only features on a row's path matter. For each, follow every range of its moves down to a leaf."""
    gains = np.zeros((len(rows), splits.first[-1] + 1))
    stack = np.empty((2 * len(forest.column) + 3, 3), np.int64)
    visited = np.full(len(splits.first), -1)
    for tree in range(len(forest.roots)):
        for index in range(len(rows)):
            row, leaf, stamp = rows[index], forest.roots[tree], tree * len(rows) + index
            while forest.column[leaf] >= 0:
                leaf = forest.children[leaf, goes_right(forest, leaf, row[forest.column[leaf]])]
            top = forest.roots[tree]
            while top != leaf:
                feature = splits.feature[top]
                if feature >= 0 and visited[feature] != stamp:
                    visited[feature], depth = stamp, 1
                    stack[0, 0], stack[0, 1], stack[0, 2] = (
                        top,
                        splits.first[feature],
                        splits.first[feature + 1],
                    )
                    while depth:
                        depth -= 1
                        node, low, high = stack[depth, 0], stack[depth, 1], stack[depth, 2]
                        while forest.column[node] >= 0 and splits.feature[node] != feature:
                            node = forest.children[node, goes_right(forest, node, row[forest.column[node]])]
                        if forest.column[node] < 0:
                            gains[index, low] += forest.value[leaf] - forest.value[node]
                            gains[index, high] -= forest.value[leaf] - forest.value[node]
                            continue
                        start, stop = (
                            min(max(splits.start[node], low), high),
                            min(max(splits.stop[node], low), high),
                        )
                        side = splits.side[node]
                        for begin, end, child in (
                            (low, start, 1 - side),
                            (start, stop, side),
                            (stop, high, 1 - side),
                        ):
                            if begin < end:
                                stack[depth, 0], stack[depth, 1], stack[depth, 2] = (
                                    forest.children[node, child],
                                    begin,
                                    end,
                                )
                                depth += 1
                top = forest.children[top, goes_right(forest, top, row[forest.column[top]])]
    for index in range(len(rows)):
        for move in range(1, gains.shape[1]):
            gains[index, move] += gains[index, move - 1]
    return gains[:, :-1]
