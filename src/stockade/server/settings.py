"""An admin's controls, from one TOML file."""

from dataclasses import dataclass, fields
from typing import Any

from stockade.core.errors import StockadeError, quote_some
from stockade.core.files import PathLike, read_toml

STANDARD_THRESHOLD = 5.0


@dataclass(frozen=True)
class Settings:
    threshold: float = STANDARD_THRESHOLD
    allow: tuple[str, ...] = ()  # patterns of From addresses
    deny: tuple[str, ...] = ()
    authserv_id: str | None = None  # the name that the site's own server puts in Authentication-Results
    details: bool = False  # exact scores and tokens, which help an attacker who can read them

    @classmethod
    def read(cls, path: PathLike | None) -> "Settings":
        if path is None:
            return cls()
        values, known = read_toml(path), [field.name for field in fields(cls)]
        if unknown := values.keys() - known:
            raise StockadeError(
                f"{path}: unknown setting {quote_some(sorted(unknown))}; the settings are {', '.join(known)}."
            )
        values |= {name: _patterns(path, name, values.get(name, [])) for name in ("allow", "deny")}
        settings = cls(**values)
        if type(settings.threshold) not in (int, float) or not 1 <= settings.threshold <= 100:
            raise StockadeError(f"{path}: threshold must be a number from 1 to 100; the model's own is 5.0.")
        if not isinstance(settings.details, bool) or not isinstance(settings.authserv_id, str | None):
            raise StockadeError(f"{path}: details must be true or false, and authserv_id a name in quotes.")
        if settings.allow and not settings.authserv_id:
            raise StockadeError(
                f"{path}: allow needs authserv_id, your server's name in Authentication-Results, "
                "since anyone can forge From."
            )
        return settings


def _patterns(path: PathLike, name: str, entries: Any) -> tuple[str, ...]:
    if not isinstance(entries, list) or not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise StockadeError(f'{path}: {name} must be a list such as ["ann@example.org", "example.net"].')
    cleaned = (entry.strip().lower() for entry in entries)
    return tuple(entry if "@" in entry[1:] else f"*@{entry.removeprefix('@')}" for entry in cleaned)
