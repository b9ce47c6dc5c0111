"""A hardened model is held to its own library's verdicts."""

import json
from itertools import compress

import lightgbm
import numpy as np
import pandas as pd
import pytest
from samples import blobs, traffic
from scipy import sparse
from scipy.special import logit
from sklearn.datasets import dump_svmlight_file
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, PolynomialFeatures, RobustScaler, StandardScaler
from sklearn.svm import SVC

import stockade
from stockade.formats.table.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def xgboost_model():
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=20, enable_categorical=True, n_jobs=1)


WITH_CATEGORIES = {
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1, min_data_per_group=5),
    "xgboost": xgboost_model,
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=20),
}
NUMBERS_ONLY = {
    "forest": lambda: RandomForestClassifier(10, random_state=0),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=20),
    "logistic": lambda: LogisticRegression(max_iter=2000),
}


def rows(seed, count, categories=True):
    X = traffic(seed, count).astype({"protocol": "category"})
    y = X.pop("class") == "malicious"
    return (X if categories else X.drop(columns="protocol")), y


@pytest.mark.parametrize("name", [*WITH_CATEGORIES, *NUMBERS_ONLY])
def test_no_flag_is_lost_and_the_extra_rate_is_kept(name, tmp_path):
    X, y = rows(0, 1500, name in WITH_CATEGORIES)
    model = (WITH_CATEGORIES | NUMBERS_ONLY)[name]().fit(X, y)
    new, malicious = rows(1, 6000, name in WITH_CATEGORIES)
    before = model.predict_proba(new)[:, 1]
    threshold = np.sort(before[before < 0.9])[-1]  # some rows lie on it exactly
    stockade.save(stockade.harden(model, X, y, threshold, extra_fpr=0.02, n_jobs=1), tmp_path / "m")
    after = stockade.load(tmp_path / "m").decision_function(new) > 0

    np.testing.assert_array_equal(model.predict_proba(new)[:, 1], before)
    assert after[before >= threshold].all()
    assert 0.002 < (after & (before < threshold))[~malicious].mean() < 0.035


def test_odd_cells_reach_the_model_as_its_library_takes_them():
    random = np.random.default_rng(0)
    X, y = rows(0, 1500)
    X["method"] = pd.Categorical(np.where(y, random.choice(["get", None], len(y)), "GET"))
    X["port"] = pd.Categorical(np.where(y & (random.random(len(y)) < 0.7), 445, 80))
    model = WITH_CATEGORIES["lightgbm"]().fit(X, y)
    detector = stockade.harden(model, X, y, extra_fpr=0.002, n_jobs=1)

    new, _ = rows(1, 2000)
    new["method"] = pd.Categorical(random.choice(["GET", "get", "Get", " GET", None], len(new)))
    new["port"] = pd.Categorical(random.choice([445, 80, 22], len(new)))
    new["bytes"] = new["bytes"].mask(random.random(len(new)) < 0.3, random.choice([np.inf, -np.inf, np.nan], len(new)))
    shipped = detector.scorer["accurate"].scorer.scores(detector.recipe.encode_samples(Table.from_python(new)))
    np.testing.assert_allclose(shipped, model.predict(new, raw_score=True), atol=1e-6)
    assert (detector.decision_function(new)[model.predict(new)] > 0).all()


@pytest.mark.parametrize(
    ("scalers", "dtype"),
    [
        ([StandardScaler()], np.float32),
        ([RobustScaler(), MinMaxScaler((-1, 3))], np.float64),
        ([MaxAbsScaler(), StandardScaler(with_mean=False), StandardScaler(with_std=False)], np.float64),
    ],
)
def test_a_linear_model_behind_scalers_keeps_its_scores(scalers, dtype):
    X, y = rows(0, 600, categories=False)
    model = make_pipeline(*scalers, LogisticRegression()).fit(X.astype(dtype), y)
    new = rows(1, 300, categories=False)[0].astype(dtype)
    before = model.predict_proba(new)[:, 1]
    threshold = float(np.sort(before[before < 0.9])[-1])
    detector = stockade.harden(model, X.astype(dtype), y, threshold, extra_fpr=0.01, n_jobs=1)

    shipped = detector.scorer["accurate"].scorer.scores(new.to_numpy(float))
    np.testing.assert_allclose(shipped, model.decision_function(new) - logit(threshold), atol=1e-3)
    np.testing.assert_array_equal(shipped > 0, before >= threshold)


def test_an_array_has_the_models_order_of_columns_whatever_the_table_had():
    X, y = rows(0, 600, categories=False)
    model = WITH_CATEGORIES["lightgbm"]().fit(X, y)
    detector = stockade.harden(model, X[X.columns[::-1]], y, extra_fpr=0.01, n_jobs=1)
    np.testing.assert_array_equal(detector.decision_function(X.to_numpy(float)), detector.decision_function(X))


def test_infinite_cells_reach_lightgbm_and_are_named_for_a_model_that_refuses_them():
    X, y = rows(0, 600, categories=False)
    infinite = X.assign(bytes=X["bytes"].mask(y & (X.index % 3 == 0), np.inf).mask(X.index % 50 == 0, -np.inf))
    model = WITH_CATEGORIES["lightgbm"]().fit(infinite, y)
    flagged = model.predict(infinite)
    detector = stockade.harden(model, infinite, y, extra_fpr=0.01, n_jobs=1)
    assert (detector.decision_function(infinite)[flagged] > 0).all()
    result = stockade.audit(model, infinite[:60], y[:60], n_jobs=1)
    assert result.detection_rate == flagged[:60][y[:60]].mean()
    assert result.exact.all()
    with pytest.raises(stockade.StockadeError, match="'bytes' holds an infinite"):
        stockade.harden(NUMBERS_ONLY["forest"]().fit(X, y), infinite, y)


