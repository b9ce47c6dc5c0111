"""A message as sets of tokens.

A bare token is a word of the body, and `token_sources.py` sorts the others by prefix. Saved models depend on these
tokens and on the lengths, so a new token takes a prefix that no length counts.
"""

import re
import string
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress, filterfalse, pairwise
from operator import attrgetter, itemgetter
from typing import NamedTuple

from stockade.core.arrays import Array
from stockade.formats.mail.body_words import BodyWords
from stockade.formats.mail.content import Content, read_content
from stockade.formats.mail.links import address_host, domain_of, is_address
from stockade.formats.mail.mime.headers import Field
from stockade.formats.mail.mime.message import Mail
from stockade.formats.mail.mime.parts import Part
from stockade.formats.mail.phishing import LINK_FEATURES, WORD_FORMS, link_features
from stockade.formats.text.lexicon import Lexicon
from stockade.formats.text.words import word_list
from stockade.kinds.mail.features.languages import LANGUAGES_OF, language_tokens
from stockade.kinds.mail.trust.envelope import Envelope, read_envelope

OPENING_WORDS = 400  # a model of format 2 reads the pairs of these
PATH_WORDS = 4
GTUBE = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"  # spam to every filter, by custom
SITE_PREFIXES = ("url:", "field:", "order:", "sign:", "language:")  # only the tiered and capped models read these
PRESENCE_HEADERS = tuple("in-reply-to references list-id list-unsubscribe organization precedence reply-to cc".split())
# Only fields that senders write are named, since one that a filter or a mail client adds could give the label away.
ORDERED_FIELDS = frozenset("from to cc subject date message-id reply-to mime-version content-type x-mailer".split())
NOTED_FIELDS = frozenset(
    """comments content-class date errors-to importance list-archive list-help list-post list-unsubscribe-post
    mail-followup-to mailing-list message-id mime-version priority sender subject thread-index to user-agent
    x-accept-language x-antiabuse x-library x-mailer x-mailman-version x-mimeole x-msmail-priority x-originating-ip
    x-priority x-sender x-url auto-submitted feedback-id content-language accept-language""".split()
)
SENDER_FIELDS = (ORDERED_FIELDS | NOTED_FIELDS | {*PRESENCE_HEADERS, "return-path"}) - {"subject", "content-type"}

_STEPS = {"most_dots": (3, 4), "links": (1, 3, 10, 30), "linked_domains": (2, 4)}
_SHOUTING = re.compile(r"[A-Z]{4,}[ !]+[A-Z]{3}")
_ALPHANUMERIC = (string.ascii_letters + string.digits).encode()
_CLASSES = bytes.maketrans(_ALPHANUMERIC, b"a" * 26 + b"A" * 26 + b"9" * 10)
_ONE_CLASS = bytes.maketrans(_ALPHANUMERIC, b"a" * len(_ALPHANUMERIC))
_RUN = re.compile(r"a++|A++|9++|.", re.DOTALL)
_PATH = re.compile(r"[^/]*/*[^/?#]*([^?#]{0,200})[^?#]*(\?)?")
_PATH_WORD = re.compile(r"(?<![a-z0-9])[a-z]{2,24}(?![a-z0-9])")
_NOTABLE_WORDS = Lexicon(tuple({*WORD_FORMS, *LANGUAGES_OF, "gtube"}))
_PRESENCE_TOKENS = {name: "header:" + name for name in PRESENCE_HEADERS}
_LAID_OUT = ORDERED_FIELDS | NOTED_FIELDS
_FIRST = itemgetter(0)
_HOST = attrgetter("host")
_IS_DISGUISED = attrgetter("disguised")


