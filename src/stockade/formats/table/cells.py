"""Turning a column of cells, as people type them, into numbers or into words.

Most numbers can be read in one way only, whichever decimal mark they use: 1.5, 1,5 and 1.234,5. A cell such as 1.234
or 1,234 has two readings. `thousands` lists the marks that group digits in such a cell, so that no cell's value
depends on another cell.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stockade.core.arrays import Array
from stockade.core.text import fold_text
from stockade.formats.table.columns import Column, as_text, cell_text, may_hold

BLANK = frozenset({"", "?"})
NO_NUMBER = BLANK | {"na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "\\n"}
FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
LONGEST_NUMBER = 400  # characters: the largest float, written out

_DECIMAL = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_PLAIN = re.compile(rf"{_DECIMAL}|[+-]?inf(?:inity)?")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark} '\u2019]\d{{3}}|{indian})+(?:[^\d{mark}]\d*)?")
    for mark, indian in {",": r",\d\d(?=,)", ".": "(?!)"}.items()
}
_CURRENCY = re.compile(r"^([+-]?)[$€£¥₹] ?| ?[$€£¥₹]$")
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u221e": "inf"})


def _reading(text: str, decimal: str) -> float | None:
    grouping = "," if decimal == "." else "."
    if _GROUPED[grouping].fullmatch(text):
        text = re.sub(rf"[{grouping} '\u2019]", "", text)
    elif grouping in text:
        return None
    text = text.replace(decimal, ".")
    return float(text) if _PLAIN.fullmatch(text) else None


def readings(text: str) -> tuple[float | None, float | None]:
    """A folded cell's value if the decimal mark is a point, and if it is a comma. None where it is no number."""
    if len(text) > LONGEST_NUMBER:
        return None, None
    divisor = 1
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = text[1:-1]
        divisor = -1
    elif text.endswith("-") and text[:1].isdecimal():
        text = text[:-1]
        divisor = -1
    if text.endswith("%"):
        text = text[:-1].rstrip()
        divisor *= 100
    text = _CURRENCY.sub(r"\1", text.translate(_SIGNS))
    point, comma = (_reading(text, decimal) for decimal in ".,")
    return (None if point is None else point / divisor), (None if comma is None else comma / divisor)


def parse_number(text: str, thousands: str = ",") -> float | None:
    """The value of a folded cell, or None if it is not a number."""
    point, comma = readings(text)
    if point is None or comma is None:
        return comma if point is None else point
    if "," in text:
        return point if "," in thousands else comma
    return comma if "." in thousands else point


def is_number(text: str) -> bool:
    """Whether `parse_number` reads a folded cell. Plain numbers and most words are told without asking it."""
    if len(text) <= LONGEST_NUMBER and _PLAIN.fullmatch(text):
        return True
    return (not "a" <= text[:1] <= "z" or text.startswith("inf")) and parse_number(text) is not None


def is_value(text: str) -> bool:
    """Whether a folded cell is a number or a flag."""
    return text in FLAGS or is_number(text)


@dataclass(frozen=True, eq=False)
class Words:
    """A column as its distinct texts, and each cell's position among them."""

    texts: list[str]
    codes: Array

    @classmethod
    def of(cls, column: Column) -> "Words":
        """With the texts folded."""
        return cls.as_written(column).folded()

    @classmethod
    def as_written(cls, column: Column) -> "Words":
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        distinct = cls.of_cells(encoded.dictionary.to_pylist())
        return cls(distinct.texts, distinct.codes[np.from_dlpack(encoded.indices).astype(np.intp)])

    @classmethod
    def of_cells(cls, cells: Iterable[object]) -> "Words":
        """From Python values, as written."""
        position: dict[str, int] = {}
        codes = [position.setdefault(cell_text(cell), len(position)) for cell in cells]
        return cls(list(position), np.array(codes, np.int64))

    def folded(self) -> "Words":
        """Merge the texts that differ only in case and stray spaces."""
        distinct = Words.of_cells(map(fold_text, self.texts))
        return Words(distinct.texts, distinct.codes[self.codes])

    def mapped(self, values: list) -> Array:
        return np.array(values)[self.codes]


class Numbers(NamedTuple):
    values: Array  # NaN for a missing or unreadable cell
    unreadable: Array | None  # which cells hold something other than a number, if any does


def numbers(column: Column, thousands: str = ",") -> Numbers:
    """Arrow reads the cells that it can, and the rest are read once for each distinct text."""
    if pa.types.is_binary(column.type):
        column = as_text(column)
    if not pa.types.is_string(column.type):
        return Numbers(_floats(column), None)
    grouped = pc.match_substring_regex(column, r"\.\d{3}$") if "." in thousands and may_hold(column, ".") else None
    if (grouped is None or not grouped.true_count) and (values := _all_plain(column)) is not None:
        return Numbers(values, None)
    column = as_text(column)
    pointed = pc.replace_substring(column, ",", ".") if "," not in thousands else column
    plain = pc.match_substring_regex(pointed, f"^{_DECIMAL}$")
    if grouped is not None:
        plain = pc.and_not_kleene(plain, grouped)
    values = _floats(pc.if_else(plain, pointed, None)).copy()
    others = np.flatnonzero(np.isnan(values))
    words = Words.of(column.take(others))
    parsed = [np.nan if text in NO_NUMBER else FLAGS.get(text, parse_number(text, thousands)) for text in words.texts]
    values[others] = words.mapped([np.nan if number is None else number for number in parsed])
    if None not in parsed:
        return Numbers(values, None)
    unreadable = np.zeros(len(values), bool)
    unreadable[others] = words.mapped([number is None for number in parsed])
    return Numbers(values, unreadable)


def _floats(column: Column) -> Array:
    if (
        isinstance(column, pa.Int8Array | pa.FloatArray) and not column.null_count
    ):  # a call to Arrow takes longer than a short column does
        return np.from_dlpack(column).astype(np.float64)
    values = column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
    return np.from_dlpack(pc.fill_null(values, np.nan) if values.null_count else values)


def _all_plain(column: Column) -> Array | None:
    """The values if every cell is a plain number or empty. A cast that fails is slow, so a few cells go first."""
    try:
        _floats(_without_empty_cells(column[:50]))
        return _floats(_without_empty_cells(column))
    except pa.ArrowInvalid:
        return None


def _without_empty_cells(column: Column) -> Column:
    if cell_lengths(column).all():
        return column
    return pc.if_else(pc.equal(column, ""), None, column)


def cell_lengths(column: Column) -> Array:
    """The bytes in each cell of a text column."""
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset)
    return offsets[1:] - offsets[:-1]


def compacted(column: Column) -> Column:
    """Store a column of single digits as bytes. Wide tables are mostly flags."""
    if column.type == pa.int64() and len(column) and not column.null_count:
        values = np.from_dlpack(column)
        return _byte_column(values) if values.view(np.uint64).max() <= 9 else column
    if column.type != pa.string():
        return column
    _, offsets, characters = column.buffers()
    if column.offset or not len(column) or np.frombuffer(offsets, np.int32)[len(column)] != len(column):
        return column
    digits = np.frombuffer(characters, np.uint8, len(column)) - np.uint8(ord("0"))
    if digits.max() > 9 or not cell_lengths(column).all():
        return column
    return _byte_column(digits)


def _byte_column(digits: Array) -> Column:
    return pa.Array.from_buffers(pa.int8(), len(digits), [None, pa.py_buffer(digits.astype(np.int8))])
