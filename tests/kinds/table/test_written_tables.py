"""A table in a file gives the verdicts of the same table in memory, or a refusal that names the cause."""

import csv
import io
import json
import random

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import stockade
from stockade import StockadeError
from stockade.core.text import defused, fold_text
from stockade.formats.table import decoding
from stockade.formats.table.columns import as_text
from stockade.formats.table.reading import read_tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

AGENTS = ["curl", "007", "7", "a, b", 'say "no"', "curl,3,3\ncurl", "x\t1\t1\ny", "a;b|c", "it's", "x\nExported: May"]


def random_frame(seed, count):
    chance = np.random.default_rng(seed)
    malicious = chance.random(count) < 0.5
    return pd.DataFrame(
        {
            "agent": chance.choice(AGENTS, count),
            "size": chance.integers(100, 5000, count) + 3000 * malicious,
            "entropy": np.where(chance.random(count) < 0.1, np.nan, chance.uniform(1, 6, count).round(3) + malicious),
            "links": chance.integers(5, size=count) + 3 * malicious,
            "label": np.where(malicious, "malicious", "benign"),
        }
    )


FRAME = random_frame(0, 60)[["size", "entropy", "links", "label"]].fillna(3.5).round(3)
ROWS = FRAME.to_csv(index=False, header=False)


@pytest.fixture(scope="module")
def detector():
    return stockade.train(random_frame(1, 400), label="label", model="svm", holdout=0, n_jobs=1)


def by_csv(frame, chance):
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.writer(text := io.StringIO(), delimiter=chance.choice(",;\t|"), quoting=quoting)
    writer.writerows([list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()])
    return text.getvalue()


def by_pandas(frame, chance):
    separator, decimal = chance.choice([",.", ";,", "\t.", "|."])
    return frame.to_csv(sep=separator, decimal=decimal, index=chance.random() < 0.5, na_rep=chance.choice(["", "NA"]))


def by_r(frame, chance):
    """As write.csv, write.csv2 and write.table do, with row names or without."""
    separator, decimal, is_table = chance.choice([(",", ".", 0), (";", ",", 0), *((mark, ".", 1) for mark in " \t,")])

    def cell(value):
        if isinstance(value, str):
            return '"' + value.replace('"', '\\"' if is_table else '""') + '"'
        return "NA" if pd.isna(value) else str(value).replace(".", decimal)

    lines = [list(frame), *frame.astype(object).to_numpy().tolist()]
    if chance.random() < 0.7:
        names = [[] if is_table else [""], *([str(number + 1)] for number in frame.index)]
        lines = [name + line for name, line in zip(names, lines, strict=True)]
    return "".join(separator.join(map(cell, line)) + "\n" for line in lines)


@pytest.mark.parametrize("write", [by_csv, by_pandas, by_r])
def test_any_written_table_gives_the_verdicts_of_the_table_in_memory(detector, tmp_path, monkeypatch, write):
    for seed in range(60):
        chance = random.Random(seed)
        monkeypatch.setattr(decoding, "BLOCK_BYTES", chance.choice([1 << 20, 1500]))
        frame = random_frame(seed, chance.choice([1, 2, 5, 150])).sample(frac=1, random_state=seed)
        frame = frame[chance.sample(list(frame), 5)].drop(columns=chance.choice([[], ["label"]]))
        (tmp_path / "new").write_text(text := write(frame, chance), newline="")
        scores = detector.decision_function(tmp_path / "new")
        np.testing.assert_allclose(scores, detector.decision_function(frame), atol=1e-9, err_msg=text[:300])


