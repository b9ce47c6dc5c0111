"""Every PDF in one document, which may be a PDF, a message with attachments, or both at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stockade.core.errors import Unreadable
from stockade.formats.mail.mime.message import parse_mail
from stockade.formats.pdf.structure import NOT_A_PDF, pdf_features, read_pdfs
from stockade.formats.sniffing import PDF_HEADER, is_pdf, looks_like_mail, opens_as_pdf


class _Candidate(NamedTuple):
    """Bytes that a viewer might open."""

    content: bytes
    is_certain: bool  # if not, it may be only text about PDFs, and failing to read it is no fault


def features_of_pdfs_in(content: bytes) -> list[Sequence[int | str]]:
    """A row of `PDF_COLUMNS` for each PDF. If one cannot be read, the document is `Unreadable`."""
    if not looks_like_mail(content):
        return [pdf_features(content)]
    candidates = list(dict.fromkeys(_attached(content)))  # several readings of a part may agree
    if opens_as_pdf(content):
        # A message shows the words of a PDF that is attached without base64, and may garble its streams.
        is_certain = is_pdf(content) or (PDF_HEADER in content and not candidates)
        candidates.append(_Candidate(content, is_certain))
    rows = []
    for candidate, reading in zip(candidates, read_pdfs([own.content for own in candidates]), strict=True):
        if not reading.problem:
            rows.append(reading.row)
        elif candidate.is_certain:
            raise Unreadable(reading.problem)
    return rows


def _attached(message: bytes) -> Iterator[_Candidate]:
    """The parts that open as PDFs, whatever their stated types and names."""
    any_claimed = False
    any_found = False
    for part in parse_mail(message).parts:
        decoded = part.decoded()
        is_claimed = part.media_type == "application/pdf" or part.filename.lower().endswith(".pdf")
        any_claimed |= is_claimed and bool(decoded.content.strip())
        if opens_as_pdf(decoded.content):
            any_found = True
            yield _Candidate(decoded.content, is_claimed or PDF_HEADER in decoded.content)
        for other in filter(opens_as_pdf, decoded.others):  # what other mail programs make of a damaged encoding
            any_found = True
            yield _Candidate(other, is_certain=not opens_as_pdf(decoded.content))
    if any_claimed and not any_found:
        raise Unreadable(f"it has an attachment that is called a PDF, but {NOT_A_PDF}")
