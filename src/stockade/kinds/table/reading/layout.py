"""How a delimited file is laid out, judged from its first lines."""

import csv
import io
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, pairwise

from stockade.core.columns import default_names
from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.kinds.table.reading.cells import FLAGS, NO_NUMBER, parse_number

SEPARATORS = "\t;|, "  # in order of preference: a comma or a space may also stand inside cells
SAMPLE_ROWS = 60
SAMPLE_CELLS = 50_000

Row = list[str]


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped_lines: int  # before the first data row, header included
    names: tuple[str, ...]
    has_header: bool
    n_trailing: int  # unnamed, empty columns left by separators at the ends of lines
    decimal_comma: bool


def find_layout(sample: str, source: str, header: bool | None, expected: Collection[str]) -> Layout:
    """`expected` holds folded names that the caller is looking for; finding them marks a header."""
    separator = max(SEPARATORS, key=lambda separator: _regularity(_records(sample, separator), separator))
    records = _records(sample, separator)
    if not records:
        raise StockadeError(f"{source} is empty; give a table with at least one row.")
    width = _usual_width(records)
    start = _table_start([row for _, _, row in records], width)
    top, *body = ([fold_text(cell) for cell in row] for _, _, row in records[start:])
    body = [row for row in body if len(row) == width]
    has_header = _is_header(top, body, expected) if header is None else header
    if not has_header:
        # With no header to mark the start, a short row of numbers is broken data and not a title.
        start = next(
            index for index, (_, _, row) in enumerate(records) if len(row) == width or _is_value(fold_text(row[0]))
        )
    n_trailing = 0
    while n_trailing < width - 1 and not any(row[-1 - n_trailing] for row in [top, *body]):
        n_trailing += 1
    n_trailing = n_trailing if has_header else min(n_trailing, int(bool(body)))
    names = default_names(width - n_trailing)
    if has_header:
        names = tuple(cell.strip() or name for cell, name in zip(records[start][2], names, strict=False))
        names = _numbered_twins(names)
    first_line, last_line, _ = records[start + (has_header and _is_units_row(body))]
    comma = _uses_decimal_comma(sample, separator, source)
    return Layout(separator, last_line if has_header else first_line, names, has_header, n_trailing, comma)


def _records(sample: str, separator: str) -> list[tuple[int, int, Row]]:
    """The first rows that hold anything, each with the count of lines before it and up to its end."""
    csv.field_size_limit(max(csv.field_size_limit(), len(sample) + 1))
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator)
    records, line, cells = [], 0, 0
    for row in reader:
        if any(cell.strip() for cell in row):
            records.append((line, reader.line_num, row))
            cells += len(row)
        line = reader.line_num
        if len(records) == SAMPLE_ROWS or (cells > SAMPLE_CELLS and len(records) > 12):
            break
    return records


def _usual_width(records: list[tuple[int, int, Row]]) -> int:
    counts = Counter(len(row) for _, _, row in records)
    return max(counts, key=lambda width: counts[width] * min(width - 0.9, 2))


def _regularity(records: list[tuple[int, int, Row]], separator: str) -> tuple[float, int]:
    """Higher for a separator that cuts most rows to one width, and into cells that are numbers."""
    width = _usual_width(records) if records else 1
    rows = [row for _, _, row in records if len(row) == width]
    if width == 1:
        return 0.5, 0
    n_numbers = sum(parse_number(cell.strip().replace(",", "", 1)) is not None for cell in rows[-1])
    if separator == " " and n_numbers < width / 2:
        return 0.0, 0
    return len(rows) / len(records) + 0.25 * (n_numbers > 0), width if separator == "," and width > 2 * n_numbers else 0


def _table_start(rows: list[Row], width: int) -> int:
    """Skip titles: rows of another width, and rows with a cell or two above a full one."""
    filled = [sum(bool(cell.strip()) for cell in row) if len(row) == width else 0 for row in rows]
    return next(index for index, count in enumerate(filled) if count > min(2, max(filled) // 2))


def _is_value(cell: str) -> bool:
    return cell in FLAGS or parse_number(cell) is not None or parse_number(cell, True) is not None


def _is_header(top: Row, body: list[Row], expected: Collection[str]) -> bool:
    columns = [[cell for cell in column if cell not in NO_NUMBER] for column in zip(*body, strict=True)] or [[]] * len(
        top
    )
    new = [cell not in column for cell, column in zip(top, columns, strict=True)]
    if any(fresh and cell in expected and not _is_value(cell) for cell, fresh in zip(top, new, strict=True)):
        return True
    counted = [int(cell) for cell in top if cell.isdecimal() and len(cell) < 10]
    if len(counted) >= max(3, len(top) - 2) and counted[0] < 2 and all(b == a + 1 for a, b in pairwise(counted)):
        return True  # as pandas writes a frame without names
    numeric = [
        cell
        for cell, column in zip(top, columns, strict=True)
        if column and sum(map(_is_value, column)) > len(column) / 2
    ]
    worded = sum(cell not in NO_NUMBER and not _is_value(cell) for cell in numeric)
    if numeric:
        return worded > 0 and (worded >= len(numeric) / 2 or (all(new) and len(set(top)) == len(top)))
    return all(new) and not any(map(_is_value, top))


def _is_units_row(body: list[Row]) -> bool:
    """Whether the first row has words, and no number at all, where the rows below it have numbers."""
    numeric = [first for first, *rest in zip(*body, strict=True) if len(rest) > 1 and all(map(_is_value, rest))]
    worded = sum(cell not in NO_NUMBER for cell in numeric)
    return worded >= 2 and not any(map(_is_value, numeric))


def _numbered_twins(names: tuple[str, ...]) -> tuple[str, ...]:
    """A repeated name gets .1, .2 and so on, as in pandas."""
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        unique.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return tuple(unique)


def _uses_decimal_comma(sample: str, separator: str, source: str) -> bool:
    if separator == "," and '"' not in sample:
        return False
    rows = islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), 5000)
    marked = {fold_text(cell) for row in rows for cell in row if "," in cell or "." in cell}
    readings = {cell: (parse_number(cell), parse_number(cell, True)) for cell in marked}
    only_comma = [cell for cell, (point, comma) in readings.items() if point is None and comma is not None]
    unclear = sorted(cell for cell, (point, comma) in readings.items() if None not in (point, comma) and point != comma)
    points = [
        cell for cell, (point, comma) in readings.items() if point is not None and ("," not in cell or comma is None)
    ]
    points = [cell for cell in points if cell not in unclear]
    if only_comma or points:
        return len(only_comma) > len(points)
    if any("," in cell for cell in unclear) and separator != ",":
        raise StockadeError(
            f"{source} has numbers such as {quote_some(unclear, 2)}, whose comma may mark decimals or thousands; "
            "save it with decimal points and no thousands marks."
        )
    return False
