"""A bank of additive experts over binned columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array, Matrix, dense, is_sparse, row_blocks
from stockade.core.bulk import Workload
from stockade.models.experts.bins import UNIT as UNIT
from stockade.models.experts.bins import Bins
from stockade.models.scorer import Scorer

_SCORING = Workload(1 << 25, "stockade.models.experts.scorer_loops")  # in rows times columns times experts


@dataclass(frozen=True, eq=False, kw_only=True)
class Experts(Scorer):
    """Each expert adds up its points for the bins that a row falls in. The score is the highest expert's.

    So an attacker must bring down every expert that fires, and what an edit takes from one is a look-up.
    """

    bins: Bins
    points: Array  # (bins, experts), int32, in `UNIT`s
    bias: Array  # (experts,)
    width: int
    # Per column of `bins`, the bin of a typical benign value, where a blank counts as the worst value in its stead,
    # and otherwise the blank's own bin. If this is given, the last expert counts blanks: see `tiered/blanks.py`.
    typical: Array | None = None

    @property
    def n_columns(self) -> int:
        return self.width

    @property
    def n_experts(self) -> int:
        return len(self.bias)

    def scores(self, X: Matrix) -> Array:
        if X.ndim != 2 or X.shape[1] != self.width:
            raise ValueError(f"The experts take rows of {self.width} columns, not an array of shape {X.shape}.")
        if self._worth_compiling(X):
            return self._compiled_scores(X, np.empty((1, self.n_experts), np.int32))
        return (self._numpy_sums(X) * UNIT + self.bias).max(axis=1)

    def expert_scores(self, X: Matrix) -> Array:
        """Every expert's score, shape (rows, experts)."""
        if not self._worth_compiling(X):
            return self._numpy_sums(X) * UNIT + self.bias
        sums = np.empty((X.shape[0], self.n_experts), np.int32)
        self._compiled_scores(X, sums)
        return sums * UNIT + self.bias

    def _numpy_sums(self, X: Matrix) -> Array:
        sums = np.empty((X.shape[0], self.n_experts), np.int32)
        X = X.tocsr() if is_sparse(X) else X
        for block in row_blocks(X.shape[0], len(self.bins.columns) * self.n_experts + len(self.bins.cuts)):
            sums[block] = self.points[self.bins.locate(dense(X[block][:, self.bins.columns]))].sum(axis=1)
        return sums

    def located(self, X: Array) -> Array:
        """The bin of each cell in the columns that have bins."""
        from stockade.models.experts.scorer_loops import locate

        bins = self.bins
        found = np.empty((len(X), len(bins.columns)), np.int64)
        locate(np.ascontiguousarray(X, np.float64), bins.columns, bins.first_cut, bins.cuts, found)
        return found

    def _worth_compiling(self, X: Matrix) -> bool:
        _SCORING.add_rows(X.shape[0], len(self.bins.columns) * self.n_experts)
        return _SCORING.is_bulk

    @cached_property
    def _from_zero(self) -> tuple[Array, Array, Array]:
        """The points of a row of zeros, what each bin changes in them, and each column's place in the bins or -1."""
        bins = self.bins
        at_zero = self.points[bins.zero]
        place = np.full(self.width, -1)
        place[bins.columns] = np.arange(len(bins.columns))
        return at_zero.sum(axis=0, dtype=np.int32), self.points - at_zero[bins.owner], place

    def _compiled_scores(self, X: Matrix, sums: Array) -> Array:
        """`sums` receives each row's points from every expert, or with one line only, serves as scratch space."""
        from stockade.models.experts.scorer_loops import BankArrays, dense_scores, sparse_scores

        bins = self.bins
        start, changes, place = self._from_zero
        bank = BankArrays(bins.first_cut, bins.cuts, start, changes, self.bias)
        scores = np.empty(X.shape[0])
        if is_sparse(X):
            X = X.tocsr()
            cells = X.data.astype(np.float64, copy=False)
            found = np.empty(len(cells), np.int64)
            sparse_scores(X.indptr.astype(np.int64, copy=False), place[X.indices], cells, bank, found, sums, scores)
        else:
            found = np.empty(len(bins.columns), np.int64)
            dense_scores(np.ascontiguousarray(X, np.float64), bins.columns, bank, found, sums, scores)
        return scores

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, bias=self.bias - threshold)

    def store(self, archive: Archive) -> None:
        self.bins.store(archive)
        archive.put(points=self.points, bias=self.bias)
        if self.typical is not None:
            archive.put(typical=self.typical)

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        bins = Bins.restore(archive, n_columns)
        bias = archive.array("bias", "f", None).astype(np.float64)
        require(len(bias), "bank")
        points = archive.array("points", "i", bins.count, len(bias))
        require(np.abs(points.astype(np.float64)).sum(axis=0).max() < 2**31, "table of points")
        typical = archive.array("typical", "i", len(bins.columns)) if "typical" in archive else None
        require(typical is None or ((typical >= bins.first[:-1]) & (typical <= bins.blank)).all(), "list of bins")
        return cls(bins=bins, points=points.astype(np.int32, order="C"), bias=bias, width=n_columns, typical=typical)
