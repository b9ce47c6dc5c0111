"""A detector of PDFs, which may hold one model for a table's rows and another for files."""

from dataclasses import dataclass, replace
from typing import Self

from stockade.core.archive import Archive
from stockade.detector.detector import Detector
from stockade.detector.kind import Kind
from stockade.detector.verdicts import Reading, Verdicts
from stockade.kinds.table.detector import TableDetector
from stockade.kinds.table.recipe import TableRecipe


@dataclass(frozen=True, eq=False, repr=False)
class PdfDetector(TableDetector):
    """A `Detector` with `for_documents`: the one that judges files, where rows are judged by more of their columns."""

    for_documents: Detector[TableRecipe] | None = None

    def with_threshold(self, threshold: float) -> Self:
        for_documents = self.for_documents and self.for_documents.with_threshold(threshold)
        return replace(super().with_threshold(threshold), for_documents=for_documents)

    def judge(self, reading: Reading, explain: bool = False, keep_rows: bool = False) -> Verdicts:
        if reading.of_documents and self.for_documents is not None:
            return self.for_documents.judge(reading, explain, keep_rows)
        return super().judge(reading, explain, keep_rows)

    def store(self, archive: Archive) -> None:
        super().store(archive)
        if self.for_documents is not None:
            self.for_documents.store(archive.section("for_documents"))

    @classmethod
    def restore(cls, kind: Kind, archive: Archive) -> Self:
        detector = super().restore(kind, archive)
        if "for_documents" not in archive.metadata:
            return detector
        return replace(detector, for_documents=cls.restore(kind, archive.section("for_documents")))
