"""CSV and its relatives as a stream of tables. Whatever is not read as a row is named in a note."""

import re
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
from stockade.formats.table.columns import Column, as_text, cell_text
from stockade.formats.table.decoding import line_blocks, require_short_row, with_last
from stockade.formats.table.delimited.closing import without_closing_lines
from stockade.formats.table.delimited.layout import ROW_NAMES, SAMPLE_BYTES, Layout, find_layout
from stockade.formats.table.delimited.quotes import (
    double_quoted,
    has_plain_quotes,
    is_single_quoted,
    joined_rows,
    mend_quotes,
    valid_rows,
)
from stockade.formats.table.delimited.typed import TypedColumns
from stockade.formats.table.table import Table

MAX_COLUMNS = 200_000

# Given a table without rows, the positions of the columns whose cells must stay as they were written.
Verbatim = Callable[[Table], Iterable[int]]
RaggedRowHandler = Callable[[pyarrow.csv.InvalidRow], str]

_CONTROL = re.compile("[\0-\x08\x0e-\x19]")
_LINE_END = re.compile(rb"\r\n?|\n")


def stream_delimited(
    file: BinaryIO, source: str, header: bool | None, expected: Collection[str], verbatim: Verbatim | None
) -> Iterator[Table]:
    """Work out a file's layout from its first block, and read it block by block."""
    blocks = with_last(line_blocks(file, source))
    first, is_last = next((block, is_last) for block, is_last in blocks if is_last or not block.isspace())
    if not _is_text(first[:4000].decode(errors="ignore")):
        raise StockadeError(f"{source} is not a text table; give a CSV file, saved as UTF-8.")
    _require_few_columns(first, source)
    if is_single_quoted(first[:SAMPLE_BYTES]):
        first = double_quoted(first)
        blocks = ((double_quoted(block), is_last) for block, is_last in blocks)
    layout = find_layout(first, source, header, expected)
    skipped = list(islice(_LINE_END.finditer(first), layout.skipped_lines))
    first = first[skipped[-1].end() :] if skipped else first
    as_written = set(verbatim(_outline(layout, source))) if verbatim else set()
    yield from RowReader(layout, source, as_written).tables(chain([(first, is_last)], blocks))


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
    """Reads the blocks of one file below its header. The `verbatim` columns keep their cells as they were written."""

    def __init__(self, layout: Layout, source: str, verbatim: Collection[int] = (), quoted: bool = True) -> None:
        self._layout = layout
        self._source = source
        self._typed = TypedColumns(layout, verbatim)
        self._quoted = quoted
        self._keeps_to_standard = True  # whether every quote so far was as RFC 4180 has it
        self._unfinished = b""  # a row that goes on in the next block
        self._n_rows = 0
        self._n_blank_rows = 0  # since the last filled one
        self._notes: dict[str, str] = {}  # the first of each sort

    def tables(self, blocks: Iterator[tuple[bytes, bool]]) -> Iterator[Table]:
        """A table for each block with rows, and for the last block in any case."""
        layout = self._layout
        if layout.units:
            self._note(
                "units", f"the row under the header is taken for units: {quote_some(filter(None, layout.units))}"
            )
        if layout.names[0] == ROW_NAMES:
            self._note("names", "the header is one name short, so the first column is taken for R's row names")
        n_told = 0
        # Threads read the next blocks while one is being used, in the hope that each is regular by itself.
        read_ahead = map_ahead(lambda piece: (*piece, self._cells_if_regular(piece[0])), blocks, pa.cpu_count())
        for block, is_last, regular in read_ahead:
            cells = self._data_rows(self._cells(block, is_last, regular))
            if is_last and self._n_blank_rows:
                self._note("blank", f"the last rows are blank, and are left out: {self._n_blank_rows:,}")
            if len(cells[0]) or is_last:
                table = Table.of(layout.names, cells, self._source, self._n_rows + 1)
                notes = tuple(self._notes.values())[n_told:]
                has_header = layout.header is not None
                yield replace(table, has_header=has_header, separator=layout.separator, is_parsed=True, notes=notes)
                self._n_rows += len(table)
                n_told += len(notes)

    def _note(self, sort: str, note: str) -> None:
        self._notes.setdefault(sort, f"In {self._source}, {note}.")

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
        if self._quoted and b'"' in rows:
            rows = self._with_standard_quotes(rows, is_last)
        return self._cells_with_care(rows)

    def _with_standard_quotes(self, block: bytes, is_last: bool) -> bytes:
        """The block's whole rows. They are mended only once the file has shown that it does not keep to RFC 4180."""
        layout = self._layout
        mended = valid_rows(block, layout.separator, is_last) if self._keeps_to_standard else None
        if mended is None:
            self._keeps_to_standard = False
            mended = mend_quotes(block, layout.separator, is_last, layout.are_rows)
        elif joined := joined_rows(mended.rows, layout.are_rows):
            self._note("joined", f"a quoted cell has lines that look like rows, and is read as one cell: {joined!r}")
        self._unfinished = mended.rest
        require_short_row(self._unfinished, self._source)
        if mended.lone:
            self._note("quote", f"a quote that encloses no cell is read as text: {mended.lone[0].decode()[:40]!r}")
        return mended.rows

    def _parse(self, block: bytes, on_ragged_row: RaggedRowHandler | None = None) -> list[Column]:
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._layout.separator,
            quote_char='"' if self._quoted else False,
            newlines_in_values=True,
            invalid_row_handler=on_ragged_row,
        )
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=self._typed.keys)
        return self._typed.read(
            block, lambda types: pyarrow.csv.read_csv(pa.BufferReader(block), reading, parsing, types)
        )

    def _cells_if_regular(self, block: bytes) -> list[Column] | None:
        """The usual block, in which each line is one whole row. This changes no state, so any thread may ask."""
        if not block.strip() or (self._quoted and not has_plain_quotes(block, self._layout.separator)):
            return None
        try:
            return self._parse(block)
        except pa.ArrowInvalid:
            return None

    def _cells_with_care(self, block: bytes) -> list[Column]:
        """Cells may hold line breaks, and a short line of nothing but separators is an empty row."""
        ragged = []

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(self._layout.separator + ' \t\x1a"'):
                return "skip"
            ragged.append(row)
            return "error"

        if not block.strip():
            return [pa.array([], pa.string())] * self._layout.width
        try:
            return self._parse(block, judge)
        except pa.ArrowInvalid as error:
            if not ragged:
                raise StockadeError(f"{self._source} cannot be read as CSV ({str(error)[:150]}).") from None
            row = ragged[0]
            raise StockadeError(
                f"{self._source}: row {self._n_rows + row.number:,} has {row.actual_columns} cells where the others "
                f"have {row.expected_columns}: {row.text[:60]!r}. Mend or remove it."
            ) from None

    def _data_rows(self, cells: list[Column]) -> list[Column]:
        """The named columns, without repeats of the header. Blank rows count only once a filled one follows them."""
        count = len(self._layout.names)
        if any(_filled(column).true_count for column in cells[count:]):
            if self._layout.header is None:
                raise StockadeError(f"{self._source} has values in a last column that starts empty; give it a header.")
            self._note("unnamed", "the last columns have no name and few values, and are left out")
        if repeats := self._header_repeats(cells):
            self._note("header", "the header comes again further down, and is left out there")
            kept = pa.array(~np.isin(np.arange(len(cells[0])), repeats))
            cells = [column.filter(kept) for column in cells]
        n_rows = len(cells[0])
        end = _end_of_filled_rows(cells)
        cells = [column[:end] for column in cells[:count]] if end < n_rows else cells[:count]
        if end and self._n_blank_rows:
            cells = [pa.concat_arrays([pa.nulls(self._n_blank_rows, column.type), column]) for column in cells]
            self._n_blank_rows = 0
        self._n_blank_rows += n_rows - end
        return list(map(compacted, cells))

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
    return [fold_text(cell_text(column[index].as_py())) for column in cells]


def _end_of_filled_rows(cells: list[Column]) -> int:
    """The number of rows up to the last one that holds anything."""
    end = 0
    for column in cells:
        filled = pc.indices_nonzero(_filled(column[end:]))
        end += filled[-1].as_py() + 1 if len(filled) else 0
        if end == len(column):
            break
    return end


def _filled(column: Column) -> pa.BooleanArray:
    if column.type != pa.string():
        return column.is_valid()
    return pc.binary_length(pc.ascii_trim_whitespace(as_text(column))).cast(pa.bool_())
