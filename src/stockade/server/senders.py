"""The allow and deny lists."""

import re
from collections.abc import Iterable
from email.utils import getaddresses
from fnmatch import fnmatchcase

from stockade.kinds.mail.reading.mime import MAX_FIELD_CHARACTERS, MAX_HEADER_BYTES
from stockade.server.headers import header_length
from stockade.server.settings import Settings

_FIELDS = re.compile(
    r"(?:^|\r(?!\n))(from|authentication-results)[ \t]*:(.*(?:\n[ \t].*)*)", re.IGNORECASE | re.MULTILINE
)
_PIECES = re.compile(r'\\.|[()"]|[^\\()"]+', re.DOTALL)
_PROOFS = {"dmarc": "header.from", "dkim": "header.d", "spf": "smtp.mailfrom"}


def listed(message: bytes, settings: Settings) -> str | None:
    """Gives "deny", "allow" or None. Denial wins, and needs no proof of who sent the message."""
    if not (settings.allow or settings.deny):
        return None
    fields = _FIELDS.findall(message[: min(header_length(message), MAX_HEADER_BYTES)].decode("latin-1").lower())
    authors = [value for name, value in fields if name == "from"]
    if any(
        _matches(address, settings.deny)
        for value in authors
        for address in re.findall(r"[^\s<>\"(),;:]+", value)
        if "@" in address
    ):
        return "deny"
    if len(authors) != 1 or len(authors[0]) > MAX_FIELD_CHARACTERS or authors[0].count("(") > 20:
        return None
    addresses = [address for _, address in getaddresses([" ".join(authors[0].split())])]
    if len(addresses) != 1 or addresses[0].count("@") != 1 or not _matches(addresses[0], settings.allow):
        return None
    # The site's own result is the topmost; any below it came with the message.
    results = next((value for name, value in fields if name != "from"), "")
    return "allow" if addresses[0].partition("@")[2] in _proven_domains(results, settings.authserv_id or "") else None


def _matches(address: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(address, pattern) for pattern in patterns)


def _proven_domains(results: str, server: str) -> set[str]:
    """The domains that passed, by RFC 8601, if this server wrote the header."""
    author, *clauses = (clause.split() for clause in _without_asides(results).split(";"))
    if author[:1] != [server.lower()]:
        return set()
    proven = set()
    for outcome, *properties in filter(None, clauses):
        method, _, result = outcome.partition("=")
        values = [value for key, _, value in (item.partition("=") for item in properties) if key == _PROOFS.get(method)]
        if result == "pass" and len(values) == 1:
            proven.add(values[0].rpartition("@")[2])
    return proven


def _without_asides(text: str) -> str:
    """Comments and quoted strings repeat what the sender wrote, so they must not be read as results."""
    kept, depth, quoted = [], 0, False
    for piece in _PIECES.findall(text):
        if piece == '"' and not depth:
            quoted = not quoted
        elif piece in "()" and not quoted:
            depth = max(0, depth + (1 if piece == "(" else -1))
        elif not (depth or quoted):
            kept.append(piece)
    return "".join(kept)
