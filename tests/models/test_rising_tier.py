"""The rising tier. `tests/setups.py` also checks its bounds against brute force."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse

import stockade
from stockade import ThreatModel, TieredClassifier, audit
from stockade.core.threats.columns import Columns
from stockade.kinds.table.hardening import without_hard_tier
from stockade.models.tiered.blanks import unreadable_cells
from stockade.models.tiered.rising_tier import RisingTrees
from stockade.models.training_set import DistinctRows

ADDING = ThreatModel(direction="add")
NAMES = [f"c{number}" for number in range(12)]


def files(seed, rows=1500):
    """Counts. Malware needs one of two pairs of things together, and lacks what benign files are mostly made of."""
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.4
    X = 1.0 * random.poisson(np.where(y[:, None], 0.3, 3.0), (rows, len(NAMES)))
    X[:, :4] = random.random((rows, 4)) < 0.03
    pair = 2 * random.integers(2, size=y.sum())
    X[y, pair] = X[y, pair + 1] = 1
    return X, y


def names_of(scorer):
    return [tier.name for tier in scorer.tiers]


@pytest.fixture(scope="module")
def model():
    return TieredClassifier(ADDING, random_state=0, n_jobs=1).fit(*files(0))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_no_allowed_edit_lowers_the_score(form):
    random = np.random.default_rng(0)
    X = random.integers(-2, 4, (800, 4)).astype(float)
    y = np.sin(X).sum(axis=1) + X[:, 0] - X[:, 1] + random.normal(size=len(X)) > 0
    X[random.random(X.shape) < 0.1] = np.nan
    threat = ThreatModel({"a": {"direction": "add"}, "b": {"direction": "remove"}, "c": {"fixed": True}})
    limits = threat.resolve(Columns.seen_in(X, np.array(list("abcd"))))
    rows = DistinctRows.of(form(X), y, np.ones(len(y)))[0]
    forest = RisingTrees(rows, limits, np.zeros(4, bool), seed=0).scorer(np.arange(len(rows)))
    assert forest.used_columns.tolist() == [0, 1, 2]

    edited = X + random.integers(3, size=X.shape) * [1, -1, 0, 5]
    edited[(random.random(X.shape) < 0.2) & ~np.array([False, False, True, False])] = np.nan
    change = forest.scores(edited) - forest.scores(X)
    assert change.min() == 0 and change.mean() > 0


def test_it_is_kept_where_it_pays_and_the_rate_holds(model):
    assert names_of(model.scorer_) == ["accurate", "hard", "rising"]
    X, y = files(1, 10_000)
    assert model.predict(X[y]).mean() > 0.98
    assert model.predict(X[~y]).mean() < 0.016


def test_it_is_left_out_where_no_addition_is_evidence():
    X, y = files(0)
    model = TieredClassifier(ADDING, random_state=0, n_jobs=1).fit(X[:, 4:], y)
    assert names_of(model.scorer_) == ["accurate", "hard"]


def test_rows_that_are_proven_never_to_evade_survive_additions_and_blanks(model):
    X, y = files(1, 400)
    never = np.isinf(audit(model, X, y, ADDING, time_limit=0, progress=False).lower_bound)
    assert never.mean() > 0.95
    random = np.random.default_rng(0)
    rows = np.repeat(X[y][never], 20, axis=0)
    rows += random.poisson(3.0, rows.shape) * (np.arange(len(NAMES)) >= 4)
    rows[random.random(rows.shape) < 0.2] = np.nan
    assert model.scorer_.flags(rows).all()


def test_a_row_that_only_its_blanks_get_flagged_is_unreadable(model):
    X, y = files(1, 400)
    clean = X[~y & ~model.predict(X) & ~X[:, :4].any(axis=1)]
    clean[:, :2] = np.nan
    assert (model.scorer_["rising"].scorer.scores(clean) > 0).all()
    assert unreadable_cells(model.scorer_, clean).any(axis=1).mean() > 0.95
    malware = X[y]
    malware[:, -1] = np.nan
    assert not unreadable_cells(model.scorer_, malware).any()


def test_it_is_trained_saved_explained_and_exported(tmp_path):
    X, y = files(0)
    table = pd.DataFrame(X, columns=NAMES).assign(label=y.astype(int))
    settings = {"threat": ADDING, "output": tmp_path / "model", "holdout": 0, "random_state": 0, "n_jobs": 1}
    trained = stockade.train(table, label="label", **settings)
    loaded = stockade.load(tmp_path / "model")
    assert names_of(loaded.scorer) == ["accurate", "hard", "rising"]
    malware = pd.DataFrame(X[y][:20], columns=NAMES)
    np.testing.assert_array_equal(loaded.decision_function(malware), trained.decision_function(malware))
    needed = [verdict.explanation.edits_needed for verdict in stockade.scan(loaded, malware, explain=True)]
    assert np.isinf(needed).mean() >= 0.9

    onnxruntime = pytest.importorskip("onnxruntime")
    stockade.export(loaded, tmp_path / "model.onnx")
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    scores = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["score"], {"numbers": X})[0]
    np.testing.assert_array_equal(scores.ravel() > 0, loaded.scorer.flags(X))
    np.testing.assert_array_equal(np.isinf(scores.ravel()), unreadable_cells(loaded.scorer, X).any(axis=1))


def test_hardening_adds_it_beside_a_shipped_model():
    X, y = files(0)
    X = pd.DataFrame(X, columns=NAMES)
    shipped = LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(X, y)
    hardened = stockade.harden(shipped, X, y, extra_fpr=0.01, threat=ADDING, random_state=0, n_jobs=1)
    assert names_of(hardened.scorer) == ["accurate", "hard", "rising"]
    assert names_of(without_hard_tier(hardened).scorer) == ["accurate"]
    assert hardened.predict(X)[shipped.predict(X)].all()
