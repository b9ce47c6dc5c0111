"""Labelled rows, as the commands read them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.files import PathLike
from stockade.core.hashing import hash_rows, mix
from stockade.kinds.detector import Detector
from stockade.kinds.table.fitting import is_numeric
from stockade.kinds.table.reading.labels import Labels
from stockade.kinds.table.reading.table import Table
from stockade.kinds.table.reading.tables import read_tables
from stockade.kinds.table.recipe import checked_numbers
from stockade.kinds.table.suspects import looks_like_identifier
from stockade.workflows.examples import Examples


@dataclass(frozen=True)
class TableOptions:
    """The command line's words about a table."""

    label: str | None = None
    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    ignore: Sequence[str] = ()
    header: bool | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(Examples):
    table: Table
    labels: Labels
    unused: tuple[int, ...]  # the label's position, then those of ignored columns
    recipe: str = "table"  # or the extractor that made the table from documents
    groups: Array | None = None  # marks copies, where the features alone cannot

    def take(self, rows: Array) -> "Dataset":
        groups = None if self.groups is None else self.groups[rows]
        return replace(super().take(rows), table=self.table.take(rows), groups=groups)

    def fingerprints(self) -> Array:
        """Equal for rows with equal features, whatever their identifiers."""
        if self.groups is not None:
            return self.groups
        prints = np.zeros(len(self), np.uint64)
        for position in sorted(set(range(len(self.table.names))) - set(self.unused)):
            if is_numeric(self.table, position):
                cells = checked_numbers(self.table, position, None)
            else:
                words = self.table.words(position)
                cells = np.argsort(np.argsort(np.array(words.texts, object)))[words.codes]
            prints = mix(prints) + hash_rows(cells[:, None])
        return prints

    def describe(self) -> str:
        if self.recipe != "table":
            return super().describe()
        labels, count = self.labels, int(self.malicious.sum())
        return (
            f"Read {len(self):,} rows. In column {labels.column!r}, malicious is {quote_some(labels.malicious)} "
            f"({count:,} rows) and benign is {quote_some(labels.benign)} ({len(self) - count:,})."
        )


def training_data(table: Table, options: TableOptions) -> Dataset:
    """Find the label, and set aside the ignored columns and any identifiers."""
    if table.omits_zeros:
        options = replace(options, label="label")
    if options.label is None:
        raise StockadeError("Name the label column with --label, by name or by position (-1 is the last).")
    position = table.find(options.label, "the label")
    labels = Labels.choose(table.names[position], table.words(position), options.positive, options.negative)
    data = _labelled(table, position, labels)
    unused = dict.fromkeys([position, *(table.find(column, "--ignore") for column in options.ignore)])
    for other, name in enumerate(table.names):
        if other not in unused and looks_like_identifier(data.table, other):
            unused[other] = None
            data.notes.append(f"Column {name!r} looks like an identifier, so it is not learned from.")
    return replace(data, unused=tuple(unused))


def read_training_data(paths: Sequence[PathLike], options: TableOptions) -> Dataset:
    return training_data(read_tables(paths, options.header, [options.label or ""]), options)


def read_test_data(paths: Sequence[PathLike], options: TableOptions, detector: Detector) -> Dataset:
    """Rows to test a trained detector on. What the options leave out is taken from its training."""
    known, recipe = detector.labels, detector.recipe
    table = read_tables(paths, options.header, [options.label or known.column, *recipe.columns.names])
    table = table.covering(recipe.columns.names)
    options = replace(options, label="label") if table.omits_zeros else options
    features = recipe.locate(table)
    unnamed = not table.has_header and len(table.names) > len(recipe.fill) and recipe.unused
    position = table.find(options.label or (str(recipe.unused[0]) if unnamed else known.column), "the label")
    words, name = table.words(position), table.names[position]
    if position in features:
        raise StockadeError(f"Column {name!r} is one of the model's features; name the label column with --label.")
    chosen = options.positive or options.negative
    labels = (
        Labels.choose(name, words, options.positive, options.negative, both=False) if chosen else known.extended(words)
    )
    return _labelled(table, position, replace(labels, column=name))


def _labelled(table: Table, position: int, labels: Labels) -> Dataset:
    classes = labels.classes(table.words(position))
    data, unlabelled = (
        Dataset(table=table, malicious=classes > 0, labels=labels, unused=(position,)),
        np.flatnonzero(classes < 0),
    )
    if not len(unlabelled):
        return data
    data.notes.append(
        f"Rows without a label are left out: {len(unlabelled):,}, the first at {table.place(unlabelled[0])}"
    )
    return data.take(np.flatnonzero(classes >= 0))
