"""CSV and its relatives as a stream of tables. Whatever is not read as a row is named in a note."""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stockade.core.errors import StockadeError, quote_some
from stockade.core.parallel.ahead import map_ahead
from stockade.core.text import fold_text
from stockade.formats.table.cells import compacted, is_value
from stockade.formats.table.columns import Column, may_hold
from stockade.formats.table.delimited.closing import without_closing_lines
from stockade.formats.table.delimited.layout import Layout, find_layout
from stockade.formats.table.delimited.quotes import mend_quotes
from stockade.formats.table.files.decoding import cut_finer, line_blocks, require_short_row, with_last
from stockade.formats.table.table import Table

MAX_COLUMNS = 200_000
THREAD_BYTES = 1 << 19  # the share of a block that one of Arrow's threads takes
PIECE_BYTES = 1 << 20  # what the compiled loops make of so many stays in the cache
PIECE_BYTES_PER_COLUMN = 1 << 13  # but each column of each piece takes some Python
ARROW_BYTES = 1 << 21  # up to here Arrow finishes before Numba would have loaded

# Given a table without rows, the positions of the columns whose cells must stay as they were written.
Verbatim = Callable[[Table], Iterable[int]]

_CONTROL = re.compile("[\0-\x08\x0e-\x19]")
_LINE_END = re.compile(rb"\r\n?|\n")


def stream_delimited(
    file: BinaryIO, source: str, header: bool | None, expected: Collection[str], verbatim: Verbatim | None, typed: bool
) -> Iterator[Table]:
    """With `typed`, plain numbers always come as numbers. Without it, they come as text where that is quicker."""
    blocks = with_last(line_blocks(file, source))
    first, is_last = next((block, is_last) for block, is_last in blocks if is_last or not block.isspace())
    if not _is_text(first[:4000].decode(errors="ignore")):
        raise StockadeError(f"{source} is not a text table; give a CSV file, saved as UTF-8.")
    _require_few_columns(first, source)
    layout = find_layout(first, source, header, expected)
    skipped = list(islice(_LINE_END.finditer(first), layout.skipped_lines))
    first = first[skipped[-1].end() :] if skipped else first
    typed = typed or "numba" in sys.modules or len(first) > ARROW_BYTES
    as_written = set(verbatim(_outline(layout, source))) if verbatim and typed else set()
    yield from RowReader(layout, source, typed, as_written).tables(chain([(first, is_last)], blocks))


def _outline(layout: Layout, source: str) -> Table:
    """The file as a table without rows."""
    outline = Table.of(layout.names, [pa.array([], pa.string())] * len(layout.names), source)
    return replace(outline, has_header=layout.header is not None, separator=layout.separator)


def _is_text(head: str) -> bool:
    """One stray NUL is an odd cell. Other bytes give many control characters, or UTF-16 that never ends a line."""
    return len(_CONTROL.findall(head)) <= 4 + len(head) // 40 and ("\ufffd" not in head or "\n" in head[:-1])


def _require_few_columns(block: bytes, source: str) -> None:
    line = _LINE_END.search(block)
    count = max(block.count(separator, 0, line.end() if line else 0) for separator in b",;\t|")
    if count >= MAX_COLUMNS:
        raise StockadeError(f"{source} has {count + 1:,} columns; the limit is {MAX_COLUMNS:,}.")


