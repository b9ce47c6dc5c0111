"""Changing a real message: its texts and its header fields. Whatever is not changed keeps its bytes."""

import base64
import binascii
import re
from collections.abc import Iterable, Mapping

from stockade.formats.mail.mime.charsets import encode, likeliest_codec, texts_of
from stockade.formats.mail.mime.headers import MIME_FIELDS
from stockade.formats.mail.mime.message import Mail, normalised, split_header
from stockade.formats.mail.mime.parts import Part
from stockade.formats.mail.mime.transfer import BASE64, QUOTED_PRINTABLE, UUENCODE

_FIELD_START = re.compile(r"\r?\n(?![ \t])")


def with_texts(mail: Mail, texts: Iterable[tuple[Part, str]]) -> bytes:
    """The message with new text in some parts, in each one's own charset and encoding where they can hold it.

    A further reading of bytes that another part covers is left as it is.
    """
    written = {part: _with_text(part, text) for part, text in texts if not part.extra}
    return _spliced(mail.source, None, written)


def _spliced(source: bytes, container: Part | None, written: dict[Part, bytes]) -> bytes:
    """The bytes of the message, or of an encoded container in it, with the rewritten parts in their places."""
    replacements = {}
    for part in written:
        holder: Part | None = part
        while holder is not None and holder.span.within is not container:
            holder = holder.span.within
        if holder is part:
            replacements[part] = written[part]
        elif holder is not None and holder not in replacements:
            replacements[holder] = _with_content(holder, _spliced(holder.content(), holder, written), {})
    pieces = []
    position = 0
    for part in sorted(replacements, key=lambda part: part.span.head_start):
        if part.span.head_start >= position:
            pieces += [source[position : part.span.head_start], replacements[part]]
            position = part.span.end
    return b"".join([*pieces, source[position:]])


def _with_text(part: Part, text: str) -> bytes:
    """The part's header and body."""
    content = encode(text, likeliest_codec(part.content(), part.charset, part.is_page))
    if content is not None and texts_of(content, part.label.charsets, part.is_page)[0] == text:
        return _with_content(part, content, {})
    return _with_content(part, text.encode(errors="replace"), {"Content-Type": f"{part.media_type}; charset=utf-8"})


def _with_content(part: Part, content: bytes, fields: dict[str, str]) -> bytes:
    if part.encoding in UUENCODE:
        fields = fields | {"Content-Transfer-Encoding": "8bit"}
    elif part.encoding == BASE64:
        content = base64.encodebytes(content)
    elif part.encoding == QUOTED_PRINTABLE:
        content = binascii.b2a_qp(content, istext=b"\0" not in content)
    head = part.span.source[part.span.head_start : part.span.start].decode("latin-1")
    return _head_with(head, fields) + content


def with_text_part(message: bytes, text: str) -> bytes:
    """The message with a plain-text part in front of what it holds."""
    head, body = split_header(normalised(message).decode("latin-1"))
    boundary = "=_padded"
    while boundary in body:
        boundary += str(len(body))
    inner = "".join(f"{line}\n" for line in _FIELD_START.split(head) if _name(line) in MIME_FIELDS)
    fields = {
        "Content-Type": f'multipart/mixed; boundary="{boundary}"',
        "Content-Transfer-Encoding": "8bit",
        "Content-Disposition": "inline",
    }
    added = f"--{boundary}\nContent-Type: text/plain; charset=utf-8\n\n{text}\n".encode()
    return _head_with(head, fields) + added + f"--{boundary}\n{inner}\n{body}\n--{boundary}--\n".encode("latin-1")


def with_fields(message: bytes, fields: Mapping[str, str]) -> bytes:
    """The message with these fields in place of any of the same names, or else at the end of its header."""
    head, body = split_header(normalised(message).decode("latin-1"))
    return _head_with(head, fields) + body.encode("latin-1")


def _head_with(head: str, fields: Mapping[str, str]) -> bytes:
    """A header with the blank line that ends it."""
    new = {name.lower(): f"{name}: {value}" for name, value in fields.items()}
    unplaced = dict(new)
    lines = []
    for line in filter(None, _FIELD_START.split(head.rstrip("\r\n"))):
        name = _name(line) if new else ""
        if name not in new:
            lines.append(line)
        elif name in unplaced:
            lines.append(unplaced.pop(name))
    return "\n".join([*lines, *unplaced.values(), "", ""]).encode("latin-1", "replace")


def _name(line: str) -> str:
    return line.partition(":")[0].strip().lower()
