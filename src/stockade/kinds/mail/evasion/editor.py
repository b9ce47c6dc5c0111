"""Making edits in a real message, so that an evasion is a mail that can be parsed and sent."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from email.header import Header

from stockade.formats.mail.mime.message import Mail, normalised, parse_mail, split_header
from stockade.formats.mail.mime.writing import with_fields, with_text_part, with_texts
from stockade.formats.text.words import word_list
from stockade.kinds.mail.features.tokens import SENDER_FIELDS
from stockade.kinds.mail.trust.authentication import Field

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
    """Added words go into the visible text or HTML, and other tokens into headers. Removed words are misspelt.

    A link is added only to HTML, where it shows no words.
    """
    mail = parse_mail(message)
    new = _by_prefix(added)
    gone = _by_prefix(removed)
    links = [f"http://{host}/" for host in new["link"]] + [f"http://example.org/{word}" for word in new["url"]]
    texts = [part for part in mail.parts if part.media_type in ("text/plain", "text/html") and not part.extra]
    padded = next((part for part in texts if part.shown), None)
    changed = []
    for part in texts:
        is_html = part.media_type == "text/html"
        original = part.text()
        text = _reworded(original, set(gone[""]), _PIECE if is_html else _PLAIN_PIECE)
        if part is padded and (new[""] or (links and is_html)):
            text = _padded_html(text, new[""], links) if is_html else f"{text}\n{_lines(new[''])}\n"
        if text != original:
            changed.append((part, text))
    if changed:
        message = with_texts(mail, changed)
    if new[""] and not padded:
        message = with_text_part(message, _lines(new[""]))
    fields = _new_fields(mail, new, set(gone["subject"]))
    return with_fields(message, fields) if fields else message


def _by_prefix(tokens: Iterable[str]) -> dict[str, list[str]]:
    values = defaultdict(list)
    for token in tokens:
        prefix, colon, value = token.partition(":")
        values[prefix if colon else ""].append(value if colon else token)
    return values


def _reworded(text: str, words: set[str], pieces: re.Pattern[str]) -> str:
    def misspelt(match: re.Match[str]) -> str:
        word = match[0]
        found = [word.lower()] if word.isascii() else word_list(word)
        if match.lastindex or words.isdisjoint(found):
            return word
        if len(found) == 1:
            start = next((place for place, letter in enumerate(word) if _LETTERS.match(letter)), 0) + 1
            return f"{word[:start]}qx{word[start:]}"
        if match.re is not _LETTERS:
            return _LETTERS.sub(misspelt, word)
        for pair in words.intersection(found):  # a script without spaces
            word = word.replace(pair, "\u3005")
        return word

    return pieces.sub(misspelt, text) if words else text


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
            subject = _encoded(
                " ".join(_reworded(mail.header("subject"), gone_from_subject, _PLAIN_PIECE).splitlines())
            )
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


def sender_fields(fields: Iterable[Field]) -> bytes:
    """The part of a header that a forger would copy: what its sender wrote, but for the subject and the body's type."""
    lines = [f"{name.title()}: {value}\n" for name, value in fields if name in SENDER_FIELDS]
    return "".join(lines).encode("latin-1", "replace")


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
