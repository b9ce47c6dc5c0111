"""Undoing transfer encodings. Where decoders disagree about a damaged body, each of their results is given."""

import binascii
import io
import re
from contextlib import suppress
from typing import NamedTuple

BASE64 = "base64"
QUOTED_PRINTABLE = "quoted-printable"
UUENCODE = frozenset(("x-uuencode", "uuencode", "x-uue", "uue"))
ENCODED = frozenset((BASE64, QUOTED_PRINTABLE, *UUENCODE))

MAX_BASE64_CHUNKS = 500_000

_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(byte for byte in range(256) if byte not in _ALPHABET + b"=")
_CHUNK_END = re.compile(rb"=+")
_NOT_A_BASE64_LINE = re.compile(rb"^[ \t]*+[A-Za-z0-9+/=]*+[ \t\r]*+[^\n].*", re.MULTILINE)
_ODD_ESCAPE = re.compile(rb"=(?:[= \t]|\r(?!\n))")
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]*+\r?\n")
_UU_LINE = re.compile(rb"^(?:(begin )|(end\r?$)|[!-M][ -`]+)", re.MULTILINE)


class Decoded(NamedTuple):
    """A body without its transfer encoding."""

    content: bytes
    others: tuple[bytes, ...] = ()  # what other decoders make of it
    damaged: bool = False


def decode_body(body: bytes, encoding: str) -> Decoded:
    if encoding == BASE64:
        return decode_base64(body)
    if encoding == QUOTED_PRINTABLE:
        return Decoded(_decode_quoted_printable(body))
    if encoding in UUENCODE:
        return Decoded(_decode_uuencode(body), (body,))
    return Decoded(body)


def decode_base64(body: bytes) -> Decoded:
    """Decode base64 that may be damaged.

    Most clients start afresh after padding. Others stop, read through it, or show lines that are not base64.
    """
    with suppress(binascii.Error):
        return Decoded(binascii.a2b_base64(body.replace(b"\n", b"").replace(b"\r", b""), strict_mode=True))
    letters = body.translate(None, _NOT_BASE64)
    chunks = _CHUNK_END.split(letters, MAX_BASE64_CHUNKS)
    others = []
    if any(len(chunk) % 4 < 2 for chunk in chunks[:-1]):  # padding where none belongs
        others.append(_unpadded_base64(letters))
        others.append(_unpadded_base64(letters.replace(b"=", b"A")))
    if body.translate(None, _ALPHABET + b"=\r\n"):
        others.append(_unpadded_base64(chunks[0]))
        first = _NOT_A_BASE64_LINE.search(body)  # such as a footer that a mailing list appended
        if first:
            before = body[: first.start()].translate(None, _NOT_BASE64).partition(b"=")[0]
            others.append(_unpadded_base64(before) + b"\n" + body[first.start() :])
    content = b"".join(map(_unpadded_base64, chunks))
    return Decoded(content, tuple(other for other in dict.fromkeys(others) if other != content), damaged=True)


def _unpadded_base64(letters: bytes) -> bytes:
    letters = letters.replace(b"=", b"")
    if len(letters) % 4 == 1:  # a lone letter holds no whole byte
        letters = letters[:-1]
    return binascii.a2b_base64(letters + b"==")


def _decode_quoted_printable(body: bytes) -> bytes:
    """Decode as clients do.

    `a2b_qp` alone keeps a soft break that has spaces after it, drops the text after `=` and a bare CR, and skips `==`.
    """
    if not _ODD_ESCAPE.search(body):
        return binascii.a2b_qp(body)
    lines = io.BytesIO(body)
    content = bytearray()
    while piece := lines.read(1 << 16) + lines.readline():  # in pieces, since `sub` keeps an object for each match
        piece = _PADDED_SOFT_BREAK.sub(b"=\n", piece).replace(b"=\r", b"=3D\r")
        content += binascii.a2b_qp(piece.replace(b"==", b"=3D=").replace(b"==", b"=3D="))
    return bytes(content)


def _decode_uuencode(body: bytes) -> bytes:
    content = bytearray()
    for line in _UU_LINE.finditer(body):
        if line[2]:
            break
        if line[1]:
            content.clear()
        else:
            n_letters = ((line[0][0] - 32) * 4 + 2) // 3
            with suppress(binascii.Error):
                content += binascii.a2b_uu(line[0][: 1 + n_letters])
    return bytes(content)
