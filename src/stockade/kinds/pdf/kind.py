"""PDF files, alone or attached to mail."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.sources import Sources, paths_among
from stockade.formats.documents.finding import read_documents
from stockade.formats.documents.left_out import LeftOut
from stockade.formats.pdf.columns import PDF_COLUMNS
from stockade.formats.pdf.structure import pdf_features
from stockade.formats.sniffing import is_pdf, looks_like_mail
from stockade.kinds.pdf.attachments import pdfs_in
from stockade.kinds.pdf.detector import PdfDetector
from stockade.kinds.table.examples import TableExamples
from stockade.kinds.table.extracted import ExtractedKind, Row, document_threat
from stockade.kinds.table.recipe import TableRecipe

if TYPE_CHECKING:
    from stockade.auditing.attacks import Attacker
    from stockade.auditing.record import Audit
    from stockade.auditing.target import Target

N_LOOKED_AT = 20  # documents, to tell PDFs from mail
ON_COUNTS = "This attack changed the files' counts, and not the files themselves."


class PdfKind(ExtractedKind):
    """A file is a row of counts from its structure. Its attacker can only add to them."""

    name = "pdf"
    unit = "file"
    default_threat = ThreatModel(direction="add")
    detector_type = PdfDetector
    edits_documents = True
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
        return [Row(tuple(cells)) for cells in pdfs_in(content).values()]

    def judge_of(self, detector: Detector[TableRecipe], examples: TableExamples) -> Detector[TableRecipe]:
        return _model_of_files(detector) if examples.from_documents else detector

    def target(self, detector: Detector[TableRecipe], examples: TableExamples) -> "Target":
        return super().target(self.judge_of(detector, examples), examples)

    def audit(self, detector: Detector[TableRecipe], examples: TableExamples, attacker: "Attacker") -> "Audit":
        from stockade.kinds.pdf.active import counted_as_files, summary_for_files

        if examples.from_documents:
            return self._audit_of_files(_model_of_files(detector), examples, attacker)
        if _model_of_files(detector) is not detector:
            as_files = replace(counted_as_files(examples), from_documents=True, notes=[])
            for_files = super().audit(_model_of_files(detector), as_files, replace(attacker, tries=(1,)))
            examples.notes.insert(0, summary_for_files(for_files))  # of many notes, only the first are printed
        return super().audit(detector, examples, attacker)

    def _audit_of_files(
        self, detector: Detector[TableRecipe], examples: TableExamples, attacker: "Attacker"
    ) -> "Audit":
        from stockade.kinds.pdf.audit import FileAttack, audit_files, can_edit_files

        target = self.target(detector, examples)
        if examples.documents is None or not can_edit_files(target, attacker):
            audit = super().audit(detector, examples, attacker)
            return replace(audit, caveats=(*audit.caveats, ON_COUNTS))
        attack = FileAttack(target, lambda cells: detector.recipe.values(self.table_of([Row(tuple(cells))]))[0])
        files = [self._worst_pdf(document, detector) for document in examples.documents[examples.malicious]]
        return audit_files(attack, files, attacker)

    def _worst_pdf(self, document: bytes, detector: Detector[TableRecipe]) -> bytes:
        """The file itself; or of a message, the PDF that decides its verdict."""
        if not looks_like_mail(document):
            return document
        pdfs = pdfs_in(document)
        return list(pdfs)[self.worst([Row(tuple(cells)) for cells in pdfs.values()], detector)]


def _model_of_files(detector: Detector[TableRecipe]) -> Detector[TableRecipe]:
    """The detector that judges files, under this one's threat model. It may be this one."""
    for_files = detector.for_documents if isinstance(detector, PdfDetector) else None
    if for_files is None:
        return detector
    threat = document_threat(detector.threat, detector.recipe.columns.names, for_files.recipe.columns.names)
    return replace(for_files, threat=threat)


PDF = PdfKind()
