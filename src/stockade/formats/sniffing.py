"""Telling mail and PDFs from their bytes. One file can be both: a viewer ignores what comes before a PDF's header."""

import re
from collections.abc import Iterator

PDF_HEADER = b"%PDF-"
PDF_HEADER_REACH = 1024  # every viewer finds a header this far in; some find it anywhere, or need none
MAIL_HEADER_REACH = 1 << 16

_BLANK_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1024}")
# The keyword comes first, since a pattern that starts with fixed text is searched for many times faster.
_PDF_OBJECT = re.compile(rb"obj(?<=[\d\s\0]obj)[\s\0]{0,256}+[<%]")
_PDF_ENDINGS = (b"endobj", b"startxref", b"trailer")

_FIRST_LINE = re.compile(rb"From |[!-9;-~]{1,200}[ \t]{0,80}:")
_FIELD_NAME = re.compile(rb"([A-Za-z][A-Za-z0-9-]{0,200}+)[ \t]{0,80}+:")
_NEXT_FIELD_OR_END = re.compile(rb"\n\r?\n|\r\r|[\r\n]" + _FIELD_NAME.pattern)
_DELIVERY_FIELDS = frozenset(b"from received return-path delivered-to message-id mime-version content-type".split())
_USUAL_START = re.compile(rb"(?:From [^\r\n]{0,999}+\r?\n)?(?:Return-Path|Received|Delivered-To):")  # a short cut
_MAIL_FIELDS = _DELIVERY_FIELDS | frozenset(b"to cc subject date reply-to sender content-transfer-encoding".split())
_ENOUGH_OTHER_FIELDS = 3


def looks_like_mail(content: bytes) -> bool:
    """Whether the content starts with the header of a message. Its first few kilobytes are enough."""
    names = set(_field_names(content))
    return bool(names & _MAIL_FIELDS) or len(names) >= _ENOUGH_OTHER_FIELDS


def is_delivered_mail(content: bytes) -> bool:
    """Whether that header has a sender or MIME fields. A line such as `Date: May` may also be a table's title."""
    return bool(_USUAL_START.match(content)) or not _DELIVERY_FIELDS.isdisjoint(_field_names(content))


def opens_as_pdf(content: bytes) -> bool:
    """Whether some viewer would try to show the content as a PDF, whatever else it may be."""
    if content.startswith(PDF_HEADER, _start_of_text(content)):
        return True
    if not _PDF_OBJECT.search(content):
        return False
    return has_pdf_header(content) or any(ending in content for ending in _PDF_ENDINGS)


def has_pdf_header(content: bytes) -> bool:
    """Whether the header stands where every viewer looks for it."""
    return PDF_HEADER in content[: PDF_HEADER_REACH + len(PDF_HEADER)]


def is_pdf(content: bytes) -> bool:
    """Whether the content is a PDF rather than mail, for code that must choose one.

    A stray line such as `To: x` does not make a PDF a message. A sender or a MIME header does, so that mail which
    quotes a PDF stays mail. Code that judges PDFs must therefore ask `opens_as_pdf`.
    """
    return not is_delivered_mail(content) and opens_as_pdf(content)


def _start_of_text(content: bytes) -> int:
    blank = _BLANK_START.match(content)
    return blank.end() if blank else 0


def _field_names(content: bytes) -> Iterator[bytes]:
    """The lower-case names in the header that the content starts with, if it starts with one."""
    start = _start_of_text(content)
    if not _FIRST_LINE.match(content, start):
        return
    if first := _FIELD_NAME.match(content, start):
        yield first[1].lower()
    for found in _NEXT_FIELD_OR_END.finditer(content, start, MAIL_HEADER_REACH):
        if not found[1]:
            return
        yield found[1].lower()
