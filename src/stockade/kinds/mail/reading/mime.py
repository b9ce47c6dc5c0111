"""A message's own headers and its parts, decoded. Parsing is the standard library's, which accepts anything."""

import re
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import Parser
from email.utils import collapse_rfc2231_value, decode_params, unquote
from functools import lru_cache, partial
from typing import Any, NamedTuple

import webencodings

from stockade.core.errors import Unreadable

MAX_PARTS = 1000
MAX_DEPTH = 30
MAX_LINES = 1_500_000
MAX_HEADER_BYTES = 1 << 20
MAX_FIELD_CHARACTERS = 4000

# Written by the sender. Whatever a relay, a filter or a mail client adds is never read.
_FIELDS = re.compile(
    r"\n(from|reply-to|subject|date|message-id|to|cc|x-mailer|user-agent|x-priority|x-msmail-priority|precedence|in-reply-to"
    r"|references|list-id|list-unsubscribe|organization|content-type|content-transfer-encoding|content-disposition)"
    r"[ \t]*:[ \t]*(.*(?:\n[ \t].*)*)",
    re.IGNORECASE | re.ASCII,
)
_ANY_FIELD = re.compile(r"\n([!-9;-~]+)[ \t]*:[ \t]*(.*(?:\n[ \t].*)*)")
_HEADER_BLOCK = re.compile(r"(?:From .*\n)?(?:(?:[!-9;-~]+[ \t]*:|[ \t]).*(?:\n|\Z))*+")
_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE)
_PARAMETER = re.compile(r';\s*+([^\s;=]++)\s*+=\s*+("(?:[^"\\]|\\.)*+"?|[^;]*+)')
_BLANK_LINE = re.compile(r"\n\r?\n")


class Part(NamedTuple):
    media_type: str  # such as text/html
    filename: str
    encoding: str
    charset: str
    shown: bool  # False for an attachment, or an alternative that a mail client passes over
    node: Message

    def content(self) -> bytes:
        content = self.node.get_payload(decode=True)
        return content if isinstance(content, bytes) else b""

    def text(self) -> str:
        return decoded(self.content(), self.charset)

    def encoded(self, text: str) -> bytes | None:
        """The text in this part's charset, if it fits."""
        try:
            return webencodings.encode(text, _encoding(self.charset))
        except UnicodeError:
            return None


class Mail(NamedTuple):
    headers: dict[str, str]  # by lower-case name; repeats are joined
    parts: list[Part]
    root: Message
    source: bytes

    @property
    def fields(self) -> list[tuple[str, str]]:
        """Every field of the message's own header, top first: its lower-case name and its value as written."""
        head = split_header(self.source[: 2 * MAX_HEADER_BYTES].decode("latin-1"))[0]
        return [(name.lower(), value.rstrip()) for name, value in _ANY_FIELD.findall("\n" + head)]

    @property
    def attachments(self) -> list[Part]:
        """The parts that are files, those of attached messages included."""
        return [part for part in self.parts if part.filename or not part.media_type.startswith("text/")]

    @property
    def attached_messages(self) -> list[bytes]:
        """The messages inside this one, outermost first."""
        nodes = [node for node in self.root.walk() if node.get_content_type() == "message/rfc822"]
        return [written_body(node).encode("latin-1", "replace") for node in nodes]

    @property
    def boundary(self) -> str:
        return self.root.get_boundary("") if self.root.is_multipart() else ""

    @property
    def broken(self) -> bool:
        return bool(self.root.defects or any(part.node.defects for part in self.parts))

    def header(self, name: str) -> str:
        return header_text(self.headers.get(name, ""))


def decoded(content: bytes, charset: str | None) -> str:
    """Only the charsets that mail clients honour are honoured, so that a made-up one hides nothing."""
    return webencodings.decode(content, _encoding(charset))[0]


@lru_cache(maxsize=256)
def _encoding(charset: str | None) -> Any:
    return webencodings.lookup(charset or "") or webencodings.UTF8


def header_text(value: str) -> str:
    if value.isascii() and "=?" not in value:
        return value
    try:
        pieces = decode_header(value)
    except HeaderParseError:
        pieces = [(value, None)]
    return "".join(
        decoded(piece.encode("latin-1", "replace") if isinstance(piece, str) else piece, charset)
        for piece, charset in pieces
    )


