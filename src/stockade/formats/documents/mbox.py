"""Splitting an mbox into messages, as it streams, and reading the marks that mail programs leave on them.

No mbox says which variant it is. A message starts at a `From ` line that has the form of an envelope and is followed
by a header, unless it lies within the `Content-Length` of the message before.
"""

import csv
import re
from collections.abc import Iterator
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from typing import BinaryIO

from stockade.formats.sniffing import MAIL_HEADER_REACH, looks_like_mail

READ_BYTES = 1 << 20
_LOOKAHEAD = 4096  # enough for an envelope and the first fields after it

_USUAL = rb"\S{0,400}+ {1,4}+(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? [^\n]{0,20}?\d:\d\d[^\n]{0,60}+"  # a sender and a date
_ODD_DATE = rb"(?>[^\n]{0,400}\d:\d\d)[^\n]{0,60}+"
_NO_DATE = rb"(?:[^\s@]{1,320}+@\S{1,255}+|MAILER-DAEMON|-)?[ \t]{0,8}+\r?"
_QUOTED_ENVELOPES = rb"(?:>{1,8}From [^\n]{0,200}\n){0,8}"  # left by each program that saved the message before
_FROM_LINE = rb"From (?:(?P<usual>%s)|%s|%s)\n" % (_USUAL, _ODD_DATE, _NO_DATE)
_ENVELOPE = rb"%s(?P<quoted>%s)(?=[!-9;-~]{1,200}:)" % (_FROM_LINE, _QUOTED_ENVELOPES)
_FIRST_ENVELOPE = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?P<envelope>%s)" % _ENVELOPE)
_NEXT_ENVELOPE = re.compile(rb"\n(?P<envelope>%s)" % _ENVELOPE)
_USUAL_LINE = re.compile(rb"From %s\n" % _USUAL)
_PATCH = re.compile(rb"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001")  # the fixed date of `git format-patch`
_END_OF_HEADER = re.compile(rb"\n\r?\n")
_LINE_ENDS = re.compile(rb"[\r\n]{0,8}")
_LENGTH_OR_END_OF_HEADER = re.compile(rb"\n(?:\r?\n|(?i:content-length):[ \t]*(\d{1,12})[ \t]*\r?(?=\n))")

_END_OF_LOCAL_HEADER = re.compile(rb"\n(?:\r?\n|(?i:received|return-path|delivered-to):)")
_MOZILLA_ENVELOPE = re.compile(rb"From (?:-|\r?\n)")
_MOZILLA_STATUS = re.compile(rb"\nX-Mozilla-Status: *([0-9A-Fa-f]{4})")
_EXPUNGED = 0x0008
_GMAIL_LABELS = re.compile(rb"\nX-Gmail-Labels:(.*(?:\n[ \t].*)*)")


def is_mbox(head: bytes) -> bool:
    """Whether a file that starts with these bytes is an mbox. Its first message may be damaged."""
    head = head.replace(_line_end(head), b"\n")
    return bool(_FIRST_ENVELOPE.match(head) or _USUAL_LINE.match(head))


def _line_end(head: bytes) -> bytes:
    """The byte that ends the file's lines. Old Macintosh programs used a carriage return alone."""
    return b"\n" if b"\n" in head else b"\r"


def is_deleted(message: bytes) -> bool:
    """Whether Thunderbird has deleted the message, which stays in the file until the folder is compacted."""
    header = _header(message) if _MOZILLA_ENVELOPE.match(message) else _local_header(message)
    status = _MOZILLA_STATUS.search(header)
    return bool(status and int(status[1], 16) & _EXPUNGED)


def gmail_labels(message: bytes) -> list[str]:
    """The labels that Google Takeout wrote on the message."""
    field = _GMAIL_LABELS.search(_local_header(message))
    if not field:
        return []
    text = " ".join(field[1].decode(errors="replace").split())
    try:
        text = str(make_header(decode_header(text))) if "=?" in text else text
        return [label.strip() for label in next(csv.reader([text], skipinitialspace=True))]
    except (HeaderParseError, LookupError, ValueError, csv.Error):
        return [text]


