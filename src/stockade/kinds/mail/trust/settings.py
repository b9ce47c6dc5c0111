"""What an admin states about the site, because no message can show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from stockade.core.errors import StockadeError, quote_some
from stockade.formats.mail.authentication import canonical_domain
from stockade.formats.mail.links import domain_of
from stockade.kinds.mail.trust.address_lists import AddressList, listed_texts
from stockade.kinds.mail.trust.names import name_words
from stockade.kinds.mail.trust.signs import SIGNS

Network: TypeAlias = IPv4Network | IPv6Network

MAX_SIGN_WEIGHT = 10
_NO_APOSTROPHES = str.maketrans("", "", "'\N{RIGHT SINGLE QUOTATION MARK}")


class WayIn(NamedTuple):
    """What the program that hands a message to Stockade has written at its top."""

    writes_received: bool = True  # without that line, every header may be the sender's
    writes_envelope: bool = False  # X-Envelope-From and X-Envelope-To, in place of Return-Path
    hides_results: bool = False  # those of earlier milters stand among the sender's own headers
    nameless_results: bool = False  # Authentication-Results names no server


WAYS_IN = {
    "delivery": WayIn(),
    "postfix-filter": WayIn(),
    "spamass-milter": WayIn(writes_envelope=True, hides_results=True),
    "exim": WayIn(writes_envelope=True),
    "rspamd-plugin": WayIn(),
    "rspamd-service": WayIn(writes_received=False, hides_results=True),
    "microsoft-365": WayIn(nameless_results=True),
}


@dataclass(frozen=True, eq=False)
class SiteSettings:
    """The settings that say whom to believe and how to weigh signs. Make one with `parse`.

    Settings
    --------
    way_in : Which program hands mail to Stockade, and so which headers a sender cannot have written. Each recipe gives
        its value. Without it, the allow list matches nobody.
    authserv_id : The name that your server writes at the start of its `Authentication-Results` headers.
    trusted_relays : The addresses or networks of the public hosts that take mail in for you, such as a backup MX. If
        any are named, they replace the relays that training learned.
    results_below_received : Whether the topmost `Authentication-Results` is your server's even where it stands beneath
        your server's `Received` line. Set it only if your server adds that header to every message, or removes
        incoming ones that bear its name.
    own_domains : Your site's domains, besides those that training found.
    protected_names : A table of people's names, each with the addresses that may use it, in the forms of `allow`. Any
        other use of the name in `From` flags the message.
    sign_weights : A table of signs of phishing, each with a weight from 0 to 10 in place of its usual one. Over 1, a
        sign flags by itself, and at 0 it is off.
    """

    way_in: str | None = None  # a key of `WAYS_IN`
    authserv_id: str = ""
    trusted_relays: tuple[Network, ...] = ()
    results_below_received: bool = False
    own_domains: frozenset[str] = frozenset()  # registered domains
    protected_names: Mapping[tuple[str, ...], AddressList] = field(default_factory=dict)  # by `name_words`
    sign_weights: Mapping[str, float] = field(default_factory=dict)
    written: Mapping[str, Any] = field(default_factory=dict)  # what `parse` was given

    KEYS: ClassVar[tuple[str, ...]] = (
        *("way_in", "authserv_id", "trusted_relays", "results_below_received"),
        *("own_domains", "protected_names", "sign_weights"),
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Checks the settings as a TOML file gives them."""
        if unknown := values.keys() - cls.KEYS:
            raise StockadeError(f"unknown setting {quote_some(sorted(unknown))}; a site's are {', '.join(cls.KEYS)}.")
        way_in = values.get("way_in")
        if way_in not in (None, *WAYS_IN):
            raise StockadeError(f"way_in must be one of {', '.join(map(repr, WAYS_IN))}.")
        authserv_id = values.get("authserv_id", "")
        if not isinstance(authserv_id, str):
            raise StockadeError("authserv_id must be a name in quotes.")
        below = values.get("results_below_received", False)
        if not isinstance(below, bool):
            raise StockadeError("results_below_received must be true or false.")
        relays = listed_texts("trusted_relays", values.get("trusted_relays", []), '["192.0.2.0/24"]')
        domains = listed_texts("own_domains", values.get("own_domains", []), '["example.com"]')
        return cls(
            way_in=way_in,
            authserv_id=authserv_id.strip().lower(),
            trusted_relays=tuple(map(_network, relays)),
            results_below_received=below,
            own_domains=frozenset(map(_own_domain, domains)),
            protected_names=_protected_names(values.get("protected_names", {})),
            sign_weights=_sign_weights(values.get("sign_weights", {})),
            written=dict(values),
        )

    @cached_property
    def way(self) -> WayIn:
        """Unless the way in is named, a message is read as stored mail is."""
        if self.way_in:
            return WAYS_IN[self.way_in]
        return WayIn(nameless_results=not self.authserv_id)

    @property
    def can_prove_senders(self) -> bool:
        """Whether the site's own results can be told from a sender's."""
        return bool(self.way_in and (self.authserv_id or self.way.nameless_results))

    def cautions(self, has_allow_list: bool) -> list[str]:
        """What an admin should hear at start."""
        if not has_allow_list:
            unnamed = "way_in is not set: behind rspamd's own service or a milter, a sender could forge the route"
            return [] if self.way_in else [unnamed]
        if not self.can_prove_senders:
            return [
                "the allow list matches nobody until way_in names how mail reaches Stockade, and authserv_id your "
                "server's name in Authentication-Results, since anyone can forge From and those headers"
            ]
        if not self.way.writes_received:
            return [f"the allow list matches nobody behind {self.way_in}; use the plugin for rspamd"]
        if self.way.hides_results and not self.results_below_received:
            return [
                f"the allow list matches nobody behind {self.way_in} without results_below_received, "
                "since your server's results cannot be told from a sender's there"
            ]
        return [
            "the allow list can never match unless your mail server authenticates senders, as OpenDKIM does, "
            "and writes Authentication-Results; a listed sender without that proof is logged with allow=unauthenticated"
        ]


