"""An admin's controls, from one TOML file."""

import re
from dataclasses import dataclass, fields
from functools import cached_property
from ipaddress import ip_network

from stockade.core.errors import StockadeError, quote_some
from stockade.core.files import PathLike, read_toml
from stockade.kinds.mail.trust.authentication import Network, canonical_domain
from stockade.server.patterns import AddressList

STANDARD_THRESHOLD = 5.0

_ENTRY = re.compile(r'(?:([^\s<>,;"@]*)@)?([^\s<>,;:/"@]*[^\s<>,;:/"@.])\.?')


@dataclass(frozen=True)
class Settings:
    """The settings file, checked."""

    threshold: float = STANDARD_THRESHOLD
    allow: tuple[str, ...] = ()  # patterns of From addresses
    deny: tuple[str, ...] = ()
    authserv_id: str | None = None  # the name that the site's own server puts in Authentication-Results
    details: bool = False  # exact scores and tokens, which help an attacker who can read them
    trusted_relays: tuple[Network, ...] = ()  # the site's own gateways
    results_below_received: bool = False  # the server writes its results beneath its Received line, on every message

    @cached_property
    def allowed(self) -> AddressList:
        return AddressList(self.allow)

    @cached_property
    def denied(self) -> AddressList:
        return AddressList(self.deny)

    def cautions(self) -> list[str]:
        """What an admin should hear at start."""
        if not self.allow:
            return []
        return [
            f"the allow list can never match unless your mail server authenticates senders, as OpenDKIM does, "
            f"and writes Authentication-Results as {self.authserv_id!a}; "
            f"a listed sender without that proof is logged with allow=unauthenticated"
        ]

    @classmethod
    def read(cls, path: PathLike | None) -> "Settings":
        if path is None:
            return cls()
        values = read_toml(path)
        known = [field.name for field in fields(cls)]
        try:
            if unknown := values.keys() - known:
                raise StockadeError(
                    f"unknown setting {quote_some(sorted(unknown))}; the settings are {', '.join(known)}."
                )
            for name in ("allow", "deny"):
                entries = _texts(name, values.get(name, []), '["ann@example.org", "example.net"]')
                values[name] = tuple(_pattern(name, entry) for entry in entries)
            relays = _texts("trusted_relays", values.get("trusted_relays", []), '["192.0.2.0/24"]')
            values["trusted_relays"] = tuple(map(_network, relays))
            settings = cls(**values)
            settings._check()
        except StockadeError as error:
            raise StockadeError(f"{path}: {error}") from None
        return settings

    def _check(self) -> None:
        if type(self.threshold) not in (int, float) or not 1 <= self.threshold <= 100:
            raise StockadeError("threshold must be a number from 1 to 100; the model's own is 5.0.")
        for name, value in (("details", self.details), ("results_below_received", self.results_below_received)):
            if not isinstance(value, bool):
                raise StockadeError(f"{name} must be true or false.")
        if not isinstance(self.authserv_id, str | None):
            raise StockadeError("authserv_id must be a name in quotes.")
        if self.allow and not self.authserv_id:
            raise StockadeError(
                "allow can never match without authserv_id, your server's name in Authentication-Results, "
                "since anyone can forge From."
            )


def _texts(name: str, entries: object, example: str) -> list[str]:
    if not isinstance(entries, list) or not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise StockadeError(f"{name} must be a list such as {example}.")
    return [entry.strip() for entry in entries]


def _pattern(name: str, entry: str) -> str:
    """An entry as `local@domain`, spelled as parsed addresses are."""
    match = _ENTRY.fullmatch(entry)
    if not match:
        raise StockadeError(f"{entry[:80]!r} in {name} would match nobody; give one bare address or domain in each.")
    domain = canonical_domain(match[2].removeprefix("."))
    subdomains = "." if match[2].startswith(".") else ""
    return f"{(match[1] or '*').lower()}@{subdomains}{domain}"


def _network(entry: str) -> Network:
    try:
        return ip_network(entry, strict=False)
    except ValueError:
        raise StockadeError(f"{entry[:80]!r} in trusted_relays is not an IP address or a network.") from None
