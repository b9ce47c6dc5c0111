"""What a message says, links to and carries, which every mail recipe starts from."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from stockade.core.bulk import MESSAGES
from stockade.formats.mail.body_words import BodyWords
from stockade.formats.mail.evidence import Evidence
from stockade.formats.mail.files.attached import NO_FILES, FileFacts, read_attached
from stockade.formats.mail.links import Link, address_host
from stockade.formats.mail.mime.message import Mail, parse_mail
from stockade.formats.text.words import other_spacings

_FILTER_TAG = re.compile(
    (
        r"(?:\s*(?:[\[{(*<]+[^\]})*>]{0,20}(?:spam|junk|phish|extern|suspic|virus|bulk)[^\]})*>]{0,20}[\]})*>]+:?"
        r"|\[ext\]|(?:spam|junk)\b[ \d.()?]*:))+"
    ),
    re.IGNORECASE,
)


class Content(NamedTuple):
    """A message that has been read."""

    mail: Mail
    tagged_subject: str
    subject: str  # without another filter's tag, and followed by any other readings of it
    author: str  # the From field
    sender: str  # the host of its address
    body: BodyWords
    links: list[Link]
    n_links: int  # those after this many come from further readings, and lead to hosts that are already counted
    tags: set[str]
    cloaks: bool  # whether styles hide any text
    marks: set[str]  # punctuation that the words lose, and "qr_code"
    signs: set[str]  # of a message built to be misread, such as "ambiguous_mime"
    files: FileFacts

    @property
    def visible(self) -> set[str]:
        return self.body.visible

    @property
    def hidden(self) -> set[str]:
        return self.body.hidden

    @property
    def words(self) -> list[str]:
        """All of its words, with repeats: the shown ones first."""
        return self.body.in_order()


# By the id of its source, which the content keeps alive.
_already_read: ContextVar[dict[int, Content] | None] = ContextVar("already_read", default=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """Within the block, a message that a model and the users' reports both look at is read only once."""
    token = _already_read.set({})
    try:
        yield
    finally:
        _already_read.reset(token)


def read_content(message: bytes, *, training: bool = False) -> Content:
    """Read a message's text, links and files. Raises `Unreadable` for what is not mail, or is past a limit.

    In training, a report that another filter wrapped around the message is set aside. At scan time it is not: a
    spammer could forge the wrapping to have their text skipped.
    """
    if not training and (known := _already_read.get()) and id(message) in known:
        return known[id(message)]
    return content_of(parse_mail(message), training=training)


def content_of(mail: Mail, *, training: bool = False) -> Content:
    """As `read_content`, for a message that has been parsed."""
    if training and (wrapped := next((part for part in mail.messages if part.label.filtered), None)):
        mail = parse_mail(wrapped.content())
    content = _read_content(mail, training)
    if not training and (known := _already_read.get()) is not None:
        known[id(mail.source)] = content
    return content


def _read_content(mail: Mail, training: bool) -> Content:
    MESSAGES.add(1)
    evidence = Evidence(training)
    attached = evidence.add_body(mail)
    files = read_attached(attached, evidence) if attached or evidence.inline_images else NO_FILES
    evidence.add_margins(mail)
    subject = mail.header("subject")
    links, n_links = evidence.all_links()
    return Content(
        mail,
        subject,
        _in_each_reading(subject[tag.end() :] if (tag := _FILTER_TAG.match(subject)) else subject),
        mail.header("from"),
        address_host(mail.headers.get("from", "")),
        evidence.body_words(),
        links,
        n_links,
        evidence.tags,
        evidence.cloaks,
        evidence.marks,
        evidence.signs,
        files,
    )


def _in_each_reading(subject: str) -> str:
    """The subject, followed by its other spellings if it has blanks that may or may not part words."""
    if subject.isascii() and "\0" not in subject:
        return subject
    readings = [subject, *other_spacings(subject)]
    if "\0" in subject:
        readings.append(subject.replace("\0", ""))
    return " | ".join(readings)
