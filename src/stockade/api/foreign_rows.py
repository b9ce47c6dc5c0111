"""Labelled rows for a model that Stockade did not train, read by the same rules as for its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.notes import audience
from stockade.detector.sources import Sources, paths_among
from stockade.foreign.base import Booster
from stockade.foreign.target import estimator_target, has_reversed_scores
from stockade.foreign.verdict_rule import UnwrappedModel
from stockade.formats.table.cells import BLANK, Words
from stockade.formats.table.columns import as_text
from stockade.formats.table.label_words import MALICIOUS_WORDS
from stockade.formats.table.labels import Labels, fold_label
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import Table
from stockade.kinds.table.examples import TABLE_OPTIONS
from stockade.kinds.table.fitting import is_numeric


@dataclass(frozen=True, eq=False)
class ForeignRows:
    """X as the model takes it, and y in the model's own classes."""

    X: Any
    y: Array
    pos_label: object  # None leaves it to the model
    labels: Array  # each row's label as the user wrote it
    table: Table | None = None  # the whole table, where the rows came from files or hold their own labels
    used: Sequence[int] = ()  # the positions there of the columns of X


def rows_as_given(
    opened: UnwrappedModel, X: object, y: object, positive: Sequence[str], negative: Sequence[str]
) -> ForeignRows:
    """X and y from Python. Where the labels do not say which is malicious, it is the model's second class."""
    if X is None or y is None:
        raise StockadeError("Give rows as X with their labels as y, or a table with label=.")
    labels = np.ravel(np.asarray(y))
    words = Table.from_python({"y": labels}).words(0)
    try:
        classes = _model_classes(opened, "y", words, positive, negative)
    except StockadeError:
        if positive or negative or (opened.bare and opened.classes is None):
            raise
        return ForeignRows(X, labels, None, labels)
    if not classes.labelled.all():
        raise StockadeError(f"y has no usable label at position {classes.labelled.argmin()}; give one for each row.")
    if opened.classes is None and not opened.bare:  # it predicts labels like those of y, and lists none
        malicious = labels[classes.y == classes.malicious]
        return ForeignRows(X, labels, malicious[0] if len(malicious) else None, labels)
    return ForeignRows(X, classes.y, classes.malicious, labels)


def rows_of_tables(opened: UnwrappedModel, sources: Sources, texts: Sequence[str | int]) -> ForeignRows:
    """Files, or a table that holds its own labels. The columns `texts` stay text whatever they look like."""
    sources.honour_only(*TABLE_OPTIONS, "y", reading="another library's model")
    if sources.y is not None and sources.label is not None:
        raise StockadeError("Give the labels as y or name their column with label, not both.")
    table = read_tables(sources.tables, sources.header, [sources.label or "", *(opened.names or ())])
    table = table.covering(opened.names or ())
    unused = [table.find(column, "--ignore") for column in sources.ignore]
    used = [position for position in range(len(table.names)) if position not in unused]
    label = "label" if table.omits_zeros else sources.label
    if sources.y is not None:
        X = _features(table, sources.tables, used, texts)
        return replace(rows_as_given(opened, X, sources.y, sources.positive, sources.negative), table=table, used=used)
    if label is None:
        raise StockadeError("Name the label column with --label, by name or by position (-1 is the last).")
    position = table.find(label, "the label")
    words = table.words(position)
    classes = _model_classes(opened, table.names[position], words, sources.positive, sources.negative)
    kept = np.flatnonzero(classes.labelled)
    if len(kept) < len(table):
        first = table.place(int(classes.labelled.argmin()))
        audience().notes([f"Rows without a label are left out: {len(table) - len(kept):,}, the first at {first}"])
        table = table.take(kept)
    used = [other for other in used if other != position]
    X = _features(table, sources.tables, used, texts)
    return ForeignRows(X, classes.y[kept], classes.malicious, words.mapped(words.texts)[kept], table, used)


def facing_the_model(opened: UnwrappedModel, rows: ForeignRows) -> ForeignRows:
    """A booster forgets its labels. One fitted on words scores the later of them, which may well be "normal".

    If the words are in that order and the benign rows score higher, its low scores are taken for malicious.
    """
    if not (isinstance(opened.final, Booster) and opened.bare and opened.classes is None):
        return rows
    malicious = set(map(str, rows.labels[rows.y == rows.pos_label]))
    benign = set(map(str, rows.labels[rows.y != rows.pos_label]))
    if len(malicious) != 1 or len(benign) != 1 or min(malicious) > min(benign):
        return rows
    if not has_reversed_scores(estimator_target(opened, rows.X, rows.y, None, rows.pos_label)):
        return rows
    audience().notes([f"The model's scores rise for {min(benign)!r}, so low ones count as malicious."])
    return replace(rows, y=(rows.y != rows.pos_label).astype(int), pos_label=0)


def _features(table: Table, given: Sequence[Any], used: Sequence[int], texts: Sequence[str | int]) -> Any:
    """A pandas frame keeps its types, which a booster may need. Other tables become NumPy columns."""
    is_one_frame = len(given) == 1 and not paths_among(given) and type(given[0]).__module__.startswith("pandas")
    if is_one_frame and given[0].shape[1] == len(table.names):
        return given[0].iloc[table.row - 1, used]
    worded = {table.position(column) for column in map(str, texts)}
    columns = {table.names[position]: _cells(table, position, position in worded) for position in used}
    if table.has_header or any(cells.dtype == object for cells in columns.values()):
        return columns
    return np.column_stack(list(columns.values()))


def _cells(table: Table, position: int, is_text: bool) -> Array:
    if not is_text and is_numeric(table, position):
        return table.numbers(position).values
    cells = np.array(as_text(table.cells[position]).to_pylist(), object)
    if is_text:
        return np.array([cell or "" for cell in cells], object)
    words = table.words(position)
    cells[words.mapped([text in BLANK for text in words.texts])] = None
    return cells


@dataclass(frozen=True, eq=False)
class _Classes:
    y: Array  # in the model's classes, where `labelled`
    labelled: Array
    malicious: object


def _model_classes(
    opened: UnwrappedModel, column: str, words: Words, positive: Sequence[str], negative: Sequence[str]
) -> _Classes:
    """Labels that are the model's own classes stay so. Others, such as the names of attacks, are sorted into two."""
    present = {fold_label(text) for text in words.texts} - BLANK - {"nan"}
    classes = opened.classes
    if classes is None:
        classes = np.array([-1, 1] if "-1" in present and present <= {"-1", "1"} else [0, 1])
    if len(classes) != 2:
        raise StockadeError(f"The audit needs two classes, but there are {quote_some(classes)}; use a binary model.")
    names = [fold_label(own) for own in classes.tolist()]
    trained_against = getattr(opened.final.model, "pos_label", None)
    if present <= set(names):
        if not (positive or negative) and trained_against is not None:
            positive = [str(trained_against)]
        labels = Labels.choose(column, Words(names, np.arange(2)), positive, negative)
        malicious = names.index(labels.malicious[0])
    else:
        if not (positive or negative) and present <= MALICIOUS_WORDS:
            positive = sorted(present)
        labels = Labels.choose(column, words, positive, negative, both=False)
        malicious = _malicious_among(names)
    sides = labels.classes(words)
    return _Classes(classes[np.where(sides > 0, malicious, 1 - malicious)], sides >= 0, classes.tolist()[malicious])


def _malicious_among(names: list[str]) -> int:
    """The position of the malicious one among a model's two classes: the second, unless their names say otherwise."""
    try:
        return names.index(Labels.choose("classes", Words(names, np.arange(2))).malicious[0])
    except StockadeError:
        return 1
