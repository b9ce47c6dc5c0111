"""The default mail recipe: a message as sets of tokens.

A bare token is a word of the body. The others have a prefix: subject:, name: and from: (the sender's), link:,
mailer:, header:, attachment:, has: for signs of structure, and form: for the habits of the sender's software.
Every token records that something is present,
so padding a message can add tokens but not take one away.
"""

import re
import string
from functools import lru_cache
from typing import NamedTuple

from stockade.kinds.mail.phishing import LINK_FEATURES, WORD_FORMS, link_features
from stockade.kinds.mail.reading.content import Content, address_host, domain_of, is_address, read_content
from stockade.readers.words import word_list

PRESENCE_HEADERS = (
    "in-reply-to",
    "references",
    "list-id",
    "list-unsubscribe",
    "organization",
    "precedence",
    "reply-to",
    "cc",
)
_STEPS = {"most_dots": (3, 4), "links": (1, 3, 10, 30), "linked_domains": (2, 4)}
_SHOUTING = re.compile(r"[A-Z]{4,}[ !]+[A-Z]{3}")
_KINDS = str.maketrans(string.ascii_letters + string.digits, "a" * 26 + "A" * 26 + "9" * 10)
_REPEATS, _RUNS = re.compile(r"([aA9])(?=\1)"), re.compile(r"[A-Za-z0-9]+")
_GROUP_WORDS = frozenset(WORD_FORMS)


class Tokens(NamedTuple):
    shown: set[str]
    hidden: set[str]  # words that the reader does not see: they may count against a message, never for it
    length: int  # the shown tokens other than has: and form:


def mail_tokens(message: bytes, *, training: bool = False) -> Tokens:
    return tokens_of(read_content(message, training=training))


def tokens_of(content: Content) -> Tokens:
    shown = content.visible.union(_labelled_tokens(content))
    length = len(shown)
    shown.update(["has:" + sign for sign in _signs(content)], ["form:" + habit for habit in _habits(content)])
    return Tokens(shown, content.hidden, length)


def _labelled_tokens(content: Content) -> list[str]:
    mail, headers = content.mail, content.mail.headers
    tokens = ["subject:" + word for word in word_list(content.subject)]
    tokens += ["name:" + word for word in word_list(mail.header("from").rpartition("<")[0])]
    tokens += ["mailer:" + word for word in word_list(f"{headers.get('x-mailer', '')} {headers.get('user-agent', '')}")]
    tokens += ["header:" + name for name in PRESENCE_HEADERS if name in headers]
    tokens += ["link:" + domain_of(host) for host in {link.host for link in content.links} if not is_address(host)]
    if content.sender:
        tokens += ["from:" + domain_of(content.sender), "from:." + content.sender.rpartition(".")[2]]
    for part in mail.parts:
        if part.filename or not part.media_type.startswith("text/"):
            tokens += [
                "attachment:" + part.media_type,
                "attachment:." + part.filename.rpartition(".")[2].lower().strip(),
            ]
    return tokens


def _habits(content: Content) -> list[str]:
    """How the sender's software writes its headers: the form of each, not its value."""
    mail, headers = content.mail, content.mail.headers
    sender, (unique, _, host) = headers.get("from", ""), headers.get("message-id", "").strip("<>").partition("@")
    forms = {
        "date": _form(headers.get("date", "")[-12:]),
        "zone": headers.get("date", "")[-5:],
        "mailbox": _form(sender.rpartition("<")[2].partition("@")[0][:48]),
        "to": _form(headers.get("to", "")[:24])[:3],
        "id": _RUNS.sub("a", unique)[:12],
        "own_id": domain_of(host.lower()) == domain_of(content.sender),
        "boundary": _form(mail.boundary[:48]),
    }
    habits = [f"{name}={form}" for name, form in forms.items()]
    return habits + [
        habit for part in mail.parts for habit in (f"{part.media_type}={part.encoding}", f"charset={part.charset}")
    ]


@lru_cache(maxsize=1 << 12)
def _form(text: str) -> str:
    """Runs of capitals, small letters and digits become A, a and 9."""
    return _REPEATS.sub("", text.translate(_KINDS))[:20]


def _signs(content: Content) -> list[str]:
    headers, subject, parts = content.mail.headers, content.subject, content.mail.parts
    signs = [WORD_FORMS[word] for word in _GROUP_WORDS & content.visible]
    for name, value in zip(LINK_FEATURES, link_features(content), strict=True):
        if value:
            signs += [f"{name}>={step}" for step in _STEPS[name] if value >= step] if name in _STEPS else [name]
    signs += [f"{tag}_tag" for tag in content.tags]
    signs += [*content.marks, *content.signs, "from=" + _form(headers.get("from", "")[:24])[:3]]
    reply_to, recipients = address_host(headers.get("reply-to", "")), headers.get("to", "") + headers.get("cc", "")
    conditions = {
        "hidden_text": content.cloaks,
        "html_only": [part.media_type for part in parts] == ["text/html"],
        "disguised_link": any(link.disguised for link in content.links),
        "other_reply_domain": reply_to
        and domain_of(reply_to) != domain_of(content.sender)
        and "list-id" not in headers,
        "many_recipients": recipients.count("@") > 4,
        "undisclosed_recipients": "@" not in recipients or "ndisclosed" in recipients,
        "high_priority": headers.get("x-priority", "").startswith(("1", "2"))
        or "igh" in headers.get("x-msmail-priority", ""),
        "shouting_subject": _SHOUTING.search(subject),
        "exclaiming_subject": "!" in subject,
        "spaced_subject": "     " in subject and "\n" not in subject,
        "8bit_subject": content.mail.eight_bit_subject,
        "broken_mime": content.mail.broken,
    }
    return signs + [sign for sign, holds in conditions.items() if holds]