class Tokens(NamedTuple):
    """The words of a message's body, its other tokens, and its envelope."""

    body: BodyWords
    others: list[str]  # with repeats
    length: int  # for models of format 1: the words, and the tokens of `_labelled_tokens`
    envelope: Envelope
    is_test: bool  # whether it holds `GTUBE`

    @property
    def shown(self) -> set[str]:
        return self.body.visible.union(self.others)

    @property
    def hidden(self) -> set[str]:
        return self.body.hidden

    @property
    def n_words(self) -> int:
        """Distinct and shown, in the body."""
        return self.body.n_visible

    @property
    def opening(self) -> Array:
        """The numbers of the first words, in order: the shown ones first."""
        return self.body.sequence(OPENING_WORDS)


def mail_tokens(message: bytes, *, training: bool = False) -> Tokens:
    return tokens_of(read_content(message, training=training))


def sender_fields(fields: Iterable[Field]) -> bytes:
    """The part of a header that a forger would copy: what its sender wrote, but for the subject and the body's type."""
    lines = [f"{name.title()}: {value}\n" for name, value in fields if name in SENDER_FIELDS]
    return "".join(lines).encode("latin-1", "replace")


def tokens_of(content: Content) -> Tokens:
    body = content.body
    attachments = content.mail.attachments
    tokens = _labelled_tokens(content, attachments)
    length = body.n_visible + len(set(tokens))
    if "long_field" in content.signs:
        tokens += _whole_field_tokens(content.mail.unshortened())
    notable = _NOTABLE_WORDS.among(body.visible_lines)
    tokens += _marks(content, notable)
    tokens += language_tokens(body.visible_lines, body.n_visible, notable)
    tokens += _habits(content)
    tokens += _tokens_of_layout(tuple(filter(_LAID_OUT.__contains__, map(_FIRST, content.mail.fields)))[:100])
    for link in content.links:
        tokens += _url_tokens(link.host, link.url)
    is_test = "gtube" in notable and GTUBE in content.mail.source
    return Tokens(body, tokens, length, read_envelope(content), is_test)


def _labelled_tokens(content: Content, attachments: list[Part]) -> list[str]:
    """The tokens of the subject, the sender, the links' domains and the attachments."""
    headers = content.mail.headers
    tokens = ["subject:" + word for word in word_list(content.subject)]
    tokens += _remembered_words("name:", content.author.rpartition("<")[0])
    tokens += _remembered_words("mailer:", _mailer(content.mail))
    tokens += filter(None, map(_PRESENCE_TOKENS.get, headers))
    tokens += ["link:" + domain_of(host) for host in filterfalse(is_address, set(map(_HOST, content.links)))]
    if content.sender:
        tokens += ("from:" + domain_of(content.sender), "from:." + content.sender.rpartition(".")[2])
    for part in attachments:
        ending = part.filename.rpartition(".")[2].lower().strip()
        tokens += ("attachment:" + part.media_type, "attachment:." + ending)
    return tokens


def _whole_field_tokens(mail: Mail) -> list[str]:
    """The words of the sender's fields without their middles cut out, so that added words push none away."""
    names = word_list(mail.header("from").rpartition("<")[0])
    return [*("name:" + word for word in names), *("mailer:" + word for word in word_list(_mailer(mail)))]


def _mailer(mail: Mail) -> str:
    return f"{mail.headers.get('x-mailer', '')} {mail.headers.get('user-agent', '')}"


@lru_cache(maxsize=1 << 10)
def _remembered_words(prefix: str, text: str) -> tuple[str, ...]:
    return tuple([prefix + word for word in word_list(text)])


@lru_cache(maxsize=1 << 10)
def _tokens_of_layout(names: tuple[str, ...]) -> tuple[str, ...]:
    ordered = [name for name in names if name in ORDERED_FIELDS]
    present = ["field:" + name for name in names if name in NOTED_FIELDS]
    return (*present, *[f"order:{first}>{second}" for first, second in pairwise(ordered)])


