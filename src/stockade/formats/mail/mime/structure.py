"""Finding a message's parts, under every reading of its structure.

A MIME parser gives one reading, and copies each level of nesting. This walk keeps offsets into the message, follows
each reading where the structure is ambiguous, and stops at limits that no ordinary mail reaches.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stockade.core.errors import Unreadable
from stockade.formats.mail.mime.headers import Header, header_readings, header_text, raw_text
from stockade.formats.mail.mime.labels import PLAIN, PartLabel, labels_of
from stockade.formats.mail.mime.parts import Part, Span
from stockade.formats.mail.mime.transfer import ENCODED

MAX_PARTS = 20_000  # containers, further readings and lines that look like boundaries included
MAX_DEPTH = 128
MAX_SEARCHED_BYTES = 2 << 30
MAX_UNPACKED_BYTES = 256 << 20  # of encoded containers
MAX_ALL_HEADERS_BYTES = 16 << 20

MESSAGE = "message/rfc822"
_REPORTS = ("delivery-status", "disposition-notification", "feedback-report", "tracking-status")
SAVED_PAGE_ENDINGS = (".mht", ".mhtml")
_MESSAGE_ENDINGS = (".eml", *SAVED_PAGE_ENDINGS)
_DELIMITER_END = re.compile(rb"(--)?[ \t]*+\r*+(?:\n|\Z)")
_ANY_DELIMITER = re.compile(rb"\n--([^\r\n]{1,200})\r?\n(?=(?i:content-))")
_UUENCODED_FILE = re.compile(rb"\nbegin [0-7]{3,4} ([^\r\n]{1,300})\r?\n(?=[!-M][ -`]+\r?\n)")
_SOMETHING = re.compile(rb"\S")


class Place(NamedTuple):
    """What a container hands down to its parts."""

    shown: bool = True
    extra: bool = False
    depth: int = 0
    within: Part | None = None
    default_type: str = PLAIN
    saved_page: str = ""  # the name of the file that they are in, if a browser opens it

    def doubted(self) -> "Place":
        return self._replace(shown=False, extra=True)


class _Division(NamedTuple):
    """A multipart body, cut at one boundary."""

    bodies: list[tuple[int, int]]
    n_before_close: int
    outside: list[tuple[int, int]]  # the preamble and the epilogue
    closed: bool
    near_misses: set[bytes]  # lines that only begin like the delimiter


class Structure:
    """Gathers what one message holds.

    Attributes:
        asides: Text outside any part, which some clients show: preambles, stray lines, attached messages' subjects.
        epilogues: Text after a closing delimiter, where mailing lists put their footers.
        messages: The attached messages, outermost first.
        boundary: That of the message itself, if it has parts.
        broken: Whether the message's own multipart is malformed.
        ambiguous: Whether the fields of some part give it two types or two encodings.
    """

    def __init__(self) -> None:
        self.asides: list[str] = []
        self.epilogues: list[str] = []
        self.messages: list[Part] = []
        self.boundary = ""
        self.broken = False
        self.ambiguous = False
        self._delimiters: set[bytes] = set()
        self._n_parts = 0
        self._n_searched = 0
        self._n_unpacked = 0
        self._n_header_bytes = 0

    def parts(self, source: bytes, start: int, end: int, headers: list[Header], place: Place) -> list[Part]:
        """The leaves under a header, whose readings are given."""
        if place.depth > MAX_DEPTH:
            raise Unreadable(f"it is over the limit of {MAX_DEPTH} levels of nesting")
        self._n_header_bytes += headers[-1].body_start - start
        if self._n_header_bytes > MAX_ALL_HEADERS_BYTES:
            raise Unreadable(f"its parts' headers are over the limit of {MAX_ALL_HEADERS_BYTES >> 20} MB")
        header = headers[0]
        labels = labels_of(header.fields, place.default_type)
        if len(headers) == len(labels.readings) == 1 and header.regular:
            span = Span(source, start, min(header.body_start, end), end, place.within)
            return self._labelled(labels.readings[0], span, place)
        return self._under_each_reading(source, start, end, headers, place)

    def _under_each_reading(
        self, source: bytes, start: int, end: int, headers: list[Header], place: Place
    ) -> list[Part]:
        readings: dict[tuple[PartLabel, int], list[Part]] = {}
        for header in headers:
            if header.stray_text:
                self.asides.append(header.stray_text)
            span = Span(source, start, min(header.body_start, end), end, place.within)
            for label in labels_of(header.fields, place.default_type).readings:
                if (label, span.start) not in readings:
                    readings[label, span.start] = self._labelled(label, span, place.doubted() if readings else place)
        first, *others = readings.values()
        if place.depth and not headers[0].regular and len(first) == 1:
            first[0].damaged = True
        if others and labels_of(headers[0].fields, place.default_type).disputed:
            _dispute(first, others)
        if (
            others
            and len({(label.media_type, label.encoding in ENCODED and label.encoding) for label, _ in readings}) > 1
        ):
            self.ambiguous = True
        return first + [part for reading in others for part in reading]

    def _count_part(self) -> None:
        self._n_parts += 1
        if self._n_parts > MAX_PARTS:
            raise Unreadable(f"it is over the limit of {MAX_PARTS:,} parts")

    def _count_search(self, span: Span) -> None:
        self._n_searched += span.end - span.start
        if self._n_searched > MAX_SEARCHED_BYTES:
            raise Unreadable("its size times its nesting is over the limit")

    def _labelled(self, label: PartLabel, span: Span, place: Place) -> list[Part]:
        self._count_part()
        if label.attached and place.shown:
            place = place._replace(shown=False)
        if label.filename and label.filename.lower().rstrip(". ").endswith(SAVED_PAGE_ENDINGS):
            place = place._replace(saved_page=label.filename)
        part = Part(label, span, place.shown, place.extra)
        if place.saved_page and part.is_page:
            part.filename = part.filename or place.saved_page
        if label.media_type.startswith("multipart/"):
            return self._multipart(part, place)
        if label.media_type.startswith("message/"):
            if label.media_type.endswith(_REPORTS):
                return [
                    Part(PartLabel(encoding=label.encoding if label.encoding in ENCODED else ""), span, False, True)
                ]
            return self._message(part, place)
        if label.filename and label.filename.lower().rstrip(". ").endswith(_MESSAGE_ENDINGS):
            return [part, *self._message(part, place._replace(shown=False))]
        if label.media_type == PLAIN and label.encoding not in ENCODED:
            files = self._uuencoded_files(span, place)
            part.holds_files = bool(files)
            return [part, *files]
        return [part]

    def _uuencoded_files(self, span: Span, place: Place) -> list[Part]:
        """The uuencoded files in a plain text, which Outlook and Thunderbird offer as attachments."""
        self._count_search(span)
        found = _UUENCODED_FILE.search(span.source, max(span.start - 1, 0), span.end)
        files = []
        while found:
            following = _UUENCODED_FILE.search(span.source, found.end(), span.end)
            label = PartLabel(
                "application/octet-stream", "x-uuencode", filename=header_text(found[1].decode("latin-1"))
            )
            file_span = span._replace(start=found.end(), end=following.start() if following else span.end)
            files += self._labelled(label, file_span, place.doubted())
            found = following
        return files

    def _unpacked(self, container: Part) -> list[Span]:
        """A container's decoded bytes, under each reading."""
        self._n_unpacked += container.size
        if self._n_unpacked > MAX_UNPACKED_BYTES:
            raise Unreadable(f"its encoded containers are over the limit of {MAX_UNPACKED_BYTES >> 20} MB")
        content, others, _ = container.decoded()
        self._n_unpacked += sum(map(len, others))
        return [Span(reading, 0, 0, len(reading), container) for reading in (content, *others)]

    def _message(self, container: Part, place: Place) -> list[Part]:
        """The leaves of an attached message. RFC 2046 forbids encoding one, so only some clients decode it."""
        if not place.extra:
            self.messages.append(container)
        spans = [container.span]
        if container.encoding in ENCODED:
            spans = self._unpacked(container)
            as_written = header_readings(container.span.source, container.span.start, container.span.end)[0]
            if as_written.fields:
                spans.append(container.span)
        parts: list[Part] = []
        for source, _, start, end, within in spans:
            inner = Place(place.shown, place.extra, place.depth + 1, within, PLAIN, place.saved_page)
            headers = header_readings(source, start, end)
            self.asides += [header_text(value) for name, value in headers[0].fields if name == "subject"]
            parts += self.parts(source, start, end, headers, inner.doubted() if parts else inner)
        return parts

    def _multipart(self, container: Part, place: Place) -> list[Part]:
        label = container.label
        spans = [container.span]
        if label.encoding in ENCODED:
            spans += [span for span in self._unpacked(container) if len(span.source) != container.size]
        parts: list[Part] = []
        for span in spans:
            for boundary in label.boundaries:
                parts += self._divided(label, span, boundary, place.doubted() if parts else place)
        if not place.depth and not place.extra:
            self.broken |= not parts or label.encoding not in ("", "7bit", "8bit", "binary")
        if parts:
            return parts
        # A multipart whose boundary never comes is shown as text by many clients. Others look for a boundary.
        parts = [Part(label._replace(media_type=PLAIN), container.span, place.shown, place.extra, damaged=True)]
        self._count_search(container.span)
        source, _, start, end, _ = container.span
        if guess := _ANY_DELIMITER.search(source, max(start - 1, 0), end):
            parts += self._divided(label, container.span, guess[1].decode("latin-1").rstrip(), place.doubted())
        return parts

    def _divided(self, label: PartLabel, span: Span, boundary: str, place: Place, loosely: bool = False) -> list[Part]:
        """The leaves between one boundary's delimiters. Read loosely, a delimiter may have anything after it."""
        delimiter = b"--" + boundary.encode("latin-1", "replace")
        self._delimiters.add(delimiter)
        division = self._division(span, delimiter, loosely)
        if division.bodies and not place.depth and not place.extra:
            self.boundary = boundary
            self.broken = not division.closed
        default_type = MESSAGE if label.media_type == "multipart/digest" else PLAIN
        inner = Place(place.shown, place.extra, place.depth + 1, span.within, default_type, place.saved_page)
        branches = []
        ids = []
        for index, (start, end) in enumerate(division.bodies):
            headers = header_readings(span.source, start, end)
            body_place = inner if index < division.n_before_close else inner.doubted()
            branches.append(self.parts(span.source, start, end, headers, body_place))
            ids.append(dict(headers[0].fields).get("content-id", "").strip("<> ") if label.start else "")
        _hide_passed_over(label, branches[: division.n_before_close], ids)
        parts = [part for branch in branches for part in branch]
        if parts and not loosely:
            for index, (start, end) in enumerate(division.outside):
                if _SOMETHING.search(span.source, start, end):
                    text = raw_text(span.source[start:end].decode("latin-1"))
                    (self.epilogues if index else self.asides).append(text)
        if any({line, line.removesuffix(b"--")}.isdisjoint(self._delimiters) for line in division.near_misses):
            parts += self._divided(label, span, boundary, place.doubted() if parts else place, loosely=True)
        return parts

    def _division(self, span: Span, delimiter: bytes, loosely: bool) -> _Division:
        self._count_search(span)
        source, _, piece_start, end, _ = span
        bodies: list[tuple[int, int]] = []
        outside: list[tuple[int, int]] = []
        near_misses = set()
        n_before_close = None
        pieces = outside
        for line_start in _lines_beginning(span, delimiter):
            ending = _DELIMITER_END.match(source, line_start + len(delimiter), end)
            if not ending or len(bodies) > MAX_PARTS or len(outside) > 1:
                self._count_part()
            line_end = ending.end() if ending else (source.find(b"\n", line_start, end) + 1 or end)
            if not ending and not loosely:
                near_misses.add(source[line_start:line_end].rstrip())
                continue
            # The line break before a delimiter belongs to it.
            piece_end = line_start - (2 if source.startswith(b"\r\n", max(line_start - 2, 0)) else 1)
            if pieces is outside or piece_start < line_start:
                pieces.append((piece_start, max(piece_start, piece_end)))
            else:
                self._count_part()
            piece_start = line_end
            pieces = outside if ending and ending[1] else bodies
            if pieces is outside and n_before_close is None:
                n_before_close = len(bodies)
        pieces.append((piece_start, end))
        closed = n_before_close is not None
        return _Division(
            bodies, len(bodies) if n_before_close is None else n_before_close, outside, closed, near_misses
        )


