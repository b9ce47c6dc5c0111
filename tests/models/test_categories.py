"""An estimator, its saved file and an audit read a dataframe alike."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stockade
from stockade import HardenedSVC, TieredClassifier
from stockade.core.threats.columns import Columns
from stockade.formats.table.coding import Coding
from stockade.formats.table.forms import coded
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import Table

LEVELS = ((), (), ("tcp", "udp"), ("443", "80"), ("False", "True"), ())
COLUMNS = {
    "size": [3, None, 5],
    "dirty": ["1.5", None, "high"],
    "protocol": ["udp", None, "icmp"],
    "port": [80, 443, None],
    "signed": [True, False, True],
    "flag": [False, True, True],
}
EXPECTED = np.array([[3, 1.5, 1, 1, 1, 0], [None, None, None, 0, 0, 1], [5, None, None, None, 1, 1]], float)
FORMS = {
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "categories": lambda columns: pd.DataFrame(columns).astype({"protocol": "category", "port": "category"}),
    "polars": pl.DataFrame,
    "polars, categories": lambda columns: pl.DataFrame(columns).cast({"protocol": pl.Enum(["udp", "icmp"])}),
    "arrow": pa.table,
}


def encoded(frame):
    coding = Coding(Columns.seen_in(EXPECTED).with_levels(LEVELS))
    return coding.values(Table.from_python(frame), np.arange(len(LEVELS)))


@pytest.mark.parametrize("form", FORMS)
def test_a_row_is_encoded_alike_on_its_own_and_among_many(form):
    frame = FORMS[form]({name: cells * 20 for name, cells in COLUMNS.items()})
    np.testing.assert_array_equal(encoded(frame), np.tile(EXPECTED, (20, 1)))
    for row in range(3):
        np.testing.assert_array_equal(encoded(frame[row : row + 1]), EXPECTED[row : row + 1])


@pytest.mark.parametrize("form", ["pandas", "categories", "polars", "polars, categories", "arrow"])
def test_a_table_comes_back_from_its_matrix(form):
    columns = {name: cells for name, cells in COLUMNS.items() if name != "size"} | {"count": [1, 2, 3]}
    frame = FORMS[form](columns)
    values, way_back = coded(Table.from_python(frame), {2: [443], 3: ()})
    assert way_back.levels[2] == (443, 80)
    back = way_back.rows(values)
    assert type(back) is type(frame)
    assert pa.table(back).to_pydict() == columns
    if "categories" in form:
        assert back["protocol"].dtype == frame["protocol"].dtype


@pytest.mark.parametrize(
    ("known", "written", "cells"),
    [
        (["445", "1.0", "yes", "?", "NA"], "445 1.0 yes ? NA 1 007", ["445", "1.0", "yes", "?", "NA", "1", "007"]),
        ([445, 22], "445 22.0 80 NA", [445, 22, 80, None]),
        ([False, True], "True FALSE true", [True, False, True]),
        ([], "007 7 1.50", ["007", "7", "1.50"]),
    ],
)
def test_the_model_decides_what_a_files_cells_are(tmp_path, known, written, cells):
    (tmp_path / "table").write_text("a,b\n" + "".join(f"{cell},1\n" for cell in written.split()))
    values, form = coded(read_tables([tmp_path / "table"], verbatim=lambda table: [0]), {0: known})
    found = [None if np.isnan(code) else form.levels[0][int(code)] for code in values[:, 0]]
    assert [(type(cell), cell) for cell in found] == [(type(cell), cell) for cell in cells]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_estimator_and_its_file_give_the_same_scores(tmp_path):
    random = np.random.default_rng(0)
    malicious = random.random(300) < 0.4
    frame = pd.DataFrame(
        {
            "method": np.where(
                malicious, random.choice(["get", "?", "POST"], 300), random.choice(["GET", "POST"], 300)
            ),
            "port": random.choice([22, 445, np.nan], 300),
            "signed": random.choice(["yes", "no"], 300),
            "share": [f"{share}%" for share in random.integers(60, size=300) + 30 * malicious],
        }
    )
    model = TieredClassifier(categorical_features=["port"], n_jobs=1, random_state=0).fit(frame, malicious)
    stockade.save(model, tmp_path / "model")
    frame.to_csv(tmp_path / "new.csv", index=False)
    for given, rows in ((model, frame), (tmp_path / "model", frame), (tmp_path / "model", tmp_path / "new.csv")):
        scores = [verdict.score for verdict in stockade.scan(given, rows)]
        np.testing.assert_allclose(scores, model.decision_function(frame))
    assert not model.predict(frame[frame["method"] == "GET"]).all()


@pytest.mark.parametrize(("benign", "malicious"), [("normal", "attack"), ("ham", "spam"), ("ok", "fraud"), ("a", "b")])
def test_an_estimator_guards_against_the_class_that_an_audit_attacks(benign, malicious):
    X = np.random.default_rng(0).random((60, 2))
    y = np.where(np.arange(60) < 20, malicious, benign)
    X[:20] += 1
    model = HardenedSVC(n_jobs=1, random_state=0).fit(X, y)
    assert model.malicious_class_ == malicious
    assert stockade.audit(model, X + 0.01, y, n_jobs=1).rows.tolist() == list(range(20))


@pytest.mark.filterwarnings("ignore:Trees and experts")
def test_one_row_is_still_checked():
    frame = pd.DataFrame({"a": np.arange(20.0), "b": np.arange(20) % 3})
    model = TieredClassifier(max_fpr=0.5, random_state=0).fit(frame, frame["a"] > 9)
    for row, message in [(frame[["b", "a"]], "same order"), (frame[["a"]], "missing"), (frame + np.inf, "infinity")]:
        with pytest.raises(ValueError, match=message):
            model.predict(row[:1])


@pytest.mark.parametrize("blank", [None, np.nan])
def test_a_column_of_objects_keeps_its_type_and_its_blank(blank):
    frame = pd.DataFrame({"protocol": ["tcp", blank]}, dtype=object)
    values, form = coded(Table.from_python(frame), {})
    back = form.rows(values)["protocol"]
    assert (back.dtype, back[1] is None) == (object, blank is None)
