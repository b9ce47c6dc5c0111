"""What a model knows of the site that it serves: its relays, and the senders of its benign mail."""

import math
from bisect import bisect
from dataclasses import dataclass, field
from ipaddress import ip_network
from typing import Self

from stockade.core.archive import Archive
from stockade.formats.mail.links import domain_of
from stockade.kinds.mail.trust.authentication import parse_results, trusted_results
from stockade.kinds.mail.trust.envelope import Envelope
from stockade.kinds.mail.trust.route import PRIVATE_NETWORKS, Relays, client_tokens
from stockade.kinds.mail.trust.senders import KnownSenders

_SKEW_HOURS = (-96, -12, -3, 1, 3, 12, 96)
_SKEWS = ("weeks_early", "days_early", "hours_early", "none", "just_late", "hours_late", "days_late", "weeks_late")


@dataclass(frozen=True, eq=False)
class Site:
    """Turns an envelope into tokens. It is private, and stays in the model file."""

    relays: Relays = field(default_factory=Relays)
    senders: KnownSenders = field(default_factory=KnownSenders)
    authserv_id: str = ""  # if empty, any server whose results stand above the first outside hop

    def route_tokens(self, envelope: Envelope) -> list[str]:
        """About the first outside client, and how the sender's claims agree with it. None without such a client."""
        client = self.relays.client(envelope.hops)
        if client is None:
            return []
        domain = domain_of(client.name)
        hours_ahead = envelope.journey.hours_ahead
        skew = "unknown" if math.isnan(hours_ahead) else _SKEWS[bisect(_SKEW_HOURS, hours_ahead)]
        tokens = [*client_tokens(client), f"claim:from={domain == envelope.domain}", "claim:skew=" + skew]
        if envelope.bounce_domain:
            tokens.append(f"claim:bounce={domain == envelope.bounce_domain}")
        return tokens

    def sign_tokens(self, envelope: Envelope) -> list[str]:
        signs = self.senders.signs(envelope)
        if envelope.trace and self._failed_dmarc(envelope):
            signs.append("dmarc_failed")
            if envelope.domain in self.senders.domains:
                signs.append("forged_sender")
        return ["sign:" + sign for sign in signs]

    def _failed_dmarc(self, envelope: Envelope) -> bool:
        """Only a failure is ever read, so a forged pass earns nothing."""
        trace = envelope.trace
        written = [value for name, value in trace if name == "authentication-results"]
        servers = {self.authserv_id} if self.authserv_id else {parse_results(value)[0] for value in written[:4]}
        inside = (*PRIVATE_NETWORKS, *self.relays.networks)
        results = (result for server in servers for result in trusted_results(trace, server, inside))
        return any(result.method == "dmarc" and result.outcome == "fail" for result in results)

    def store(self, archive: Archive) -> None:
        archive.metadata["authserv_id"] = self.authserv_id
        archive.put_lines("relays", map(str, self.relays.networks))
        self.senders.store(archive.section("senders"))

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        relays = Relays(tuple(map(ip_network, archive.lines("relays"))))
        return cls(relays, KnownSenders.restore(archive.section("senders")), str(archive.metadata["authserv_id"]))