class _Node(Message):
    """Stops the parser as soon as a message has too many parts or nests too deeply."""

    def __init__(self, max_depth: int = MAX_DEPTH) -> None:
        """The parser tests every line against every open boundary, so a very long message may nest less."""
        super().__init__()
        self.depth, self.max_depth, self.tally = 0, max_depth, [0]

    def attach(self, payload: Any) -> None:
        payload.depth, payload.tally = self.depth + 1, self.tally
        payload.tally[0] += 1
        if payload.depth > self.max_depth or payload.tally[0] > MAX_PARTS:
            raise Unreadable(f"it is over the limit of {MAX_PARTS:,} parts or {self.max_depth} levels of nesting")
        super().attach(payload)

    def _parameter(self, name: str, header: str) -> str | None:
        """`get_param` takes quadratic time, and real spam has thousands of semicolons in one field."""
        found = _PARAMETER.finditer(self.get(header, ""))
        pieces = [(piece[1].lower(), piece[2].strip()) for piece in found if piece[1].lower().split("*")[0] == name]
        try:
            values = decode_params([("", ""), *pieces])[1:]
            return unquote(collapse_rfc2231_value(values[0][1])).strip() if values else None
        except (TypeError, ValueError):  # the standard library trips over malformed RFC 2231 values
            return None

    def get_boundary(self, failobj: Any = None) -> Any:
        boundary = self._parameter("boundary", "content-type")
        if boundary and len(boundary) > MAX_FIELD_CHARACTERS:
            raise Unreadable(f"a MIME boundary is over the limit of {MAX_FIELD_CHARACTERS:,} characters")
        return boundary or failobj

    def get_filename(self, failobj: Any = None) -> Any:
        return self._parameter("filename", "content-disposition") or self._parameter("name", "content-type") or failobj


def split_header(text: str) -> tuple[str, str]:
    """The header block and the body. Stray lines among headers stay in the block; text without headers is body."""
    regular = _HEADER_BLOCK.match(text, 0, MAX_HEADER_BYTES).end()  # type: ignore[union-attr]
    if regular > MAX_HEADER_BYTES - 1000:
        raise Unreadable(f"its header is over the limit of {MAX_HEADER_BYTES >> 20} MB")
    blank = _BLANK_LINE.search(text, regular - 1, MAX_HEADER_BYTES) if regular else None
    if blank and (blank.start() < regular or _FIELDS.search(text, regular, blank.start())):
        return text[: blank.start()], text[blank.end() :]
    return text[:regular], text[regular:]


def parse_mail(content: bytes) -> Mail:
    text = content.decode("latin-1").removeprefix("\xef\xbb\xbf")
    if "\n" not in text[:4096]:
        text = text.replace("\r", "\n")
    head, body = split_header(text)
    if not text or text.isspace() or (not head and "\0" in body[:4096]):
        raise Unreadable("it is empty or not a mail message")
    headers: dict[str, str] = {}
    root = _Node()
    for name, value in _FIELDS.findall("\n" + head):
        name = name.lower()
        if name.startswith("content-") and name not in headers:
            root.set_raw(name, value.rstrip())  # whole, or padding could hide a boundary or charset
        value = value[:MAX_FIELD_CHARACTERS].rstrip()
        headers[name] = f"{headers[name]} {value}"[-MAX_FIELD_CHARACTERS:] if name in headers else value
    if root.get_content_type().startswith(("multipart/", "message/")):
        if (n_lines := body.count("\n") + body.count("\r") - body.count("\r\n")) > MAX_LINES:
            raise Unreadable(f"it is over the limit of {MAX_LINES:,} lines")
        root = Parser(partial(_Node, max_depth=min(MAX_DEPTH, 6 * MAX_LINES // (n_lines + 1)))).parsestr(
            _written_head(root) + body
        )
    else:  # the parser would only copy a simple body, line by line
        root.set_payload(body)
    return Mail(headers, _leaves(root, True), root, content)


def _leaves(node: Message, shown: bool) -> list[Part]:
    fields = {name.lower(): value for name, value in reversed([*node.raw_items()])}
    kind, children = node.get_content_type(), node.get_payload() if node.is_multipart() else None
    disposition, parameters = fields.get("content-disposition", ""), fields.get("content-type", "")
    shown &= not disposition.lower().startswith("attachment")
    if not isinstance(children, list):
        # A multipart whose boundary never comes is shown as text by many clients.
        kind = "text/plain" if kind.startswith(("multipart/", "message/")) else kind
        named = disposition or "name" in parameters.lower()
        filename = header_text(node.get_filename("")[-MAX_FIELD_CHARACTERS:]) if named else ""
        encoding = fields.get("content-transfer-encoding", "").lower()
        if encoding != encoding.strip():
            node.replace_header("content-transfer-encoding", encoding.strip())
        charset = _CHARSET.search(parameters)
        return [Part(kind, filename, encoding.strip(), charset[1].lower() if charset else "", shown, node)]
    branches = [_leaves(child, shown) for child in children if isinstance(child, Message)]
    if kind == "multipart/alternative":  # clients show the last one that they can
        readable = [
            branch for branch in branches if any(part.media_type in ("text/plain", "text/html") for part in branch)
        ]
        branches = [
            b if readable and b is readable[-1] else [part._replace(shown=False) for part in b] for b in branches
        ]
    return [part for branch in branches for part in branch]


def written(node: Message) -> str:
    """A parsed message as text again. The standard library's generator would refold headers and re-encode text."""
    return _written_head(node) + written_body(node)


def _written_head(node: Message) -> str:
    return "".join(f"{name}: {value}\n" for name, value in node.items()) + "\n"


def written_body(node: Message) -> str:
    children: Any = node.get_payload()
    if not isinstance(children, list):
        return children or ""
    boundary = node.get_boundary()
    if node.get_content_maintype() != "multipart" or boundary is None:
        return "\n".join(map(written, children))
    return "".join(f"--{boundary}\n{written(child)}\n" for child in children) + f"--{boundary}--\n"
