"""Named columns of cells that remember which file and row they came from."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stockade.core.arrays import Array, row_blocks
from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.core.threats.columns import default_names
from stockade.formats.table.cells import FLAGS, Numbers, Words, numbers
from stockade.formats.table.columns import Column, as_text, is_text, joined
from stockade.formats.table.frames import FEW_ROWS, PLAIN_NUMBERS, Frame, GivenColumns, LazyColumns, frame_of
from stockade.formats.table.marks import marks_in, plainly_has_points, points_parsed
from stockade.formats.table.stored import StoredColumns

LARGE_CELLS = 40_000_000  # a table with more is never held in memory as a whole
BLOCK_CELLS = 8_000_000  # of the runs of its rows, and the samples, that are
IN_MEMORY = "X"  # the source of rows that did not come from a file


@dataclass(frozen=True, eq=False)
class Table:
    """Cells stay as they were read; a recipe decides which columns are numbers."""

    names: tuple[str, ...]
    cells: Sequence[Column]
    sources: tuple[str, ...]
    source: Array  # per row: a position in `sources`
    row: Array  # per row: its number among the data rows of its source, from 1
    has_header: bool = True
    separator: str = ","
    is_parsed: bool = False  # whether its floats were text with a decimal point
    omits_zeros: bool = False  # as LIBSVM does: a column that is absent is all zeros, and the label comes first
    omits_blanks: bool = False  # as JSON does: a column that is blank in every row may be absent
    notes: tuple[str, ...] = ()  # what the reader left out or mended
    grid: Array | None = None  # the same cells in one array, where Python gave them so
    given: GivenColumns | None = None  # where Python gave the table: all its rows, which `row` counts
    _marks: dict[int, str] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, names: Sequence[str], cells: Sequence[Column], source: str, first_row: int = 1) -> "Table":
        return cls.of_frame(Frame(names, cells, len(cells[0]) if cells else 0), source, first_row)

    @classmethod
    def from_python(cls, X: object) -> "Table":
        """From a pandas, Polars or Arrow table, a matrix, a dict of columns, a dict for one row or a list of those."""
        return X if isinstance(X, Table) else cls.of_frame(frame_of(X), IN_MEMORY)

    @classmethod
    def of_frame(cls, frame: Frame, source: str, first_row: int = 1) -> "Table":
        if not frame.keys:
            raise StockadeError(f"{source} has no columns; give a table with data.")
        named = not all(isinstance(key, int) for key in frame.keys)
        return cls(
            tuple(map(str, frame.keys)) if named else default_names(len(frame.keys)),
            frame.cells,
            (source,),
            np.zeros(frame.n_rows, np.int32),
            np.arange(first_row, first_row + frame.n_rows),
            has_header=named,
            omits_blanks=frame.omits_blanks,
            grid=frame.grid,
            given=frame.given,
        )

    def __len__(self) -> int:
        return len(self.row)

    @property
    def is_large(self) -> bool:
        return len(self) * len(self.names) > LARGE_CELLS

    def blocks(self, always: bool = False) -> Iterator[tuple[slice, "Table"]]:
        """Runs of rows that are small enough to work on. Unless `always`, a table that is not large is one run."""
        if not (self.is_large or always):
            yield slice(0, len(self)), self
            return
        for rows in row_blocks(len(self), len(self.names), BLOCK_CELLS):
            yield rows, self.take(np.arange(rows.start, rows.stop))

    def sample_rows(self, malicious: Array) -> Array:
        """All rows; or of a large table a random sample, in order, of which a rare class has up to a quarter."""
        if not self.is_large:
            return np.arange(len(self))
        size = BLOCK_CELLS // len(self.names)
        order = np.random.default_rng(0).permutation(len(self))
        rare, common = sorted((order[malicious[order]], order[~malicious[order]]), key=len)
        rare = rare[: max(size // 4, size * len(rare) // len(self))]
        return np.sort(np.r_[rare, common[: size - len(rare)]])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return _positions_by_name(self.names)

    def position(self, name: str) -> int | None:
        exact = self._positions.get(name)
        return self._positions.get(fold_text(name)) if exact is None else exact

    def find(self, column: str, purpose: str) -> int:
        """A column by name, or by position: 0 is the first and -1 the last."""
        position = self.position(column)
        count = len(self.names)
        if position is None and column.removeprefix("-").isdecimal() and -count <= int(column) < count:
            position = int(column) % count
        if position is None:
            known = f"its columns are {quote_some(self.names, 8)}" if self.has_header else "it has no header"
            raise StockadeError(
                f"{self.sources[0]} has no column {column!r} for {purpose}: {known}. "
                f"Give a name, or a position from 0 to {count - 1} (-1 is the last)."
            )
        return position

    def covering(self, names: Iterable[str], often_blank: Iterable[str] = ()) -> "Table":
        """With the columns that the format left out: `names` for being all zeros, `often_blank` for being blank."""
        if self.omits_zeros:
            wanted = [name for name in names if re.fullmatch(r"f\d+", name)]
        else:
            wanted = list(often_blank) if self.omits_blanks else []
        absent = [name for name in wanted if self.position(name) is None]
        if not absent:
            return self
        filler = pa.array(np.zeros(len(self), np.int8)) if self.omits_zeros else pa.nulls(len(self), pa.string())
        cells = [*self.cells, *[filler] * len(absent)]
        return replace(self, names=(*self.names, *absent), cells=cells, grid=None, given=None)

    def named(self, sources: Sequence[str]) -> "Table":
        """With each row as a source of its own."""
        return replace(self, sources=tuple(sources), source=np.arange(len(self)), row=0 * self.row, given=None)

    def place(self, index: int) -> str:
        source = self.sources[self.source[index]]
        return f"{source}:{self.row[index]}" if self.row[index] else source

    def take(self, rows: Array) -> "Table":
        cells: Sequence[Column]
        if self.is_large or isinstance(self.cells, StoredColumns):
            cells = StoredColumns.of(self.cells, len(self)).take(rows)
            if len(rows) * len(cells) <= min(LARGE_CELLS, BLOCK_CELLS):
                cells = list(cells)
        else:
            indices = pa.array(rows)
            cells = [column.take(indices) for column in self.cells]
        taken = replace(self, cells=cells, source=self.source[rows], row=self.row[rows], grid=None)
        taken._marks.update(self._marks)
        return taken

    def select(self, positions: Sequence[int]) -> "Table":
        """Keep these columns, in this order."""
        cells: Sequence[Column] = LazyColumns(len(positions), lambda index: self.cells[positions[index]])
        if isinstance(self.cells, StoredColumns):
            cells = self.cells.select(positions)
        selected = replace(
            self,
            names=tuple(self.names[position] for position in positions),
            cells=cells,
            grid=None,
            given=self.given and self.given.select(positions),
        )
        if self.is_parsed:  # a file's other columns may be what settles a decimal mark
            selected._marks.update(enumerate(map(self.decimal_mark, positions)))
        return selected

    def to_arrow(self) -> pa.Table:
        return pa.table(list(self.cells), names=list(self.names))

    def written(self, position: int) -> Words:
        """A column's cells as they are spelled."""
        if self.grid is not None and len(self) <= FEW_ROWS:
            return Words.of_cells(self.grid[:, position].tolist())
        return Words.as_written(self.cells[position])

    def words(self, position: int) -> Words:
        """A column's cells, ignoring case and stray spaces."""
        return self.written(position).folded()

    def texts(self, position: int) -> list[str]:
        return as_text(self.cells[position]).to_pylist()

    def is_numeric(self, position: int) -> bool:
        """Whether at least half of the filled cells are numbers. Yes and no among other words are categories."""
        if not is_text(self.cells[position]):
            return True
        values, unreadable = self.numbers(position, thousands=",")
        if unreadable is None:
            return True
        words = self.words(position)
        flags = words.mapped([text in FLAGS for text in words.texts])
        return bool((~np.isnan(values) & ~flags).sum() >= unreadable.sum() or unreadable.sum() < 0.01 * flags.sum())

    def numbers(self, position: int, thousands: str | None = None) -> Numbers:
        """`thousands` lists the marks that group digits in a cell with two readings; by default the column decides."""
        if thousands is None:
            thousands = "." if self.decimal_mark(position) == "," else ","
        return numbers(self.cells[position], thousands)

    def plain_numbers(self, positions: Array) -> Array | None:
        """These columns in one step, shape (rows, columns), if Python gave all their cells as numbers."""
        if self.grid is None:
            return None
        block = self.grid[:, positions]
        if block.dtype.kind not in "biuf" and not PLAIN_NUMBERS.issuperset(map(type, block.flat)):
            return None
        try:
            return block.astype(np.float64, copy=False)
        except OverflowError:
            return None

    def decimal_mark(self, position: int) -> str:
        """A point or a comma, as the column's own cells show, or failing that the file's other numeric columns."""
        if position not in self._marks:
            self._marks[position] = self._settled_mark(position)
        return self._marks[position]

    def _settled_mark(self, position: int) -> str:
        column = self.cells[position]
        if column.type != pa.string() or plainly_has_points(column):
            return "."
        marks = marks_in(column)
        with_commas = [text for text in marks.unclear if "," in text]
        if self.separator == "," and not (marks.lead or with_commas or marks.has_bare_digits):
            return "."  # three decimals throughout
        lead = marks.lead or (self._comma_lead if marks.unclear else -1)
        if lead == 0 and with_commas and self.separator != "," and _is_mostly_numbers(column):
            raise StockadeError(
                f"{self.sources[0]} has numbers such as {quote_some(with_commas, 2)} in column "
                f"{self.names[position]!r}, whose comma may mark decimals or thousands; "
                "save it with decimal points and no thousands marks."
            )
        return "," if lead > 0 else "."

    @cached_property
    def _comma_lead(self) -> int:
        lead = sum(marks_in(column).lead for column in self.cells if _is_mostly_numbers(column))
        return lead - sum(map(points_parsed, self.cells)) if self.is_parsed else lead


