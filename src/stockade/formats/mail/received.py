"""Received lines (RFC 5321, section 4.4), in the forms of Postfix, Sendmail, Exim, qmail, Exchange and spamass-milter.

Even in a line that an honest server wrote, the client chose its greeting (HELO), its ident, its certificate and the
envelope's addresses, at any length. So what could be the client's own text never names its address or logs it in.
"""

import math
import re
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from stockade.formats.mail.authentication import MAX_DOMAIN_CHARACTERS
from stockade.formats.mail.links import domain_of

MAX_DATE_CHARACTERS = 200
MAX_REMEMBERED_CHARACTERS = 1000

_FROM = re.compile(r"\s*+from\s++(\S++)", re.IGNORECASE)
# It starts after the space, since a letter is searched for several times faster.
_BY = re.compile(r"[Bb](?<=\s.)[Yy]\s++(?!(?i:uid) \d)([^\s;]++)")
_PROTOCOL = re.compile(r"\s*+(?>\([^()]*+\)\s*+|by uid \d++\s++)*+with\s++(?:microsoft\s++)?(\w++)", re.IGNORECASE)
_MILTER = re.compile(r"(?>\t\(.*\n)*+\tby \S++ \([^()/\n]*+/8\.[\d.]++\) with E?SMTP id ")
_AS_POSTFIX_WRITES = str.maketrans(dict.fromkeys(' \t<>()\\";@', "?"))
_EXIM = re.compile(r"[^<]*?\(Exim ")
_GREETING = re.compile(r"(?:\((?:HELO|EHLO) |helo=)([^\s)]*)", re.IGNORECASE)
_IDENT = re.compile(r"ident=\S*|(?<=\()[^\s(]*@")
_ADDRESS = re.compile(r"[\[(](?:IPv6:)?([0-9a-f]*+[.:][0-9a-f.:]++)[\])]", re.IGNORECASE)
_NAME = re.compile(r"\(([\w.-]++)\s++\[")
_LOGIN = re.compile(r"\(authenticated(?:\)| bits=| sender:)", re.IGNORECASE)
_DATE = re.compile(r"\b\d\d? +[A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d [+-]\d{4}")
_USUAL_DATE = re.compile(
    r"[ \t\r\n]{0,20}+(?:[A-Z][a-z]{2}, {1,2})?"
    r"(\d\d? [A-Z][a-z]{2} \d{4}) (\d\d):(\d\d):(\d\d) ([+-]\d{4})(?: \(\w{1,9}\))?",
    re.ASCII,
)
_LOCAL_PROTOCOLS = ("POP", "IMAP", "LMTP", "LOCAL")


class Hop(NamedTuple):
    """What one Received line says of the client that handed the message over."""

    address: str  # empty if the line does not tell
    name: str  # from reverse DNS; empty if there is none
    confirmed: bool  # whether the name leads back to the address
    greeting: str
    receiver: str  # the registered domain of the server that wrote the line
    logged_in: bool = False


def read_hop(line: str) -> Hop | None:
    """The client in a Received line. None if the message only moved within a site, as by LMTP or by a fetch."""
    line = _without_clients_syntax(line)
    start = _FROM.match(line)
    if not start:
        return None
    servers = list(_BY.finditer(line, start.end()))
    if not servers:
        return _client(start[1], line[start.end() :], "", False)
    server = servers[0]
    last = servers[-1]
    comments = line[start.end() : server.start() - 1]
    # Of two clauses "by HOST with PROTOCOL" one is the client's own text, and so is one inside a comment.
    is_plain = _is_outside_comments(comments)
    if len(servers) > 1:
        is_plain = is_plain and not _ADDRESS.search(line, server.end(), last.start())
        is_plain = is_plain and not any(_PROTOCOL.match(line, later.end()) for later in servers[1:])
    if not is_plain:
        return _client(start[1], line[start.end() : last.start() - 1], last[1], False)._replace(logged_in=False)
    stated = _PROTOCOL.match(line, server.end())
    protocol = stated[1].upper() if stated else ""
    if protocol.startswith(_LOCAL_PROTOCOLS):
        return None
    read = _remembered_client if server.end() <= MAX_REMEMBERED_CHARACTERS else _client
    by_exim = "(Exim " in line and _EXIM.match(line, server.end()) is not None
    hop = read(start[1], comments, server[1], by_exim)
    if not hop.address and protocol and "SMTP" not in protocol:
        return None
    return hop._replace(logged_in=True) if protocol.endswith(("SMTPA", "SMTPSA")) else hop


