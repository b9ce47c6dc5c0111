"""PDF files, alone or attached to mail."""

from itertools import islice
from pathlib import Path

from stockade.core.threat import ThreatModel
from stockade.kinds.mail.reading.mime import Part, parse_mail
from stockade.kinds.pdf.structure import PDF_COLUMNS, pdf_features
from stockade.kinds.sources import Sources, paths_among
from stockade.kinds.table.extracted import ExtractedKind, Row
from stockade.readers.documents import is_pdf, read_documents

N_LOOKED_AT = 20  # documents, to tell PDFs from mail


class PdfKind(ExtractedKind):
    """A file is a row of counts from its structure. Its attacker can only add to them."""

    name = "pdf"
    unit = "file"
    default_threat = ThreatModel(direction="add")
    columns = PDF_COLUMNS

    def recognises(self, sources: Sources) -> bool:
        for item in sources.documents:
            if any(not (Path(path).is_file() or Path(path).is_dir()) for path in paths_among([item])):
                continue  # a pipe can be read only once
            found = [is_pdf(document.content) for document in islice(read_documents(item), N_LOOKED_AT)]
            if found:
                return 2 * sum(found) > len(found)
        return False

    def training_rows_in(self, content: bytes) -> list[Row]:
        return [Row(pdf_features(content))]

    def rows_in(self, content: bytes) -> list[Row]:
        """A message gives a row for each attached PDF."""
        if is_pdf(content):
            return self.training_rows_in(content)
        mail = parse_mail(content)
        if not mail.headers:
            return self.training_rows_in(content)
        files = filter(None, map(_attached_pdf, mail.parts))
        return [Row(pdf_features(file)) for file in files]


def _attached_pdf(part: Part) -> bytes | None:
    content = part.content()
    start = content.find(b"%PDF-", 0, 1024)
    claimed = part.media_type == "application/pdf" or part.filename.lower().endswith(".pdf")
    shown_text = part.shown and part.media_type.startswith("text/")
    return content[max(start, 0) :] if claimed or (start >= 0 and not shown_text) else None


PDF = PdfKind()
