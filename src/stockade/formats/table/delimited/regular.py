"""The usual block of a delimited file, read straight into typed columns by compiled loops.

Arrow's own parser is no quicker than pandas', and must be told each column's type beforehand. Here a column becomes
numbers only if all its cells allow it. Whatever is odd about a block sends it back to Arrow.
"""

import sys
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stockade.core.arrays import Array
from stockade.formats.table.cells import without_empty_cells
from stockade.formats.table.columns import Column
from stockade.formats.table.delimited import regular_loops as loops
from stockade.formats.table.delimited.number_loops import BLANK, RESPELLED, SHOWS_POINT, TEXT, TOO_LONG, TWO_READINGS


def typed_cells(
    block: bytes, separator: str, width: int, verbatim: Collection[int], *, quoted: bool, may_span_lines: bool
) -> list[Column] | None:
    """Each column as bytes if it holds single digits, as floats if it holds plain numbers, and otherwise as text.

    A `verbatim` column becomes numbers only if they print as they were written. None if the block is not regular.
    """
    if not block.endswith((b"\n", b"\r")) or sys.byteorder != "little":
        return None
    data = np.frombuffer(block.ljust(16, b"\n"), np.uint8)
    fences = np.empty(2 * len(data) + 2, np.int32)  # at most two for a byte; what is not filled takes no memory
    words = _overlapping_words(data)
    n_rows = loops.find_fences(data, words, ord(separator), width, quoted, may_span_lines, fences)
    if not n_rows:
        return None
    lines = _Lines(data, words, fences[: n_rows * (width + 1)].reshape(n_rows, width + 1), quoted)
    cells = lines.digits()
    cells |= lines.numbers([position for position in range(width) if position not in cells], verbatim, separator)
    return [cells[position] if position in cells else lines.texts(position) for position in range(width)]


class _Lines(NamedTuple):
    """A block that has been cut into cells."""

    data: Array
    words: Array
    fences: Array  # of shape (rows, columns + 1): a cell lies between two neighbours
    quoted: bool

    def digits(self) -> dict[int, Column]:
        """The columns of single digits, by position."""
        digits = np.empty(self.fences[:, 1:].T.shape, np.int8)
        are_digits = np.ones(len(digits), bool)
        loops.read_digits(self.data, self.fences, digits, are_digits)
        return dict(zip(np.flatnonzero(are_digits).tolist(), _columns(digits[are_digits], pa.int8()), strict=True))

    def numbers(self, positions: list[int], verbatim: Collection[int], separator: str) -> dict[int, Column]:
        """Those of these columns that hold plain numbers and blanks."""
        values = np.empty((len(positions), len(self.fences)))
        bits = np.zeros(len(positions), np.int64)
        tile = np.empty((4, loops.TILE_ROWS), np.int64)
        columns = np.array(positions, np.int64)
        loops.read_numbers(self.data, self.words, self.fences, columns, self.quoted, values, bits, tile)
        # Whole floats would hide from a recipe that 12.000 has a decimal point, which matters most beside semicolons.
        telling = RESPELLED if separator == ";" else TWO_READINGS
        found = {}
        for place, column in enumerate(_columns(values, pa.float64())):
            position = positions[place]
            seen = int(bits[place])
            if not _are_numbers(seen, position in verbatim) or (seen & telling and _are_whole(values[place])):
                continue
            if seen & (BLANK | TOO_LONG):
                column = pa.array(column.to_numpy(), from_pandas=True)
            found[position] = self._completed(column, position) if seen & TOO_LONG else column
        return found

    def _completed(self, column: Column, position: int) -> Column:
        """With Arrow's reading of the cells that have no value yet."""
        missing = column.is_null()
        lines = self._replace(fences=self.fences[missing.to_numpy(zero_copy_only=False)])
        return pc.replace_with_mask(column, missing, without_empty_cells(lines.texts(position)).cast(pa.float64()))

    def texts(self, position: int) -> Column:
        offsets = np.empty(len(self.fences) + 1, np.int32)
        characters = np.empty(len(self.data) + 8, np.uint8)
        count = loops.read_texts(
            self.data, self.words, self.fences, position, self.quoted, offsets, _overlapping_words(characters)
        )
        filled = characters[:count].copy()
        return pa.StringArray.from_buffers(len(self.fences), pa.py_buffer(offsets), pa.py_buffer(filled))


def _overlapping_words(data: Array) -> Array:
    """A view that has, at each position, the eight bytes from there on."""
    return np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))


def _are_numbers(bits: int, is_verbatim: bool) -> bool:
    """Whether a column with these sorts of cell loses nothing that matters as floats, its decimal mark included."""
    if bits & TEXT or bits == BLANK or (is_verbatim and bits & RESPELLED):
        return False
    return bool(bits & SHOWS_POINT or not bits & TWO_READINGS)


def _are_whole(values: Array) -> bool:
    return not (values > np.floor(values)).any()


def _columns(matrix: Array, stored: pa.DataType) -> list[Column]:
    """A column for each line of the matrix, without a copy."""
    count, length = matrix.shape
    whole = pa.Array.from_buffers(stored, matrix.size, [None, pa.py_buffer(matrix)])
    return [whole.slice(start, length) for start in range(0, count * length, length)]