def _network(entry: str) -> Network:
    try:
        return ip_network(entry, strict=False)
    except ValueError:
        raise StockadeError(f"{entry[:80]!r} in trusted_relays is not an IP address or a network.") from None


def _own_domain(entry: str) -> str:
    domain = canonical_domain(entry.lstrip("@."))
    if not domain.replace(".", "").replace("-", "").isalnum():
        raise StockadeError(f"{entry[:80]!r} in own_domains is not a domain; give one in each, such as 'example.com'.")
    return domain_of(domain)


def _protected_names(table: object) -> dict[tuple[str, ...], AddressList]:
    if not isinstance(table, Mapping):
        raise StockadeError('protected_names must be a table, with lines such as "Ann Lee" = ["ann@example.com"].')
    names: dict[tuple[str, ...], AddressList] = {}
    for name, entries in table.items():
        words = name_words(name)
        if not words:
            raise StockadeError(f"{name[:80]!r} in protected_names has no letters.")
        listed = [entries] if isinstance(entries, str) else entries
        permitted = AddressList.parse(f"protected_names.{name[:80]!r}", listed)
        for spelling in {words, name_words(name.translate(_NO_APOSTROPHES))}:
            names[spelling] = names.get(spelling, AddressList()) + permitted
    return names


def _sign_weights(table: object) -> dict[str, float]:
    if not isinstance(table, Mapping):
        raise StockadeError("sign_weights must be a table, with lines such as macros = 0.4.")
    weights = {name.lower(): weight for name, weight in table.items()}
    for name, weight in weights.items():
        if name not in SIGNS:
            raise StockadeError(f"{name[:80]!r} in sign_weights is not a sign; they are {', '.join(SIGNS)}.")
        if type(weight) not in (int, float) or not 0 <= weight <= MAX_SIGN_WEIGHT:
            raise StockadeError(f"the weight of {name} must be a number from 0 to {MAX_SIGN_WEIGHT}; over 1 flags.")
    return weights
