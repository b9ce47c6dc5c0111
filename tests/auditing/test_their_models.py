"""Other libraries' models in every form, against asking the library about every possible row."""

import itertools
import pickle
import re

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import ensemble, model_selection, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC, LinearSVC

from stockade import HardenedSVC, StockadeError, ThreatModel, TieredClassifier, audit
from stockade.auditing.attacks import Attacker
from stockade.auditing.run import run_audit
from stockade.foreign.target import estimator_target

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

VALUES = {
    "link count": [0, 1, 2, 3, 4],
    "top domain": ["com", "ml", "org", "tk"],
    "has form": [0, 1],
    "age": [0.0, 1.0, np.nan],
    "port": [21, 80, 443],
}
CATEGORICAL = ["top domain", "port"]
NUMERIC = ["link count", "has form", "age"]
EVERY_ROW = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
EVERY_ROW = EVERY_ROW.astype(dict.fromkeys(CATEGORICAL, "category"))
_RANDOM = np.random.default_rng(0)
X = EVERY_ROW.iloc[_RANDOM.integers(len(EVERY_ROW), size=1200)].reset_index(drop=True)
_EVIDENCE = (
    X["link count"] / 3
    + X["top domain"].isin(["ml", "tk"]) * (1 + (X["port"] == 21))
    + X["has form"]
    + X["age"].isna()
    + (X["port"] != 80)
)
y = (_EVIDENCE + _RANDOM.normal(size=1200) / 2 > 2.2).to_numpy() * 1
ROWS = X[:90]
LABELS = y[:90]


def audited(model, rows=ROWS, labels=LABELS, threat=None, pos_label=None, threshold=None):
    target = estimator_target(model, rows, labels, threat, pos_label, threshold)
    return run_audit(target, Attacker(query_budget=200)), target


def fewest_edits(rows, passing):
    """The distance from each row to the nearest row that passes."""
    differ = rows.astype(str).fillna("").to_numpy()[:, None] != passing.astype(str).fillna("").to_numpy()
    return differ.sum(axis=2).astype(float).min(axis=1, initial=np.inf)


def check(model, flagged, rows=ROWS, labels=LABELS, exact=True, pos_label=None, **options):
    """`flagged` has the library's own verdict on `EVERY_ROW`."""
    result, target = audited(model, rows, labels, pos_label=pos_label, **options)
    truth = fewest_edits(ROWS.iloc[result.rows], EVERY_ROW[~np.asarray(flagged)])
    assert truth.max() > 1
    assert (result.lower_bound <= truth).all()
    assert (result.hardness >= truth).all()
    if exact:
        assert not target.caveats
        assert result.lower_bound.tolist() == result.hardness.tolist() == truth.tolist()
    else:
        assert result.lower_bound.max() == 1
        assert "without proofs" in target.caveats[-1]


def fit_lightgbm(labels=y):
    return lightgbm.LGBMClassifier(n_estimators=20, num_leaves=8, verbose=-1, n_jobs=1).fit(X, labels)


def fit_xgboost():
    xgboost = pytest.importorskip("xgboost")
    return xgboost.XGBClassifier(n_estimators=15, max_depth=3, n_jobs=1, enable_categorical=True).fit(X, y)


def fit_catboost(**settings):
    catboost = pytest.importorskip("catboost")
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(40, 0.2, 4, max_ctr_complexity=3, cat_features=CATEGORICAL, **quiet, **settings)
    return model.fit(X, y)


def encoded(final, numbers=None):
    numbers = numbers or make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler())
    return make_pipeline(
        make_column_transformer((preprocessing.OneHotEncoder(), CATEGORICAL), (numbers, NUMERIC)), final
    )


