"""Changing a message's X-Spam headers, and no other byte of it."""

import re
from collections.abc import Sequence

_HEADER_END = re.compile(rb"\n\r?\n")
_SPAM_FIELD = rb"X-Spam-[^:\r\n]*:[^\n]*(?:\n[ \t][^\n]*)*"
_SPAM_LINES = re.compile(rb"^" + _SPAM_FIELD + rb"\n?", re.IGNORECASE | re.MULTILINE)
# Some readers take a lone carriage return for the end of a line.
_SMUGGLED = re.compile(rb"\rX-Spam-[^:\r\n]*:[^\r\n]*", re.IGNORECASE)
# Ours go first, but after an mbox line, and after any indented line, which would otherwise continue ours.
_PREAMBLE = re.compile(rb"(?:From (?![ \t]*:)[^\n]*\n)?(?:[ \t][^\n]*\n)*")


def header_length(message: bytes) -> int:
    """The length of the header block, up to and not including its blank line."""
    if message.startswith((b"\n", b"\r\n")):
        return 0
    end = _HEADER_END.search(message)
    return end.start() + 1 if end else len(message)


def line_ending(message: bytes) -> bytes:
    start = message.find(b"\n") + 1 if message.startswith(b"From ") else 0
    end = message.find(b"\n", start)
    return b"\r\n" if end > 0 and message[end - 1] == ord("\r") else b"\n"


def with_spam_headers(message: bytes, fields: Sequence[str]) -> bytes:
    """The message with these header lines in place of any X-Spam headers that it came with."""
    length, ending = header_length(message), line_ending(message)
    head = _SMUGGLED.sub(b"", _SPAM_LINES.sub(b"", message[:length]))
    start = _PREAMBLE.match(head).end()  # type: ignore[union-attr]
    return b"".join(
        [head[:start], *(field.encode("ascii") + ending for field in fields), head[start:], message[length:]]
    )
