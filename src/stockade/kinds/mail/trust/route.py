"""How a message reached the site: its Received lines, the site's own relays, and the first client outside them.

Each server adds its line on top. So the lines down to the first outside client are the site's own and true, and
all beneath may be forged. Within a true line, the client still chose its greeting (HELO) and its ident.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

from stockade.formats.mail.links import domain_of
from stockade.kinds.mail.trust.authentication import Network

MAX_HOPS = 6  # with a public address
MAX_LINE_CHARACTERS = 2000
_PRIVATE = "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 100.64.0.0/10 ::1 fc00::/7 fe80::/10"
PRIVATE_NETWORKS = tuple(map(ip_network, _PRIVATE.split()))
# What a host must have passed on in the training mail to be taken for a relay.
RELAY_MESSAGES = 10
RELAY_SENDERS = 5
RELAY_BENIGN_SENDERS = 2
# What the servers that both classes have in common must have received, of each class.
SHARED_MESSAGES = 5
SHARED_SHARE = 0.2

_CLIENT = re.compile(r"\s*from\s+(\S+)(.*?)\sby\s+([^\s;]+)", re.IGNORECASE | re.DOTALL)
_PROTOCOL = re.compile(r"\s*(?:\([^()]*\)\s*)*with\s+(?:microsoft\s+)?(\w+)", re.IGNORECASE)
_GREETING = re.compile(r"(?:\((?:HELO|EHLO) |helo=)([^\s)]*)", re.IGNORECASE)
_IDENT = re.compile(r"ident=\S*|(?<=\()[^\s(]*@")
_ADDRESS = re.compile(r"[\[(](?:IPv6:)?([0-9a-f]*+[.:][0-9a-f.:]++)[\])]", re.IGNORECASE)
_NAME = re.compile(r"\(([\w.-]+)\s+\[")
_DYNAMIC = re.compile(r"dsl|dial|dyn|ppp|pool|cable|dhcp|client|user|cust|cpe|broadband|modem")
_MAIL_LIKE = re.compile(r"mail|smtp|mx|mta|relay|out|list")
_DIGITS = re.compile(r"\d+")


class Hop(NamedTuple):
    """One Received line that records a client with a public address."""

    address: str
    name: str  # from reverse DNS; empty if there is none
    confirmed: bool  # whether the name leads back to the address
    greeting: str
    receiver: str  # the registered domain of the server that wrote the line


def read_hops(received: Iterable[str]) -> Iterator[Hop]:
    """The public clients from the top, as far as a line that logs a user in or does not say who the client was."""
    for line in received:
        client = _CLIENT.match(line, 0, MAX_LINE_CHARACTERS)
        if not client:
            continue
        first, comments, receiver = client.groups()
        # A " by " inside a comment is the client's own text, so what follows it proves nothing.
        stated = _PROTOCOL.match(line, client.end()) if comments.count("(") == comments.count(")") else None
        protocol = stated[1].upper() if stated else ""
        if protocol.startswith(("POP", "IMAP", "LMTP", "LOCAL")):
            continue
        hop = _hop(first, comments, receiver)
        if hop is None:
            if "SMTP" in protocol:
                return
        elif not _is_private(hop.address):
            if protocol.endswith(("SMTPA", "SMTPSA")):
                return
            yield hop


@lru_cache(maxsize=1 << 12)
def _hop(first: str, comments: str, receiver: str) -> Hop | None:
    """Most servers write "from GREETING (NAME [ADDRESS])". Exim and qmail put NAME first, and label the greeting."""
    labelled = _GREETING.search(comments)
    comments = _IDENT.sub("", _GREETING.sub("", comments))
    found = _ADDRESS.search(comments) or _ADDRESS.match(first)
    address = _parsed(found[1]) if found else None
    if address is None:
        return None
    if labelled:
        name = first
    else:
        named = _NAME.search(comments)
        name = named[1] if named else ""
    name = name.lower().rstrip(".")
    if "." not in name or not name[-1].isalpha():
        name = ""
    greeting = (labelled[1] if labelled else first).lower()
    return Hop(
        str(address), name, "may be forged" not in " ".join(comments.split()), greeting, domain_of(receiver.lower())
    )


@lru_cache(maxsize=1 << 12)
def _parsed(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.version == 6 and address.ipv4_mapped) or address


@lru_cache(maxsize=1 << 12)
def _is_private(address: str) -> bool:
    return _is_within(address, PRIVATE_NETWORKS)


def _is_within(address: str, networks: Sequence[Network]) -> bool:
    parsed = _parsed(address)
    return parsed is not None and any(parsed in network for network in networks)


@dataclass(frozen=True, eq=False)
class Relays:
    """The public hosts that take mail in for the site, such as a backup MX or a gateway."""

    networks: tuple[Network, ...] = ()

    def client(self, hops: Iterable[Hop]) -> Hop | None:
        """The first client that is not one of them."""
        for hop in hops:
            if not self._holds(hop.address):
                return hop
        return None

    def _holds(self, address: str) -> bool:
        return bool(self.networks) and _is_relayed(address, self)


@lru_cache(maxsize=1 << 12)
def _is_relayed(address: str, relays: Relays) -> bool:
    return _is_within(address, relays.networks)


class Delivery(NamedTuple):
    """What one training message shows about relays."""

    hops: Sequence[Hop]
    sender: str  # the envelope sender's domain
    malicious: bool


def learn_relays(deliveries: Sequence[Delivery]) -> Relays:
    """Work outwards from the site, for as long as some client behaves as a relay does.

    A relay passes on mail from many senders, none of whom has most of it, and records many clients of its own.
    A mailing list or a provider puts its own name on the envelope, so it does not qualify. Nor does a spammer who
    forges Received lines, since some of the mail must be benign. A pool of hosts is taken as a whole only if it
    carries most of the mail of both classes.
    """
    relays = Relays()
    for _ in range(MAX_HOPS):
        passed = _by_client(deliveries, relays)
        pools: dict[str, list[Delivery]] = defaultdict(list)
        for address, own in passed.items():
            pools[_pool(address)] += own
        found = [pool for pool, own in pools.items() if _carries_most(own, deliveries) and _is_relay(own)]
        found = [pool for pool in found if sum(_pool(address) == pool for address in passed) > 2]
        found = found or [address for address, own in passed.items() if _is_relay(own)]
        if not found:
            break
        relays = Relays((*relays.networks, *map(ip_network, sorted(found))))
    return relays


def doubtful_relays(deliveries: Sequence[Delivery], relays: Relays) -> list[str]:
    """The clients that behave as relays, but passed on too little benign mail to be trusted.

    Each is either a backup MX, which often sees only spam, or a spammer who forges Received lines.
    """
    passed = _by_client(deliveries, relays)
    return sorted(address for address, own in passed.items() if _serves_many(own) and not _has_benign(own))


def _by_client(deliveries: Sequence[Delivery], relays: Relays) -> dict[str, list[Delivery]]:
    """For the address of each outside client, its deliveries with only the hops beneath it."""
    passed = defaultdict(list)
    for delivery in deliveries:
        if client := relays.client(delivery.hops):
            passed[client.address].append(delivery._replace(hops=delivery.hops[delivery.hops.index(client) + 1 :]))
    return passed


@lru_cache(maxsize=1 << 12)
def _pool(address: str) -> str:
    return str(ip_network(f"{address}/{32 if ':' in address else 24}", strict=False))


def _carries_most(passed: Sequence[Delivery], deliveries: Sequence[Delivery]) -> bool:
    return len(passed) > len(deliveries) / 2 and len({delivery.malicious for delivery in passed}) == 2


def _is_relay(passed: Sequence[Delivery]) -> bool:
    return len(passed) >= RELAY_MESSAGES and _serves_many(passed) and _has_benign(passed)


def _serves_many(passed: Sequence[Delivery]) -> bool:
    by_sender = Counter(delivery.sender for delivery in passed)
    clients = {delivery.hops[0].address for delivery in passed if delivery.hops}
    return min(len(by_sender), len(clients)) >= RELAY_SENDERS and max(by_sender.values()) <= len(passed) / 2


def _has_benign(passed: Sequence[Delivery]) -> bool:
    return len({delivery.sender for delivery in passed if not delivery.malicious}) >= RELAY_BENIGN_SENDERS


@lru_cache(maxsize=1 << 12)
def client_tokens(client: Hop) -> tuple[str, ...]:
    """What the site's server recorded, which the sender cannot forge, and the class of the greeting, which it can."""
    if ":" in client.address:
        groups = IPv6Address(client.address).exploded.split(":")
        networks = ["-".join(groups[:count]) for count in (2, 3, 4)]
    else:
        groups = client.address.split(".")
        networks = [".".join(groups[:count]) for count in (1, 2, 3)]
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
    if _parsed(greeting.strip("[]")):
        return "address"
    if "." not in greeting:
        return "bare"
    if greeting == client.name:
        return "name"
    if domain_of(greeting) == domain_of(client.name):
        return "domain"
    return "ours" if domain_of(greeting) == client.receiver else "other"


def shares_a_site(deliveries: Sequence[Delivery], relays: Relays) -> bool:
    """Whether both classes came in through the same servers. If not, the route only tells two corpora apart."""
    received: tuple[Counter[str], Counter[str]] = (Counter(), Counter())
    for delivery in deliveries:
        if client := relays.client(delivery.hops):
            received[delivery.malicious][client.receiver] += 1
    common = [
        receiver
        for receiver in received[0]
        if all(own[receiver] >= max(SHARED_MESSAGES, own.total() * SHARED_SHARE / 4) for own in received)
    ]
    return bool(common) and all(
        sum(own[receiver] for receiver in common) >= SHARED_SHARE * own.total() for own in received
    )
