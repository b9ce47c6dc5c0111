"""Letting Arrow read a block's numbers as numbers, except where their spelling matters.

Arrow takes 007 for seven and 1.200 for 1.2, though the first is a code and the second may be twelve hundred.
Such columns are read again, as text.
"""

import re
from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions

from stockade.formats.table.columns import Column, simplified
from stockade.formats.table.delimited.layout import Layout

_PADDED = "0[0-9xX]"  # the start of 007 or 0x1F
_CODE = re.compile(rf"{_PADDED}|\d{{19}}")  # or more digits than a number keeps

Parser = Callable[[ConvertOptions], pa.Table]


class TypedColumns:
    """Reads the blocks of one file into columns of whole numbers, floats or text. The `verbatim` ones stay text."""

    def __init__(self, layout: Layout, verbatim: Collection[int]) -> None:
        self.keys = list(map(str, range(layout.width)))
        self._separator = layout.separator
        self._texts = [
            self.keys[position]
            for position, cells in enumerate(layout.columns)
            if position in verbatim or (cells and not layout.is_numeric(position)) or any(map(_CODE.match, cells))
        ]

    def read(self, block: bytes, parse: Parser) -> list[Column]:
        """`parse` runs Arrow's reader on the block, with `keys` for the columns' names."""
        parsed = parse(_conversion(self._texts)).combine_chunks()
        columns = dict(zip(self.keys, parsed.columns, strict=True))
        # Without quotes, a file that is cut at commas can have no decimal comma, so every point is a decimal one.
        points_may_group = self._separator != "," or b'"' in block
        misread = [key for key, column in columns.items() if _is_misread(column, points_may_group)]
        columns |= _as_written(misread, parse)
        if self._has_padded_numbers(block, columns.values()):
            numeric = [key for key, column in columns.items() if column.type != pa.string()]
            columns |= {key: texts for key, texts in _as_written(numeric, parse).items() if _count_padded(texts)}
        return [simplified(column) for column in columns.values()]

    def _has_padded_numbers(self, block: bytes, columns: Collection[pa.ChunkedArray]) -> bool:
        """Whether more words of the block start like 007 than its columns of text account for."""
        data = np.frombuffer(b"\n" + block, np.uint8)
        ends_word = (data[:-2] <= ord('"')) | (data[:-2] == ord(self._separator))
        goes_on = (data[2:] - np.uint8(ord("0")) < 10) | (data[2:] | 0x20 == ord("x"))
        count = np.count_nonzero(ends_word & (data[1:-1] == ord("0")) & goes_on)
        if not count:
            return False
        inside = rf'[\x00-"\x{ord(self._separator):02x}]{_PADDED}'
        for column in columns:
            if column.type == pa.string():
                count -= _count_padded(column, spaces="") + pc.sum(pc.count_substring_regex(column, inside)).as_py()
        return bool(count > 0)


def _conversion(texts: Collection[str], only: bool = False) -> ConvertOptions:
    return ConvertOptions(
        column_types=dict.fromkeys(texts, pa.string()),
        include_columns=list(texts) if only else [],
        null_values=[""],
        true_values=[],
        false_values=[],
        check_utf8=False,
    )


def _as_written(keys: list[str], parse: Parser) -> dict[str, pa.ChunkedArray]:
    return dict(zip(keys, parse(_conversion(keys, only=True)).columns, strict=True)) if keys else {}


def _count_padded(texts: pa.ChunkedArray, spaces: str = " *") -> int:
    return pc.sum(pc.match_substring_regex(texts, f"^{spaces}{_PADDED}")).as_py()


def _is_misread(column: pa.ChunkedArray, points_may_group: bool) -> bool:
    """Whether Arrow took a column for dates, or for floats that may all be thousands, such as 1.200."""
    if column.type != pa.float64():
        return pa.types.is_temporal(column.type)
    if not points_may_group:
        return False
    sizes = np.abs(np.from_dlpack(pc.drop_null(column).combine_chunks()))
    has_fraction = sizes > np.floor(sizes)
    fractions = sizes[has_fraction]
    return bool(((fractions > 1) & (fractions < 1000) & (fractions.round(3) == fractions)).all())
