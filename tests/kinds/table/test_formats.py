import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from samples import traffic
from sklearn.datasets import dump_svmlight_file

import stockade
from stockade import StockadeError
from stockade.formats.table.reading import read_tables

FRAME = traffic(0, 120)


def arff(path):
    kinds = ["numeric"] * 4 + ["{tcp, udp, icmp}", "string"]
    head = "".join(f"@ATTRIBUTE '{name}' {kind}\n" for name, kind in zip(FRAME, kinds, strict=True))
    path.write_text(f"% a comment\n@RELATION traffic\n{head}@DATA\n" + FRAME.to_csv(index=False, header=False))


def excel(path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame([["Notes"]]).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["B1"] = "Weekly export"


def zipped(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", FRAME.to_csv(index=False))


WRITERS = {
    "excel": excel,
    "parquet": lambda path: (
        FRAME.astype({"protocol": "category", "signed": bool}).set_axis(FRAME.index * 2 % 7).to_parquet(path)
    ),
    "gzipped parquet": lambda path: path.write_bytes(gzip.compress(FRAME.to_parquet())),
    "arff": arff,
    "json lines": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "zip": zipped,
    "zstd": lambda path: path.write_bytes(pa.compress(FRAME.to_csv(index=False).encode(), "zstd", asbytes=True)),
    "with an index": lambda path: FRAME.to_csv(path),
}


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_dataframes_model_and_scores(name, tmp_path):
    WRITERS[name](path := tmp_path / "table.xlsx")
    expected = stockade.train(FRAME, label="class", model="svm").decision_function(FRAME)
    detector = stockade.train(path, label="class", model="svm")
    np.testing.assert_allclose([verdict.score for verdict in stockade.scan(detector, path)], expected, atol=1e-9)
    assert detector.recipe.columns.names == tuple(FRAME)[:-1]


def test_libsvm_leaves_out_zeros_even_whole_columns(tmp_path):
    X, y = FRAME.iloc[:, :4].to_numpy(), np.where(FRAME["class"] == "malicious", 1, -1)
    new = X[:20] * [0, 1, 1, 0]
    for name, rows in {"train": X, "new": new}.items():
        dump_svmlight_file(rows, y[: len(rows)], str(tmp_path / name), zero_based=False)
    expected = stockade.train(np.column_stack([X, y]), label=-1, model="svm").decision_function(new)
    detector = stockade.train(tmp_path / "train", model="svm")
    np.testing.assert_allclose(
        [verdict.score for verdict in stockade.scan(detector, tmp_path / "new")], expected, atol=1e-9
    )


def two_sheets():
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as book:
        for name in ("May", "June"):
            FRAME.to_excel(book, sheet_name=name)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (two_sheets(), "sheets 'May', 'June'"),
        (two_sheets()[:-200], "neither a readable workbook"),
        (FRAME.to_parquet()[:-9], "as Parquet"),
        (b'{"a": 1}\n{"a": \n', "Line 2"),
        (b"@relation x\n@attribute a numeric\n@data\n1,2\n", "as ARFF"),
        (b"1 1:2 3:4\n1 3:x\n", "as LIBSVM"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(StockadeError, match=message):
        read_tables([tmp_path / "table"])


def test_nested_json_fields_are_named_by_their_path(tmp_path):
    (tmp_path / "t").write_text('{"a": 1, "b": {"a": 2, "c": {"a": 3}}}\n{"a": 4}\n')
    table = read_tables([tmp_path / "t"])
    assert table.names == ("a", "b.a", "b.c.a")
    np.testing.assert_array_equal([table.numbers(n)[0] for n in range(3)], [[1, 4], [2, np.nan], [3, np.nan]])
