"""Turning a column of cells, as people type them, into numbers or into words."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stockade.core.arrays import Array
from stockade.core.text import fold_text
from stockade.kinds.table.reading.columns import as_text

BLANK = frozenset({"", "?"})
NO_NUMBER = BLANK | {"na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "\\n"}
FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark} '\u2019]\d{{3}})+(?:[^\d{mark}]\d*)?") for mark in ".,"}


def parse_number(text: str, decimal_comma: bool = False) -> float | None:
    """The value of a folded cell, or None if it is not a number."""
    text, thousands = text.replace("\u2212", "-"), "." if decimal_comma else ","
    if text.endswith("%"):
        number = parse_number(text.removesuffix("%").strip().replace("%", "x"), decimal_comma)
        return None if number is None else number / 100
    if _GROUPED[thousands].fullmatch(text):
        text = re.sub(rf"[{thousands} '\u2019]", "", text)
    if decimal_comma:
        text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) else None


@dataclass(frozen=True, eq=False)
class Words:
    """A column as its distinct folded texts, and each cell's position among them."""

    texts: list[str]
    codes: Array

    @classmethod
    def of(cls, column: Any) -> "Words":
        encoded = pc.dictionary_encode(as_text(column))
        position: dict[str, int] = {}
        merged = [position.setdefault(fold_text(text), len(position)) for text in encoded.dictionary.to_pylist()]
        return cls(list(position), np.array(merged, np.int64)[np.from_dlpack(encoded.indices).astype(np.intp)])

    def mapped(self, values: list) -> Array:
        return np.array(values)[self.codes]


def numbers(column: Any, decimal_comma: bool) -> tuple[Array, Array | None]:
    """The column's values, with NaN for a missing or unreadable cell, and which cells are unreadable, if any."""
    if not (decimal_comma and pa.types.is_string(column.type)):
        try:
            values = column.cast(pa.float64(), safe=False)
            return np.from_dlpack(pc.fill_null(values, np.nan) if values.null_count else values), None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    words = Words.of(column)
    parsed = [
        np.nan if text in NO_NUMBER else FLAGS.get(text, parse_number(text, decimal_comma)) for text in words.texts
    ]
    values = words.mapped([np.nan if number is None else number for number in parsed])
    return values, words.mapped([number is None for number in parsed]) if None in parsed else None