FITTED = {
    "lightgbm": fit_lightgbm,
    "xgboost": fit_xgboost,
    "catboost": fit_catboost,
    "catboost, one-hot": lambda: fit_catboost(one_hot_max_size=3, nan_mode="Max"),
    "catboost, lopsided trees": lambda: fit_catboost(grow_policy="Depthwise"),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=20, max_leaf_nodes=8).fit(X, y),
    "logistic": lambda: encoded(LogisticRegression()).fit(X, y),
    "boosting": lambda: encoded(ensemble.GradientBoostingClassifier(n_estimators=30)).fit(X, y),
    "adaboost": lambda: encoded(ensemble.AdaBoostClassifier()).fit(X, y),
    "lightgbm in a pipeline": lambda: encoded(lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)).fit(X, y),
}


@pytest.mark.parametrize("name", FITTED)
def test_estimators_at_any_threshold_and_for_either_class(name):
    model = FITTED[name]()
    chances = model.predict_proba(EVERY_ROW)
    check(model, model.predict(EVERY_ROW) == 1)
    check(model, chances[:, 1] >= 0.35, threshold=0.35)
    low = np.quantile(chances[:, 0], 0.3) + 1e-4
    check(model, chances[:, 0] >= low, pos_label=0, threshold=low)


def saved_forms(name, model, folder):
    if name == "lightgbm":
        model.booster_.save_model(folder / "model.txt")
        (folder / "windows.txt").write_bytes(
            b"\xef\xbb\xbf" + (folder / "model.txt").read_bytes().replace(b"\n", b"\r\n")
        )
        return [model.booster_, folder / "model.txt", str(folder / "windows.txt")]
    if name == "xgboost":
        model.save_model(folder / "model.json")
        model.get_booster().save_model(folder / "model.ubj")
        return [model.get_booster(), folder / "model.json", (folder / "model.ubj").rename(folder / "model")]
    model.save_model(str(folder / "model.cbm"))
    model.save_model(str(folder / "model.json"), format="json")
    return [folder / "model.cbm", folder / "model.json"]


@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "catboost"])
def test_boosters_and_their_files(name, tmp_path):
    model = FITTED[name]()
    chances = model.predict_proba(EVERY_ROW)[:, 1]
    plain = ROWS.astype({"top domain": str, "port": int})
    for form in saved_forms(name, model, tmp_path):
        check(form, chances > 0.5)
        check(form, chances >= 0.3, plain, threshold=0.3)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda frame: {name: np.asarray(frame[name]) for name in frame},
        lambda frame: frame[frame.columns[::-1]].assign(identifier="a"),
    ],
    ids=["polars", "arrow", "dict", "reordered"],
)
def test_any_table_is_matched_by_name(convert, native):
    model = fit_lightgbm()
    rows = convert(ROWS.astype({"port": int}))
    check(model.booster_ if native else model, model.predict(EVERY_ROW) == 1, rows)
    target = estimator_target(model, rows, LABELS, None, None)
    assert type(target.restore(target.values)) is type(rows)


@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "histogram", "logistic"])
def test_categories_come_from_the_model(name):
    model = FITTED[name]()
    rows = X[(X["top domain"] == "tk") & (X["port"] == 21)][:40].astype({"top domain": str, "port": int})
    result, target = audited(model, rows, np.ones(40, int), ThreatModel({"link count": {"range": (0, 4)}}))
    assert target.columns.levels[1] == tuple(VALUES["top domain"])
    assert result.lower_bound.tolist() == fewest_edits(rows, EVERY_ROW[model.predict(EVERY_ROW) == 0]).tolist()


@pytest.mark.parametrize("name", ["catboost", "catboost, one-hot"])
def test_catboosts_bounds_allow_for_categories_that_the_rows_lack(name):
    model = FITTED[name]()
    rows = X[X["top domain"].isin(["ml", "tk"]) & (X["port"] != 80)][:60].astype({"top domain": str, "port": int})
    result, target = audited(model, rows, np.ones(60, int))
    passing = EVERY_ROW[model.predict(EVERY_ROW) == 0]
    named = passing[passing["top domain"].isin(["ml", "tk"]) & (passing["port"] != 80)]
    assert result.lower_bound.tolist() == fewest_edits(rows, passing).tolist()
    assert result.hardness.tolist() == fewest_edits(rows, named).tolist() != result.lower_bound.tolist()
    assert "by hash alone" in target.caveats[0]


