"""The part of a message that each token comes from. It settles which tiers read the token, and which edits move it."""

from collections.abc import Iterable
from enum import IntEnum, auto

import numpy as np

from stockade.core.arrays import Array
from stockade.kinds.mail.phishing import WORD_GROUPS


class Origin(IntEnum):
    WORD = auto()
    SUBJECT = auto()
    PAIR = auto()  # of adjacent words
    ECHO = auto()  # a sign that only repeats what the words say
    LINK = auto()
    URL = auto()
    ATTACHMENT = auto()
    MARK = auto()  # any other sign in the body or the subject
    LAYOUT = auto()  # HTML and its tags
    ENCODING = auto()  # what differs between two mailings of one message: charset, transfer encoding, the form of To
    DOMAIN = auto()  # the sender's
    NAME = auto()
    MAILER = auto()
    HEADER = auto()  # the presence of a field that padding can add
    ADDRESSING = auto()  # a sign in the recipients, Reply-To or the priority
    FORM = auto()  # how the sender's software writes a field's value
    FIELD = auto()  # the presence of any other field, and the order of fields
    CLAIM = auto()  # how the sender's statements agree with the route
    ROUTE = auto()
    SIGN = auto()  # of phishing, with a weight of its own
    OTHER = auto()


# What the sender writes into the header, apart from the subject.
FORGEABLE = (
    Origin.DOMAIN,
    Origin.NAME,
    Origin.MAILER,
    Origin.HEADER,
    Origin.ADDRESSING,
    Origin.FORM,
    Origin.FIELD,
    Origin.CLAIM,
)

_BY_PREFIX = {
    "subject": Origin.SUBJECT,
    "pair": Origin.PAIR,
    "link": Origin.LINK,
    "url": Origin.URL,
    "attachment": Origin.ATTACHMENT,
    "from": Origin.DOMAIN,
    "name": Origin.NAME,
    "mailer": Origin.MAILER,
    "header": Origin.HEADER,
    "field": Origin.FIELD,
    "order": Origin.FIELD,
    "claim": Origin.CLAIM,
    "route": Origin.ROUTE,
    "sign": Origin.SIGN,
}
_HABITS = ("date", "zone", "mailbox", "id", "own_id", "boundary")
_BY_SIGN = {
    **dict.fromkeys([*WORD_GROUPS, "price", "dollars", "percent", "phone_number"], Origin.ECHO),
    **dict.fromkeys(["html", "html_only"], Origin.LAYOUT),
    **dict.fromkeys(["other_reply_domain", "many_recipients", "undisclosed_recipients"], Origin.ADDRESSING),
    "high_priority": Origin.ADDRESSING,
    "from": Origin.FORM,
}


def origin_of(token: str) -> Origin:
    prefix, colon, rest = token.partition(":")
    if not colon:
        return Origin.WORD
    name = rest.partition("=")[0]
    if prefix == "form":
        return Origin.FORM if name in _HABITS else Origin.ENCODING
    if prefix == "has":
        return _BY_SIGN.get(name, Origin.LAYOUT if name.endswith("_tag") else Origin.MARK)
    return _BY_PREFIX.get(prefix, Origin.OTHER)


def origins_of(tokens: Iterable[str]) -> Array:
    return np.fromiter(map(origin_of, tokens), np.int8)
