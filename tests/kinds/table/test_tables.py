import bz2
import gzip

import numpy as np
import pytest

from stockade import StockadeError
from stockade.formats.table import decoding
from stockade.formats.table.cells import parse_number
from stockade.formats.table.labels import Labels
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import Table

CLEAN = "size,größe,kind,class\n1200,0.5,tcp,spam\n7,1.25,udp,ham\n30,2,tcp,ham\n"
SEMICOLONS = CLEAN.replace(",", ";")
VARIANTS = {
    "clean": CLEAN.encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "no last newline": CLEAN.strip().encode(),
    "pipes": CLEAN.replace(",", "|").encode(),
    "decimal commas": SEMICOLONS.replace(".", ",").replace("1200", "1.200").encode(),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("1.25", '"1,25"').encode(),
    "thousands": CLEAN.replace("1200", '"1,200"').encode(),
    "spaces and case": CLEAN.replace(",", " , ").replace("tcp", "TCP", 1).replace("class", "Class").encode(),
    "empty rows": ("\n" + CLEAN.replace("ham\n", "ham\n\n  \n") + ",,,\n,,,\n").encode(),
    "title": ("Export of Monday, 3 May\n\n" + CLEAN).encode(),
    "padded title": ("Export;;;\n;;;\n" + SEMICOLONS).encode(),
    "units row": CLEAN.replace("class\n", "class\n[bytes],kg,,\n").encode(),
    "full-width digits": CLEAN.replace("30", "\uff13\uff10").encode(),
    "separator hint": ("sep=;\n" + SEMICOLONS).encode(),
    "trailing separators": CLEAN.replace("\n", ",,\n").encode(),
}


@pytest.fixture
def read(tmp_path):
    def call(*contents, **options):
        for index, content in enumerate(contents):
            (tmp_path / f"{index}.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tables([tmp_path / f"{index}.csv" for index in range(len(contents))], **options)

    return call


def contents(table):
    size, other, kind, label = (table.position(name) for name in ("size", "größe", "kind", "class"))
    words = [table.words(position) for position in (kind, label)]
    return [table.numbers(position)[0].tolist() for position in (size, other)], [
        w.mapped(w.texts).tolist() for w in words
    ]


EXPECTED = [[1200, 7, 30], [0.5, 1.25, 2]], [["tcp", "udp", "tcp"], ["spam", "ham", "ham"]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, variant):
    table = read(VARIANTS[variant])
    assert (contents(table), len(table.names), table.row.tolist()) == (EXPECTED, 4, [1, 2, 3])


def test_files_are_stacked_by_column_name(read):
    table = read(CLEAN, "CLASS;kind;größe;size\nspam;icmp;0,75;4\n")
    assert contents(table)[0] == [[1200, 7, 30, 4], [0.5, 1.25, 2, 0.75]]
    assert table.place(3).endswith("1.csv:1")


@pytest.mark.parametrize(
    ("text", "has_header", "n_rows"),
    [
        ("0,tcp,1\n5,udp,0\n2,tcp,1\n", False, 3),
        ("0,tcp,1\n", False, 1),
        ("?,0.5,1\n5,0.1,0\n", False, 2),
        (",,,1\n5,1,1,0\n5,1,2,0\n", False, 3),
        ("0.1 0.2 1 \n0.3 0.4 -1 \n", False, 2),
        ("0,1,2,3\n0,0,1,1\n1,0,1,0\n", True, 2),
        ("669,161,12,label\n0,0,1,1\n1,0,1,0\n", True, 2),
        ("colour,label\nred,spam\nblue,ham\n", True, 2),
        ("red,spam\nblue,ham\nred,ham\n", False, 3),
        ("size\n4\n5\n", True, 2),
    ],
)
def test_a_header_is_recognised_and_no_row_is_lost(read, text, has_header, n_rows):
    table = read(text)
    assert (table.has_header, len(table)) == (has_header, n_rows)


def test_a_file_in_many_pieces(read, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 256)
    table = read("a,é\n" + "".join(f'{n},"two\nlines é"\n' for n in range(500)))
    assert table.numbers(0)[0].tolist() == (table.row - 1).tolist() == list(range(500))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (CLEAN + "1,2\n", "2 cells where the others have 4"),
        ("1,2\n3,4,5\n6,7,8\n9,1,2\n", "2 cells where the others have 3"),
        (gzip.compress(CLEAN.encode() * 99)[:-20], "cut short"),
        (bytes(range(256)) * 9, "not a text table"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files(read, content, message):
    with pytest.raises(StockadeError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("text", "thousands", "value"),
    [
        ("1e3", ",", 1000),
        ("1,234.5", ",", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1 234", ",", 1234),
        ("5%", ",", 0.05),
        ("0,123", ",", 0.123),
        ("1,234", ",", 1234),
        ("1,234", ".", 1.234),
        ("1.234", ".", 1234),
        ("1.234", "", 1.234),
        ("1.5", ".", 1.5),
        ("12,34,567", ".", 1234567),
        ("($1,200.50)", ",", -1200.5),
        ("1_0", ",", None),
        ("1.2.3", ",", None),
    ],
)
def test_numbers(text, thousands, value):
    assert parse_number(text, thousands) == value


def labels_of(values, name="class", **options):
    words = Table.from_python({name: np.array(values, object)}).words(0)
    return Labels.choose(name, words, **options).classes(words).tolist()


@pytest.mark.parametrize(
    "values",
    [["0", "1"], ["-1", "+1"], ["0.0", "1.0"], ["Ham ", "SPAM"], ["FALSE", "true"], ["B", "S"], ["other", "malware"]],
)
def test_clear_labels(values):
    assert labels_of([*values, ""]) == [0, 1, -1]


def test_labels_that_need_the_users_word():
    assert labels_of(["normal", "smurf", "neptune"]) == [0, 1, 1]
    assert labels_of(["a", "b", "c"], positive=["B"]) == [0, 1, 0]
    assert labels_of(["a", "b", "c"], negative=["b"]) == [1, 0, 1]
    for values, name in [
        (["a", "b"], "class"),
        (["1", "2"], "class"),
        (["0", "1"], "is_legitimate"),
        (["ham", "spam", "hma"], "class"),
    ]:
        with pytest.raises(StockadeError, match="--positive"):
            labels_of(values, name)
