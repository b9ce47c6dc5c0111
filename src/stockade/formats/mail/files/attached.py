"""Reading a message's attached files: their words and links go to its evidence, and the rest into `FileFacts`.

The files have a budget of their own, so a padded body cannot leave one unread, and no file makes a message unreadable.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from stockade.core.errors import Unreadable
from stockade.formats.mail.budget import WorkBudget
from stockade.formats.mail.evidence import Evidence
from stockade.formats.mail.files.contents import MAX_SECONDS, File, FileContents, Trait, read_files
from stockade.formats.mail.files.types import FileType, file_type
from stockade.formats.mail.links import link_to, links_in
from stockade.formats.mail.mime.parts import Part
from stockade.formats.mail.mime.transfer import decode_base64
from stockade.formats.sniffing import has_pdf_header, opens_as_pdf

if TYPE_CHECKING:
    from stockade.formats.mail.html.page import Page
    from stockade.formats.pdf.structure import PdfReading

MAX_TEXT_BYTES = 8 << 20  # of attached text files, only this much is read
MIN_TEXT_BYTES = 1 << 16  # and this much of each later one
# Hidden words only ever count against a message, so all those of a long, innocent document would add up to spam.
MAX_DOCUMENT_WORDS = 300  # different ones, shared among a message's documents and unpacked pages
MAX_ENCODINGS = 3  # of a page inside another's script
PEEKED_BYTES = 2000  # as encoded


class FileFacts(NamedTuple):
    """What a message's files are, beside what they say."""

    listings: Sequence[list[str]] = ()  # the names in each archive
    traits: frozenset[Trait] = frozenset()
    form_hosts: frozenset[str] = frozenset()  # where pages that ask for a password post it; "" for no web address
    pdfs: "Sequence[PdfReading]" = ()


NO_FILES = FileFacts()


def read_attached(parts: list[Part], evidence: Evidence) -> FileFacts:
    body_budget = evidence.budget
    evidence.budget = WorkBudget()
    facts = _FileReader(evidence).read(parts)
    if evidence.budget.layout_exhausted:
        evidence.signs.add("too_complex")
    evidence.budget = body_budget
    return facts


class _FileReader:
    """Reads text and pages itself, and hands the other files to confined processes."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._text_bytes = MAX_TEXT_BYTES
        self._files: dict[File, None] = {}  # several readings of a part may agree
        self._pdfs: dict[bytes, None] = {}
        self._page_texts: list[str] = []  # of pages that were unpacked
        self._traits: set[Trait] = set()
        self._form_hosts: set[str] = set()

    def read(self, parts: list[Part]) -> FileFacts:
        for part in parts:
            with self._within_budget():
                self._part(part)
        for letters in self._evidence.inline_images:
            self._files[File("", decode_base64(letters.encode()).content)] = None
        contents = read_files(list(self._files)) if self._files else FileContents()
        with self._within_budget():
            self._contents(contents)
        pdfs = self._read_pdfs() if self._pdfs else []
        traits = frozenset(self._traits.union(contents.traits))
        return FileFacts(contents.listings, traits, frozenset(self._form_hosts), pdfs)

    @contextmanager
    def _within_budget(self) -> Iterator[None]:
        try:
            yield
        except Unreadable:
            self._evidence.signs.add("too_complex")

    def _part(self, part: Part) -> None:
        """A file is decoded whole only if there is a reader for what its label or its first bytes say it is."""
        head = part.decoded(PEEKED_BYTES).content
        found_type = file_type(head)
        may_be_pdf = "pdf" in part.media_type or part.filename.lower().endswith(".pdf") or has_pdf_header(head)
        if found_type or may_be_pdf:
            self._evidence.budget.spend_on_text(part.size // 4)
            content = part.content()
            if found_type and (found_type is not FileType.PDF or b"/Image" in content):
                self._files[File(part.filename, content)] = None
            if may_be_pdf and opens_as_pdf(content):
                self._pdfs[content] = None
        is_rtf = found_type is FileType.RTF and (part.is_for_word_processor or part.media_type == "text/rtf")
        if part.is_file and not is_rtf and part.holds_text:
            self._text(part, part.is_page or (part.is_for_word_processor and head.lstrip().startswith(b"<")))

    def _text(self, part: Part, is_page: bool) -> None:
        """A page with very many tags is read as plain text, which leaves a budget for the files after it."""
        if is_page and part.content().count(b"<") < self._evidence.budget.tags // 2:
            is_image = part.media_type == "image/svg+xml" or _is_svg(part.filename)
            for html, page in self._evidence.add_part(part, as_page=True):
                self._inspect(html, page, is_image)
            return
        limit = self._text_bytes
        self._text_bytes = max(limit - part.size, MIN_TEXT_BYTES)
        self._evidence.add_part(part, as_page=False, limit=limit)

    def _contents(self, contents: FileContents) -> None:
        for text in contents.qr_texts:
            if link := next(links_in(text), None) or link_to(text):
                self._evidence.marks.add("qr_code")
                self._evidence.add_links([link], further=True)
        for name, html in contents.pages:
            self._page(html, _is_svg(name))
        self._add_addresses(contents.addresses)
        texts = [text for text in dict.fromkeys([*contents.texts, *self._page_texts]) if text.strip()]
        for text in texts:
            self._evidence.add_hidden_text(text, most_words=MAX_DOCUMENT_WORDS // len(texts))

    def _read_pdfs(self) -> "list[PdfReading]":
        from stockade.formats.pdf.structure import read_pdfs

        pdfs = read_pdfs(list(self._pdfs), MAX_SECONDS)
        with self._within_budget():
            self._add_addresses(address for pdf in pdfs for address in pdf.links)
        return pdfs

    def _add_addresses(self, addresses: Iterable[str]) -> None:
        self._evidence.add_links(filter(None, map(link_to, addresses)), further=True)

    def _page(self, html: str, is_image: bool, n_encodings: int = 0) -> None:
        """A page that was inside an archive or a script."""
        self._evidence.budget.spend_on_text(len(html))
        page = self._evidence.add_page(html, further=True)
        self._page_texts.append(page.visible)
        self._inspect(html, page, is_image, n_encodings)

    def _inspect(self, html: str, page: "Page", is_image: bool, n_encodings: int = 0) -> None:
        """Note what a page would do once it is opened."""
        from stockade.formats.mail.html.scripts import encoded_pages, has_script, only_decodes_or_redirects

        if page.asks_for_password:
            links = [link_to(address, base=page.base) for address in page.form_targets or [""]]
            self._form_hosts.update(link.host if link else "" for link in links)
        if is_image and has_script(html):
            self._traits.add(Trait.SCRIPTED_PAGE)
        elif not is_image and only_decodes_or_redirects(html, page):
            self._traits.add(Trait.SCRIPTED_PAGE)
            self._evidence.add_links(links_in(html), further=True)
        if n_encodings < MAX_ENCODINGS:
            for inner in encoded_pages(html):
                self._page(inner, False, n_encodings + 1)


def _is_svg(name: str) -> bool:
    return name.lower().rstrip(". ").endswith(".svg")
