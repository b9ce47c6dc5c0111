"""What a message's header says about who sent it and how it came. Its meaning depends on the site that received it."""

import math
import re
from collections.abc import Iterable, Iterator
from email.utils import mktime_tz, parsedate_tz
from itertools import islice
from typing import NamedTuple

from stockade.formats.mail.content import Content
from stockade.formats.mail.links import address_host, domain_of
from stockade.kinds.mail.trust.authentication import Field
from stockade.kinds.mail.trust.route import MAX_HOPS, Hop, read_hops

MAX_CHARACTERS = 200  # of each field

_DMARC_FAILURE = re.compile(r"dmarc[^;]{0,40}fail", re.IGNORECASE)
_TRACE_FIELDS = ("received", "authentication-results")
_LIST_FIELDS = frozenset(["list-post", "mailing-list", "x-mailing-list", "x-beenthere"])  # newsletters use List-Id too


class Journey(NamedTuple):
    """How a message came."""

    hops: tuple[Hop, ...]
    hours_ahead: float  # of Date over the time of arrival; NaN if either is unknown


class UnreadJourney(NamedTuple):
    """The same, worked out only as far as a caller looks. A scan seldom looks past the first hop."""

    received: list[str]
    date: str

    @property
    def hops(self) -> Iterator[Hop]:
        return islice(read_hops(self.received), MAX_HOPS)

    @property
    def hours_ahead(self) -> float:
        return (seconds_of(self.date) - seconds_of(self.received[0].rpartition(";")[2])) / 3600


class Envelope(NamedTuple):
    """What the header says about the sender and the route."""

    name: str  # the display name of From
    mailbox: str  # its address, in lower case
    host: str
    domain: str
    subject: str
    bounce_domain: str  # of Return-Path, which a message has only after delivery
    recipient_domain: str
    from_list: bool
    journey: Journey | UnreadJourney
    trace: tuple[Field, ...]  # the Received and Authentication-Results fields, if one tells of a DMARC failure

    @property
    def hops(self) -> Iterable[Hop]:
        return self.journey.hops

    def compact(self) -> "Envelope":
        """Small enough to keep for every training message."""
        hops = tuple(self.hops)
        return self._replace(journey=Journey(hops, self.journey.hours_ahead if hops else math.nan))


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
        domain=domain_of(content.sender),
        subject=content.tagged_subject[:MAX_CHARACTERS],
        bounce_domain=domain_of(address_host(topmost.get("return-path", ""))),
        recipient_domain=domain_of(address_host(mail.headers.get("to", "").partition(",")[0])),
        from_list=not topmost.keys().isdisjoint(_LIST_FIELDS),
        journey=UnreadJourney(received, mail.headers.get("date", "")),
        trace=tuple(field for field in fields if field[0] in _TRACE_FIELDS) if failed else (),
    )


def seconds_of(date: str) -> float:
    """Since 1970; NaN if the text is not a date."""
    try:
        parts = parsedate_tz(date[:MAX_CHARACTERS])
        return math.nan if parts is None else float(mktime_tz(parts))
    except (ValueError, OverflowError, IndexError):
        return math.nan