@lru_cache(maxsize=1 << 10)
def _url_tokens(host: str, url: str) -> tuple[str, ...]:
    """The ending of the host, how long the address is in its parts, and the first words of its path."""
    found = _PATH.match(url)
    path = found[1].lower() if found else ""
    query = "?" if found and found[2] else ""
    ending = "address" if is_address(host) else host.rpartition(".")[2][:24]
    shape = f"url:shape={min(host.count('.'), 4)}/{min(path.rstrip('/').count('/'), 4)}{query}"
    return ("url:." + ending, shape, *["url:" + word for word in _PATH_WORD.findall(path)[:PATH_WORDS]])


def _habits(content: Content) -> list[str]:
    """How the sender's software writes its headers: the form of each, not its value."""
    mail = content.mail
    headers = mail.headers
    date = headers.get("date", "")
    unique, _, host = headers.get("message-id", "").strip("<>").partition("@")
    habits = [
        "form:date=" + _form(date[-12:]),
        "form:zone=" + date[-5:],
        "form:mailbox=" + _form(headers.get("from", "").rpartition("<")[2].partition("@")[0][:48]),
        "form:to=" + _form(headers.get("to", "")[:24], 3),
        "form:id=" + _form(unique, 12, _ONE_CLASS),
        f"form:own_id={domain_of(host.lower()) == domain_of(content.sender)}",
        "form:boundary=" + _form(mail.boundary[:48]),
    ]
    for part in mail.parts:
        if not part.extra:
            habits += (f"form:{part.media_type}={part.encoding}", "form:charset=" + part.charset)
    return habits


def _form(text: str, length: int = 20, classes: bytes = _CLASSES) -> str:
    """Runs of capitals, small letters and digits become A, a and 9."""
    return _without_repeats(text.encode(errors="surrogatepass").translate(classes), length)


@lru_cache(maxsize=1 << 12)
def _without_repeats(classes: bytes, length: int) -> str:
    return "".join(map(_FIRST, _RUN.findall(classes.decode(errors="surrogatepass"))[:length]))


def _marks(content: Content, notable_words: list[str]) -> list[str]:
    """The `has:` tokens, for traits of the words, the links, the HTML and the header."""
    mail = content.mail
    headers = mail.headers
    subject = content.subject
    marks = list(filter(None, map(WORD_FORMS.get, notable_words)))
    marks += _link_marks(link_features(content))
    marks += [f"{tag}_tag" for tag in content.tags]
    marks += content.marks
    marks += content.signs
    marks.append("from=" + _form(headers.get("from", "")[:24], 3))
    reply_to = "reply-to" in headers and "list-id" not in headers and address_host(headers["reply-to"])
    recipients = headers.get("to", "") + headers.get("cc", "")
    conditions = {
        "hidden_text": content.cloaks,
        "html_only": [part.media_type for part in mail.parts if not part.extra] == ["text/html"],
        "disguised_link": any(map(_IS_DISGUISED, content.links)),
        "other_reply_domain": reply_to and domain_of(reply_to) != domain_of(content.sender),
        "many_recipients": recipients.count("@") > 4,
        "undisclosed_recipients": "@" not in recipients or "ndisclosed" in recipients,
        "high_priority": headers.get("x-priority", "").startswith(("1", "2"))
        or "igh" in headers.get("x-msmail-priority", ""),
        "shouting_subject": _SHOUTING.search(subject),
        "exclaiming_subject": "!" in subject,
        "spaced_subject": "     " in subject and "\n" not in subject,
        "8bit_subject": mail.eight_bit_subject,
        "broken_mime": mail.broken,
    }
    marks += compress(conditions, conditions.values())
    return ["has:" + mark for mark in marks]


@lru_cache(maxsize=1 << 10)
def _link_marks(features: tuple[int, ...]) -> tuple[str, ...]:
    marks: list[str] = []
    for name, value in zip(LINK_FEATURES, features, strict=True):
        if value:
            marks += [f"{name}>={step}" for step in _STEPS[name] if value >= step] if name in _STEPS else [name]
    return tuple(marks)
