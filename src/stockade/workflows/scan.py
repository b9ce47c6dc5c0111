"""Verdicts on table files, messages and PDFs, a piece at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.processes import map_batches, on_cluster
from stockade.kinds.verdicts import Verdict
from stockade.readers.documents import batches, documents_in, looks_like_mail, require_paths
from stockade.readers.streams import peek

if TYPE_CHECKING:
    from stockade.kinds.table.reading.table import Table


@dataclass(frozen=True, eq=False)
class ScannedRows:
    source: str
    rows: Array
    scores: Array
    explanations: list | None
    notes: list[str]

    def __iter__(self) -> Iterator[Verdict]:
        for index, (row, score) in enumerate(zip(self.rows.tolist(), self.scores.tolist(), strict=True)):
            explanation = self.explanations and self.explanations[index]
            yield Verdict(f"{self.source}:{row}", "malicious" if score > 0 else "benign", score, None, explanation)


def scan(
    detector: Any, inputs: Sequence[Any], header: bool | None = None, explain: bool = False, n_jobs: int = -1
) -> Iterator[ScannedRows | list[Verdict]]:
    """Batches of verdicts, in the order of the inputs."""
    require_paths(inputs)
    if detector.extractor == "mail" or (detector.extractor != "table" and not any(map(_is_table, inputs))):
        yield from map_batches(_scan_documents, (detector, explain), batches(inputs), n_jobs)
        return
    from stockade.kinds.table.reading.tables import stream_table

    for item in inputs:
        if _is_table(item):
            pieces = stream_table(item, header, detector.recipe.columns.names)
            # Locally, sending a piece to another process would cost more than scoring it.
            yield from map_batches(_scan_rows, (detector, explain), pieces, n_jobs if on_cluster() else 1)
        elif detector.extractor != "table":
            yield from map_batches(_scan_documents, (detector, explain), batches(item), n_jobs)
        else:
            raise StockadeError(
                f"This model reads table rows, and {str(item)[:80]} is a folder, a mail or a PDF; give a table."
            )


def _is_table(item: Any) -> bool:
    if hasattr(item, "columns") or hasattr(item, "shape"):
        return True
    if not isinstance(item, str | Path) or "\n" in str(item) or Path(item).is_dir():
        return False
    head = peek(item)
    mail = looks_like_mail(head) and (b"\nfrom:" in b"\n" + head.lower() or b"received:" in head.lower())
    return not (
        mail or re.search(rb"%PDF-\d\.\d\s*[\r\n]", head[:1024]) or str(item).lower().endswith((".pdf", ".eml"))
    )


def _scan_rows(settings: tuple[Any, bool], table: "Table") -> ScannedRows:
    (detector, explain), notes = settings, list[str]()
    values = detector.recipe.values(table, notes)
    scores, explanations = detector.scorer.scores(detector.recipe.encode(values)), None
    if explain:
        from stockade.auditing.explanation import explain_rows

        explanations = explain_rows(detector, values, scores)
    return ScannedRows(table.sources[0], table.row, scores, explanations, notes)


def _scan_documents(settings: tuple[Any, bool], batch: list[Any]) -> list[Verdict]:
    detector, explain = settings
    judged = (detector.judge(document) for source in batch for document in documents_in(source))
    if not explain:
        return [verdict for verdict, _ in judged]
    from stockade.auditing.explanation import explain_document

    return [
        verdict._replace(explanation=explain_document(detector, features, verdict.score))
        for verdict, features in judged
    ]
