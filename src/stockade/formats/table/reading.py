"""Reading tables of any format. The format is told by content, so a file's name does not matter."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from stockade.core.errors import StockadeError
from stockade.core.text import fold_text
from stockade.formats.streams import STANDARD_INPUT, open_bytes, with_head
from stockade.formats.table.delimited.reader import Verbatim, stream_delimited
from stockade.formats.table.files.arrow import parquet_parts, with_partition
from stockade.formats.table.files.formats import format_of
from stockade.formats.table.files.workbooks import is_container, unpacked
from stockade.formats.table.table import Table, concatenate

HEAD_BYTES = 1 << 18


def stream_table(
    source: object, header: bool | None = None, expected: Iterable[str] = (), verbatim: Verbatim | None = None
) -> Iterator[Table]:
    """Read a file or a folder of Parquet parts in pieces, or a dataframe whole.

    The `expected` names help to find the header, the sheet or the list that holds the table.
    """
    if not isinstance(source, str | os.PathLike):
        yield Table.from_python(source)
    elif str(source) != STANDARD_INPUT and Path(source).is_dir():
        for part, cells in parquet_parts(str(source)):
            yield from (with_partition(piece, cells) for piece in stream_table(part))
    else:
        with open_bytes(source) as file:
            try:
                yield from _pieces(file, str(source), header, set(map(fold_text, expected)) - {""}, verbatim)
            except (zipfile.BadZipFile, NotImplementedError) as error:
                raise StockadeError(f"{source} cannot be unpacked ({error}); copy or compress it again.") from None


def _pieces(
    file: BinaryIO, source: str, header: bool | None, expected: set[str], verbatim: Verbatim | None
) -> Iterator[Table]:
    head, file = with_head(file, HEAD_BYTES)
    if is_container(head):
        head, file = with_head(unpacked(file, source, expected), HEAD_BYTES)
    if not (found := format_of(head)):
        yield from stream_delimited(file, source, header, expected, verbatim)
        return
    try:
        yield from found.read(file, source, expected)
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
    files = [file for source in sources for file in _whole(stream_table(source, header, expected, verbatim))]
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
