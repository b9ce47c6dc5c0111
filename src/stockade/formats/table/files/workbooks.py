"""Spreadsheets and zip files, unpacked to the text table that they hold."""

import csv
import io
import re
import zipfile
from collections.abc import Collection
from numbers import Real
from typing import IO, TYPE_CHECKING, Any, BinaryIO, cast

from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.formats.table.columns import cell_text

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

MAX_UNZIPPED_BYTES = 4 << 30
MAX_SHEET_CELLS = 100_000_000  # in the rectangle around a sheet's filled cells
DATA_SHEET_ROWS = 10  # a sheet with fewer rows of several cells may be notes
HEADER_REACH = 30  # rows

Rows = list[list[Any]]

_MERGED_ROWS = re.compile(rb'number-rows-spanned="(?!1")')
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]{0,200}?\br=["']([A-Za-z]{1,7})(\d{1,10})["'][^>]{0,200}(?<!/)>""")


def is_container(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def unpacked(file: BinaryIO, source: str, expected: Collection[str]) -> BinaryIO:
    """A workbook's data sheet as CSV, so that titles and empty rows get the usual care; or a zip's one file."""
    content = io.BytesIO(file.read())
    if zipfile.is_zipfile(content):
        archive = zipfile.ZipFile(content)
        entries = [
            entry for entry in archive.infolist() if not entry.is_dir() and not entry.filename.startswith("__MACOSX")
        ]
        if sum(entry.file_size for entry in entries) > MAX_UNZIPPED_BYTES:
            raise StockadeError(
                f"{source} unpacks to over {MAX_UNZIPPED_BYTES >> 30} GB; unpack it, or save it as CSV."
            )
        if any(entry.flag_bits & 1 for entry in entries):
            raise StockadeError(f"{source} needs a password; unpack it first.")
        if len(entries) == 1:
            return cast(BinaryIO, archive.open(entries[0]))
        for entry in entries:
            if "worksheets/" in entry.filename:
                _require_compact(archive.open(entry), source)
            elif entry.filename == "content.xml":
                _require_no_merged_rows(archive.open(entry), source)
    content.seek(0)
    text = io.StringIO()
    rows = _data_sheet(content, source, expected)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(cell_text, row) for row in rows if row.count("") < len(row))
    return io.BytesIO(text.getvalue().encode())


def _require_compact(sheet: IO[bytes], source: str) -> None:
    """The library makes room for every cell between the corners, so one far-off cell could take all memory."""
    columns: set[bytes] = set()
    last_row = 0
    while chunk := sheet.read(1 << 22):
        for column, row in _FILLED_CELL.findall(chunk + sheet.readline(400)):
            columns.add(column)
            last_row = max(last_row, int(row))
    if last_row * max(map(_column_number, columns), default=0) > MAX_SHEET_CELLS:
        raise StockadeError(
            f"{source} has a sheet that spans over {MAX_SHEET_CELLS:,} cells; delete stray cells, or save it as CSV."
        )


def _column_number(letters: bytes) -> int:
    """A is 1, and AA is 27."""
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _require_no_merged_rows(spreadsheet: IO[bytes], source: str) -> None:
    """The library does not tell which cells of an OpenDocument file are merged, and would give blanks for them."""
    while chunk := spreadsheet.read(1 << 22):
        if _MERGED_ROWS.search(chunk + spreadsheet.readline(400)):
            raise StockadeError(f"{source} has cells that are merged across rows; split them, or save it as .xlsx.")


def _data_sheet(content: BinaryIO, source: str, expected: Collection[str]) -> Rows:
    """Of the visible sheets, the one with most of the expected names, or else with most cells."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(content)
        sheets = {
            sheet.name: _sheet_rows(workbook.get_sheet_by_name(sheet.name, load_merged_cells=True), source)
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        }
    except CalamineError as error:
        raise StockadeError(f"{source} is neither a readable workbook nor a zip of one table ({error}).") from None
    n_filled = {name: [len(row) - row.count("") for row in rows] for name, rows in sheets.items()}
    full = [name for name, counts in n_filled.items() if sum(count > 1 for count in counts) >= DATA_SHEET_ROWS]
    if len(full) > 1:
        raise StockadeError(f"{source} has data on the sheets {quote_some(full)}; save the one you mean on its own.")

    def likelihood(name: str) -> tuple[int, int]:
        top = sheets[name][:HEADER_REACH]
        n_names = max((sum(fold_text(cell) in expected for cell in row if cell) for row in top), default=0)
        return n_names, sum(n_filled[name])

    return sheets[max(sheets, key=likelihood)] if sheets else []


def _sheet_rows(sheet: "CalamineSheet", source: str) -> Rows:
    """A sheet's cells, with a merged cell's value in each place that it covers."""
    rows: Rows = sheet.to_python()
    first_row, first_column = sheet.start or (0, 0)
    n_covered = 0
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        covered = rows[top - first_row : bottom - first_row + 1] if top >= first_row and left >= first_column else []
        columns = range(left - first_column, min(right - first_column + 1, sheet.width))
        if not (covered and columns):
            continue
        if not any(isinstance(cell, Real) for cell in covered[0]):  # a title, or a heading over several names
            columns = columns[:1]
        n_covered += len(covered) * len(columns)
        if n_covered > len(rows) * sheet.width:
            raise StockadeError(f"{source} has merged cells that overlap; save it as CSV.")
        value = covered[0][columns.start]
        for row in covered:
            row[columns.start : columns.stop] = [value] * len(columns)
    return rows
