"""Tokens of many messages on their way to sparse rows, in few enough calls to NumPy to suit one message too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.sparse_rows import SparseRows
from stockade.formats.text.lexicon import Lexicon, as_lines
from stockade.kinds.mail.features.tokens import Tokens
from stockade.models.tokens.sums import HIDDEN

# A cell packs into one number: its row, then its column, then a bit that is set if it is hidden.
ROW_SHIFT = 32
_COLUMN_BITS = (1 << ROW_SHIFT) - 1


class Cells(NamedTuple):
    """Tokens as columns, each with its row. A token may be repeated, and an unknown one has the column -1."""

    places: Array  # each one's row and hidden bit
    columns: Array

    @classmethod
    def of(cls, rows: Array, columns: Array, is_hidden: Array | bool = False) -> "Cells":
        return cls(rows.astype(np.int64) << ROW_SHIFT | is_hidden, columns)

    @property
    def rows(self) -> Array:
        return self.places >> ROW_SHIFT

    @property
    def is_hidden(self) -> Array:
        return (self.places & 1).astype(bool)

    def packed(self) -> Array:
        """The known ones, each as one number."""
        return (self.places + 2 * self.columns)[self.columns >= 0]


def cells_of(
    samples: Sequence[Tokens], more: Sequence[list[str]], lexicon: Lexicon, *, with_opening: bool = False
) -> tuple[Cells, Cells | None]:
    """The messages' tokens, with `more` that each one shows; and, if asked for, each one's first words in order."""
    lines = []
    runs = []  # of shown and of hidden tokens: the place, and how many
    first_words = []
    n_tokens = 0
    for row, (tokens, added) in enumerate(zip(samples, more, strict=True)):
        body = tokens.body
        other_lines, n_others = as_lines(tokens.others + added)
        lines.append(other_lines + body.lines)
        runs.append((row << ROW_SHIFT, n_others + body.n_visible))
        runs.append((row << ROW_SHIFT | 1, body.n_distinct - body.n_visible))
        first_words.append(n_tokens + n_others)
        n_tokens += n_others + body.n_distinct
    columns = lexicon.positions(b"".join(lines))
    places, sizes = np.array(runs).T
    cells = Cells(places.repeat(sizes), columns)
    if not with_opening:
        return cells, None
    openings = [tokens.opening + first for tokens, first in zip(samples, first_words, strict=True)]
    opening_sizes: list[int] = []
    for tokens, opening in zip(samples, openings, strict=True):
        n_shown = min(tokens.body.n_shown, len(opening))
        opening_sizes += (n_shown, len(opening) - n_shown)
    return cells, Cells(places.repeat(opening_sizes), columns[np.concatenate(openings)])


def listed_cells(token_lists: Sequence[Sequence[str]], lexicon: Lexicon, *, is_hidden: bool = False) -> Cells:
    """From a list of tokens for each row."""
    lines, sizes = zip(*map(as_lines, token_lists), strict=True)
    return Cells.of(np.arange(len(sizes)).repeat(sizes), lexicon.positions(b"".join(lines)), is_hidden)


def rows_of(packed: list[Array], shape: tuple[int, int], lengths: Array | None, dtype: type) -> SparseRows:
    """A cell is 1 if any of its repeats is shown, and otherwise `HIDDEN`. Any lengths go into the last column."""
    n_rows, width = shape
    row_starts = np.arange(0, (n_rows + 1) << ROW_SHIFT, 1 << ROW_SHIFT)
    if lengths is not None:
        packed = [*packed, row_starts[:-1] + 2 * (width - 1)]
    cells = np.concatenate(packed)
    cells.sort()
    is_first = np.ones(len(cells), bool)
    np.greater(cells[1:] ^ cells[:-1], 1, out=is_first[1:])
    cells = cells[is_first]
    starts = cells.searchsorted(row_starts)
    data = np.array([1, HIDDEN], dtype)[cells & 1]
    if lengths is not None:
        data[starts[1:] - 1] = lengths
    return SparseRows(data, (cells & _COLUMN_BITS) >> 1, starts, shape)
