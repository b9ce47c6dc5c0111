"""Reading tables of any format. The format is told by content, so a file's name does not matter."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa

from stockade.core.errors import StockadeError
from stockade.core.text import fold_text
from stockade.formats.streams import open_bytes, with_head
from stockade.formats.table.delimited.reader import Verbatim, stream_delimited
from stockade.formats.table.files.formats import format_of
from stockade.formats.table.files.workbooks import is_container, unpacked
from stockade.formats.table.table import Table, concatenate

HEAD_BYTES = 1 << 18


def stream_table(
    source: object,
    header: bool | None = None,
    expected: Iterable[str] = (),
    verbatim: Verbatim | None = None,
    typed: bool = False,
) -> Iterator[Table]:
    """A file in pieces, or a dataframe whole. `expected` names help to recognise a header.

    With `typed`, the types of the columns depend on the file alone, and not on which parser is quicker for it.
    """
    if not isinstance(source, str | os.PathLike):
        yield Table.from_python(source)
        return
    with open_bytes(source) as file:
        try:
            yield from _pieces(file, str(source), header, set(map(fold_text, expected)), verbatim, typed)
        except (zipfile.BadZipFile, NotImplementedError) as error:
            raise StockadeError(f"{source} cannot be unpacked ({error}); copy or compress it again.") from None


def _pieces(
    file: BinaryIO, source: str, header: bool | None, expected: set[str], verbatim: Verbatim | None, typed: bool
) -> Iterator[Table]:
    head, file = with_head(file, HEAD_BYTES)
    if is_container(head):
        head, file = with_head(unpacked(file, source), HEAD_BYTES)
    if not (found := format_of(head)):
        yield from stream_delimited(file, source, header, expected, verbatim, typed)
        return
    try:
        yield from found.read(file, source)
    except StockadeError:
        raise
    except (ValueError, LookupError, AttributeError, OverflowError, RecursionError, pa.ArrowException) as error:
        raise StockadeError(
            f"{source} cannot be read as {found.name}: {str(error)[:150]}. Mend it or export it again."
        ) from None


def read_tables(
    sources: Sequence[object],
    header: bool | None = None,
    expected: Sequence[str] = (),
    verbatim: Verbatim | None = None,
) -> Table:
    """Whole files, stacked."""
    files = [
        file for source in sources for file in _whole(stream_table(source, header, expected, verbatim, typed=True))
    ]
    if not sum(map(len, files)):
        raise StockadeError(f"{files[0].sources[0] if files else 'The data'} has no rows; give a table with data.")
    table = concatenate(files)
    del files
    pa.default_memory_pool().release_unused()
    return table


def _whole(stream: Iterator[Table]) -> list[Table]:
    """A file's pieces as one table, if it has any."""
    pieces = list(stream)
    return [concatenate(pieces)] if pieces else []
