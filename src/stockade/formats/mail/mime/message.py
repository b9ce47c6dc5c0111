"""A message: its own header fields, and its parts under every reading."""

import codecs
import re
from itertools import repeat
from typing import NamedTuple

from stockade.core.errors import Unreadable
from stockade.formats.mail.mime.headers import (
    MAX_FIELD_CHARACTERS,
    MAX_HEADER_BYTES,
    SENDERS_FIELDS,
    Field,
    header_readings,
    header_text,
    is_utf8,
)
from stockade.formats.mail.mime.parts import Part
from stockade.formats.mail.mime.structure import Place, Structure

MAX_COPIED_BYTES = 128 << 20  # of attached messages, each of which repeats those inside it

_TRANSPORT_FIELDS = frozenset(
    "received return-path delivered-to envelope-to mime-version sender bcc authentication-results".split()
)
_NAMING_FIELDS = ("subject", "from", "reply-to", "x-mailer", "user-agent")
_OUTERMOST = Place()
_BARE_CR = re.compile(rb"\r(?![\r\n])")
_BARE_CR_BEFORE_STRUCTURE = re.compile(rb"\r(?:--|[Cc][Oo][Nn][Tt][Ee][Nn][Tt]-)")


class Mail(NamedTuple):
    """A parsed message. Nothing is decoded until it is asked for."""

    source: bytes
    fields: list[Field]  # all of its own header, top first
    headers: dict[str, str]  # those that the sender writes, by lower-case name; repeats are joined
    parts: list[Part]
    asides: list[str]  # text outside any part, which some clients show
    epilogues: list[str]
    messages: list[Part]  # the parts that are attached messages, outermost first
    boundary: str
    malformed: bool
    ambiguous: bool  # whether clients would differ on where its parts are, or on what they are

    def header(self, name: str) -> str:
        """A sender's field, decoded. Of a very long one, every word is kept, the later ones once each."""
        text = header_text(self.headers.get(name, ""), self.parts[0].charset)
        if len(text) <= MAX_FIELD_CHARACTERS:
            return text
        text = " ".join(text.split())
        cut = text.rfind(" ", 0, MAX_FIELD_CHARACTERS) + 1
        return text[:cut] + " ".join(dict.fromkeys(text[cut:].lower().split()))

    def unshortened(self) -> "Mail":
        """The same message with each of `headers` whole, which may then be a megabyte long."""
        values: dict[str, list[str]] = {name: [] for name in self.headers}
        for name, value in self.fields:
            if name in values:
                values[name].append(value)
        return self._replace(headers={name: " ".join(repeats) for name, repeats in values.items()})

    @property
    def attachments(self) -> list[Part]:
        """The parts that are files, those of attached messages included."""
        return [part for part in self.parts if part.filename or not part.media_type.startswith("text/")]

    @property
    def attached_messages(self) -> list[bytes]:
        """The messages inside this one, outermost first."""
        copies = []
        room = MAX_COPIED_BYTES
        for part in self.messages:
            room -= part.size
            if room < 0:
                break
            copies.append(part.content())
        return copies

    @property
    def broken(self) -> bool:
        return self.malformed or any(part.damaged for part in self.parts)

    @property
    def has_long_field(self) -> bool:
        """Whether a field that names the sender or the subject has thousands of characters."""
        return max(map(len, map(self.headers.get, _NAMING_FIELDS, repeat("")))) >= MAX_FIELD_CHARACTERS

    @property
    def eight_bit_subject(self) -> bool:
        """Whether the subject has raw bytes that are neither ASCII nor UTF-8."""
        subject = self.headers.get("subject", "")
        return not subject.isascii() and not is_utf8(subject)


def parse_mail(content: bytes) -> Mail:
    """Find a message's fields and parts. Raises `Unreadable` for what is not mail, or is past a limit."""
    source = normalised(content)
    headers = header_readings(source, 0, len(source))
    fields = headers[0].fields
    senders_fields = _senders_fields(fields)
    if not senders_fields and _TRANSPORT_FIELDS.isdisjoint(dict(fields)):
        raise Unreadable("it is empty or not a mail message")
    structure = Structure()
    parts = structure.parts(source, 0, len(source), headers, _OUTERMOST)
    if b"\r" in source and _has_bare_cr(source, headers[0].body_start):
        lines = _with_lf(source)
        parts += structure.parts(lines, 0, len(lines), header_readings(lines, 0, len(lines)), _OUTERMOST.doubted())
    return Mail(
        source,
        fields,
        senders_fields,
        parts,
        structure.asides,
        structure.epilogues,
        structure.messages,
        structure.boundary,
        structure.broken,
        structure.ambiguous,
    )


def normalised(content: bytes) -> bytes:
    """The message without what a text editor may add: a byte-order mark, or CR alone as the line ending."""
    content = content.removeprefix(codecs.BOM_UTF8)
    if content.find(b"\n", 0, 4096) < 0 and content.count(b"\r") > 2 * content.count(b"\n"):
        return _with_lf(content)
    return content


def _with_lf(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _has_bare_cr(source: bytes, body_start: int) -> bool:
    """Whether a client that takes a lone CR for a line break would find another structure."""
    return bool(_BARE_CR.search(source, 0, body_start) or _BARE_CR_BEFORE_STRUCTURE.search(source, body_start))


def _senders_fields(fields: list[Field]) -> dict[str, str]:
    """The fields that the sender writes, by name. All but the subject are shortened."""
    headers: dict[str, str] = {}
    subjects = []
    for name, value in fields:
        if name not in SENDERS_FIELDS:
            continue
        if name == "subject":
            subjects.append(value)
        elif name in headers:
            headers[name] = _shortened(f"{headers[name]} {value}")
        else:
            headers[name] = value if len(value) <= MAX_FIELD_CHARACTERS else _shortened(value)
    if subjects:
        headers["subject"] = " | ".join(subjects)
    return headers


def _shortened(value: str) -> str:
    """A long value loses its middle, since an address stands at one end or the other."""
    half = MAX_FIELD_CHARACTERS // 2
    return value if len(value) <= MAX_FIELD_CHARACTERS else f"{value[: half - 1]} {value[-half:]}"


def split_header(text: str) -> tuple[str, str]:
    """The header block and the body of a message that was decoded as Latin-1."""
    head = text[: MAX_HEADER_BYTES + 1].encode("latin-1", "replace")
    body_start = header_readings(head, 0, len(head))[0].body_start
    return text[:body_start].rstrip("\r\n"), text[body_start:]
