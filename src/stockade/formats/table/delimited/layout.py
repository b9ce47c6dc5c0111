"""How a delimited file is laid out, judged from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import filterfalse, pairwise
from statistics import median_high
from typing import NamedTuple

from stockade.core.errors import StockadeError
from stockade.core.text import fold_text
from stockade.core.threats.columns import default_names
from stockade.formats.table import cells
from stockade.formats.table.cells import NO_NUMBER, is_number
from stockade.formats.table.delimited.quotes import mend_quotes

SEPARATORS = "\t;|, "  # in order of preference: a comma or a space may also stand inside cells
SAMPLE_LINES = 100
SAMPLE_BYTES = 1 << 17  # past this, a dozen lines are enough
SAMPLE_CELLS = 1000  # likewise, for the rows whose cells are looked at

Row = list[str]

_UNIT = re.compile(r"[\[(].*[\])]|%|[mµμn]?s|sec(ond)?s?|[kmg]?(b|bytes?|bits?)(/s|ps)?|count")
_LINE = re.compile(rb"[\s,;]*+[^\r\n]++(?:\r\n?|\n)")  # with the empty rows before it
_FOLDED = re.compile(r"[!-&(-@\[-~]*+")  # ASCII without spaces, capitals and apostrophes
_ONE_COLUMN = (0.5, 0)  # the regularity of lines that are not cut at all
_is_value = lru_cache(maxsize=4096)(cells.is_value)


class Record(NamedTuple):
    first_line: int  # the count of lines before it
    last_line: int  # and up to its end
    cells: Row


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped_lines: int  # before the first data row, header included
    names: tuple[str, ...]
    width: int  # with the unnamed, empty columns that separators at the ends of lines leave
    header: Row | None  # folded, as are the other rows here
    units: Row | None
    sample: list[Row]  # the first data rows

    @cached_property
    def columns(self) -> list[Row]:
        return _filled_columns(self.sample, self.width)

    @cached_property
    def _numeric(self) -> list[bool]:
        return list(map(_is_numeric, self.columns))

    @cached_property
    def _regular(self) -> list[int]:
        """The columns of numbers, or of a few words such as labels."""
        return [
            at for at, column in enumerate(self.columns) if self.is_numeric(at) or len(set(column)) < len(column) / 4
        ]

    def is_numeric(self, position: int) -> bool:
        return self._numeric[position]

    def are_rows(self, lines: bytes) -> bool:
        """Whether each line, cut at every separator, has the table's width and the sort of cells that it has."""
        rows = []
        for line in re.finditer(rb"[^\r\n]+", lines):
            rows.append(line[0].decode().split(self.separator))
            if len(rows[-1]) != self.width:
                return False
        unquoted = [at for at in self._regular if not any('"' in row[at] for row in rows)]
        return bool(unquoted) and all(self._fits(fold_text(row[at]), at) for row in rows for at in unquoted)

    def _fits(self, cell: str, position: int) -> bool:
        if cell in NO_NUMBER:
            return len(self.columns[position]) < len(self.sample)
        if self.is_numeric(position):
            return _is_value(cell)
        return cell in self.columns[position]


