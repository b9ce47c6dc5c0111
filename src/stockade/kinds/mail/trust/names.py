"""Names and domains as a hurried reader takes them, so that two which look the same compare as equal."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import combinations

from stockade.formats.mail.links import unicode_host
from stockade.formats.text.words import word_list

SHORTEST_MISSPELT_LABEL = 7  # shorter ones are often one letter apart by chance
MAX_SHOWN_PHRASES = 10  # no mail client shows more of a name
MAX_SHOWN_WORDS = 40  # of each

# They describe a role, so they neither identify a sender nor tell two apart.
ROLE_WORDS = frozenset(
    """account accounts admin administrator alert alerts and billing care center centre ceo cfo co com coo corp cto
    customer customers daemon delivery department desk director do dr email from gmbh help helpdesk hr inc info invoice
    invoices it llc ltd mail mailer manager member mr mrs ms net news newsletter no noreply not notice notification
    notifications of office online order orders org payment payments postmaster president prof receipt receipts reply
    root sales secure security service services subsystem support system team the update updates webmaster""".split()
)
# Anyone can have an address at these, under any name.
_PROVIDERS = frozenset(
    """126.com 163.com aol.com fastmail.com gmail.com gmx.com gmx.de gmx.net googlemail.com hotmail.com icloud.com
    live.com mail.com mail.ru me.com msn.com outlook.com proton.me protonmail.com qq.com web.de yahoo.com yandex.com
    yandex.ru zoho.com""".split()
)
_ASIDE = re.compile(r"\([^()]*\)|\[[^\[\]]*\]| [-|] .*")
_BRACKET = re.compile(r"[()\[\]|]")
_SIMILAR_SIGNS = str.maketrans("01i35", "olles")


def skeleton(word: str) -> str:
    """The word with one letter for all that look like it."""
    return word.translate(_SIMILAR_SIGNS).replace("rn", "m").replace("vv", "w")


@lru_cache(maxsize=1 << 12)
def name_key(name: str) -> str:
    """Equal for "Example, Pat" and "Pat Example (CEO)", and for "Ledgerly" and "The Ledgerly Team"."""
    for text in (_ASIDE.sub(" ", name), name):
        words = [word for word in word_list(text) if len(word) > 1 and word not in ROLE_WORDS]
        if words:
            return " ".join(sorted(map(skeleton, words)))
    return ""


@lru_cache(maxsize=1 << 12)
def keys_within(name: str) -> tuple[str, ...]:
    """The keys of the names of two or three words that a longer one holds, as "Pat Example Managing Partner" does."""
    words = [skeleton(word) for word in word_list(name) if len(word) > 1 and word not in ROLE_WORDS]
    runs = (words[start : start + length] for length in (2, 3) for start in range(len(words) - length + 1))
    return tuple(" ".join(sorted(run)) for run in runs if len(run) < len(words))


def name_words(name: str) -> tuple[str, ...]:
    """The skeletons of a name's words, in order. Latin initials are left out, unless there is nothing else."""
    return _without_initials(word_list(name))


def _without_initials(words: list[str]) -> tuple[str, ...]:
    return tuple(map(skeleton, [word for word in words if len(word) > 1 or not word.isascii()] or words))


def names_shown(text: str, names: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Which of these `name_words` a display name shows: in any order, around one middle name, or spaced otherwise."""
    phrases = [words[:MAX_SHOWN_WORDS] for words in map(word_list, _BRACKET.split(text)) if words][:MAX_SHOWN_PHRASES]
    joined = {
        skeleton("".join(words[start:end]))
        for words in phrases
        for start, end in combinations(range(len(words) + 1), 2)
    }
    plain = list(map(_without_initials, phrases))
    return [name for name in names if "".join(name) in joined or any(_holds(words, name) for words in plain)]


def _holds(words: tuple[str, ...], name: tuple[str, ...]) -> bool:
    return name[0] in words and any(set(name) <= set(words[start:][: len(name) + 1]) for start in range(len(words)))


def is_role(mailbox: str) -> bool:
    """Whether an address is like orders@ or no-reply@. People have several addresses, and a service seldom does."""
    return not ROLE_WORDS.isdisjoint(word_list(mailbox.partition("@")[0]))


def is_provider(domain: str) -> bool:
    """Whether a domain is one of the largest providers of free mail, also under a country's ending."""
    return domain in _PROVIDERS or domain.startswith(("hotmail.", "outlook.", "yahoo."))


def host_words(host: str) -> list[str]:
    """The skeletons of the words of a host, with international letters folded."""
    return [skeleton(word) for word in word_list(unicode_host(host))]


@lru_cache(maxsize=1 << 12)
def label_of(domain: str) -> str:
    """The skeleton of the part of a registered domain that its owner chose."""
    return "".join(host_words(domain.partition(".")[0][:63]))


def near_spellings(label: str) -> set[str]:
    """Two labels share one of these if they differ by a letter added, dropped, changed or moved."""
    if len(label) < SHORTEST_MISSPELT_LABEL - 1:
        return set()
    shortened = {label[:place] + label[place + 1 :] for place in range(len(label))}
    return {label, *shortened} if len(label) >= SHORTEST_MISSPELT_LABEL else {label}
