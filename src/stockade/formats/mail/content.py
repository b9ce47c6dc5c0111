"""What a message says and links to, which every mail recipe starts from.

Text that any common client might show counts against a message, and only text that all would show may count for it.
The first is `hidden` and the second `visible`.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stockade.core.bulk import MESSAGES
from stockade.formats.mail.body_words import BodyWords
from stockade.formats.mail.links import Link, address_host, is_script, link_to, links_in
from stockade.formats.mail.mime.headers import header_text
from stockade.formats.mail.mime.message import Mail, parse_mail
from stockade.formats.mail.mime.parts import Part
from stockade.formats.mail.tally import WordCounter
from stockade.formats.mail.work_budget import WorkBudget
from stockade.formats.sniffing import has_pdf_header, opens_as_pdf
from stockade.formats.text.lexicon import numbered
from stockade.formats.text.words import RIGHT_TO_LEFT_OVERRIDE

if TYPE_CHECKING:
    from stockade.formats.pdf.structure import PdfReading

MAX_ATTACHED_BYTES = 8 << 20  # of attached text files, only this much is read
MIN_ATTACHED_BYTES = 1 << 16  # and this much of each later one
MAX_LINKS = 50_000
# A reading that lacks more of a part's words than both of these takes their credit away. Lesser differences, such as
# two words that touch an image, are everyday ones.
FEW_WORDS = 8
SMALL_SHARE = 0.1

_FILTER_TAG = re.compile(
    (
        r"(?:\s*(?:[\[{(*<]+[^\]})*>]{0,20}(?:spam|junk|phish|extern|suspic|virus|bulk)[^\]})*>]{0,20}[\]})*>]+:?"
        r"|\[ext\]|(?:spam|junk)\b[ \d.()?]*:))+"
    ),
    re.IGNORECASE,
)
_FILTER_REPORT = re.compile(r"^SPAM: .*\n", re.MULTILINE)
_MONEY = (("dollars", re.compile(r"\$\$")), ("price", re.compile(r"\$\d")))
_UNSEEN = r"[^\x00-\x7f]?"  # such as a zero-width space between digits
_PHONE_NUMBER = re.compile(rf"-[0-9]{_UNSEEN}(?:[0-9]{_UNSEEN}){{2}}-(?:[0-9]{_UNSEEN}){{4}}")
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1b\x7f]")
_BINARY = re.compile(rb"[\x01-\x08\x10-\x1a]")
_FILE_TYPES = ("application/", "image/", "audio/", "video/", "font/", "model/")
_MARKED_UP = ("text/enriched", "text/richtext")
# What mail programs write in a preamble, for readers that know no MIME.
_NOTICE_WORDS = frozenset(
    b"a all an and are be capable cryptographically does encapsulated encoded format formatted if in is it legible "
    b"mail may message messages mime multi multipart not of openpgp or part parts portions program readable reader "
    b"rfc signed since some text this understand unreadable without you your".split()
)


class Content(NamedTuple):
    mail: Mail
    tagged_subject: str
    subject: str  # without another filter's tag
    author: str  # the From field
    sender: str  # the host of its address
    body: BodyWords
    links: list[Link]
    tags: set[str]
    cloaks: bool
    marks: set[str]  # punctuation that the words lose
    password_forms: list[Part]  # the HTML parts that ask for a password
    signs: set[str]  # of a message built to be misread, such as "ambiguous_mime"
    pdfs: "list[PdfReading]"  # of the attached PDFs

    @property
    def wording(self) -> BodyWords:
        return self.body

    @property
    def visible(self) -> set[str]:
        return self.body.visible

    @property
    def hidden(self) -> set[str]:
        return self.body.hidden

    @property
    def words(self) -> list[str]:
        """All of them, with repeats: the shown ones first."""
        return self.body.in_order()


_already_read: ContextVar[dict[int, tuple[bytes, Content]] | None] = ContextVar("already_read", default=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """Within the block, a message that a model and the users' reports both look at is read only once."""
    token = _already_read.set({})
    try:
        yield
    finally:
        _already_read.reset(token)


def read_content(message: bytes, *, training: bool = False) -> Content:
    """In training, a report that another filter wrapped around the message is set aside.

    At scan time it is not: a spammer could forge the wrapping to have their text skipped.
    """
    known = _already_read.get()
    if known is None or training:
        return _read_content(message, training)
    if id(message) not in known:
        known[id(message)] = message, _read_content(message, training)  # keeping the bytes keeps the id theirs
    return known[id(message)][1]


