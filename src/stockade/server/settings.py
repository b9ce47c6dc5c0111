"""An admin's controls, from one TOML file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from stockade.core.errors import StockadeError, quote_some
from stockade.core.files import PathLike, read_toml
from stockade.formats.mail.authentication import canonical_domain
from stockade.kinds.mail.delivery import AddressList, SiteSettings

STANDARD_THRESHOLD = 5.0

_VERDICT_KEYS = ("threshold", "allow", "deny", "details")
_SIGN_KEYS = ("protected_names", "sign_weights")  # the site's settings that a domain may add to


class SenderLists(NamedTuple):
    """An allow list and a deny list."""

    allow: AddressList
    deny: AddressList


@dataclass(frozen=True)
class Settings:
    """The settings of the site, or of one domain that it takes mail for.

    Settings
    --------
    threshold : The points at which a message is spam, from 1 to 100. The model's own threshold is at 5, and a higher
        one flags less.
    allow : Senders whose mail is never spam, if your server authenticated them. An entry is an address, a pattern
        such as `"*@example.org"`, a domain, or a domain with its subdomains, written `".example.org"`.
    deny : Senders whose mail is always spam, in the same forms. Some recipes reject it.
    details : Whether headers show the exact score and the words behind it. These help an attacker who can read them.
    domains : A table for each domain whose recipients need other settings, such as `[domains."example.net"]`. It can
        replace `threshold` and `details`, and add to `allow`, `deny`, `protected_names` and `sign_weights`. It applies
        only to mail that comes with the name of its recipient.
    retrain : The table of settings for `stockade retrain`.
    """

    threshold: float = STANDARD_THRESHOLD
    details: bool = False
    lists: tuple[SenderLists, ...] = ()  # the site's, and then a domain's
    site: SiteSettings = field(default_factory=SiteSettings)
    domains: Mapping[str, "Settings"] = field(default_factory=dict)
    retrain: Mapping[str, Any] = field(default_factory=dict)  # unchecked, so that a slip in it cannot stop the mail

    @classmethod
    def read(cls, path: PathLike | None) -> Self:
        if path is None:
            return cls()
        values = read_toml(path)
        try:
            require_known(values, [*_VERDICT_KEYS, *SiteSettings.KEYS, "domains", "retrain"])
            site_values = {key: value for key, value in values.items() if key in SiteSettings.KEYS}
            settings = cls(site=SiteSettings.parse(site_values))._with_verdict_keys(values)
            tables = _table("domains", values.get("domains", {}))
            domains = {canonical_domain(name): settings._of_domain(name, tables[name], site_values) for name in tables}
            return replace(settings, domains=domains, retrain=_table("retrain", values.get("retrain", {})))
        except StockadeError as error:
            raise StockadeError(f"{path}: {error}") from None

    def domain_of(self, recipient: str) -> str | None:
        """The recipient's domain, if it has settings of its own."""
        if not self.domains or "@" not in recipient:
            return None
        domain = canonical_domain(recipient.strip("<> ").rpartition("@")[2])
        return domain if domain in self.domains else None

    def cautions(self) -> list[str]:
        """What an admin should hear at start."""
        every = (self, *self.domains.values())
        return self.site.cautions(any(lists.allow for settings in every for lists in settings.lists))

    def _with_verdict_keys(self, values: Mapping[str, Any]) -> Self:
        threshold = values.get("threshold", self.threshold)
        if type(threshold) not in (int, float) or not 1 <= threshold <= 100:
            raise StockadeError("threshold must be a number from 1 to 100; the model's own is 5.0.")
        details = values.get("details", self.details)
        if not isinstance(details, bool):
            raise StockadeError("details must be true or false.")
        added = SenderLists(*(AddressList.parse(name, values.get(name, [])) for name in SenderLists._fields))
        lists = (*self.lists, added) if added.allow or added.deny else self.lists
        return replace(self, threshold=threshold, details=details, lists=lists)

    def _of_domain(self, name: str, table: object, site_values: dict[str, Any]) -> Self:
        """These settings with one table of `domains` laid over them."""
        try:
            if "." not in name or set(name) & set("@* "):
                raise StockadeError('name one whole domain in quotes, as in [domains."example.org"].')
            values = _table(name, table)
            require_known(values, [*_VERDICT_KEYS, *_SIGN_KEYS])
            added = {key: site_values.get(key, {}) | _table(key, values[key]) for key in _SIGN_KEYS if key in values}
            site = SiteSettings.parse(site_values | added) if added else self.site
            return replace(self, site=site)._with_verdict_keys(values)
        except StockadeError as error:
            raise StockadeError(f"in the domain {name[:80]!r}, {error}") from None


def require_known(values: Mapping[str, Any], known: Collection[str]) -> None:
    if unknown := values.keys() - set(known):
        raise StockadeError(f"unknown setting {quote_some(sorted(unknown))}; the settings are {', '.join(known)}.")


def _table(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise StockadeError(f"{name} must be a table.")
    return value
