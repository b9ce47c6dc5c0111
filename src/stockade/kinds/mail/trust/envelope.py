"""What a message says about who sent it and how it came. Its meaning depends on the site that received it."""

import re
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple, Self

from stockade.formats.mail.authentication import Address, sole_author
from stockade.formats.mail.content import Content
from stockade.formats.mail.links import address_host, domain_of
from stockade.formats.mail.mime.headers import MAX_FIELD_CHARACTERS, Field, header_text, raw_text
from stockade.formats.mail.received import Hop, date_in, read_hop
from stockade.kinds.mail.trust.attachments import attachment_facts, attachment_signs

MAX_CHARACTERS = 200  # of each field
MAX_STEPS = 50  # mail servers take a longer route for a loop

_DMARC_FAILURE = re.compile(r"dmarc[^;]{0,40}fail", re.IGNORECASE)
_TRACE_FIELDS = frozenset(("received", "authentication-results", "received-spf"))
_ENVELOPE_FIELDS = ("x-envelope-from", "x-envelope-to")
_LIST_FIELDS = frozenset(["list-post", "mailing-list", "x-mailing-list", "x-beenthere"])  # newsletters use List-Id too


class Trace(NamedTuple):
    """The fields that servers add, from the top. Any of them may be forged."""

    entries: Sequence[Field | Hop]  # Received lines, parsed or not, and the results of authentication
    arrived: str  # the date in the topmost Received line
    return_path: str
    envelope_from: str | None  # None unless the message starts as a milter's or Exim's copy does

    @classmethod
    def of(cls, fields: Sequence[Field]) -> Self:
        topmost = dict(reversed(fields))
        envelope_from = None
        if fields and fields[0][0] in _ENVELOPE_FIELDS:
            envelope_from = fields[0][1][-MAX_CHARACTERS:] if fields[0][0] == "x-envelope-from" else ""
        return cls(
            entries=[field for field in fields if field[0] in _TRACE_FIELDS],
            arrived=date_in(topmost.get("received", "")),
            return_path=topmost.get("return-path", "")[-MAX_CHARACTERS:],
            envelope_from=envelope_from,
        )

    def steps(self) -> Iterator[Field | Hop]:
        """The clients and the results between them. A line is parsed when it is reached, and a scan seldom goes far."""
        for entry in self.entries[:MAX_STEPS]:
            if isinstance(entry, Hop) or entry[0] != "received":
                yield entry
            elif hop := read_hop(entry[1]):
                yield hop

    @property
    def mentions_failure(self) -> bool:
        """A quick test, which is true if any server says that DMARC failed."""
        results = [entry[1] for entry in self.entries if entry[0] == "authentication-results"]
        return any(map(_DMARC_FAILURE.search, results))


class Envelope(NamedTuple):
    """A message's sender, its route, and the signs whose weight depends on them."""

    name: str  # the display name of From
    mailbox: str  # its address as a reader sees it, in lower case
    host: str
    domain: str
    from_fields: tuple[str, ...]  # as written
    subject: str
    date: str
    recipient: str  # the first of To
    from_list: bool
    trace: Trace
    carried: frozenset[str]  # the names of the signs in its attachments and its structure
    form_hosts: frozenset[str]  # where its attached pages send a password; "" stands for anywhere

    @property
    def author(self) -> Address | None:
        """The From address, unless mail clients could disagree about it."""
        return sole_author([raw_text(value) for value in self.from_fields])

    @property
    def shown_sender(self) -> str:
        """The whole display name, however it is padded; or the address, if there is none."""
        author = header_text(" ".join(self.from_fields)[:MAX_FIELD_CHARACTERS])
        name = author.rpartition("<")[0]
        return name if name.strip(' "') else author

    @property
    def recipient_domain(self) -> str:
        return domain_of(address_host(self.recipient))

    def compact(self) -> Self:
        """Small enough to keep for every training message."""
        return self._replace(trace=self.trace._replace(entries=tuple(self.trace.steps())))


def read_envelope(content: Content) -> Envelope:
    mail = content.mail
    name, _, mailbox = content.author.rpartition("<")
    carried, form_hosts = _carried(content)
    return Envelope(
        name=name[:MAX_CHARACTERS],
        mailbox=mailbox[:MAX_CHARACTERS].partition(">")[0].strip().lower(),
        host=content.sender,
        domain=domain_of(content.sender),
        from_fields=tuple([value for name, value in mail.fields if name == "from"]),
        subject=content.tagged_subject[:MAX_CHARACTERS],
        date=mail.headers.get("date", "")[:MAX_CHARACTERS],
        recipient=mail.headers.get("to", "").partition(",")[0],
        from_list=not _LIST_FIELDS.isdisjoint(map(itemgetter(0), mail.fields)),
        trace=Trace.of(mail.fields),
        carried=carried,
        form_hosts=form_hosts,
    )


def _carried(content: Content) -> tuple[frozenset[str], frozenset[str]]:
    """The signs in a message's content, and the hosts of its password forms."""
    signs = frozenset(content.signs | attachment_signs(content) if content.mail.attachments else content.signs)
    if signs.isdisjoint(("executable", "login_form")):
        return signs, frozenset()
    facts = attachment_facts(content)
    if facts.only_scripts and "executable" in signs:
        signs = signs - {"executable"} | {"script"}
    return signs, facts.form_hosts
