"""The nodes of a forest as flat arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stockade.core.archive import require
from stockade.core.arrays import Array


class Nodes(NamedTuple):
    """The nodes of all trees, tree after tree. A child always comes after its parent.

    A node sorts the number line into stretches with its `cuts`, and the stretches go left and right in turn: a cell
    goes right if it is above an odd number of them. A plain split has one cut. A set of categories, or a value that
    stands for a blank, takes several. Each library's own rounding is already folded into the cuts.
    """

    roots: Array
    column: Array  # per node; -1 at a leaf
    children: Array  # (nodes, 2): left, right
    missing_right: Array  # where NaN goes
    value: Array  # counts only at a leaf
    first_cut: Array  # node n has cuts `first_cut[n]` up to `first_cut[n + 1]`
    cuts: Array


def levels_of(nodes: Nodes) -> Iterator[Array]:
    """The nodes at each depth, from the roots down."""
    level = nodes.roots
    while len(level):
        yield level
        level = nodes.children[level[nodes.column[level] >= 0]].ravel()


def check_nodes(nodes: Nodes, n_columns: int) -> None:
    """Raise ValueError unless these are trees, in which every walk ends at a leaf and stays inside the arrays."""
    size = len(nodes.column)
    ends = np.append(nodes.roots[1:], size)
    require(len(nodes.roots) and nodes.roots[0] == 0 and (nodes.roots < ends).all(), "list of trees")
    require(((nodes.column >= -1) & (nodes.column < n_columns)).all(), "list of split columns")

    inner = np.flatnonzero(nodes.column >= 0)
    children = nodes.children[inner]
    end_of_tree = np.repeat(ends, ends - nodes.roots)[inner]
    require(((children > inner[:, None]) & (children < end_of_tree[:, None])).all(), "tree")
    require(np.bincount(children.ravel()).max(initial=0) <= 1, "tree")

    first_cut = nodes.first_cut
    require(first_cut[0] == 0 and first_cut[-1] == len(nodes.cuts), "list of cuts")
    require((first_cut[:-1] <= first_cut[1:]).all(), "list of cuts")
    require(((np.diff(first_cut) > 0) == (nodes.column >= 0)).all(), "list of cuts")
    opens_node = np.zeros(len(nodes.cuts), bool)
    opens_node[first_cut[inner]] = True
    ascending = opens_node[1:] | (nodes.cuts[:-1] <= nodes.cuts[1:])
    require(ascending.all() and not np.isnan(nodes.cuts).any(), "list of cuts")
