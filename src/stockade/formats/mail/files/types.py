"""Telling what an attached file is: from its first bytes, since a sender chooses its name and its stated type."""

import re
from enum import Enum, auto


class FileType(Enum):
    PROGRAM = auto()
    ZIP = auto()  # today's Office files too
    COMPOUND = auto()  # older Office files
    SEVEN_ZIP = auto()
    TAR = auto()
    GZIP = auto()
    BZIP2 = auto()
    XZ = auto()
    RTF = auto()
    IMAGE = auto()
    PDF = auto()


_FIRST_BYTES = {
    FileType.TAR: rb".{257}ustar",  # it starts with a member's name, which may look like any of the others
    FileType.PROGRAM: rb"MZ",
    FileType.ZIP: rb"PK",
    FileType.COMPOUND: rb"\xd0\xcf\x11\xe0",
    FileType.SEVEN_ZIP: rb"7z\xbc\xaf\x27\x1c",
    FileType.GZIP: rb"\x1f\x8b",
    FileType.BZIP2: rb"BZh[1-9]1AY&",
    FileType.XZ: rb"\xfd7zXZ",
    FileType.RTF: rb"\{\\rt",  # Word asks for no more of `{\rtf1`
    FileType.PDF: rb"%PDF-",
    FileType.IMAGE: rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II\*\0|MM\0\*",
}
_TYPE = re.compile(b"|".join(b"(?P<%s>%s)" % (type.name.encode(), start) for type, start in _FIRST_BYTES.items()), re.S)


def file_type(content: bytes) -> FileType | None:
    """None for a file that there is no reader for."""
    found = _TYPE.match(content)
    return FileType[found.lastgroup] if found and found.lastgroup else None