def find_layout(block: bytes, source: str, header: bool | None, expected: Collection[str]) -> Layout:
    """`expected` holds folded names that the caller is looking for; finding them marks a header."""
    separator, records = _likeliest_records(block)
    if not records:
        raise StockadeError(f"{source} is empty; give a table with at least one row.")
    width = _usual_width(records)
    start = _table_start(records, width)
    looked_at = records[start : start + max(13, SAMPLE_CELLS // width)]
    top, *body = _folded([record.cells for record in looked_at if len(record.cells) == width])
    if not (_is_header(top, body, expected) if header is None else header):
        # With no header to mark the start, a short row of numbers is broken data and not a title.
        first = next(
            record for record in records if len(record.cells) == width or _is_value(fold_text(record.cells[0]))
        )
        has_trailing = width > 1 and bool(body) and not any(row[-1] for row in [top, *body])
        return Layout(separator, first.first_line, default_names(width - has_trailing), width, None, None, [top, *body])
    count = width
    while count > 1 and not top[count - 1] and 2 * sum(bool(row[count - 1]) for row in body) <= len(body):
        count -= 1
    names = [cell.strip() or name for cell, name in zip(records[start].cells, default_names(count), strict=False)]
    units = body.pop(0) if len(records) > start + 1 and _is_units_row(body) else None
    last_line = records[start + (units is not None)].last_line
    return Layout(separator, last_line, _numbered_twins(names), width, top, units, body)


def _folded(rows: list[Row]) -> list[Row]:
    """Cells repeat, and most rows have none that folding would change."""
    fold = cache(fold_text)
    return [row if _FOLDED.fullmatch("".join(row)) else list(map(fold, row)) for row in rows]


def _likeliest_records(block: bytes) -> tuple[str, list[Record]]:
    """Of the separators that occur in the first rows, the one that cuts them best, and those rows."""
    end = 0
    for count in range(SAMPLE_LINES):
        if not (line := _LINE.match(block, end)) or (end > SAMPLE_BYTES and count > 12):
            break
        end = line.end()
    present = [separator for separator in SEPARATORS if block.find(separator.encode(), 0, end) >= 0]
    by_separator = {separator: _records(block, end, separator) for separator in present}
    regularity = {separator: _regularity(records, separator) for separator, records in by_separator.items()}
    best = max(present, key=regularity.__getitem__, default="\t")
    if "\t" not in present and regularity.get(best, _ONE_COLUMN) <= _ONE_COLUMN:
        return "\t", _records(block, end, "\t")  # which leaves every line whole
    return best, by_separator[best]


def _records(block: bytes, end: int, separator: str) -> list[Record]:
    """The rows that hold anything, up to about `end`."""
    mended = mend_quotes(block[:end], separator, end == len(block), lambda lines: False)
    sample = mended.rows
    if len(mended.rest) > len(sample):  # a long quoted cell, or a lone quote: only what follows can tell
        sample = mend_quotes(block, separator, True, lambda lines: False).rows
    csv.field_size_limit(max(csv.field_size_limit(), len(sample) + 1))
    reader = csv.reader(io.StringIO(sample.decode(errors="replace"), newline=""), delimiter=separator)
    records = []
    line = 0
    for row in reader:
        if any(map(str.strip, row)):
            records.append(Record(line, reader.line_num, row))
        line = reader.line_num
        if len(records) == SAMPLE_LINES:
            break
    return records


def _usual_width(records: list[Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: counts[width] * min(width - 0.9, 2))


def _regularity(records: list[Record], separator: str) -> tuple[float, int]:
    """Higher for a separator that cuts most rows to one width, and into cells that are numbers."""
    width = _usual_width(records) if records else 1
    if width == 1:
        return _ONE_COLUMN
    rows = [record.cells for record in records if len(record.cells) == width]
    n_numbers = sum(is_number(cell.strip().replace(",", "", 1)) for cell in rows[len(rows) // 2])
    if separator == " " and n_numbers < width / 2:
        return 0.0, 0
    return len(rows) / len(records) + 0.25 * (n_numbers > 0), width if separator == "," and width > 2 * n_numbers else 0


def _table_start(records: list[Record], width: int) -> int:
    """Skip titles: rows of another width, and rows with a cell or two above a full one."""
    if len(records[0].cells) == width and _n_filled(records[0].cells) > 2:
        return 0
    filled = [_n_filled(row) if len(row) == width else 0 for _, _, row in records]
    usual = median_high(filter(None, filled))
    return next(index for index, count in enumerate(filled) if count > min(2, usual // 2))


def _n_filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _filled_columns(rows: list[Row], width: int) -> list[Row]:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return [list(filterfalse(NO_NUMBER.__contains__, column)) for column in columns]


def _is_numeric(column: Row) -> bool:
    return sum(map(_is_value, column)) > len(column) / 2


def _is_header(top: Row, body: list[Row], expected: Collection[str]) -> bool:
    body = [row for row in body if row != top] if not any(map(_is_value, top)) and len(top) > 2 else body
    columns = _filled_columns(body, len(top))
    new = [cell not in column for cell, column in zip(top, columns, strict=True)]
    if all(cell in expected and not _is_value(cell) for cell in top):
        return True
    if any(fresh and cell in expected and not _is_value(cell) for cell, fresh in zip(top, new, strict=True)):
        return True
    counted = [int(cell) for cell in top if cell.isdecimal() and len(cell) < 10]
    if len(counted) >= max(3, len(top) - 2) and counted[0] < 2 and all(b == a + 1 for a, b in pairwise(counted)):
        return True  # as pandas writes a frame without names
    numeric = [cell for cell, column in zip(top, columns, strict=True) if _is_numeric(column)]
    worded = sum(cell not in NO_NUMBER and not _is_value(cell) for cell in numeric)
    if numeric:
        return worded > 0 and (worded >= len(numeric) / 2 or (all(new) and len(set(top)) == len(top)))
    return all(new) and not any(map(_is_value, top))


def _is_units_row(body: list[Row]) -> bool:
    """Whether the first row has words where the rows below it have numbers, and nothing that they have."""
    if len(body) < 3 or any(map(_is_value, body[0])):
        return False
    columns = _filled_columns(body[1:], len(body[0]))
    if "-" in body[0] and set(body[0]) <= {"", "-"} and not any("-" in row for row in body[1:]):
        return True
    filled = [(cell, column) for cell, column in zip(body[0], columns, strict=True) if cell not in NO_NUMBER]
    if any(cell in column for cell, column in filled if not _is_numeric(column)):
        return False
    over_numbers = [cell for cell, column in filled if _is_numeric(column)]
    return len(set(over_numbers)) >= 2 or any(map(_UNIT.fullmatch, over_numbers))


def _numbered_twins(names: Sequence[str]) -> tuple[str, ...]:
    """A repeated name gets .1, .2 and so on, as in pandas."""
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        unique.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return tuple(unique)
