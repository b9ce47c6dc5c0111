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

from stockade.formats.table.columns import Column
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
        columns = _columns_of(parse(_conversion(self._texts)))
        # Without quotes, a file that is cut at commas can have no decimal comma, so every point is a decimal one.
        points_may_group = self._separator != "," or b'"' in block
        others = {key: column for key, column in columns.items() if not isinstance(column, pa.Int64Array)}
        columns |= _as_written([key for key, column in others.items() if _is_misread(column, points_may_group)], parse)
        if self._has_padded_numbers(block, columns.values()):
            numeric = [key for key, column in columns.items() if column.type != pa.string()]
            columns |= {key: texts for key, texts in _as_written(numeric, parse).items() if _count_padded(texts)}
        return [column.cast(pa.string()) if isinstance(column, pa.NullArray) else column for column in columns.values()]

    def _has_padded_numbers(self, block: bytes, columns: Collection[Column]) -> bool:
        """Whether more words of the block start like 007 than its columns of text account for."""
        data = np.frombuffer(block, np.uint8)
        # A first, coarse test leaves few bytes for the exact one.
        zeros = np.flatnonzero((data[:-1] == ord("0")) & (data[1:] >= ord("0")) & (data[1:] != ord(self._separator)))
        before = data[zeros - 1]  # before the first byte stands the last, which is a line break
        ends_word = (before <= ord('"')) | (before == ord(self._separator))
        count = int(np.isin(data[zeros[ends_word] + 1], list(b"0123456789xX")).sum())
        inside = rf'[\x00-"\x{ord(self._separator):02x}]{_PADDED}'
        for column in columns if count else ():
            if column.type == pa.string():
                count -= _count_padded(column, spaces="") + pc.sum(pc.count_substring_regex(column, inside)).as_py()
        return count > 0


def _columns_of(parsed: pa.Table) -> dict[str, Column]:
    whole = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in parsed.columns)
    return dict(zip(parsed.schema.names, whole, strict=True))


def _conversion(texts: Collection[str], only: bool = False) -> ConvertOptions:
    return ConvertOptions(
        column_types=dict.fromkeys(texts, pa.string()),
        include_columns=list(texts) if only else [],
        null_values=[""],
        true_values=[],
        false_values=[],
        check_utf8=False,
    )


def _as_written(keys: list[str], parse: Parser) -> dict[str, Column]:
    return _columns_of(parse(_conversion(keys, only=True))) if keys else {}


def _count_padded(texts: Column, spaces: str = " *") -> int:
    return pc.sum(pc.match_substring_regex(texts, f"^{spaces}{_PADDED}")).as_py()


def _is_misread(column: Column, points_may_group: bool) -> bool:
    """Whether Arrow took a column for dates, or for floats that may all be thousands, such as 1.200."""
    if column.type != pa.float64():
        return pa.types.is_temporal(column.type)
    if not points_may_group:
        return False
    sizes = np.abs(np.from_dlpack(pc.drop_null(column)))
    has_fraction = sizes > np.floor(sizes)
    fractions = sizes[has_fraction]
    return bool(((fractions > 1) & (fractions < 1000) & (fractions.round(3) == fractions)).all())
