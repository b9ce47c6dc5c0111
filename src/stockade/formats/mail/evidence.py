"""Gathering a message's words, links and signs from each reading of each part.

Text that any common client might show counts against a message, and only text that all would show may count for it.
The first is called hidden and the second shown. Adding to a body must not take evidence away, so nothing in one counts
only while it is the larger share, or among the first so many.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from stockade.formats.mail.body_words import BodyWords
from stockade.formats.mail.budget import WorkBudget
from stockade.formats.mail.doubts import Doubts
from stockade.formats.mail.links import Link, is_script, link_to, links_in, wrapped_in
from stockade.formats.mail.mime.message import Mail
from stockade.formats.mail.mime.parts import Part
from stockade.formats.text.lexicon import numbered
from stockade.formats.text.words import RIGHT_TO_LEFT_OVERRIDE, marks_in, other_spacings

if TYPE_CHECKING:
    from stockade.formats.mail.html.page import Page

# A reading that lacks more of a part's words than both of these takes their credit away. Lesser differences, such as
# two words that touch an image, are everyday ones.
FEW_WORDS = 8
SMALL_SHARE = 0.1
FEW_LETTERS = 30  # that one way of parting words gains over another
MAX_TARGET_CHARACTERS = 400  # of a wrapped address: its host and the start of its path

_FILTER_REPORT = re.compile(r"^SPAM: .*\n", re.MULTILINE)
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1b\x7f]")
_MARKED_UP = ("text/enriched", "text/richtext")
# What mail programs write in a preamble, for readers that know no MIME.
_NOTICE_WORDS = frozenset(
    b"a all an and are be capable cryptographically does encapsulated encoded format formatted if in is it legible "
    b"mail may message messages mime multi multipart not of openpgp or part parts portions program readable reader "
    b"rfc signed since some text this understand unreadable without you your".split()
)
_INLINE_IMAGE = re.compile(r"data:image/[\w.+-]{1,20};base64,([\w+/=\s]++)", re.ASCII)


class Evidence:
    """What has been found in one message so far. The words of each text are kept as `word_lines` gives them.

    A further reading adds only what is new, so that it does not multiply the counts of words and links.

    Attributes:
        budget: What the next text is charged to. Attached files are given one of their own.
        inline_images: The base64 of the images that are written into the HTML.
    """

    def __init__(self, training: bool) -> None:
        self.budget = WorkBudget()
        self.tags: set[str] = set()
        self.marks: set[str] = set()
        self.signs: set[str] = set()
        self.cloaks = False
        self.inline_images: list[str] = []
        self._training = training
        self._shown_words: list[bytes] = []
        self._hidden_words: list[bytes] = []
        self._further_readings: list[bytes] = []
        self._links: list[Link] = []
        self._further_links: dict[Link, None] = {}
        self._doubts = Doubts()

    def body_words(self) -> BodyWords:
        shown = b"\n".join(self._shown_words)
        return BodyWords(shown, b"\n".join(self._hidden_words), self._further_readings, self._doubts)

    def all_links(self) -> tuple[list[Link], int]:
        """The links, and how many of them count: of the further ones, only one for each new host, which come first."""
        if not self._further_links:
            return self._links, len(self._links)
        known = {link.host for link in self._links}
        counted = {link.host: link for link in self._further_links if link.host not in known}
        links = [*self._links, *counted.values()]
        listed = set(links)
        return links + [link for link in self._further_links if link not in listed], len(links)

    def add_body(self, mail: Mail) -> list[Part]:
        """Read the message's own text in all its forms. Returns the parts that are files, or may be."""
        attached = []
        for part in mail.parts if len(mail.parts) == 1 else sorted(mail.parts, key=lambda part: not part.shown):
            if part.is_file:
                attached.append(part)
                continue
            self.add_part(part, part.is_page)
            if part.filename:
                attached.append(part)
            if part.extra or part.damaged or part.rivals:
                self._doubts.has_rival_texts = True
        return attached

    def add_margins(self, mail: Mail) -> None:
        """Read what stands outside any part, and note the signs of the whole message."""
        for aside in mail.asides:
            words = self.budget.words(aside)
            if b"mime" in words.split():
                words = b"\n".join([word for word in words.split() if word not in _NOTICE_WORDS])
            self._further_readings.append(words)
            self.marks.update(marks_in(aside))
            self.add_links(links_in(aside), further=True)
        self._further_readings += map(self.budget.words, mail.epilogues)
        if mail.has_long_field:
            self.signs.add("long_field")
        if mail.ambiguous:
            self.signs.add("ambiguous_mime")
        if self.budget.layout_exhausted:
            self.signs.add("too_complex")

    def add_part(self, part: Part, as_page: bool, limit: int | None = None) -> list[tuple[str, "Page"]]:
        """Read a part that holds text, from at most `limit` encoded bytes. Returns each HTML text with its page."""
        pages: list[tuple[str, Page]] = []
        text, *others = self._texts(part, limit)
        shown, *variants = self._laid_out(part, text, as_page, part.extra, pages)
        for other in others:
            variants += self._laid_out(part, other, as_page, True, pages)
        if part.media_type in _MARKED_UP:
            variants += self._laid_out(part, text, True, True, pages)
        words = self.budget.words(shown)
        if variants:
            self.marks.update(*map(marks_in, variants))
            readings = [words, *map(self.budget.words, variants)]
            has_blanks = "unexplained_bytes" in self.signs or other_spacings(shown)
            if has_blanks and _differ_only_in_gaps(readings):
                words = _as_a_reader_takes_it(readings)
                self._further_readings += readings
            else:
                words = self._weighed(words, readings[1:], part)
            if not part.is_file:
                self._doubts.readings.append([words, *readings])
        for rival in part.rivals:  # each is also read in its own turn
            rivals_text = self._texts(rival, limit)[0] if rival.holds_text else ""
            rivals_words = self.budget.words(self._laid_out(rival, rivals_text, rival.is_page, True, [])[0])
            self._further_readings.append(words)
            words = _in_all(words, [rivals_words])
        if part.extra:
            self._further_readings.append(words)
        elif part.shows_text:
            self._shown_words.append(words)
        else:
            self._hidden_words.append(words)
        if (pages or others) and not part.is_file:
            self._doubts.pages += pages
            self._doubts.has_rival_texts |= bool(others)
        return pages

    def add_hidden_text(self, text: str, further: bool = False, most_words: int | None = None) -> None:
        """Text that only some readers see: all its marks and links, and up to `most_words` different words."""
        for spacing in (text, *other_spacings(text)):
            words = self.budget.words(spacing)
            if most_words is not None:
                words = _opening(words, most_words)
            (self._further_readings if further or spacing is not text else self._hidden_words).append(words)
            self.marks.update(marks_in(spacing))
            self.add_links(links_in(spacing), further=True)

    def add_page(self, html: str, further: bool) -> "Page":
        """Lay out HTML, and take note of everything in it but its visible text."""
        from stockade.formats.mail.html.page import read_html

        page = read_html(html, self.budget)
        self.cloaks = self.cloaks or page.cloaks
        self.tags |= page.tags
        if not page.hidden.isspace():
            self.add_hidden_text(page.hidden, further)
        if any(is_script(address) for address, _ in page.anchors if not address.startswith("http")):
            self.tags.add("script")
        self.add_links(filter(None, (link_to(address, label, page.base) for address, label in page.anchors)), further)
        self.add_links(links_in(page.unlinked), further)  # clients make links of these too
        if "img" in page.tags:
            self.inline_images += _INLINE_IMAGE.findall(html)
        return page

    def add_links(self, links: Iterable[Link], further: bool) -> None:
        """Each brings with it the addresses that it wraps."""
        spend = self.budget.spend_on_link
        for link in links:
            spend(link.url)
            if further:
                self._further_links[link] = None
            else:
                self._links.append(link)
            for address in wrapped_in(link.url):
                spend(address)
                if target := link_to(address[:MAX_TARGET_CHARACTERS]):
                    self._further_links[target] = None

    def _weighed(self, words: bytes, variants: list[bytes], part: Part) -> bytes:
        """What is left of the likeliest reading's words beside the others: all, those in common, or none."""
        n_distinct, n_lacking = _n_distinct_and_lacking(words, variants) if part.shows_text else (0, 0)
        if n_lacking <= max(FEW_WORDS, n_distinct * SMALL_SHARE):
            self._further_readings += variants
            return words
        # One of them is a misreading. A model may look only at the first words, so the most like text goes first.
        self._further_readings += sorted([words, *variants], key=_n_plain_words, reverse=True)
        return _in_all(words, variants) if 2 * n_lacking < n_distinct else b""

    def _texts(self, part: Part, limit: int | None) -> list[str]:
        """A part's text as most clients decode it, and then as others might."""
        texts = part.texts(limit)
        self.budget.spend_on_text(sum(map(len, texts)))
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

    def _laid_out(
        self, part: Part, text: str, as_page: bool, further: bool, pages: list[tuple[str, "Page"]]
    ) -> list[str]:
        """What most clients show of a text, and then what others might. Takes note of everything else in it."""
        if as_page:
            page = self.add_page(text, further)
            pages.append((text, page))
            texts = [page.visible, *page.variants]
        else:
            texts = [text]
            self.add_links(links_in(text), further)
        shown = texts[0]
        self.marks.update(marks_in(shown))
        if shown.isascii():
            return texts
        others = other_spacings(shown)
        for spacing in others:
            self.budget.spend_on_text(len(spacing))
            self.add_links(links_in(spacing), further=True)
        if RIGHT_TO_LEFT_OVERRIDE in shown:
            as_stored = shown.replace(RIGHT_TO_LEFT_OVERRIDE, "")
            if self.budget.words(as_stored).split() != self.budget.words(shown).split():
                self.signs.add("direction_override")
                others.append(as_stored)
        self._doubts.has_rival_texts |= bool(others) and not part.is_file
        return texts + others


