"""The lines that a report puts under its data: totals, a count of rows, the date of the export."""

import csv
import re

from stockade.core.text import fold_text
from stockade.formats.table.cells import NO_NUMBER, is_value, parse_number
from stockade.formats.table.delimited.layout import Layout, Row

MAX_CLOSING_LINES = 8
MAX_CLOSING_BYTES = 1 << 16

_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|sum|summe|gesamt\w*|totale|totaal|somme|suma|average|mean|median|count|合計|合计|итого)"
    r"( (general|général|result|rows|records))?:?"
)
_REMARK = re.compile(r"#.*|```|[-=_*]{3,}|\(?\d[\d,.]* (rows?|records?|results?)\b.*|\D.*[ :].*")


def without_closing_lines(block: bytes, layout: Layout) -> tuple[bytes, list[str]]:
    """A file's last block up to the end of its data, and the lines that followed."""
    closing: list[str] = []
    tail = block[-MAX_CLOSING_BYTES:].splitlines(keepends=True)[1:]
    end = len(block)
    for line in reversed(tail):
        if line.count(b'"') % 2:  # it ends a cell of several lines
            break
        text = line.decode().strip("\r\n")
        row = [fold_text(cell) for cell in next(csv.reader([text], delimiter=layout.separator), [])]
        if any(row):
            if len(closing) == MAX_CLOSING_LINES or not (_is_total(row, layout) or _is_remark(row, layout)):
                break
            closing.insert(0, text)
        end -= len(line)
    return (block[:end], closing) if closing else (block, [])


def _is_total(row: Row, layout: Layout) -> bool:
    """A word such as Total and then only numbers, in a row that could not be data."""
    filled = [(position, cell) for position, cell in enumerate(row) if cell not in NO_NUMBER]
    if not filled or not _TOTAL.fullmatch(filled[0][1]) or not all(is_value(cell) for _, cell in filled[1:]):
        return False
    position, word = filled[0]
    if len(row) != layout.width or layout.is_numeric(position):
        return True
    if layout.columns[position].count(word) > 1:
        return False
    return _lacks_usual_cell(row, layout) or any(_exceeds(cell, layout.columns[at]) for at, cell in filled[1:])


def _is_remark(row: Row, layout: Layout) -> bool:
    """One phrase, alone on its line."""
    if layout.width < 2 or any(row[1:]) or not _REMARK.fullmatch(row[0]):
        return False
    return len(row) != layout.width or layout.is_numeric(0) or (layout.width > 2 and _lacks_usual_cell(row, layout))


def _lacks_usual_cell(row: Row, layout: Layout) -> bool:
    """Whether a cell is empty in a column that the other rows fill."""
    others = [other for other in layout.sample if other != row]
    return len(others) > 1 and any(not cell and all(other[at] for other in others) for at, cell in enumerate(row))


def _exceeds(cell: str, column: Row) -> bool:
    others = [number for other in column if other != cell and (number := parse_number(other)) is not None]
    return len(set(others)) > 1 and (parse_number(cell) or 0) > max(others)
