"""How a message reached the site: one walk down its trace, which gives both its route and the site's own results.

Each server adds its lines on top. So the lines down to the first client outside the site's relays are the site's
own and true, and all beneath may be forged.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from ipaddress import IPv6Address, ip_network
from itertools import islice

from stockade.formats.mail.authentication import Result, fails_dmarc, parse_received_spf, parse_results, proven_domains
from stockade.formats.mail.links import address_host, domain_of
from stockade.formats.mail.mime.headers import Field
from stockade.formats.mail.received import Hop, parsed_address
from stockade.kinds.mail.trust.envelope import Trace
from stockade.kinds.mail.trust.settings import Network, SiteSettings

MAX_HOPS = 6  # from outside
GOOGLE = "mx.google.com"  # it writes its results just beneath its Received line, on every message

_PRIVATE = "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 100.64.0.0/10 ::1 fc00::/7 fe80::/10"
_DYNAMIC = re.compile(r"dsl|dial|dyn|ppp|pool|cable|dhcp|client|user|cust|cpe|broadband|modem")
_MAIL_LIKE = re.compile(r"mail|smtp|mx|mta|relay|out|list")
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True, eq=False)
class Relays:
    """Hosts that take mail in for the site, such as a backup MX or a gateway. Ask `address in relays`."""

    networks: tuple[Network, ...] = ()

    def __contains__(self, address: str) -> bool:
        return bool(self.networks) and _is_among(address, self)

    def names(self) -> list[str]:
        """As an admin would write them."""
        return [str(network).removesuffix(f"/{network.max_prefixlen}") for network in self.networks]


@lru_cache(maxsize=1 << 13)
def _is_among(address: str, relays: Relays) -> bool:
    return _is_within(address, relays.networks)


def _is_within(address: str, networks: Sequence[Network]) -> bool:
    parsed = parsed_address(address)
    return parsed is not None and any(parsed in network for network in networks)


_PRIVATE_HOSTS = Relays(tuple(map(ip_network, _PRIVATE.split())))
_LOOPBACK = (ip_network("127.0.0.0/8"), ip_network("::1"))


@dataclass(frozen=True, eq=False)
class Arrival:
    """A trace as one site reads it. It is walked when it is first needed."""

    trace: Trace
    relays: Relays
    settings: SiteSettings

    @cached_property
    def _walked(self) -> tuple[list[Field | Hop], Hop | None]:
        """Goes down past private addresses and relays, to the first other client."""
        inside: list[Field | Hop] = []
        if self.settings.way.writes_received:
            for step in self.trace.steps():
                if isinstance(step, Hop) and step.address not in _PRIVATE_HOSTS and step.address not in self.relays:
                    return inside, step
                inside.append(step)
        return inside, None

    @property
    def inside(self) -> list[Field | Hop]:
        """The steps above the entry."""
        return self._walked[0]

    @property
    def entry(self) -> Hop | None:
        """The first client outside the relays; None if the message never was outside."""
        return self._walked[1]

    @property
    def client(self) -> Hop | None:
        """The outsider who sent the message. A user who logged in is none."""
        entry = self.entry
        return None if entry is None or entry.logged_in else entry

    @property
    def logged_in(self) -> bool:
        hops = [self.entry] if self.entry else [step for step in self.inside if isinstance(step, Hop)]
        return any(hop.logged_in for hop in hops[-1:])

    @property
    def bounce_domain(self) -> str:
        """The registered domain of the envelope's sender, if the site's server recorded it."""
        way = self.settings.way
        sender = self.trace.return_path if way.writes_received else ""
        if way.writes_envelope and self.trace.envelope_from is not None:
            sender = self.trace.envelope_from
        return domain_of(address_host(sender))

    def outside_hops(self) -> Iterator[Hop]:
        """The client, and then the public clients in the lines beneath, which it may have forged."""
        client = self.client
        if client is None:
            return
        yield client
        if client.address:
            yield from islice(self._hops_beneath(), MAX_HOPS - 1)

    def _hops_beneath(self) -> Iterator[Hop]:
        for step in islice(self.trace.steps(), len(self.inside) + 1, None):
            if isinstance(step, Hop) and step.address not in _PRIVATE_HOSTS:
                if step.logged_in or not step.address:
                    return
                yield step

    def failed_dmarc(self) -> bool:
        """Whether the site's server saw DMARC fail. Where its results cannot be told from the sender's, the topmost
        are taken for them: a sender gains nothing by forging a failure.
        """
        if not self.trace.mentions_failure:
            return False
        places = self._own_lines()
        is_unclear = self.settings.way.hides_results or not places
        return fails_dmarc(self._results(places, is_unclear or self._writes_below()))

    def believed_domains(self) -> set[str]:
        """The domains that passed authentication, if the relays and the way in are as they seem.

        That is enough to turn a sign into a warning, and never to clear a message.
        """
        return proven_domains(self._results(self._own_lines(), self._writes_below()))

    def proven_domains(self) -> set[str]:
        """The domains that passed authentication, by what the admin stated and nothing that was learned or assumed."""
        if not self.settings.can_prove_senders or self.failed_dmarc():
            return set()
        named = (*_LOOPBACK, *self.settings.trusted_relays)
        places = self._own_lines()
        unnamed = [place for place in places[:-1] if not _is_within(self.inside[place][0], named)]
        return proven_domains(self._results(unnamed[:1] or places, self._writes_below()))

    def _own_lines(self) -> list[int]:
        """The places of the site's own Received lines among the steps, the entry's included."""
        places = [place for place, step in enumerate(self.inside) if isinstance(step, Hop)]
        return [*places, len(self.inside)] if self.entry else places

    def _writes_below(self) -> bool:
        settings = self.settings
        if not settings.way.writes_received:
            return False  # the topmost header may be the sender's, whatever the server adds later
        if settings.authserv_id:
            return settings.results_below_received or settings.authserv_id == GOOGLE
        return self.entry is not None and self.entry.receiver == domain_of(GOOGLE)

    def _results(self, places: list[int], with_topmost: bool) -> list[Result]:
        """The results that bear the site's name: above the last of these steps, and perhaps in the topmost header."""
        fields = [step for step in self.inside[: max(places, default=0)] if not isinstance(step, Hop)]
        if with_topmost:
            written = (entry for entry in self.trace.entries if entry[0] == "authentication-results")
            fields += [(entry[0], entry[1]) for entry in islice(written, 1)]
        results = []
        for name, value in fields:
            if name == "received-spf":
                results += parse_received_spf(value)
                continue
            server, found = parse_results(value)
            is_ours = self.settings.authserv_id in ("", server) if server else self.settings.way.nameless_results
            if is_ours:
                results += found
        return results


