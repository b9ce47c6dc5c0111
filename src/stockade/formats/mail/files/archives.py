"""Listing and unpacking zip, 7z, tar, gzip, bzip2 and xz, in memory. Only the confined process imports this."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from stockade.formats.mail.files.contents import File
from stockade.formats.mail.files.types import FileType, file_type

MAX_MEMBERS = 10_000

_GZIP_NAME = re.compile(rb"\x1f\x8b\x08[\x08-\x0b\x18-\x1b].{6}([^\0]{1,300})\0", re.DOTALL)


class OpenArchive(NamedTuple):
    """An archive's members. `read` takes a name and a size, and gives at most that many of the member's bytes."""

    names: list[str]  # of its files, without its folders
    read: Callable[[str, int], bytes]
    is_closed: bool = False  # under a password, or with too many members


def open_archive(file: File) -> OpenArchive | None:
    """None if the file is no archive. A damaged one raises whatever its library does."""
    match file_type(file.content):
        case FileType.ZIP:
            return _zip(file.content)
        case FileType.SEVEN_ZIP:
            return _seven_zip(file.content)
        case FileType.TAR:
            return _tar(file.content)
        case FileType.GZIP:
            return _stream(file, gzip.open)
        case FileType.BZIP2:
            return _stream(file, bz2.open)
        case FileType.XZ:
            return _stream(file, lzma.open)
    return None


def _zip(content: bytes) -> OpenArchive:
    """Names are readable even under a password."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    is_closed = len(members) > MAX_MEMBERS or any(member.flag_bits & 1 for member in members)
    names = [member.filename for member in members[:MAX_MEMBERS]]
    return OpenArchive(names, lambda name, size: archive.open(name).read(size), is_closed)


def _seven_zip(content: bytes) -> OpenArchive:
    import py7zr

    try:
        archive = py7zr.SevenZipFile(io.BytesIO(content))
    except py7zr.PasswordRequired:  # its names are encrypted too
        return OpenArchive([], lambda name, size: b"", is_closed=True)

    def read(name: str, size: int) -> bytes:
        buffers = py7zr.io.BytesIOFactory(size)
        archive.reset()
        archive.extract(targets=[name], factory=buffers)
        (buffer,) = buffers.products.values()
        buffer.seek(0)
        return buffer.read(size)

    names = [member.filename for member in archive.list() if not member.is_directory]
    return OpenArchive(names[:MAX_MEMBERS], read, len(names) > MAX_MEMBERS or archive.needs_password())


def _tar(content: bytes) -> OpenArchive:
    """One that was cut short gives the members before the cut."""
    members: dict[str, tarfile.TarInfo] = {}

    def read(name: str, size: int) -> bytes:
        start = members[name].offset_data
        return content[start : start + min(size, members[name].size)]

    with suppress(tarfile.ReadError), tarfile.open(fileobj=io.BytesIO(content), mode="r:", errors="replace") as archive:
        for member in archive:
            if len(members) == MAX_MEMBERS:
                return OpenArchive(list(members), read, is_closed=True)
            if member.isfile():
                members[member.name] = member
    return OpenArchive(list(members), read)


def _stream(file: File, opener: Callable[[io.BytesIO], io.BufferedIOBase]) -> OpenArchive:
    """One compressed file. Its name is the one that gzip stored, or the outer one without its ending."""
    stem, _, ending = file.name.rpartition(".")
    name = f"{stem}.svg" if ending.lower() == "svgz" else stem
    if stored := _GZIP_NAME.match(file.content):
        name = stored[1].decode("latin-1")

    def read(_: str, size: int) -> bytes:
        """Programs unpack what comes before any damage, such as bytes after the end."""
        content = bytearray()
        with suppress(OSError, EOFError, zlib.error, lzma.LZMAError), opener(io.BytesIO(file.content)) as stream:
            while len(content) < size and (piece := stream.read1(min(size - len(content), 1 << 20))):
                content += piece
        return bytes(content)

    return OpenArchive([name], read)
