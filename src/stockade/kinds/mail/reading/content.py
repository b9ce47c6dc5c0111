"""What a message says and links to, which both mail recipes start from."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from stockade.core.errors import Unreadable
from stockade.kinds.mail.reading.html import MAX_TAGS, read_html
from stockade.kinds.mail.reading.mime import Mail, Part, parse_mail, written
from stockade.readers.words import MAX_TEXT_CHARACTERS, word_list

# Two patterns, since one that starts with a fixed text is searched for many times faster.
_AUTHORITY = r"[^\s/\\?#<>\"')\]]{1,300}"
_URL = re.compile(rf":(?:(?<=[Tt][Tt][Pp]:)|(?<=[Tt][Tt][Pp][Ss]:))[/\\]{{1,3}}({_AUTHORITY})")
_BARE_URL = re.compile(rf"(www\.(?<![/\w.]www\.){_AUTHORITY})")
_ADDRESS = re.compile(r"@([\w.-]+)")
_NUMERIC_HOST = re.compile(r"(?:(?:0x[0-9a-f]*|\d+)(?:\.|$)){1,4}$|\[")
_FILTER_TAG = re.compile(
    (
        r"^(?:\s*(?:[\[{(*<]+[^\]})*>]{0,20}(?:spam|junk|phish|extern|suspic|virus|bulk)[^\]})*>]{0,20}[\]})*>]+:?"
        r"|\[ext\]|(?:spam|junk)\b[ \d.()?]*:))+"
    ),
    re.IGNORECASE,
)
_FILTER_REPORT = re.compile(r"^SPAM: .*\n", re.MULTILINE)
_MARKS = {"exclamation": "!", "exclamations": "!!", "dollars": "$$", "stars": "***", "percent": "%"}
_PRICE, _PHONE_NUMBER = re.compile(r"\$\d"), re.compile(r"-\d\d\d-\d\d\d\d")


class Link(NamedTuple):
    host: str
    text: str
    disguised: bool  # by a user name, a port or escapes
    url: str


class Content(NamedTuple):
    mail: Mail
    subject: str
    sender: str  # the host of the From address
    visible: set[str]
    hidden: set[str]
    words: list[str]  # all of them, with repeats
    links: list[Link]
    tags: set[str]
    cloaks: bool
    marks: set[str]  # punctuation that the words lose
    shown_words: list[str]  # in reading order, with repeats
    password_forms: list[Part]  # the HTML parts that ask for a password


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_encoded_idn=False)


@lru_cache(maxsize=1 << 12)
def is_address(host: str) -> bool:
    return bool(_NUMERIC_HOST.match(host))


@lru_cache(maxsize=1 << 14)
def domain_of(host: str) -> str:
    """The part of a host that someone registered."""
    return host if is_address(host) else _suffixes().privatesuffix(host) or host


def address_host(header: str) -> str:
    hosts = _ADDRESS.findall(header)
    return hosts[-1].lower().strip(".") if hosts else ""


@lru_cache(maxsize=1 << 12)
def _host(authority: str) -> tuple[str, bool]:
    host, _, port = unquote(authority).lower().rpartition("@")[2].partition(":")
    return host.rstrip(".,;!"), "@" in authority or "%" in authority or port.isdigit()


def links_in(text: str, label: str = "") -> list[Link]:
    links = []
    for match in (*_URL.finditer(text), *_BARE_URL.finditer(text)):
        host, disguised = _host(match[1])
        if host:
            links.append(Link(host, label, disguised, "http://" + text[match.start(1) :][:2000].split()[0]))
    return links


def _marks_in(text: str) -> list[str]:
    marks = [name for name, mark in _MARKS.items() if mark[0] in text and mark in text]
    return (
        marks
        + ["price"] * bool("$" in text and _PRICE.search(text))
        + ["phone_number"] * bool(_PHONE_NUMBER.search(text))
    )


def read_content(message: bytes, *, training: bool = False) -> Content:
    """In training, a report that another filter wrapped around the message is set aside.

    At scan time it is not: a spammer could forge the wrapping to have their text skipped.
    """
    mail = parse_mail(message)
    if training and b"x-spam-type=original" in message and mail.root.is_multipart():
        for child in mail.root.walk():
            if "x-spam-type=original" in child.get("content-type", "") and child.is_multipart():
                mail = parse_mail(written(child.get_payload(0)).encode("latin-1", "replace"))  # type: ignore[arg-type]
                break
    visible, hidden, links, tags, cloaks = list[str](), [], [], set(), False
    room, tag_room = MAX_TEXT_CHARACTERS, 3 * MAX_TAGS
    marks: set[str] = set()
    password_forms = []
    for part in sorted(mail.parts, key=lambda part: not part.shown):
        if not part.media_type.startswith("text/") and not part.filename.lower().endswith((".htm", ".html")):
            continue
        text = part.text()
        if part.shown and (len(text) > room or tag_room < 0):
            raise Unreadable(f"its text is over the limit of {MAX_TEXT_CHARACTERS >> 20} MB or {3 * MAX_TAGS:,} tags")
        text, room = text[:room], max(0, room - len(text))
        if training and "SPAM: " in text:
            text = _FILTER_REPORT.sub("", text)
        if (part.media_type == "text/html" or not part.media_type.startswith("text/")) and (
            part.shown or text.count("<") <= min(MAX_TAGS, tag_room)
        ):
            page, tag_room = read_html(text), tag_room - text.count("<")
            text, cloaks = page.visible, cloaks or page.cloaks
            hidden += word_list(page.hidden)
            links += [link for address, label in page.links for link in links_in(address, label)[:1]]
            if "password" in page.tags:
                password_forms.append(part)
            tags |= (page.tags - {"password"}) | {
                "script" for address, _ in page.links if address.lstrip().lower().startswith("javascript:")
            }
            links += [] if page.links else links_in(text)
        else:
            links += links_in(text)
        marks.update(_marks_in(text))
        (visible if part.shown else hidden).extend(word_list(text))
    subject, shown = _FILTER_TAG.sub("", mail.header("subject")), set(visible)
    sender = address_host(mail.headers.get("from", ""))
    return Content(
        mail,
        subject,
        sender,
        shown,
        set(hidden) - shown,
        visible + hidden if hidden else visible,
        links,
        tags,
        cloaks,
        marks,
        visible,
        password_forms,
    )
