"""Going through a message's files, and those inside them. Only the confined process imports this.

The process may be ended at any point, and the message is then judged by what was found until then. So the cheapest and
most telling work comes first: archives' names, their members, documents, and last images.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from stockade.formats.mail.files.archives import OpenArchive, open_archive
from stockade.formats.mail.files.contents import File, Trait, is_among_code
from stockade.formats.mail.files.documents import is_office_zip, qr_texts, read_document
from stockade.formats.mail.files.types import FileType, file_type
from stockade.formats.mail.mime.charsets import texts_of
from stockade.formats.mail.mime.message import parse_mail
from stockade.formats.mail.mime.parts import PAGE_ENDINGS
from stockade.formats.mail.mime.structure import SAVED_PAGE_ENDINGS

MAX_DEPTH = 3  # of archives inside one another; a .tar.gz is two
MAX_MEMBER_BYTES = 32 << 20
MAX_UNPACKED_BYTES = 128 << 20  # of one message
MAX_TEXT_CHARACTERS = 1 << 20  # of one document, and of one page in an archive
MAX_ADDRESSES = 10_000  # of one document
MAX_OTHER_MEMBERS = 10  # of one archive, that are opened beside its pages, documents and archives

_CONTAINERS = tuple(".zip .7z .tar .gz .tgz .xz .txz .bz2 .doc .docx .xls .xlsx .xlsb .ppt .pptx .rtf".split())
_IMAGES = tuple(".png .jpg .jpeg .gif .bmp .webp .tif .tiff".split())
_MACRO_STREAM = "_VBA_PROJECT".encode("utf-16-le")

Finding = tuple[str, object]  # a field of `FileContents`, and a value to add to it


def findings_in(inputs: list[bytes]) -> Iterator[Finding]:
    """What the confined process runs. The inputs are each file's name and then its content."""
    unpacker = _Unpacker()
    files = [File(name.decode(), content) for name, content in zip(inputs[::2], inputs[1::2], strict=True)]
    yield from unpacker.unpack(files)
    for content in sorted(unpacker.documents, key=len):
        with _passing_over_damage():
            text, addresses = read_document(content)
            yield "texts", text[:MAX_TEXT_CHARACTERS]
            yield from (("addresses", address) for address in list(dict.fromkeys(addresses))[:MAX_ADDRESSES])
    for content in sorted(unpacker.images, key=len):
        with _passing_over_damage():
            yield from (("qr_texts", text) for text in qr_texts(content))


@contextmanager
def _passing_over_damage() -> Iterator[None]:
    """The libraries raise errors of every sort at a damaged file, and Rust's panics are not even an `Exception`."""
    try:
        yield
    except GeneratorExit:
        raise
    except BaseException:
        pass


class _Unpacker:
    """Opens archives level by level, and keeps the documents and images that it comes across, each once."""

    def __init__(self) -> None:
        self.documents: dict[bytes, None] = {}
        self.images: dict[bytes, None] = {}
        self._room = MAX_UNPACKED_BYTES

    def unpack(self, files: list[File]) -> Iterator[Finding]:
        for depth in range(MAX_DEPTH + 1):
            archives = []
            for file in files:
                yield from self._sort(file)
                with _passing_over_damage():
                    if depth < MAX_DEPTH and (archive := open_archive(file)):
                        yield "listings", archive.names
                        archives.append(archive)
                        if is_office_zip(archive.names):
                            self.documents[file.content] = None
            files = []
            for archive in archives:
                yield from self._take_members(archive, files)

    def _sort(self, file: File) -> Iterator[Finding]:
        match file_type(file.content):
            case FileType.PROGRAM if b"PE\0\0" in file.content[:4096]:
                yield "traits", Trait.PROGRAM
            case FileType.COMPOUND:
                self.documents[file.content] = None
                if _MACRO_STREAM in file.content:
                    yield "traits", Trait.MACROS
            case FileType.RTF:
                self.documents[file.content] = None
            case FileType.IMAGE | FileType.PDF:
                self.images[file.content] = None

    def _take_members(self, archive: OpenArchive, files: list[File]) -> Iterator[Finding]:
        """Adds the members that are worth a look to `files`."""
        if archive.is_closed:
            yield "traits", Trait.CLOSED
            return
        for name in _worth_opening(archive.names):
            size = min(MAX_MEMBER_BYTES, self._room)
            with _passing_over_damage():
                content = archive.read(name, size) if size else b""
                self._room -= len(content)
                files.append(File(name, content))
                if len(content) == size:
                    yield "traits", Trait.CLOSED
                yield from (("pages", (name, page)) for page in _pages_in(name, content))


def _has_ending(name: str, endings: tuple[str, ...]) -> bool:
    """Windows ignores dots and spaces after it."""
    return name.lower().rstrip(". ").endswith(endings)


def _pages_in(name: str, content: bytes) -> list[str]:
    """The HTML that a browser would show for a member."""
    if _has_ending(name, SAVED_PAGE_ENDINGS):
        return [part.text()[:MAX_TEXT_CHARACTERS] for part in parse_mail(content).parts if part.is_page]
    return texts_of(content[:MAX_TEXT_CHARACTERS], (), is_html=True)[:1] if _has_ending(name, PAGE_ENDINGS) else []


def _worth_opening(names: list[str]) -> list[str]:
    """Every page, document and archive, so that no padding hides one; then a few others, for what their bytes are."""
    outside_code = [name for name in names if not is_among_code(name)]
    pages = [name for name in outside_code if _has_ending(name, PAGE_ENDINGS + SAVED_PAGE_ENDINGS)]
    containers = [name for name in names if _has_ending(name, _CONTAINERS)]
    others = [name for name in outside_code if not _has_ending(name, PAGE_ENDINGS + SAVED_PAGE_ENDINGS + _CONTAINERS)]
    others.sort(key=lambda name: not _has_ending(name, _IMAGES))
    return pages + containers + others[:MAX_OTHER_MEMBERS]