def _is_mostly_numbers(column: Column) -> bool:
    return 2 * np.isnan(numbers(column[:1000]).values).sum() < len(column[:1000])


@lru_cache(maxsize=16)
def _positions_by_name(names: tuple[str, ...]) -> dict[str, int]:
    """Exact names, then names in any letter case where that is not ambiguous."""
    folded = list(map(fold_text, names))
    counts = Counter(folded)
    loose = {name: index for index, name in enumerate(folded) if counts[name] == 1}
    return loose | {name: index for index, name in enumerate(names)}


def concatenate(tables: Sequence[Table]) -> Table:
    """Stack tables that have the same columns, in any order."""
    first = tables[0]
    if len(tables) == 1:
        return first
    names = {name: None for table in tables for name in table.names}
    shared = set(map(fold_text, first.names)).intersection(*(map(fold_text, table.names) for table in tables))
    if first.omits_zeros or 2 * len(shared) > len(names):
        tables = [table.covering(names, names) for table in tables]
        first = tables[0]
    orders = [_order_like(first, table) for table in tables]
    sources = {source: None for table in tables for source in table.sources}
    number_of = {source: number for number, source in enumerate(sources)}
    cells: Sequence[Column]
    # Files with different separators may differ in their decimal marks, which takes whole columns to settle.
    if isinstance(first.cells, StoredColumns) and len({table.separator for table in tables}) == 1:
        aligned = (StoredColumns.of(t.cells, len(t)).select(order) for t, order in zip(tables, orders, strict=True))
        cells = StoredColumns([part for columns in aligned for part in columns.parts], len(first.names))
    else:
        join = _joined_across_files if len(sources) > 1 else _joined
        cells = [join(tables, positions) for positions in zip(*orders, strict=True)]
    return replace(
        first,
        cells=cells,
        sources=tuple(sources),
        source=np.concatenate([np.array([number_of[name] for name in t.sources])[t.source] for t in tables]),
        row=np.concatenate([table.row for table in tables]),
        notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
        grid=None,
        given=None,
    )


