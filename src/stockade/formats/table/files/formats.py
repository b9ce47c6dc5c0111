"""Telling a table's format from its first bytes."""

import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import BinaryIO, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from stockade.core.errors import StockadeError
from stockade.formats.table.decoding import decoded_head, utf8_chunks
from stockade.formats.table.files.arff import arff_file
from stockade.formats.table.files.arrow import arrow_stream, feather_file, parquet_file
from stockade.formats.table.files.records import json_document, json_lines
from stockade.formats.table.files.zeek import zeek_log
from stockade.formats.table.table import Table

MAX_LIBSVM_CELLS = 500_000_000

_LABEL = r"[-+]?[\d.]++(?:[eE][-+]?\d++)?"
_COMMENTS = r"(?>\s*+(?:#|//|```).*+\n)*+\s*+"


class Format(NamedTuple):
    """A sort of table file. Its reader takes the file, its name, and the folded names of the wanted columns."""

    name: str
    start: str | bytes  # a pattern for the first characters, or bytes
    read: Callable[[BinaryIO, str, Collection[str]], Iterator[Table]]


def format_of(head: bytes) -> Format | None:
    """None for delimited text, which has no mark of its own."""
    text = decoded_head(head)
    for known in FORMATS:
        if re.match(known.start, head) if isinstance(known.start, bytes) else re.match(known.start, text):
            return known
    return None


def _refuse_markup(file: BinaryIO, source: str, expected: Collection[str]) -> NoReturn:
    """Many programs export a web page under the name of a workbook."""
    head = decoded_head(file.read(1 << 12)).lstrip().lower()
    language = "XML" if head.startswith("<?xml") and "<html" not in head else "HTML"
    raise StockadeError(
        f"{source} is {language}, not a workbook or a table; open it in a spreadsheet, and save it as .xlsx or CSV."
    )


def _libsvm(file: BinaryIO, source: str, expected: Collection[str]) -> Iterator[Table]:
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
    Format("Parquet", b"PAR1[\x00-\x1f]", parquet_file),
    Format("Feather", b"ARROW1\0", feather_file),
    Format("an Arrow stream", b"\xff{4}", arrow_stream),
    Format("markup", r"(?i)\s*+<(?:[!?]|(?:html|head|body|meta|style|div|table)[\s>])", _refuse_markup),
    Format("a Zeek log", r"#separator \S", zeek_log),
    Format("JSON Lines", _COMMENTS + r'\{[ \t]*+".*\}[ \t,]*+(?:[\r\n]|$)', json_lines),
    Format("JSON", _COMMENTS + r'(?:\[\s*+)?\{\s*+"', json_document),
    Format("ARFF", r"(?i)(?>\s*+%.*+\n)*+\s*+@relation", arff_file),
    Format(
        "LIBSVM",
        rf"(?>\s*+#.*+\n|\s*+{_LABEL}[ \t]*+\r?\n)*+\s*+{_LABEL}"
        r"(?:[ \t]++qid:\d++)?(?>[ \t]++\d++:[-+.\deE]++)++[ \t]*+(?:[#\r\n]|$)",
        _libsvm,
    ),
)
