"""Labelled rows, as the commands read them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stockade.core.arrays import Array, Matrix, dense, row_blocks, rows_of
from stockade.core.errors import StockadeError, quote_some
from stockade.core.hashing import hash_rows, mix
from stockade.core.progress import counting
from stockade.core.splits import hold_out_after, joined_keys
from stockade.core.threats.model import ThreatModel
from stockade.detector.examples import Examples
from stockade.detector.given_labels import find_label, given_classes, labels_for_test
from stockade.detector.kind import Kind, RowFormat
from stockade.detector.sources import TABLE_OPTIONS, Sources
from stockade.detector.training import Training
from stockade.formats.table.dates import dates_in
from stockade.formats.table.delimited.reader import Verbatim
from stockade.formats.table.labels import Labels
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import Table
from stockade.kinds.table.inputs import usable_pieces
from stockade.kinds.table.recipe import TableRecipe
from stockade.kinds.table.roles import find_roles, group_keys, row_weights, word_keys
from stockade.kinds.table.text_columns import TextColumn

TRAINING_OPTIONS = ("text", "date", "group", "weight")


@dataclass(frozen=True, eq=False, kw_only=True)
class TableExamples(Examples):
    """Rows of a user's table, or the features of documents laid out as one."""

    table: Table
    labels: Labels
    unused: tuple[int, ...]  # the label's position, then those of ignored columns
    unit: str = "row"
    from_documents: bool = False
    copies: Array | None = None  # equal for copies, where the features alone cannot tell
    documents: Array | None = None  # the bytes of the malicious ones, if their kind's audit edits them
    texts: tuple[TextColumn, ...] = ()  # these are among the unused, because they are not learned as cells
    date_columns: tuple[int, ...] = ()  # likewise
    weight_column: str | None = None  # the names of the columns that gave `weights` and `groups`
    group_column: str | None = None

    def take(self, rows: Array) -> Self:
        return replace(
            super().take(rows),
            table=self.table.take(rows),
            copies=rows_of(self.copies, rows),
            documents=rows_of(self.documents, rows),
        )

    def place(self, index: int) -> str:
        return self.table.place(index)

    @property
    def used(self) -> list[int]:
        """The positions of the columns to learn from, other than texts."""
        return sorted(set(range(len(self.table.names))) - set(self.unused))

    def label_options(self) -> dict[str, object]:
        if self.from_documents or not self.unused:
            return {}
        position = self.unused[0]
        words = self.table.words(position)
        positive, negative = (
            [words.texts[code] for code in np.unique(words.codes[side])] for side in (self.malicious, ~self.malicious)
        )
        label = self.table.names[position] if self.table.has_header else position
        return {"label": label, "positive": positive, "negative": negative, "pos_label": None}

    def fingerprints(self) -> Array:
        """Equal for rows with equal features, whatever their identifiers."""
        if self.copies is not None:
            return self.copies
        prints = np.zeros(len(self), np.uint64)
        for position in counting("Finding equal rows", self.used):
            if self.table.is_numeric(position):
                cells = self.table.numbers(position).values
            else:
                words = self.table.words(position)
                cells = np.argsort(np.argsort(np.array(words.texts, object)))[words.codes]
            prints = mix(prints) + hash_rows(cells[:, None])
        for text in self.texts:
            prints = mix(prints) + word_keys(self.table.words(text.position))
        return prints

    def encoded_by(self, recipe: TableRecipe) -> Matrix:
        return recipe.encode_samples(self.table)

    def feature_table(self, words: int | None) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        refuse_words(words)
        if self.from_documents:
            columns = [self.table.cells[position].to_pylist() for position in self.used]
            return [self.table.names[position] for position in self.used], zip(*columns, strict=True)
        encoded = self.kind.fit_encoding(self, Training(), ThreatModel(), RowFormat())
        blocks = (dense(encoded.X[block]).round(6) for block in row_blocks(*encoded.X.shape))
        return encoded.recipe.encoded_names, (row for block in blocks for row in block.tolist())

    def latest(self, share: float, keys: Array) -> Array:
        """The rows from one moment on; or the latest of each class, if that would leave out most of one."""
        if self.from_documents:
            return super().latest(share, keys)
        dates = self._dates()
        held = hold_out_after(keys, dates, share)
        if self._leaves_enough(held) and all(
            held[side].mean() > share / 4 for side in (self.malicious, ~self.malicious)
        ):
            return held
        self.notes.append("No one date leaves enough of both classes on each side, so each class is cut at its own.")
        return Examples.latest(replace(self, dates=dates), share, keys)

    def _dates(self) -> Array:
        names = [self.table.names[position] for position in self.date_columns]
        if len(names) != 1:
            found = f"; {quote_some(names)} hold dates" if names else ""
            raise StockadeError(f"A split by date needs one column of dates{found}. Name it with --date.")
        dates = dates_in(self.table, self.date_columns[0])
        undated = np.flatnonzero(np.isnan(dates))
        if 2 * len(undated) > len(dates):
            raise StockadeError(f"Column {names[0]!r} holds few dates; check --date, or write them as 2026-01-31.")
        if np.nanmin(dates) == np.nanmax(dates):
            raise StockadeError(f"Column {names[0]!r} holds one date only; use --split random.")
        if len(undated):
            self.notes.append(
                f"Rows without a date count as the oldest: {len(undated):,}, the first at {self.place(undated[0])}"
            )
        return dates

    def describe(self) -> str:
        if self.from_documents:
            return super().describe()
        labels = self.labels
        count = int(self.malicious.sum())
        return (
            f"Read {len(self):,} rows. In column {labels.column!r}, malicious is {quote_some(labels.malicious)} "
            f"({count:,} rows) and benign is {quote_some(labels.benign)} ({len(self) - count:,})."
        )