def test_lightgbm_gives_its_ranges_and_blanks():
    rows = X[(X["link count"] == 4) & X["age"].notna()][:20]
    _, target = audited(fit_lightgbm(), rows, np.ones(20, int))
    assert (target.limits.lower[0], target.limits.upper[0]) == (0, 4)
    assert target.limits.blank.tolist() == [False, False, False, True, False]
    assert not target.ranges_from_rows


def test_our_own_estimators_give_their_ranges_and_threat_model():
    rows = X[["link count", "has form"]]
    model = HardenedSVC(threat=ThreatModel({"has form": {"fixed": True}}), random_state=0).fit(rows, y)
    _, target = audited(model, rows[rows["link count"] == 4][:9], np.ones(9, int))
    assert target.limits.lower[0] == 0
    assert target.limits.movable.tolist() == [True, False]


@pytest.mark.parametrize("malicious", [0, 1])
def test_a_tiered_model_at_a_probability(malicious):
    labels = y if malicious else 1 - y
    model = TieredClassifier(max_fpr=0.1, pos_label=malicious, n_jobs=1, random_state=0).fit(X, labels)
    result, target = audited(model, labels=labels[:90], threshold=0.3)
    truth = fewest_edits(ROWS[LABELS == 1], EVERY_ROW[model.predict_proba(EVERY_ROW)[:, malicious] < 0.3])
    rows = target.values
    assert ((target.core.scores(target.encoding.apply(rows)) > 0) == target.flags(rows)).all()
    assert result.lower_bound.max() > 1
    assert (result.lower_bound <= truth).all()


WRAPPERS = {
    "fixed": lambda: model_selection.FixedThresholdClassifier(encoded(LogisticRegression()), threshold=0.8),
    "fixed, last": lambda: encoded(model_selection.FixedThresholdClassifier(LinearSVC(), threshold=-0.3)),
    "fixed, other class": lambda: model_selection.FixedThresholdClassifier(
        FrozenEstimator(fit_lightgbm()), threshold=0.7, pos_label=0
    ),
    "fixed, decision": lambda: model_selection.FixedThresholdClassifier(
        encoded(LogisticRegression()), threshold=1.0, pos_label=0, response_method="decision_function"
    ),
    "tuned": lambda: model_selection.TunedThresholdClassifierCV(encoded(LogisticRegression()), scoring="f1", cv=2),
    "search": lambda: model_selection.GridSearchCV(encoded(LinearSVC()), {"linearsvc__C": [0.1, 1]}, cv=2),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_wrappers_keep_the_proofs(name):
    model = WRAPPERS[name]().fit(X, y)
    check(model, model.predict(EVERY_ROW) == 1)


@pytest.mark.parametrize("threshold", [None, 0.25, 0.5, 0.75, 1.0])
@pytest.mark.parametrize("malicious", [0, 1])
def test_a_vote_that_lands_on_the_threshold(threshold, malicious):
    model = encoded(ensemble.RandomForestClassifier(4, random_state=0)).fit(X, _EVIDENCE.to_numpy() // 2.2 % 2)
    chances = model.predict_proba(EVERY_ROW)[:, malicious]
    assert (chances == (threshold or 0.5)).any()
    flagged = model.predict(EVERY_ROW) == malicious if threshold is None else chances >= threshold
    check(model, flagged, pos_label=malicious, threshold=threshold)


class Cautious(LogisticRegression):
    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.6) * 1


class CautiousPipeline(Pipeline):
    predict = Cautious.predict


class Doubled(preprocessing.StandardScaler):
    def transform(self, X):
        return np.abs(super().transform(X))


class OnlyTrainsDifferently(LogisticRegression):
    def fit(self, X, y):
        return super().fit(X, y, sample_weight=1 + y)


def with_replaced_predict():
    model = encoded(LogisticRegression())
    model.predict = lambda rows: Cautious.predict(model, rows)
    return model


UNPROVABLE = {
    "subclass": lambda: encoded(Cautious()),
    "pipeline subclass": lambda: CautiousPipeline(encoded(LogisticRegression()).steps),
    "replaced method": with_replaced_predict,
    "step subclass": lambda: encoded(ensemble.AdaBoostClassifier(), make_pipeline(SimpleImputer(), Doubled())),
}


@pytest.mark.parametrize("name", UNPROVABLE)
def test_the_users_own_code_gets_upper_bounds(name):
    model = UNPROVABLE[name]().fit(X, y)
    check(model, model.predict(EVERY_ROW) == 1, exact=False)


def test_a_subclass_that_only_trains_differently_keeps_its_proofs():
    model = encoded(OnlyTrainsDifferently()).fit(X, y)
    check(model, model.predict(EVERY_ROW) == 1)


@pytest.mark.parametrize("final", [LogisticRegression(), ensemble.RandomForestClassifier(5, random_state=0)])
@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([SimpleImputer(missing_values=-1)], "an imputer replaces a number"),
        ([preprocessing.FunctionTransformer(np.sqrt), SimpleImputer()], "'SimpleImputer' is not understood"),
    ],
)
def test_steps_that_put_numbers_out_of_order_prove_nothing(final, steps, reason):
    rows = np.random.default_rng(0).integers(-1, 30, (200, 6)) * 1.0
    labels = (rows.sum(axis=1) > 60) * 1
    with np.errstate(invalid="ignore"):
        result, target = audited(make_pipeline(*steps, final).fit(rows, labels), rows[:40], labels[:40])
    assert result.lower_bound.max() == 1 < result.hardness.max()
    assert reason in target.caveats[0]