def read(tmp_path, content, expected=("label",)):
    (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_tables([tmp_path / "table"], expected=expected)


def assert_holds(table, frame):
    for name in frame:
        cells = as_text(table.cells[table.position(name)]).to_pylist()
        assert list(map(type(frame[name].tolist()[0]), cells)) == frame[name].tolist()


def workbook(*edits):
    book = openpyxl.Workbook()
    for row in [list(FRAME), *FRAME.to_numpy().tolist()]:
        book.active.append(row)
    for edit in edits:
        edit(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


def add_hidden_sheet(book):
    book.create_sheet("lists", 0).sheet_state = "hidden"
    for number in range(99):
        book["lists"].append([number, "label"])


def add_cover(book):
    cover = book.create_sheet("cover", 0)
    cover["A1"] = "Weekly export"
    cover["C200"] = "Internal"


def arrow_stream():
    table = pa.table(FRAME)
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=25)
    return file.getvalue()


RECORDS = FRAME.to_dict("records")
ARFF = "@relation r\n@attribute\tsize real % bytes\n@attribute entropy real\n@attribute links real\n"
FORMS = {
    "row names, unquoted": lambda: FRAME.to_csv(index_label=False),
    "a separator after each row": lambda: "size,entropy,links,label\n" + ROWS.replace("\n", ",\n"),
    "a separator after the header": lambda: "size,entropy,links,label,\n" + ROWS,
    "a comment with commas": lambda: "# by the gateway, version 2, on Monday, at noon\n" + FRAME.to_csv(index=False),
    "NumPy's header": lambda: "# size entropy links label\n" + ROWS,
    "NumPy's header and spaces": lambda: "# size entropy links label\n" + ROWS.replace(",", " "),
    "a header with another separator": lambda: "size entropy links label\n" + ROWS.replace(",", "\t"),
    "many comments": lambda: "# a, b\n" * 70 + FRAME.to_csv(index=False),
    "single quotes": lambda: FRAME.to_csv(index=False, quotechar="'", quoting=csv.QUOTE_NONNUMERIC),
    "a hidden sheet": lambda: workbook(add_hidden_sheet),
    "a cover sheet": lambda: workbook(add_cover),
    "an Arrow stream": arrow_stream,
    "wrapped JSON": lambda: json.dumps({"count": 60, "data": RECORDS}, indent=1),
    "wrapped JSON on one line": lambda: json.dumps({"size": 60, "hits": {"all": RECORDS}, "errors": [{"code": 1}]}),
    "ARFF with tabs": lambda: ARFF + "@attribute label string\n@data\n" + ROWS.replace(",", "\t"),
    "ARFF with comments": lambda: ARFF + "@attribute label string\n@data\n" + ROWS.replace("\n", " % it's so\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_are_read(tmp_path, form):
    assert_holds(read(tmp_path, FORMS[form](), list(FRAME)), FRAME)


@pytest.mark.parametrize("expected", [["size", "links"], []])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("size,entropy,links,label,approve,reject\n" + ROWS, "6 cells in its header .* and 4 in its rows"),
        (
            "links,size,entropy\n" + FRAME.iloc[:, [2, 0, 1, 3]].to_csv(index=False, header=False),
            "3 cells in its header",
        ),
        ("id,size,entropy,links\n" + FRAME.to_csv(header=False), "4 cells in its header"),
        ('"size","entropy","links"\n"1",5,0.5,\n"2",7,0.25,\n', "3 cells in its header"),
        ("<html><body><table><tr><td>size</td></tr></table>", "is HTML"),
        ('{"may": [{"a": 1}], "june": [{"a": 2}]}', "lists of records under 'may', 'june'"),
    ],
    ids=lambda value: value[:12],
)
def test_forms_that_are_refused_by_name(tmp_path, content, message, expected):
    with pytest.raises(StockadeError, match=message):
        read(tmp_path, content, expected)


def test_numbered_rows_that_end_blank_are_not_shifted_onto_a_models_column(tmp_path):
    rows = "".join(f"{number},500,0.5,\n" for number in range(1, 30))
    with pytest.raises(StockadeError, match="3 cells in its header"):
        read(tmp_path, "size,entropy,links\n" + rows, ["size", "entropy", "links"])
    with_identifier = read(tmp_path, "id,size,entropy\n" + rows, ["size", "entropy"])
    assert set(with_identifier.numbers(with_identifier.position("size")).values) == {500}


def test_a_lone_record_may_hold_a_list_of_records(tmp_path):
    table = read(tmp_path, json.dumps({"size": 3, "label": "benign", "sections": [{"size": 1}, {"size": 2}]}))
    assert table.numbers(table.position("size")).values.tolist() == [3]


def test_a_merged_cell_stands_in_each_of_its_rows(tmp_path):
    content = workbook(lambda book: book.active.merge_cells("C3:C6"), lambda book: book.active.merge_cells("D2:D3"))
    expected = FRAME.copy()
    expected.loc[1:4, "links"] = FRAME["links"][1]
    expected.loc[1, "label"] = FRAME["label"][0]
    assert_holds(read(tmp_path, content), expected)


def test_a_folder_of_parquet_parts(detector, tmp_path):
    frame = random_frame(2, 90).assign(agent=["007", "a, b", "7"] * 30)
    frame.to_parquet(tmp_path / "parts", partition_cols=["agent"], index=False)
    (tmp_path / "parts" / "_SUCCESS").touch()
    expected = detector.decision_function(frame)
    np.testing.assert_allclose(np.sort(detector.decision_function(tmp_path / "parts")), np.sort(expected))
    assert sorted(read_tables([tmp_path / "parts"]).texts(4)) == sorted(frame["agent"])
    (tmp_path / "parts" / "notes.txt").touch()
    with pytest.raises(StockadeError, match=r"notes\.txt is not Parquet"):
        read_tables([tmp_path / "parts"])


@pytest.mark.parametrize("cell", ["007", "0x1F", "2026-01-02", "true"])
def test_a_code_stays_text_however_far_down_it_comes(tmp_path, cell):
    lines = "".join(f"{'' if cell[0] != '0' else row},05 May 07:00,{row}.5\n" for row in range(2000))
    table = read(tmp_path, f"code,day,rate\n{lines}{cell},x,1\n")
    assert (table.texts(0)[-1], table.cells[2].type) == (cell, pa.float64())


def test_a_column_may_change_its_type_between_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 200)
    cells = ["1"] * 100 + ["25"] * 100 + ["2.5"] * 100 + [""] * 100
    for last, value in (("3", 3), ("3.125", 3.125), ("high", np.nan)):
        table = read(tmp_path, "a,b\n" + "".join(f"{cell},x\n" for cell in [*cells, last]))
        np.testing.assert_array_equal(table.numbers(0).values, [float(cell or "nan") for cell in cells] + [value])


def test_parsed_columns_still_show_the_files_decimal_mark(tmp_path):
    assert read(tmp_path, "rate\tprice\n" + "0.5\t1,200\n" * 20).numbers(1).values[0] == 1200


@pytest.mark.parametrize("cell", ["+A1", "-A1", "-1+1", "=1", "@x", " +cmd", "\t=1"])
def test_every_formula_is_defused_and_read_back(cell):
    assert defused(cell) == f"'{cell}"
    assert fold_text(defused(cell)) == fold_text(cell)


def test_numbers_and_dashes_are_not_defused():
    cells = ["-1", "+1.5e-3", "-1,5", "-5%", "-", "--", "-inf"]
    assert list(map(defused, cells)) == cells


@pytest.mark.parametrize("block_bytes", [1 << 20, 200])
def test_a_row_of_blanks_keeps_its_place(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", block_bytes)
    frame = pd.DataFrame({"size": np.arange(400.0), "links": 1.0})
    frame.iloc[np.r_[0, 30, 40:300]] = np.nan
    table = read(tmp_path, frame.to_csv(index=False) + ",\n" * 300)
    np.testing.assert_array_equal(table.numbers(0).values, frame["size"])
    assert table.notes[0].endswith("left out: 300.")
