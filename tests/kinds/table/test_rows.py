"""No row is lost or invented, whatever a cell holds and wherever a block ends."""

import bz2
import csv
import io
import json
import random
import struct
import tracemalloc
import uuid

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from stockade import StockadeError
from stockade.detector.sources import Sources
from stockade.formats.table import decoding
from stockade.formats.table.columns import as_text
from stockade.formats.table.labels import Labels
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import Table
from stockade.kinds.table.kind import TABLE
from stockade.report.csv_files import table_rows, write_csv

HEADER = ["size", "text", "label"]
BODY = "".join(f"{10 + n},word {n},{n % 2}\n" for n in range(30))
CLEAN = "size,text,label\n" + BODY


@pytest.fixture
def read(tmp_path):
    def call(content):
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tables([tmp_path / "table"])

    return call


def rows_of(table):
    return [list(row) for row in zip(*(as_text(column).to_pylist() for column in table.cells), strict=True)]


def random_rows(seed, pieces):
    chance = random.Random(seed)
    return [[str(n), "".join(chance.choices(pieces, k=chance.randint(1, 6))), str(n % 2)] for n in range(150)]


@pytest.mark.parametrize("seed", range(24))
def test_what_a_csv_writer_wrote_comes_back(read, monkeypatch, seed):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", [1 << 20, 997, 400][seed % 3])
    rows = random_rows(seed, ["a", "é", " ", '"', '""', ",", ";", "\t", "\n", "\r", "\r\n", "\\", ', "', "total"])
    text = io.StringIO()
    quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][seed // 12]
    csv.writer(text, delimiter=",;\t|"[seed % 4], quoting=quoting).writerows([HEADER, *rows])
    assert rows_of(read(text.getvalue())) == rows


@pytest.mark.parametrize("seed", range(24))
def test_quotes_in_a_file_that_never_quotes_lose_no_row(read, monkeypatch, seed):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", [1 << 20, 997][seed % 2])
    rows = random_rows(seed, ["word"] * [3, 30, 200][seed % 3] + [" ", '"'])
    table = read("".join("\t,;"[seed // 8].join(row) + "\n" for row in [HEADER, *rows]))
    assert [[size, text.replace('"', "").strip(), label] for size, text, label in rows_of(table)] == [
        [size, text.replace('"', "").strip(), label] for size, text, label in rows
    ]


@pytest.mark.parametrize(
    ("cell", "text"), [(r'"say \"no, thanks\""', 'say "no, thanks"'), (' "a, b"', "a, b"), (r'"C:\"', "C:\\")]
)
def test_other_habits_of_quoting(read, cell, text):
    assert rows_of(read(CLEAN + f"1,{cell},0\n"))[-1] == ["1", text, "0"]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN + "Total,,15\n", "follows the data"),
        (CLEAN + ",Grand total,15\n", "follows the data"),
        (CLEAN + "\n(30 rows)\nExported on 3 May,,\n", "follows the data"),
        (CLEAN.replace("\n20,", "\n\ufeffsize,text,label\n20,"), "header comes again"),
        (CLEAN.replace("\n11,", "\nsize,text,label\n11,") + "size,text,label\n", "header comes again"),
        (CLEAN.replace("label\n", "label\nbytes,,\n"), "units"),
        (CLEAN.replace("\n", ",\n").replace("29,1,", "29,1,stray"), "no name"),
    ],
    ids=lambda value: value[-20:],
)
def test_what_is_not_a_row_is_left_out_and_named(read, content, note):
    table = read(content)
    assert rows_of(table) == rows_of(read(CLEAN))
    assert [note in each for each in table.notes] == [True]


@pytest.mark.parametrize(
    "content",
    [
        "text,label\n" + "hello,0\nwin,1\n" * 10 + "total,1\n",
        "size,rate,label\nunknown,unknown,spam\n" + "1,2,spam\n3,4,ham\n" * 10,
    ],
)
def test_an_odd_row_of_data_is_kept(read, content):
    assert len(read(content)) == 21


def test_a_header_in_another_order_is_refused(read):
    with pytest.raises(StockadeError, match=r"row 31 .* another order"):
        read(CLEAN + "label,text,size\n1,a,5\n")


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32", "cp1252", "utf-8"])
def test_an_encoding_holds_across_blocks(read, monkeypatch, encoding):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 101)
    assert rows_of(read((CLEAN + "1,été,0\n" * 30).encode(encoding)))[30:] == [["1", "été", "0"]] * 30


def test_a_stray_byte_changes_no_other_cell(read):
    assert rows_of(read("a,b\n1,été\n".encode() + b"2,\xe9\n")) == [["1", "été"], ["2", "é"]]


