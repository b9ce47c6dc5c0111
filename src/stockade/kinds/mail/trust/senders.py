"""The senders that the benign mail makes known, and signs that a message only pretends to be from one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from stockade.core.archive import Archive
from stockade.formats.mail.links import address_host, domain_of
from stockade.kinds.mail.trust.envelope import Envelope
from stockade.kinds.mail.trust.names import host_words, keys_within, label_of, name_key, near_spellings

SHORTEST_LABEL = 5


@dataclass(frozen=True, eq=False)
class KnownSenders:
    """The regular senders of a site's benign mail. Private, like the words: none may reach a header or a log."""

    own: frozenset[str] = frozenset()  # the site's own domains
    mailboxes: frozenset[str] = frozenset()
    domains: frozenset[str] = frozenset()
    imitated: frozenset[str] = frozenset()  # the domains that wrote directly, and not through a list
    brands: frozenset[str] = frozenset()  # the labels of the site's own domains, and of those named as their sender is
    names: frozenset[str] = frozenset()  # keys of the display names of direct mail
    trusted_names: frozenset[str] = frozenset()  # those of brands, colleagues and regular services
    uses: frozenset[str] = frozenset()  # "key@domain" and "key@mailbox", for where one of the names belongs
    shared_mailboxes: frozenset[str] = frozenset()  # lists and services that write under many names
    lists: frozenset[str] = frozenset()  # the envelope domains of discussion lists, where people use other addresses
    exceptions: frozenset[str] = frozenset()  # "sign address", for each flagging sign in that sender's benign mail

    def with_own(self, domains: frozenset[str]) -> Self:
        """With more domains that are the site's own."""
        if domains <= self.own:
            return self
        return replace(self, own=self.own | domains, domains=self.domains | domains, imitated=self.imitated | domains)

    def signs(self, envelope: Envelope, is_posted: bool) -> list[str]:
        """The names of the signs of impersonation that a message shows. `is_posted`: it came through a known list."""
        by_name = [] if envelope.mailbox in self.shared_mailboxes else list(self._name_signs(envelope, is_posted))
        by_domain = [] if envelope.domain in self.domains else list(self._domain_signs(envelope.host, envelope.domain))
        is_misspelt = by_name and "near_domain" in by_domain
        is_extended = "trusted_name" in by_name and by_domain and self._extends_its_name(envelope)
        return by_name + by_domain + (["impersonation"] if is_misspelt or is_extended else [])

    def _extends_its_name(self, envelope: Envelope) -> bool:
        """Whether another's brand is the name, and is one word of the domain, as in "Bank <a@bank-pay.example>"."""
        brand = name_key(envelope.name)
        words = host_words(envelope.domain.partition(".")[0])
        return len(words) > 1 and brand in words and brand in self.brands and brand not in map(label_of, self.own)

    def _name_signs(self, envelope: Envelope, is_posted: bool) -> Iterator[str]:
        name = envelope.name
        domain = envelope.domain
        key = name_key(name)
        quoted = domain_of(address_host(name)) if "@" in name else domain
        if key in self.names and self._is_astray(key, envelope):
            yield "trusted_name" if key in self.trusted_names and not is_posted else "known_name"
        elif domain not in self.domains and (quoted in self.imitated or not self.brands.isdisjoint(key.split())):
            yield "known_name"
        elif key not in self.names and not is_posted:
            within = self.trusted_names.intersection(keys_within(name))
            if any(self._is_astray(inner, envelope) for inner in within):
                yield "titled_name"

    def _is_astray(self, key: str, envelope: Envelope) -> bool:
        """Whether a known name comes from where it does not belong."""
        return self.uses.isdisjoint((f"{key}@{envelope.domain}", f"{key}@{envelope.mailbox}"))

    def _domain_signs(self, host: str, domain: str) -> Iterator[str]:
        label = label_of(domain)
        written = domain.partition(".")[0]
        if spellings := self._written_labels.get(label):
            if written in spellings:
                yield "similar_domain"
            elif written.replace("-", "") in {spelling.replace("-", "") for spelling in spellings}:
                yield "near_domain"
            else:
                yield "lookalike_domain"
        elif not self._near_labels.isdisjoint(near_spellings(label)):
            yield "near_domain"
        elif not self.brands.isdisjoint(host_words(host.rpartition(".")[0])):
            yield "similar_domain"

    @cached_property
    def _written_labels(self) -> dict[str, set[str]]:
        written = defaultdict(set)
        for domain in self.imitated:
            if len(label_of(domain)) >= SHORTEST_LABEL:
                written[label_of(domain)].add(domain.partition(".")[0])
        return dict(written)

    @cached_property
    def _near_labels(self) -> set[str]:
        return set().union(*map(near_spellings, self._written_labels))

    def store(self, archive: Archive) -> None:
        for name in self.__dataclass_fields__:
            archive.put_lines(name, sorted(entry for entry in getattr(self, name) if "\n" not in entry))

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        return cls(**{name: frozenset(archive.lines(name)) for name in cls.__dataclass_fields__ if name in archive})
