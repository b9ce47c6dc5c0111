"""PDF files, alone or attached to mail."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stockade.core.notes import Audience, speaking_to
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.kind import FitDetector
from stockade.detector.sources import Sources, paths_among
from stockade.detector.training import Training
from stockade.formats.documents.finding import read_documents
from stockade.formats.documents.left_out import LeftOut
from stockade.formats.pdf.columns import PDF_COLUMNS
from stockade.formats.pdf.structure import pdf_features
from stockade.formats.sniffing import is_pdf, looks_like_mail
from stockade.kinds.pdf.active import active_positions, counted_as_files, fit_on_active_content, summary_for_files
from stockade.kinds.pdf.attachments import features_of_pdfs_in
from stockade.kinds.table.examples import TableExamples
from stockade.kinds.table.extracted import ExtractedKind, Row
from stockade.kinds.table.recipe import TableRecipe

if TYPE_CHECKING:
    from stockade.auditing.attacks import Attacker
    from stockade.auditing.record import Audit

N_LOOKED_AT = 20  # documents, to tell PDFs from mail


class PdfKind(ExtractedKind):
    """A file is a row of counts from its structure. Its attacker can only add to them."""

    name = "pdf"
    unit = "file"
    default_threat = ThreatModel(direction="add")
    columns = PDF_COLUMNS

    def recognises(self, sources: Sources) -> bool:
        """By the first input that holds PDFs or mail, whichever it has more of."""
        for item in sources.documents:
            if any(not (Path(path).is_file() or Path(path).is_dir()) for path in paths_among([item])):
                continue  # a pipe can be read only once
            lead = 0
            for document in islice(read_documents(item, LeftOut()), N_LOOKED_AT):
                if is_pdf(document.content):
                    lead += 1
                elif looks_like_mail(document.content):
                    lead -= 1
            if lead:
                return lead > 0
        return False

    def training_rows_in(self, content: bytes) -> list[Row]:
        return [Row(pdf_features(content))]

    def rows_in(self, content: bytes) -> list[Row]:
        """A message gives a row for each attached PDF."""
        return [Row(tuple(cells)) for cells in features_of_pdfs_in(content)]

    def train(self, examples: TableExamples, training: Training, fit: FitDetector) -> Detector[TableRecipe]:
        """The default model judges files by their active content alone."""
        if training.model != self.default_model:
            return fit(examples, training)
        if examples.from_documents or active_positions(examples) == examples.used:
            detector = for_files = fit_on_active_content(examples, training, fit)
        else:
            with speaking_to(Audience()):  # it would repeat what the model of rows says
                for_files = fit_on_active_content(replace(examples, notes=[]), training, fit)
            detector = replace(fit(examples, training), for_documents=for_files)
        if not examples.from_documents:
            _note_added_files(for_files, examples)
        return replace(detector, trained_on=f"{len(examples):,} {examples.unit}s")

    def audit(
        self,
        detector: Detector[TableRecipe],
        examples: TableExamples,
        attacker: "Attacker",
        tries: Sequence[int],
        n_jobs: int,
    ) -> "Audit":
        if detector.for_documents is not None and not examples.from_documents:
            as_files = replace(counted_as_files(examples), from_documents=True, notes=[])
            for_files = super().audit(detector, as_files, attacker, (1,), n_jobs)
            examples.notes.insert(0, summary_for_files(for_files))  # of many notes, only the first are printed
        return super().audit(detector, examples, attacker, tries, n_jobs)


def _note_added_files(detector: Detector[TableRecipe], examples: TableExamples) -> None:
    """The user's own benign files may be outnumbered by malicious rows that have the same counts."""
    own = examples.take(np.flatnonzero(~examples.malicious & (examples.table.row == 0)))
    if not len(own):
        return
    flagged = np.flatnonzero(detector.decision_function(own.table) > 0)
    if len(flagged):
        examples.notes.insert(
            0,
            "Your benign files that are still flagged, since their active content is like that of malicious rows: "
            f"{len(flagged):,} of {len(own):,}; the first is {own.place(int(flagged[0]))}.",
        )


PDF = PdfKind()
