"""What a model knows of the site that it serves: its relays, its regular senders and its admin's settings."""

import math
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from ipaddress import ip_network
from typing import Self

from stockade.core.archive import Archive, require
from stockade.formats.mail.authentication import Address
from stockade.formats.mail.links import domain_of
from stockade.formats.mail.received import Hop, seconds_of
from stockade.kinds.mail.trust.envelope import Envelope, Trace
from stockade.kinds.mail.trust.names import names_shown
from stockade.kinds.mail.trust.route import Arrival, Relays, client_tokens
from stockade.kinds.mail.trust.senders import KnownSenders
from stockade.kinds.mail.trust.settings import SiteSettings
from stockade.kinds.mail.trust.signs import FIRES_ABOVE, FROM_KNOWN_SENDER, IN_FORMAT_2, SIGNS, sign_token

DAEMON = "claim:daemon"  # the token of a message that says it is from a mail server, as a bounce does

_DAEMONS = ("mailer-daemon", "postmaster")
_SKEW_HOURS = (-96, -12, -3, 1, 3, 12, 96)
_SKEWS = ("weeks_early", "days_early", "hours_early", "none", "just_late", "hours_late", "days_late", "weeks_late")


@dataclass(frozen=True, eq=False)
class Site:
    """Turns an envelope into tokens. It is private, and stays in the model file."""

    relays: Relays = field(default_factory=Relays)
    senders: KnownSenders = field(default_factory=KnownSenders)
    settings: SiteSettings = field(default_factory=SiteSettings)
    has_format_2_signs: bool = False

    def told(self, settings: SiteSettings) -> Self:
        """The same site with these settings over its present ones. Relays that they name replace the learned."""
        merged = SiteSettings.parse({**self.settings.written, **settings.written})
        relays = Relays(settings.trusted_relays) if settings.trusted_relays else self.relays
        return replace(self, relays=relays, senders=self.senders.with_own(merged.own_domains), settings=merged)

    def arrival(self, trace: Trace) -> Arrival:
        return Arrival(trace, self.relays, self.settings)

    def outside_hops(self, envelope: Envelope) -> Iterator[Hop]:
        """The first outside client, if there is one, and then those that the lines beneath it claim."""
        return self.arrival(envelope.trace).outside_hops()

    def route_tokens(self, envelope: Envelope, client: Hop | None = None) -> list[str]:
        """About a client, by default the first from outside, and how the sender's claims agree with it."""
        arrival = self.arrival(envelope.trace)
        client = client or arrival.client
        if client is None:
            return []
        domain = domain_of(client.name)
        hours_ahead = (seconds_of(envelope.date) - seconds_of(envelope.trace.arrived)) / 3600
        skew = "unknown" if math.isnan(hours_ahead) else _SKEWS[bisect(_SKEW_HOURS, hours_ahead)]
        tokens = [*client_tokens(client), f"claim:from={domain == envelope.domain}", "claim:skew=" + skew]
        if bounce_domain := arrival.bounce_domain:
            tokens.append(f"claim:bounce={domain == bounce_domain}")
        if envelope.mailbox.partition("@")[0] in _DAEMONS:
            tokens.append(DAEMON)
        return tokens

    def sign_tokens(self, envelope: Envelope) -> list[str]:
        return [sign_token(name) for name in self.signs(envelope)]

    def signs(self, envelope: Envelope) -> list[str]:
        """The names of a message's signs. For an authenticated sender, a flagging one may give way to a warning."""
        arrival = self.arrival(envelope.trace)
        signs = [*self._sender_signs(envelope, arrival), *sorted(envelope.carried)]
        if any(map(self.flags_alone, signs)) and (author := self.authenticated(envelope.author, arrival)):
            signs = [self._softened(sign, author, envelope) if self.flags_alone(sign) else sign for sign in signs]
        if self.settings.protected_names and self._misuses_a_name(envelope):
            signs.append("protected_name")
        if self.has_format_2_signs:
            signs = [IN_FORMAT_2.get(sign, sign) for sign in signs]
        return list(dict.fromkeys(signs))

    def weight_of(self, sign: str) -> float:
        return self.settings.sign_weights.get(sign, SIGNS[sign].weight)

    def flags_alone(self, sign: str) -> bool:
        return self.weight_of(sign) > FIRES_ABOVE

    def authenticated(self, author: Address | None, arrival: Arrival) -> Address | None:
        """The From address, if the site's results seem to vouch for it, or if it is a colleague's who logged in."""
        if author is None:
            return None
        is_colleague = arrival.logged_in and domain_of(author.domain) in self.senders.own
        return author if is_colleague or vouched_for(author, arrival.believed_domains()) else None

    def knows(self, author: Address) -> bool:
        """Whether an address is a colleague's or a regular sender's."""
        return str(author) in self.senders.mailboxes or domain_of(author.domain) in self.senders.own

    def _sender_signs(self, envelope: Envelope, arrival: Arrival) -> list[str]:
        is_posted = envelope.from_list and arrival.bounce_domain in self.senders.lists
        signs = self.senders.signs(envelope, is_posted)
        if arrival.failed_dmarc():
            signs.append("dmarc_failed")
            if envelope.domain in self.senders.domains:
                signs.append("forged_sender")
            # A list that adds a footer breaks the signature of a colleague's post.
            client = arrival.client
            by_list = is_posted and client is not None and domain_of(client.name) == arrival.bounce_domain
            if envelope.domain in self.senders.own and not by_list and not arrival.logged_in:
                signs.append("own_domain_forged")
        return signs

    def _softened(self, sign: str, author: Address, envelope: Envelope) -> str:
        """The sign that stands for a flagging one in mail that is truly from this author."""
        if sign in FROM_KNOWN_SENDER and self.knows(author):
            return FROM_KNOWN_SENDER[sign]
        if sign == "login_form" and set(map(domain_of, envelope.form_hosts)) == {domain_of(author.domain)}:
            return "own_form"
        return "excepted" if f"{sign} {author}" in self.senders.exceptions else sign

    def open_to_softening(self, envelope: Envelope) -> list[str]:
        """The signs that `_softened` might turn into warnings under some other From address."""
        arrival = self.arrival(envelope.trace)
        vouched = set(map(domain_of, arrival.believed_domains()))
        if arrival.logged_in:
            vouched |= self.senders.own
        if not vouched:
            return []

        def is_vouched(address: str) -> bool:
            return domain_of(address.rpartition("@")[2]) in vouched

        signs = [exception.partition(" ")[0] for exception in self.senders.exceptions if is_vouched(exception)]
        if any(map(is_vouched, self.senders.own | self.senders.mailboxes)):
            signs += FROM_KNOWN_SENDER
        if vouched.issuperset(map(domain_of, envelope.form_hosts)):
            signs.append("login_form")
        return signs

    def _misuses_a_name(self, envelope: Envelope) -> bool:
        protected = self.settings.protected_names
        used = [protected[name] for name in names_shown(envelope.shown_sender, protected)]
        author = envelope.author if used else None
        if author is None:
            return bool(used)
        untagged = author._replace(local=author.local.partition("+")[0])
        return not any(author in allowed or untagged in allowed for allowed in used)

    def store(self, archive: Archive) -> None:
        archive.metadata.update(settings=dict(self.settings.written), has_format_2_signs=self.has_format_2_signs)
        archive.put_lines("relays", map(str, self.relays.networks))
        self.senders.store(archive.section("senders"))

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        metadata = archive.metadata
        written = metadata["settings"] if "settings" in metadata else {"authserv_id": metadata["authserv_id"]}
        require(isinstance(written, dict), "site's settings")
        return cls(
            Relays(tuple(map(ip_network, archive.lines("relays")))),
            KnownSenders.restore(archive.section("senders")),
            SiteSettings.parse(written),
            bool(metadata.get("has_format_2_signs", True)),
        )


def vouched_for(author: Address, passed: set[str]) -> bool:
    """Whether the author's domain is among those that passed authentication, or is beneath one that someone owns."""
    registered = domain_of(author.domain)
    return any(f".{author.domain}".endswith(f".{domain}") and domain_of(domain) == registered for domain in passed)
