"""Who a message says it is from (RFC 5322), and what servers say that they proved about that (RFC 8601).

The sender writes much of this text, even inside a trusted header, so only ASCII white space separates anything, and
nothing within a comment or a quoted string is read as syntax. Time is linear in the text.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from stockade.formats.mail.links import ascii_host
from stockade.formats.mail.mime.headers import Field

MAX_DOMAIN_CHARACTERS = 255

_FIELD = re.compile(r"(?:^|\r(?!\n))([!-9;-~]++)[ \t]*+:((?>[^\r\n]++|\r?\n[ \t]|\r[ \t])*+)", re.MULTILINE)
_LEXEME = re.compile(r'\\.|[()"]|[^\\()"]+|\\', re.DOTALL)
_SPACE = re.compile(r"[ \t\r\n]+")
_ANGLED = re.compile(r"<([^<>]*+)>?")
_MAILBOX = re.compile(r"(?><[^<>]*+>|[^,;])++")
_OBSOLETE_SPACE = re.compile(r" ?@ ?|(?<=\.) | (?=\.)")
_METHOD = re.compile(r" ?([\w-]++) ?(?:/ ?\d++ ?)?= ?(\w++)(?= |$)", re.ASCII)
_PROPERTY = re.compile(r" ?([\w-]++)(?: ?\. ?([\w-]++))? ?= ?([^ ]*+)", re.ASCII)
_PROVEN_BY = {"dmarc": ("header.from",), "dkim": ("header.d", "header.i"), "spf": ("smtp.mailfrom",)}


class Address(NamedTuple):
    """A mailbox in the form in which two spellings of it are equal: unquoted, lower case, with an ASCII domain."""

    local: str
    domain: str

    def __str__(self) -> str:
        return f"{self.local}@{self.domain}"


class Result(NamedTuple):
    """One check, such as `dkim=pass header.d=example.org`."""

    method: str
    outcome: str
    domain: str  # the one that DMARC, DKIM or SPF checked; empty if it is not stated, or is stated twice


def header_fields(head: str) -> list[Field]:
    """The fields of a header block, from the top. Some readers end a line at a lone carriage return, so this does."""
    return [(name.lower(), value) for name, value in _FIELD.findall(head)]


def canonical_domain(text: str) -> str:
    """A domain as it is compared: in ASCII and lower case, without a final dot."""
    return ascii_host(text).rstrip(".")


def addresses(value: str) -> list[Address]:
    """The mailboxes of a field such as From, without display names and comments. A broken field gives what it can."""
    flat = _flattened(value)
    if flat is None:
        flat = _flattened(re.sub(r'[()"\\]', " ", value)) or ""
    found = []
    for mailbox in _MAILBOX.findall(flat):
        angled = [text for text in _ANGLED.findall(mailbox) if "@" in text]
        for text in angled or [mailbox]:
            joined = _OBSOLETE_SPACE.sub(lambda space: space[0].strip(" "), text)
            if angled:
                joined = joined.rpartition(":")[2]  # after an obsolete route
            for word in re.split(r"[ :<>]", joined):
                local, at, domain = word.rpartition("@")
                if at and domain:
                    found.append(Address(_restored(local).lower(), canonical_domain(_restored(domain))))
    return found


def sole_author(values: Sequence[str]) -> Address | None:
    """The address in a message's From fields, unless mail clients could disagree about what it is."""
    if len(values) != 1 or _flattened(values[0]) is None:
        return None
    found = addresses(values[0])
    return found[0] if len(found) == 1 and "@" not in found[0].local else None


def parse_results(value: str) -> tuple[str, list[Result]]:
    """The server that an Authentication-Results header names, and its results. A malformed one is left out.

    The name is empty if the header starts with a result, as Microsoft 365 writes it.
    """
    server, *clauses = (_flattened(value, paired_quotes=True) or "").split(";")
    if _METHOD.match(server):
        server, clauses = "", [server, *clauses]
    results = []
    for clause in clauses:
        method = _METHOD.match(clause)
        properties = _properties(clause[method.end() :]) if method else None
        if method and properties is not None:
            name = method[1].lower()
            checked = next((properties[key] for key in _PROVEN_BY.get(name, ()) if key in properties), "")
            results.append(Result(name, method[2].lower(), _domain_in(checked)))
    return _restored(server.strip(" ").partition(" ")[0]).lower(), results


def parse_received_spf(value: str) -> list[Result]:
    """The result in a Received-SPF header (RFC 7208), if it is about the envelope sender."""
    outcome, _, rest = (_flattened(value, paired_quotes=True) or "").strip(" ").partition(" ")
    properties = _properties(rest.replace(";", " ")) or {}
    if properties.get("identity", "mailfrom").lower() != "mailfrom" or "envelope-from" not in properties:
        return []
    return [Result("spf", outcome.lower(), _domain_in(properties["envelope-from"]))]


def fails_dmarc(results: Sequence[Result]) -> bool:
    return any(result.method == "dmarc" and result.outcome == "fail" for result in results)


def proven_domains(results: Sequence[Result]) -> set[str]:
    """The domains that passed DMARC, DKIM or SPF. If DMARC failed, the From address is forged and none counts."""
    if fails_dmarc(results):
        return set()
    return {result.domain for result in results if result.outcome == "pass" and result.domain}


def _properties(text: str) -> dict[str, str] | None:
    """The `name=value` pairs that make up the text, or None if it holds anything else. A repeated name is blank."""
    text = _SPACE.sub(" ", text).rstrip(" ")
    properties: dict[str, str] = {}
    place = 0
    while place < len(text):
        pair = _PROPERTY.match(text, place)
        if not pair:
            return None
        name = (f"{pair[1]}.{pair[2]}" if pair[2] else pair[1]).lower()
        properties[name] = "" if name in properties else _restored(pair[3])
        place = pair.end()
    return properties


def _domain_in(identity: str) -> str:
    return canonical_domain(identity.removesuffix(">").rpartition("@")[2])


def _flattened(text: str, *, paired_quotes: bool = False) -> str | None:
    """The text with one space for comments and white space, and with quoted strings percent-encoded, so that what
    is left can be split on its punctuation. None if a comment or a string is not closed.

    `paired_quotes` also refuses a comment that ends between quotes, as when a server copied `")"@example.org` into it.
    """
    kept = []
    depth = 0
    quoted = False
    quotes_in_comments = 0
    for lexeme in _LEXEME.findall(text):
        if depth:
            depth += (lexeme == "(") - (lexeme == ")")
            quotes_in_comments += lexeme == '"'
            if paired_quotes and not depth and quotes_in_comments % 2:
                return None
        elif lexeme == '"':
            quoted = not quoted
            kept.append(lexeme)
        elif quoted:
            kept.append(quote(lexeme.removeprefix("\\") or lexeme, safe="", errors="replace"))
        elif lexeme == "(":
            depth = 1
            kept.append(" ")
        elif lexeme == ")":
            return None
        else:
            kept.append(lexeme.replace("%", "%25").replace('"', "%22"))
    return None if depth or quoted else _SPACE.sub(" ", "".join(kept))


def _restored(flat: str) -> str:
    return unquote(flat.replace('"', ""))
