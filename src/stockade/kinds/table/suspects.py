"""Columns that a detector should not trust: identifiers, and those that give the label away."""

import re

import numpy as np

from stockade.core.arrays import Array
from stockade.formats.table.cells import BLANK
from stockade.formats.table.table import Table

MIN_ROWS = 20
_IDENTIFIER_NAME = re.compile(
    r"(.*[ _.-])?(id|idx|index|uuid|guid|key|serial)|.*[a-z](Id|ID)|ID|Id|Index|Unnamed: 0|row.names"
)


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
