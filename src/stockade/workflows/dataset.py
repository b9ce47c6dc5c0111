"""Labelled rows, as the commands read them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.files import PathLike
from stockade.core.hashing import hash_rows, mix
from stockade.core.splits import hold_out
from stockade.features.suspects import looks_like_identifier
from stockade.features.table_fitting import is_numeric
from stockade.features.table_recipe import checked_numbers
from stockade.models.detector import Detector
from stockade.readers.labels import Labels
from stockade.readers.table import Table
from stockade.readers.tables import read_tables

MIN_ROWS_PER_CLASS = 5  # one for each fold


@dataclass(frozen=True)
class TableOptions:
    """The command line's words about a table."""

    label: str | None = None
    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    ignore: Sequence[str] = ()
    header: bool | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    table: Table
    malicious: Array
    labels: Labels
    unused: tuple[int, ...]  # the label's position, then those of ignored columns
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.malicious)

    def take(self, rows: Array) -> "Dataset":
        return replace(self, table=self.table.take(rows), malicious=self.malicious[rows])

    def fingerprints(self) -> Array:
        """Equal for rows with equal features, whatever their identifiers."""
        prints = np.zeros(len(self), np.uint64)
        for position in sorted(set(range(len(self.table.names))) - set(self.unused)):
            if is_numeric(self.table, position):
                cells = checked_numbers(self.table, position, None)
            else:
                words = self.table.words(position)
                cells = np.argsort(np.argsort(np.array(words.texts, object)))[words.codes]
            prints = mix(prints) + hash_rows(cells[:, None])
        return prints

    def split(self, share: float, seed: int, fingerprints: Array) -> tuple["Dataset", "Dataset"]:
        """Training and held-out rows. Equal rows stay together, unless a class has too few distinct ones."""
        held = hold_out(fingerprints, self.malicious, share, seed)
        if any(
            not (held & side).any() or (~held & side).sum() < MIN_ROWS_PER_CLASS
            for side in (self.malicious, ~self.malicious)
        ):
            held = hold_out(np.arange(len(self), dtype=np.uint64), self.malicious, share, seed)
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def hold_out(self, share: float, seed: int) -> tuple["Dataset", "Dataset | None"]:
        """As `split`, with nothing held out if `share` is 0."""
        if not share:
            return self, None
        if share >= 1:
            raise StockadeError("--holdout leaves no rows to train on; give a smaller share.")
        least = max(math.ceil(1 / share - 1e-9), math.floor((MIN_ROWS_PER_CLASS - 1) / (1 - share) + 1e-9) + 1)
        self.require_rows(least, "five folds and held-out rows")
        return self.split(share, seed, self.fingerprints())

    def describe(self) -> str:
        labels, count = self.labels, int(self.malicious.sum())
        return (
            f"Read {len(self):,} rows. In column {labels.column!r}, malicious is {quote_some(labels.malicious)} "
            f"({count:,} rows) and benign is {quote_some(labels.benign)} ({len(self) - count:,})."
        )

    def require_rows(self, least: int, purpose: str) -> None:
        for name, count in (("malicious", self.malicious.sum()), ("benign", (~self.malicious).sum())):
            if count < least:
                raise StockadeError(f"Too few {name} rows for {purpose}: {count}, where {least} are needed; add more.")


def training_data(table: Table, options: TableOptions) -> Dataset:
    """Find the label, and set aside the ignored columns and any identifiers."""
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
    recipe.locate(table)
    unnamed = not table.has_header and len(table.names) > len(recipe.fill) and recipe.unused
    position = table.find(options.label or (str(recipe.unused[0]) if unnamed else known.column), "the label")
    words, name = table.words(position), table.names[position]
    if position in recipe.locate(table):
        raise StockadeError(f"Column {name!r} is one of the model's features; name the label column with --label.")
    chosen = options.positive or options.negative
    labels = (
        Labels.choose(name, words, options.positive, options.negative, both=False) if chosen else known.extended(words)
    )
    return _labelled(table, position, replace(labels, column=name))


def _labelled(table: Table, position: int, labels: Labels) -> Dataset:
    classes = labels.classes(table.words(position))
    data, unlabelled = Dataset(table, classes > 0, labels, (position,)), np.flatnonzero(classes < 0)
    if not len(unlabelled):
        return data
    data.notes.append(
        f"Rows without a label are left out: {len(unlabelled):,}, the first at {table.place(unlabelled[0])}"
    )
    return data.take(np.flatnonzero(classes >= 0))
