"""Telling columns of free text and of URLs from categories and identifiers."""

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stockade.core.text import fold_text
from stockade.formats.table.cells import NO_NUMBER
from stockade.formats.table.columns import as_text
from stockade.formats.table.table import Table
from stockade.models.text.model import LONGEST_PHRASING
from stockade.models.text.words import WORD

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

SAMPLE_CELLS = 2000
LEAST_CELLS = 10
LEAST_NOVELTY = 0.1  # the share of cells that occur only once, which is about the share of new cells that are new
LEAST_WORDS = 2.5  # in an average cell

_ADDRESS = re.compile(r"(?P<scheme>[a-z]{2,8}://)?(?P<host>[^\s/:?#@]+)(?::\d+)?(?P<path>[/?#].*)?")
_URL_NAME = re.compile(r"(.*[ _.-])?(url|uri|link|href|request|query|domain|host(name)?|fqdn)s?")


class TextColumn(NamedTuple):
    position: int
    is_url: bool


def recognised_text(table: Table, position: int) -> TextColumn | None:
    """For a column that is not numeric: text or URLs, if it has too many different cells for a category."""
    cells = _sample(table, position)
    counts = np.unique(np.array(cells, object), return_counts=True)[1]
    if len(cells) < LEAST_CELLS or (counts == 1).sum() < max(LEAST_NOVELTY * len(cells), LEAST_CELLS):
        return None
    column = forced_text(table, position)
    is_text = column.is_url or np.mean([len(WORD.findall(cell)) for cell in cells]) >= LEAST_WORDS
    return column if is_text else None


def forced_text(table: Table, position: int) -> TextColumn:
    """URLs if most cells are addresses, or the name says so and they have no spaces."""
    cells = _sample(table, position)
    is_named = _URL_NAME.fullmatch(fold_text(table.names[position])) is not None
    n_addresses = sum((is_named and " " not in cell) or _is_address(cell) for cell in cells)
    return TextColumn(position, 2 * n_addresses > len(cells))


def _sample(table: Table, position: int) -> list[str]:
    rows = np.linspace(0, len(table) - 1, min(len(table), SAMPLE_CELLS)).astype(np.int64)
    cells = (fold_text(cell[:LONGEST_PHRASING]) for cell in as_text(table.cells[position].take(rows)).to_pylist())
    return [cell for cell in cells if cell not in NO_NUMBER]


def _is_address(cell: str) -> bool:
    """A URL, or a host's name. The public suffix tells example.com from report.pdf."""
    match = _ADDRESS.fullmatch(cell)
    if match is None or match["scheme"]:
        return "://" in cell[:12] and " " not in cell[:12]
    return "." in match["host"] and (bool(match["path"]) or _suffixes().privatesuffix(match["host"]) is not None)


@cache
def _suffixes() -> "PublicSuffixList":
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=False)
