"""Helpers that treat dense and sparse matrices alike, without importing SciPy."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a float64 ndarray or a SciPy CSR array


def is_sparse(X: object) -> bool:
    return hasattr(X, "toarray")


def dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else np.asarray(X)


def rows_of(values: Array | None, rows: Array) -> Array | None:
    """Some rows of an array that may be absent."""
    return None if values is None else values[rows]


def squared_norms(X: Matrix) -> Array:
    return np.asarray(X.multiply(X).sum(axis=1)).ravel() if is_sparse(X) else np.einsum("ij,ij->i", X, X)


def scale_columns(X: Matrix, scale: Array) -> Matrix:
    if (scale == 1).all():
        return X
    if not is_sparse(X):
        return X * scale
    return type(X)((X.data * scale[X.indices], X.indices, X.indptr), shape=X.shape)


def row_blocks(n_rows: int, cells_per_row: int, cells: int = 1 << 20) -> Iterator[slice]:
    """Cut rows into runs of about `cells` cells, so that temporary arrays stay small."""
    step = max(1, cells // max(1, cells_per_row))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def evenly(n_rows: int, most: int) -> Array:
    """Up to `most` positions, spread over all the rows."""
    return np.arange(n_rows) if n_rows <= most else np.linspace(0, n_rows - 1, most).astype(np.int64)
