"""The part of a message that each token comes from. It settles which tiers read the token, and which edits move it."""

from collections.abc import Iterable
from enum import IntEnum, auto

import numpy as np

from stockade.core.arrays import Array
from stockade.formats.mail.phishing import WORD_GROUPS


class TokenSource(IntEnum):
    """The part of a message that a token comes from."""

    WORD = auto()
    SUBJECT = auto()
    PAIR = auto()  # of adjacent words, in models of format 2
    ECHO = auto()  # a mark that only repeats what the words say
    LINK = auto()
    URL = auto()
    ATTACHMENT = auto()
    MARK = auto()  # any other mark in the body or the subject
    LAYOUT = auto()  # HTML and its tags
    ENCODING = auto()  # what differs between two mailings of one message: charset, transfer encoding, the form of To
    DOMAIN = auto()  # the sender's
    NAME = auto()
    MAILER = auto()
    HEADER = auto()  # the presence of a field that padding can add
    ADDRESSING = auto()  # a mark in the recipients, Reply-To or the priority
    FORM = auto()  # how the sender's software writes a field's value
    FIELD = auto()  # the presence of any other field, and the order of fields
    CLAIM = auto()  # how the sender's statements agree with the route
    ROUTE = auto()
    LANGUAGE = auto()
    SIGN = auto()  # of phishing, with a weight of its own
    OTHER = auto()


# What the sender writes into the header, apart from the subject.
FORGEABLE = (
    TokenSource.DOMAIN,
    TokenSource.NAME,
    TokenSource.MAILER,
    TokenSource.HEADER,
    TokenSource.ADDRESSING,
    TokenSource.FORM,
    TokenSource.FIELD,
    TokenSource.CLAIM,
)

_BY_PREFIX = {
    "subject": TokenSource.SUBJECT,
    "pair": TokenSource.PAIR,
    "link": TokenSource.LINK,
    "url": TokenSource.URL,
    "attachment": TokenSource.ATTACHMENT,
    "from": TokenSource.DOMAIN,
    "name": TokenSource.NAME,
    "mailer": TokenSource.MAILER,
    "header": TokenSource.HEADER,
    "field": TokenSource.FIELD,
    "order": TokenSource.FIELD,
    "claim": TokenSource.CLAIM,
    "route": TokenSource.ROUTE,
    "sign": TokenSource.SIGN,
    "language": TokenSource.LANGUAGE,
}
_HABITS = ("date", "zone", "mailbox", "id", "own_id", "boundary")
_BY_SIGN = {
    **dict.fromkeys([*WORD_GROUPS, "price", "dollars", "percent", "phone_number"], TokenSource.ECHO),
    **dict.fromkeys(["html", "html_only"], TokenSource.LAYOUT),
    **dict.fromkeys(["other_reply_domain", "many_recipients", "undisclosed_recipients"], TokenSource.ADDRESSING),
    "high_priority": TokenSource.ADDRESSING,
    "from": TokenSource.FORM,
}


def token_source(token: str) -> TokenSource:
    prefix, colon, rest = token.partition(":")
    if not colon:
        return TokenSource.WORD
    name = rest.partition("=")[0]
    if prefix == "form":
        return TokenSource.FORM if name in _HABITS else TokenSource.ENCODING
    if prefix == "has":
        return _BY_SIGN.get(name, TokenSource.LAYOUT if name.endswith("_tag") else TokenSource.MARK)
    return _BY_PREFIX.get(prefix, TokenSource.OTHER)


def token_sources(tokens: Iterable[str]) -> Array:
    return np.fromiter(map(token_source, tokens), np.int8)
