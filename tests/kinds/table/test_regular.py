"""The compiled reader of regular blocks, against Python's own `csv` and `float`."""

import csv
import io
import random
import re
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from stockade.formats.table.columns import as_text
from stockade.formats.table.delimited import reader as delimited
from stockade.formats.table.delimited.regular import typed_cells
from stockade.formats.table.files import decoding
from stockade.formats.table.reading import read_tables, stream_table

JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(?P<rest>(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?)")


def columns_of(rows, verbatim=(), separator=","):
    block = "".join(separator.join(row) + "\n" for row in rows).encode()
    return typed_cells(block, separator, len(rows[0]), verbatim, quoted=True, may_span_lines=False)


def test_every_number_is_pythons_float_to_the_bit():
    chance = random.Random(0)
    cells = ["-0.0", "0.0", "1e999", "1e-999", "9007199254740993.0", "4.9e-324", "0." + "0" * 30 + "1", "9" * 30 + ".5"]
    for _ in range(20_000):
        value = chance.uniform(-1, 1) * 10 ** chance.randint(-12, 12)
        cells += [repr(value), f"{value:.{chance.randint(1, 19)}f}", f"{value:.{chance.randint(0, 18)}E}"]
        # Beside a power of two, where the spacing of floats changes.
        cells.append(f"{2.0 ** chance.randint(-9, 30) * (1 + chance.randint(-9, 9) * 2.0**-54):.16e}")
    [column] = columns_of([[cell] for cell in cells])
    assert column.to_numpy().view(np.int64).tolist() == np.array(list(map(float, cells))).view(np.int64).tolist()


def test_a_cell_is_a_number_only_as_json_spells_one():
    chance = random.Random(1)
    alphabet = [*"0011223456789..-+eE :/x", "é", "000", "12345"]
    cells = ["".join(chance.choices(alphabet, k=chance.randint(1, 7))) for _ in range(20_000)]
    for cell, column in zip(cells, columns_of([["0.5"] * len(cells), cells]), strict=True):
        match = JSON_NUMBER.fullmatch(cell)
        is_number = match and (match["rest"] or (len(cell.lstrip("-")) <= 10 and cell != "-0"))
        assert column.to_pylist() == ([0.5, float(cell)] if is_number else ["0.5", cell])


@pytest.mark.parametrize(
    ("cells", "stored"),
    [
        (["1", "0", "9"], pa.int8()),
        (["1", "", '"-20"'], pa.float64()),
        (["1.234", "12.500", "7"], pa.string()),
        (["1.234", "0.500", "7"], pa.float64()),
        (["1.234", "1234.500", "7"], pa.float64()),
        (["", "", '""'], pa.string()),
    ],
)
def test_a_column_stays_text_while_its_point_may_group_digits(cells, stored):
    assert columns_of([[cell, "x"] for cell in cells])[0].type == stored


def test_verbatim_columns_print_as_they_were_written():
    rows = [["1.50", "9999999999", "-7", "1e3"], ["2", "", "12", "5"]]
    assert [as_text(column).to_pylist() for column in columns_of(rows, range(4))] == np.transpose(rows).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_any_bytes_are_cut_as_the_csv_module_cuts_them_or_refused(seed):
    chance = random.Random(seed)
    separator = ",\t ;"[seed]
    pieces = ["a", "long enough to span words", "7", '"', '"a""b"', f'"{separator}"', "\r\n", "\n", *[separator] * 3]
    n_read = 0
    for _ in range(5000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 9))) + chance.choice("\r\n")
        try:
            rows = list(filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)))
        except csv.Error:
            rows = []
        width = len(rows[0]) if rows else 2
        columns = typed_cells(text.encode(), separator, width, (), quoted=True, may_span_lines=True)
        if rows and all(len(row) == width for row in rows):
            assert [list(row) for row in zip(*(as_text(own).to_pylist() for own in columns), strict=True)] == rows
            n_read += 1
        else:
            assert columns is None
    assert n_read > 1000


def test_a_column_may_change_its_type_between_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 200)
    cells = ["1"] * 100 + ["2.5"] * 100 + [""] * 100
    for last, value in (("3", 3), ("3.125", 3.125), ("high", np.nan)):
        (tmp_path / "table").write_text("a,b\n" + "".join(f"{cell},x\n" for cell in [*cells, last]))
        expected = [float(cell or "nan") for cell in cells] + [value]
        np.testing.assert_array_equal(read_tables([tmp_path / "table"]).numbers(0).values, expected)


@pytest.mark.parametrize("seed", range(6))
def test_pieces_that_are_read_ahead_lose_no_row(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(delimited, "PIECE_BYTES", 60 + 50 * seed)
    monkeypatch.setattr(delimited, "PIECE_BYTES_PER_COLUMN", 1)
    chance = random.Random(seed)
    # A piece that lies inside this cell looks regular by itself.
    texts = ["word"] * 30 + ["a, b", "rows:\n" + "1,like these\n" * 60]
    rows = [[str(number), chance.choice(texts)] for number in range(400)]
    with (tmp_path / "table").open("w", newline="") as file:
        csv.writer(file).writerows([["number", "text"], *rows])
    table = read_tables([tmp_path / "table"])
    assert np.transpose([as_text(column).to_pylist() for column in table.cells]).tolist() == rows
    assert table.row.tolist() == list(range(1, 401))


def test_a_scan_reads_the_same_values_with_either_parser(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "sys", SimpleNamespace(modules={}))  # as before Numba is loaded
    (tmp_path / "table").write_text("a,b,c\n" + '1,-2.5,"30"\n,,\n0,,1e3\n' * 5)
    [as_texts], [typed] = (stream_table(tmp_path / "table", typed=typed) for typed in (False, True))
    assert (as_texts.cells[1].type, typed.cells[1].type) == (pa.string(), pa.float64())
    for position in range(3):
        np.testing.assert_array_equal(as_texts.numbers(position).values, typed.numbers(position).values)


def test_parsed_columns_still_show_the_files_decimal_mark(tmp_path):
    (tmp_path / "table").write_text("rate\tprice\n" + "0.5\t1,200\n" * 20)
    assert read_tables([tmp_path / "table"]).numbers(1).values[0] == 1200