def _lines_beginning(span: Span, prefix: bytes) -> Iterator[int]:
    """Where each line that begins with the prefix starts."""
    source, _, start, end, _ = span
    if source.startswith(prefix, start, end):
        yield start
    needle = b"\n" + prefix
    while (start := source.find(needle, start, end) + 1) > 0:
        yield start


def _hide_passed_over(label: PartLabel, branches: list[list[Part]], ids: list[str]) -> None:
    """Hide the branches that clients do not show.

    They show the last alternative that they can, and only the first of related parts unless another is named.
    """
    if label.media_type == "multipart/alternative":
        readable = [branch for branch in branches if any(part.media_type in (PLAIN, "text/html") for part in branch)]
        chosen = readable[-1] if readable else None
    elif label.media_type == "multipart/related" and branches:
        chosen = branches[ids.index(label.start) if label.start in ids[: len(branches)] else 0]
    else:
        return
    for branch in branches:
        if branch is not chosen:
            for part in branch:
                part.shown = False


def _dispute(first: list[Part], others: list[list[Part]]) -> None:
    """Let the first reading of a part with a repeated field count only as far as all agree."""
    if all(len(reading) == 1 for reading in (first, *others)):
        first[0].rivals += [reading[0] for reading in others]
    else:
        for part in first:
            part.shown = False
