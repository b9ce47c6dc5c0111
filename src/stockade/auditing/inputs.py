"""A user's X as one matrix of numbers, and the way back to the form that their model takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.columns import Columns
from stockade.core.errors import StockadeError


@dataclass(frozen=True, eq=False)
class Inputs:
    """In `values` a category is its position in `columns.levels`, and a missing cell is NaN."""

    values: Matrix
    columns: Columns
    restore: Callable[[Matrix], Any]


def read_inputs(X: Any, categories: Mapping[int, Sequence[Any]]) -> Inputs:
    """`categories` lists the values of columns that the model treats as categorical, whatever their type."""
    if is_sparse(X):
        values = sparse.csr_array(X, dtype=np.float64, copy=True)
        values.sum_duplicates()
        return Inputs(values, Columns.seen_in(values), sparse.csr_matrix)
    frame = hasattr(X, "columns")
    X = X if frame else np.asarray(X)
    if len(X.shape) != 2 or not X.shape[0]:
        raise StockadeError("X must be a table with rows and one column for each feature; edits are counted on those.")
    if not frame and X.dtype.kind in "biuf" and not categories:
        values = X.astype(np.float64, copy=False)
        columns = Columns.seen_in(values)
        return Inputs(values, replace(columns, integer=columns.integer | (X.dtype.kind != "f")), lambda rows: rows)
    cells = [np.asarray(X[name]) for name in X.columns] if frame else list(X.T)
    declared = [hasattr(dtype, "categories") for dtype in X.dtypes] if frame else [False] * len(cells)
    coded = [_coded(column, categories.get(index), declared[index]) for index, column in enumerate(cells)]
    values, levels = np.column_stack([codes for codes, _ in coded]), tuple(levels for _, levels in coded)
    categorical = np.array([bool(names) for names in levels])
    seen = Columns.seen_in(np.where(categorical, 0, values), X.columns if frame else None)
    upper = np.where(categorical, [len(names) - 1 for names in levels], seen.upper)
    whole = seen.integer | [column.dtype.kind in "biu" for column in cells]

    def restore(rows: Array) -> Any:
        restored = [_decoded(*parts) for parts in zip(rows.T, levels, cells, strict=True)]
        if not frame:
            return np.column_stack(restored) if X.dtype.kind in "biuf" else np.array(restored, object).T
        table = type(X)(dict(zip(X.columns, restored, strict=True)))
        kinds = {name: kind for name, kind, fixed in zip(X.columns, X.dtypes, declared, strict=True) if fixed}
        return table.astype(kinds) if kinds else table

    return Inputs(values, replace(seen, upper=upper, integer=whole, levels=levels), restore)


def _is_missing(cell: Any) -> bool:
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT"))


def _coded(column: Array, known: Sequence[Any] | None, declared: bool) -> tuple[Array, tuple[Any, ...]]:
    if known is None and not declared and column.dtype.kind in "biuf":
        return column.astype(np.float64), ()
    cells = [None if _is_missing(cell) else cell for cell in column.tolist()]
    if known is None and not declared and all(isinstance(cell, int | float | None) for cell in cells):
        return np.array(cells, np.float64), ()
    levels = sorted({cell for cell in [*cells, *(known or ())] if not _is_missing(cell)}, key=str)
    code = {level: index for index, level in enumerate(levels)}
    return np.array([code.get(cell) for cell in cells], np.float64), tuple(levels)


def _decoded(values: Array, levels: tuple[Any, ...], original: Array) -> Array:
    if levels:
        values = np.array([*levels, np.nan], object)[np.nan_to_num(values, nan=len(levels)).astype(int)]
        if original.dtype.kind not in "biuf":
            return values
        values = values.astype(np.float64)
    if original.dtype.kind == "b" and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    return values.astype(np.int64) if original.dtype.kind in "iu" and (values == values.round()).all() else values