def _read_content(message: bytes, training: bool) -> Content:
    MESSAGES.add(1)
    mail = parse_mail(message)
    if training and (wrapped := next((part for part in mail.messages if part.label.filtered), None)):
        mail = parse_mail(wrapped.content())
    evidence = _Evidence(training)
    evidence.read(mail)
    subject = mail.header("subject")
    tag = _FILTER_TAG.match(subject)
    return Content(
        mail,
        subject,
        subject[tag.end() :] if tag else subject,
        mail.header("from"),
        address_host(mail.headers.get("from", "")),
        BodyWords(b"\n".join(evidence.shown_words), b"\n".join(evidence.hidden_words), evidence.extra_readings),
        evidence.links,
        evidence.tags,
        evidence.cloaks,
        evidence.marks,
        evidence.password_forms,
        evidence.signs,
        evidence.pdfs,
    )


class _Evidence:
    """Gathers words, links and signs from each reading of each part.

    A further reading adds only what is new, so that it does not multiply the counts of words and links.
    The words of each text are kept as `word_lines` gives them.
    """

    def __init__(self, training: bool) -> None:
        self.shown_words: list[bytes] = []
        self.hidden_words: list[bytes] = []
        self.extra_readings: list[bytes] = []
        self.links: list[Link] = []
        self.tags: set[str] = set()
        self.marks: set[str] = set()
        self.signs: set[str] = set()
        self.password_forms: list[Part] = []
        self.pdfs: list[PdfReading] = []
        self.cloaks = False
        self._training = training
        self._allowance = WorkBudget()
        self._attached_bytes = MAX_ATTACHED_BYTES
        self._extra_links: dict[str, Link] = {}
        self._words = WordCounter().words
        self._n_links = 0

    def read(self, mail: Mail) -> None:
        pdfs = []
        for part in mail.parts if len(mail.parts) == 1 else sorted(mail.parts, key=lambda part: not part.shown):
            if _is_text(part):
                self._part(part)
            if not part.shows_text:
                pdfs += self._pdf_in(part)
        for aside in mail.asides:
            words = self._words(aside)
            if b"mime" in words.split():
                words = b"\n".join([word for word in words.split() if word not in _NOTICE_WORDS])
            self.extra_readings.append(words)
            self.marks.update(_marks_in(aside))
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
        text, *others = self._texts(part)
        shown, *variants = self._laid_out(part, text, part.extra)
        for other in others:
            variants += self._laid_out(part, other, extra=True)
        if part.media_type in _MARKED_UP:
            variants += self._page(part, text, extra=True)
        words = self._words(shown)
        if variants:
            self.marks.update(*map(_marks_in, variants))
            words = self._weighed(words, [self._words(variant) for variant in variants], part.shows_text)
        for rival in part.rivals:
            rivals_text = self._texts(rival)[0] if _is_text(rival) else ""
            words = self._agreed(words, self._words(self._laid_out(rival, rivals_text, extra=True)[0]))
        if part.extra:
            self.extra_readings.append(words)
        elif part.shows_text:
            self.shown_words.append(words)
        else:
            self.hidden_words.append(words)

    def _weighed(self, words: bytes, variants: list[bytes], credited: bool) -> bytes:
        """What is left of the likeliest reading's words beside the others: all, those in common, or none."""
        n_distinct, n_lacking = _n_distinct_and_lacking(words, variants) if credited else (0, 0)
        if n_lacking <= max(FEW_WORDS, n_distinct * SMALL_SHARE):
            self.extra_readings += variants
            return words
        # One of them is a misreading. A model may look only at the first words, so the most like text goes first.
        self.extra_readings += sorted([words, *variants], key=_n_plain_words, reverse=True)
        return _in_all(words, variants) if 2 * n_lacking < n_distinct else b""

    def _agreed(self, words: bytes, others: bytes) -> bytes:
        """The words that another reading shows too. The rest can only count against the message."""
        self.extra_readings.append(words)
        return _in_all(words, [others])

    def _texts(self, part: Part) -> list[str]:
        """A part's text as most clients decode it, and then as others might."""
        limit = None
        if (part.label.attached or part.filename) and not (part.is_page or part.shows_text):
            limit = self._attached_bytes
            self._attached_bytes = max(limit - part.size, MIN_ATTACHED_BYTES)
        texts = part.texts(limit)
        self._allowance.spend_on_text(sum(map(len, texts)))
        text = texts[0]
        if self._training and "SPAM: " in text:
            text = texts[0] = _FILTER_REPORT.sub("", text)
        if "\0" in text:  # a client drops a NUL, or shows a blank for it
            texts[:1] = text.replace("\0", ""), text.replace("\0", " ")
            if part.shows_text and "\0" in text.strip("\0\r\n "):
                self.signs.add("unexplained_bytes")
        if "\ufffd" in text and part.shows_text and all(map(_is_noise, texts)):
            self.signs.add("unexplained_bytes")
        return texts

    def _laid_out(self, part: Part, text: str, extra: bool) -> list[str]:
        """What most clients show of a text, and then what others might. Takes note of everything else in it."""
        if part.is_page and (part.shows_text or text.count("<") < self._allowance.tags // 2):
            texts = self._page(part, text, extra)
        else:
            texts = [text]
            self._add_links(links_in(text), extra)
        shown = texts[0]
        self.marks.update(_marks_in(shown))
        if RIGHT_TO_LEFT_OVERRIDE in shown:
            as_stored = shown.replace(RIGHT_TO_LEFT_OVERRIDE, "")
            if self._words(as_stored).split() != self._words(shown).split():
                self.signs.add("direction_override")
                texts.append(as_stored)
        return texts

    def _page(self, part: Part, html: str, extra: bool) -> list[str]:
        from stockade.formats.mail.html.page import read_html

        page = read_html(html, self._allowance)
        self.cloaks = self.cloaks or page.cloaks
        self.tags |= page.tags
        if page.asks_for_password and part not in self.password_forms[-1:]:
            self.password_forms.append(part)
        if extra:
            self._extra(page.hidden)
        else:
            self.hidden_words.append(self._words(page.hidden))
        anchors = page.anchors[:MAX_LINKS]
        if any(is_script(address) for address, _ in anchors if not address.startswith("http")):
            self.tags.add("script")
        self._add_links(filter(None, (link_to(address, label, page.base) for address, label in anchors)), extra)
        self._add_links(links_in(page.unlinked), extra)  # clients make links of these too
        if len(page.hidden.strip()) > len(page.visible):  # what only some would see is then the message
            self.marks.update(_marks_in(page.hidden))
            self._add_links(links_in(page.hidden), extra=True)
        return [page.visible, *page.variants]

    def _extra(self, text: str) -> None:
        self.extra_readings.append(self._words(text))

    def _add_links(self, links: Iterable[Link], extra: bool) -> None:
        new = list(islice(links, MAX_LINKS - self._n_links))
        self._n_links += len(new)
        if extra:
            self._extra_links.update((link.host, link) for link in new)
        else:
            self.links += new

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
        from stockade.formats.pdf.structure import read_pdfs

        self.pdfs = read_pdfs(list(dict.fromkeys(files)))
        self._add_links(filter(None, (link_to(address) for pdf in self.pdfs for address in pdf.links)), extra=True)


def _n_plain_words(words: bytes) -> int:
    return sum(len(word) > 3 and word.isalpha() for word in set(words.split()))


def _n_distinct_and_lacking(words: bytes, others: list[bytes]) -> tuple[int, int]:
    """How many distinct words there are, and how many of those some other reading lacks."""
    numbering = numbered([words, *others])
    n_distinct = numbering.n_distinct[0]
    is_common = np.ones(n_distinct, bool)
    for start, end in pairwise(numbering.n_lines):
        is_common &= np.bincount(numbering.numbers[start:end], minlength=n_distinct)[:n_distinct] > 0
    return n_distinct, n_distinct - int(np.count_nonzero(is_common))


def _in_all(words: bytes, others: list[bytes]) -> bytes:
    """Without the words that some other reading lacks."""
    common = set(words.split()).intersection(*map(bytes.split, others))
    return b"\n".join([word for word in words.split() if word in common])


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


def _marks_in(text: str) -> list[str]:
    """A search for one character is many times faster than for more, so it comes first."""
    marks: list[str] = []
    if "!" in text:
        marks += ("exclamation", "exclamations") if "!!" in text else ("exclamation",)
    if "$" in text:
        marks += [name for name, pattern in _MONEY if pattern.search(text)]
    if "*" in text and "***" in text:
        marks.append("stars")
    if "%" in text:
        marks.append("percent")
    if _PHONE_NUMBER.search(text):
        marks.append("phone_number")
    return marks
