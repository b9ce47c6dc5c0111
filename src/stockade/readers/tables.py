"""Reading table files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.core.text import fold_text
from stockade.readers.delimited import stream_delimited
from stockade.readers.streams import open_bytes
from stockade.readers.table import Table, concatenate


def stream_table(path: Any, header: bool | None = None, expected: Iterable[str] = ()) -> Iterator[Table]:
    """One file in pieces of a few megabytes, or a dataframe whole. `expected` names help to recognise a header."""
    if not isinstance(path, str | os.PathLike):
        yield Table.from_python(path)
        return
    with open_bytes(path) as file:
        yield from stream_delimited(file, str(path), header, set(map(fold_text, expected)))


def read_tables(paths: Sequence[PathLike], header: bool | None = None, expected: Sequence[str] = ()) -> Table:
    """Whole files, stacked."""
    if not paths:
        raise StockadeError("No data was given; name a table file.")
    table = concatenate([piece for path in paths for piece in stream_table(path, header, expected)])
    if not len(table):
        raise StockadeError(f"{table.sources[0]} has a header but no rows; give a table with data.")
    return table
