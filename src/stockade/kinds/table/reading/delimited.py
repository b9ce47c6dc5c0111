"""CSV and its relatives, plain or compressed, as a stream of tables."""

import codecs
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stockade.core.errors import StockadeError
from stockade.kinds.table.reading.layout import Layout, find_layout
from stockade.kinds.table.reading.table import Table
from stockade.readers.streams import with_head

SAMPLE_BYTES = 4 << 20  # also the longest row
MAX_COLUMNS = 200_000


def stream_delimited(file: BinaryIO, source: str, header: bool | None, expected: Collection[str]) -> Iterator[Table]:
    head, file = with_head(file, SAMPLE_BYTES)
    encoding = _encoding(head if len(head) < SAMPLE_BYTES else head[: head.rfind(b"\n")], source)
    sample = codecs.getincrementaldecoder(encoding)("replace").decode(head).removeprefix("\ufeff")
    if len(head) == SAMPLE_BYTES:
        sample = sample[: max(sample.rfind("\n"), sample.rfind("\r"), 0)]
        if not sample:
            raise StockadeError(f"{source} starts with a line of over {SAMPLE_BYTES >> 20} MB; is it a table?")
    layout = find_layout(sample, source, header, expected)
    if len(layout.names) > MAX_COLUMNS:
        raise StockadeError(f"{source} has {len(layout.names):,} columns; the limit is {MAX_COLUMNS:,}.")
    n_read = 0
    for cells in _batches(file, encoding, layout, source):
        if len(cells[0]):
            yield Table.of(
                layout.names,
                cells,
                source,
                n_read + 1,
                has_header=layout.has_header,
                decimal_comma=layout.decimal_comma,
                separator=layout.separator,
            )
            n_read += len(cells[0])
    if not n_read:
        empty = [pa.array([], pa.string())] * len(layout.names)
        yield Table.of(layout.names, empty, source, has_header=layout.has_header)


def _encoding(head: bytes, source: str) -> str:
    guess = charset_normalizer.from_bytes(head, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if guess is None or "\0" in str(guess)[:1000]:
        raise StockadeError(f"{source} is not a text table; give a CSV file, saved as UTF-8.")
    return guess.encoding


def _batches(file: BinaryIO, encoding: str, layout: Layout, source: str) -> Iterator[list[Any]]:
    keys = [str(position) for position in range(len(layout.names) + layout.n_trailing)]
    ragged = []

    def judge(row: Any) -> str:
        if not row.text.strip(layout.separator + ' \t\x1a"'):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        reader = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=SAMPLE_BYTES,
                skip_rows=layout.skipped_lines,
                column_names=keys,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=judge),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
        for batch in reader:
            cells = batch.columns
            if any(pc.any(_filled(column)).as_py() for column in cells[len(layout.names) :]):
                raise StockadeError(f"{source} has values in a last column that starts empty and unnamed; name it.")
            yield _without_empty_rows(cells[: len(layout.names)])
    except (pa.ArrowInvalid, UnicodeError) as error:
        if ragged:
            row = ragged[0]
            raise StockadeError(
                f"{source}: a row has {row.actual_columns} cells where the others have {row.expected_columns}: "
                f"{row.text[:60]!r}. Mend or remove it."
            ) from None
        if not any(sign in str(error) for sign in ("Empty CSV", "Could not skip")):
            raise StockadeError(
                f"{source} cannot be read as CSV ({str(error)[:150]}); save it again as UTF-8."
            ) from None


def _filled(column: Any) -> Any:
    return pc.greater(pc.binary_length(pc.ascii_trim_whitespace(column)), 0)


def _without_empty_rows(cells: list[Any]) -> list[Any]:
    kept = _filled(cells[0])
    for column in cells[1:]:
        if not kept.false_count:
            break
        kept = pc.or_(kept, _filled(column))
    return [column.filter(kept) for column in cells] if kept.false_count else cells
