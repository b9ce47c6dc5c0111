"""Making edits in a real message, so that an evasion is a mail that can be parsed and sent."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from email.header import Header
from functools import cached_property

from stockade.formats.mail.mime.message import Mail, normalised, parse_mail, split_header
from stockade.formats.mail.mime.writing import with_fields, with_text_part, with_texts
from stockade.formats.text.words import word_list
from stockade.kinds.mail.features.tokens import SENDER_FIELDS

_TEXT_TYPES = ("text/plain", "text/html")
_HEADER_VALUES = {
    "precedence": "list",
    "organization": "Example",
    "list-unsubscribe": "<mailto:leave@example.org>",
    "list-id": "<list.example.org>",
}
# Tags, entities and link addresses are matched first, to be left alone.
_PIECE = re.compile(r"(<[^<>]*>|&#?\w+;|(?:https?:/|www\.)[^\s<>\"]*)|[^\s!-#&-/:-@\[-`{-~]+", re.IGNORECASE)
_PLAIN_PIECE = re.compile(r"((?:https?:/|www\.)[^\s<>\"]*)|[^\s!-#&-/:-@\[-`{-~]+", re.IGNORECASE)
_LETTERS = re.compile(r"[\w$%]+")
_FIELD_START = re.compile(r"\r?\n(?![ \t])")
_BODY_TAG = re.compile(r"<body[^>]*>", re.IGNORECASE)


def edited_message(message: bytes, added: Sequence[str], removed: Sequence[str]) -> bytes:
    """The message with some tokens added, and others reworded."""
    return MessageEditor(message).edited(added, removed)


class MessageEditor:
    """Parses a message once, to edit it in many ways."""

    def __init__(self, message: bytes) -> None:
        self._message = message
        self._mail = parse_mail(message)
        parts = [part for part in self._mail.parts if part.media_type in _TEXT_TYPES and not part.extra]
        self._texts = {part: _Rewordable(part.text(), is_html=part.media_type == "text/html") for part in parts}
        self._padded = next((part for part in parts if part.shown), None)

    def edited(self, added: Sequence[str], removed: Sequence[str]) -> bytes:
        """Added words go in front of the visible text, and other tokens into headers. Removed words are misspelt.

        A link is added only to HTML, where it shows no words.
        """
        new = _by_prefix(added)
        gone = _by_prefix(removed)
        words = new[""]
        links = [f"http://{host}/" for host in new["link"]] + [f"http://example.org/{word}" for word in new["url"]]
        changed = []
        for part, original in self._texts.items():
            text = original.reworded(set(gone[""]))
            if part is self._padded and (words or (links and original.is_html)):
                text = _padded_html(text, words, links) if original.is_html else f"{_lines(words)}\n\n{text}"
            if text != original.text:
                changed.append((part, text))
        message = with_texts(self._mail, changed) if changed else self._message
        if words and not self._padded:
            message = with_text_part(message, _lines(words))
        fields = _new_fields(self._mail, new, set(gone["subject"]))
        return with_fields(message, fields) if fields else message


def _by_prefix(tokens: Iterable[str]) -> dict[str, list[str]]:
    values = defaultdict(list)
    for token in tokens:
        prefix, colon, value = token.partition(":")
        values[prefix if colon else ""].append(value if colon else token)
    return values


@dataclass(frozen=True)
class _Rewordable:
    """A text, and where each of its words stands outside tags and link addresses."""

    text: str
    is_html: bool = False

    @cached_property
    def _spans(self) -> dict[str, list[tuple[int, int]]]:
        """For each word, the runs of letters that hold it."""
        spans = defaultdict(list)
        for match in (_PIECE if self.is_html else _PLAIN_PIECE).finditer(self.text):
            for word in () if match.lastindex else word_list(match[0]):
                spans[word].append(match.span())
        return spans

    def reworded(self, words: set[str]) -> str:
        pieces = []
        position = 0
        for start, end in sorted({span for word in words for span in self._spans.get(word, ())}):
            pieces += [self.text[position:start], _misspelt(self.text[start:end], words)]
            position = end
        return "".join([*pieces, self.text[position:]])


def _misspelt(run: str, words: set[str]) -> str:
    """A run of letters, without any of the words. It can hold several, parted by marks outside ASCII."""
    found = word_list(run)
    if words.isdisjoint(found):
        return run
    if len(found) == 1:
        letters = _LETTERS.search(run)
        start = letters.start() + 1 if letters else 1
        return f"{run[:start]}qx{run[start:]}"
    if not _LETTERS.fullmatch(run):
        return _LETTERS.sub(lambda letters: _misspelt(letters[0], words), run)
    for pair in sorted(words.intersection(found)):  # a script without spaces
        run = run.replace(pair, "\u3005")
    return run


def _lines(words: Sequence[str]) -> str:
    return "\n".join(" ".join(words[start : start + 10]) for start in range(0, len(words), 10))


def _padded_html(page: str, words: Sequence[str], links: Sequence[str]) -> str:
    anchors = "".join(f'<a href="{html.escape(link)}"></a>' for link in links)
    paragraph = f'<p style="color:#000;background:#fff;font-size:14px">{html.escape(_lines(words))}{anchors}</p>\n'
    body = _BODY_TAG.search(page)
    start = body.end() if body else 0
    return page[:start] + paragraph + page[start:]


def _encoded(text: str) -> str:
    return text if text.isascii() else Header(text, "utf-8").encode()


def _new_fields(mail: Mail, new: dict[str, list[str]], gone_from_subject: set[str]) -> dict[str, str]:
    """Words are put beside what a field holds, which stays as it was written wherever it can."""
    headers = mail.headers
    sender = headers.get("from", "")
    address = re.search(r"[\w.+=-]{1,64}@[\w.-]+(?!.*@)", sender, re.ASCII | re.DOTALL)
    own_address = f"<{address[0] if address else 'someone@example.org'}>"
    fields = {name.title(): _HEADER_VALUES.get(name, own_address) for name in new["header"]}
    if new["subject"] or gone_from_subject:
        subject = headers.get("subject", "")
        if gone_from_subject:
            reworded = _Rewordable(mail.header("subject")).reworded(gone_from_subject)
            subject = _encoded(" ".join(reworded.splitlines()))
        fields["Subject"] = " ".join([subject, *map(_encoded_word, new["subject"])]).strip()
    if new["name"]:
        if "<" not in sender and address:
            sender = own_address + sender[address.end() :]
        fields["From"] = " ".join([*map(_encoded_word, new["name"]), sender])
    if new["mailer"]:
        fields["X-Mailer"] = " ".join([headers.get("x-mailer", ""), *filter(str.isascii, new["mailer"])]).strip()
    return fields


def _encoded_word(word: str) -> str:
    """Clients drop the space between two encoded words, so each brings its own."""
    return word if word.isascii() else _encoded(f" {word} ")


def with_forged_header(message: bytes, forged: bytes) -> bytes:
    """The message under another's `sender_fields`, dated as it arrived. What the servers recorded stays."""
    head, body = split_header(normalised(message).decode("latin-1"))
    lines = [line for line in _FIELD_START.split(head.rstrip("\r\n")) if line]
    kept = [line for line in lines if line.partition(":")[0].strip().lower() not in SENDER_FIELDS]
    above = [line for line in kept if not line.lower().startswith(("subject", "content-"))]
    below = [line for line in kept if line.lower().startswith(("subject", "content-"))]
    arrival = next((line.rpartition(";")[2].strip() for line in above if line.lower().startswith("received:")), "")
    text = forged.decode("latin-1")
    if arrival:
        text = re.sub(r"(?m)^Date:.*", lambda _: f"Date: {arrival}", text)
    header = "".join(f"{line}\n" for line in above) + text + "".join(f"{line}\n" for line in below)
    return f"{header}\n{body}".encode("latin-1", "replace")
