"""Changing a message's X-Spam headers, and no other byte of it."""

import re
from collections.abc import Sequence

_HEADER_END = re.compile(rb"\n\r?\n")
_BARE_CR_HEADER_END = re.compile(rb"\r\r(?!\n)")
_SPAM_LINES = re.compile(rb"^X-Spam-[^:\r\n]*:[^\n]*(?:\n[ \t][^\n]*)*\n?", re.IGNORECASE | re.MULTILINE)
# Some readers take a lone carriage return for the end of a line.
_SMUGGLED_FIELD = rb"\rX-Spam-[^:\r\n]*:[^\r\n]*(?:\r[ \t][^\r\n]*)*"
# Where such fields fill a line, the line goes too: left empty, it would end the header.
_SMUGGLED = re.compile(
    rb"^(?>%b)++\r*+(?:\n[ \t][^\n]*)*\n|%b" % (2 * (_SMUGGLED_FIELD,)), re.IGNORECASE | re.MULTILINE
)
# Ours go first, but after an mbox line, and after any indented line, which would otherwise continue ours.
_PREAMBLE = re.compile(rb"(?:From (?![ \t]*:)[^\n]*\n)?(?:[ \t][^\n]*\n)*")
_MESSAGE_ID = re.compile(rb"\n(?i:message-id)[ \t]*:[ \t]*(?:\r?\n[ \t]+)?([^\r\n]{0,1000})")


def header_length(message: bytes) -> int:
    """The length of the header block, up to and not including its blank line, for a reader of line feeds."""
    if message.startswith((b"\n", b"\r\n")):
        return 0
    end = _HEADER_END.search(message)
    return end.start() + 1 if end else len(message)


def line_ending(message: bytes) -> bytes:
    start = message.find(b"\n") + 1 if message.startswith(b"From ") else 0
    end = message.find(b"\n", start)
    return b"\r\n" if end > 0 and message[end - 1] == ord("\r") else b"\n"


def message_id(message: bytes) -> str:
    found = _MESSAGE_ID.search(b"\n" + message[: header_length(message)])
    return found[1].strip().decode(errors="replace") if found else ""


def with_spam_headers(message: bytes, fields: Sequence[str]) -> bytes:
    """The message with these header lines in place of any X-Spam headers that it came with."""
    length = header_length(message)
    lines = [field.encode("ascii") for field in fields]
    bare_end = _BARE_CR_HEADER_END.search(message, 0, length)
    if not bare_end:
        return _retagged(message[:length], lines, line_ending(message)) + message[length:]
    # Lines end in carriage returns, and the body starts here. Whatever stands at the start of a line to a reader of
    # line feeds is still a header to it, so only that is taken from the rest.
    body_start = bare_end.start() + 1
    first_lines, line_feed, rest = message[:body_start].rpartition(b"\n")
    last_lines = rest.replace(b"\r", b"\n")
    if line_feed:
        head = _retagged(first_lines + line_feed, lines, line_ending(message))
        head += _retagged(last_lines, [], b"\n").replace(b"\n", b"\r")
    else:
        head = _retagged(last_lines, lines, b"\n").replace(b"\n", b"\r")
    return head + _SPAM_LINES.sub(b"", message[body_start:length]) + message[length:]


def _retagged(head: bytes, lines: Sequence[bytes], ending: bytes) -> bytes:
    head = _SMUGGLED.sub(b"", _SPAM_LINES.sub(b"", head))
    preamble = _PREAMBLE.match(head)
    start = preamble.end() if preamble else 0
    return b"".join([head[:start], *(line + ending for line in lines), head[start:]])
