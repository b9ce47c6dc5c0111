"""Telling the tables among a scan's inputs from the messages and PDFs."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from stockade.core.errors import StockadeError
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
from stockade.formats.table.files.arrow import is_parquet_folder
from stockade.formats.table.objects import is_table
from stockade.formats.table.reading import stream_table
from stockade.kinds.table.recipe import TableRecipe

_TABLE_ENDINGS = frozenset(".csv .tsv .json .jsonl .ndjson .parquet .xlsx .xls .ods .arff .svm .libsvm".split())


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
        return bool(is_named_as_table) and not any(opens_as_pdf(own.content) for own in read_documents(item))
    return True
