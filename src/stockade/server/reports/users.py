"""Who made a report, and whether a message is for that person.

A mail server names a recipient by address, and an IMAP server often by login, so `ann` and `ann@example.org` are one.
"""

import hashlib
from collections.abc import Iterable

from stockade.core.text import printable

MAX_NAME_BYTES = 64  # escaped, it must fit into a file's name
_NO_RECIPIENT = ("nobody", "root")  # what mail programs send when they have no one recipient to name


def user_name(given: str) -> str:
    """The name in lower case, and without the tag of `ann+shop@example.org`."""
    login, at, domain = printable(given).strip().strip("<>").lower().partition("@")
    name = (login.partition("+")[0] or login) + at + domain
    if len(name.encode()) <= MAX_NAME_BYTES:
        return name
    return f"{name.encode()[:40].decode(errors='ignore')}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def same_user(first: str | None, second: str | None) -> bool:
    """Whether two results of `user_name` are one person. None is the admin."""
    if first is None or second is None or first == second:
        return first == second
    login, address = sorted((first, second), key=len)
    return address.partition("@")[0] == login and login not in ("", *_NO_RECIPIENT)


def distinct_users(names: Iterable[str]) -> list[str]:
    """The names in order, without a login that stands for one of the addresses."""
    unique = set(names)
    logins = {name.partition("@")[0] for name in unique if "@" in name}
    return sorted(unique - logins)
