"""How a delimited file is laid out, judged from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import dropwhile, filterfalse
from operator import and_
from statistics import median_high
from typing import NamedTuple

from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.core.threats.columns import default_names
from stockade.formats.table import cells
from stockade.formats.table.cells import NO_NUMBER, is_number
from stockade.formats.table.delimited.quotes import Mended, mend_quotes, valid_rows

SEPARATORS = "\t;|, "  # in order of preference: a comma or a space may also stand inside cells
SAMPLE_LINES = 100
LEAST_SAMPLE_LINES = 13  # a header and a dozen rows, however long they are
SAMPLE_BYTES = 1 << 17
SAMPLE_CELLS = 1000  # of the rows whose cells are looked at
TITLE_CELLS = 2  # a line with more filled cells is no title
SHORT_LINE_VOTES = {1: 0.05, 2: 0.55}  # for the table's width: lines of one or two cells are often titles or notes
NUMBERS_BONUS = 0.25  # a separator that yields numbers wins over one that fits up to this share more of the rows
ROW_NAMES = "row.names"  # as R calls the column that it writes without a name

Row = list[str]

_UNIT = re.compile(r"[\[(].*[\])]|%|[mµμn]?s|sec(ond)?s?|[kmg]?(b|bytes?|bits?)(/s|ps)?|count")
_LINE = re.compile(rb"[\s,;]*+[^\r\n]++(?:\r\n?|\n)")  # with the empty rows before it
_FOLDED = re.compile(r"[!-&(-@\[-~]*+")  # ASCII without spaces, capitals and apostrophes
_OTHER_CUTS = (re.compile(r"""[^,;|\t"]+"""), re.compile(r"""[^,;|\s"]+"""))  # names with spaces, and without
_is_value = lru_cache(maxsize=4096)(cells.is_value)


class SeparatorFit(NamedTuple):
    """How well a separator cuts the first lines. Higher is better."""

    regularity: float  # the share of the rows that it gives one width, and any bonus for numbers
    tie_break: int  # commas between words win a tie; between digits they may be decimal commas


_UNCUT = SeparatorFit(0.5, 0)  # a separator must beat this, or the table has one column


class Record(NamedTuple):
    """A row as it was cut, and its place in the file."""

    first_line: int  # the count of lines before it
    last_line: int  # and up to its end
    cells: Row


@dataclass(frozen=True)
class Layout:
    """A file's separator, its header, and a sample of its rows."""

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
    """Find the separator, the header and the first row. Any of the folded names in `expected` marks a header."""
    separator, records = _likeliest_records(block)
    if not records:
        raise StockadeError(f"{source} is empty; give a table with at least one row.")
    width = _usual_width(records)
    records = _without_comments(records, width, expected)
    start = _table_start(records, width)
    top, *body = _sample(records[start:], width)
    if header is not False:
        is_header = _is_header(top, body, expected)
        misfit = _misfit_header(records[:start], width, expected, top if is_header else None)
        if misfit is not None:
            names = _fitted_names(misfit.cells, [top, *body], block, source, expected)
            return _headed_layout(separator, names, [misfit, *records[start:]], [top, *body])
        if header or is_header:
            return _headed_layout(separator, records[start].cells, records[start:], body)
    # With no header to mark the start, a short row of numbers is broken data and not a title.
    first = next(record for record in records if len(record.cells) == width or _is_value(fold_text(record.cells[0])))
    has_trailing = width > 1 and bool(body) and not any(row[-1] for row in [top, *body])
    return Layout(separator, first.first_line, default_names(width - has_trailing), width, None, None, [top, *body])


def _headed_layout(separator: str, header: Row, records: list[Record], body: list[Row]) -> Layout:
    """`header` has a cell for each column, and `records` start at its line."""
    [top] = _folded([header])
    count = len(top)
    while count > 1 and not top[count - 1] and 2 * sum(bool(row[count - 1]) for row in body) <= len(body):
        count -= 1
    names = [cell.strip() or name for cell, name in zip(header, default_names(count), strict=False)]
    units = body.pop(0) if len(records) > 1 and _is_units_row(body) else None
    last_line = records[0 if units is None else 1].last_line
    return Layout(separator, last_line, _numbered_twins(names), len(top), top, units, body)