@pytest.mark.parametrize("zero_based", [True, False])
def test_xgboost_takes_what_a_libsvm_file_leaves_out_for_blanks(zero_based, cli):
    X, y = blobs(0, 600, features=5)
    X = sparse.csr_matrix(X * (np.random.default_rng(0).random(X.shape) < 0.6))
    model = xgboost_model().fit(X, y > 0)
    model.save_model("model.json")
    dump_svmlight_file(X, y > 0, "train.svm", zero_based=zero_based)
    new = sparse.csr_matrix(X.toarray() * [1, 1, 0, 1, 1])  # so that its file has no such index
    dump_svmlight_file(new, y > 0, "new.svm", zero_based=zero_based)
    flagged = model.predict(new) == 1
    assert (flagged != model.predict(new.toarray())).any()

    result = stockade.audit("model.json", "new.svm", evasions="evaded.csv", n_jobs=1)
    assert (result.detection_rate, result.false_positive_rate) == (flagged[y > 0].mean(), flagged[y <= 0].mean())
    status, _, error = cli("harden", "model.json", "train.svm", "--extra-fpr=1%", "-o", "m")
    assert status == 0, error
    assert all(verdict.verdict == "malicious" for verdict in compress(stockade.scan("m", "new.svm"), flagged))


def test_libsvm_indices_that_may_start_at_either_0_or_1_are_refused(tmp_path):
    X, y = blobs(0, features=5)
    dump_svmlight_file(X * [0, 1, 1, 1, 1], y, str(tmp_path / "rows.svm"))
    with pytest.raises(stockade.StockadeError, match="from 1 to 4"):
        stockade.audit(LogisticRegression().fit(X, y), tmp_path / "rows.svm")


def test_a_blank_is_no_way_past_a_model_that_takes_none():
    X, y = rows(0, 600, categories=False)
    detector = stockade.harden(NUMBERS_ONLY["logistic"]().fit(X, y), X, y, extra_fpr=0.01, n_jobs=1)
    verdicts = list(stockade.scan(detector, X.head(20).assign(logins=[np.nan, 1] * 10)))
    assert [verdict.verdict == "unreadable" for verdict in verdicts] == [True, False] * 10
    assert "'logins'" in verdicts[0].reason


def test_the_command_prints_before_and_after_and_its_file_scans_and_audits(cli):
    X, y = blobs(0, 3000, features=12)
    frame = pd.DataFrame(X).add_prefix("f").assign(id=range(len(X)), label=np.where(y > 0, "malware", "clean"))
    frame[:2000].to_csv("train.csv", index=False)
    frame[2000:].to_csv("test.csv", index=False)
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(frame.iloc[:2000, :12], y[:2000] > 0)
    model.booster_.save_model("model.txt")
    options = "--label", "label", "--threshold", 0.8
    status, out, error = cli(
        "harden", "model.txt", "train.csv", *options, "--extra-fpr=2%", "--test=test.csv", "-o", "m"
    )
    assert status == 0, error

    (before, after) = map(float, next(line for line in out.splitlines() if "Proven" in line).split()[-2:])
    alone = stockade.audit("model.txt", "test.csv", label="label", threshold=0.8)
    assert before == round(alone.proven_mean, 1) < after
    assert f"{alone.detection_rate:.1%}" in out
    compared = stockade.audit("m", "test.csv", baseline="model.txt")  # the label is the one that "m" knows
    assert round(compared.proven_mean, 1) == after
    assert not compared.gate_failures
    status, out, _ = cli("scan", "m", "test.csv", "--json", "--explain")
    flagged = np.array([json.loads(line)["verdict"] == "malicious" for line in out.splitlines()])
    assert flagged[model.predict_proba(frame.iloc[2000:, :12])[:, 1] >= 0.8].all()


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (KNeighborsClassifier, "KNeighborsClassifier cannot be hardened"),
        (SVC, "SVC cannot be hardened"),
        (lambda: make_pipeline(PolynomialFeatures(), LogisticRegression()), "PolynomialFeatures"),
        (lambda: make_pipeline(MinMaxScaler(clip=True), LogisticRegression()), "MinMaxScaler"),
        (lambda: make_pipeline(StandardScaler(), RandomForestClassifier(2)), "StandardScaler"),
        (lambda: lightgbm.LGBMClassifier(n_estimators=3, linear_tree=True, verbose=-1), "linear models"),
    ],
)
def test_other_models_are_refused_by_name(make, named):
    X, y = blobs(0)
    with pytest.raises(stockade.StockadeError, match=named):
        stockade.harden(make().fit(X, y), X, y)


@pytest.mark.parametrize("command", [("scan", "model.txt", "rows.csv"), ("export", "model.txt", "-o", "m.onnx")])
def test_a_boosters_file_is_not_called_damaged(command, cli):
    X, y = rows(0, 200)
    X.to_csv("rows.csv")
    WITH_CATEGORIES["lightgbm"]().fit(X, y).booster_.save_model("model.txt")
    status, _, error = cli(*command)
    assert status == 2
    assert "stockade harden" in error