def _opening(words: bytes, n_distinct: int) -> bytes:
    """The words that come before there are more than so many different ones."""
    listed = words.split()
    distinct = list(dict.fromkeys(listed))
    return words if len(distinct) <= n_distinct else b"\n".join(listed[: listed.index(distinct[n_distinct])])


def _differ_only_in_gaps(readings: list[bytes]) -> bool:
    return len({reading.replace(b"\n", b"") for reading in readings}) == 1


def _as_a_reader_takes_it(readings: list[bytes]) -> bytes:
    """The first of readings that show the same letters, unless another is clearly more like words."""
    best = max(readings, key=_likeness_to_words)
    return best if _likeness_to_words(best) > _likeness_to_words(readings[0]) + FEW_LETTERS else readings[0]


def _likeness_to_words(words: bytes) -> int:
    """How much of a reading is like words, in letters: neither fragments nor run together.

    Repeats count three times. Gaps in the wrong places can give pieces of the right length, but those seldom recur.
    """
    counts = Counter(word for word in words.split() if 2 < len(word) < 16)
    return sum(len(word) * (1 + 3 * (count - 1)) for word, count in counts.items())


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
    """The words that every other reading has too."""
    common = set(words.split()).intersection(*map(bytes.split, others))
    return b"\n".join([word for word in words.split() if word in common])


def _is_noise(text: str) -> bool:
    """Whether what was sent as text is binary data. Text in the wrong charset has no control characters."""
    sample = text[:4096]
    return len(_CONTROLS.findall(sample)) > 2 + len(sample) / 25