def test_a_pipeline_on_float32_is_asked_in_float32():
    rows = np.random.default_rng(0).integers(0, 4, (400, 6)).astype(np.float32) * np.float32(0.7)
    labels = (rows.sum(axis=1) > 5) * 1
    steps = [preprocessing.FunctionTransformer(np.log1p), preprocessing.MinMaxScaler()]
    model = make_pipeline(*steps, ensemble.HistGradientBoostingClassifier(max_iter=12)).fit(rows, labels)
    result = audit(model, rows[:60], labels[:60])
    assert result.exact.all()
    assert not model.predict(result.evaded_rows().astype(np.float32)).any()


def test_xgboost_on_sparse_rows():
    rows = np.random.default_rng(0).integers(-1, 2, (400, 5))
    labels = ((rows != 0).sum(axis=1) > 2) * 1
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=10, n_jobs=1).fit(sparse.csr_matrix(rows), labels)
    every = np.array(list(itertools.product([-1, 0, 1], repeat=5)))
    passing = every[model.predict(sparse.csr_matrix(every)) == 0]
    for form in (model, model.get_booster()):
        result, _ = audited(form, sparse.csr_array(rows[:40]), labels[:40])
        truth = (rows[result.rows, None] != passing).sum(axis=2).min(axis=1)
        assert result.lower_bound.tolist() == result.hardness.tolist() == truth.tolist()


def test_an_xgboost_file_stops_where_its_estimator_does(tmp_path):
    model = pytest.importorskip("xgboost").XGBClassifier(
        learning_rate=1, early_stopping_rounds=8, enable_categorical=True, n_jobs=1
    )
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], verbose=False).save_model(tmp_path / "model.json")
    check(model, model.predict(EVERY_ROW) == 1)
    check(tmp_path / "model.json", model.predict(EVERY_ROW) == 1)


def test_a_function():
    model = fit_lightgbm()
    truth = fewest_edits(ROWS[LABELS == 1], EVERY_ROW[model.predict_proba(EVERY_ROW)[:, 1] < 0.7])
    for function, threshold in [(model.predict_proba, 0.7), (lambda rows: model.predict_proba(rows)[:, 1] * 10, 7)]:
        result, _ = audited(function, threshold=threshold)
        assert result.hardness.tolist() == truth.tolist()
    result, target = audited(lambda rows: model.predict(rows, raw_score=True))
    assert result.lower_bound.max() == 1
    assert "cut at 0." in target.caveats[0]


