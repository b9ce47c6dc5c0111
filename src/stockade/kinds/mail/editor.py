"""Making token edits in a real message, so that an evasion is a mail that can be parsed and sent."""

import html
import re
from collections.abc import Sequence
from email.header import Header
from email.utils import formataddr

from stockade.kinds.mail.reading.mime import Mail, parse_mail
from stockade.kinds.mail.reading.writing import with_fields, with_text_part, with_texts
from stockade.readers.words import kind_of, word_list

ADDABLE_KINDS = ("", "subject", "name", "mailer", "header", "link")
REWORDABLE_KINDS = ("", "subject")

_HEADER_VALUES = {
    "precedence": "list",
    "organization": "Example",
    "list-unsubscribe": "<mailto:leave@example.org>",
    "list-id": "<list.example.org>",
}
_WORD = re.compile(r"<[^<>]*>|&#?\w+;|[^\s!-#&-/:-@\[-`{-~]+")


def edited_message(message: bytes, added: Sequence[str], removed: Sequence[str]) -> bytes:
    """Added words go into the visible text or HTML, and other tokens into headers. Removed words are misspelt."""
    mail = parse_mail(message)
    new, gone = (
        {kind: [t.split(":", 1)[-1] for t in tokens if kind_of(t) == kind] for kind in ADDABLE_KINDS}
        for tokens in (added, removed)
    )
    texts = [part for part in mail.parts if part.media_type in ("text/plain", "text/html")]
    padded = next((part for part in texts if part.shown), None)
    changed = []
    for part in texts:
        original = part.text()
        text = _reworded(original, set(gone[""])) if gone[""] else original
        if part is padded and (new[""] or new["link"]):
            text = _padded(text, part.media_type, new[""], new["link"])
        if text != original:
            changed.append((part, text))
    message = with_texts(mail, changed)
    if new[""] and not padded:
        message = with_text_part(message, _padded("", "text/plain", new[""], []))
    return with_fields(message, _new_fields(mail, new, set(gone["subject"])))


def _reworded(text: str, words: set[str]) -> str:
    def misspelt(match: re.Match[str]) -> str:
        word = match[0]
        if word[0] in "<&" or words.isdisjoint(word_list(word)):
            return word
        if word.isascii() or len(word_list(word)) == 1:
            return word[0] + "q" + word[1:] + word[-1]
        for pair in words:  # a script without spaces
            word = word.replace(pair, "\u3005")
        return word

    return _WORD.sub(misspelt, text)


def _padded(text: str, kind: str, words: Sequence[str], hosts: Sequence[str]) -> str:
    lines = "\n".join(" ".join(words[start : start + 10]) for start in range(0, len(words), 10))
    if kind == "text/plain":
        return f"{text}\n{lines}\n"
    links = "".join(f'<a href="http://{html.escape(host)}/"></a>' for host in hosts)
    paragraph = f'<p style="color:#000;background:#fff;font-size:14px">{html.escape(lines)}{links}</p>\n'
    body = re.search(r"<body[^>]*>", text, re.IGNORECASE)
    return text[: body.end()] + paragraph + text[body.end() :] if body else paragraph + text


def _new_fields(mail: Mail, new: dict[str, list[str]], gone_from_subject: set[str]) -> dict[str, str]:
    def encoded(text: str) -> str:
        return text if text.isascii() else Header(text, "utf-8").encode()

    sender = mail.header("from")
    name, _, address = sender.rpartition("<")
    address = " ".join(address.strip("> ").split()).encode("ascii", "replace").decode()
    fields = {field.title(): _HEADER_VALUES.get(field, f"<{address}>") for field in new["header"]}
    if new["subject"] or gone_from_subject:
        fields["Subject"] = encoded(
            " ".join([*_reworded(mail.header("subject"), gone_from_subject).splitlines(), *new["subject"]])
        )
    if new["name"]:
        fields["From"] = formataddr((" ".join([*name.replace('"', " ").split(), *new["name"]]), address))
    if new["mailer"]:
        fields["X-Mailer"] = encoded(" ".join([*mail.headers.get("x-mailer", "").split(), *new["mailer"]]))
    return fields
