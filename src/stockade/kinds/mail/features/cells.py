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
    """A token may be repeated, and an unknown one has the column -1."""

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


class Batch(NamedTuple):
    """Messages whose tokens are already columns of the vocabulary."""

    tokens: Cells
    opening: Cells  # the first words of each message, in order


def batch_of(samples: Sequence[Tokens], more: Sequence[list[str]], lexicon: Lexicon) -> Batch:
    """`more` holds further tokens that each message shows."""
    lines = []
    openings = []
    runs = []  # of shown and of hidden tokens: the place, how many, how many in the opening, and where the words start
    n_tokens = 0
    for row, (tokens, own) in enumerate(zip(samples, more, strict=True)):
        wording = tokens.wording
        other_lines, n_others = as_lines(tokens.others + own)
        opening = tokens.opening
        n_shown = min(wording.n_shown, len(opening))
        first_word = n_tokens + n_others
        lines.append(other_lines + wording.lines)
        openings.append(opening)
        runs.append((row << ROW_SHIFT, n_others + wording.n_visible, n_shown, first_word))
        runs.append((row << ROW_SHIFT | 1, wording.n_distinct - wording.n_visible, len(opening) - n_shown, first_word))
        n_tokens = first_word + wording.n_distinct
    columns = lexicon.positions(b"".join(lines))
    places, sizes, opening_sizes, first_words = np.array(runs).T
    opening_columns = columns[np.concatenate(openings) + first_words.repeat(opening_sizes)]
    return Batch(Cells(places.repeat(sizes), columns), Cells(places.repeat(opening_sizes), opening_columns))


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
