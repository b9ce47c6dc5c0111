"""Telling a quote that encloses a cell from one that is only a character in it.

A parser takes any quote at the start of a cell for an opening one, and reads on through line breaks until the next
quote. Many exports do not quote at all, so a text that starts with a quote would swallow the rows after it. Such
cells are rewritten here in the standard form, and the parser never sees a lone quote. A file whose quotes all keep
to RFC 4180 is never rewritten: otherwise the author of one cell could make rows of it.
"""

import re
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from stockade.formats.table.decoding import MAX_ROW_BYTES

ROWS_TO_DOUBT = 100  # of a block's rows of several lines

_ROW = re.compile(rb'(?>[^"\r\n]++|"[^"]*+")++')
_REST_OF_LINE = re.compile(rb"[^\r\n]*+")
_SINGLE_QUOTED = re.compile(rb"(?<![^,;|\t\r\n]) ?'((?>[^'\\\r\n]|''|\\.)*+)'(?=[,;|\t\r\n])")
_DOUBLE_QUOTED = re.compile(rb'(?<![^,;|\t\r\n])"')


class Mended(NamedTuple):
    rows: bytes  # whole rows, with standard quoting
    rest: bytes  # a row whose quoted cell goes on in the next block
    lone: list[bytes]  # the cells that start with a quote of their own


class _Patterns(NamedTuple):
    valid: re.Pattern[bytes]  # text whose quotes keep to RFC 4180; its last cell may be open
    standard: re.Pattern[bytes]  # as much text as holds only quoted cells that end, properly, on their own line
    spaced: re.Pattern[bytes]  # a quoted cell after a separator and a space
    backslashed: re.Pattern[bytes]  # one whose inner quotes are escaped with a backslash, as Spark writes them
    enclosed: re.Pattern[bytes]  # one that runs over several lines, perhaps past the end of the block
    to_separator: re.Pattern[bytes]


@cache
def _patterns(separator: str) -> _Patterns:
    ends = re.escape(separator) + r"\r\n"
    closing = rf'"(?= *+[{ends}])' if separator != " " else rf'"(?=[{ends}])'
    one_line = r'"[^"\r\n]*+(?>""[^"\r\n]*+)*+'
    spaced = rf'(?<=[{ends}] )"' if separator in ",;|" else "(?!)"
    patterns = (
        rf'(?>[^"]++|(?<![^{ends}])"[^"]*+(?>""[^"]*+)*+"(?=[{ends}]))*+(?P<open>(?<![^{ends}])"[^"]*+(?>""[^"]*+)*+)?',
        rf'(?>[^"]++|(?!{spaced})(?<=[^{ends}])"|(?<![^{ends}]){one_line}{closing})*+',
        one_line + closing,
        rf'"(?>[^"\\\r\n]++|\\.)*+{closing}',
        rf'"[^"]*+(?>""[^"]*+)*+(?:{closing}|(?P<open>\Z))',
        rf"[^{ends}]*+",
    )
    return _Patterns(*(re.compile(pattern.encode()) for pattern in patterns))


def is_single_quoted(lines: bytes) -> bool:
    """Whether most of these lines have a cell in single quotes, and none has one in double quotes."""
    if b"'" not in lines or _DOUBLE_QUOTED.search(lines):
        return False
    below_header = [line for line in lines.splitlines(keepends=True)[1:] if line.strip()]
    return 2 * sum(_SINGLE_QUOTED.search(line) is not None for line in below_header) > len(below_header)


def double_quoted(block: bytes) -> bytes:
    """Put the cells that are in single quotes in double ones."""
    return _SINGLE_QUOTED.sub(lambda cell: _quoted(re.sub(rb"['\\]'", b"'", cell[1])), block)


def has_plain_quotes(block: bytes, separator: str) -> bool:
    """Whether the block's quotes keep to RFC 4180, with each quoted cell on one line. This is the usual case."""
    if b'"' not in block:
        return True
    data = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    breaks = np.flatnonzero((data == ord("\n")) | (data == ord("\r")))
    if (np.searchsorted(quotes, breaks) % 2).any() or len(quotes) % 2:
        return False
    # A doubled quote closes and opens again. Before the first byte stands the last, which is a line break.
    outside = np.concatenate([data[quotes[::2] - 1], data.take(quotes[1::2] + 1, mode="wrap")])
    return bool(np.isin(outside, list(f'{separator}"\r\n'.encode())).all())


