"""A part of a message: a span of its bytes, which is decoded only when it is read."""

import re
from typing import NamedTuple

from stockade.formats.mail.mime.charsets import texts_of
from stockade.formats.mail.mime.labels import PartLabel
from stockade.formats.mail.mime.transfer import Decoded, decode_body

PAGE_ENDINGS = (".htm", ".html", ".shtm", ".shtml", ".xht", ".xhtml", ".hta", ".svg")

_PAGE_TYPES = frozenset(("text/html", "text/x-amp-html", "text/watch-html", "application/xhtml+xml", "image/svg+xml"))
_CALENDAR_TYPES = frozenset(("text/calendar", "text/x-vcalendar", "application/ics"))
_TEXT_ENDINGS = (".txt", ".url")
_WORD_PROCESSOR_TYPES = frozenset(("application/rtf", "application/x-rtf", "application/msword"))
_WORD_PROCESSOR_ENDINGS = (".rtf", ".doc", ".dot")
_FILE_TYPES = ("application/", "image/", "audio/", "video/", "font/", "model/")
_BINARY = re.compile(rb"[\x01-\x08\x10-\x1a]")
_CALENDAR_FOLD = re.compile(r"\r?\n[ \t]")
_CALENDAR_ESCAPE = re.compile(r"\\([nN,;\\])")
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
        return self.filename != "" and self.filename.lower().endswith(PAGE_ENDINGS) and not self.shows_text

    @property
    def is_calendar(self) -> bool:
        return self.media_type in _CALENDAR_TYPES or self.filename[-4:].lower() in (".ics", ".vcs")

    @property
    def is_file(self) -> bool:
        """Whether it is something to open, and not the message's own text in some form."""
        if self.shows_text:
            return self.media_type == "text/rtf"
        return bool(self.filename) or self.label.attached or not self.media_type.startswith("text/")

    @property
    def is_for_word_processor(self) -> bool:
        """Whether it is labelled as a document. Word opens plain text and HTML under such a label too."""
        return self.media_type in _WORD_PROCESSOR_TYPES or self.filename.lower().endswith(_WORD_PROCESSOR_ENDINGS)

    @property
    def holds_text(self) -> bool:
        """Whether it is labelled as text, or has a label that says little and begins like text."""
        if self.media_type.startswith("text/") or self.is_page or self.is_calendar:
            return True
        if self.filename.lower().endswith(_TEXT_ENDINGS):
            return True
        names_a_format = self.media_type.startswith(_FILE_TYPES) and self.media_type != "application/octet-stream"
        if (self.filename or names_a_format) and not self.is_for_word_processor:
            return False
        return not _BINARY.search(self.decoded(1000).content)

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
        if self.is_calendar:
            unfolded = list(map(_calendar_text, texts))
            return unfolded if self.media_type in _CALENDAR_TYPES else unfolded + texts
        return texts


def _calendar_text(text: str) -> str:
    """Without iCalendar's folds, which may come in the middle of a word or a link, and without its escapes."""
    unfolded = _CALENDAR_FOLD.sub("", text)
    return _CALENDAR_ESCAPE.sub(lambda escape: "\n" if escape[1] in "nN" else escape[1], unfolded)
