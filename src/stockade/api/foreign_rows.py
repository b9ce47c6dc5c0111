"""Labelled rows for a model that Stockade did not train, read by the same rules as for its own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.notes import audience
from stockade.detector.given_labels import find_label
from stockade.detector.sources import TABLE_OPTIONS, Sources, as_tables, as_texts
from stockade.foreign.column_types import takes_categories
from stockade.foreign.reading import ModelReading
from stockade.foreign.text_models import reads_text
from stockade.foreign.unwrapped import UnwrappedModel
from stockade.foreign.verdict_rule import classes_of_scores
from stockade.formats.table.cells import BLANK, Words
from stockade.formats.table.frames import is_dataframe
from stockade.formats.table.labels import MALICIOUS_WORDS, Labels, fold_label, malicious_position
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import Table

_READING_OPTIONS = ("label", "ignore", "header", "malicious", "benign")


@dataclass(frozen=True, eq=False)
class ForeignRows:
    """X as the model takes it, and y in the model's own classes."""

    X: Any
    y: Array
    pos_label: object  # None leaves it to the model
    labels: Array  # each row's label as the user wrote it
    table: Table | None = None  # the whole table, where the rows came from files or hold their own labels
    used: Sequence[int] = ()  # the positions there of the columns of X

    def sample_if_large(self) -> Array | None:
        """The positions of a sample with both classes. None if X is small enough to be read whole."""
        is_dense = isinstance(self.X, np.ndarray) and self.X.ndim == 2
        if not (is_dense or is_dataframe(self.X) or isinstance(self.X, Table)):
            return None
        table = Table.from_python(self.X)
        return table.sample_rows(self.y == self.y[0]) if table.is_large and len(table) == len(self.y) else None

    def take(self, rows: Array) -> "ForeignRows":
        X = self.X[rows] if isinstance(self.X, np.ndarray) else Table.from_python(self.X).take(rows)
        table = self.table.take(rows) if self.table else None
        return replace(self, X=X, y=self.y[rows], labels=self.labels[rows], table=table)


def read_foreign_rows(model: UnwrappedModel, options: Mapping[str, Any], has_text: bool = False) -> ForeignRows:
    """Read the rows that the keywords of `audit` or `harden` name.

    X goes to the model as it is, unless it is in files or holds its own labels.
    """
    X = options["X"]
    if _names_files(X, options["y"]) or any(options.get(name) is not None for name in _READING_OPTIONS):
        sources = Sources.of({**options, "tables": as_tables(X), "text": None})
        rows = _rows_of_tables(model, sources, has_text or reads_text(model.model))
    else:
        positive, negative = (as_texts(options[side]) for side in ("positive", "negative"))
        rows = _rows_as_given(model, X, options["y"], positive, negative)
    return _facing_the_model(model, rows)


def _names_files(X: object, y: Any) -> bool:
    """Whether X is paths. Strings are texts, unless the first names a file and y has no label for each."""
    if not isinstance(X, list | tuple) or not X:
        return isinstance(X, str | os.PathLike)
    has_label_for_each = y is not None and np.size(np.asarray(y)) == len(X)
    return isinstance(X[0], str | os.PathLike) and os.path.isfile(X[0]) and not has_label_for_each  # noqa: PTH113


def _rows_as_given(
    model: UnwrappedModel, X: object, y: object, positive: Sequence[str], negative: Sequence[str]
) -> ForeignRows:
    """X and y from Python. Where the labels do not say which is malicious, it is the model's second class."""
    if X is None or y is None:
        raise StockadeError("Give rows as X with their labels as y, or a table with label=.")
    labels = np.ravel(np.asarray(y))
    words = Table.from_python({"y": labels}).words(0)
    try:
        classes = _in_model_classes(model, "y", words, positive, negative)
    except StockadeError:
        if positive or negative or model.knows_no_labels:
            raise
        return ForeignRows(X, labels, None, labels)
    if not classes.labelled.all():
        raise StockadeError(f"y has no usable label at position {classes.labelled.argmin()}; give one for each row.")
    if model.classes is None and not model.bare:  # it predicts labels like those of y, and lists none
        malicious = labels[classes.y == classes.malicious]
        return ForeignRows(X, labels, malicious[0] if len(malicious) else None, labels)
    return ForeignRows(X, classes.y, classes.malicious, labels)


