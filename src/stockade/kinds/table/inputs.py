"""Telling the tables among a scan's inputs from the messages and PDFs, and refusing those that are of no use."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from stockade.core.errors import StockadeError, quote_some
from stockade.detector.sources import as_tables
from stockade.formats.documents.finding import (
    ONE_DOCUMENT_ENDINGS,
    is_documents,
    path_of,
    read_documents,
    require_paths,
)
from stockade.formats.documents.takeout import split_labels
from stockade.formats.sniffing import is_delivered_mail, is_pdf, opens_as_pdf
from stockade.formats.streams import peek
from stockade.formats.table.cells import BLANK, Words, numbers
from stockade.formats.table.files.arrow import is_parquet_folder
from stockade.formats.table.objects import is_table
from stockade.formats.table.reading import stream_table
from stockade.formats.table.table import IN_MEMORY, Table
from stockade.kinds.table.recipe import TableRecipe

_TABLE_ENDINGS = frozenset(".csv .tsv .json .jsonl .ndjson .parquet .xlsx .xls .ods .arff .svm .libsvm".split())

# Fewer rows may all be blank by chance.
LEAST_ROWS = 3
LEAST_ROWS_IF_BLANK_IN_TRAINING = 20
FIRST_CELLS = 20


def separate_inputs(inputs: Iterable[object]) -> Iterator[object]:
    """A list of paths, documents or dataframes is several inputs. A list of rows is one table."""
    for given in inputs:
        items = given if isinstance(given, Iterator) else as_tables(given)
        for item in items:
            require_paths([item])
            yield item


def holds_rows(item: object) -> bool:
    """Whether one input is a table, in memory or in a file."""
    if is_table(item) or not is_documents(item):  # the first is the quicker test
        return True
    path = path_of(item)
    if path is not None and Path(path).is_dir():
        return is_parquet_folder(path)
    if path is None or path.lower().endswith(ONE_DOCUMENT_ENDINGS) or split_labels(path)[1]:
        return False
    head = peek(path)
    return not (is_delivered_mail(head) or is_pdf(head))


def holds_rows_for(recipe: TableRecipe, header: bool | None, item: object) -> bool:
    """As `holds_rows`, for a model that reads documents too: a stray file is then unreadable, and stops no scan."""
    try:
        if not holds_rows(item):
            return False
        if is_documents(item) and Path(str(item)).is_file():  # a pipe cannot be tried first
            for piece in islice(stream_table(item, header, recipe.columns.names), 1):
                recipe.values(piece)
    except (StockadeError, OSError):
        is_named_as_table = _TABLE_ENDINGS.intersection(Path(str(item).lower()).suffixes[-2:])
        return bool(is_named_as_table) and not any(opens_as_pdf(document.content) for document in read_documents(item))
    return True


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
