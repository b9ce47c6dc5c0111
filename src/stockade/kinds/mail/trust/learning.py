"""Learning whom a site can trust from its mail.

Anyone can put a few harmless messages into an inbox, so trust takes what is not cheap: benign mail over a stretch of
time by the site's own clock, or a message that was kept although a sign flags it.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from ipaddress import ip_network
from typing import NamedTuple, TypeVar

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.notes import audience
from stockade.formats.mail.received import Hop, seconds_of
from stockade.kinds.mail.trust.envelope import Envelope
from stockade.kinds.mail.trust.names import ROLE_WORDS, is_provider, is_role, label_of, name_key, skeleton
from stockade.kinds.mail.trust.route import MAX_HOPS, Relays
from stockade.kinds.mail.trust.senders import SHORTEST_LABEL, KnownSenders
from stockade.kinds.mail.trust.signs import SIGNS
from stockade.kinds.mail.trust.site import Site

Key = TypeVar("Key", bound=Hashable)

REGULAR_MESSAGES = 3  # a regular sender wrote this often, and steadily
STEADY_SECONDS = 7 * 24 * 3600
STEADY_SHARE = 0.05
# What a host must have passed on to be taken for a relay.
RELAY_SENDERS = 5
RELAY_BENIGN_MESSAGES = 15
RELAY_BENIGN_SHARE = 0.01
RELAY_KNOWN_SENDERS = 3  # of its benign mail, who also reach the site another way
# What the servers that both classes have in common must have received, of each class.
SHARED_MESSAGES = 5
SHARED_SHARE = 0.2
MAX_IMITATED = 2000  # the commonest domains are watched for look-alikes
OWN_SHARE = 0.1  # of the direct mail's recipients, for a domain to be the site's own
NOTED_SHARE = 0.0015  # of the benign mail, which a sign may flag before training says so

_ROLE_SKELETONS = frozenset(map(skeleton, ROLE_WORDS))


def _time_of(envelope: Envelope) -> float:
    """When a message came, in seconds. The sender's own Date counts only where no server gave one."""
    return seconds_of(envelope.trace.arrived or envelope.date)


class _Calendar:
    """When the benign mail came. It tells a steady correspondent from a burst."""

    def __init__(self, times: Iterable[float]) -> None:
        self._times = sorted(time for time in times if not math.isnan(time))

    def is_steady(self, times: Iterable[float]) -> bool:
        """Whether a week, or a fair share of the other benign mail, lies between the first and the last of these."""
        known = [time for time in times if not math.isnan(time)]
        if not known:
            return True
        first, last = min(known), max(known)
        n_others = bisect_right(self._times, last) - bisect_left(self._times, first) - len(known)
        return last - first >= STEADY_SECONDS or n_others >= STEADY_SHARE * (len(self._times) - len(known))


class Delivery(NamedTuple):
    """What one training message shows about relays."""

    hops: Sequence[Hop]  # from outside
    sender: str  # the envelope sender's domain
    malicious: bool
    time: float


class RouteSurvey(NamedTuple):
    """What the routes of the training mail show."""

    site: Site  # with its relays
    doubtful: list[str]  # addresses that relayed mostly spam: a backup MX, or a spammer who forges Received lines
    is_shared: bool  # whether both classes came in through the same servers; if not, routes only tell corpora apart
    has_routes: bool


def survey_routes(envelopes: Sequence[Envelope], malicious: Array, given: str | Sequence[str] | None) -> RouteSurvey:
    """Finds the site's relays, unless `--trusted-relays` has `given` them, and tells the user which they are."""
    bare = Site()
    deliveries = []
    for envelope, is_malicious in zip(envelopes, malicious.tolist(), strict=True):
        arrival = bare.arrival(envelope.trace)
        sender = arrival.bounce_domain or envelope.domain
        deliveries.append(Delivery(tuple(arrival.outside_hops()), sender, is_malicious, _time_of(envelope)))
    relays = learn_relays(deliveries) if given is None else _given_relays(given)
    has_routes = any(delivery.hops for delivery in deliveries)
    if has_routes:
        audience().status(f"Trusted relays: {', '.join(relays.names()) or 'none'}, besides private addresses.")
    passed = _by_client(deliveries, relays)
    doubtful = sorted(address for address, carried in passed.items() if _is_doubtful(carried))
    return RouteSurvey(Site(relays), doubtful, _shares_a_site(deliveries, relays), has_routes)


def _given_relays(given: str | Sequence[str]) -> Relays:
    written = given.replace(",", " ").split() if isinstance(given, str) else given
    try:
        return Relays(tuple(ip_network(network, strict=False) for network in written if network != "none"))
    except ValueError as error:
        raise StockadeError(f"--trusted-relays takes addresses or networks, or 'none': {error}.") from None


