"""Sparse rows without SciPy, whose import would take longer than a whole run of the mail filter."""

from dataclasses import dataclass

import numpy as np

from stockade.core.arrays import Array, Matrix


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The part of SciPy's CSR array that scoring needs, under the same names."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]

    @classmethod
    def of_cells(cls, rows: Array, columns: Array, data: Array, shape: tuple[int, int]) -> "SparseRows":
        """Cells are put in order, so that a row's sums never depend on the order in which they were found."""
        order = np.argsort(rows * shape[1] + columns)
        indptr = np.searchsorted(rows[order], np.arange(shape[0] + 1))
        return cls(data[order], columns[order], indptr, shape)

    def __matmul__(self, weights: Array) -> Array:
        if weights.ndim == 2:
            return np.column_stack([self @ column for column in weights.T])
        return np.bincount(row_of_each_cell(self), self.data * weights[self.indices], self.shape[0])

    def toarray(self) -> Array:
        return with_scipy(self).toarray()


def row_of_each_cell(X: Matrix) -> Array:
    """For a sparse matrix: the row that each stored value stands in."""
    if X.shape[0] == 1:
        return np.zeros(X.indptr[1], np.int64)
    return np.repeat(np.arange(X.shape[0]), X.indptr[1:] - X.indptr[:-1])


def with_scipy(X: Matrix) -> Matrix:
    """X in a form that can be sliced and multiplied in every way."""
    if not isinstance(X, SparseRows):
        return X
    from scipy import sparse

    return sparse.csr_array((X.data, X.indices, X.indptr), shape=X.shape)