def refuse_words(words: int | None) -> None:
    if words is not None:
        raise StockadeError("--words is for mail; leave it out, or give --malicious and --benign mailboxes.")


def read_training_rows(kind: Kind, sources: Sources, verbatim: Verbatim | None = None) -> TableExamples:
    sources.honour_only(*TABLE_OPTIONS, *TRAINING_OPTIONS, reading="tables")
    return training_rows(kind, read_tables(sources.tables, sources.header, [sources.label or ""], verbatim), sources)


def training_rows(kind: Kind, table: Table, sources: Sources, labels: Labels | None = None) -> TableExamples:
    """Find the label, and the part that each other column plays. The `labels` are by default those of this table."""
    position = find_label(table, sources.label)
    labels = labels or Labels.choose(table.names[position], table.words(position), sources.positive, sources.negative)
    examples = _labelled(kind, table, position, labels)
    roles = find_roles(examples.table, position, sources, examples.notes)
    examples = replace(examples, unused=roles.unused, texts=roles.texts, date_columns=roles.dates)
    return weighted_and_grouped(examples, sources.weight, sources.group)


def weighted_and_grouped(examples: TableExamples, weight: str | None, group: str | None) -> TableExamples:
    """Give the rows the weights and the groups in these columns, and leave out those that weigh nothing."""
    names = examples.table.names
    if weight is not None:
        position = examples.table.find(weight, "--weight")
        weights = row_weights(examples.table, position)
        examples = replace(examples, weights=weights, weight_column=names[position]).take(np.flatnonzero(weights))
    if group is not None:
        position = examples.table.find(group, "--group")
        fingerprints = examples.fingerprints()
        groups = joined_keys(group_keys(examples.table, position, fingerprints), fingerprints)
        examples = replace(examples, groups=groups, group_column=names[position])
    return examples


def read_test_rows(kind: Kind, sources: Sources, recipe: TableRecipe) -> TableExamples:
    """Rows to test a trained detector on. What the options leave out is taken from its training."""
    sources.honour_only(*TABLE_OPTIONS, "y", reading="tables")
    known = recipe.labels
    table = read_tables(sources.tables, sources.header, [sources.label or known.column, *recipe.names], recipe.verbatim)
    [table] = usable_pieces(recipe, [recipe.completed(table)])
    features = recipe.locate(table)
    for column in sources.ignore:
        if table.find(column, "--ignore") in features:
            raise StockadeError(f"The model needs column {column!r}, so it cannot be ignored; train without it.")
    if sources.y is not None:
        malicious = given_classes(sources, known, len(table))
        return TableExamples(
            kind=kind, table=table, malicious=malicious, labels=known, unused=(), notes=list(table.notes)
        )
    position = table.find(_label_column(table, sources, recipe), "the label")
    name = table.names[position]
    if position in features:
        raise StockadeError(f"Column {name!r} is one of the model's features; name the label column with --label.")
    labels = labels_for_test(table, position, sources, known)
    return _labelled(kind, table, position, replace(labels, column=name))


def _label_column(table: Table, sources: Sources, recipe: TableRecipe) -> str:
    if table.omits_zeros:
        return "label"
    if sources.label:
        return sources.label
    stands_where_it_stood = not table.has_header and len(table.names) > len(recipe.names) and recipe.unused
    return str(recipe.unused[0]) if stands_where_it_stood else recipe.labels.column


def _labelled(kind: Kind, table: Table, position: int, labels: Labels) -> TableExamples:
    classes = labels.classes(table.words(position))
    examples = TableExamples(kind=kind, table=table, malicious=classes > 0, labels=labels, unused=(position,))
    examples.notes.extend(table.notes)
    unlabelled = np.flatnonzero(classes < 0)
    if not len(unlabelled):
        return examples
    examples.notes.append(
        f"Rows without a label are left out: {len(unlabelled):,}, the first at {table.place(unlabelled[0])}"
    )
    return examples.take(np.flatnonzero(classes >= 0))
