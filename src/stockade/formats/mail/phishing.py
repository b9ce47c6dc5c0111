"""The 16 phishing features of the instance-selection paper, from decoded parts."""

import re
from collections import Counter

from stockade.formats.mail.content import Content, read_content
from stockade.formats.mail.links import domain_of, is_address, links_in

WORD_GROUPS = {
    "update_words": ("update", "confirm"),
    "user_words": ("user", "customer", "client"),
    "suspend_words": ("suspend", "restrict", "hold"),
    "verify_words": ("verify", "account"),
    "login_words": ("login", "username", "password"),
    "ssn_words": ("ssn", "social security"),
    "brand_words": ("paypal", "visa", "ebay"),
}
LINK_FEATURES = (
    "ip_link",
    "misleading_link",
    "here_link",
    "html",
    "most_dots",
    "javascript",
    "links",
    "linked_domains",
    "foreign_link",
)
PHISHING_COLUMNS = (*LINK_FEATURES, *WORD_GROUPS)

_POINTING = re.compile(r"\b(?:link|click|here)\b", re.IGNORECASE)
_ENDINGS = ("", "s", "d", "ed", "ing")
WORD_FORMS = {word + ending: name for name, words in WORD_GROUPS.items() for word in words for ending in _ENDINGS}


def link_features(content: Content) -> tuple[int, ...]:
    """Counts and flags that describe a message's links, in the order of `LINK_FEATURES`."""
    links = content.links
    html = int("text/html" in [part.media_type for part in content.mail.parts])
    script = int("script" in content.tags)
    if not links:
        return 0, 0, 0, html, 0, script, 0, 0, 0
    hosts = [link.host for link in links[: content.n_links]]
    distinct = set(hosts)
    domains = set(map(domain_of, distinct))
    labelled = {(link.host, link.text) for link in links if link.text}
    is_misleading = False
    points_away = False
    if labelled:
        commonest = Counter(hosts).most_common(1)[0][0] if len(distinct) > 1 else hosts[0]
        is_misleading = any(_names_another_host(text, host) for host, text in labelled if "." in text)
        points_away = any(_POINTING.search(text) for host, text in labelled if host != commonest)
    return (
        int(any(map(is_address, distinct))),
        int(is_misleading),
        int(points_away),
        html,
        max([host.count(".") for host in distinct]),
        script,
        content.n_links,
        len(domains),
        int(domains != {domain_of(content.sender)}),
    )


def _names_another_host(text: str, host: str) -> bool:
    named = next(links_in(text), None)
    return named is not None and named.host != host


def phishing_features(message: bytes) -> tuple[int, ...]:
    return phishing_row(read_content(message))


def phishing_row(content: Content) -> tuple[int, ...]:
    """A message's link features and then its counts of words, in the order of `PHISHING_COLUMNS`."""
    words = content.words
    counts = Counter(map(WORD_FORMS.get, words))
    counts["ssn_words"] += " ".join(words).count("social security")
    return *link_features(content), *(counts[name] for name in WORD_GROUPS)
