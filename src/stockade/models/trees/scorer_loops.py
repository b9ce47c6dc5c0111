"""Scoring many rows with a forest. Rows are taken a block at a time, and each block is laid out by column."""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import in_place, inlined
from stockade.models.trees.nodes import Nodes

BLOCK = 256
PADDING = 8  # without it, the columns of a block would compete for the same places in the cache
SWEPT_NODES = 300  # a larger tree is quicker to walk row by row
SWEPT_ROWS = 16  # and so are fewer rows


@inlined
def goes_right(nodes: Nodes, node: int, cell: float) -> int:
    """1 if this cell takes the node's right child, else 0."""
    if np.isnan(cell):
        return int(nodes.missing_right[node])
    first = nodes.first_cut[node]
    side = int(cell > nodes.cuts[first])
    for cut in range(first + 1, nodes.first_cut[node + 1]):
        side ^= int(cell > nodes.cuts[cut])
    return side


class _Block(NamedTuple):
    """Room for one block of rows."""

    cells: Array  # (columns, rows)
    at: Array  # the node that each row stands at
    sides: Array

    @classmethod
    def of_zeros(cls, n_columns: int, n_rows: int) -> "_Block":
        size = min(BLOCK, n_rows)
        return cls(np.zeros((n_columns, size + PADDING)), np.zeros(size, np.int64), np.zeros(size, np.int64))


def dense_sums(nodes: Nodes, used_columns: Array, X: Array) -> Array:
    """The sum of each row's leaves. `nodes` name their columns by place in `used_columns`."""
    sums = np.zeros(len(X))
    _add_dense_rows(nodes, used_columns, X, _Block.of_zeros(len(used_columns), len(X)), sums)
    return sums


def sparse_sums(nodes: Nodes, n_used: int, indptr: Array, places: Array, cells: Array) -> Array:
    """The same for CSR rows, whose entries have a place of -1 in a column that no node tests."""
    sums = np.zeros(len(indptr) - 1)
    _add_sparse_rows(nodes, indptr, places, cells, _Block.of_zeros(n_used, len(sums)), sums)
    return sums


@in_place
def _add_dense_rows(nodes: Nodes, used_columns: Array, X: Array, block: _Block, sums: Array) -> None:
    for start in range(0, len(X), BLOCK):
        stop = min(start + BLOCK, len(X))
        for row in range(start, stop):
            for place in range(len(used_columns)):
                block.cells[place, row - start] = X[row, used_columns[place]]
        _add_trees(nodes, block, sums[start:stop])


@in_place
def _add_sparse_rows(nodes: Nodes, indptr: Array, places: Array, cells: Array, block: _Block, sums: Array) -> None:
    for start in range(0, len(sums), BLOCK):
        stop = min(start + BLOCK, len(sums))
        for row in range(start, stop):
            for entry in range(indptr[row], indptr[row + 1]):
                if places[entry] >= 0:
                    block.cells[places[entry], row - start] += cells[entry]
        _add_trees(nodes, block, sums[start:stop])
        for row in range(start, stop):
            for entry in range(indptr[row], indptr[row + 1]):
                if places[entry] >= 0:
                    block.cells[places[entry], row - start] = 0.0


@inlined
def _sweep_cuts(nodes: Nodes, node: int, cells: Array, at: Array, sides: Array) -> None:
    """Move on the rows that stand at a node with several cuts. NaN is above none of them."""
    blank_side = int(nodes.missing_right[node])
    for row in range(len(at)):
        sides[row] = blank_side if np.isnan(cells[row]) else 0
    for cut in range(nodes.first_cut[node], nodes.first_cut[node + 1]):
        edge = nodes.cuts[cut]
        for row in range(len(at)):
            sides[row] ^= cells[row] > edge
    left = nodes.children[node, 0]
    right = nodes.children[node, 1]
    for row in range(len(at)):
        child = right if sides[row] else left
        at[row] = child if at[row] == node else at[row]


@inlined
def _add_trees(nodes: Nodes, block: _Block, sums: Array) -> None:
    """Add every tree's leaf to the sums of one block of rows.

    A small tree is swept: each node in turn moves on the rows that stand at it. That does more comparisons than a
    walk, but they have no branches, so the processor does several at once.
    """
    count = len(sums)
    at = block.at[:count]
    for tree in range(len(nodes.roots)):
        root = nodes.roots[tree]
        end = nodes.roots[tree + 1] if tree + 1 < len(nodes.roots) else len(nodes.column)
        at[:] = root
        if end - root > SWEPT_NODES or count < SWEPT_ROWS:
            for row in range(count):
                node = root
                while nodes.column[node] >= 0:
                    node = nodes.children[node, goes_right(nodes, node, block.cells[nodes.column[node], row])]
                at[row] = node
        else:
            for node in range(root, end):
                column = nodes.column[node]
                if column < 0:
                    continue
                cut = nodes.cuts[nodes.first_cut[node]]
                left = nodes.children[node, 0]
                right = nodes.children[node, 1]
                if nodes.first_cut[node + 1] - nodes.first_cut[node] > 1:
                    _sweep_cuts(nodes, node, block.cells[column], at, block.sides)
                elif nodes.missing_right[node]:  # NaN fails every comparison
                    for row in range(count):
                        child = left if block.cells[column, row] <= cut else right
                        at[row] = child if at[row] == node else at[row]
                else:
                    for row in range(count):
                        child = right if block.cells[column, row] > cut else left
                        at[row] = child if at[row] == node else at[row]
        for row in range(count):
            sums[row] += nodes.value[at[row]]
