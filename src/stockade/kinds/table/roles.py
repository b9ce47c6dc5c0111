"""The part that each column of a training table plays: by the user's word where there is one, else by its cells."""

import hashlib
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.progress import counting
from stockade.detector.sources import Sources
from stockade.formats.table.cells import BLANK, NO_NUMBER, Words
from stockade.formats.table.dates import holds_dates
from stockade.formats.table.table import Table
from stockade.kinds.table.text_columns import TextColumn, forced_text, recognised_text

MIN_ROWS = 20
_IDENTIFIER_NAME = re.compile(
    r"(.*[ _.-])?(id|idx|index|uuid|guid|key|serial)|.*[a-z](Id|ID)|ID|Id|Index|Unnamed: 0|row.names"
)


class Roles(NamedTuple):
    """Positions of columns."""

    unused: tuple[int, ...]  # the label first, then all that are not learned as numbers or categories
    texts: tuple[TextColumn, ...]
    dates: tuple[int, ...]  # the one that the user named, or all that were recognised


def find_roles(table: Table, label: int, sources: Sources, notes: list[str]) -> Roles:
    named = {"--date": sources.date, "--group": sources.group, "--weight": sources.weight}
    found = {option: table.find(column, option) for option, column in named.items() if column is not None}
    ignored = [table.find(column, "--ignore") for column in sources.ignore]
    forced = dict.fromkeys(table.find(column, "--text") for column in sources.text)
    unused = dict.fromkeys([label, *ignored, *found.values()])
    for option, position in [*found.items(), *(("--text", position) for position in forced)]:
        if position == label or (option == "--text" and position in unused):
            raise StockadeError(f"Column {table.names[position]!r} has another use, so it cannot be the {option} too.")
    texts = [forced_text(table, position) for position in forced]
    dates = []
    for position, name in enumerate(counting("Looking at the columns", table.names)):
        if position in unused or position in forced:
            continue
        if pa.types.is_binary(table.cells[position].type):
            notes.append(f"Column {name!r} holds raw bytes, so it is not learned from.")
        elif holds_dates(table, position):
            dates.append(position)
            notes.append(f"Column {name!r} holds dates, so it is not learned from.")
        elif text := _text_in(table, position):
            texts.append(text)
            notes.append(f"Column {name!r} is learned as {'URLs' if text.is_url else 'text'}.")
        elif looks_like_identifier(table, position):
            notes.append(f"Column {name!r} looks like an identifier, so it is not learned from.")
        else:
            continue
        unused[position] = None
    dates = [found["--date"]] if "--date" in found else dates
    return Roles((*unused, *forced), tuple(sorted(texts)), tuple(dates))


def _text_in(table: Table, position: int) -> TextColumn | None:
    return None if table.is_numeric(position) else recognised_text(table, position)


def word_keys(words: Words) -> Array:
    """A hash of each cell's folded text."""
    digests = b"".join(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in words.texts)
    return np.frombuffer(digests, "<u8")[words.codes]


def group_keys(table: Table, position: int, fingerprints: Array) -> Array:
    """A row without a group is one of its own."""
    words = table.words(position)
    blank = words.mapped([text in NO_NUMBER for text in words.texts])
    if blank.all():
        raise StockadeError(f"Column {table.names[position]!r} is empty; check --group.")
    return np.where(blank, fingerprints, word_keys(words))


def row_weights(table: Table, position: int) -> Array:
    weights = table.numbers(position).values
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        row = int(wrong.argmax())
        raise StockadeError(
            f"{table.place(row)} has the weight {str(table.cells[position][row])[:30]!r} in column "
            f"{table.names[position]!r}; give every row a number of at least 0."
        )
    if not weights.any():
        raise StockadeError(f"Every weight in column {table.names[position]!r} is 0; check --weight.")
    return weights


def looks_like_identifier(table: Table, position: int) -> bool:
    """Text that hardly repeats; or whole numbers that hardly repeat and either count the rows or are named as an id."""
    if table.is_numeric(position):
        values = table.numbers(position)[0]
        values = values[np.isfinite(values)]
        if len(values) < MIN_ROWS or np.ptp(values) < 0.9 * len(values) or (values != values.round()).any():
            return False
        distinct = np.unique(values)
        name = table.names[position]
        named = _IDENTIFIER_NAME.fullmatch(name) or _IDENTIFIER_NAME.fullmatch(name.lower())
        return len(distinct) > 0.9 * len(values) and (bool(named) or _counts_rows(distinct))
    words = table.words(position)
    filled = words.codes[words.mapped([text not in BLANK for text in words.texts])]
    return len(filled) >= MIN_ROWS and len(np.unique(filled)) > max(MIN_ROWS - 1, 0.4 * len(filled))


def _counts_rows(distinct: Array) -> bool:
    """Whether sorted numbers run on with few gaps, or in even steps. The order of the rows says nothing."""
    steps = np.diff(distinct)
    return bool(steps.mean() < 1.5 or (steps == np.median(steps)).mean() > 0.9)


def giveaways(values: Array, categorical: Array, malicious: Array) -> list[int]:
    """The features that alone get at least 99.5% of each class right."""
    found = []
    if min(malicious.sum(), (~malicious).sum()) < MIN_ROWS:
        return []
    for feature, column in enumerate(values.T):
        _, codes = np.unique(column, return_inverse=True)
        shares = [np.bincount(codes[side], minlength=codes.max() + 1) / side.sum() for side in (malicious, ~malicious)]
        lead = shares[0] - shares[1]
        if (np.maximum(lead, 0).sum() if categorical[feature] else np.abs(np.cumsum(lead)).max()) >= 0.995:
            found.append(feature)
    return found
