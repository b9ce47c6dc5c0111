"""Every PDF in one document, which may be a PDF, a message with attachments, or both at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stockade.core.errors import Unreadable
from stockade.formats.mail.mime.message import Mail, parse_mail
from stockade.formats.pdf.structure import NOT_A_PDF, pdf_features, read_pdfs
from stockade.formats.sniffing import PDF_HEADER, is_pdf, looks_like_mail, opens_as_pdf


class _Candidate(NamedTuple):
    """Bytes that a viewer might open."""

    content: bytes
    is_certain: bool  # if not, it may be only text about PDFs, and failing to read it is no fault


def pdfs_in(content: bytes) -> dict[bytes, Sequence[int | str]]:
    """Each PDF with its row of `PDF_COLUMNS`. If one cannot be read, the document is `Unreadable`."""
    if not looks_like_mail(content):
        return {content: pdf_features(content)}
    mail = parse_mail(content)
    candidates = list(dict.fromkeys(_attached(mail)))  # several readings of a part may agree
    if opens_as_pdf(content):
        # A message shows the words of a PDF that is attached without base64, and may garble its streams.
        candidates.append(_Candidate(content, is_pdf(content) or _has_header_of_its_own(mail)))
    rows = {}
    readings = read_pdfs([candidate.content for candidate in candidates])
    for candidate, reading in zip(candidates, readings, strict=True):
        if not reading.problem:
            rows[candidate.content] = reading.row
        elif candidate.is_certain:
            raise Unreadable(reading.problem)
    return rows


def _has_header_of_its_own(mail: Mail) -> bool:
    """Whether a PDF's header stands in the message outside the parts that are read as PDFs."""
    source = mail.source
    parts = (part for part in mail.parts if part.span.source is source and opens_as_pdf(part.content()))
    spans = {(part.span.start, part.span.end) for part in parts}
    return source.count(PDF_HEADER) > sum(source.count(PDF_HEADER, start, end) for start, end in spans)


def _attached(mail: Mail) -> Iterator[_Candidate]:
    """The parts that open as PDFs, whatever their stated types and names."""
    any_claimed = False
    any_found = False
    for part in mail.parts:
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
