"""The senders that the benign mail makes known, and signs that a message only pretends to be from one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

from stockade.core.archive import Archive
from stockade.formats.mail.links import address_host, domain_of
from stockade.formats.text.words import word_list
from stockade.kinds.mail.trust.envelope import Envelope

MAX_IMITATED = 2000  # the commonest domains are watched for look-alikes
SHORTEST_LABEL = 5
SHORTEST_MISSPELT_LABEL = 7  # shorter ones are often one letter apart by chance
REGULAR_MESSAGES = 3
OWN_SHARE = 0.1  # of the direct mail's recipients, for a domain to be the site's own

# They describe a role, so they neither identify a sender nor tell two apart.
_ROLE_WORDS = frozenset(
    """account accounts admin administrator alert alerts and billing care center centre ceo cfo co com coo corp cto
    customer customers daemon delivery department desk director do dr email from gmbh help helpdesk hr inc info invoice
    invoices it llc ltd mail mailer manager member mr mrs ms net news newsletter no noreply not notice notification
    notifications of office online order orders org payment payments postmaster president prof receipt receipts reply
    root sales secure security service services subsystem support system team the update updates webmaster""".split()
)
_ASIDE = re.compile(r"\([^()]*\)|\[[^\[\]]*\]| [-|] .*")
_SIMILAR_SIGNS = str.maketrans("01i35", "olles")


@lru_cache(maxsize=1 << 12)
def name_key(name: str) -> str:
    """Equal for "Example, Pat" and "Pat Example (CEO)", and for "Ledgerly" and "The Ledgerly Team"."""
    for text in (_ASIDE.sub(" ", name), name):
        words = [word for word in word_list(text) if len(word) > 1 and word not in _ROLE_WORDS]
        if words:
            return " ".join(sorted(map(_skeleton, words)))
    return ""


def _is_role(mailbox: str) -> bool:
    """As in orders@ or no-reply@. People have several addresses, and a service seldom does."""
    return not _ROLE_WORDS.isdisjoint(word_list(mailbox.partition("@")[0]))


def _skeleton(word: str) -> str:
    return word.translate(_SIMILAR_SIGNS).replace("rn", "m").replace("vv", "w")


def _pieces(host: str) -> list[str]:
    """The words of a host as a reader takes them: international letters folded, and look-alike digits as letters."""
    if "xn--" in host:
        with suppress(UnicodeError):
            host = host.encode().decode("idna")
    return [_skeleton(word) for word in word_list(host)]


@lru_cache(maxsize=1 << 12)
def _label(domain: str) -> str:
    """The part of a registered domain that its owner chose."""
    return "".join(_pieces(domain.partition(".")[0][:63]))


def _near_spellings(label: str) -> set[str]:
    """Two labels share one of these if they differ by a letter added, dropped, changed or moved."""
    if len(label) < SHORTEST_MISSPELT_LABEL - 1:
        return set()
    shortened = {label[:place] + label[place + 1 :] for place in range(len(label))}
    return {label, *shortened} if len(label) >= SHORTEST_MISSPELT_LABEL else {label}


@dataclass(frozen=True, eq=False)
class KnownSenders:
    """Private, like the words: none of it may reach a header or a log."""

    domains: frozenset[str] = frozenset()  # every domain that sent benign mail
    imitated: frozenset[str] = frozenset()  # those that wrote directly, and not through a list
    brands: frozenset[str] = frozenset()  # the labels of the site's own domains, and of those named as their sender is
    names: frozenset[str] = frozenset()  # keys of the display names of direct mail
    trusted_names: frozenset[str] = frozenset()  # those of brands, colleagues and regular services
    uses: frozenset[str] = frozenset()  # "key@domain", for wherever one of the names was seen
    shared_mailboxes: frozenset[str] = frozenset()  # lists and services that write under many names
    lists: frozenset[str] = frozenset()  # the envelope domains of discussion lists, where people use other addresses

    @classmethod
    def learn(cls, benign: Sequence[Envelope]) -> Self:
        benign = [envelope for envelope in benign if envelope.host]
        direct = [envelope for envelope in benign if not envelope.from_list]
        names_of: dict[str, set[str]] = defaultdict(set)
        domains_of: dict[str, set[str]] = defaultdict(set)
        for envelope in benign:
            names_of[envelope.mailbox].add(name_key(envelope.name))
            domains_of[name_key(envelope.name)].add(envelope.domain)
        shared = {mailbox for mailbox, keys in names_of.items() if len(keys) > 2}
        recipients = Counter(envelope.recipient_domain for envelope in direct)
        own = {domain for domain, count in recipients.items() if domain and count >= OWN_SHARE * len(direct)}

        services = {name_key(sent.name) for sent in direct if _is_role(sent.mailbox)}
        brands = set(map(_label, own))
        names = set()
        trusted = set()
        for (key, domain), count in Counter((name_key(sent.name), sent.domain) for sent in direct).items():
            label = _label(domain)
            words = key.split()
            is_brand = len(label) > 2 and (label in words or sorted(label) == sorted("".join(words)))
            if is_brand:
                brands.add(label)
            if is_brand or len(words) > 1:
                names.add(key)
                is_regular = key in services and count >= REGULAR_MESSAGES and len(domains_of[key]) == 1
                if is_brand or is_regular or domain in own:
                    trusted.add(key)
        commonest = Counter(envelope.domain for envelope in direct).most_common(MAX_IMITATED)
        return cls(
            domains=frozenset(own.union(envelope.domain for envelope in benign)),
            imitated=frozenset(own.union(domain for domain, _ in commonest)),
            brands=frozenset(
                label for label in brands if len(label) >= SHORTEST_LABEL and label not in _ROLE_SKELETONS
            ),
            names=frozenset(names),
            trusted_names=frozenset(trusted),
            uses=frozenset(f"{key}@{domain}" for key in names for domain in domains_of[key]),
            shared_mailboxes=frozenset(shared),
            lists=frozenset(sent.bounce_domain for sent in benign if sent.from_list and sent.bounce_domain),
        )

    def signs(self, envelope: Envelope) -> list[str]:
        """The names of the signs of impersonation that a message shows."""
        signs: list[str] = []
        if envelope.mailbox not in self.shared_mailboxes:
            signs += self._name_signs(envelope)
        if envelope.domain not in self.domains:
            signs += self._domain_signs(envelope.host, envelope.domain)
        return signs

    def _name_signs(self, envelope: Envelope) -> Iterable[str]:
        name = envelope.name
        domain = envelope.domain
        is_posted = envelope.from_list and envelope.bounce_domain in self.lists
        key = name_key(name)
        quoted = domain_of(address_host(name)) if "@" in name else domain
        if key in self.names and f"{key}@{domain}" not in self.uses:
            yield "trusted_name" if key in self.trusted_names and not is_posted else "known_name"
        elif domain not in self.domains and (quoted in self.imitated or not self.brands.isdisjoint(key.split())):
            yield "known_name"

    def _domain_signs(self, host: str, domain: str) -> Iterable[str]:
        label = _label(domain)
        written = domain.partition(".")[0]
        if label in self._written_labels:
            yield "similar_domain" if written in self._written_labels[label] else "lookalike_domain"
        elif not self._near_labels.isdisjoint(_near_spellings(label)):
            yield "lookalike_domain"
        elif not self.brands.isdisjoint(_pieces(host.rpartition(".")[0])):
            yield "similar_domain"

    @cached_property
    def _written_labels(self) -> dict[str, set[str]]:
        written = defaultdict(set)
        for domain in self.imitated:
            if len(_label(domain)) >= SHORTEST_LABEL:
                written[_label(domain)].add(domain.partition(".")[0])
        return dict(written)

    @cached_property
    def _near_labels(self) -> set[str]:
        return set().union(*map(_near_spellings, self._written_labels))

    def store(self, archive: Archive) -> None:
        for name in self.__dataclass_fields__:
            archive.put_lines(name, sorted(entry for entry in getattr(self, name) if "\n" not in entry))

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        return cls(**{name: frozenset(archive.lines(name)) for name in cls.__dataclass_fields__})


_ROLE_SKELETONS = frozenset(map(_skeleton, _ROLE_WORDS))
