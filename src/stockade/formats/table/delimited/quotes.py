"""Telling a quote that encloses a cell from one that is only a character in it.

A parser takes any quote at the start of a cell for an opening one, and reads on through line breaks until the next
quote. Many exports do not quote at all, so a text that starts with a quote would swallow the rows after it. Such
cells are rewritten here in the standard form, and the parser never sees a lone quote.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from stockade.formats.table.files.decoding import MAX_ROW_BYTES

_REST_OF_LINE = re.compile(rb"[^\r\n]*+")


class Mended(NamedTuple):
    rows: bytes  # whole rows, with standard quoting
    rest: bytes  # a row whose quoted cell goes on in the next block
    lone: list[bytes]  # the cells that start with a quote of their own


class _Patterns(NamedTuple):
    standard: re.Pattern[bytes]  # as much text as holds only quoted cells that end, properly, on their own line
    spaced: re.Pattern[bytes]  # a quoted cell after a separator and a space
    backslashed: re.Pattern[bytes]  # one whose inner quotes are escaped with a backslash, as Spark writes them
    enclosed: re.Pattern[bytes]  # one that runs over several lines, perhaps past the end of the block
    to_separator: re.Pattern[bytes]


@cache
def _patterns(separator: str) -> _Patterns:
    ends = re.escape(separator) + r"\r\n"
    closing = rf'"(?= *+[{ends}])' if separator != " " else rf'"(?=[{ends}])'
    one_line = r'"[^"\r\n]*+(?:""[^"\r\n]*+)*+'
    spaced = rf'(?<=[{ends}] )"' if separator in ",;|" else "(?!)"
    patterns = (
        rf'(?:[^"]++|(?!{spaced})(?<=[^{ends}])"|(?<![^{ends}]){one_line}{closing})*+',
        one_line + closing,
        rf'"(?:[^"\\\r\n]++|\\.)*+{closing}',
        rf'"[^"]*+(?:""[^"]*+)*+(?:{closing}|(?P<open>\Z))',
        rf"[^{ends}]*+",
    )
    return _Patterns(*(re.compile(pattern.encode()) for pattern in patterns))


def is_standard(line: bytes, separator: str) -> bool:
    """Whether every quoted cell ends on its own line."""
    return _patterns(separator).standard.fullmatch(line) is not None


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
