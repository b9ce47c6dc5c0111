"""Named columns of cells that remember which file and row they came from."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stockade.core.arrays import Array
from stockade.core.columns import default_names
from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.kinds.table.reading.cells import Words, numbers
from stockade.kinds.table.reading.frames import Frame, frame_of


@dataclass(frozen=True, eq=False)
class Table:
    """Cells stay as they were read; a recipe decides which columns are numbers."""

    names: tuple[str, ...]
    cells: Sequence[Any]  # one Arrow array per column
    sources: tuple[str, ...]
    source: Array  # per row: a position in `sources`
    row: Array  # per row: its number among the data rows of its source, from 1
    has_header: bool = True
    decimal_comma: bool = False
    separator: str = ","
    omits_zeros: bool = False  # as LIBSVM does: a column that is absent is all zeros, and the label comes first
    grid: Array | None = None  # the same cells in one array, where Python gave them so

    @classmethod
    def of(cls, names: Sequence[str], cells: Sequence[Any], source: str, first_row: int = 1, **layout: Any) -> "Table":
        count = len(cells[0])
        return cls(tuple(names), cells, (source,), np.zeros(count, np.int32), np.arange(count) + first_row, **layout)

    @classmethod
    def from_python(cls, X: object) -> "Table":
        """From a pandas, Polars or Arrow table, a matrix, a dict of columns, a dict for one row or a list of those."""
        return X if isinstance(X, Table) else cls.of_frame(frame_of(X), "X")

    @classmethod
    def of_frame(cls, frame: Frame, source: str, first_row: int = 1) -> "Table":
        if not frame.keys:
            raise StockadeError(f"{source} has no columns; give a table with data.")
        named = not all(isinstance(key, int) for key in frame.keys)
        names = tuple(map(str, frame.keys)) if named else default_names(len(frame.keys))
        rows = np.arange(first_row, first_row + frame.n_rows)
        return cls(names, frame.cells, (source,), np.zeros(frame.n_rows, np.int32), rows, named, grid=frame.grid)

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Exact names, then names in any letter case where that is not ambiguous."""
        folded = Counter(fold_text(name) for name in self.names)
        loose = {fold_text(name): index for index, name in enumerate(self.names) if folded[fold_text(name)] == 1}
        return loose | {name: index for index, name in enumerate(self.names)}

    def position(self, name: str) -> int | None:
        return self._positions.get(name, self._positions.get(fold_text(name)))

    def find(self, column: str, purpose: str) -> int:
        """A column by name, or by position: 0 is the first and -1 the last."""
        position, count = self.position(column), len(self.names)
        if position is None and column.removeprefix("-").isdecimal() and -count <= int(column) < count:
            position = int(column) % count
        if position is None:
            known = f"its columns are {quote_some(self.names, 8)}" if self.has_header else "it has no header"
            raise StockadeError(
                f"{self.sources[0]} has no column {column!r} for {purpose}: {known}. "
                f"Give a name, or a position from 0 to {count - 1} (-1 is the last)."
            )
        return position

    def covering(self, names: Iterable[str]) -> "Table":
        """With the columns of these names that the format left out for being all zeros."""
        absent = [
            name for name in names if self.omits_zeros and re.fullmatch(r"f\d+", name) and self.position(name) is None
        ]
        if not absent:
            return self
        return replace(
            self,
            names=(*self.names, *absent),
            cells=[*self.cells, *[pa.array(np.zeros(len(self), np.int8))] * len(absent)],
        )

    def named(self, sources: Sequence[str]) -> "Table":
        """With each row as a source of its own."""
        return replace(self, sources=tuple(sources), source=np.arange(len(self)), row=np.zeros_like(self.row))

    def place(self, index: int) -> str:
        source = self.sources[self.source[index]]
        return f"{source}:{self.row[index]}" if self.row[index] else source

    def take(self, rows: Array) -> "Table":
        indices = pa.array(rows)
        cells = [column.take(indices) for column in self.cells]
        return replace(self, cells=cells, source=self.source[rows], row=self.row[rows], grid=None)

    def words(self, position: int) -> Words:
        return Words.of(self.cells[position])

    def numbers(self, position: int) -> tuple[Array, Array | None]:
        return numbers(self.cells[position], self.decimal_comma)


def concatenate(tables: Sequence[Table]) -> Table:
    """Stack tables that have the same columns, in any order."""
    if tables[0].omits_zeros:
        names = {name: None for table in tables for name in table.names}
        tables = [table.covering(names) for table in tables]
    first = tables[0]
    sources = {source: None for table in tables for source in table.sources}
    aligned = []
    for table in tables:
        positions = [table.position(name) for name in first.names]
        if table.has_header != first.has_header and len(table.names) == len(first.names):
            positions = list(range(len(first.names)))
        if None in positions or len(positions) != len(table.names):
            odd = set(map(fold_text, first.names)) ^ set(map(fold_text, table.names))
            raise StockadeError(
                f"{first.sources[0]} and {table.sources[0]} differ in the columns {quote_some(sorted(odd))}; "
                "give files with the same columns."
            )
        aligned.append(
            [_comparable(table, position, first.decimal_comma) for position in positions if position is not None]
        )
    cells = [_joined(parts) for parts in zip(*aligned, strict=True)]
    source = np.concatenate([np.array([list(sources).index(name) for name in t.sources])[t.source] for t in tables])
    return replace(
        first,
        grid=None,
        cells=cells,
        sources=tuple(sources),
        source=source,
        row=np.concatenate([t.row for t in tables]),
    )


def _comparable(table: Table, position: int, decimal_comma: bool) -> Any:
    """The column, with its numbers respelled if its file uses the other decimal mark."""
    column = table.cells[position]
    if table.decimal_comma == decimal_comma:
        return column
    values, _ = table.numbers(position)
    spelled = [
        np.format_float_positional(value, trim="-").replace(".", "," if decimal_comma else ".") for value in values
    ]
    return pa.array(
        np.where(np.isnan(values), np.array(column.cast(pa.string()).to_pylist(), object), spelled),
        pa.string(),
    )


def _joined(parts: Sequence[Any]) -> Any:
    same = len({part.type for part in parts}) == 1
    column = pa.concat_arrays([part if same else part.cast(pa.string()) for part in parts])
    # Wide tables are mostly flags, and a digit takes five bytes as text.
    digits = pa.types.is_string(column.type) and pc.all(pc.equal(pc.binary_length(column), 1)).as_py()
    return column.cast(pa.int8()) if digits and pc.all(pc.ascii_is_decimal(column)).as_py() else column