def test_a_function_that_counts_points():
    rows = np.random.default_rng(0).integers(0, 2, (30, 60))
    result, _ = audited(lambda rows: rows.sum(axis=1), rows, np.ones(30, int), threshold=25)
    assert result.hardness.tolist() == np.maximum(rows.sum(axis=1) - 24, 0).tolist()


def test_a_booster_that_scores_the_benign_class_is_pointed_out():
    _, target = audited(fit_lightgbm(1 - y).booster_)
    assert "flags more benign rows" in target.caveats[0]


@pytest.mark.parametrize("words", [("normal", "attack"), ("ham", "spam")])
def test_a_model_file_and_a_csv_file_with_words_for_labels(words, tmp_path):
    labels = np.array(words)[y]
    model = fit_lightgbm(labels)
    model.booster_.save_model(tmp_path / "model.txt")
    ROWS.assign(verdict=labels[:90]).to_csv(tmp_path / "rows.csv", index=False)
    result = audit(tmp_path / "model.txt", tmp_path / "rows.csv", label="verdict", threat=ThreatModel(integer=True))
    truth = fewest_edits(ROWS[LABELS == 1], EVERY_ROW[model.predict(EVERY_ROW) == words[0]])
    assert result.lower_bound.tolist() == result.hardness.tolist() == truth.tolist()


def test_bad_input_gets_one_line_with_the_cause_and_the_fix(tmp_path):
    model = fit_lightgbm()
    numbers = X[NUMERIC].fillna(0)
    (tmp_path / "model.bin").write_bytes(pickle.dumps(model))
    (tmp_path / "cut.txt").write_text(model.booster_.model_to_string()[:3000])
    (tmp_path / "loop.txt").write_text(re.sub(r"left_child=-?\d+", "left_child=0", model.booster_.model_to_string()))
    (tmp_path / "cut.json").write_text('{"learner": {')
    (tmp_path / "notes.txt").write_text("hello")
    regression = lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, y), 2)
    for given, options, message in [
        (fit_lightgbm(np.arange(1200) % 3), {}, "several classes"),
        (fit_lightgbm(np.arange(1200) % 3).booster_, {}, "several classes"),
        (regression, {}, "regression"),
        (lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(X, y), {}, "regressor"),
        (model, {"threshold": 1.5}, "outside the model's range"),
        (model.booster_, {"threshold": -2}, "outside the model's range"),
        (model, {"threshold": np.nan}, "finite number"),
        (model.predict_proba, {"threshold": 50}, "outside the function's range"),
        (lambda rows: [1, 2], {}, "one number for each row"),
        (tmp_path / "model.bin", {}, "is a pickle"),
        (tmp_path / "cut.txt", {}, "damaged"),
        (tmp_path / "loop.txt", {}, "damaged"),
        (tmp_path / "cut.json", {}, "damaged|pip install"),
        (tmp_path / "notes.txt", {}, "not a model file"),
        (tmp_path / "absent.txt", {}, "no model file"),
        (model.booster_, {"rows": ROWS.drop(columns="has form")}, "lacks the column 'has_form'"),
        (model.booster_, {"rows": np.zeros((90, 3))}, "has 3 columns"),
        (model, {"rows": ROWS.assign(age="old")}, "'age' holds words"),
        (SVC().fit(numbers, y), {"rows": numbers[:90], "threat": ThreatModel(blank=True)}, "refuses one"),
        (SVC().fit(numbers, y), {"rows": ROWS[NUMERIC]}, "refuses the rows.*NaN"),
    ]:
        with pytest.raises(StockadeError, match=message) as caught:
            audited(given, **options)
        assert re.fullmatch(r"[^\n]+; [^\n]+", str(caught.value))
