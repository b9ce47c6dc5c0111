"""HTTP/1.1: POST /scan, GET /health and GET /metrics. The framing is h11's."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from email.utils import formatdate
from functools import lru_cache, partial
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl

import h11
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stockade.core.errors import StockadeError
from stockade.core.notes import Audience, speaking_to
from stockade.detector.verdicts import Verdicts
from stockade.report.verdicts import verdict_lines
from stockade.server.log import log
from stockade.server.protocols.service import Service
from stockade.server.protocols.stream import MAX_HEAD_BYTES, Fault, Refusal, Stream, check_size

JSON = "application/json"
JSON_LINES = "application/x-ndjson"
STATUSES = {
    Fault.BAD_REQUEST: HTTPStatus.BAD_REQUEST,
    Fault.BAD_DATA: HTTPStatus.BAD_REQUEST,
    Fault.LONG_HEAD: HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
    Fault.TOO_LARGE: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    Fault.NOT_OFFERED: HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    Fault.BUSY: HTTPStatus.SERVICE_UNAVAILABLE,
    Fault.TIMED_OUT: HTTPStatus.REQUEST_TIMEOUT,
    Fault.DISK: HTTPStatus.INTERNAL_SERVER_ERROR,
    Fault.INTERNAL: HTTPStatus.INTERNAL_SERVER_ERROR,
}

_SCHEME_AND_HOST = re.compile(r"\Ahttps?://[^/?]*", re.IGNORECASE)  # of a target as a proxy gets it


class HttpRequest(NamedTuple):
    """A request with its whole body."""

    method: str
    path: str
    query: str
    media_type: str
    body: bytes


class Reply(NamedTuple):
    """A response, before it is framed."""

    status: HTTPStatus
    media_type: str
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()


class _Nobody(Audience):
    """Notes on one request's rows would quote them in the log."""

    def notes(self, texts: Iterable[str]) -> None:
        pass


class HttpConversation:
    """Answers requests in turn, for as long as the client keeps the connection and the worker runs."""

    def __init__(self, stream: Stream, service: Service) -> None:
        self.stream = stream
        self.service = service
        self.framing = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)

    async def run(self) -> None:
        while request := await self._request():
            reply = await self._answer(request)
            closing = self.stream.capacity.stopping.is_set()
            await self.stream.write(_framed(self.framing, reply, closing, with_body=request.method != "HEAD"))
            if self.framing.our_state is not h11.DONE or self.framing.their_state is not h11.DONE:
                return
            del request, reply
            self.framing.start_next_cycle()
            await asyncio.sleep(0)  # a client that never pauses must not shut out the others
            self.stream.expect_another_request()

    def refusal_reply(self, refusal: Refusal) -> bytes:
        if self.framing.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return b""  # a reply has begun
        return _framed(h11.Connection(h11.SERVER), _error(STATUSES[refusal.fault], str(refusal)), closing=True)

    async def _request(self) -> HttpRequest | None:
        """The next request, or None if the client has no more."""
        try:
            head = await self._event()
        except TimeoutError:
            if self.stream.idle:
                return None
            raise
        if not isinstance(head, h11.Request):
            return None
        self.stream.idle = False
        if len(head.target) + sum(len(name) + len(value) for name, value in head.headers) > MAX_HEAD_BYTES:
            raise Refusal(Fault.LONG_HEAD, "Request header too long")
        headers = dict(head.headers)
        if b"content-length" in headers and b"transfer-encoding" in headers:  # a proxy may have believed the other
            raise Refusal(Fault.BAD_REQUEST, "Send Content-Length or Transfer-Encoding, not both")
        check_size(int(headers.get(b"content-length", 0)))
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise Refusal(Fault.NOT_OFFERED, "Send the body without a Content-Encoding")
        path, _, query = _SCHEME_AND_HOST.sub("", head.target.decode("latin-1")).partition("?")
        media_type = headers.get(b"content-type", b"").decode("latin-1").partition(";")[0].strip().lower()
        return HttpRequest(head.method.decode(), path, query, media_type, await self._body())

    async def _body(self) -> bytes:
        if self.framing.they_are_waiting_for_100_continue:
            await self.stream.write(self.framing.send(h11.InformationalResponse(status_code=100, headers=[])))
        self.stream.expect_body()
        body = bytearray()
        while isinstance(event := await self._event(), h11.Data):
            body += event.data
            check_size(len(body))
            self.stream.hold(len(body))
        return bytes(body)

    async def _event(self) -> object:
        try:
            while (event := self.framing.next_event()) is h11.NEED_DATA:
                self.framing.receive_data(await self.stream.read())
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
                raise Refusal(Fault.LONG_HEAD, "Request header too long") from None
            raise Refusal(Fault.BAD_REQUEST, "Malformed or incomplete HTTP request") from None
        return event

    async def _answer(self, request: HttpRequest) -> Reply:
        routes: dict[str, tuple[tuple[str, ...], Callable[[HttpRequest], Awaitable[Reply]]]] = {
            "/scan": (("POST",), self._scan),
            "/health": (("GET", "HEAD"), self._health),
            "/metrics": (("GET", "HEAD"), self._metrics),
        }
        if request.path not in routes:
            return self._declined(HTTPStatus.NOT_FOUND, "Use POST /scan, GET /health or GET /metrics.")
        methods, handler = routes[request.path]
        if request.method not in methods:
            reply = self._declined(HTTPStatus.METHOD_NOT_ALLOWED, f"Use {methods[0]} {request.path}.")
            return reply._replace(headers=(("Allow", ", ".join(methods)),))
        try:
            return await handler(request)
        except StockadeError as error:
            return self._declined(HTTPStatus.BAD_REQUEST, str(error))

    def _declined(self, status: HTTPStatus, cause: str) -> Reply:
        """An error after which the connection is still good. The cause may quote the data, so it is not logged."""
        log(f"refused: {status.phrase}")
        self.service.metrics.count("refusals")
        return _error(status, cause)

    async def _scan(self, request: HttpRequest) -> Reply:
        user, explain = _parameters(request.query)
        if request.media_type.startswith("multipart/form-data"):
            raise StockadeError("Send the file itself as the body, not a form; with curl, use --data-binary @FILE.")
        if request.media_type in (JSON, JSON_LINES) or not self.service.judge.detector.kind.reads_documents:
            return await self._scan_rows(request.body, explain)
        start = time.monotonic()
        work = partial(self.service.judge.as_scanned, request.body, user, explain)
        verdicts, judgement = await self.stream.run(work, len(request.body), slow=explain)
        self.service.record("POST", user, request.body, judgement, time.monotonic() - start)
        lines = verdict_lines(verdicts, as_json=True)
        return Reply(HTTPStatus.OK, JSON_LINES, lines, (("Stockade-Tests", judgement.test_list),))

    async def _scan_rows(self, body: bytes, explain: bool) -> Reply:
        def scanned() -> tuple[bytes, list[Verdicts]]:
            rows = _rows_in(body)
            with speaking_to(_Nobody()):
                batches = list(self.service.judge.detector.scan([rows], explain=explain, n_jobs=1)) if rows else []
            lines = b"".join(verdict_lines(batch, as_json=True) for batch in batches)
            return lines, batches

        start = time.monotonic()
        lines, batches = await self.stream.run(scanned, len(body), slow=explain)
        self.service.record_rows(batches, time.monotonic() - start)
        return Reply(HTTPStatus.OK, JSON_LINES, lines)

    async def _health(self, request: HttpRequest) -> Reply:
        detector = self.service.judge.detector
        fault = self.service.model_fault()
        failure = self.service.metrics.reload_failure
        health = {"status": "ok", "kind": detector.kind.name, "model": detector.model, "reload": "ok"}
        if failure:
            health |= {"status": "stale", "reload": "failed", "reload_error": failure}
        if fault:
            health |= {"status": "failing", "error": fault}
        return _json(HTTPStatus.SERVICE_UNAVAILABLE if fault else HTTPStatus.OK, health)

    async def _metrics(self, request: HttpRequest) -> Reply:
        return Reply(HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(self.service.metrics))


