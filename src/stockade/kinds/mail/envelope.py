"""What a message's header says about who sent it and how it came. Its meaning depends on the site that received it."""

import math
import re
from collections.abc import Iterable
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from stockade.kinds.mail.authentication import Field
from stockade.kinds.mail.reading.content import Content
from stockade.kinds.mail.reading.links import address_host, domain_of
from stockade.kinds.mail.route import Hop, Hops

MAX_CHARACTERS = 200  # of each field

_DMARC_FAILURE = re.compile(r"dmarc[^;]{0,40}fail", re.IGNORECASE)
_TRACE_FIELDS = ("received", "authentication-results")
_LIST_FIELDS = frozenset(["list-post", "mailing-list", "x-mailing-list", "x-beenthere"])  # newsletters use List-Id too


class Envelope(NamedTuple):
    """What a scan may not need is worked out only when asked for."""

    name: str  # the display name of From
    mailbox: str  # its address, in lower case
    host: str
    subject: str
    bounce_domain: str  # of Return-Path, which a message has only after delivery
    recipient_domain: str
    from_list: bool
    hops: Iterable[Hop]
    date: str
    arrival: str  # the date of the topmost Received field
    trace: tuple[Field, ...]  # the Received and Authentication-Results fields, if one tells of a DMARC failure

    @property
    def domain(self) -> str:
        return domain_of(self.host)

    @property
    def hours_ahead(self) -> float:
        """Of Date over the time of arrival; NaN if either is unknown."""
        return (seconds_of(self.date) - seconds_of(self.arrival)) / 3600

    def compact(self) -> "Envelope":
        """Small enough to keep for every training message."""
        return self._replace(hops=tuple(self.hops))


def read_envelope(content: Content) -> Envelope:
    mail = content.mail
    fields = mail.fields
    received = [value for name, value in fields if name == "received"]
    topmost = dict(reversed(fields))
    name, _, mailbox = content.author.rpartition("<")
    failed = "authentication-results" in topmost and any(
        name == "authentication-results" and _DMARC_FAILURE.search(value) for name, value in fields
    )
    return Envelope(
        name=name[:MAX_CHARACTERS],
        mailbox=mailbox[:MAX_CHARACTERS].partition(">")[0].strip().lower(),
        host=content.sender,
        subject=content.tagged_subject[:MAX_CHARACTERS],
        bounce_domain=domain_of(address_host(topmost.get("return-path", ""))),
        recipient_domain=domain_of(address_host(mail.headers.get("to", "").partition(",")[0])),
        from_list=not topmost.keys().isdisjoint(_LIST_FIELDS),
        hops=Hops(received),
        date=mail.headers.get("date", "")[:MAX_CHARACTERS],
        arrival=received[0].rpartition(";")[2][:MAX_CHARACTERS] if received else "",
        trace=tuple(field for field in fields if field[0] in _TRACE_FIELDS) if failed else (),
    )


def seconds_of(date: str) -> float:
    """Since 1970; NaN if the text is not a date."""
    try:
        parts = parsedate_tz(date[:MAX_CHARACTERS])
        return math.nan if parts is None else float(mktime_tz(parts))
    except (ValueError, OverflowError, IndexError):
        return math.nan
