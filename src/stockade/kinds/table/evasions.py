"""An audit's evasions as rows of the user's own table, and the way back to the form that the table came in."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from stockade.auditing.record import Audit
from stockade.core.arrays import Array, is_sparse
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import changed
from stockade.formats.table.columns import Column, as_text
from stockade.formats.table.table import Table
from stockade.kinds.table.examples import TableExamples


def with_labels(audit: Audit, examples: TableExamples) -> Audit:
    """The audit with the malicious class named, and each row's own label as its family."""
    if examples.from_documents or not examples.unused:
        return audit
    words = examples.table.words(examples.unused[0])
    return audit.with_families(words.mapped(words.texts)[audit.rows])


def edited_table(audit: Audit, table: Table, positions: Array, values: Array) -> Table:
    """The evaded rows with all of the table's columns. The features stand at `positions`, and were read as `values`."""
    evaded = audit.rows[audit.evaded]
    edited = values[evaded]
    edited[np.searchsorted(audit.evaded, audit.edits[0]), audit.edits[1].astype(np.int64)] = audit.edits[3]
    return with_cells(table.take(evaded), audit.columns, positions, values[evaded], edited)


def with_cells(table: Table, columns: Columns, positions: Array, before: Array, after: Array) -> Table:
    """The table, whose features were read as `before`, with the cells that differ in `after` rewritten."""
    cells = list(table.cells)
    made = changed(before, after)
    for feature in np.flatnonzero(made.any(axis=0)).tolist():
        position = positions[feature]
        if columns.levels[feature]:
            texts = np.array(as_text(cells[position]).to_pylist(), object)
            texts[made[:, feature]] = [_category(columns, feature, code) for code in after[made[:, feature], feature]]
            cells[position] = pa.array(texts, pa.string())
        else:
            cells[position] = _number_column(after[:, feature])
    return replace(table, cells=cells)


def _category(columns: Columns, feature: int, code: float) -> str | None:
    level = columns.value(feature, code)
    return None if level is None else str(level)


def _number_column(numbers: Array) -> Column:
    column = pa.array(numbers, from_pandas=True)
    filled = numbers[~np.isnan(numbers)]
    is_whole = (filled == filled.round()).all() and (np.abs(filled) < 2**53).all()
    return column.cast(pa.int64()) if is_whole else column


def feature_cells(columns: Columns, rows: Array) -> dict[str, Array]:
    """Rows of features as named columns, with categories as their words."""
    cells = {}
    for name, levels, values in zip(columns.names, columns.levels, rows.T, strict=True):
        if levels:
            codes = np.nan_to_num(values, nan=len(levels)).astype(np.int64)
            values = np.array([*levels, None], object)[codes]
        cells[name] = values
    return cells


def shaped_like(X: object, rows: Table | dict[str, Array]) -> Any:
    """Rows in the form of X: a pandas or Polars frame, a matrix or a dict. Files and Arrow give an Arrow table."""
    if isinstance(rows, Table):
        arrow = pa.table(list(rows.cells), names=list(rows.names))
    else:
        arrow = pa.table({name: pa.array(cells, from_pandas=True) for name, cells in rows.items()})
    library = type(X).__module__.partition(".")[0]
    if library == "pandas":
        return _like_pandas(X, arrow.to_pandas(), rows)
    if library == "polars":
        import polars

        return polars.from_arrow(arrow)
    if isinstance(X, dict):
        return {name: np.asarray(arrow[name]) for name in arrow.column_names}
    if isinstance(X, np.ndarray) or is_sparse(X):
        matrix = np.column_stack([np.asarray(column) for column in arrow.columns])
        return matrix if isinstance(X, np.ndarray) else type(X)(matrix)  # type: ignore[call-arg]
    return arrow


def _like_pandas(X: Any, frame: Any, rows: Table | dict[str, Array]) -> Any:
    """Whole rows get back their index and their column labels, and each column its type where its cells fit."""
    if not isinstance(rows, Table) or frame.shape[1] != X.shape[1]:
        return frame
    frame = frame.set_axis(X.index[rows.row - 1]).set_axis(X.columns, axis=1)
    for name, dtype in X.dtypes.items():
        if dtype.name == "category" and frame[name].dropna().isin(dtype.categories).all():
            frame[name] = frame[name].astype(dtype)
        elif dtype.kind == "f":
            frame[name] = frame[name].astype(np.float64)
    return frame
