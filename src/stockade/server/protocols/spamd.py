"""SpamAssassin's spamd protocol: one request on each connection."""

import re
import time
import zlib
from typing import NamedTuple

from stockade.core.errors import StockadeError
from stockade.formats.documents.finding import MAX_BYTES
from stockade.server.headers import header_length, line_ending, with_spam_headers
from stockade.server.judgement import Judgement
from stockade.server.protocols.service import Service, log_message
from stockade.server.protocols.stream import MAX_HEAD_BYTES, Fault, Refusal, Stream, check_size

SCANNING_VERBS = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "PROCESS", "HEADERS")
BODILESS_VERBS = ("PING", "SKIP")
VERBS = (*SCANNING_VERBS, *BODILESS_VERBS, "TELL")
PONG = b"SPAMD/1.5 0 PONG\r\n"
STATUSES = {  # those of sysexits.h
    Fault.BAD_DATA: 65,
    Fault.TOO_LARGE: 65,
    Fault.NOT_OFFERED: 69,
    Fault.INTERNAL: 70,
    Fault.DISK: 74,
    Fault.BUSY: 75,
    Fault.BAD_REQUEST: 76,
    Fault.LONG_HEAD: 76,
    Fault.TIMED_OUT: 79,
}

_REQUEST_LINE = re.compile(r"([A-Z_]{1,20}) SPAMC/([0-9]{1,3})\.([0-9]{1,3})\r?")
_HEAD_END = re.compile(rb"\r?\n\r?\n")
_LENGTH = re.compile(r"[0-9]{1,18}")


class SpamdRequest(NamedTuple):
    """A request's header."""

    verb: str
    version: tuple[int, int]
    headers: dict[str, str]  # by lower-case name
    length: int | None  # None: the message ends when the client closes its side
    head_bytes: int

    @property
    def user(self) -> str:
        return self.headers.get("user", "").encode("latin-1").decode(errors="replace")


class SpamdConversation:
    """Reads one request, and judges its message or learns from it."""

    def __init__(self, stream: Stream, service: Service) -> None:
        self.stream = stream
        self.service = service

    async def run(self) -> None:
        received = b""
        while not (request := parse_head(received)):
            piece = await self.stream.read()
            if not piece and not received:
                return
            if not piece:
                raise Refusal(Fault.BAD_REQUEST, "Incomplete request")
            received += piece
        if request.verb == "PING":
            await self.stream.write(PONG)
        elif request.verb != "SKIP":
            body = await self._body(request, received[request.head_bytes :])
            answer = self._tell if request.verb == "TELL" else self._scan
            await self.stream.write(await answer(request, body))

    def refusal_reply(self, refusal: Refusal) -> bytes:
        return f"SPAMD/1.0 {STATUSES[refusal.fault]} {refusal}\r\n".encode()

    async def _body(self, request: SpamdRequest, start: bytes) -> bytes:
        pieces = [start]
        size = len(start)
        self.stream.expect_body()
        while (request.length is None or size < request.length) and (piece := await self.stream.read()):
            pieces.append(piece)
            size += len(piece)
            check_size(size - 2)  # a line end may follow the message
            self.stream.hold(size)
        pieces.append(self.stream.read_waiting())  # to notice a length that was too short
        return b"".join(pieces)

    async def _scan(self, request: SpamdRequest, body: bytes) -> bytes:
        def judged() -> tuple[bytes, Judgement]:
            message = message_of(request, body)
            return message, self.service.judge(message, request.user)

        start = time.monotonic()
        message, judgement = await self.stream.run(judged, len(body), slow="compress" in request.headers)
        self.stream.hold(len(message))
        self.service.record(request.verb, request.user, message, judgement, time.monotonic() - start)
        return scan_reply(request, message, judgement)

    async def _tell(self, request: SpamdRequest, body: bytes) -> bytes:
        """Replies only once the change is on disk, where every worker sees it."""
        corrections = self.service.judge.corrections
        if not corrections:
            raise Refusal(Fault.NOT_OFFERED, "TELL is off; start the server with --learn")
        action = _action_of(request)
        if action is None:
            return success()

        def stored() -> bytes:
            message = message_of(request, body)
            if action == "forget":
                corrections.withdraw(message, request.user)
            elif message.strip():
                corrections.report(message, action, request.user)
            else:
                raise Refusal(Fault.BAD_REQUEST, "TELL needs a message")
            return message

        start = time.monotonic()
        try:
            message = await self.stream.run(stored, len(body), slow=True)
        except StockadeError as error:
            raise Refusal(Fault.DISK, ascii(str(error))[1:-1]) from None
        self.service.metrics.count("corrections", action)
        log_message(f"TELL {action}", request.user, message, time.monotonic() - start)
        return success("DidRemove: local" if action == "forget" else "DidSet: local")


