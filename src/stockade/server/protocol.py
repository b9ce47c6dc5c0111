"""The spamd protocol's requests and replies, apart from any socket."""

import re
import zlib
from typing import NamedTuple

from stockade.readers.documents import MAX_BYTES
from stockade.server.headers import header_length, line_ending, with_spam_headers
from stockade.server.judge import Judgement

MAX_HEAD_BYTES = 8192
SCANNING_VERBS = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "PROCESS", "HEADERS")
BODILESS_VERBS = ("PING", "SKIP")
PONG = b"SPAMD/1.5 0 PONG\r\n"
# The statuses of sysexits.h.
DATA_ERROR, UNAVAILABLE, SOFTWARE, IO_ERROR, TRY_LATER, PROTOCOL, TIMEOUT = 65, 69, 70, 74, 75, 76, 79

_REQUEST_LINE = re.compile(r"([A-Z_]{1,20}) SPAMC/(\d{1,3})\.(\d{1,3})")
_HEAD_END = re.compile(rb"\r?\n\r?\n")


class Refusal(Exception):
    """An error reply. Its text is always ours, never the client's."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.reply = f"SPAMD/1.0 {status} {text}\r\n".encode()


class Request(NamedTuple):
    verb: str
    version: tuple[int, int]
    headers: dict[str, str]
    length: int | None  # None: the message ends when the client closes its side


def parse_head(received: bytes) -> tuple[Request, int] | None:
    """The request and where its message starts, or None if more bytes are needed."""
    end = _HEAD_END.search(received, 0, MAX_HEAD_BYTES)
    if not end and len(received) >= MAX_HEAD_BYTES:
        raise Refusal(PROTOCOL, "Request header too long")
    if b"\n" not in received:
        return None
    first, *lines = (
        line.removesuffix("\r") for line in received[: end.start() if end else None].decode("latin-1").split("\n")
    )
    match = _REQUEST_LINE.fullmatch(first)
    if not match or match[1] not in (*SCANNING_VERBS, *BODILESS_VERBS, "TELL"):
        raise Refusal(PROTOCOL, "Bad request line")
    verb, version = match[1], (int(match[2]), int(match[3]))
    if verb in BODILESS_VERBS:
        return Request(verb, version, {}, 0), len(received)
    if not end:
        return None
    headers = {
        name.strip().lower(): value.strip().lower()
        for name, colon, value in (line.partition(":") for line in lines)
        if colon
    }
    if len(headers) != len(lines) or headers.get("compress", "zlib") != "zlib":
        raise Refusal(PROTOCOL, "Bad header line")
    length = headers.get("content-length")
    if length is not None and not re.fullmatch(r"[0-9]{1,18}", length):
        raise Refusal(PROTOCOL, "Bad Content-length")
    check_size(int(length or 0))
    return Request(verb, version, headers, None if length is None else int(length)), end.end()


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Refusal(DATA_ERROR, f"Message over {MAX_BYTES >> 20} MB")


def message_of(request: Request, body: bytes) -> bytes:
    if request.length is not None:
        if len(body) < request.length or body[request.length :].strip(b"\r\n"):
            raise Refusal(PROTOCOL, "Content-length mismatch")
        body = body[: request.length]
    if "compress" not in request.headers:
        return body
    inflater = zlib.decompressobj()
    try:
        message = inflater.decompress(body, MAX_BYTES + 1)
    except zlib.error:
        raise Refusal(DATA_ERROR, "Bad compressed data") from None
    check_size(len(message))
    if not inflater.eof or inflater.unused_data.strip(b"\r\n"):
        raise Refusal(DATA_ERROR, "Bad compressed data")
    return message


def success(*fields: str, body: bytes = b"") -> bytes:
    return "\r\n".join(["SPAMD/1.1 0 EX_OK", *fields, "", ""]).encode() + body


def scan_reply(request: Request, message: bytes, judgement: Judgement) -> bytes:
    verb, body = request.verb, b""
    if verb == "SYMBOLS":
        body = ",".join(judgement.tests).encode()
    elif verb == "REPORT" or (verb == "REPORT_IFSPAM" and judgement.spam):
        summary = f"Stockade: {judgement.score:.1f} points, {judgement.threshold:.1f} required"
        body = "\n".join([summary, *judgement.reasons, ""]).encode()
    elif verb == "PROCESS":
        body = with_spam_headers(message, judgement.headers())
    elif verb == "HEADERS":  # with the blank line, after which the client adds the body back
        end = header_length(message)
        body = with_spam_headers(
            message[: message.find(b"\n", end) + 1 or end] or line_ending(message), judgement.headers()
        )
    # Exim speaks version 1.2: it wants the verdict first, and would take a length for part of the report.
    sized = verb in ("PROCESS", "HEADERS") or (verb != "CHECK" and request.version >= (1, 3))
    verdict = f"Spam: {judgement.spam} ; {judgement.score:.1f} / {judgement.threshold:.1f}"
    return success(verdict, *[f"Content-length: {len(body)}"] * sized, body=body)