class RowReader:
    """Reads the blocks of one file below its header.

    With `typed`, columns of plain numbers go straight to numbers; `verbatim` ones only if that changes no cell.
    """

    def __init__(
        self, layout: Layout, source: str, typed: bool = False, verbatim: Collection[int] = (), quoted: bool = True
    ) -> None:
        self._layout = layout
        self._source = source
        self._typed = typed
        self._verbatim = verbatim
        self._quoted = quoted
        self._keys = list(map(str, range(layout.width)))
        self._unfinished = b""  # a row that goes on in the next block
        self._n_rows = 0
        self._notes: dict[str, str] = {}  # the first of each sort

    def tables(self, blocks: Iterator[tuple[bytes, bool]]) -> Iterator[Table]:
        """A table for each block with rows, and for the last block in any case."""
        layout = self._layout
        if layout.units:
            self._note(
                "units", f"the row under the header is taken for units: {quote_some(filter(None, layout.units))}"
            )
        n_told = 0
        for block, is_last, regular in self._read_ahead(blocks):
            cells = self._data_rows(self._cells(block, is_last, regular))
            if len(cells[0]) or is_last:
                table = Table.of(layout.names, cells, self._source, self._n_rows + 1)
                notes = tuple(self._notes.values())[n_told:]
                has_header = layout.header is not None
                yield replace(table, has_header=has_header, separator=layout.separator, is_parsed=True, notes=notes)
                self._n_rows += len(table)
                n_told += len(notes)

    def _note(self, sort: str, note: str) -> None:
        self._notes.setdefault(sort, f"In {self._source}, {note}.")

    def _read_ahead(self, blocks: Iterator[tuple[bytes, bool]]) -> Iterator[tuple[bytes, bool, list[Column] | None]]:
        """Each block with its cells, if it is regular by itself. Threads work on the next while one is being used."""
        if not self._typed:
            return ((block, is_last, self._cells_if_regular(block)) for block, is_last in blocks)
        pieces = cut_finer(blocks, max(PIECE_BYTES, PIECE_BYTES_PER_COLUMN * self._layout.width))
        return map_ahead(lambda piece: (*piece, self._cells_if_regular(piece[0])), pieces, pa.cpu_count())

    def _cells(self, block: bytes, is_last: bool, regular: list[Column] | None) -> list[Column]:
        """`regular` holds unless the block starts within a row or ends with closing lines."""
        rows = self._unfinished + block
        is_as_read = not self._unfinished
        self._unfinished = b""
        if is_last:
            rows, closing = without_closing_lines(rows, self._layout)
            if closing:
                self._note("closing", f"what follows the data is left out: {quote_some(closing, 2)}")
                is_as_read = False
        if cells := (regular if is_as_read else self._cells_if_regular(rows)):
            return cells
        if not (self._quoted and b'"' in rows):
            return self._cells_with_care(rows)
        rows, self._unfinished, lone = mend_quotes(rows, self._layout.separator, is_last, self._layout.are_rows)
        require_short_row(self._unfinished, self._source)
        if lone:
            self._note("quote", f"a quote that encloses no cell is read as text: {lone[0].decode()[:40]!r}")
        return self._typed_cells(rows, has_quotes=True, may_span_lines=True) or self._cells_with_care(rows)

    def _has_odd_quotes(self, block: bytes) -> bool:
        """Whether a quote follows a backslash, or a separator and a space. NumPy is quicker at this than `in`."""
        data = np.frombuffer(block, np.uint8)
        quotes = np.flatnonzero(data == ord('"'))
        before = data[quotes - 1]
        spaced = quotes[before == ord(" ")]
        return bool((before == ord("\\")).any() or (data.take(spaced - 2) == ord(self._layout.separator)).any())

    @cached_property
    def _as_text(self) -> pyarrow.csv.ConvertOptions:
        return pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self._keys, pa.string()), check_utf8=False)

    def _parse_options(self) -> pyarrow.csv.ParseOptions:
        return pyarrow.csv.ParseOptions(delimiter=self._layout.separator, quote_char='"' if self._quoted else False)

    def _typed_cells(self, block: bytes, has_quotes: bool, may_span_lines: bool = False) -> list[Column] | None:
        if not self._typed:
            return None
        from stockade.formats.table.delimited.regular import typed_cells

        layout = self._layout
        cells = typed_cells(
            block, layout.separator, layout.width, self._verbatim, quoted=has_quotes, may_span_lines=may_span_lines
        )
        # A repeat of the header is known by its spelling.
        return None if cells is None or self._rows_like_header(cells) else cells

    def _cells_if_regular(self, block: bytes) -> list[Column] | None:
        """The usual block, in which each line is one whole row. This changes no state, so any thread may ask."""
        has_quotes = self._quoted and b'"' in block
        if has_quotes and self._has_odd_quotes(block):
            return None
        if cells := self._typed_cells(block, has_quotes):
            return cells
        share = max(THREAD_BYTES, 1024 * len(self._keys))
        options = pyarrow.csv.ReadOptions(block_size=share, column_names=self._keys)
        try:
            parsed = pyarrow.csv.read_csv(pa.BufferReader(block), options, self._parse_options(), self._as_text)
        except pa.ArrowInvalid:
            return None
        cells = [column.chunk(0) for column in parsed.combine_chunks().columns] if parsed.num_rows else None
        if has_quotes and cells and any(map(_holds_line_break, cells)):
            return None
        return cells

    def _cells_with_care(self, block: bytes) -> list[Column]:
        """Cells may hold line breaks, and a short line of nothing but separators is an empty row."""
        ragged = []

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(self._layout.separator + ' \t\x1a"'):
                return "skip"
            ragged.append(row)
            return "error"

        if not block.strip():
            return [pa.array([], pa.string())] * len(self._keys)
        parsing = self._parse_options()
        parsing.newlines_in_values = True
        parsing.invalid_row_handler = judge
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=self._keys)
        try:
            parsed = pyarrow.csv.read_csv(pa.BufferReader(block), reading, parsing, self._as_text)
        except pa.ArrowInvalid as error:
            if not ragged:
                raise StockadeError(f"{self._source} cannot be read as CSV ({str(error)[:150]}).") from None
            row = ragged[0]
            raise StockadeError(
                f"{self._source}: row {self._n_rows + row.number:,} has {row.actual_columns} cells where the others "
                f"have {row.expected_columns}: {row.text[:60]!r}. Mend or remove it."
            ) from None
        return [column.combine_chunks() for column in parsed.columns]

    def _data_rows(self, cells: list[Column]) -> list[Column]:
        """The named columns, without empty rows and repeats of the header."""
        count = len(self._layout.names)
        if any(_filled(column).true_count for column in cells[count:]):
            if self._layout.header is None:
                raise StockadeError(f"{self._source} has values in a last column that starts empty; give it a header.")
            self._note("unnamed", "the last columns have no name and few values, and are left out")
        if any(not column.null_count and column.type != pa.string() for column in cells):
            return cells[:count]  # every row has a number, so it is neither
        first, *others = sorted(cells, key=lambda column: column.type == pa.string())  # numbers are quicker to ask
        kept = _filled(first)
        for column in others:
            if not kept.false_count:
                break
            kept = pc.or_(kept, _filled(column))
        if repeats := self._header_repeats(cells):
            self._note("header", "the header comes again further down, and is left out there")
            kept = pc.and_not(kept, pa.array(np.isin(np.arange(len(kept)), repeats)))
        return [compacted(column.filter(kept) if kept.false_count else column) for column in cells[:count]]

    @cached_property
    def _spelled_names(self) -> Column:
        names = self._layout.names
        return pa.array({spelled for name in names for spelled in (name, f" {name}", name.lower(), name.upper())})

    @cached_property
    def _worded(self) -> list[int]:
        """Where the header has words. A header of numbers alone cannot be told from a row."""
        return [position for position, name in enumerate(self._layout.header or ()) if name and not is_value(name)]

    def _rows_like_header(self, cells: list[Column]) -> list[int]:
        """Those with the name of some column under the header's first word."""
        if not self._worded or any(cells[position].type != pa.string() for position in self._worded):
            return []
        return pc.indices_nonzero(pc.is_in(cells[self._worded[0]], self._spelled_names)).to_pylist()

    def _header_repeats(self, cells: list[Column]) -> list[int]:
        """Rows that repeat the header or its units, as they do where files were joined."""
        header = self._layout.header or []
        repeats = []
        for index in self._rows_like_header(cells):
            row = _folded_row(cells, index)
            if row == header:
                repeats.append(index)
                if self._layout.units and _folded_row(cells, min(index + 1, len(cells[0]) - 1)) == self._layout.units:
                    repeats.append(index + 1)
            elif sorted(row) == sorted(header):
                raise StockadeError(
                    f"{self._source}: row {self._n_rows + index + 1:,} is the header with its columns in another "
                    "order; give the parts as separate files."
                )
        return repeats


def _folded_row(cells: list[Column], index: int) -> list[str]:
    return [fold_text(column[index].as_py()) for column in cells]


def _filled(column: Column) -> pa.BooleanArray:
    if column.type != pa.string():
        return column.is_valid()
    return pc.binary_length(pc.ascii_trim_whitespace(column)).cast(pa.bool_())


def _holds_line_break(column: Column) -> bool:
    return may_hold(column, "\n") or may_hold(column, "\r")