def _without_clients_syntax(line: str) -> str:
    """The line without what its layout shows to be the client's, who cannot write a line break.

    That is the envelope's addresses; and the punctuation in a greeting, which spamass-milter copies as it came.
    """
    if "/8." in line and _MILTER.match(line, line.find("\n") + 1 or len(line)):
        opening, _, rest = line.partition("\n")
        greeting, space, recorded = opening.strip().removeprefix("from ").rpartition(" (")
        if space and _ADDRESS.search(recorded):
            line = f"from {greeting.translate(_AS_POSTFIX_WRITES) or '?'} ({recorded}\n{rest}"
    server = line.find("\n\tby ")
    envelope = line.find("<", server) if server >= 0 else -1
    return line[:envelope] if envelope >= 0 else line


def _is_outside_comments(before: str) -> bool:
    return before.count("(") == before.count(")")


def _client(first: str, comments: str, server: str, by_exim: bool) -> Hop:
    """Reads "from FIRST COMMENTS by SERVER".

    Most servers write "from GREETING (NAME [ADDRESS])". Exim and qmail put NAME first and label the greeting, which
    Exim leaves out if it equals the name.
    """
    labelled = _GREETING.search(comments)
    greeting = (labelled[1] if labelled else first).lower()[-MAX_DOMAIN_CHARACTERS:]
    receiver = domain_of(server.lower()[-MAX_DOMAIN_CHARACTERS:])
    recorded = _IDENT.sub("", _GREETING.sub("", comments))
    found = list(_ADDRESS.finditer(recorded))
    written = {match[1] for match in found}
    if (labelled or not found) and (literal := _ADDRESS.match(first)):
        written.add(literal[1])
    address = parsed_address(written.pop()[:MAX_DOMAIN_CHARACTERS]) if len(written) == 1 else None
    if address is None:
        return Hop("", "", False, greeting, receiver)
    named = _NAME.search(recorded)
    name = first if labelled or by_exim else named[1] if named else ""
    name = name.lower().rstrip(".")[-MAX_DOMAIN_CHARACTERS:]
    if "." not in name or not name[-1].isalpha():
        name = ""
    login = _LOGIN.search(recorded, found[-1].end()) if found and not labelled else None
    logged_in = login is not None and _is_outside_comments(recorded[: login.start()])
    return Hop(str(address), name, "may be forged" not in " ".join(recorded.split()), greeting, receiver, logged_in)


_remembered_client = lru_cache(maxsize=1 << 12)(_client)


@lru_cache(maxsize=1 << 12)
def parsed_address(text: str) -> IPv4Address | IPv6Address | None:
    """An IP address; one of version 4 even if it is written as one of version 6."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.version == 6 and address.ipv4_mapped) or address


def date_in(line: str) -> str:
    """The date of a Received line. It follows the last semicolon, but spamass-milter puts it before."""
    date = line.rpartition(";")[2]
    if not date.strip() and (found := _DATE.search(line)):
        return found[0]
    return date[:MAX_DATE_CHARACTERS]


def seconds_of(date: str) -> float:
    """Since 1970; NaN if the text is not a date."""
    if usual := _USUAL_DATE.fullmatch(date):
        day, hours, minutes, seconds, zone = usual.groups()
        return _midnight(day, zone) + 3600 * int(hours) + 60 * int(minutes) + int(seconds)
    return _parsed_seconds(date)


@lru_cache(maxsize=1 << 10)
def _midnight(day: str, zone: str) -> float:
    """Parsing is slow, and a day's mail has few different days and zones."""
    return _parsed_seconds(f"{day} 00:00:00 {zone}")


def _parsed_seconds(date: str) -> float:
    try:
        parts = parsedate_tz(date[:MAX_DATE_CHARACTERS])
        return math.nan if parts is None else float(mktime_tz(parts))
    except (ValueError, OverflowError, IndexError):
        return math.nan
