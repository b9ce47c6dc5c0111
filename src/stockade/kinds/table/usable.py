"""Refusing a file in which a column that the model needs has no usable value at all."""

from collections.abc import Iterable, Iterator

import numpy as np

from stockade.core.errors import StockadeError, quote_some
from stockade.formats.table.cells import BLANK, Words, numbers
from stockade.formats.table.table import IN_MEMORY, Table
from stockade.kinds.table.recipe import TableRecipe

# Fewer rows may all be blank by chance.
LEAST_ROWS = 3
LEAST_ROWS_IF_BLANK_IN_TRAINING = 20
FIRST_CELLS = 20


def usable_pieces(recipe: TableRecipe, pieces: Iterable[Table]) -> Iterator[Table]:
    """A file's pieces, held back until each needed column has shown a value, so that no verdict precedes the error.

    Rows that a program passes in are scored whatever they lack, each as it would be on its own. So are those of a
    model that bears blanks, which calls a row unreadable if it lacks too much.
    """
    if recipe.bears_blanks:
        yield from pieces
        return
    waiting: list[Table] = []
    empty = None
    for piece in pieces:
        if piece.sources == (IN_MEMORY,) or empty == []:
            yield piece
            continue
        empty = _empty_columns(recipe, recipe.completed(piece), _needed(recipe) if empty is None else empty)
        waiting.append(piece)
        if not empty:
            yield from waiting
            waiting = []
    n_rows = sum(map(len, waiting))
    blank = recipe.columns.blank
    names = [
        recipe.names[f] for f in empty or () if n_rows >= (LEAST_ROWS_IF_BLANK_IN_TRAINING if blank[f] else LEAST_ROWS)
    ]
    if names:
        order = "" if waiting[0].has_header else ", or check the columns' order"
        raise StockadeError(
            f"{waiting[0].sources[0]} has no usable value in the column {quote_some(names)}, which the model needs; "
            f"fill it in{order}."
        )
    yield from waiting


def _needed(recipe: TableRecipe) -> list[int]:
    """The features that most training rows had."""
    shares = recipe.blank_shares if len(recipe.blank_shares) else np.zeros(len(recipe.names))
    return np.flatnonzero(shares[: len(recipe.names)] < 0.5).tolist()


def _empty_columns(recipe: TableRecipe, table: Table, features: list[int]) -> list[int]:
    positions = recipe.locate(table)
    numeric = set(recipe.coding.numeric.tolist())

    def is_empty(feature: int, n_cells: int) -> bool:
        cells = table.cells[positions[feature]][:n_cells]
        if feature in numeric:
            return bool(np.isnan(numbers(cells).values).all())
        return BLANK.issuperset(Words.of(cells).texts)

    return [feature for feature in features if is_empty(feature, FIRST_CELLS) and is_empty(feature, len(table))]
