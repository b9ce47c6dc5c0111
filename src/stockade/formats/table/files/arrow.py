"""Parquet files, folders of them, and Arrow's own files and streams."""

import io
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import pyarrow as pa

from stockade.core.errors import StockadeError
from stockade.formats.table.frames import of_arrow
from stockade.formats.table.table import Table

BATCH_CELLS = 1 << 21
LEAST_BATCH_ROWS = 2000  # each column of a batch takes some Python
READ_BYTES = 1 << 16  # at a time, for each column

_NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


def parquet_file(file: BinaryIO, source: str, expected: Collection[str]) -> Iterator[Table]:
    import pyarrow.parquet

    stored = pyarrow.parquet.ParquetFile(
        file if file.seekable() else io.BytesIO(file.read()), buffer_size=READ_BYTES, pre_buffer=False
    )
    n_rows = max(LEAST_BATCH_ROWS, BATCH_CELLS // max(1, len(stored.schema_arrow)))
    batches = stored.iter_batches(n_rows, use_threads=False)
    return _tables(batches, stored.schema_arrow, source)


def feather_file(file: BinaryIO, source: str, expected: Collection[str]) -> Iterator[Table]:
    stored = pa.ipc.open_file(file if file.seekable() else file.read())
    return _tables(map(stored.get_batch, range(stored.num_record_batches)), stored.schema, source)


def arrow_stream(file: BinaryIO, source: str, expected: Collection[str]) -> Iterator[Table]:
    stream = pa.ipc.open_stream(file)
    return _tables(stream, stream.schema, source)


def _tables(batches: Iterable[pa.RecordBatch], schema: pa.Schema, source: str) -> Iterator[Table]:
    if any(map(pa.types.is_nested, schema.types)):  # lists may differ in length from batch to batch
        yield replace(Table.of_frame(of_arrow(pa.Table.from_batches(batches, schema)), source), omits_blanks=True)
        return
    n_read = 0
    for batch in batches:
        yield Table.of_frame(of_arrow(batch), source, n_read + 1)
        n_read += len(batch)


def is_parquet_folder(folder: str) -> bool:
    """Whether this is a folder whose first file is Parquet."""
    first = next(_data_files(folder), None)
    return first is not None and _is_parquet(first)


def parquet_parts(folder: str) -> list[tuple[Path, dict[str, str]]]:
    """Each part of a table in a folder, with the cells that Hive's `column=value` folders give all of its rows."""
    if Path(folder, "_delta_log").exists():
        raise StockadeError(f"{folder} is a Delta table, whose parts may hold deleted rows; export it as Parquet.")
    paths = list(_data_files(folder))
    stray = next((path for path in paths if not _is_parquet(path)), None)
    if stray or not paths:
        fault = f"{stray} is not Parquet" if stray else "this one is empty"
        raise StockadeError(f"{folder} is a folder, which must hold only Parquet parts, and {fault}; name the files.")
    return [(path, _partition_cells(path.relative_to(folder).parent)) for path in paths]


def with_partition(piece: Table, cells: dict[str, str]) -> Table:
    """Add the columns that only a part's folders hold."""
    added = {name: cell for name, cell in cells.items() if name not in piece.names}
    columns = [pa.repeat(cell, len(piece)) for cell in added.values()]
    return replace(piece, names=(*piece.names, *added), cells=[*piece.cells, *columns])


def _data_files(folder: str) -> Iterator[Path]:
    """In order, with part 2 before part 10. Writers keep their own notes under names that start with _ or a dot."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if "=" in entry.name or not entry.name.startswith(("_", "."))]
    for name in sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)):
        path = Path(folder, name)
        if path.is_dir() and not path.is_symlink():
            yield from _data_files(str(path))
        else:
            yield path


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _partition_cells(folders: Path) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in folders.parts if "=" in name)
    return {unquote(name): "" if cell == _NO_PARTITION_VALUE else unquote(cell) for name, cell in pairs}