def _parameters(query: str) -> tuple[str, bool]:
    """The recipient, and whether an explanation is wanted."""
    parameters = dict(parse_qsl(query.lower().replace("+", "%2b"), keep_blank_values=True))  # as in ann+shop@
    user = parameters.pop("user", "")
    explain = parameters.pop("explain", "false")
    if parameters or explain not in ("", "1", "true", "0", "false"):
        raise StockadeError("The parameters of /scan are user, and explain, which is true or false.")
    return user, explain in ("", "1", "true")


def _rows_in(body: bytes) -> list[dict[str, object]]:
    """One object, a list of them, or one on each line. Nothing else passes: a scan would take a string for a path."""
    advice = "send JSON rows, such as " + '[{"column": 1}]'
    try:
        try:
            value = json.loads(body)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            value = [json.loads(line) for line in body.splitlines() if line.strip()]
    except (ValueError, RecursionError) as error:
        raise StockadeError(f"The body is not valid JSON ({error}); {advice}.") from None
    rows = value if isinstance(value, list) else [value]
    if not all(isinstance(row, dict) for row in rows):
        raise StockadeError(f"A row must be an object with the columns' names; {advice}.")
    return rows


def _json(status: HTTPStatus, content: dict[str, str]) -> Reply:
    return Reply(status, JSON, json.dumps(content).encode() + b"\n")


def _error(status: HTTPStatus, cause: str) -> Reply:
    return _json(status, {"error": cause})


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


def _framed(framing: h11.Connection, reply: Reply, closing: bool, with_body: bool = True) -> bytes:
    headers = [("Content-Type", reply.media_type), ("Content-Length", str(len(reply.body))), *reply.headers]
    headers.append(("Date", _date(int(time.time()))))
    if closing:
        headers.append(("Connection", "close"))
    framed = framing.send(h11.Response(status_code=reply.status, reason=reply.status.phrase, headers=headers))
    if with_body:
        framed += framing.send(h11.Data(reply.body))
    return framed + framing.send(h11.EndOfMessage())
