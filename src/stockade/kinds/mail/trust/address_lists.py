"""Lists of addresses in an admin's settings, which may be long."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Self

from stockade.core.errors import StockadeError
from stockade.formats.mail.authentication import MAX_DOMAIN_CHARACTERS, Address, canonical_domain

_ENTRY = re.compile(r'(?:([^\s<>,;"@]*)@)?([^\s<>,;:/"@]*[^\s<>,;:/"@.])\.?')


class AddressList:
    """Patterns of the form `local@domain`, with the shell's wildcards. `.domain` takes in its subdomains too."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.patterns = tuple(patterns)
        self._locals: dict[str, set[str]] = defaultdict(set)  # by the domain's pattern
        for pattern in self.patterns:
            local, _, domain = pattern.rpartition("@")
            self._locals[domain].add(local)
        self._wildcards = [domain for domain in self._locals if set(domain) & set("*?[")]

    @classmethod
    def parse(cls, setting: str, entries: object) -> Self:
        """The list that a setting holds. Its name is for error messages."""
        texts = listed_texts(setting, entries, '["ann@example.org", "example.net"]')
        return cls(_pattern(setting, entry) for entry in texts)

    def __len__(self) -> int:
        return len(self.patterns)

    def __add__(self, other: "AddressList") -> "AddressList":
        return AddressList(self.patterns + other.patterns)

    def __contains__(self, address: Address) -> bool:
        return any(self.matches(address))

    def matches(self, address: Address) -> Iterator[str]:
        """The domain part of each pattern that the address fits."""
        domain = address.domain[-MAX_DOMAIN_CHARACTERS:]
        labels = domain.split(".")
        parents = ["." + ".".join(labels[start:]) for start in range(len(labels))]
        wildcards = [pattern for pattern in self._wildcards if fnmatchcase(domain, pattern)]
        for pattern in (domain, *parents, *wildcards):
            local_parts = self._locals.get(pattern, ())
            if address.local in local_parts or any(fnmatchcase(address.local, local) for local in local_parts):
                yield pattern


def listed_texts(setting: str, entries: object, example: str) -> list[str]:
    """The value of a setting that must be a list of strings."""
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise StockadeError(f"{setting} must be a list such as {example}.")
    return [entry.strip() for entry in entries]


def _pattern(setting: str, entry: str) -> str:
    """An entry as `local@domain`, spelled as parsed addresses are."""
    match = _ENTRY.fullmatch(entry)
    if not match:
        raise StockadeError(f"{entry[:80]!r} in {setting} would match nobody; give one bare address or domain in each.")
    domain = canonical_domain(match[2].removeprefix("."))
    subdomains = "." if match[2].startswith(".") else ""
    return f"{(match[1] or '*').lower()}@{subdomains}{domain}"