def learn_relays(deliveries: Sequence[Delivery]) -> Relays:
    """Works outwards from the site, for as long as some client behaves as a relay does.

    A relay passes on mail from many senders, none of whom has most of it, and records many clients of its own. A
    mailing list or a provider puts its own name on the envelope, so it does not qualify. A spammer can forge all that,
    but not a steady share of the benign mail. A pool of hosts is taken as a whole only if it carries most of the mail.
    """
    benign = [delivery for delivery in deliveries if delivery.hops and not delivery.malicious]
    by_sender = Counter(delivery.sender for delivery in benign)
    calendar = _Calendar(delivery.time for delivery in benign)

    def is_relay(carried: Sequence[Delivery]) -> bool:
        wanted = [delivery for delivery in carried if not delivery.malicious]
        if len(wanted) < max(RELAY_BENIGN_MESSAGES, RELAY_BENIGN_SHARE * len(benign)) or not _serves_many(carried):
            return False
        senders = Counter(delivery.sender for delivery in wanted)
        n_known = sum(count < by_sender[sender] for sender, count in senders.items())
        is_confirmed = n_known >= RELAY_KNOWN_SENDERS or len(wanted) > len(benign) / 2
        return is_confirmed and calendar.is_steady(delivery.time for delivery in wanted)

    relays = Relays()
    for _ in range(MAX_HOPS):
        passed = _by_client(deliveries, relays)
        found = [pool for pool, carried in _large_pools(passed, len(deliveries)).items() if is_relay(carried)]
        found = found or [address for address, carried in passed.items() if is_relay(carried)]
        if not found:
            break
        relays = Relays((*relays.networks, *map(ip_network, sorted(found))))
    return relays


def _past(relays: Relays, delivery: Delivery) -> Sequence[Hop]:
    """The hops from the first that is no relay."""
    start = next((place for place, hop in enumerate(delivery.hops) if hop.address not in relays), len(delivery.hops))
    return delivery.hops[start:]


def _by_client(deliveries: Sequence[Delivery], relays: Relays) -> dict[str, list[Delivery]]:
    """For the address of each outside client, its deliveries with only the hops beneath it."""
    passed = defaultdict(list)
    for delivery in deliveries:
        hops = _past(relays, delivery)
        if hops and hops[0].address:
            passed[hops[0].address].append(delivery._replace(hops=hops[1:]))
    return passed


def _large_pools(passed: dict[str, list[Delivery]], n_deliveries: int) -> dict[str, list[Delivery]]:
    """The networks of three or more clients that carry most of the mail, and some of each class."""
    members = defaultdict(list)
    for address in passed:
        members[str(ip_network(f"{address}/{32 if ':' in address else 24}", strict=False))].append(address)
    pools = {}
    for pool, addresses in members.items():
        carried = [delivery for address in addresses for delivery in passed[address]]
        if len(addresses) > 2 and len(carried) > n_deliveries / 2 and any(sent.malicious for sent in carried):
            pools[pool] = carried
    return pools


def _serves_many(carried: Sequence[Delivery]) -> bool:
    by_sender = Counter(delivery.sender for delivery in carried)
    clients = {delivery.hops[0].address for delivery in carried if delivery.hops}
    return min(len(by_sender), len(clients)) >= RELAY_SENDERS and max(by_sender.values()) <= len(carried) / 2


def _is_doubtful(carried: Sequence[Delivery]) -> bool:
    n_benign = sum(not delivery.malicious for delivery in carried)
    return _serves_many(carried) and n_benign < min(RELAY_BENIGN_MESSAGES, len(carried) / 2)


def _shares_a_site(deliveries: Sequence[Delivery], relays: Relays) -> bool:
    received: tuple[Counter[str], Counter[str]] = (Counter(), Counter())  # by class, then by the receiving domain
    for delivery in deliveries:
        if hops := _past(relays, delivery):
            received[delivery.malicious][hops[0].receiver] += 1
    common = [
        receiver
        for receiver in received[0]
        if all(counts[receiver] >= max(SHARED_MESSAGES, counts.total() * SHARED_SHARE / 4) for counts in received)
    ]
    shares = (sum(counts[receiver] for receiver in common) / counts.total() for counts in received)
    return bool(common) and min(shares) >= SHARED_SHARE


class _Sighting(NamedTuple):
    """What one benign message shows about its sender."""

    envelope: Envelope
    key: str  # of the display name
    address: str  # as an authenticated one is spelled
    time: float
    bounce_domain: str


class LearnedSenders(NamedTuple):
    site: Site
    held_out: Array  # (benign messages,): what signs add to the guard's score when the message's fold is unknown
    notes: list[str]