def _rows_of_tables(model: UnwrappedModel, sources: Sources, has_text: bool) -> ForeignRows:
    """Files, or a table that holds its own labels. For a model of categories or text, cells stay as written."""
    sources.honour_only(*TABLE_OPTIONS, "y", reading="another library's model")
    if sources.y is not None and sources.label is not None:
        raise StockadeError("Give the labels as y or name their column with label, not both.")
    names = model.names or ()
    verbatim = (lambda outline: range(len(outline.names))) if has_text or takes_categories(model) else None
    table = read_tables(sources.tables, sources.header, [sources.label or "", *names], verbatim).covering(names)
    if table.omits_zeros and not names and model.width:
        table = _with_every_index(table, model.width)
    unused = [table.find(column, "--ignore") for column in sources.ignore]
    used = [position for position in range(len(table.names)) if position not in unused]
    if sources.y is not None:
        rows = _rows_as_given(model, table.select(used), sources.y, sources.positive, sources.negative)
        return replace(rows, table=table, used=used)

    position = find_label(table, sources.label)
    words = table.words(position)
    classes = _in_model_classes(model, table.names[position], words, sources.positive, sources.negative)
    kept = np.flatnonzero(classes.labelled)
    if len(kept) < len(table):
        first = table.place(int(classes.labelled.argmin()))
        audience().notes([f"Rows without a label are left out: {len(table) - len(kept):,}, the first at {first}"])
        table = table.take(kept)
    used = [other for other in used if other != position]
    labels = words.mapped(words.texts)[kept]
    return ForeignRows(table.select(used), classes.y[kept], classes.malicious, labels, table, used)


def _with_every_index(table: Table, width: int) -> Table:
    """A LIBSVM file with a column for each of a model's features, in order. Its indices may start at 0 or at 1."""
    indices = [int(name[1:]) for name in table.names[1:]]
    first = 0 if 0 in indices else 1
    if max(indices) >= first + width or not (first == 0 or width in indices):
        raise StockadeError(
            f"The indices in {table.sources[0]} run from {min(indices)} to {max(indices)}, which does not show how "
            f"they match the model's {width} columns; load the file in Python, and pass the matrix."
        )
    names = [table.names[0], *(f"f{index}" for index in range(first, first + width))]
    table = table.covering(names)
    return table.select([table.find(name, "the model") for name in names])


def _facing_the_model(model: UnwrappedModel, rows: ForeignRows) -> ForeignRows:
    """The rows with their classes swapped, if a booster's high scores turn out to mean benign.

    A booster forgets its labels. One fitted on words scores the later of them, which may well be "normal". If the
    words are in that order and the benign rows score higher, its low scores are taken for malicious.
    """
    if not (model.is_booster and model.knows_no_labels):
        return rows
    malicious = set(map(str, rows.labels[rows.y == rows.pos_label]))
    benign = set(map(str, rows.labels[rows.y != rows.pos_label]))
    if len(malicious) != 1 or len(benign) != 1 or min(malicious) > min(benign):
        return rows
    sample = rows.sample_if_large()
    tried = rows if sample is None else rows.take(sample)
    if not ModelReading.of(model, tried.X, tried.y, tried.pos_label).has_reversed_scores:
        return rows
    audience().notes([f"The model's scores rise for {min(benign)!r}, so low ones count as malicious."])
    return replace(rows, y=(rows.y != rows.pos_label).astype(int), pos_label=0)


class _ModelClasses(NamedTuple):
    """The rows' labels, as the model would say them."""

    y: Array  # where `labelled`
    labelled: Array
    malicious: object


def _in_model_classes(
    model: UnwrappedModel, column: str, words: Words, positive: Sequence[str], negative: Sequence[str]
) -> _ModelClasses:
    """Turn labels into the model's two classes. Those that it knows stay; others, such as attacks, are sorted."""
    present = {fold_label(text) for text in words.texts} - BLANK - {"nan"}
    classes = model.classes
    if classes is None:
        classes = classes_of_scores("-1" in present and present <= {"-1", "1"})
    if len(classes) != 2:
        raise StockadeError(f"The audit needs two classes, but there are {quote_some(classes)}; use a binary model.")
    names = list(map(fold_label, classes.tolist()))
    trained_against = getattr(model.final.model, "malicious_class_", None)
    if present <= set(names):
        if not (positive or negative) and trained_against is not None:
            positive = [str(trained_against)]
        labels = Labels.choose(column, Words(names, np.arange(2)), positive, negative)
        malicious = names.index(labels.malicious[0])
    else:
        if not (positive or negative) and present <= MALICIOUS_WORDS:
            positive = sorted(present)
        labels = Labels.choose(column, words, positive, negative, both=False)
        malicious = malicious_position(classes, trained_against)
    sides = labels.classes(words)
    y = classes[np.where(sides > 0, malicious, 1 - malicious)]
    return _ModelClasses(y, sides >= 0, classes.tolist()[malicious])
