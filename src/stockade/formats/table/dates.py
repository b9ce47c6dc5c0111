"""Dates and times in their usual spellings, as seconds since 1970. A time without a zone is taken as UTC."""

import re
import warnings
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.formats.table.cells import NO_NUMBER, Words
from stockade.formats.table.table import Table

SAMPLE_CELLS = 200
LONGEST_DATE = 80  # characters
UNIX_SECONDS = (6e8, 2.6e9)  # 1989 to 2052

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:19|20)\d\d"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?"
_ZONE = r"(?: ?(?:z|[a-z]{3,4})?(?:[+-]\d\d?:?(?:\d\d)?)?(?: \(?[a-z]{3,4}\)?)?)"
_BY_NUMBER = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(?:{_YEAR}|(?<!\.)\d\d|\d\d(?<=\d\d\.\d\d\.\d\d))(?!\d)")
_DATE = re.compile(
    rf"\[?(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?:{_YEAR}(?:[-/.]\d\d?[-/.]\d\d?|[-/]\d\d|-{_MONTH}-\d\d?|\d{{4}}[t_ ]\d{{4,6}}z?|年\d\d?月\d\d?日)"
    rf"|{_BY_NUMBER.pattern}"
    rf"|{_DAY}[-/ ]?{_MONTH},?[-/ ]?(?:{_YEAR}|\d\d)"
    rf"|{_MONTH}[- ](?:{_DAY},? {_YEAR}|{_YEAR}|\d\d? {_CLOCK}{_ZONE}(?: {_YEAR})?))"
    rf"(?:(?:,? (?:at )?|[t:_]){_CLOCK}{_ZONE})?\]?"
)
_DATE_NAME = re.compile(
    r"(?:(?:event|start|end|flow|scan|submission|capture|log|record|unix|frame)[ _.-]?|@)?"
    r"(?:ts|date|datum|day|time|time ?stamp|date_?time|epoch)(?:[ _.-](?:epoch|utc|ms))?"
    r"|(?:first|last)[ _]?seen|[a-z]+_at"
)


def holds_dates(table: Table, position: int) -> bool:
    """Whether most cells are spelled as dates; or the name says so, and they are Unix times or such as 20260131."""
    column = table.cells[position]
    sample = Words.of(column.take(np.linspace(0, len(column) - 1, min(len(column), SAMPLE_CELLS)).astype(np.int64)))
    filled = [sample.texts[code] for code in sample.codes if sample.texts[code] not in NO_NUMBER]
    if pa.types.is_string(column.type) and 2 * sum(map(_is_spelled_date, filled)) > len(filled):
        return True
    if not _DATE_NAME.fullmatch(table.names[position].casefold()):
        return False
    values = table.numbers(position).values
    values = values[np.isfinite(values) & (values > 0)]
    if len(values) < len(column) / 2:
        return False
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    spans = [(UNIX_SECONDS[0] * scale, UNIX_SECONDS[1] * scale) for scale in (1, 1e3, 1e6, 1e9)]
    spans += [(19900101, 20501231), (19900101e6, 20501231e6), (36526, 55000)]  # the last: a spreadsheet's days
    return any(start <= low and high <= end for start, end in spans)


def _is_spelled_date(text: str) -> bool:
    return len(text) <= LONGEST_DATE and _DATE.fullmatch(text) is not None


def dates_in(table: Table, position: int) -> Array:
    """Numbers that rise with time, and NaN where a cell is no date. A column of numbers is taken as it is."""
    values, unreadable = table.numbers(position)
    if unreadable is None or 2 * unreadable.sum() < len(table):
        return np.where(np.isfinite(values), values, np.nan)
    for stored in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            return table.cells[position].cast(stored).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        except pa.ArrowException:
            continue
    words = table.words(position)
    day_first = _is_day_first(words.texts, table.names[position])
    return words.mapped([_seconds(text, day_first) for text in words.texts])


def _is_day_first(texts: list[str], name: str) -> bool:
    """Whether 01/02/2026 is in February, by the column's other dates. With dots it always is."""
    found = [match for text in texts if (match := _BY_NUMBER.search(text[:LONGEST_DATE])) and _starts_cell(match)]
    day_first = next((match[0] for match in found if int(match[1]) > 12 or match[2] == "."), None)
    month_first = next((match[0] for match in found if int(match[3]) > 12), None)
    if day_first and month_first:
        raise StockadeError(
            f"Column {name!r} has both {day_first} and {month_first}; write its dates in one way, such as 2026-01-31."
        )
    if not (day_first or month_first):
        dates = {(match[0][-2:], int(match[1]), int(match[3])) for match in found}
        if sorted(dates) != sorted(dates, key=lambda date: (date[0], date[2], date[1])):
            raise StockadeError(
                f"In column {name!r}, {found[0][0]} may have the day or the month first; write dates as 2026-01-31."
            )
    return bool(day_first)


def _starts_cell(match: re.Match[str]) -> bool:
    return not any(map(str.isdigit, match.string[: match.start()]))


def _seconds(text: str, day_first: bool) -> float:
    from dateutil import parser

    if not _is_spelled_date(text):
        return np.nan
    text = re.sub(r"(?<=/\d{4}):|_|日", " ", re.sub("[年月]", "-", text.strip("[]"))).upper()
    try:
        with warnings.catch_warnings(action="ignore", category=parser.UnknownTimezoneWarning):
            moment = parser.parse(text, dayfirst=day_first and not text[:4].isdecimal(), default=datetime(2000, 1, 1))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return np.nan
