"""Finding messages and PDFs in files, folders, mboxes, Maildirs and standard input, one at a time."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from stockade.core.errors import StockadeError, Unreadable
from stockade.core.processes import on_cluster
from stockade.readers.streams import STANDARD_INPUT, open_bytes

MAX_BYTES = 64 << 20
TOO_LARGE = f"it is over the limit of {MAX_BYTES >> 20} MB"
READ_BYTES = 1 << 20
BATCH_DOCUMENTS, BATCH_BYTES = 200, 2 << 20
MBOX_PROBE_BYTES = 1 << 18  # in a folder, a smaller file is left for a worker to open

_FROM_LINE = rb"From \S* [^\n]{0,80}\d:\d\d[^\n]{0,60}\n"
_STARTS_MBOX, _NEXT_MESSAGE = re.compile(rb"\s*" + _FROM_LINE), re.compile(rb"\n" + _FROM_LINE + rb"[!-9;-~]+:")
_STARTS_MAIL = re.compile(rb"\s*(From |[!-9;-~]+:)")
_INDEX_ENDINGS = (".msf", ".lock")  # that mail clients keep beside their mailboxes


class Document(NamedTuple):
    """One message or PDF: its bytes, or why they could not be had."""

    source: str
    content: bytes
    problem: str | None = None

    def read(self) -> bytes:
        if self.problem or len(self.content) > MAX_BYTES:
            raise Unreadable(self.problem or TOO_LARGE)
        return self.content


def is_pdf(content: bytes) -> bool:
    """Readers accept a header anywhere in the first kilobyte. In a mail it is just text."""
    return b"%PDF-" in content[:1024] and not looks_like_mail(content)


def looks_like_mail(content: bytes) -> bool:
    return bool(_STARTS_MAIL.match(content[:1024]))


def is_documents(X: Any) -> bool:
    """Whether X is one document or path, or a list of them, rather than a table."""
    first = X[0] if isinstance(X, list | tuple) and len(X) and not isinstance(X, Document) else X
    return _is_one(first)


def as_list(inputs: Any) -> list[Any]:
    return [inputs] if _is_one(inputs) else list(inputs)


def _is_one(item: Any) -> bool:
    return isinstance(item, str | bytes | os.PathLike | Document) or hasattr(item, "as_bytes")


def batches(inputs: Any) -> Iterator[list[Document | str]]:
    """`find_sources`, in pieces that are worth sending to another process."""
    batch: list[Document | str] = []
    size = 0
    # A cluster's workers may not see these files.
    for source in read_documents(inputs) if on_cluster() else find_sources(inputs):
        batch.append(source)
        size += len(source.content) if isinstance(source, Document) else 0
        if len(batch) >= BATCH_DOCUMENTS or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def find_sources(inputs: Any) -> Iterator[Document | str]:
    """Documents, and the paths of small files that `documents_in` has yet to open.

    `inputs` is a path, bytes, text of several lines, an `email` message, or any number of those.
    """
    for number, item in enumerate([inputs] if _is_one(inputs) else inputs):
        if isinstance(item, Document):
            yield item
        elif isinstance(item, bytes) or hasattr(item, "as_bytes"):
            yield Document(f"item {number}", item if isinstance(item, bytes) else item.as_bytes())
        elif isinstance(item, str) and "\n" in item:
            yield Document(f"item {number}", item.encode(errors="replace"))
        elif not isinstance(item, str | os.PathLike):
            raise StockadeError("Give each message or PDF as a path, as bytes or text, or as an email.message.Message.")
        elif Path(item).is_dir():
            yield from _folder(os.fspath(item))
        else:
            yield from documents_in(os.fspath(item))


def documents_in(source: Document | str) -> Iterator[Document]:
    """The one document in a file, or each message of an mbox as `path:number`."""
    if isinstance(source, Document):
        yield source
        return
    try:
        with open_bytes(source) as file:
            head = file.read(MBOX_PROBE_BYTES)
            folder = source.rpartition(os.sep)[0]
            if (
                _STARTS_MBOX.match(head)
                and not source.lower().endswith(".eml")
                and not folder.endswith((os.sep + "cur", os.sep + "new"))
            ):
                yield from _mbox(source, head, file)
            else:
                yield Document(source, head if len(head) < MBOX_PROBE_BYTES else head + _rest(file))
    except (OSError, StockadeError) as error:
        yield Document(source, b"", getattr(error, "strerror", None) or str(error))


def read_documents(inputs: Any) -> Iterator[Document]:
    """Every message or PDF in these paths, streamed. Each has a `source`, and `read()` gives its bytes."""
    for source in find_sources(inputs):
        yield from documents_in(source)


def require_paths(inputs: Iterable[Any]) -> None:
    """A mistyped path is the user's slip and not an unreadable document."""
    for item in inputs:
        if isinstance(item, str | os.PathLike) and item != STANDARD_INPUT and "\n" not in os.fspath(item):
            Path(item).stat()


def _rest(file: BinaryIO) -> bytes:
    rest = io.BytesIO()
    while (piece := file.read(READ_BYTES)) and rest.tell() + MBOX_PROBE_BYTES + len(piece) <= MAX_BYTES:
        rest.write(piece)
    if piece:
        raise Unreadable(TOO_LARGE)
    return rest.getvalue()


def _folder(path: str) -> Iterator[Document | str]:
    """A Maildir gives only its own mail: its subfolders, such as .Junk, may be of the other class."""
    try:
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        yield Document(path, b"", error.strerror)
        return
    if {"cur", "new"} <= {entry.name for entry in entries}:
        entries = [entry for entry in entries if entry.name in ("cur", "new")]
    for entry in entries:
        if entry.name.startswith(".") or entry.name.endswith(_INDEX_ENDINGS):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _folder(entry.path)
        elif entry.is_file():
            try:
                small = entry.stat().st_size < MBOX_PROBE_BYTES and not entry.name.endswith((".gz", ".bz2", ".xz"))
            except FileNotFoundError:  # a mail client moved it meanwhile
                small = True
            yield from [entry.path] if small else documents_in(entry.path)


def _mbox(source: str, head: bytes, file: BinaryIO) -> Iterator[Document]:
    pending, searched, number, oversized = bytearray(head), 0, 0, False
    while True:
        start = 0
        for boundary in _NEXT_MESSAGE.finditer(pending, searched):
            number += 1
            yield Document(
                f"{source}:{number}", bytes(pending[start : boundary.start() + 1]), TOO_LARGE if oversized else None
            )
            start, oversized = boundary.start() + 1, False
        del pending[:start]
        if len(pending) > MAX_BYTES:
            pending, oversized = pending[-1024:], True
        searched, piece = max(0, len(pending) - 1024), file.read(READ_BYTES)
        if not piece:
            yield Document(
                f"{source}:{number + 1}" if number else source, bytes(pending), TOO_LARGE if oversized else None
            )
            return
        pending += piece
