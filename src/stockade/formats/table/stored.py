"""The columns of a large table, which stay in a temporary file and are read one at a time."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.formats.table.columns import Column, ColumnsOnDemand, joined


class RowRun(NamedTuple):
    """A run of a table's rows."""

    column: Callable[[int], Column]  # by position
    n_rows: int

    def take(self, rows: Array) -> "RowRun":
        if len(rows) and (np.diff(rows) == 1).all():
            return RowRun(lambda position: self.column(position).slice(rows[0], len(rows)), len(rows))
        indices = pa.array(rows)
        return RowRun(lambda position: self.column(position).take(indices), len(rows))

    def select(self, positions: Sequence[int]) -> "RowRun":
        return RowRun(lambda index: self.column(positions[index]), self.n_rows)


class StoredColumns(ColumnsOnDemand):
    """Columns that are put together from their parts whenever they are asked for. Only the last one is kept."""

    def __init__(self, parts: Sequence[RowRun], count: int) -> None:
        super().__init__(count)
        self.parts = parts
        self._last: tuple[int, Column] = (-1, None)

    @classmethod
    def of(cls, cells: Sequence[Column], n_rows: int) -> "StoredColumns":
        return cells if isinstance(cells, cls) else cls([RowRun(cells.__getitem__, n_rows)], len(cells))

    def _column(self, position: int) -> Column:
        last = self._last
        if last[0] != position:
            last = self._last = position, joined([part.column(position) for part in self.parts])
        return last[1]

    def take(self, rows: Array) -> "StoredColumns":
        """These rows. If they are in order, only the parts that hold them will be read."""
        ends = np.cumsum([part.n_rows for part in self.parts])
        if not len(rows) or (np.diff(rows) < 0).any():
            return StoredColumns([RowRun(self.__getitem__, ends[-1]).take(rows)], self._count)
        runs = zip(self.parts, np.split(rows, np.searchsorted(rows, ends[:-1])), ends, strict=True)
        return StoredColumns([part.take(run - end + part.n_rows) for part, run, end in runs if len(run)], self._count)

    def select(self, positions: Sequence[int]) -> "StoredColumns":
        return StoredColumns([part.select(positions) for part in self.parts], len(positions))


class ColumnFile:
    """A temporary file of columns. It has no name, so no one else can read it, and it goes with its last column."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def store(self, cells: Sequence[Column]) -> StoredColumns:
        """Write equally long columns, and give what reads them back."""
        n_rows = len(cells[0])
        types = [column.type for column in cells]
        sizes = np.zeros((len(cells), 3), np.int64)  # of each column's buffers: which cells are filled, then one or two
        chunks = []
        for position, column in enumerate(cells):
            for number, buffer in enumerate(pa.concat_arrays([column]).buffers()):
                if buffer is not None:
                    chunks += [buffer, bytes(-buffer.size % 8)]
                    sizes[position, number] = buffer.size + len(chunks[-1])
        starts = self._append(b"".join(chunks)) + np.r_[0, np.cumsum(sizes.sum(axis=1))]

        def column_at(position: int) -> Column:
            filled, first, second = sizes[position].tolist()
            data = self._read(int(starts[position]), filled + first + second)
            buffers = [data[:filled] if filled else None, data[filled : filled + first], data[filled + first :]]
            return pa.Array.from_buffers(types[position], n_rows, buffers[: types[position].num_buffers])

        return StoredColumns([RowRun(column_at, n_rows)], len(cells))

    def _append(self, data: bytes) -> int:
        """Returns where the data starts."""
        with self._lock:
            start = self._file.seek(0, 2)
            try:
                left = memoryview(data)
                while left:
                    left = left[self._file.write(left) :]
            except OSError as error:
                raise StockadeError(
                    f"A large table is kept in {tempfile.gettempdir()} while it is used, and cannot be written there "
                    f"({error.strerror}); set TMPDIR to a folder with more room."
                ) from None
        return start

    def _read(self, start: int, size: int) -> pa.Buffer:
        with self._lock:
            self._file.seek(start)
            return pa.py_buffer(self._file.read(size))
