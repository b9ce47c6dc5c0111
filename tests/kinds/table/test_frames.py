import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stockade import StockadeError
from stockade.formats.table.objects import is_table
from stockade.formats.table.table import Table

ROWS = [
    {"size": 3, "rate": 0.5, "signed": True, "protocol": "TCP", "head": {"ttl": 64}, "bytes": [1, 2]},
    {"size": None, "rate": float("inf"), "signed": False, "protocol": None, "head": {"ttl": 8}, "bytes": [3, 4]},
]
FORMS = {
    "records": list,
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda rows: pd.DataFrame(rows).astype({"size": "Int64", "protocol": "category"}),
    "polars": pl.DataFrame,
    "polars, categories": lambda rows: pl.DataFrame(rows).cast({"protocol": pl.Categorical}),
    "arrow": pa.Table.from_pylist,
    "record batch": pa.RecordBatch.from_pylist,
}


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_holds_the_same_cells(form, copies):
    X = FORMS[form](ROWS * copies)
    table = pickle.loads(pickle.dumps(Table.from_python(X)))
    assert is_table(X)
    assert table.names == ("size", "rate", "signed", "protocol", "head.ttl", "bytes.0", "bytes.1")
    numbers = np.transpose([table.numbers(position)[0] for position in (0, 1, 2, 4, 5, 6)])
    np.testing.assert_array_equal(numbers, [[3, 0.5, 1, 64, 1, 2], [np.nan, np.inf, 0, 8, 3, 4]] * copies)
    words = table.words(3)
    assert words.mapped(words.texts).tolist() == ["tcp", ""] * copies


def test_a_dict_is_one_row_or_its_columns():
    assert len(Table.from_python(ROWS[0])) == 1
    columns = {"a": [1, 2, 3], "b": np.arange(3), "c": pd.Series([1, "x", None]), "d": pl.Series([1, None, 3])}
    table = Table.from_python(columns)
    np.testing.assert_array_equal(table.numbers(2)[0], [1, np.nan, np.nan])
    np.testing.assert_array_equal(table.numbers(3)[0], [1, np.nan, 3])


@pytest.mark.parametrize("item", ["a.csv", b"From: a", ["a.csv"], [], pd.Series(["a"]), np.zeros(3), None])
def test_what_is_not_a_table(item):
    assert not is_table(item)


@pytest.mark.parametrize(
    ("X", "message"),
    [({"a": [1], "b": [1, 2]}, "differ in length"), ({}, "no columns"), (pd.Series([1]), "must be a table")],
)
def test_bad_objects(X, message):
    with pytest.raises(StockadeError, match=message):
        Table.from_python(X)
