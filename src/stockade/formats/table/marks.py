"""Settling a column's decimal mark from its cells. This happens in training, and the recipe keeps the answer."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stockade.formats.table.cells import Words, readings
from stockade.formats.table.columns import Column, may_hold

SAMPLE_CELLS = 500


class Marks(NamedTuple):
    """What the cells that hold a point or a comma show."""

    lead: int  # how many more can be read only with a decimal comma than only with a decimal point
    unclear: list[str]  # those with two readings
    has_bare_digits: bool  # whether some other cell is a whole number without any mark


def marks_in(column: Column) -> Marks:
    """From an even sample of the cells."""
    if not pa.types.is_string(column.type):
        return Marks(0, [], False)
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
    return Marks(lead, unclear, pc.ascii_is_decimal(column).true_count > 0)


def points_parsed(column: Column) -> int:
    """How many cells showed a decimal point before they became floats, up to as many as `marks_in` would count."""
    if not pa.types.is_floating(column.type):
        return 0
    return min(pc.not_equal(column, pc.floor(column)).true_count, SAMPLE_CELLS)


def plainly_has_points(column: Column) -> bool:
    """A quick test that settles most columns: no cell has a comma, and an early one can only have a decimal point."""
    if may_hold(column, ","):
        return False
    if not may_hold(column, "."):
        return True
    early = (readings(cell) for cell in column[:20].to_pylist() if cell)
    return any(point is not None and comma is None for point, comma in early)
