"""A header: where it ends, its fields, and their text."""

import binascii
import re
from itertools import groupby, repeat
from typing import NamedTuple

from stockade.core.errors import Unreadable
from stockade.formats.mail.mime.charsets import UTF8, WESTERN, codec_of, decode, likeliest_codec
from stockade.formats.mail.mime.transfer import decode_base64

MAX_HEADER_BYTES = 1 << 20
MAX_FIELD_CHARACTERS = 4000
SPACES = " \t\r\n"  # `str.strip` would also take \x85 and \xa0, which may end a UTF-8 character

Field = tuple[str, str]  # the lower-case name, and the value as written

MIME_FIELDS = frozenset(("content-type", "content-transfer-encoding", "content-disposition"))
# As opposed to what a relay, a filter or the reader's mail client adds.
SENDERS_FIELDS = MIME_FIELDS | frozenset(
    "from reply-to subject date message-id to cc x-mailer user-agent x-priority x-msmail-priority precedence "
    "in-reply-to references list-id list-unsubscribe organization".split()
)

_ENVELOPE_LINE = re.compile(rb">?From (?![ \t]*:)[^\n]*\n")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_VALUE = r"[ \t]*+(.*+(?>\n[ \t].*+)*+)"
_LINE = re.compile(rf"\n(?:([!-9;-~]++):)?{_VALUE}")  # a field, or without a name any other line
_LOOSE_FIELD = re.compile(rf"\n([!-9;-~]++)[ \t]*+:{_VALUE}")
_FIELD_LINES = re.compile(r"(?>\n(?:[!-9;-~]++[ \t]*+:|[ \t]).*+)*+")
_ENCODED_WORD = re.compile(r"=\?([^?]*+)\?([bBqQ])\?([^?]*+)\?=")


class Header(NamedTuple):
    """One reading of where a header ends and what it holds."""

    fields: list[Field]
    body_start: int
    stray_text: str = ""  # lines that are no fields, which some clients take for the body
    regular: bool = True


def header_readings(source: bytes, start: int, end: int) -> list[Header]:
    """The header that begins at `start`: as most clients read it, and then as others might."""
    if envelope := _ENVELOPE_LINE.match(source, start, end):
        start = envelope.end()
    if source.startswith((b"\n", b"\r\n"), start, end):
        return [Header([], source.index(b"\n", start) + 1)]
    limit = min(end, start + MAX_HEADER_BYTES)
    blank = _BLANK_LINE.search(source, start, limit)
    head_end, body_start = blank.span() if blank else (limit, limit)
    head = "\n" + source[start:head_end].decode("latin-1")
    pieces = _LINE.split(head.removesuffix("\n"))  # for each line: nothing, its name or None, and its value
    names = pieces[1::3]
    complete = blank is not None or limit == end
    if complete and all(names):
        values = map(str.rstrip, pieces[2::3], repeat(SPACES))
        return [Header(list(zip(map(str.lower, names), values, strict=True)), body_start)]
    return _irregular_readings(head, start, body_start, complete)


def _irregular_readings(head: str, start: int, body_start: int, complete: bool) -> list[Header]:
    """The readings of a broken header. Clients end it at a stray line or a blank one, and may skip `Name : value`."""
    regular_end = _FIELD_LINES.match(head).end()  # type: ignore[union-attr]
    before = _loose_fields(head[:regular_end])
    after = _loose_fields(head[regular_end:])
    if not complete and (len(head) - regular_end < 1000 or any(name in MIME_FIELDS for name, _ in after)):
        raise Unreadable(f"its header is over the limit of {MAX_HEADER_BYTES >> 20} MB")
    if not head[regular_end:].strip():
        readings = [Header(before, body_start)]
    else:
        short = Header(before, start + regular_end, regular=False)
        long = Header(before + after, body_start, _LOOSE_FIELD.sub("", head[regular_end:]), regular=False)
        if any(name in MIME_FIELDS for name, _ in after):
            readings = [long, short._replace(body_start=body_start)] if before else [long, short]
        elif before and any(name in SENDERS_FIELDS for name, _ in after):
            readings = [long]
        elif complete and any(
            name == "content-transfer-encoding" or "message/" in value.lower() for name, value in before
        ):
            readings = [short, long]
        else:
            readings = [short]
    strict = [(name.lower(), value.rstrip(SPACES)) for name, value in _LINE.findall(head) if name]
    if _mime_fields(strict) != _mime_fields(before + after):
        readings.append(readings[0]._replace(fields=strict))
    return readings


def _loose_fields(head: str) -> list[Field]:
    return [(name.lower(), value.rstrip(SPACES)) for name, value in _LOOSE_FIELD.findall(head)]


def _mime_fields(fields: list[Field]) -> list[Field]:
    return [field for field in fields if field[0] in MIME_FIELDS]


def header_text(value: str, charset: str = "") -> str:
    """A field's value with its encoded words decoded. Raw bytes that are not UTF-8 are read in `charset`."""
    if "=?" not in value:
        return raw_text(value, charset)
    pieces = _ENCODED_WORD.split(value)
    runs: list[tuple[str | None, bytes]] = []
    for index in range(0, len(pieces), 4):
        between_words = 0 < index < len(pieces) - 1
        if pieces[index] and not (between_words and pieces[index].isspace()):
            runs.append((None, pieces[index].encode("latin-1", "replace")))
        if index + 1 < len(pieces):
            label, method, encoded = pieces[index + 1 : index + 4]
            runs.append((label.partition("*")[0].strip().lower()[:40], _word_bytes(method, encoded)))
    texts = []
    for label, run in groupby(runs, key=lambda run: run[0]):  # a character may be split between two words
        content = b"".join(word for _, word in run)
        if label is None:
            texts.append(raw_text(content.decode("latin-1"), charset))
        else:
            texts.append(decode(content, likeliest_codec(content, label)))
    return "".join(texts)


def _word_bytes(method: str, encoded: str) -> bytes:
    letters = encoded.encode("latin-1", "replace")
    return decode_base64(letters).content if method in "bB" else binascii.a2b_qp(letters, header=True)


def raw_text(value: str, charset: str = "") -> str:
    """Bytes that have no label of their own, given one to a character, as text."""
    if value.isascii() and "\x1b" not in value:
        return value
    content = value.encode("latin-1", "replace")
    if value.isascii():
        return decode(content, "iso2022_jp_ext")
    if is_utf8(value):
        return decode(content, UTF8)
    codec = codec_of(charset)
    return decode(content, WESTERN if codec is None or codec.startswith("utf") else codec)


def is_utf8(value: str) -> bool:
    """Whether a raw value is valid UTF-8, which RFC 6532 allows in a header."""
    try:
        value.encode("latin-1").decode()
    except UnicodeError:
        return False
    return True