def _header(message: bytes, ending: re.Pattern[bytes] = _END_OF_HEADER) -> bytes:
    end = ending.search(message, 0, MAIL_HEADER_REACH)
    return message[: end.start() if end else MAIL_HEADER_REACH]


def _local_header(message: bytes) -> bytes:
    """The fields above those of the relays. The sender can forge any below, and would gladly be left out of a scan."""
    return _header(message, _END_OF_LOCAL_HEADER)


class Mbox:
    """The messages of an open mbox, of which `head` has been read. One that is over `max_bytes` comes as None.

    The buffer always starts at the envelope of the current message, or somewhere within one that is too long.
    """

    def __init__(self, head: bytes, file: BinaryIO, max_bytes: int) -> None:
        self._line_end = _line_end(head)
        head = self._with_newlines(head)
        first = _FIRST_ENVELOPE.match(head)
        self._buffer = bytearray(head[first.start("envelope") if first else 0 :])
        self._file = file
        self._max_bytes = max_bytes
        self._ended = False
        self._holds_patches = bool(_PATCH.match(self._buffer))

    def __iter__(self) -> Iterator[bytes | None]:
        while self._buffer:
            end, is_whole = self._end_of_message()
            message = _without_quoted_envelopes(bytes(self._buffer[:end])) if is_whole else None
            del self._buffer[:end]
            yield message

    def _fill(self, size: int) -> None:
        while len(self._buffer) < size and not self._ended:
            piece = self._file.read(READ_BYTES)
            self._buffer += self._with_newlines(piece)
            self._ended = not piece

    def _with_newlines(self, piece: bytes) -> bytes:
        return piece if self._line_end == b"\n" else piece.replace(self._line_end, b"\n")

    def _end_of_message(self) -> tuple[int, bool]:
        """Where the next message starts, and whether the buffer still holds all of this one."""
        searched = self._stated_end()
        is_whole = True
        while (end := self._next_envelope(searched)) is None:
            if self._ended:
                end = len(self._buffer)
                break
            searched = max(searched, len(self._buffer) - _LOOKAHEAD)
            if searched > self._max_bytes:
                del self._buffer[:searched]
                searched = 0
                is_whole = False
            self._fill(len(self._buffer) + 1)
        return end, is_whole and end <= self._max_bytes

    def _next_envelope(self, start: int) -> int | None:
        for found in _NEXT_ENVELOPE.finditer(self._buffer, start):
            if not self._ended and found.start() > len(self._buffer) - _LOOKAHEAD:
                return None  # it is judged once more has been read
            if self._starts_message(found):
                return found.start("envelope")
        return None

    def _starts_message(self, found: re.Match[bytes]) -> bool:
        if found["usual"]:
            return self._holds_patches or not _PATCH.match(found["envelope"])
        # An odd envelope could be a line of text, so more is asked of what follows it.
        following = self._buffer[found.end() : found.start() + _LOOKAHEAD]
        return looks_like_mail(bytes(following.partition(b"\nFrom ")[0]))

    def _stated_end(self) -> int:
        """The last byte of the body by its `Content-Length`, or 0. Only a length that fits exactly is believed."""
        self._fill(MAIL_HEADER_REACH)
        length = _LENGTH_OR_END_OF_HEADER.search(self._buffer, 0, MAIL_HEADER_REACH)
        if not length or not length[1] or int(length[1]) > self._max_bytes:
            return 0
        blank_line = _END_OF_HEADER.search(self._buffer, length.end(), MAIL_HEADER_REACH)
        if not blank_line:
            return 0
        end = blank_line.end() + int(length[1])
        self._fill(end + _LOOKAHEAD)
        line_ends = _LINE_ENDS.match(self._buffer, end)
        if not line_ends or end > len(self._buffer):
            return 0
        after = line_ends.end()
        fits = after == len(self._buffer) or _NEXT_ENVELOPE.match(self._buffer, after - 1)
        return end - 1 if fits else 0


def _without_quoted_envelopes(message: bytes) -> bytes:
    """The message without `>From ` lines under its envelope, which a parser would take for the start of the body."""
    found = message.startswith(b">", message.find(b"\n") + 1) and _FIRST_ENVELOPE.match(message)
    if found and found["quoted"]:
        return message[: found.start("quoted")] + message[found.end("quoted") :]
    return message
