"""What a message's header says about who sent it and how it came. Its meaning depends on the site that received it."""

import math
import re
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from stockade.kinds.mail.authentication import Field
from stockade.kinds.mail.reading.content import Content
from stockade.kinds.mail.reading.links import address_host, domain_of
from stockade.kinds.mail.route import Hop, read_hops

_DMARC_FAILURE = re.compile(r"dmarc[^;]{0,40}fail", re.IGNORECASE)
_TRACE_FIELDS = ("received", "authentication-results")
_LIST_FIELDS = frozenset(["list-post", "mailing-list", "x-mailing-list", "x-beenthere"])  # newsletters use List-Id too


class Envelope(NamedTuple):
    """Small enough to keep for every training message."""

    name: str  # the display name of From
    mailbox: str  # its address, in lower case
    host: str
    subject: str
    bounce_domain: str  # of Return-Path, which a message has only after delivery
    recipient_domain: str
    from_list: bool
    hops: tuple[Hop, ...]
    hours_ahead: float  # of Date over the time of arrival; NaN if either is unknown
    trace: tuple[Field, ...]  # the Received and Authentication-Results fields, if one tells of a DMARC failure

    @property
    def domain(self) -> str:
        return domain_of(self.host)


def read_envelope(content: Content) -> Envelope:
    fields = content.mail.fields
    headers = content.mail.headers
    received = [value for name, value in fields if name == "received"]
    topmost = dict(reversed(fields))
    name, _, mailbox = content.mail.header("from").rpartition("<")
    failed = "authentication-results" in topmost and any(
        name == "authentication-results" and _DMARC_FAILURE.search(value) for name, value in fields
    )
    hops = read_hops(received)
    arrival = seconds_of(received[0].rpartition(";")[2]) if hops else math.nan
    return Envelope(
        name=name[:200],
        mailbox=mailbox[:200].partition(">")[0].strip().lower(),
        host=content.sender,
        subject=content.mail.header("subject")[:200],
        bounce_domain=domain_of(address_host(topmost.get("return-path", ""))),
        recipient_domain=domain_of(address_host(headers.get("to", "").partition(",")[0])),
        from_list=not _LIST_FIELDS.isdisjoint(topmost),
        hops=hops,
        hours_ahead=(seconds_of(headers.get("date", "")) - arrival) / 3600 if hops else math.nan,
        trace=tuple(field for field in fields if field[0] in _TRACE_FIELDS) if failed else (),
    )


def seconds_of(date: str) -> float:
    """Since 1970; NaN if the text is not a date."""
    try:
        parts = parsedate_tz(date[:200])
        return math.nan if parts is None else float(mktime_tz(parts))
    except (ValueError, OverflowError, IndexError):
        return math.nan