@lru_cache(maxsize=1 << 12)
def client_tokens(client: Hop) -> tuple[str, ...]:
    """What the site's server recorded, which the sender cannot forge, and the class of the greeting, which it can."""
    if ":" in client.address:
        groups = IPv6Address(client.address).exploded.split(":")
        networks = ["-".join(groups[:count]) for count in (2, 3, 4)]
    else:
        groups = client.address.split(".")
        networks = [".".join(groups[:count]) for count in (1, 2, 3) if client.address]
    tokens = ["route:outside", *("route:network=" + network for network in networks)]
    name = client.name
    if name:
        domain = domain_of(name)
        host = name.removesuffix(domain)
        tokens += ["route:domain=" + domain, "route:tld=" + name.rpartition(".")[2]]
        classes = {
            "unconfirmed": not client.confirmed,
            "numeric": len(set(groups) & {digits.lstrip("0") for digits in _DIGITS.findall(host)}) >= 2,
            "dynamic": _DYNAMIC.search(host),
            "mail": _MAIL_LIKE.search(host),
        }
        tokens += ["route:name=" + label for label, holds in classes.items() if holds]
    else:
        tokens.append("route:name=missing")
    return (*tokens, "claim:greeting=" + _greeting_class(client))


def _greeting_class(client: Hop) -> str:
    greeting = client.greeting.rstrip(".")
    if parsed_address(greeting.strip("[]")):
        return "address"
    if "." not in greeting:
        return "bare"
    if greeting == client.name:
        return "name"
    if domain_of(greeting) == domain_of(client.name):
        return "domain"
    return "ours" if domain_of(greeting) == client.receiver else "other"
