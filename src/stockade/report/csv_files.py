"""Writing tables as CSV."""

import csv
import gzip
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO

from stockade.core.arrays import row_blocks
from stockade.core.files import PathLike, replace_atomically
from stockade.core.text import defused, printable
from stockade.formats.table.columns import as_text
from stockade.formats.table.table import Table


class _UnixLines:
    """A file that turns each line's CRLF into LF.

    The CSV writer quotes a cell for the characters of its own line ending, so it is given both.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, line: str) -> None:
        self._file.write(line.removesuffix("\r\n").encode("utf-8", "backslashreplace") + b"\n")


def write_csv(path: PathLike | None, rows: Iterable[Sequence[Any]], separator: str = ",") -> None:
    """To a file, compressed if it ends in .gz, or to standard output. Text that would run as a formula gets a `'`."""
    with ExitStack() as stack:
        file: Any = sys.stdout.buffer if path is None else stack.enter_context(replace_atomically(path))
        if str(path).lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        shown = printable if path is None and sys.stdout.isatty() else str
        writer = csv.writer(_UnixLines(file), delimiter=separator, lineterminator="\r\n")
        writer.writerows([shown(defused(cell)) if isinstance(cell, str) else cell for cell in row] for row in rows)


def table_rows(table: Table) -> Iterator[Sequence[Any]]:
    if table.has_header:
        yield table.names
    for block in row_blocks(len(table), len(table.names)):
        yield from zip(*(as_text(column[block]).to_pylist() for column in table.cells), strict=True)
