"""Reading real and generated tables beside pandas, from a file to typed columns.

Both readers end with floats in every column that is mostly numbers, so pandas converts those that a few dirty cells
left as text. Stockade also works out the format, the separator and the header, which pandas is told.
"""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from corpora import SECURITY_TABLES
from harness import heading, in_turns, options, row
from speed import frame_of

from stockade.formats.table.reading import read_tables

JSON_CELLS = 3_000_000  # a record repeats every name, so only the first rows of a large table are written as JSON


def csv_files(folder):
    """Each table's name and its CSV text."""
    for name, (files, _) in SECURITY_TABLES.items():
        yield name, gzip.decompress((folder / files[0]).read_bytes())
    for n_rows in (300, 3000, 100_000):
        yield "Generated", frame_of(n_rows).to_csv(index=False).encode()
    normal = pd.DataFrame(np.random.default_rng(0).normal(size=(50_000, 20))).add_prefix("f")
    yield "Generated, 17 digits", normal.to_csv(index=False).encode()


def ours(path, numeric):
    table = read_tables([path])
    return table, [table.numbers(position).values for position in numeric]


def theirs(read, path, numeric):
    frame = read(path)
    left_as_text = [position for position, stored in enumerate(frame.dtypes) if stored.kind not in "biuf"]
    dirty = numeric.intersection(left_as_text)
    return frame, [pd.to_numeric(frame.iloc[:, position], errors="coerce") for position in dirty]


def cell(read, path, numeric):
    pandas, stockade = in_turns(partial(theirs, read, path, numeric), partial(ours, path, numeric))
    return f"{1000 * stockade:,.1f}; {pandas / stockade:.1f}x"


def measure(name, text, scratch):
    plain, packed, lines = (scratch / file for file in ("table.csv", "table.csv.gz", "table.jsonl"))
    plain.write_bytes(text)
    packed.write_bytes(gzip.compress(text, 6))
    table = read_tables([plain])
    numeric = {position for position in range(len(table.names)) if table.is_numeric(position)}
    read_csv = partial(pd.read_csv, header=0 if table.has_header else None)
    records = read_csv(plain, nrows=JSON_CELLS // len(table.names))
    records.to_json(lines, orient="records", lines=True, double_precision=15)
    readers = (read_csv, plain), (read_csv, packed), (partial(pd.read_json, lines=True), lines)
    row(name, f"{len(table):,} x {len(table.names):,}", *(cell(read, path, numeric) for read, path in readers))


if __name__ == "__main__":
    given = options(__doc__, (*SECURITY_TABLES, "Generated", "Generated, 17 digits"))
    heading("Reading tables", "Table", "Rows x columns", "CSV", "CSV, gzipped", "JSON Lines")
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in csv_files(given.data):
            if name in given.only:
                measure(name, text, Path(scratch))
