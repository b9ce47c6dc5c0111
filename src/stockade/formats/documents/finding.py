"""Finding messages and PDFs in files, folders, mboxes, Maildirs and standard input, one at a time."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar, runtime_checkable

from stockade.core.errors import StockadeError, Unreadable
from stockade.core.notes import audience
from stockade.core.parallel.processes import on_cluster
from stockade.formats.documents.folders import DBOX_ADVICE, Unlisted, files_in, is_in_maildir
from stockade.formats.documents.left_out import LeftOut, LeftOutReason
from stockade.formats.documents.takeout import LabelChoice, split_labels
from stockade.formats.streams import STANDARD_INPUT, open_bytes

MAX_BYTES = 64 << 20
TOO_LARGE = f"it is over the limit of {MAX_BYTES >> 20} MB"
HEAD_BYTES = 1 << 16
READ_BYTES = 1 << 20
BATCH_DOCUMENTS = 200
BATCH_BYTES = 2 << 20
LARGE_MBOX_BYTES = 16 << 20

ONE_DOCUMENT_ENDINGS = (".eml", ".emlx", ".pdf")
_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *\n")
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_OUTLOOK_STORE = re.compile(rb"!BDN.{4}S[MO]", re.DOTALL)
_DBOX = re.compile(rb"[12] M[0-9a-f]{1,4} C[0-9a-f]{1,16}\n")
_OUTLOOK_PROBLEMS = {
    LeftOutReason.OUTLOOK_MESSAGE: "it is an Outlook .msg file; convert it with msgconvert",
    LeftOutReason.OUTLOOK_STORE: "it is an Outlook .pst or .ost file; convert it with readpst",
}


class Document(NamedTuple):
    """One message or PDF: its bytes, or why they could not be had."""

    source: str
    content: bytes
    problem: str | None = None

    def read(self) -> bytes:
        if self.problem or len(self.content) > MAX_BYTES:
            raise Unreadable(self.problem or TOO_LARGE)
        return self.content


Source = TypeVar("Source", bound=Document | str)


@runtime_checkable
class ParsedMessage(Protocol):
    """A message of the `email` or `mailbox` module."""

    def as_bytes(self) -> bytes: ...


def is_documents(X: Any) -> bool:
    """Whether X is one document or path, or a list of them, rather than a table."""
    is_list = isinstance(X, list | tuple) and not isinstance(X, Document)
    return _is_one(X[0] if is_list and len(X) else X)


def as_list(inputs: Any) -> list[Any]:
    return [inputs] if _is_one(inputs) else list(inputs)


def _is_one(item: object) -> bool:
    if isinstance(item, dict):  # one row is scored in little more time than the test for a protocol takes
        return False
    return isinstance(item, str | bytes | os.PathLike | Document | ParsedMessage)


def read_documents(inputs: Any, left_out: LeftOut | None = None) -> Iterator[Document]:
    """Every message or PDF in these paths, streamed. Each has a `source`, and `read()` gives its bytes."""
    for source in find_sources(inputs, left_out):
        yield from documents_in(source)


def batches(inputs: Any, left_out: LeftOut | None = None, one_class: bool = False) -> Iterator[list[Document | str]]:
    """`find_sources`, in pieces that are worth sending to another process."""
    sources = find_sources(inputs, left_out, one_class)
    if on_cluster():  # its workers may not see these files
        sources = chain.from_iterable(map(documents_in, sources))
    yield from in_batches(sources)


def in_batches(sources: Iterable[Source]) -> Iterator[list[Source]]:
    """Each batch ends once it has `BATCH_DOCUMENTS` documents or `BATCH_BYTES` bytes."""
    batch = []
    size = 0
    for source in sources:
        batch.append(source)
        if isinstance(source, Document):
            size += len(source.content)
        if len(batch) >= BATCH_DOCUMENTS or size >= BATCH_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def find_sources(inputs: Any, left_out: LeftOut | None = None, one_class: bool = False) -> Iterator[Document | str]:
    """Documents, and the paths of small files of one document each, which `documents_in` has yet to open.

    `inputs` is a path, bytes, text of several lines, an `email` message, or any number of those. Whatever is passed
    over is added to `left_out`; without one, the user is told at the end. With `one_class`, a Takeout mbox that mixes
    spam with other mail is refused.
    """
    tally = left_out or LeftOut()
    finder = _Finder(tally, one_class)
    for number, item in enumerate([inputs] if _is_one(inputs) else inputs):
        if isinstance(item, Document):
            yield item
        elif (path := path_of(item)) is not None:
            yield from finder.in_path(path)
        else:
            yield Document(f"item {number}", _bytes_of(item))
    if left_out is None:
        audience().notes(tally.notes())


def documents_in(source: Document | str) -> Iterator[Document]:
    """What one of `find_sources` holds."""
    if isinstance(source, Document):
        yield source
    else:
        yield from _Finder(LeftOut(), one_class=False).in_file(source, may_be_mbox=False)


def require_paths(inputs: Iterable[Any]) -> None:
    """Raise if a path does not exist, since that is the user's slip and not an unreadable document."""
    for path in map(path_of, inputs):
        if path is not None and path != STANDARD_INPUT:
            Path(split_labels(path)[0]).stat()