def learn_senders(site: Site, benign: Sequence[Envelope], fold: Array) -> LearnedSenders:
    """Gives the site its regular senders and their exceptions. `fold` holds each benign message's fold.

    A sign that flags a message is left out of `held_out`, so that a few such messages cannot raise the threshold.
    """
    sightings = [
        _Sighting(sent, name_key(sent.name), str(sent.author), _time_of(sent), site.arrival(sent.trace).bounce_domain)
        for sent in benign
    ]
    plain = replace(site, senders=_regular_senders(sightings))
    exceptions = [_exceptions(plain, envelope) for envelope in benign]
    held_out = np.zeros(len(benign))
    flagged: Counter[str] = Counter()
    for held in np.unique(fold):
        seen = np.flatnonzero(fold != held).tolist()
        senders = _regular_senders([sightings[row] for row in seen])
        unaware = replace(site, senders=replace(senders, exceptions=_union(exceptions[row] for row in seen)))
        for row in np.flatnonzero(fold == held).tolist():
            signs = unaware.signs(benign[row])
            flagged.update(filter(site.flags_alone, signs))
            held_out[row] = sum(site.weight_of(sign) for sign in signs if not site.flags_alone(sign))
    notes = [
        f"The sign {sign} ({SIGNS[sign].reason}) would flag {count:,} of the benign messages by itself. "
        "If that is ordinary at your site, lower its weight under sign_weights in the server's settings."
        for sign, count in flagged.items()
        if count > max(1, NOTED_SHARE * len(benign))
    ]
    senders = replace(plain.senders, exceptions=_union(exceptions))
    if senders.own or senders.exceptions:
        own = quote_some(sorted(senders.own)) or "none"
        audience().status(f"Own domains: {own}. Senders' exceptions to signs: {len(senders.exceptions):,}.")
    return LearnedSenders(replace(site, senders=senders), held_out, notes)


def _union(sets: Iterable[Iterable[str]]) -> frozenset[str]:
    return frozenset().union(*sets)


def _exceptions(site: Site, envelope: Envelope) -> list[str]:
    """The flagging signs of a benign message, each with its author if that is authenticated."""
    signs = list(filter(site.flags_alone, site.signs(envelope)))
    author = site.authenticated(envelope.author, site.arrival(envelope.trace)) if signs else None
    return [f"{sign} {author}" for sign in signs if author]


def _regular_senders(sightings: Sequence[_Sighting]) -> KnownSenders:
    sightings = [seen for seen in sightings if seen.envelope.host]
    direct = [seen for seen in sightings if not seen.envelope.from_list]
    calendar = _Calendar(seen.time for seen in sightings)

    def regular(among: Iterable[_Sighting], key_of: Callable[[_Sighting], Key]) -> Counter[Key]:
        """The number of messages under each key that has enough of them, over enough time."""
        times = defaultdict(list)
        for seen in among:
            times[key_of(seen)].append(seen.time)
        counts = {key: len(found) for key, found in times.items() if calendar.is_steady(found)}
        return Counter({key: count for key, count in counts.items() if count >= REGULAR_MESSAGES})

    recipients = Counter(seen.envelope.recipient_domain for seen in direct)
    least_own = max(REGULAR_MESSAGES, OWN_SHARE * len(direct))
    own = frozenset(name for name, count in recipients.items() if name and count >= least_own and not is_provider(name))
    mailboxes = regular(sightings, lambda seen: seen.envelope.mailbox)
    n_names = Counter(mailbox for mailbox, _ in {(seen.envelope.mailbox, seen.key) for seen in sightings})
    commonest = regular(direct, lambda seen: seen.envelope.domain).most_common(MAX_IMITATED)
    services = {seen.key for seen in direct if is_role(seen.envelope.mailbox)}
    named = _named(regular(direct, lambda seen: (seen.key, seen.envelope.domain)), own, services)
    elsewhere = regular(sightings, lambda seen: (seen.key, seen.envelope.mailbox))
    posts = (seen for seen in sightings if seen.envelope.from_list and seen.bounce_domain)
    return replace(
        named,
        own=own,
        mailboxes=frozenset(regular(direct, lambda seen: seen.address)),
        domains=own.union(regular(sightings, lambda seen: seen.envelope.domain)),
        imitated=own.union(domain for domain, _ in commonest),
        uses=named.uses.union(f"{key}@{mailbox}" for key, mailbox in elsewhere if key in named.names),
        shared_mailboxes=frozenset(mailbox for mailbox in mailboxes if n_names[mailbox] > 2),
        lists=frozenset(regular(posts, lambda seen: seen.bounce_domain)),
    )


def _named(counts: Counter[tuple[str, str]], own: frozenset[str], services: set[str]) -> KnownSenders:
    """The names and the brands, from the number of regular messages for each name's key and domain.

    A name belongs to every address at the site's own domains, at its brand's, or else at the one that uses it most.
    Any other domain may be a provider's, where anyone can take that name.
    """
    brands = set(map(label_of, own))
    trusted = set()
    homes: dict[str, set[str]] = {}
    for key, domain in sorted(counts, key=lambda pair: (pair[1] not in own, -counts[pair])):
        label = label_of(domain)
        words = key.split()
        is_brand = len(label) > 2 and (label in words or sorted(label) == sorted("".join(words)))
        if is_brand:
            brands.add(label)
        if is_brand or (len(words) > 1 and (domain in own or key not in homes)):
            homes.setdefault(key, set()).add(domain)
            if is_brand or domain in own or key in services:
                trusted.add(key)
    return KnownSenders(
        brands=frozenset(label for label in brands if len(label) >= SHORTEST_LABEL and label not in _ROLE_SKELETONS),
        names=frozenset(homes),
        trusted_names=frozenset(trusted),
        uses=frozenset(f"{key}@{domain}" for key in homes for domain in homes[key] if not is_provider(domain)),
    )
