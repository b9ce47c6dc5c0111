"""Labelled messages and PDFs, read in parallel."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, Unreadable
from stockade.core.processes import map_batches
from stockade.kinds.extractors import EXTRACTORS, extracted_table
from stockade.kinds.mail.matrix import TokenMatrix, digest, fingerprint_of
from stockade.kinds.mail.phishing import phishing_row
from stockade.kinds.mail.reading.content import read_content
from stockade.kinds.table.reading.labels import Labels
from stockade.readers.documents import Document, batches, documents_in, is_pdf, read_documents, require_paths
from stockade.workflows.dataset import Dataset
from stockade.workflows.examples import Examples

KEPT_BYTES = 256 << 20  # of malicious messages, for an audit to edit


@dataclass(frozen=True, eq=False, kw_only=True)
class MailSet(Examples):
    dates: Array
    matrix: TokenMatrix
    sources: Array
    messages: Array  # the bytes of malicious messages, as far as they were kept; otherwise None
    unit: str = "message"

    def take(self, rows: Array) -> "MailSet":
        parts: dict[str, Any] = {
            "matrix": self.matrix.take(rows),
            "sources": self.sources[rows],
            "messages": self.messages[rows],
        }
        return replace(super().take(rows), **parts)

    def fingerprints(self) -> Array:
        return self.matrix.fingerprints


@dataclass
class _Found:
    """What is known of the documents read so far, other than their features."""

    sources: list[str] = field(default_factory=list)
    malicious: list[bool] = field(default_factory=list)
    dates: list[float] = field(default_factory=list)
    fingerprints: list[int] = field(default_factory=list)
    messages: list[bytes | None] = field(default_factory=list)
    unreadable: list[tuple[bool, str]] = field(default_factory=list)


def extract(recipe: str, training: bool, content: bytes) -> tuple[Any, float, int]:
    """A document's features, its date and its fingerprint."""
    if recipe == "pdf":
        row = EXTRACTORS[recipe].row(content)
        return row, np.nan, 0
    if is_pdf(content):
        raise Unreadable("it is a PDF among mail")
    parsed = read_content(content, training=training)
    try:
        date = float(mktime_tz(parsedate_tz(parsed.mail.headers.get("date", ""))))  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError, IndexError):
        date = np.nan
    if recipe == "mail":
        features = digest(parsed)
        return features, date, features.fingerprint
    return phishing_row(parsed), date, fingerprint_of(parsed)


def _extract_batch(settings: tuple[Callable[[bytes], Any], bool], batch: list[Any]) -> list[tuple[Document, Any]]:
    function, keep_bytes = settings
    results = []
    for document in (document for source in batch for document in documents_in(source)):
        try:
            results.append((document if keep_bytes else Document(document.source, b""), function(document.read())))
        except Unreadable as error:
            results.append((Document(document.source, b"", str(error)), None))
    return results


def extracted(
    inputs: Any, recipe: str, training: bool, keep_bytes: bool = False, n_jobs: int = -1
) -> Iterator[tuple[Document, Any]]:
    """Each document with the result of `extract`, or with None if it has a `problem`."""
    for results in map_batches(
        _extract_batch, (partial(extract, recipe, training), keep_bytes), batches(inputs), n_jobs
    ):
        yield from results


def guess_recipe(inputs: Iterable[Any]) -> str:
    """PDFs or mail, by the first few documents."""
    for item in inputs:
        # A pipe can be read only once.
        if not isinstance(item, str | Path) or "\n" in str(item) or Path(item).is_file() or Path(item).is_dir():
            head = [is_pdf(document.content) for document, _ in zip(read_documents(item), range(20), strict=False)]
            if head:
                return "pdf" if 2 * sum(head) > len(head) else "mail"
    return "mail"


def read_examples(
    malicious: Sequence[Any],
    benign: Sequence[Any],
    recipe: str | None = None,
    *,
    training: bool = True,
    n_jobs: int = -1,
) -> Dataset | MailSet:
    require_paths([*malicious, *benign])
    recipe, found = recipe or guess_recipe([*malicious, *benign]), _Found()

    def features() -> Iterator[Any]:
        room = KEPT_BYTES if training else np.inf
        for label, inputs in ((True, malicious), (False, benign)):
            for document, result in extracted(inputs, recipe, training, label and recipe == "mail", n_jobs):
                if result is None:
                    found.unreadable.append((label, f"{document.source}: {document.problem}"))
                    continue
                room -= len(document.content)
                values = document.source, label, *result[1:], document.content if room > 0 and label else None
                for column, value in zip(vars(found).values(), values, strict=False):
                    column.append(value)
                yield result[0]

    rows: Any = TokenMatrix.of(features()) if recipe == "mail" else list(features())
    first = f"; the first is {found.unreadable[0][1]}" if found.unreadable else ""
    if not found.sources:
        raise StockadeError(f"No readable message or PDF was found{first}. Give mailboxes, folders or files.")
    shared: dict[str, Any] = {"malicious": np.array(found.malicious), "dates": np.array(found.dates)}
    shared["notes"] = [f"Unreadable and left out: {len(found.unreadable):,}{first}."] if found.unreadable else []
    if not training:
        shared["unreadable"] = tuple(label for label, _ in found.unreadable)
    if recipe == "mail":
        return MailSet(
            matrix=rows, sources=np.array(found.sources, object), messages=np.array(found.messages, object), **shared
        )
    groups = None if recipe == "pdf" else np.array(found.fingerprints, np.uint64)
    labels, table = Labels("class", ("malicious",), ("benign",)), extracted_table(recipe, rows, found.sources)
    return Dataset(
        table=table, labels=labels, unused=(), recipe=recipe, groups=groups, unit=EXTRACTORS[recipe].unit, **shared
    )