def _action_of(request: SpamdRequest) -> str | None:
    """What a TELL asks for: spam, ham or forget. None if it is only for a remote database, of which there is none."""
    label = request.headers.get("message-class", "").lower()
    adding = "local" in request.headers.get("set", "").lower()
    removing = "local" in request.headers.get("remove", "").lower()
    if not request.headers.keys() & {"set", "remove"} or (adding and (removing or label not in ("spam", "ham"))):
        raise Refusal(Fault.BAD_REQUEST, "TELL needs Set and Message-class, or Remove")
    if adding:
        return label
    return "forget" if removing else None


def parse_head(received: bytes) -> SpamdRequest | None:
    """The request, or None if more bytes are needed."""
    if not received:
        return None
    end = _HEAD_END.search(received, 0, MAX_HEAD_BYTES)
    if not end and len(received) >= MAX_HEAD_BYTES:
        raise Refusal(Fault.LONG_HEAD, "Request header too long")
    if b"\n" not in received:
        return None
    first, *lines = received[: end.start() if end else None].decode("latin-1").split("\n")
    match = _REQUEST_LINE.fullmatch(first)
    if not match or match[1] not in VERBS:
        raise Refusal(Fault.BAD_REQUEST, "Bad request line")
    verb = match[1]
    version = (int(match[2]), int(match[3]))
    if verb in BODILESS_VERBS:
        return SpamdRequest(verb, version, {}, 0, len(received))
    if not end:
        return None
    fields = (line.partition(":") for line in lines)
    headers = {name.strip().lower(): value.strip(" \t\r") for name, colon, value in fields if colon}
    if len(headers) != len(lines) or headers.get("compress", "zlib").lower() != "zlib":
        raise Refusal(Fault.BAD_REQUEST, "Bad header line")
    length = None
    if "content-length" in headers:
        if not _LENGTH.fullmatch(headers["content-length"]):
            raise Refusal(Fault.BAD_REQUEST, "Bad Content-length")
        length = int(headers["content-length"])
        check_size(length)
    return SpamdRequest(verb, version, headers, length, end.end())


def message_of(request: SpamdRequest, body: bytes) -> bytes:
    if request.length is not None:
        if len(body) < request.length or body[request.length :].strip(b"\r\n"):
            raise Refusal(Fault.BAD_REQUEST, "Content-length mismatch")
        body = body[: request.length]
    if "compress" not in request.headers:
        return body
    inflater = zlib.decompressobj()
    try:
        message = inflater.decompress(body, MAX_BYTES + 1)
    except zlib.error:
        raise Refusal(Fault.BAD_DATA, "Bad compressed data") from None
    check_size(len(message))
    if not inflater.eof or inflater.unused_data.strip(b"\r\n"):
        raise Refusal(Fault.BAD_DATA, "Bad compressed data")
    return message


def success(*fields: str, body: bytes = b"") -> bytes:
    return "\r\n".join(["SPAMD/1.1 0 EX_OK", *fields, "", ""]).encode() + body


def scan_reply(request: SpamdRequest, message: bytes, judgement: Judgement) -> bytes:
    verb = request.verb
    body = b""
    if verb == "SYMBOLS":
        body = ",".join(judgement.tests).encode()
    elif verb == "REPORT" or (verb == "REPORT_IFSPAM" and judgement.spam):
        summary = f"Stockade: {judgement.score:.1f} points, {judgement.threshold:.1f} required"
        body = "\n".join([summary, *judgement.reasons, ""]).encode()
    elif verb == "PROCESS":
        body = with_spam_headers(message, judgement.headers())
    elif verb == "HEADERS":
        body = _tagged_header(message, judgement)
    fields = [f"Spam: {judgement.spam} ; {judgement.score:.1f} / {judgement.threshold:.1f}"]
    # Exim speaks version 1.2: it wants the verdict first, and would take a length for part of the report.
    if verb in ("PROCESS", "HEADERS") or (verb != "CHECK" and request.version >= (1, 3)):
        fields.append(f"Content-length: {len(body)}")
    return success(*fields, body=body)


def _tagged_header(message: bytes, judgement: Judgement) -> bytes:
    """The header with its blank line, after which the client adds the body back."""
    end = header_length(message)
    ending = line_ending(message)
    blank_line = message[end : message.find(b"\n", end) + 1] if message else ending
    head = with_spam_headers(message[:end] or blank_line, judgement.headers())
    if not end:
        return head
    # rspamd believes the last line that holds these words anywhere, as a Subject can.
    if head.count(b"X-Spam-Status:") > 1:
        head = head.removesuffix(ending) + ending + judgement.status_header.encode() + ending
    return head + blank_line
