"""Settling a column's decimal mark from its cells. This happens in training, and the recipe keeps the answer."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stockade.kinds.table.reading.cells import Words, readings
from stockade.kinds.table.reading.columns import Column

SAMPLE_CELLS = 500


class Marks(NamedTuple):
    """What the cells that hold a point or a comma show."""

    lead: int  # how many more can be read only with a decimal comma than only with a decimal point
    unclear: list[str]  # those with two readings


def marks_in(column: Column) -> Marks:
    """From an even sample of the cells."""
    if not pa.types.is_string(column.type):
        return Marks(0, [])
    marked = column.filter(pc.match_substring_regex(column, r"^[^a-df-zA-DF-Z]*[.,][^a-df-zA-DF-Z]*$"))
    sample = np.unique(np.linspace(0, len(marked) - 1, min(len(marked), SAMPLE_CELLS)).astype(np.int64))
    words = Words.of(marked.take(sample))
    lead = 0
    unclear = []
    for text, count in zip(words.texts, np.bincount(words.codes).tolist(), strict=True):
        point, comma = readings(text)
        if point is not None and comma is not None:
            unclear.append(text)
        else:
            lead += count * ((comma is not None) - (point is not None))
    return Marks(lead, unclear)


def plainly_has_points(column: Column) -> bool:
    """A quick test that settles most columns: no cell has a comma, and an early one can only have a decimal point."""
    if not pa.types.is_string(column.type) or column.buffers()[2] is None:
        return True
    characters = column.buffers()[2].to_pybytes()
    if b"," in characters:
        return False
    early = (readings(cell) for cell in column[:20].to_pylist() if cell)
    return b"." not in characters or any(point is not None and comma is None for point, comma in early)
