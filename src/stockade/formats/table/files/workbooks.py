"""Spreadsheets and zip files, unpacked to the text table that they hold."""

import csv
import io
import re
import zipfile
from typing import IO, BinaryIO, cast

from stockade.core.errors import StockadeError, quote_some
from stockade.formats.table.columns import cell_text

MAX_UNZIPPED_BYTES = 4 << 30
MAX_SHEET_CELLS = 100_000_000  # in the rectangle around a sheet's filled cells
DATA_SHEET_ROWS = 10  # a sheet with fewer is taken for notes

_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]{0,200}?\br=["']([A-Za-z]{1,7})(\d{1,10})["'][^>]{0,200}(?<!/)>""")


def is_container(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def unpacked(file: BinaryIO, source: str) -> BinaryIO:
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
    content.seek(0)
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(cell_text, row) for row in _data_sheet(content, source))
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


def _data_sheet(content: BinaryIO, source: str) -> list[list]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(content)
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise StockadeError(f"{source} is neither a readable workbook nor a zip of one table ({error}).") from None
    if len(full := [name for name, rows in sheets.items() if len(rows) >= DATA_SHEET_ROWS]) > 1:
        raise StockadeError(f"{source} has data on the sheets {quote_some(full)}; save the one you mean on its own.")
    return max(sheets.values(), key=len, default=[])
