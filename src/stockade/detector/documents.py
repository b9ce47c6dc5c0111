"""Reading messages and PDFs for any kind that takes them: in parallel, and without one bad file stopping the rest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from stockade.core.bulk import MESSAGES
from stockade.core.errors import StockadeError, Unreadable
from stockade.core.notes import audience
from stockade.core.parallel.processes import map_batches
from stockade.detector.kind import Run
from stockade.detector.verdicts import Reading
from stockade.formats.documents.finding import (
    Document,
    as_list,
    batches,
    documents_in,
    in_batches,
    is_large_mbox,
    require_paths,
)
from stockade.formats.documents.left_out import LeftOut

Sample = TypeVar("Sample")
Samples = TypeVar("Samples")
# From a document's bytes to the samples in it. It raises `Unreadable` where it cannot tell.
Extract: TypeAlias = Callable[[bytes], Sequence[Sample]]

# What a parser raises on input that it was not written for. A fault of the machine, such as an OSError, is not here.
_PARSER_FAULTS = (ArithmeticError, AssertionError, LookupError, MemoryError, RecursionError, TypeError, ValueError)
_READING_FAULTS = (Unreadable, *_PARSER_FAULTS)


class Extracted(NamedTuple, Generic[Sample]):
    """One document and its samples. It has none if the document has a `problem`."""

    document: Document
    samples: Sequence[Sample]


def _problem_of(error: Exception) -> str:
    return str(error) if isinstance(error, Unreadable) else f"reading it failed with {type(error).__name__}"


def _extract(extract: Extract[Sample], document: Document, keep_bytes: bool) -> Extracted[Sample]:
    try:
        samples = extract(document.read())
    except _READING_FAULTS as error:
        return Extracted(Document(document.source, b"", _problem_of(error)), ())
    return Extracted(document if keep_bytes else Document(document.source, b""), samples)


def _opened(batch: Iterable[Document | str]) -> Iterator[Document]:
    for source in batch:
        yield from documents_in(source)


def _extract_batch(shared: tuple[Extract[Sample], bool], batch: list[Document | str]) -> list[Extracted[Sample]]:
    extract, keep_bytes = shared
    return [_extract(extract, document, keep_bytes) for document in _opened(batch)]


def extract_all(
    extract: Extract[Sample],
    inputs: object,
    keep_bytes: bool = False,
    n_jobs: int = -1,
    left_out: LeftOut | None = None,
    one_class: bool = False,
) -> Iterator[Extracted[Sample]]:
    """Every document in these inputs, in order. The last two parameters are those of `find_sources`."""
    for results in map_batches(_extract_batch, (extract, keep_bytes), batches(inputs, left_out, one_class), n_jobs):
        yield from results


def reading_of(
    documents: Iterable[Document],
    extract: Callable[[Any], Sequence[Sample]],
    gather: Callable[[list[Sample]], Samples],
    first_steps: Sequence[Callable[[Any], Any]] = (),
) -> Reading[Samples]:
    """Documents as a scan takes them. `gather` puts their samples into the form that the recipe encodes.

    A document's bytes go through any `first_steps`, and then through `extract`. Many documents take each step before
    any takes the next, which is faster, since the processor's caches hold one step's code and not that of all.
    """
    sources: list[str] = []
    samples: list[Sample] = []
    owners: list[int] = []
    problems: dict[int, str] = {}
    for group in in_batches(documents):
        results: dict[int, Any] = dict(enumerate(group, len(sources)))
        sources += [document.source for document in group]
        for step in (Document.read, *first_steps, extract):
            results = _after_step(step, results, problems)
        for index, found in results.items():
            samples += found
            owners += [index] * len(found)
    one_each = owners == list(range(len(sources)))
    owner_array = None if one_each else np.array(owners, np.int64)
    return Reading(sources, gather(samples), owner_array, problems, of_documents=True)


def _after_step(step: Callable[[Any], Any], inputs: dict[int, Any], problems: dict[int, str]) -> dict[int, Any]:
    """The step's result for each numbered input. Those that it cannot read go into `problems` instead."""
    results = {}
    for index, given in inputs.items():
        try:
            results[index] = step(given)
        except _READING_FAULTS as error:
            problems[index] = _problem_of(error)
    return results


def _read_batch(read: Callable[[Iterable[Document]], Reading], is_long: bool, batch: list[Document | str]) -> Reading:
    if is_long:
        MESSAGES.expect_bulk()
    return read(_opened(batch))


def document_run(read: Callable[[Iterable[Document]], Reading[Samples]], inputs: Sequence[object]) -> Run[Samples]:
    """A scan of these inputs, each of which is a document, a path, or a collection of those."""
    for given in inputs:
        if isinstance(given, list | tuple):
            require_paths(given)
    items = (item for given in inputs for item in _items(given))
    is_long = any(map(is_large_mbox, inputs))
    return Run(batches(items), partial(_read_batch, read, is_long), worth_processes=True, is_long=is_long)


def _items(given: object) -> Iterable[object]:
    """An iterator stays one, so that a mailbox of any size streams."""
    return given if isinstance(given, Iterator) else as_list(given)


@dataclass
class LabelledDocuments:
    """Reads both classes of documents, and keeps what is known of them other than their samples."""

    sources: list[str] = field(default_factory=list)
    malicious: list[bool] = field(default_factory=list)
    _unreadable: list[tuple[bool, str]] = field(default_factory=list)  # whether it is malicious; its source and cause
    _empty: list[tuple[bool, str]] = field(default_factory=list)
    _left_out: LeftOut = field(default_factory=LeftOut)

    def read(
        self,
        extract: Extract[Sample],
        malicious: Sequence[object],
        benign: Sequence[object],
        n_jobs: int,
        keep_malicious_bytes: bool = False,
    ) -> Iterator[Extracted[Sample]]:
        """Stream the documents that have a sample, and count the others."""
        require_paths([*malicious, *benign])
        for label, inputs in ((True, malicious), (False, benign)):
            keep_bytes = label and keep_malicious_bytes
            for found in extract_all(extract, inputs, keep_bytes, n_jobs, self._left_out, one_class=True):
                document = found.document
                if document.problem:
                    self._unreadable.append((label, f"{document.source}: {document.problem}"))
                elif not found.samples:
                    self._empty.append((label, document.source))
                else:
                    self.sources.append(document.source)
                    self.malicious.append(label)
                    yield found
        if not self.sources:
            advice = " ".join(self.notes) or "Give mailboxes, folders or files."
            raise StockadeError(f"No readable message or PDF was found. {advice}")
        if (malicious and True not in self.malicious) or (benign and False not in self.malicious):
            audience().notes(self.notes)  # they explain the error that is to come

    @property
    def notes(self) -> list[str]:
        notes = self._left_out.notes()
        if self._unreadable:
            notes.append(f"Unreadable and left out: {len(self._unreadable):,}; the first is {self._unreadable[0][1]}.")
        if self._empty:
            notes.append(f"With nothing for the model to read: {len(self._empty):,}; the first is {self._empty[0][1]}.")
        return notes

    @property
    def n_benign_unreadable(self) -> int:
        return sum(not malicious for malicious, _ in self._unreadable)

    @property
    def n_benign_empty(self) -> int:
        return sum(not malicious for malicious, _ in self._empty)