def test_an_oversized_row_is_named_as_such(read, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(decoding, "MAX_ROW_BYTES", 5000)
    with pytest.raises(StockadeError, match="a row of over"):
        read(CLEAN + "1," + "a" * 9000 + ",0\n")


def test_each_column_has_its_own_decimal_mark(read):
    table = read('rate,price,comment\n1.234,"1,5","1,2"\n2.345,1.200,\n3.456,"2,25",\n')
    assert [table.numbers(position).values.tolist() for position in (0, 1)] == [
        [1.234, 2.345, 3.456],
        [1.5, 1200, 2.25],
    ]
    assert read("rate;comment\n1.234;1,2\n2.345;\n3.456;fine\n").numbers(0).values[0] == 1.234
    with pytest.raises(StockadeError, match="decimals or thousands"):
        read("a;b\n1,200;x\n3,500;y\n").numbers(0)


def test_zeek_logs(read):
    head = "#separator \\x09\n#unset_field\t-\n#fields\tts\tagent\tbytes\n#types\ttime\tstring\tcount\n"
    table = read((head + '1.250\t"a\t-\n2.125\t-\t7\n#close\t2026\n') * 2)
    assert (table.names, rows_of(table)) == (("ts", "agent", "bytes"), [["1.250", '"a', ""], ["2.125", "", "7"]] * 2)
    with pytest.raises(StockadeError, match="different fields"):
        read(head + "1\ta\t2\n" + head.replace("agent", "host"))


@pytest.mark.parametrize("block_bytes", [1 << 20, 300])
@pytest.mark.parametrize("odd", [{}, {"size": "big"}, {"size": 1.5}, {"new": True}, {"counts": [1]}, {"seen": 3}])
def test_json_lines_hold_what_the_records_hold(read, monkeypatch, block_bytes, odd):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", block_bytes)
    records = [
        {"size": n, "seen": "2026-01-02", "counts": [n, 2], "to": {"port": n}, "tags": ["a"]} for n in range(300)
    ]
    records[250] |= odd
    table = read("".join(json.dumps(record) + "\n" for record in records))
    expected = Table.from_python(records)
    assert table.names[:6] == ("size", "seen", "counts.0", "counts.1", "to.port", "tags")
    assert (table.names, rows_of(table)) == (expected.names, rows_of(expected))


def test_naming_both_classes_leaves_other_rows_out():
    words = Table.from_python({"label": [1, -1, 0]}).words(0)
    labels = Labels.choose("label", words, ["1"], ["0"])
    assert labels.extended(words).classes(words).tolist() == [1, -1, 0]


def test_compression(read):
    skipped_frame = struct.pack("<III", 0x184D2A50, 4, 0)
    packed = [
        bz2.compress(CLEAN.encode(), 6),
        skipped_frame + pa.compress(CLEAN.encode(), "zstd", asbytes=True),
        pa.compress(CLEAN.encode(), "lz4", asbytes=True),
    ]
    for content in packed:
        assert rows_of(read(content)) == rows_of(read(CLEAN))
        with pytest.raises(StockadeError, match="damaged"):
            read(content[:30] + bytes(9) + content[39:-9])


@pytest.mark.parametrize("write", [pyarrow.parquet.write_table, pyarrow.feather.write_feather])
def test_stored_types(read, write):
    columns = {
        "id": pa.array([uuid.UUID(int=2**128 - 1).bytes], pa.binary(16)),
        "wait": pa.array([1500], pa.duration("ms")),
        "counts": [[4, 5]],
    }
    write(pa.table(columns), file := io.BytesIO())
    assert rows_of(read(file.getvalue())) == [["\\xff" * 16, "1.5", "4", "5"]]


def test_arff_as_weka_reads_it(read):
    head = "@relation r\n@attribute 'an integer' integer\n@attribute day date \"yyyy-MM-dd\"\n@data\n"
    table = read(head + "1.5,2025-01-06,{2}\n{0 3, 1 2025-01-07}, {0.5}\n")
    assert rows_of(table) == [["1.5", "2025-01-06"], ["3", "2025-01-07"]]


def test_libsvm_labels_with_exponents(read):
    assert rows_of(read("1.0e+00 1:1 3:.5\n0.0e+00 1:2\n")) == [["1", "1", "0.5"], ["0", "2", "0"]]


def far_corner():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (far_corner, "spans over"),
        (lambda: "".join(f'{{"key{n}": 1}}\n' for n in range(10_000)), "different fields"),
        (lambda: '{"a": 1}\n' + '{"a":' * 100_000 + "1" + "}" * 100_000, "Line 2"),
        (lambda: '{"a":' * 200 + "1" + "}" * 200, "nested over"),
        (lambda: json.dumps({"a": [1] * 9000}) + '\n{"a": [1]}' * 50_000, "different fields"),
        (lambda: json.dumps({"a": dict.fromkeys(range(5000), 1)}) + '\n{"a": {}}' * 50_000, "different fields"),
        (lambda: "1," * 300_000, "columns; the limit"),
    ],
)
def test_small_files_that_would_make_huge_tables_are_refused(read, make, message):
    with pytest.raises(StockadeError, match=message):
        read(make())


@pytest.mark.parametrize("seed", range(8))
def test_long_runs_of_awkward_characters_are_read_or_refused_in_little_memory(tmp_path, seed):
    chance = random.Random(seed)
    pieces = ['"', '""', ",", ', "', "\n", "\\", "\u0301\u0316", "1", " ", "size,text,label\n"]
    runs = ("".join(chance.choices(pieces, k=2)) * 5000 for _ in range(3))
    (tmp_path / "table").write_text(CLEAN + "1," + "".join(runs) + ",0\n")
    tracemalloc.start()
    try:
        assert len(TABLE.read_examples(Sources([tmp_path / "table"], "label", ["1"], ["0"]))) >= 30
    except StockadeError as error:
        assert "cells where the others have 3" in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20 << 20


def test_a_written_cell_stays_one_cell(tmp_path):
    write_csv(tmp_path / "out.csv", table_rows(Table.from_python({"text": ["a\r=1+1", "b\nc"], "n": np.arange(2)})))
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["text", "n"], ["a\r=1+1", "0"], ["b\nc", "1"]]
