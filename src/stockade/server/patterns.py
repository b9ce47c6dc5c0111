"""Matching an address against a list that may be long."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from stockade.kinds.mail.trust.authentication import MAX_DOMAIN_CHARACTERS, Address


class AddressList:
    """Patterns of the form `local@domain`, with the shell's wildcards. `.domain` takes in its subdomains too."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._locals: dict[str, set[str]] = defaultdict(set)  # by the domain's pattern
        for pattern in patterns:
            local, _, domain = pattern.rpartition("@")
            self._locals[domain].add(local)
        self._wildcards = [domain for domain in self._locals if set(domain) & set("*?[")]

    def matches(self, address: Address) -> Iterator[str]:
        """The domain part of each pattern that the address fits."""
        domain = address.domain[-MAX_DOMAIN_CHARACTERS:]
        labels = domain.split(".")
        parents = ["." + ".".join(labels[start:]) for start in range(len(labels))]
        wildcards = [pattern for pattern in self._wildcards if fnmatchcase(domain, pattern)]
        for pattern in (domain, *parents, *wildcards):
            own = self._locals.get(pattern, ())
            if address.local in own or any(fnmatchcase(address.local, local) for local in own):
                yield pattern
