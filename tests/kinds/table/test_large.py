"""A large table, here one of a few thousand cells, gives what it would in memory."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from samples import traffic
from sklearn.metrics import roc_auc_score

import stockade
from stockade import StockadeError
from stockade.core import memory
from stockade.formats.table import decoding
from stockade.formats.table import table as tables
from stockade.formats.table.reading import read_tables
from stockade.formats.table.stored import StoredColumns

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FRAME = traffic(0, 1500).astype({"error rate": np.float32})
FRAME.loc[::50, "logins"] = np.nan
NEW = traffic(1, 1000)


def make_large(monkeypatch):
    monkeypatch.setattr(tables, "LARGE_CELLS", 4000)
    monkeypatch.setattr(tables, "BLOCK_CELLS", 2000)
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 3000)


@pytest.fixture
def files(tmp_path):
    FRAME[:900].to_csv(tmp_path / "first.csv", index=False)
    FRAME[900:].iloc[:, ::-1].assign(signed=FRAME["signed"] > 0).to_parquet(tmp_path / "second.parquet")
    return [tmp_path / "first.csv", tmp_path / "second.parquet"]


def test_stored_cells_are_the_cells_that_were_read(files, monkeypatch):
    whole = read_tables(files)
    make_large(monkeypatch)
    stored = read_tables(files)
    assert isinstance(stored.cells, StoredColumns)
    chance = np.random.default_rng(0)
    for rows in (np.arange(1500), np.sort(chance.choice(1500, 1200)), chance.permutation(1500)[:700], np.arange(0)):
        taken = stored.take(rows).select([4, 1, 0])
        for position, original in enumerate([4, 1, 0]):
            assert taken.texts(position) == np.array(whole.texts(original))[rows].tolist()
        assert list(map(taken.place, range(len(rows)))) == list(map(whole.place, rows))


def test_training_on_bytes_loses_nothing_that_matters(files, monkeypatch):
    whole = stockade.train(files, label="class", n_jobs=1)
    expected = stockade.audit(whole, files, n_jobs=1, time_limit=0)
    make_large(monkeypatch)
    streamed = stockade.train(files, label="class", n_jobs=1)
    for name in ("lower", "upper", "integer", "blank", "levels"):
        assert list(getattr(streamed.recipe.columns, name)) == list(getattr(whole.recipe.columns, name))
    np.testing.assert_array_equal(streamed.training_fingerprints, whole.training_fingerprints)
    areas = [roc_auc_score(NEW["class"], model.decision_function(NEW)) for model in (whole, streamed)]
    assert areas[1] == pytest.approx(areas[0], abs=0.01)

    audit = stockade.audit(whole, files, n_jobs=1, time_limit=0)
    assert (audit.detection_rate, audit.false_positive_rate) == (expected.detection_rate, expected.false_positive_rate)
    assert f"{len(audit.rows)} of its {len(expected.rows)} malicious rows" in audit.caveats[-1]
    np.testing.assert_array_equal(audit.lower_bound, expected.lower_bound[np.searchsorted(expected.rows, audit.rows)])


@pytest.mark.parametrize("in_file", [True, False])
def test_a_hardened_model_gets_the_real_values_of_a_large_table(tmp_path, monkeypatch, in_file):
    frame = FRAME.astype({"protocol": "category"})
    X = frame.drop(columns="class")
    model = lightgbm.LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1).fit(X, frame["class"] == "malicious")
    frame.to_parquet(tmp_path / "table.parquet")
    make_large(monkeypatch)
    detector = stockade.harden(model, tmp_path / "table.parquet" if in_file else frame, label="class", n_jobs=1)
    flagged = detector.decision_function(X) > 0
    assert flagged[model.predict(X)].all()
    assert np.mean((flagged & ~model.predict(X))[frame["class"] == "benign"]) < 0.005
    assert detector.recipe.columns.upper[0] == X["bytes"].max()


def test_a_fit_that_cannot_fit_is_refused_with_the_estimate(monkeypatch):
    make_large(monkeypatch)
    monkeypatch.setattr(memory, "free_bytes", lambda: 1e8)
    with pytest.raises(StockadeError, match=r"Training on 1,500 rows needs about 0\.\d GB"):
        stockade.train(pd.DataFrame(FRAME), label="class")
