"""Telling a table's format from its first bytes, and the formats that a library reads whole."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from stockade.core.errors import StockadeError
from stockade.formats.table.columns import text_column
from stockade.formats.table.files.decoding import decoded_head, utf8_chunks
from stockade.formats.table.files.records import json_document, json_lines
from stockade.formats.table.files.zeek import zeek_log
from stockade.formats.table.frames import of_arrow
from stockade.formats.table.table import Table

MAX_LIBSVM_CELLS = 500_000_000
PARQUET_BATCH_CELLS = 1 << 21

_LABEL = r"[-+]?[\d.]++(?:[eE][-+]?\d++)?"
_COMMENTS = r"(?:\s*+(?:#|//|```).*+\n)*+\s*+"
_ARFF_NAME = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|\S++)"""
_ARFF_TYPE = re.compile(rf"^([ \t]*+@attribute\s++{_ARFF_NAME}\s++)(?:(integer)\b|date\b).*", re.I | re.M)
_ARFF_WEIGHT = re.compile(r",[ \t]*+\{[ \t]*+[\d.eE+-]++[ \t]*+\}(?=[ \t\r]*+$)", re.M)


class Format(NamedTuple):
    name: str
    start: str  # a pattern for the first characters
    read: Callable[[BinaryIO, str], Iterator[Table]]


def format_of(head: bytes) -> Format | None:
    """None for delimited text, which has no mark of its own."""
    text = decoded_head(head)
    return next((known for known in FORMATS if re.match(known.start, text)), None)


def _parquet(file: BinaryIO, source: str) -> Iterator[Table]:
    import pyarrow.parquet

    stored = pyarrow.parquet.ParquetFile(file if file.seekable() else io.BytesIO(file.read()))
    if any(pa.types.is_nested(field.type) for field in stored.schema_arrow):
        # Lists may differ in length from batch to batch.
        yield replace(Table.of_frame(of_arrow(stored.read()), source), omits_blanks=True)
        return
    n_read = 0
    for batch in stored.iter_batches(max(1, PARQUET_BATCH_CELLS // max(1, len(stored.schema_arrow)))):
        # A single-precision 0.1 is read as it prints, not as 0.100000001.
        columns = [column.cast(pa.string()) if pa.types.is_float32(column.type) else column for column in batch.columns]
        yield Table.of_frame(of_arrow(pa.record_batch(columns, batch.schema.names)), source, n_read + 1)
        n_read += len(batch)


def _feather(file: BinaryIO, source: str) -> Iterator[Table]:
    yield Table.of_frame(of_arrow(pa.ipc.open_file(file.read()).read_all()), source)


def _arff(file: BinaryIO, source: str) -> Iterator[Table]:
    """As Weka reads it, where an integer is any number. The library knows neither dates nor a row's weight."""
    import arff

    text = b"".join(utf8_chunks(file)).decode()
    text = _ARFF_TYPE.sub(lambda match: match[1] + ("numeric" if match[2] else "string"), text)
    text, n_weights = _ARFF_WEIGHT.subn("", text)
    try:
        relation = arff.loads(text)
    except arff.ArffException as error:
        raise ValueError(str(error)) from None
    names = [name for name, _ in relation["attributes"]]
    cells = [text_column([row[position] for row in relation["data"]]) for position in range(len(names))]
    notes = [f"In {source}, the weights in braces are not used; give them as a column, with --weight."]
    yield replace(Table.of(names, cells, source), notes=tuple(notes) if n_weights else ())


def _libsvm(file: BinaryIO, source: str) -> Iterator[Table]:
    """The label is `label`, and the feature with index 7 is `f7`."""
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(io.BytesIO(b"".join(utf8_chunks(file))), zero_based=True)
    used = np.unique(X.indices)
    if len(y) * len(used) > MAX_LIBSVM_CELLS:
        raise StockadeError(
            f"{source} has over {MAX_LIBSVM_CELLS:,} cells as a table; "
            "fit HardenedSVC on it from Python, as a sparse matrix."
        )
    X = type(X)((X.data, np.searchsorted(used, X.indices), X.indptr), shape=(len(y), len(used))).tocsc()
    stored = np.int8 if np.isin(X.data, range(100)).all() else np.float64
    cells = [pa.array(y), *(pa.array(X[:, [column]].toarray().ravel().astype(stored)) for column in range(len(used)))]
    yield replace(Table.of(["label", *(f"f{index}" for index in used)], cells, source), omits_zeros=True)


FORMATS = (
    Format("Parquet", "PAR1[\x00-\x1f]", _parquet),
    Format("Feather", "ARROW1\0", _feather),
    Format("a Zeek log", r"#separator \S", zeek_log),
    Format("JSON Lines", _COMMENTS + r'\{[ \t]*+".*\}[ \t,]*+(?:[\r\n]|$)', json_lines),
    Format("JSON", _COMMENTS + r'(?:\[\s*+)?\{\s*+"', json_document),
    Format("ARFF", r"(?i)(?:\s*+%.*+\n)*+\s*+@relation", _arff),
    Format(
        "LIBSVM",
        rf"(?:\s*+#.*+\n|\s*+{_LABEL}[ \t]*+\r?\n)*+\s*+{_LABEL}"
        r"(?:[ \t]++qid:\d++)?(?:[ \t]++\d++:[-+.\deE]++)++[ \t]*+(?:[#\r\n]|$)",
        _libsvm,
    ),
)
