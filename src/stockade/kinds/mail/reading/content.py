"""What a message says and links to, which every mail recipe starts from.

Text that any common client might show counts against a message, and only text that all would show may count for it.
The first is `hidden` and the second `visible`.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from stockade.core.errors import Unreadable
from stockade.kinds.mail.reading.allowance import Allowance
from stockade.kinds.mail.reading.headers import header_text
from stockade.kinds.mail.reading.links import Link, address_host, domain_of, is_address, is_script, link_to, links_in
from stockade.kinds.mail.reading.mime import Mail, parse_mail
from stockade.kinds.mail.reading.parts import Part
from stockade.kinds.pdf.structure import PdfReading, read_pdfs
from stockade.readers.sniffing import has_pdf_header, opens_as_pdf
from stockade.readers.words import RIGHT_TO_LEFT_OVERRIDE, word_list

__all__ = ["Content", "Link", "address_host", "domain_of", "is_address", "read_content"]

MAX_ATTACHED_BYTES = 8 << 20  # of attached text files, only this much is read
MAX_LINKS = 50_000
MAX_LISTED_WORDS = 500_000  # after these, repeats are dropped
MAX_DISTINCT_WORDS = 2_000_000
MAX_WORDS = 20_000_000
PIECE_CHARACTERS = 1 << 17  # a long text is split into words a piece at a time

_FILTER_TAG = re.compile(
    (
        r"^(?:\s*(?:[\[{(*<]+[^\]})*>]{0,20}(?:spam|junk|phish|extern|suspic|virus|bulk)[^\]})*>]{0,20}[\]})*>]+:?"
        r"|\[ext\]|(?:spam|junk)\b[ \d.()?]*:))+"
    ),
    re.IGNORECASE,
)
_FILTER_REPORT = re.compile(r"^SPAM: .*\n", re.MULTILINE)
_MARKS = {"exclamation": "!", "exclamations": "!!", "dollars": "$$", "stars": "***", "percent": "%"}
_PRICE = re.compile(r"\$\d")
_PHONE_NUMBER = re.compile(r"-\d\d\d-\d\d\d\d")
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1b\x7f]")
_BINARY = re.compile(rb"[\x01-\x08\x10-\x1a]")
_WORD_END = re.compile(r"\s")
_FILE_TYPES = ("application/", "image/", "audio/", "video/", "font/", "model/")
_MARKED_UP = ("text/enriched", "text/richtext")
# What mail programs write in a preamble, for readers that know no MIME.
_NOTICE_WORDS = frozenset(
    "a all an and are be capable cryptographically does encapsulated encoded format formatted if in is it legible mail "
    "may message messages mime multi multipart not of openpgp or part parts portions program readable reader rfc "
    "signed since some text this understand unreadable without you your".split()
)


class Content(NamedTuple):
    mail: Mail
    subject: str
    sender: str  # the host of the From address
    visible: set[str]
    hidden: set[str]
    words: list[str]  # all of them, with repeats: the shown ones first
    links: list[Link]
    tags: set[str]
    cloaks: bool
    marks: set[str]  # punctuation that the words lose
    shown_words: list[str]  # in reading order, with repeats
    password_forms: list[Part]  # the HTML parts that ask for a password
    signs: set[str]  # of a message built to be misread, such as "ambiguous_mime"
    pdfs: list[PdfReading]  # of the attached PDFs


def read_content(message: bytes, *, training: bool = False) -> Content:
    """In training, a report that another filter wrapped around the message is set aside.

    At scan time it is not: a spammer could forge the wrapping to have their text skipped.
    """
    mail = parse_mail(message)
    if training and (wrapped := next((part for part in mail.messages if part.label.filtered), None)):
        mail = parse_mail(wrapped.content())
    evidence = _Evidence(training)
    evidence.read(mail)
    visible = set(evidence.shown_words)
    hidden = set(evidence.hidden_words)
    if evidence.extra_words:
        evidence.extra_words.difference_update(visible, hidden)
        hidden |= evidence.extra_words
    return Content(
        mail,
        _FILTER_TAG.sub("", mail.header("subject")),
        address_host(mail.headers.get("from", "")),
        visible,
        hidden - visible,
        evidence.shown_words + evidence.hidden_words + sorted(evidence.extra_words),
        evidence.links,
        evidence.tags,
        evidence.cloaks,
        evidence.marks,
        evidence.shown_words,
        evidence.password_forms,
        evidence.signs,
        evidence.pdfs,
    )


class _Evidence:
    """Gathers words, links and signs from each reading of each part.

    A further reading adds only what is new, so that it does not multiply the counts of words and links.
    """

    def __init__(self, training: bool) -> None:
        self.shown_words: list[str] = []
        self.hidden_words: list[str] = []
        self.extra_words: set[str] = set()
        self.links: list[Link] = []
        self.tags: set[str] = set()
        self.marks: set[str] = set()
        self.signs: set[str] = set()
        self.password_forms: list[Part] = []
        self.pdfs: list[PdfReading] = []
        self.cloaks = False
        self._training = training
        self._allowance = Allowance()
        self._attached_bytes = MAX_ATTACHED_BYTES
        self._extra_links: dict[str, Link] = {}
        self._n_words = 0
        self._n_links = 0
        self._n_distinct = 0

    def read(self, mail: Mail) -> None:
        pdfs = []
        for part in mail.parts if len(mail.parts) == 1 else sorted(mail.parts, key=lambda part: not part.shown):
            if _is_text(part):
                self._part(part)
            if not part.shows_text:
                pdfs += self._pdf_in(part)
        for aside in mail.asides:
            words = set(self._words(aside))
            self.extra_words |= words - _NOTICE_WORDS if "mime" in words else words
            self._add_links(links_in(aside), extra=True)
        for epilogue in mail.epilogues:
            self._extra(epilogue)
        if mail.has_long_field:
            self.signs.add("long_field")
            self._extra(header_text(mail.headers.get("subject", "")))
        if mail.ambiguous:
            self.signs.add("ambiguous_mime")
        if self._allowance.styles_exhausted:
            self.signs.add("too_complex")
        if pdfs:
            self._pdfs(pdfs)
        if self._extra_links:
            known = {link.host for link in self.links}
            self.links += [link for host, link in self._extra_links.items() if host not in known]

    def _part(self, part: Part) -> None:
        limit = None
        if (part.label.attached or part.filename) and not (part.is_page or part.shows_text):
            limit = self._attached_bytes
            self._attached_bytes = max(limit - part.size, 1 << 16)
        text, *others = part.texts(limit)
        self._allowance.spend_on_text(len(text) + sum(map(len, others)))
        if self._training and "SPAM: " in text:
            text = _FILTER_REPORT.sub("", text)
        if "\0" in text:
            if part.shows_text and "\0" in text.strip("\0\r\n "):
                self.signs.add("unexplained_bytes")
            others += [text.replace("\0", " ")] if part.is_page else [text.replace("\0", "")]
        if part.shows_text and "\ufffd" in text and not others and _is_noise(text):
            self.signs.add("unexplained_bytes")
        words = self._words(self._laid_out(part, text, part.extra))
        if part.extra:
            self.extra_words.update(words)
        elif not part.shows_text:
            self.hidden_words += words
        else:
            self.shown_words += self._agreed(part, words) if part.rivals else words
        for other in others:
            self._extra(self._laid_out(part, other, extra=True))
        if part.media_type in _MARKED_UP:
            self._extra(self._page(part, text, extra=True))

    def _agreed(self, part: Part, words: list[str]) -> list[str]:
        """The words that each rival reading shows too."""
        agreed = set(words)
        self.extra_words |= agreed
        for rival in part.rivals:
            text = rival.text() if _is_text(rival) else ""
            self._allowance.spend_on_text(len(text))
            agreed.intersection_update(self._words(self._laid_out(rival, text, extra=True)))
        return [word for word in words if word in agreed]

    def _laid_out(self, part: Part, text: str, extra: bool) -> str:
        """The text that every client shows of a part. Takes note of everything else in it."""
        if part.is_page and (part.shows_text or text.count("<") < self._allowance.tags // 2):
            text = self._page(part, text, extra)
        else:
            self._add_links(links_in(text), extra)
        self.marks.update(_marks_in(text))
        if RIGHT_TO_LEFT_OVERRIDE in text:
            as_stored = text.replace(RIGHT_TO_LEFT_OVERRIDE, "")
            stored_words = self._words(as_stored)
            if stored_words != self._words(text):
                self.signs.add("direction_override")
                self.extra_words.update(stored_words)
        return text

    def _page(self, part: Part, html: str, extra: bool) -> str:
        from stockade.kinds.mail.reading.html import read_html

        page = read_html(html, self._allowance)
        self.cloaks = self.cloaks or page.cloaks
        self.tags |= page.tags
        if page.asks_for_password and part not in self.password_forms[-1:]:
            self.password_forms.append(part)
        if extra:
            self._extra(page.hidden)
        else:
            self.hidden_words += self._words(page.hidden)
        for variant in page.variants:
            self._extra(variant)
        anchors = page.anchors[:MAX_LINKS]
        if any(is_script(address) for address, _ in anchors if not address.startswith("http")):
            self.tags.add("script")
        self._add_links(filter(None, (link_to(address, label, page.base) for address, label in anchors)), extra)
        self._add_links(links_in(page.unlinked), extra)  # clients make links of these too
        return page.visible

    def _extra(self, text: str) -> None:
        self.extra_words.update(self._words(text))

    def _add_links(self, links: Iterable[Link], extra: bool) -> None:
        if self._n_links >= MAX_LINKS:
            return
        new = list(islice(links, MAX_LINKS - self._n_links))
        self._n_links += len(new)
        if extra:
            self._extra_links.update((link.host, link) for link in new)
        else:
            self.links += new

    def _words(self, text: str) -> list[str]:
        """In order. Once a message has given very many, repeats are dropped, so that memory stays small."""
        if len(text) <= PIECE_CHARACTERS and self._n_words < MAX_LISTED_WORDS:
            words = word_list(text)
            self._n_words += len(words)
            return words
        words = []
        distinct: dict[str, None] = {}
        for piece in _pieces(text):
            own = word_list(piece)
            if self._n_words < MAX_LISTED_WORDS:
                words += own
            else:
                distinct.update(dict.fromkeys(own))
            self._n_words += len(own)
            if self._n_words > MAX_WORDS or len(distinct) > MAX_DISTINCT_WORDS - self._n_distinct:
                raise Unreadable(f"it is over the limit of {MAX_WORDS:,} words, or {MAX_DISTINCT_WORDS:,} different")
        self._n_distinct += len(distinct)
        return [*words, *distinct]

    def _pdf_in(self, part: Part) -> list[bytes]:
        """A file is decoded only if its label or its first bytes suggest a PDF."""
        claimed = "pdf" in part.media_type or part.filename.lower().endswith(".pdf")
        inline_text = part.media_type.startswith("text/") and not part.filename
        if not claimed and (inline_text or not has_pdf_header(part.decoded(2000).content)):
            return []
        self._allowance.spend_on_text(part.size // 4)
        content = part.content()
        return [content] if opens_as_pdf(content) else []

    def _pdfs(self, files: list[bytes]) -> None:
        self.pdfs = read_pdfs(list(dict.fromkeys(files)))
        self._add_links(filter(None, (link_to(address) for pdf in self.pdfs for address in pdf.links)), extra=True)


def _is_text(part: Part) -> bool:
    """A part of no known type, or one that says only that it holds bytes, is text if it begins like text."""
    if part.media_type.startswith("text/") or part.is_page or part.filename.lower().endswith(".txt"):
        return True
    if part.filename or (part.media_type.startswith(_FILE_TYPES) and part.media_type != "application/octet-stream"):
        return False
    return not _BINARY.search(part.decoded(1000).content)


def _is_noise(text: str) -> bool:
    """Whether what was sent as text is binary data. Text in the wrong charset has no control characters."""
    sample = text[:4096]
    return len(_CONTROLS.findall(sample)) > 2 + len(sample) / 25


def _pieces(text: str) -> Iterator[str]:
    """Each ends at a space, if there is one soon enough."""
    start = 0
    while start < len(text):
        end = start + PIECE_CHARACTERS
        if space := _WORD_END.search(text, end, end + PIECE_CHARACTERS):
            end = space.end()
        yield text[start:end]
        start = end


def _marks_in(text: str) -> list[str]:
    marks = [name for name, mark in _MARKS.items() if mark[0] in text and mark in text]
    if "$" in text and _PRICE.search(text):
        marks.append("price")
    if _PHONE_NUMBER.search(text):
        marks.append("phone_number")
    return marks
