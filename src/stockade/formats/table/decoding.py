"""A text file as blocks of whole lines in UTF-8."""

import codecs
import json
from collections.abc import Iterator
from typing import BinaryIO

from stockade.core.errors import StockadeError

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 32 << 20

_WINDOWS_1252 = "stockade.windows-1252"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Byte by byte, so that one stray byte cannot change how any other cell reads."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS_1252, _as_windows_1252)


def decoded_head(head: bytes) -> str:
    return head.decode(json.detect_encoding(head), "replace")


def line_blocks(file: BinaryIO, source: str) -> Iterator[bytes]:
    """Every block ends with a line break. The byte-order marks of files that were joined are dropped."""
    unfinished = b""
    for chunk in utf8_chunks(file):
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
        if end:
            yield unfinished + memoryview(chunk)[:end]
            unfinished = b""
        unfinished += chunk[end:]
        require_short_row(unfinished, source)
    if unfinished:
        yield unfinished + b"\n"


def require_short_row(row: bytes, source: str) -> None:
    if len(row) > MAX_ROW_BYTES:
        start = row[:40].decode(errors="replace")
        raise StockadeError(
            f"{source} has a row of over {MAX_ROW_BYTES >> 20} MB, from {start!r}; shorten or remove it."
        )


def utf8_chunks(file: BinaryIO) -> Iterator[bytes]:
    chunk = file.read(BLOCK_BYTES)
    encoding = json.detect_encoding(chunk).removesuffix("-sig")
    is_utf8 = encoding == "utf-8"
    decoder = codecs.getincrementaldecoder(encoding)(_WINDOWS_1252 if is_utf8 else "replace")
    while chunk:
        if is_utf8 and not decoder.getstate()[0] and _is_clean_utf8(chunk):
            yield chunk
        else:
            yield decoder.decode(chunk).replace("\ufeff", "").encode()
        chunk = file.read(BLOCK_BYTES)
    yield decoder.decode(b"", final=True).encode()


def _is_clean_utf8(chunk: bytes) -> bool:
    try:
        return chunk.isascii() or "\ufeff" not in chunk.decode()
    except UnicodeDecodeError:
        return False


def with_last(blocks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Each block, and whether it is the last. A short last block joins the one before it."""
    block = next(blocks, b"")
    for following in blocks:
        if len(following) < BLOCK_BYTES // 8 and len(block) < 2 * BLOCK_BYTES:
            block += following
        else:
            yield block, False
            block = following
    yield block, True
