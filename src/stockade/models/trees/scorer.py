"""Tree ensembles as flat arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from stockade.core.archive import Archive
from stockade.core.arrays import Array, Matrix, dense, is_sparse, row_blocks
from stockade.core.bulk import Workload
from stockade.core.sparse_rows import with_scipy
from stockade.models.scorer import Scorer
from stockade.models.trees.nodes import Nodes, check_nodes, levels_of

_SCORING = Workload(1 << 24, "stockade.models.trees.scorer_loops")  # in rows times nodes


@dataclass(frozen=True, eq=False, kw_only=True)
class Forest(Scorer):
    """The score is `bias` plus one leaf value from each tree. A cell that a sparse row leaves out is zero."""

    nodes: Nodes
    bias: float
    width: int
    rounding: float = 0.0  # how far the score of the library that grew the trees may stray from this one

    @property
    def n_columns(self) -> int:
        return self.width

    @cached_property
    def used_columns(self) -> Array:
        """The columns that some node tests."""
        return np.unique(self.nodes.column[self.nodes.column >= 0])

    def scores(self, X: Matrix) -> Array:
        """Both routes add the trees up in the same order, so a row's score does not depend on its batch."""
        X = with_scipy(X)
        if X.ndim != 2 or X.shape[1] != self.width:
            raise ValueError(f"The trees take rows of {self.width} columns, not an array of shape {X.shape}.")
        _SCORING.add_rows(X.shape[0], len(self.nodes.column))
        if _SCORING.is_bulk:
            return self._compiled_sums(X) + self.bias
        return self._numpy_sums(X) + self.bias

    def _compiled_sums(self, X: Matrix) -> Array:
        from stockade.models.trees.scorer_loops import dense_sums, sparse_sums

        if not is_sparse(X):
            return dense_sums(self._packed_nodes, self.used_columns, np.ascontiguousarray(X, np.float64))
        X = X.tocsr()
        place = np.full(self.width, -1)
        place[self.used_columns] = np.arange(len(self.used_columns))
        indptr = X.indptr.astype(np.int64, copy=False)
        cells = X.data.astype(np.float64, copy=False)
        return sparse_sums(self._packed_nodes, len(self.used_columns), indptr, place[X.indices], cells)

    @cached_property
    def _packed_nodes(self) -> Nodes:
        """The nodes, with each column given by its place among `used_columns`."""
        column = self.nodes.column
        return self.nodes._replace(column=np.where(column < 0, -1, np.searchsorted(self.used_columns, column)))

    def _numpy_sums(self, X: Matrix) -> Array:
        sums = np.empty(X.shape[0])
        X = X.tocsr() if is_sparse(X) else X
        for block in row_blocks(X.shape[0], self.width):
            sums[block] = [self._sum_of_row(row) for row in dense(X[block])]
        return sums

    def _sum_of_row(self, row: Array) -> float:
        """Decide every node at once, then follow the decisions down from the roots."""
        plan = self._plan
        right = row.take(plan.cut_column) > self.nodes.cuts
        if plan.several:
            right = np.bitwise_xor.reduceat(right, plan.first_cut)
        if (blank := np.isnan(row)).any():
            right = np.where(blank[plan.column], plan.missing_right, right)
        following = plan.left.copy()
        following[: len(right)] += right * plan.to_right
        reached = plan.roots
        for _ in range(plan.depth):
            reached = following[reached]
        return np.add.accumulate(plan.value[reached])[-1]

    @cached_property
    def _plan(self) -> "_RowPlan":
        return _RowPlan.of(self.nodes)

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, bias=self.bias - threshold)

    def scaled(self, factor: float) -> Self:
        """The same trees with every score multiplied by `factor`."""
        nodes = self.nodes._replace(value=self.nodes.value * factor)
        return replace(self, nodes=nodes, bias=self.bias * factor, rounding=self.rounding * abs(factor))

    def store(self, archive: Archive) -> None:
        archive.put(**self.nodes._asdict(), bias=np.array(float(self.bias)))

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        column = archive.array("column", "i", None).astype(np.int64)
        size = len(column)
        nodes = Nodes(
            roots=archive.array("roots", "i", None).astype(np.int64),
            column=column,
            children=archive.array("children", "i", size, 2).astype(np.int64, order="C"),
            missing_right=archive.array("missing_right", "b", size) != 0,
            value=archive.array("value", "f", size).astype(np.float64),
            first_cut=archive.array("first_cut", "i", size + 1).astype(np.int64),
            cuts=archive.array("cuts", "f", None, finite=False).astype(np.float64),
        )
        check_nodes(nodes, n_columns)
        return cls(nodes=nodes, bias=float(archive.array("bias", "f")), width=n_columns)


class _RowPlan(NamedTuple):
    """The nodes numbered anew, inner ones first, for scoring one row with NumPy."""

    roots: Array
    value: Array
    left: Array  # a leaf leads to itself
    to_right: Array  # this and the next three are for inner nodes; how far the right child is from the left one
    column: Array
    missing_right: Array
    first_cut: Array
    cut_column: Array
    several: bool  # whether some node has more than one cut
    depth: int

    @classmethod
    def of(cls, nodes: Nodes) -> "_RowPlan":
        inner = np.flatnonzero(nodes.column >= 0)
        leaves = np.flatnonzero(nodes.column < 0)
        order = np.r_[inner, leaves]
        number = np.argsort(order)
        left, right = number[nodes.children[inner]].T
        return cls(
            roots=number[nodes.roots],
            value=nodes.value[order],
            left=np.r_[left, number[leaves]],
            to_right=right - left,
            column=nodes.column[inner],
            missing_right=nodes.missing_right[inner],
            first_cut=nodes.first_cut[inner],
            cut_column=np.repeat(nodes.column, np.diff(nodes.first_cut)),
            several=len(nodes.cuts) > len(inner),
            depth=len(list(levels_of(nodes))) - 1,
        )
