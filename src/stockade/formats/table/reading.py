"""Reading tables of any format. The format is told by content, so a file's name does not matter."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa

from stockade.core.errors import StockadeError
from stockade.core.progress import report_progress
from stockade.core.text import fold_text, printable
from stockade.formats.streams import STANDARD_INPUT, open_bytes, with_head
from stockade.formats.table import table as tables
from stockade.formats.table.delimited.reader import Verbatim, stream_delimited
from stockade.formats.table.files.arrow import parquet_parts, with_partition
from stockade.formats.table.files.formats import format_of
from stockade.formats.table.files.workbooks import is_container, unpacked
from stockade.formats.table.frames import frame_of, is_dask_frame
from stockade.formats.table.stored import ColumnFile
from stockade.formats.table.table import Table, concatenate

HEAD_BYTES = 1 << 18


def stream_table(
    source: object, header: bool | None = None, expected: Iterable[str] = (), verbatim: Verbatim | None = None
) -> Iterator[Table]:
    """Read a file, a folder of Parquet parts or a Dask dataframe in pieces, or any other dataframe whole.

    The `expected` names help to find the header, the sheet or the list that holds the table.
    """
    if is_dask_frame(source):
        frames = (partition.compute() for partition in cast(Any, source).to_delayed())
        yield from filter(len, map(partition_table, frames, count()))
    elif not isinstance(source, str | os.PathLike):
        yield Table.from_python(source)
    elif str(source) != STANDARD_INPUT and Path(source).is_dir():
        for part, cells in parquet_parts(str(source)):
            yield from (with_partition(piece, cells) for piece in stream_table(part))
    else:
        with open_bytes(source) as file:
            try:
                pieces = _pieces(file, str(source), header, set(map(fold_text, expected)) - {""}, verbatim)
                yield from _with_progress(pieces, file, str(source))
            except (zipfile.BadZipFile, NotImplementedError) as error:
                raise StockadeError(f"{source} cannot be unpacked ({error}); copy or compress it again.") from None


def partition_table(frame: object, number: int) -> Table:
    """One partition of a Dask dataframe, which is read as a file's cells are."""
    return replace(Table.of_frame(frame_of(frame), f"partition {number}"), given=None)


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
    """Read whole files, and stack them."""
    return stacked_pieces(piece for source in sources for piece in stream_table(source, header, expected, verbatim))


def stacked_pieces(pieces: Iterable[Table]) -> Table:
    """Stack tables as they come. The cells of a large one go to a temporary file."""
    parts: list[Table] = []
    file = None
    n_cells = n_stored = 0
    for part in _parts(pieces):
        parts.append(part)
        n_cells += len(part) * len(part.names)
        if n_cells > tables.LARGE_CELLS and part.given is None:
            file = file or ColumnFile()
            parts[n_stored:] = [replace(part, cells=file.store(part.cells), grid=None) for part in parts[n_stored:]]
            n_stored = len(parts)
    if not n_cells:
        raise StockadeError(f"{parts[0].sources[0] if parts else 'The data'} has no rows; give a table with data.")
    table = concatenate([concatenate(list(same)) for _, same in groupby(parts, attrgetter("sources"))])
    del parts
    pa.default_memory_pool().release_unused()
    return table


def _parts(pieces: Iterable[Table]) -> Iterator[Table]:
    """Join each file's pieces into runs of rows that are worth a place of their own in the temporary file."""
    for _, of_one_file in groupby(pieces, attrgetter("sources")):
        run: list[Table] = []
        for piece in of_one_file:
            run.append(piece)
            if sum(map(len, run)) * len(piece.names) >= tables.BLOCK_CELLS:
                yield concatenate(run)
                run = []
        if run:
            yield concatenate(run)


def _with_progress(pieces: Iterator[Table], file: BinaryIO, source: str) -> Iterator[Table]:
    """Report how far the system has read the file, which holds for a compressed one too."""
    size = Path(source).stat().st_size if source != STANDARD_INPUT and Path(source).is_file() else 0
    for piece in pieces:
        if size:
            with suppress(OSError):  # not every decompressor tells its file
                report_progress(
                    f"Reading {printable(Path(source).name)}", os.lseek(file.fileno(), 0, os.SEEK_CUR), size
                )
        yield piece
