"""Opening a path, or standard input, as decompressed bytes."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike

STANDARD_INPUT = "-"


class _Replayed(io.RawIOBase):
    """A stream with the bytes that were already taken from it put back in front."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        memory = memoryview(buffer).cast("B")
        count = self._head.readinto(memory)
        return count + self._rest.readinto(memory[count:])  # type: ignore[attr-defined]


def with_head(file: Any, size: int) -> tuple[bytes, BinaryIO]:
    """A stream's first bytes, and a stream that still starts with them."""
    head = file.read(size)
    if isinstance(getattr(file, "raw", None), io.FileIO) and file.seekable():
        file.seek(-len(head), io.SEEK_CUR)
        return head, file
    return head, io.BufferedReader(_Replayed(head, file))


def _open_with_arrow(codec: str, file: BinaryIO) -> io.BufferedIOBase:
    import pyarrow

    return io.BufferedReader(pyarrow.CompressedInputStream(file, codec))


# Each format's first bytes. Parallel zstd starts with a frame that is to be skipped.
_OPENERS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    rb"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    rb"BZh[1-9](1AY&|\x17rE8)": bz2.BZ2File,
    rb"\xfd7zXZ": lzma.LZMAFile,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(_open_with_arrow, "zstd"),
    rb"\x04\x22\x4d\x18": partial(_open_with_arrow, "lz4"),
}


@contextmanager
def open_bytes(path: PathLike) -> Iterator[io.BufferedReader]:
    """Compression is recognised by content, so it works on a pipe and under any file name."""
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if str(path) == STANDARD_INPUT else stack.enter_context(Path(path).open("rb"))
        head = file.peek(8)
        opener = next((opener for start, opener in _OPENERS.items() if re.match(start, head)), None)
        if opener is None:
            yield file
            return
        try:
            file = stack.enter_context(opener(file))
            yield file
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno is not None:  # the system's fault, not the file's
                raise
            raise StockadeError(f"{path} is damaged or cut short; copy or compress it again.") from None


def peek(path: PathLike) -> bytes:
    """The first bytes, without using them up. A named pipe cannot be opened twice, so it gives none."""
    if str(path) == STANDARD_INPUT:
        return sys.stdin.buffer.peek(4096)  # type: ignore[union-attr]
    if not Path(path).is_file():
        return b""
    with open_bytes(path) as file:
        return file.read(4096)
