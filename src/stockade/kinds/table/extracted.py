"""Kinds that turn each document into a row of a table, which is then treated like any other table."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.documents import Extract, LabelledDocuments, document_run, reading_of
from stockade.detector.kind import Run
from stockade.detector.sources import Sources
from stockade.detector.verdicts import Reading
from stockade.formats.documents.finding import Document
from stockade.formats.table.labels import Labels
from stockade.formats.table.table import Table, concatenate
from stockade.kinds.table.examples import TableExamples
from stockade.kinds.table.inputs import holds_rows_for, separate_inputs
from stockade.kinds.table.kind import TableKind
from stockade.kinds.table.recipe import TableRecipe

if TYPE_CHECKING:
    from stockade.auditing.target import Target

LEAST_TELLING_COLUMNS = 9  # fewer could share their names with a kind's features by chance
DOCUMENT_LABELS = Labels("class", ("malicious",), ("benign",))


class Row(NamedTuple):
    """One document's features, and what a split needs to know of it."""

    cells: tuple[object, ...]
    date: float = np.nan
    fingerprint: int | None = None  # equal for copies, where the cells alone cannot tell


class ExtractedKind(TableKind):
    """Its detectors take documents, and tables of their features too."""

    reads_documents = True
    edits_documents = False  # whether its audit needs the malicious ones' bytes
    columns: tuple[str, ...]

    @abstractmethod
    def rows_in(self, content: bytes) -> list[Row]:
        """The samples that a scan finds in one document."""

    def training_rows_in(self, content: bytes) -> list[Row]:
        """The sample that a document teaches."""
        return self.rows_in(content)

    def recognises(self, sources: Sources) -> bool:
        return False

    def owns_columns(self, names: Sequence[str]) -> bool:
        return len(set(names)) >= LEAST_TELLING_COLUMNS and not self._foreign(names)

    def _foreign(self, names: Iterable[str]) -> list[str]:
        known = set(map(fold_text, self.columns))
        return [name for name in names if fold_text(name) not in known]

    def table_of(self, rows: Sequence[Row]) -> Table:
        columns = {name: [row.cells[position] for row in rows] for position, name in enumerate(self.columns)}
        return Table.from_python(columns)

    def read_examples(self, sources: Sources, detector: Detector[TableRecipe] | None = None) -> TableExamples:
        if detector is not None:
            return self._test_examples(sources, detector)
        if not len(sources.tables):
            return self._training_documents(sources)
        rows = self._training_rows(replace(sources, malicious=(), benign=()))
        if not sources.documents:
            return rows
        return _with_documents(rows, self._examples(sources, self.training_rows_in, None))

    def _training_rows(self, sources: Sources) -> TableExamples:
        examples = super().read_examples(sources)
        if foreign := self._foreign(examples.table.names[position] for position in examples.used):
            raise StockadeError(f"The {self.name} recipe has no column {quote_some(foreign)}; drop it with --ignore.")
        return examples

    def _training_documents(self, sources: Sources) -> TableExamples:
        sources.honour_only("malicious", "benign", "ignore", reading=f"{self.unit}s")
        examples = self._examples(sources, self.training_rows_in, None)
        ignored = dict.fromkeys(examples.table.find(column, "--ignore") for column in sources.ignore)
        return replace(examples, unused=tuple(ignored), n_benign_unreadable=0, n_benign_empty=0)

    def _test_examples(self, sources: Sources, detector: Detector[TableRecipe]) -> TableExamples:
        if len(sources.tables):
            return super().read_examples(sources, detector)
        sources.honour_only("malicious", "benign", reading=f"an audit of {self.unit}s")
        return self._examples(sources, self.rows_in, detector)

    def _examples(
        self, sources: Sources, extract: Extract[Row], detector: Detector[TableRecipe] | None
    ) -> TableExamples:
        documents = LabelledDocuments()
        found = list(documents.read(extract, sources.malicious, sources.benign, sources.n_jobs, self.edits_documents))
        rows = [samples[self.worst(samples, detector)] for _, samples in found]
        contents = np.array([document.content for document, _ in found], object)
        fingerprints = [row.fingerprint for row in rows]
        return TableExamples(
            kind=self,
            unit=self.unit,
            from_documents=True,
            table=self.table_of(rows).named(documents.sources),
            labels=DOCUMENT_LABELS,
            unused=(),
            malicious=np.array(documents.malicious),
            dates=np.array([row.date for row in rows]),
            copies=None if None in fingerprints else np.array(fingerprints, np.uint64),
            documents=contents if self.edits_documents else None,
            notes=documents.notes,
            n_benign_unreadable=documents.n_benign_unreadable,
            n_benign_empty=documents.n_benign_empty,
        )

    def worst(self, rows: Sequence[Row], detector: Detector[TableRecipe] | None) -> int:
        """The position, among a document's samples, of the one that decides its verdict."""
        if detector is None or len(rows) == 1:
            return 0
        reading = Reading([""] * len(rows), self.table_of(rows), of_documents=True)
        return int(detector.judge(reading).scores.argmax())

    def target(self, detector: Detector[TableRecipe], examples: TableExamples) -> "Target":
        if examples.from_documents:
            names = detector.recipe.columns.names
            detector = replace(detector, threat=document_threat(detector.threat, names, names))
        return super().target(detector, examples)

    def runs(self, recipe: TableRecipe, inputs: Sequence[object], header: bool | None) -> Iterator[Run[Table]]:
        any_table = False
        for tables, items in groupby(separate_inputs(inputs), partial(holds_rows_for, recipe, header)):
            any_table |= tables
            if tables:
                yield from super().runs(recipe, [items], header)
            else:
                yield document_run(self.read_documents, [items])
        if header is not None and not any_table:
            raise StockadeError(f"--header does not apply to {self.unit}s; leave it out.")

    def read_documents(self, documents: Iterable[Document]) -> Reading[Table]:
        return reading_of(documents, self.rows_in, self.table_of)


def document_threat(threat: ThreatModel, names: Sequence[str], kept: Sequence[str]) -> ThreatModel:
    """The rules for the `kept` features of documents. A table's cell may be blank, but no edit to a document is."""
    narrowed = threat.among(names, kept)
    narrowed.default["blank"] = False
    return narrowed


def _with_documents(rows: TableExamples, documents: TableExamples) -> TableExamples:
    """A table's rows, and after them the features of documents, laid out in that table's columns."""
    labels = [rows.labels.malicious[0] if is_bad else rows.labels.benign[0] for is_bad in documents.malicious]
    columns: dict[str, object] = {}
    for position, name in enumerate(rows.table.names):
        feature = documents.table.position(name)
        if position == rows.unused[0]:
            columns[name] = labels
        else:
            columns[name] = [""] * len(documents) if feature is None else documents.table.cells[feature].to_pylist()
    added = Table.from_python(columns).named(documents.table.sources)
    rows.notes[:0] = [f"Added {len(documents):,} {documents.unit}s to the table's rows.", *documents.notes]
    weights = rows.weights
    if weights is not None:  # a document weighs as much as an average row
        weights = np.r_[weights, np.full(len(documents), weights.mean())]
    groups = rows.groups
    if groups is not None:  # copies of a document are a group of their own
        groups = np.r_[groups.astype(np.uint64), documents.fingerprints()]
    malicious = np.r_[rows.malicious, documents.malicious]
    return replace(rows, table=concatenate([rows.table, added]), malicious=malicious, weights=weights, groups=groups)
