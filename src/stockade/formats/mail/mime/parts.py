"""A part of a message: a span of its bytes, which is decoded only when it is read."""

import re
from typing import NamedTuple

from stockade.formats.mail.mime.charsets import texts_of
from stockade.formats.mail.mime.labels import PartLabel
from stockade.formats.mail.mime.transfer import Decoded, decode_body

_PAGE_TYPES = frozenset(("text/html", "text/x-amp-html", "text/watch-html", "application/xhtml+xml", "image/svg+xml"))
_PAGE_ENDINGS = (".htm", ".html", ".shtm", ".shtml", ".xht", ".xhtml", ".hta", ".svg")
_UUENCODED_LINE = re.compile(r"^[!-M][ -`]{4,}+\r?\n", re.MULTILINE)
_SOFT_BREAK = re.compile(r" \r?\n>*+ ?")


class Span(NamedTuple):
    """Where a part is, in the message or in the decoded bytes of a part that holds it."""

    source: bytes
    head_start: int
    start: int
    end: int
    within: "Part | None" = None


class Part:
    """One reading of a span.

    Attributes:
        shown: False for an attachment, an alternative that clients pass over, or what only some clients would find.
        extra: Whether this is a further reading of bytes that another part covers.
        rivals: Other readings that are as likely. Only what they all show may count for the message.
        holds_files: Whether there are uuencoded files in its text, which some clients take out.
        damaged: Whether its header is broken, or its encoding turned out to be when its text was read.
    """

    __slots__ = (
        "damaged",
        "encoding",
        "extra",
        "filename",
        "holds_files",
        "label",
        "media_type",
        "rivals",
        "shown",
        "span",
    )

    def __init__(self, label: PartLabel, span: Span, shown: bool, extra: bool, damaged: bool = False) -> None:
        self.label = label
        self.media_type = label.media_type
        self.filename = label.filename
        self.encoding = label.encoding
        self.span = span
        self.shown = shown
        self.extra = extra
        self.damaged = damaged
        self.holds_files = False
        self.rivals: list[Part] = []

    @property
    def charset(self) -> str:
        return self.label.charsets[0] if self.label.charsets else ""

    @property
    def size(self) -> int:
        """In bytes, as encoded."""
        return self.span.end - self.span.start

    @property
    def is_page(self) -> bool:
        """Whether a client or a browser would lay it out as HTML."""
        if self.media_type in _PAGE_TYPES:
            return True
        return self.filename != "" and self.filename.lower().endswith(_PAGE_ENDINGS) and not self.shows_text

    @property
    def shows_text(self) -> bool:
        """Whether every client would show its text in the message itself."""
        return self.shown and self.media_type.startswith("text/")

    def decoded(self, limit: int | None = None) -> Decoded:
        """Its bytes, from at most `limit` encoded ones."""
        source, _, start, end, _ = self.span
        return decode_body(source[start : end if limit is None else min(end, start + limit)], self.encoding)

    def content(self) -> bytes:
        return self.decoded().content

    def text(self) -> str:
        return self.texts()[0]

    def texts(self, limit: int | None = None) -> list[str]:
        """Its text as most clients show it, and then as others might."""
        content, others, damaged = self.decoded(limit)
        self.damaged |= damaged and (limit is None or self.size <= limit)
        is_page = self.is_page
        texts = texts_of(content, self.label.charsets, is_page)
        for other in others:
            texts += texts_of(other, self.label.charsets, is_page)
        if self.label.joins_lines and not is_page:
            texts = [_SOFT_BREAK.sub("", text) for text in texts] + texts
        if self.holds_files:
            texts.append(_UUENCODED_LINE.sub("", texts[0]))
        return texts