def is_large_mbox(item: object) -> bool:
    """Whether an input names an uncompressed mbox of some thousands of ordinary messages. A pipe is never read."""
    path = path_of(item)
    if path is None or path == STANDARD_INPUT:
        return False
    from stockade.formats.documents.mbox import is_mbox

    file = Path(split_labels(path)[0])
    with suppress(OSError):
        if file.is_file() and file.stat().st_size >= LARGE_MBOX_BYTES:
            with file.open("rb") as opened:
                return is_mbox(opened.read(HEAD_BYTES))
    return False


def path_of(item: object) -> str | None:
    """The path that an input names, or None. Text of several lines is a message itself."""
    if isinstance(item, os.PathLike) or (isinstance(item, str) and "\n" not in item):
        return os.fsdecode(item)
    return None


def _bytes_of(item: object) -> bytes:
    match item:
        case bytes():
            return item
        case str():
            return item.encode(errors="replace")
        case ParsedMessage():
            return item.as_bytes()
    raise StockadeError("Give each message or PDF as a path, as bytes or text, or as an email.message.Message.")


class _Finder:
    """Opens what may hold several documents or none, so that all counting is done in the user's own process."""

    def __init__(self, left_out: LeftOut, one_class: bool) -> None:
        self._left_out = left_out
        self._one_class = one_class

    def in_path(self, given: str) -> Iterator[Document | str]:
        path, labels = split_labels(given)
        if Path(path).is_dir():
            yield from self._in_folder(path)
            return
        is_one = path.lower().endswith(ONE_DOCUMENT_ENDINGS) or is_in_maildir(path)
        yield from self._chosen(path, labels, may_be_mbox=not is_one, in_folder=False)

    def _in_folder(self, folder: str) -> Iterator[Document | str]:
        for entry in files_in(folder, self._left_out):
            if isinstance(entry, Unlisted):
                yield Document(entry.path, b"", entry.problem)
                continue
            path, in_maildir = entry
            is_one = in_maildir or path.lower().endswith(ONE_DOCUMENT_ENDINGS)
            if is_one and _is_small(path):
                yield path
            else:
                yield from self._chosen(path, [], may_be_mbox=not is_one, in_folder=True)

    def _chosen(self, path: str, labels: list[str], may_be_mbox: bool, in_folder: bool) -> Iterator[Document]:
        choice = LabelChoice(path, labels)
        yield from self.in_file(path, may_be_mbox, in_folder, choice)
        choice.require_known_labels()
        if self._one_class:
            choice.require_one_class()

    def in_file(
        self, path: str, may_be_mbox: bool, in_folder: bool = False, choice: LabelChoice | None = None
    ) -> Iterator[Document]:
        """The one document in a file, or each message of an mbox as `path:number`."""
        from stockade.formats.documents.mbox import is_mbox  # a filter opens no file, and must start quickly

        try:
            with open_bytes(path) as file:
                head = file.read(HEAD_BYTES)
                outlook = _outlook_format(path, head)
                if outlook and in_folder:
                    self._left_out.add(outlook, path)
                elif outlook:
                    yield Document(path, b"", _OUTLOOK_PROBLEMS[outlook])
                elif _DBOX.match(head):
                    yield Document(path, b"", f"it is {DBOX_ADVICE}")
                elif choice and may_be_mbox and is_mbox(head):
                    yield from self._in_mbox(path, head, file, choice)
                else:
                    yield Document(path, _whole(path, head, file))
        except OSError as error:
            yield Document(path, b"", error.strerror or str(error))
        except ValueError as error:
            yield Document(path, b"", str(error))

    def _in_mbox(self, path: str, head: bytes, file: BinaryIO, choice: LabelChoice) -> Iterator[Document]:
        from stockade.formats.documents.mbox import Mbox, gmail_labels, is_deleted

        messages = iter(Mbox(head, file, MAX_BYTES))
        first_two = list(islice(messages, 2))
        for number, message in enumerate(chain(first_two, messages), 1):
            source = f"{path}:{number}" if len(first_two) > 1 else path
            if message is None:
                yield Document(source, b"", TOO_LARGE)
            elif is_deleted(message):
                self._left_out.add(LeftOutReason.DELETED, source)
            elif reason := choice.reason_to_skip(gmail_labels(message)):
                self._left_out.add(reason, path)
            else:
                yield Document(source, message)


def _is_small(path: str) -> bool:
    """Whether to leave a file for a worker to open. Larger ones are read here, to keep the batches even."""
    try:
        return os.path.getsize(path) < BATCH_BYTES // 8  # noqa: PTH202  (it runs for every file)
    except OSError:  # a mail client moved it meanwhile
        return True


def _outlook_format(path: str, head: bytes) -> LeftOutReason | None:
    """Which of Outlook's formats a file has, if any. It goes by content, since plain mail is saved as .msg too."""
    if head.startswith(_COMPOUND_FILE) and path.lower().endswith(".msg"):
        return LeftOutReason.OUTLOOK_MESSAGE
    return LeftOutReason.OUTLOOK_STORE if _OUTLOOK_STORE.match(head) else None


def _whole(path: str, head: bytes, file: BinaryIO) -> bytes:
    """The content of a file of one document. Apple Mail wraps a message in its length and a property list."""
    pieces = [head]
    size = len(head)
    while len(head) == HEAD_BYTES and (piece := file.read(READ_BYTES)):
        pieces.append(piece)
        size += len(piece)
        if size > MAX_BYTES:
            raise Unreadable(TOO_LARGE)
    content = b"".join(pieces)
    if path.lower().endswith(".emlx") and (length := _EMLX_LENGTH.match(content)):
        return content[length.end() : length.end() + int(length[1])]
    return content
