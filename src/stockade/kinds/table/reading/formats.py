"""Tables that are not delimited text. Each is read by its own library."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from stockade.core.errors import StockadeError, quote_some
from stockade.kinds.table.reading.table import Table

MAX_UNZIPPED_BYTES = 4 << 30
MAX_LIBSVM_CELLS = 500_000_000
DATA_SHEET_ROWS = 10  # a sheet with fewer is taken for notes

_LIBSVM_LINE = re.compile(
    r"(?:\s*+#.*\n|\s*+[-+]?[\d.]+[ \t]*\r?\n)*+\s*[-+]?[\d.]+"
    r"(?:[ \t]+qid:\d+)?(?:[ \t]+\d+:[-+.\deE]+)+[ \t]*(?:[#\r\n]|$)"
)
_ARFF_START = re.compile(r"(?:\s*+%.*\n)*+\s*@relation", re.IGNORECASE)

Reader = Callable[[BinaryIO, str], Iterator[Table]]


def reader_for(head: bytes) -> tuple[str, Reader] | None:
    """The format's name and its reader, judged by the first bytes."""
    text = head.decode("utf-8-sig", "replace")
    if head.startswith(b"PAR1"):
        return "Parquet", _parquet
    if re.match(r'(?:\s*+(?:#|//|```).*\n)*+\s*(\[\s*)?\{\s*"', text):
        return "JSON", _json_records
    if _ARFF_START.match(text):
        return "ARFF", _arff
    return ("LIBSVM", _libsvm) if _LIBSVM_LINE.match(text) else None


def is_container(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def unpacked(file: BinaryIO, source: str) -> BinaryIO:
    """A workbook's data sheet as CSV, so that titles and empty rows get the usual care; or a zip's one file."""
    content = io.BytesIO(file.read())
    if zipfile.is_zipfile(content):
        archive = zipfile.ZipFile(content)
        entries = [
            entry for entry in archive.infolist() if not entry.is_dir() and not entry.filename.startswith("__MACOSX")
        ]
        if sum(entry.file_size for entry in entries) > MAX_UNZIPPED_BYTES:
            raise StockadeError(
                f"{source} unpacks to over {MAX_UNZIPPED_BYTES >> 30} GB; unpack it, or save it as CSV."
            )
        if len(entries) == 1:
            return archive.open(entries[0])  # type: ignore[return-value]
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        content.seek(0)
        workbook = CalamineWorkbook.from_filelike(content)
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise StockadeError(f"{source} is neither a readable workbook nor a zip of one table ({error}).") from None
    if len(full := [name for name, rows in sheets.items() if len(rows) >= DATA_SHEET_ROWS]) > 1:
        raise StockadeError(f"{source} has data on the sheets {quote_some(full)}; save the one you mean on its own.")
    text, rows = io.StringIO(), max(sheets.values(), key=len, default=[])
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([_cell_text(cell) for cell in row] for row in rows)
    return io.BytesIO(text.getvalue().encode("utf-8-sig"))


def _cell_text(cell: Any) -> str:
    return "" if cell is None else repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _of_rows(names: list[str], rows: list[Any], source: str) -> Table:
    return Table.of(
        names, [pa.array([_cell_text(row[place]) for row in rows], pa.string()) for place in range(len(names))], source
    )


def _parquet(file: BinaryIO, source: str) -> Iterator[Table]:
    import pyarrow.parquet

    stored, n_read = pyarrow.parquet.ParquetFile(file if file.seekable() else io.BytesIO(file.read())), 0
    names = [
        field.name
        for field in stored.schema_arrow
        if not (pa.types.is_nested(field.type) or field.name.startswith("__index_level_"))
    ]
    for batch in stored.iter_batches(max(1, (1 << 21) // max(1, len(names))), columns=names):
        cells = [
            c if pa.types.is_integer(c.type) or pa.types.is_float64(c.type) else c.cast(pa.string())
            for c in batch.columns
        ]
        yield Table.of(names, cells, source, n_read + 1)
        n_read += len(batch)


def _json_records(file: BinaryIO, source: str) -> Iterator[Table]:
    """JSON Lines, or one list of records. A nested field is named `outer.inner`, and an absent one is missing."""

    def flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        if not prefix and dict not in map(type, record.values()):
            return record
        nested = (
            flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
            for key, value in record.items()
        )
        return {name: value for part in nested for name, value in part.items()}

    text, records = file.read().decode("utf-8-sig"), []
    if text.lstrip().startswith("["):
        records = list(map(flat, json.loads(text)))
    else:
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            try:
                records += [flat(json.loads(line))] if line.strip() and not line.startswith(("#", "//", "```")) else []
            except (ValueError, AttributeError):
                raise StockadeError(
                    f"Line {number} of {source} is not a JSON record: {line[:40]!r}. Mend or remove it."
                ) from None
    names = list({name: None for record in records for name in record})
    yield _of_rows(names, [[record.get(name) for name in names] for record in records], source)


def _arff(file: BinaryIO, source: str) -> Iterator[Table]:
    import arff

    try:
        relation = arff.loads(file.read().decode("utf-8-sig"))
    except arff.ArffException as error:
        raise ValueError(str(error)) from None
    yield _of_rows([name for name, _ in relation["attributes"]], relation["data"], source)


def _libsvm(file: BinaryIO, source: str) -> Iterator[Table]:
    """The label is `label`, and the feature with index 7 is `f7`."""
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(io.BytesIO(file.read().removeprefix(b"\xef\xbb\xbf")), zero_based=True)
    used = np.unique(X.indices)
    if len(y) * len(used) > MAX_LIBSVM_CELLS:
        raise StockadeError(
            f"{source} has over {MAX_LIBSVM_CELLS:,} cells as a table; "
            "fit HardenedSVC on it from Python, as a sparse matrix."
        )
    X = type(X)((X.data, np.searchsorted(used, X.indices), X.indptr), shape=(len(y), len(used))).tocsc()
    kind = np.int8 if np.isin(X.data, range(100)).all() else np.float64
    cells = [pa.array(y), *(pa.array(X[:, [column]].toarray().ravel().astype(kind)) for column in range(len(used)))]
    yield Table.of(["label", *(f"f{index}" for index in used)], cells, source, omits_zeros=True)