def _sample(records: list[Record], width: int) -> list[Row]:
    """The first rows that have the table's width, folded."""
    looked_at = records[: max(LEAST_SAMPLE_LINES, SAMPLE_CELLS // width)]
    return _folded([record.cells for record in looked_at if len(record.cells) == width])


def _is_comment(record: Record) -> bool:
    return record.cells[0].startswith("#")


def _without_comments(records: list[Record], width: int, expected: Collection[str]) -> list[Record]:
    """Drop the # lines above a header, whatever commas they hold. Above data, the last may be the header itself."""
    rest = list(dropwhile(_is_comment, records))
    if len(rest) == len(records) or not (rows := _sample(rest, width)):
        return records
    if _is_header(rows[0], rows[1:], expected):
        return rest
    last = records[-len(rest) - 1]
    bare = last.cells[0].lstrip("# ")
    if fold_text(bare) in expected:  # as NumPy writes a header
        return [last._replace(cells=[bare, *last.cells[1:]]), *rest]
    return records


def _misfit_header(above: list[Record], width: int, expected: Collection[str], rival: Row | None) -> Record | None:
    """The line among those above the table that is its header, though it has another number of cells.

    `rival` is the table's own first row, if that looks like a header too.
    """
    if rival and (not expected or any(cell in expected for cell in rival)):
        return None
    for record in reversed(above):
        has_name = any(fold_text(cell) in expected and cell.strip()[:1].isalpha() for cell in record.cells)
        if has_name and not _is_comment(record):
            return record
        # The header may have been written with another separator than the rows, or as a comment.
        for pattern in _OTHER_CUTS:
            words = pattern.findall("\t".join(record.cells).lstrip("#"))
            if len({word for word in map(fold_text, words) if word in expected and not _is_value(word)}) >= 2:
                return record._replace(cells=words)
    if rival or not above or _is_comment(above[-1]):
        return None
    cells = [fold_text(cell) for cell in above[-1].cells if cell.strip()]
    is_like_names = 2 * len(cells) > width > 2 and not any(map(_is_value, cells))
    return above[-1] if is_like_names and len(above[-1].cells) != width else None


def _fitted_names(header: Row, rows: list[Row], block: bytes, source: str, expected: Collection[str]) -> Row:
    """A cell of the header for each column, where the rows show which columns its names belong to."""
    width = len(rows[0])
    n_names = max(position for position, cell in enumerate(header, 1) if cell.strip())
    first_cells = [row[0] for row in rows]
    may_be_r = len(header) == width - 1 and all(first_cells) and len(set(first_cells)) == len(rows)
    is_quoted = may_be_r and f'\n"{first_cells[0]}"'.encode() in block[:SAMPLE_BYTES].lower()
    ends_empty = n_names <= width and not any(cell for row in rows for cell in row[n_names:])
    # R numbers its rows, and a last column of blanks looks like a separator at the end of each line.
    is_numbered = may_be_r and fold_text(header[0]) in expected and _counts_from_one(first_cells)
    if ends_empty and not is_quoted and not is_numbered:  # separators at the ends of lines
        return [*header[:n_names], *[""] * (width - n_names)]
    # Without R's quotes, the first column may as well be an identifier, and the last a label without a name.
    is_anchored = fold_text(header[0]) in expected or list(expected) == [fold_text(header[-1])]
    if not ends_empty and (is_quoted or (may_be_r and is_anchored and _are_row_names(first_cells, block))):
        return [ROW_NAMES, *header]
    raise StockadeError(
        f"{source} has {n_names} cell{'s' * (n_names > 1)} in its header ({quote_some(header)}) and {width} in its "
        "rows, so it is unclear which column is which; give each column one name."
    )


def _counts_from_one(cells: Row) -> bool:
    return len(cells) > 1 and cells == [str(number) for number in range(1, len(cells) + 1)]


def _are_row_names(cells: Row, block: bytes) -> bool:
    """Whether distinct cells are words, or the numbers of rows."""
    if not any(map(_is_value, cells)):
        return True
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    numbers = list(map(int, cells))
    return numbers == sorted(numbers) or max(numbers) <= block.count(b"\n")


def _folded(rows: list[Row]) -> list[Row]:
    """Cells repeat, and most rows have none that folding would change."""
    fold = cache(fold_text)
    return [row if _FOLDED.fullmatch("".join(row)) else list(map(fold, row)) for row in rows]


def _likeliest_records(block: bytes) -> tuple[str, list[Record]]:
    """Of the separators that occur in the first rows, the one that cuts them best, and those rows."""
    end = 0
    for count in range(SAMPLE_LINES):
        if not (line := _LINE.match(block, end)) or (end > SAMPLE_BYTES and count >= LEAST_SAMPLE_LINES):
            break
        end = line.end()
    present = [separator for separator in SEPARATORS if block.find(separator.encode(), 0, end) >= 0]
    by_separator = {separator: _records(block, end, separator) for separator in present}
    fits = {separator: _fit_of(separator, records, block[:end]) for separator, records in by_separator.items()}
    best = max(present, key=fits.__getitem__, default="\t")
    if "\t" not in present and fits.get(best, _UNCUT) <= _UNCUT:
        return "\t", _records(block, end, "\t")  # which leaves every line whole
    return best, by_separator[best]


def _records(block: bytes, end: int, separator: str) -> list[Record]:
    """The rows that hold anything, up to about `end`."""
    mended = _standard_quotes(block[:end], separator, end == len(block))
    sample = mended.rows
    if len(mended.rest) > len(sample):  # a long quoted cell, or a lone quote: only what follows can tell
        sample = _standard_quotes(block, separator, True).rows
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


def _standard_quotes(lines: bytes, separator: str, is_last: bool) -> Mended:
    return valid_rows(lines, separator, is_last) or mend_quotes(lines, separator, is_last, lambda lines: False)


def _usual_width(records: list[Record]) -> int:
    """The number of cells that most rows have. In a tie, the rows count for more than the header."""
    counts = Counter(len(record.cells) for record in reversed(_below_comments(records)))
    return max(counts, key=lambda width: counts[width] * SHORT_LINE_VOTES.get(width, 1.0))


def _below_comments(records: list[Record]) -> list[Record]:
    return list(dropwhile(_is_comment, records)) or records


def _fit_of(separator: str, records: list[Record], lines: bytes) -> SeparatorFit:
    width = _usual_width(records) if records else 1
    if width == 1:
        return _UNCUT
    records = _below_comments(records)
    rows = [record.cells for record in records if len(record.cells) == width]
    n_numbers = sum(is_number(cell.strip().replace(",", "", 1)) for cell in rows[len(rows) // 2])
    is_mostly_words = width > 2 * n_numbers
    # Spaces cut prose too, so there they count only between quotes, as R writes them.
    if separator == " " and is_mostly_words and not (b'" "' in lines and lines.lstrip().startswith(b'"')):
        return SeparatorFit(0.0, 0)
    n_fitting = len(rows) + (len(records[0].cells) == width - 1)  # R's header is one name short
    regularity = n_fitting / len(records) + (NUMBERS_BONUS if n_numbers else 0)
    return SeparatorFit(regularity, width if separator == "," and is_mostly_words else 0)


def _table_start(records: list[Record], width: int) -> int:
    """The first record that is no title. A title has another width, or only a cell or two above fuller rows."""
    if len(records[0].cells) == width and _n_filled(records[0].cells) > TITLE_CELLS:
        return 0
    filled = [_n_filled(row) if len(row) == width else 0 for _, _, row in records]
    most_in_title = min(TITLE_CELLS, median_high(filter(None, filled)) // 2)
    return next(index for index, count in enumerate(filled) if count > most_in_title)


def _n_filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _filled_columns(rows: list[Row], width: int) -> list[Row]:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return [list(filterfalse(NO_NUMBER.__contains__, column)) for column in columns]


def _is_numeric(column: Row) -> bool:
    return sum(map(_is_value, column)) > len(column) / 2


def _is_header(top: Row, body: list[Row], expected: Collection[str]) -> bool:
    """Whether a row holds expected names, or differs from the rows below it as names differ from data."""
    if len(top) > 2 and not any(map(_is_value, top)):
        body = [row for row in body if row != top]  # joined files repeat their header
    columns = _filled_columns(body, len(top))
    is_new = [cell not in column for cell, column in zip(top, columns, strict=True)]
    is_expected = [cell in expected and not _is_value(cell) for cell in top]
    if all(is_expected) or any(map(and_, is_new, is_expected)) or _counts_columns(top):
        return True
    over_numbers = [cell for cell, column in zip(top, columns, strict=True) if _is_numeric(column)]
    if not over_numbers:
        return all(is_new) and not any(map(_is_value, top))
    n_words = sum(cell not in NO_NUMBER and not _is_value(cell) for cell in over_numbers)
    is_all_distinct = all(is_new) and len(set(top)) == len(top)
    return n_words > 0 and (2 * n_words >= len(over_numbers) or is_all_distinct)


def _counts_columns(row: Row) -> bool:
    """Whether a row runs 0, 1, 2 or 1, 2, 3, as pandas names unnamed columns. An index and a label may stand beside."""
    numbers = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 10]
    if len(numbers) < max(3, len(row) - 2) or numbers[0] > 1:
        return False
    return numbers == list(range(numbers[0], numbers[0] + len(numbers)))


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
