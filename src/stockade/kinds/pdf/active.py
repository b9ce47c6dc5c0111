"""The default model of PDF files, which sees only their active content.

In public tables the malicious files are tiny and the benign ones long. A model of all columns therefore flags short
letters, and passes any attack that is padded. Size and object counts still tell the rows of such a table apart, so a
detector that is trained on one keeps its model of all columns for rows, and has this one beside it for files.
"""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa

from stockade.core.errors import StockadeError
from stockade.core.notes import Audience, speaking_to
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.examples import Examples
from stockade.detector.kind import RowFormat
from stockade.detector.trainers import EstimatorTrainer
from stockade.detector.training import MIN_PER_CLASS, Training
from stockade.formats.pdf.columns import ACTIVE_NAMES
from stockade.kinds.pdf.detector import PdfDetector
from stockade.kinds.pdf.tiers import with_file_tiers
from stockade.kinds.table.examples import TableExamples
from stockade.kinds.table.extracted import document_threat
from stockade.kinds.table.recipe import TableRecipe
from stockade.models.tiers.thresholds import CLEARANCE

if TYPE_CHECKING:
    from stockade.auditing.record import Audit

_COUNT_WITH_ESCAPES = re.compile(r"(\d{1,9})\(")


class ActiveContentTrainer(EstimatorTrainer):
    """`--model tiered` for PDFs: files are judged by their active content, and a table's rows by all its columns."""

    def fit(self, examples: Examples, threat: ThreatModel) -> Detector:
        assert isinstance(examples, TableExamples)
        if examples.from_documents or active_positions(examples) == examples.used:
            detector = for_files = fit_on_active_content(examples, self.training, threat)
        else:
            with speaking_to(Audience()):  # it would repeat what the model of rows says
                for_files = fit_on_active_content(replace(examples, notes=[]), self.training, threat)
            detector = replace(cast(PdfDetector, super().fit(examples, threat)), for_documents=for_files)
        if not examples.from_documents:
            _note_added_files(for_files, examples)
        return replace(detector, trained_on=f"{len(examples):,} {examples.unit}s")


def _note_added_files(detector: Detector[TableRecipe], examples: TableExamples) -> None:
    """The user's own benign files may be outnumbered by malicious rows that have the same counts."""
    added = examples.take(np.flatnonzero(~examples.malicious & (examples.table.row == 0)))
    if not len(added):
        return
    flagged = np.flatnonzero(detector.decision_function(added.table) > 0)
    if len(flagged):
        examples.notes.insert(
            0,
            "Your benign files that are still flagged, since their active content is like that of malicious rows: "
            f"{len(flagged):,} of {len(added):,}; the first is {added.place(int(flagged[0]))}.",
        )


def active_positions(examples: TableExamples) -> list[int]:
    """Those of the columns in use that count active content."""
    positions = {examples.table.position(name) for name in ACTIVE_NAMES}
    return [position for position in examples.used if position in positions]


def counted_as_files(examples: TableExamples) -> TableExamples:
    """With the active columns as the files themselves would give them, which is never blank or negative.

    Tables made with PDFiD have `2(1)` for two names of which one is escaped, and -1 where it failed.
    """
    table = examples.table
    cells = list(table.cells)
    for position in active_positions(examples):
        counts = table.numbers(position).values
        if np.isnan(counts).any():
            words = table.words(position)
            matches = map(_COUNT_WITH_ESCAPES.match, words.texts)
            spelled = words.mapped([int(found[1]) if found else 0 for found in matches])
            counts = np.where(np.isnan(counts), spelled, counts)
        cells[position] = pa.array(np.maximum(counts, 0))
    return replace(examples, table=replace(table, cells=cells, grid=None))


def fit_on_active_content(examples: TableExamples, training: Training, threat: ThreatModel) -> Detector[TableRecipe]:
    """A detector of the active columns alone, which never flags a file that has none."""
    names = examples.table.names
    active = active_positions(examples)
    others = [position for position in examples.used if position not in active]
    narrowed = _without_inert_malicious(counted_as_files(examples), active)
    narrowed = replace(narrowed, unused=(*examples.unused, *others))
    threat = document_threat(threat, [names[used] for used in examples.used], [names[kept] for kept in active])
    encoded = narrowed.kind.fit_encoding(narrowed, training, threat, RowFormat(raw=True))
    detector = EstimatorTrainer(training).fit_encoded(narrowed, threat, with_file_tiers(encoded, narrowed, training))
    # Every file without active content is the same row, so one score settles them all.
    (inert_score,) = detector.decision_function({names[position]: [0] for position in active})
    if inert_score + CLEARANCE > 0:
        detector = detector.with_threshold(float(inert_score) + CLEARANCE)
    # Unrelated files share these few counts, so equal rows do not show that a file was trained on.
    return replace(detector, training_fingerprints=np.empty(0, np.uint64))


def _without_inert_malicious(examples: TableExamples, active: list[int]) -> TableExamples:
    """A malicious file without active content could teach only that having none is suspect."""
    inert = np.ones(len(examples), bool)
    for position in active:
        inert &= examples.table.numbers(position).values == 0
    n_active = int((examples.malicious & ~inert).sum())
    if n_active < MIN_PER_CLASS:
        raise StockadeError(
            f"The default model of PDFs learns from active content, such as scripts, which only {n_active} malicious "
            f"{examples.unit}s have; add more, or learn from every column with --model hardened."
        )
    return examples.take(np.flatnonzero(~(examples.malicious & inert)))


def summary_for_files(audit: "Audit") -> str:
    """How the model of files does on a table's rows, to stand beside the figures of the model of rows."""
    summary = (
        "The figures are for table rows. PDF files are judged by their active content alone, never by their size. "
        f"On the same rows that catches {audit.detection_rate:.1%}"
    )
    if audit.n_benign:
        summary += f" at {audit.false_positive_rate:.1%} false positives"
    return f"{summary}, and {audit.proven_after(audit.most_edits):.1%} provably stay caught whatever is added."
