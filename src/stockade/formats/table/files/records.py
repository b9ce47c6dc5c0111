"""JSON Lines, or one list of records. A nested field is named `outer.inner`, and an absent one is missing."""

import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.json

from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.formats.table.columns import joined, require_mostly_filled
from stockade.formats.table.decoding import line_blocks, utf8_chunks
from stockade.formats.table.frames import Frame, flat_record, of_arrow, of_records
from stockade.formats.table.objects import Record, is_records
from stockade.formats.table.table import Table

SAMPLE_BYTES = 1 << 14  # of the records from which the fields and their types are guessed
# Each field costs Arrow some time in each part that it reads, so records with many are read in longer parts.
FIELDS_PER_BLOCK = 200
MOST_BLOCKS = 16

_BETWEEN_RECORDS = re.compile(r"(?>[\s,\x1e]++|(?:#|//|```)[^\r\n]*+)*+")
_DECODER = json.JSONDecoder(strict=False)


def json_lines(file: BinaryIO, source: str, expected: Collection[str]) -> Iterator[Table]:
    """The whole file is one table, because any record may bring a new field."""
    blocks = line_blocks(file, source)
    first = list(islice(blocks, 2))
    if len(first) == 1 and b"\n" not in first[0].strip():
        yield from json_document(io.BytesIO(first[0]), source, expected)
        return
    blocks = chain(first, blocks)
    frames = []
    keys: list[object] = []  # in the order of the records, which Arrow does not keep in every version
    schema = None
    n_lines = 0
    for block in blocks:
        if schema is None:
            sample = _records(block[: block.find(b"\n", SAMPLE_BYTES) + 1 or None], source, n_lines)
            keys += of_records(sample).keys
            schema = _schema_of(sample)
        if schema and (n_more := min(len(schema) // FIELDS_PER_BLOCK, MOST_BLOCKS - 1)):
            block = b"".join([block, *islice(blocks, n_more)])
        frame = _regular_frame(block, schema)
        if frame is None:
            records = _records(block, source, n_lines)
            frame = of_records(records)
            schema = _schema_of(records)
        frames.append(frame)
        keys += frame.keys
        n_lines += block.count(b"\n")
    yield Table.of_frame(_stacked(frames, list(dict.fromkeys(keys))), source)


def json_document(file: BinaryIO, source: str, expected: Collection[str]) -> Iterator[Table]:
    """A list of records, an object with such a list inside, or records that each take several lines."""
    records: Sequence[Record] = _records(b"".join(utf8_chunks(file)), source, 0)
    if len(records) == 1:
        records = _unwrapped(records[0], source, expected)
    yield Table.of_frame(of_records(records), source)


def _unwrapped(record: Record, source: str, expected: Collection[str]) -> Sequence[Record]:
    """The list of records that a lone record holds; or the record itself, if it has more of the expected fields."""

    def n_expected(rows: Sequence[Record]) -> int:
        return sum(fold_text(key) in expected for key in flat_record(rows[0]))

    n_outside = n_expected([record])  # which also refuses deep nesting
    lists = dict(_lists_of_records(record))
    n_inside = max(map(n_expected, lists.values()), default=0)
    if not lists or n_outside > n_inside:
        return [record]
    likeliest = [name for name, rows in lists.items() if n_expected(rows) == n_inside]
    if len(likeliest) > 1:
        raise StockadeError(f"{source} has lists of records under {quote_some(likeliest)}; save one on its own.")
    return lists[likeliest[0]]


def _lists_of_records(record: Record) -> Iterator[tuple[str, Sequence[Record]]]:
    for key, value in record.items():
        if is_records(value):
            yield key, value
        elif isinstance(value, dict):
            yield from ((f"{key}.{inner}", rows) for inner, rows in _lists_of_records(value))


def _records(lines: bytes, source: str, n_lines_before: int) -> list[Record]:
    text = lines.decode()
    records: list[Record] = []
    position = 0
    while (start := _skip_between(text, position)) < len(text):
        try:
            value, position = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if text.startswith(("[", "{\n", "{\r"), start) and isinstance(error, json.JSONDecodeError):
                start = error.pos
            raise _not_a_record(text, start, source, n_lines_before) from None
        if not (isinstance(value, dict) or is_records(value)):
            raise _not_a_record(text, start, source, n_lines_before)
        records += [value] if isinstance(value, dict) else value
    return records


def _skip_between(text: str, position: int) -> int:
    match = _BETWEEN_RECORDS.match(text, position)
    return match.end() if match else position


def _not_a_record(text: str, position: int, source: str, n_lines_before: int) -> StockadeError:
    number = n_lines_before + text.count("\n", 0, position) + 1
    shown = text[position : position + 40].partition("\n")[0]
    return StockadeError(f"Line {number} of {source} is not a JSON record: {shown!r}. Mend or remove it.")


def _schema_of(records: list[Record]) -> pa.Schema | None:
    """The fields and their types, if each field has one type and most records have most fields."""
    try:
        of_records(records)  # which refuses deep nesting
        fields = pa.infer_type(records)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError, ValueError):
        return None
    return pa.schema(_widened(fields)) if pa.types.is_struct(fields) else None


def _widened(stored: pa.DataType) -> pa.DataType:
    """A field that was always null so far is most likely text."""
    if pa.types.is_struct(stored):
        return pa.struct([(field.name, _widened(field.type)) for field in stored])
    return pa.string() if pa.types.is_null(stored) else stored


def _n_leaves(stored: pa.DataType) -> int:
    return max(1, sum(_n_leaves(stored.field(index).type) for index in range(stored.num_fields)))


def _regular_frame(block: bytes, schema: pa.Schema | None) -> Frame | None:
    """Arrow's reading of the block, if every record keeps to the schema."""
    if schema is None or sum(map(_n_leaves, schema.types)) * block.count(b"\n") > 2 * len(block):
        return None
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    reading = pyarrow.json.ReadOptions(block_size=max(1 << 20, len(block) // 4 + 1))
    try:
        return of_arrow(pyarrow.json.read_json(pa.BufferReader(block), reading, parsing))
    except pa.ArrowException:
        return None


def _stacked(frames: list[Frame], keys: list[object]) -> Frame:
    n_rows = sum(frame.n_rows for frame in frames)
    by_key = [dict(zip(frame.keys, frame.cells, strict=True)) for frame in frames]
    require_mostly_filled(n_rows, len(keys), sum(len(c) - c.null_count for cells in by_key for c in cells.values()))
    absent = [pa.nulls(frame.n_rows) for frame in frames]
    cells = [joined([found.pop(key, none) for found, none in zip(by_key, absent, strict=True)]) for key in keys]
    return Frame(keys, cells, n_rows, omits_blanks=True)
