"""An audit's evasions as rows of the user's own table."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from stockade.auditing.record import Audit
from stockade.core.arrays import Array, Matrix, dense
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import changed
from stockade.formats.table.columns import Column, as_text
from stockade.formats.table.table import Table


def edited_table(audit: Audit, table: Table, positions: Array, values: Matrix) -> Table:
    """The evaded rows with all of the table's columns. The features stand at `positions`, and were read as `values`."""
    evaded = audit.rows[audit.evaded]
    before = dense(values[evaded])
    return with_cells(table.take(evaded), audit.columns, positions, before, dense(audit.evaded_values(values)))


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
    return replace(table, cells=cells, grid=None, given=None)


def _category(columns: Columns, feature: int, code: float) -> str | None:
    level = columns.value(feature, code)
    return None if level is None else str(level)


def _number_column(numbers: Array) -> Column:
    column = pa.array(numbers, from_pandas=True)
    filled = numbers[~np.isnan(numbers)]
    is_whole = (filled == filled.round()).all() and (np.abs(filled) < 2**53).all()
    return column.cast(pa.int64()) if is_whole else column
