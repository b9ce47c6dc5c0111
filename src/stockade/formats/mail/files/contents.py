"""Reading a message's archives, documents and images in bounded time and memory. A bad file is never an error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from stockade.formats.mail.files.types import FileType, file_type

if TYPE_CHECKING:
    from stockade.core.parallel.confined import Confined

MAX_MEMORY = 1 << 30
BASE_SECONDS = 3.0  # of processor time, for all the files of one message together
SECONDS_PER_MEGABYTE = 1.0
MAX_SECONDS = 8.0

# Where software and saved web pages keep their scripts and pages.
_CODE_FOLDER = re.compile(
    r"(?:^|[/\\])(?:src|source|libs?|bin|js|scripts|static|assets|templates|tests?|dist|build|vendor|node_modules"
    r"|apidocs|[^/\\]{0,255}_files)[/\\]"
)


class File(NamedTuple):
    name: str
    content: bytes


class Trait(StrEnum):
    """Something that is true of at least one attached file."""

    PROGRAM = auto()  # for Windows, by its bytes
    MACROS = auto()
    CLOSED = auto()  # under a password, or past a limit
    SCRIPTED_PAGE = auto()  # an SVG image with a script, or a page that only decodes or redirects


@dataclass
class FileContents:
    """What the files of one message hold, and those inside them."""

    listings: list[list[str]] = field(default_factory=list)  # the names in each archive
    traits: list[Trait] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # of documents
    addresses: list[str] = field(default_factory=list)  # of documents' links
    qr_texts: list[str] = field(default_factory=list)
    pages: list[tuple[str, str]] = field(default_factory=list)  # the name and the HTML of each one in an archive


def is_among_code(name: str) -> bool:
    """Whether an archive's member lies in such a folder. Only its own path counts, so no other file can hide it."""
    return _CODE_FOLDER.search(name[-1000:].lower()) is not None


def read_files(files: Sequence[File]) -> FileContents:
    """What was found before any limit was reached. The files share their time, so give all of a message's at once."""
    megabytes = sum(len(file.content) for file in files) / 1e6
    seconds = min(BASE_SECONDS + SECONDS_PER_MEGABYTE * megabytes, MAX_SECONDS)
    inputs = [piece for name, content in files for piece in (name.encode(errors="replace"), content)]
    answers = _unpacker()(inputs, seconds)
    contents = FileContents()
    for name, value in answers.values:
        getattr(contents, name).append(Trait(value) if name == "traits" else value)
    only_pictures = all(file_type(file.content) in (FileType.IMAGE, FileType.PDF) for file in files)
    if not answers.is_complete and not only_pictures:
        contents.traits.append(Trait.CLOSED)
    return contents


@cache
def _unpacker() -> "Confined":
    from stockade.core.parallel.confined import Confined

    return Confined("stockade.formats.mail.files.unpacking", "findings_in", MAX_MEMORY)