def joined_rows(rows: bytes, are_rows: Callable[[bytes], bool]) -> str | None:
    """The start of the first row, in valid text, whose lines would each be a row if its quotes were characters."""
    spanning = (row[0] for row in _ROW.finditer(rows) if b"\n" in row[0])
    return next((row.decode()[:40] for row in islice(spanning, ROWS_TO_DOUBT) if are_rows(row)), None)


def valid_rows(block: bytes, separator: str, is_last: bool) -> Mended | None:
    """The block cut after its last whole row, if its quotes keep to RFC 4180; otherwise None.

    R writes a quote inside a cell with a backslash, so that form is taken where the block is valid in no other.
    """
    for spelled in (block, block.replace(b'\\"', b'""')):
        match = _patterns(separator).valid.fullmatch(spelled)
        if match and match["open"] is None:
            return Mended(spelled, b"", [])
        if match and not is_last and len(match["open"]) < MAX_ROW_BYTES // 2:
            end = _last_row_start(spelled, match.start("open"))
            return Mended(spelled[:end], block[end:], [])
    return None


def _last_row_start(block: bytes, end: int) -> int:
    """The place after the last line break before `end` that is outside any quotes."""
    data = np.frombuffer(block, np.uint8, end)
    is_quoted = np.logical_xor.accumulate(data == ord('"'))
    breaks = np.flatnonzero(((data == ord("\n")) | (data == ord("\r"))) & ~is_quoted)
    return int(breaks[-1]) + 1 if len(breaks) else 0


def mend_quotes(block: bytes, separator: str, is_last: bool, are_rows: Callable[[bytes], bool]) -> Mended:
    """`are_rows` says whether some lines are each a row of the table when their quotes are taken as characters."""
    patterns = _patterns(separator)
    finished: list[bytes] = []
    current: list[bytes] = []  # the parts of the row that starts at `row_start`
    lone: list[bytes] = []
    row_start = position = 0
    while (quote := _end_of(patterns.standard, block, position)) < len(block):
        line_start = max(block.rfind(b"\n", position, quote), block.rfind(b"\r", position, quote)) + 1
        if line_start:
            finished += [*current, block[position:line_start]]
            current = []
            row_start = position = line_start
        before = block[position:quote]
        enclosed = patterns.enclosed.match(block, quote)
        if before.endswith(b" ") and separator != " ":
            position = _end_of(patterns.spaced, block, quote) or quote + 1
            current += [before[:-1] if position > quote + 1 else before, block[quote:position]]
        elif enclosed and enclosed["open"] is not None and not is_last and len(block) - quote < MAX_ROW_BYTES // 2:
            return Mended(b"".join(finished), block[row_start:], lone)
        elif enclosed and enclosed["open"] is None and not _joins_rows(enclosed, row_start, bool(current), are_rows):
            position = enclosed.end()
            current += [before, enclosed[0]]
        elif position := _end_of(patterns.backslashed, block, quote):
            current += [before, _quoted(re.sub(rb'\\(["\\])', rb"\1", block[quote + 1 : position - 1]))]
        else:
            position = _end_of(patterns.to_separator, block, quote)
            current += [before, _quoted(block[quote:position])]
            if block.count(b'"', quote, position) % 2:
                lone.append(block[quote:position])
    return Mended(b"".join([*finished, *current, block[position:]]), b"", lone)


def _joins_rows(cell: re.Match[bytes], row_start: int, is_later: bool, are_rows: Callable[[bytes], bool]) -> bool:
    """Whether two lone quotes only happen to enclose this. A row is asked about once, for its first odd cell."""
    if is_later:
        return False
    return are_rows(cell.string[row_start : _end_of(_REST_OF_LINE, cell.string, cell.end())])


def _end_of(pattern: re.Pattern[bytes], block: bytes, start: int) -> int:
    """Where the match that starts here ends, or 0."""
    match = pattern.match(block, start)
    return match.end() if match else 0


def _quoted(cell: bytes) -> bytes:
    return b'"' + cell.replace(b'"', b'""') + b'"'
