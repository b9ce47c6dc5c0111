"""An audit of table rows in the user's own terms: their labels and their categories."""

import numpy as np

from stockade.auditing.record import Audit
from stockade.core.arrays import Array
from stockade.core.threats.columns import Columns
from stockade.kinds.table.examples import TableExamples


def with_labels(audit: Audit, examples: TableExamples) -> Audit:
    """The audit with the malicious class named, and each row's own label as its family."""
    if examples.from_documents or not examples.unused:
        return audit
    words = examples.table.words(examples.unused[0])
    return audit.with_families(words.mapped(words.texts)[audit.rows])


def feature_cells(columns: Columns, rows: Array) -> dict[str, Array]:
    """Rows of features as named columns, with categories as their words."""
    cells = {}
    for name, levels, values in zip(columns.names, columns.levels, rows.T, strict=True):
        if levels:
            codes = np.nan_to_num(values, nan=len(levels)).astype(np.int64)
            values = np.array([*levels, None], object)[codes]
        cells[name] = values
    return cells
