"""Writing an audit's evaded samples to a file that training can read."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, replace_atomically
from stockade.formats.pdf.columns import PDF_COLUMNS
from stockade.formats.pdf.structure import pdf_features
from stockade.formats.table.table import Table
from stockade.report.csv_files import table_rows, write_csv

_ENVELOPE = b"From MAILER-DAEMON Thu Jan  1 00:00:00 1970\n"
_TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".parquet"})


def write_evasions(path: PathLike, samples: Any, unit: str) -> None:
    """Messages go into an mbox, and PDFs into a new folder, unless the name is a table's: that gets their counts.

    Rows go into a Parquet or TSV file if the name says so, and otherwise into a CSV.
    """
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    if isinstance(samples, list) and all(isinstance(sample, bytes) for sample in samples):
        if unit != "file":
            _write_mbox(path, samples)
            return
        if _TABLE_SUFFIXES.isdisjoint(suffixes):
            _write_pdfs(Path(path), samples)
            return
        samples = _counts_of(samples)
    is_flat = isinstance(samples, list) or len(getattr(samples, "shape", ())) == 1
    table = Table.from_python({"text": np.array(list(samples), object)} if is_flat else samples)
    if ".parquet" in suffixes:
        _write_parquet(path, table)
    else:
        write_csv(path, table_rows(table), "\t" if ".tsv" in suffixes else ",")


def _write_parquet(path: PathLike, table: Table) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    with replace_atomically(path) as file:
        parquet.write_table(pa.table(list(table.cells), names=list(table.names)), file)


def _counts_of(files: Sequence[bytes]) -> dict[str, list[int | str]]:
    rows = list(map(pdf_features, files))
    return {name: [row[position] for row in rows] for position, name in enumerate(PDF_COLUMNS)}


def _write_pdfs(folder: Path, files: Sequence[bytes]) -> None:
    """Write numbered files in a new folder. They are still malicious, so only the owner may read them."""
    if folder.exists():
        raise StockadeError(f"{folder} exists already; name a new folder for the edited PDFs.")
    folder.mkdir(mode=0o700)
    digits = len(str(len(files)))
    for number, content in enumerate(files, 1):
        (folder / f"{number:0{digits}}.pdf").write_bytes(content)


def _write_mbox(path: PathLike, messages: Sequence[bytes]) -> None:
    """Write the messages as an mbox. They are the user's own mail, so only the owner may read it."""
    with replace_atomically(path, private=True) as file:
        for message in messages:
            content = re.sub(rb"\AFrom [^\n]*\n", b"", message)
            content = re.sub(rb"(?m)^(>*From )", rb">\1", content)
            file.write(_ENVELOPE + content + (b"\n" if content.endswith(b"\n") else b"\n\n"))
