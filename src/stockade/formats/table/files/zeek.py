"""Zeek's logs: tab-separated and never quoted, with the names and everything else that is not data on `#` lines."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from stockade.core.errors import StockadeError
from stockade.formats.table.columns import Column
from stockade.formats.table.decoding import line_blocks, with_last
from stockade.formats.table.delimited.layout import Layout
from stockade.formats.table.delimited.reader import RowReader
from stockade.formats.table.table import Table

_DIRECTIVE = re.compile(
    rb"^#(separator|set_separator|empty_field|unset_field|path|open|fields|types|close)\b.*\n", re.M
)


def zeek_log(file: BinaryIO, source: str, expected: Collection[str]) -> Iterator[Table]:
    """An unset field is blank. Logs that were joined must have the same fields."""
    blocks = with_last(line_blocks(file, source))
    first = next(blocks)
    spelled = first[0].split(maxsplit=2)[1]
    separator = spelled.decode("unicode_escape")
    directives = {match[1]: match[0].rstrip(b"\r\n") for match in _DIRECTIVE.finditer(first[0][: 1 << 16])}
    if b"fields" not in directives or len(separator) != 1:
        raise ValueError("it has no #fields line, or a separator of several characters")
    names = tuple(directives[b"fields"].decode().split(separator)[1:])
    unset = directives.get(b"unset_field", b"-").decode().split(separator)[-1]

    def data_lines(block: bytes) -> bytes:
        for match in _DIRECTIVE.finditer(block) if b"#fields" in block else ():
            if match[1] == b"fields" and match[0].rstrip(b"\r\n") != directives[b"fields"]:
                raise StockadeError(f"{source} joins logs with different fields; give one sort of log.")
        return _DIRECTIVE.sub(b"", block)

    layout = Layout(separator, 0, names, len(names), list(names), None, [])
    rows = ((data_lines(block), is_last) for block, is_last in chain([first], blocks))
    for table in RowReader(layout, source, quoted=False).tables(rows):
        yield replace(table, cells=[_without(unset, column) for column in table.cells], separator=",")


def _without(unset: str, column: Column) -> Column:
    return pc.if_else(pc.equal(column, unset), "", column) if pa.types.is_string(column.type) else column