def _order_like(first: Table, table: Table) -> Sequence[int]:
    """Where each column of `first` is in `table`."""
    if len(table.names) == len(first.names):
        if table.names == first.names or table.has_header != first.has_header:
            return range(len(first.names))
        positions = [position for name in first.names if (position := table.position(name)) is not None]
        if len(positions) == len(first.names):
            return positions
    odd = set(map(fold_text, first.names)) ^ set(map(fold_text, table.names))
    raise StockadeError(
        f"{first.sources[0]} and {table.sources[0]} differ in the columns {quote_some(sorted(odd))}; "
        "give files with the same columns."
    )


def _joined(tables: Sequence[Table], positions: Sequence[int]) -> Column:
    return joined([table.cells[position] for table, position in zip(tables, positions, strict=True)])


def _joined_across_files(tables: Sequence[Table], positions: Sequence[int]) -> Column:
    """Where the files differ in a column's decimal mark, its numbers are respelled with a point."""
    parts = list(zip(tables, positions, strict=True))
    if len({table.decimal_mark(position) for table, position in parts}) == 1:
        return _joined(tables, positions)
    return joined([_respelled(table, position) for table, position in parts])


def _respelled(table: Table, position: int) -> Column:
    values = table.numbers(position).values
    return pc.if_else(np.isnan(values), as_text(table.cells[position]), as_text(pa.array(values)))
