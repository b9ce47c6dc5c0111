"""An audit from a file equals the audit from a frame, and both give the library's own verdicts."""

import json

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from stockade import StockadeError, ThreatModel, audit
from stockade.foreign.boosters.xgboost_trees import read_xgboost
from stockade.foreign.inputs import Inputs
from stockade.foreign.reading import ModelReading

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

AWKWARD = [
    ["22", "445", "80", "443"],
    ["1.0", "1", "01", "1e0"],
    ["yes", "no", "true", "0"],
    ["dns", "?", "NA", "-"],
    ["GET", "get", " get", "a,b"],
    [22, 445, 80, 443],
    [False, True],
]
QUICK = {"progress": False, "n_jobs": 1, "time_limit": 0.2, "query_budget": 20}


def cat(**settings):
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return catboost.CatBoostClassifier(iterations=5, depth=2, learning_rate=0.8, **quiet, **settings)


def light(**settings):
    return lightgbm.LGBMClassifier(n_estimators=5, learning_rate=0.5, verbose=-1, n_jobs=1, **settings)


def xg(**settings):
    return xgboost.XGBClassifier(n_estimators=5, max_depth=2, n_jobs=1, **settings)


def one_hot():
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((encoder, ["kind"]), remainder="passthrough"), LogisticRegression())


MODELS = {
    "lightgbm": lambda: light(min_data_per_group=5, min_child_samples=5),
    "xgboost": lambda: xg(enable_categorical=True),
    "catboost": lambda: cat(cat_features=["kind"]),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=5, learning_rate=0.5),
    "one-hot": one_hot,
    "calibrated one-hot": lambda: CalibratedClassifierCV(one_hot(), cv=2, ensemble=False),
}


def table(levels, seed=0):
    random = np.random.default_rng(seed)
    pick = random.integers(len(levels), size=200)
    X = pd.DataFrame({"size": random.normal(size=200).round(2), "kind": pd.Categorical(np.array(levels)[pick])})
    return X, ((pick == random.integers(len(levels))) | (X["size"] > 1.5)).to_numpy() * 1


def as_shipped(name, model, path):
    if name not in ("lightgbm", "xgboost", "catboost"):
        return model
    getattr(model, "booster_", model).save_model(str(path))
    return path


def cases():
    """XGBoost takes no categories that are flags. The slower models each get every other list."""
    for turn, name in enumerate(MODELS):
        for seed, levels in enumerate(AWKWARD):
            is_flag = isinstance(levels[0], bool)
            is_due = name in ("lightgbm", "catboost") or (seed + turn) % 2 == 0
            if is_due and not (is_flag and name == "xgboost"):
                yield pytest.param(name, levels, seed, id=f"{name}-{levels[1]}")


@pytest.mark.parametrize(("name", "levels", "seed"), list(cases()))
def test_awkward_categories(name, levels, seed, tmp_path):
    X, y = table(levels, seed)
    model = MODELS[name]().fit(X, y)
    shipped = as_shipped(name, model, tmp_path / "model.ubj")
    X, y = X[:40], y[:40]
    X.assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
    flagged = np.ravel(model.predict(X)) == 1
    assert flagged[y == 1].mean() > 0.5

    from_frame = audit(shipped, X, y, **QUICK)
    from_file = audit(shipped, tmp_path / "rows.csv", label="label", **QUICK)
    for result in (from_frame, from_file):
        assert (result.hardness > 0).tolist() == flagged[y == 1].tolist()
        assert result.false_positive_rate == pytest.approx(flagged[y == 0].mean())
    assert from_file.hardness.tolist() == from_frame.hardness.tolist()
    assert from_file.lower_bound.tolist() == from_frame.lower_bound.tolist()
    assert not model.predict(from_frame.evaded_rows()).any()


def test_a_category_that_xgboost_would_refuse_is_a_blank_in_a_file(tmp_path):
    X, y = table(["dns", "ftp", "ssh"])
    model = MODELS["xgboost"]().fit(X, y)
    X.loc[::3, "kind"] = np.nan
    X.assign(kind=X["kind"].astype(object).fillna("irc"), label=y).to_csv(tmp_path / "rows.csv", index=False)
    for shipped in (model, as_shipped("xgboost", model, tmp_path / "model.ubj")):
        with pytest.warns(UserWarning, match="count as blank: 'irc'"):
            result = audit(shipped, tmp_path / "rows.csv", label="label", **QUICK)
        assert (result.hardness > 0).tolist() == (model.predict(X)[y == 1] == 1).tolist()
        assert result.lower_bound.tolist() == audit(shipped, X, y, **QUICK).lower_bound.tolist()


@pytest.mark.parametrize("name", ["lightgbm", "catboost", "one-hot"])
def test_a_column_of_strangers_is_an_error_from_twenty_rows(name):
    X, y = table(["dns", "smb", "ftp", "ssh"])
    model = MODELS[name]().fit(X, y)
    shouted = X.assign(kind=X["kind"].cat.rename_categories(str.upper))
    with pytest.raises(StockadeError, match="knows none of the values in the column 'kind'"):
        audit(model, shouted[:20], y[:20], **QUICK)
    assert audit(model, shouted[:19], y[:19], **QUICK).accuracy == np.mean(model.predict(shouted[:19]) == y[:19])


def test_numbers_as_text_in_a_column_that_the_model_cannot_name_are_refused(tmp_path):
    X, y = table(AWKWARD[0])
    rows = X[["kind"]]
    model = make_pipeline(FunctionTransformer(np.asarray), OneHotEncoder(), LogisticRegression()).fit(rows, y)
    rows.assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(StockadeError, match="as text, and does not say in which column"):
        audit(model, tmp_path / "rows.csv", label="label", **QUICK)


def test_rows_that_are_misread_stop_the_audit(monkeypatch):
    X, y = table(AWKWARD[0])
    model = MODELS["lightgbm"]().fit(X, y)
    read = Inputs.of

    def misread(*arguments):
        inputs = read(*arguments)
        inputs.values[:, 1] = (inputs.values[:, 1] + 1) % 4
        return inputs

    monkeypatch.setattr(Inputs, "of", misread)
    with pytest.raises(StockadeError, match="another verdict than it gives the audit's copy"):
        audit(model.booster_, X, y, **QUICK)


GRID = np.stack(np.meshgrid(*[np.arange(3.0)] * 4), axis=-1).reshape(-1, 4)
ROWS = GRID[np.random.default_rng(0).integers(len(GRID), size=400)]
LABELS = (ROWS.sum(axis=1) > 3) * 1


def logistic(labels, raw):
    chance = 1 / (1 + np.exp(-raw))
    return chance - labels, chance * (1 - chance)


def trained(settings, **options):
    booster = xgboost.train({"nthread": 1, **settings}, xgboost.DMatrix(ROWS, LABELS), 6, **options)
    return booster, booster.predict(xgboost.DMatrix(GRID))


def with_chances(model, bare=lambda model: model):
    model.fit(ROWS, LABELS)
    return bare(model), model.predict_proba(GRID)


def summed():
    model = catboost.sum_models([cat(random_seed=seed).fit(ROWS, LABELS) for seed in (1, 2)], [0.5, 0.5])
    return model, model.predict(GRID, prediction_type="Probability")


# Each gives a model and what its library outputs for GRID, and has the library's usual threshold beside it.
BOOSTERS = {
    "lightgbm, custom objective": (lambda: with_chances(light(objective=logistic)), 0),
    "lightgbm, softmax": (lambda: with_chances(light(objective="multiclass", num_class=2)), 0.5),
    "lightgbm booster, softmax": (
        lambda: with_chances(light(objective="multiclass", num_class=2), lambda model: model.booster_),
        0.5,
    ),
    "xgboost, softprob": (lambda: with_chances(xg(objective="multi:softprob", num_class=2)), 0.5),
    "xgboost, softmax": (lambda: with_chances(xg(objective="multi:softmax", num_class=2)), 0.5),
    "xgboost, hinge": (lambda: with_chances(xg(objective="binary:hinge")), 0.5),
    "xgboost booster, softprob": (lambda: trained({"objective": "multi:softprob", "num_class": 2}), 0.5),
    "xgboost booster, softmax": (lambda: trained({"objective": "multi:softmax", "num_class": 2}), 0.5),
    "xgboost booster, hinge": (lambda: trained({"objective": "binary:hinge"}), 0.5),
    "xgboost booster, custom objective": (
        lambda: trained({"base_score": 0}, obj=lambda raw, rows: logistic(rows.get_label(), raw)),
        0,
    ),
    "catboost, softmax": (lambda: with_chances(cat(loss_function="MultiClass")), 0.5),
    "catboost, summed": (summed, 0.5),
}


@pytest.mark.parametrize("name", BOOSTERS)
def test_every_objective_against_brute_force(name):
    fit, usual = BOOSTERS[name]
    model, outputs = fit()
    outputs = outputs if outputs.ndim == 1 else outputs[:, 1]
    for threshold, flagged in [(None, outputs > usual), (0.7, outputs >= 0.7)]:
        result = audit(model, GRID, GRID.sum(axis=1) > 3, ThreatModel(integer=True), threshold=threshold, **QUICK)
        truth = (GRID[result.rows, None] != GRID[~flagged]).sum(axis=2).min(axis=1)
        assert truth.max() > 1
        assert not result.caveats
        assert result.lower_bound.tolist() == result.hardness.tolist() == truth.tolist()


@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 1.5, len(ROWS))])
def test_a_regression_is_told_from_a_custom_objective(weights):
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(ROWS, LABELS, weight=weights), 3)
    with pytest.raises(StockadeError, match="regression"):
        audit(booster, ROWS, LABELS)


def test_darts_weights_are_found_where_release_3_4_keeps_them():
    booster, _ = trained({"objective": "binary:logistic", "booster": "dart", "rate_drop": 0.5})
    learner = json.loads(booster.save_raw("json"))["learner"]
    stored = learner["gradient_booster"]
    if "gbtree" in stored:
        moved = stored["gbtree"]["model"] | {"weight_drop": stored["weight_drop"]}
        learner["gradient_booster"] = {"name": "gbtree", "model": moved}
    expected = booster.predict(xgboost.DMatrix(GRID), output_margin=True)
    np.testing.assert_allclose(read_xgboost(learner, None, []).scores(GRID), expected, atol=1e-5)


def test_a_dump_is_no_model_file(tmp_path):
    booster, _ = trained({"objective": "binary:logistic"})
    booster.dump_model(tmp_path / "a.txt")
    booster.dump_model(tmp_path / "b.json", dump_format="json")
    (tmp_path / "c.json").write_text(json.dumps(light().fit(ROWS, LABELS).booster_.dump_model(), indent=1))
    for path in tmp_path.iterdir():
        with pytest.raises(StockadeError, match=r"dump_model.*save_model"):
            audit(path, ROWS, LABELS)


@pytest.mark.parametrize(
    ("make", "direction"),
    [(light, "add"), (xg, "remove"), (lambda: make_pipeline(SimpleImputer(), LogisticRegression(C=100)), "add")],
)
def test_a_blank_that_undoes_a_one_way_rule_is_an_edit(make, direction):
    labels = (ROWS[:, 0] == (2 if direction == "add" else 0)) * 1
    model = make().fit(ROWS, labels)
    caught = ROWS[labels == 1][:20]
    assert model.predict(caught).all()
    assert not model.predict(np.where([True, False, False, False], np.nan, caught)).any()
    y = np.ones(20, int)
    assert audit(model, caught, y, ThreatModel(direction=direction), **QUICK).lower_bound.max() == 1
    assert np.isinf(audit(model, caught, y, ThreatModel(direction=direction, blank=False), **QUICK).lower_bound).all()


def test_a_model_that_refuses_blanks_is_not_given_any():
    model = LogisticRegression().fit(ROWS, LABELS)
    assert not audit(model, ROWS[:20], LABELS[:20], ThreatModel(direction="add"), **QUICK).limits.blank.any()


def test_a_plain_model_flags_what_its_library_does():
    X, y = table(AWKWARD[0])
    model = MODELS["xgboost"]().fit(X, y)
    threshold = float(model.predict_proba(X)[y == 1, 1].min())  # some rows lie exactly on it
    plain = ModelReading.of(model, X, y, threshold=threshold).plain()
    cells = np.c_[X["size"], [plain.categories[1].index(cell) for cell in X["kind"]]]
    assert ((plain.scorer.scores(cells) > 0) == (model.predict_proba(X)[:, 1] >= threshold)).all()


@pytest.mark.parametrize("form", ["file", "frame", "array"])
def test_a_large_table_is_sampled_for_attack_and_scored_whole(form, tmp_path, monkeypatch):
    frame = pd.DataFrame(ROWS, columns=list("abcd"), index=np.arange(len(ROWS)) + 1000)
    model = light().fit(frame, LABELS).booster_
    noisy = LABELS ^ (np.arange(len(LABELS)) % 7 == 0)
    frame.assign(label=noisy).to_csv(tmp_path / "rows.csv", index=False)
    given = {"file": {"X": tmp_path / "rows.csv", "label": "label"}, "frame": {"X": frame}, "array": {"X": ROWS}}[form]
    given |= QUICK if form == "file" else {"y": noisy, **QUICK}
    whole = audit(model, **given)
    monkeypatch.setattr("stockade.formats.table.table.LARGE_CELLS", 1000)
    monkeypatch.setattr("stockade.formats.table.table.BLOCK_CELLS", 500)
    large = audit(model, baseline=model, **given)
    assert 20 < len(large.rows) < len(whole.rows)
    assert (large.detection_rate, large.false_positive_rate) == (whole.detection_rate, whole.false_positive_rate)
    assert large.hardness.tolist() == whole.hardness[np.isin(whole.rows, large.rows)].tolist()
    assert large.baseline.new.n_benign == whole.n_benign
    if form == "frame":
        assert large.evaded_rows().index.tolist() == (1000 + large.rows[large.evaded]).tolist()


def test_a_files_header_may_be_in_another_letter_case(tmp_path):
    X, y = table(AWKWARD[0])
    model = one_hot().fit(X, y)
    X.assign(label=y).rename(columns=str.upper)[:40].to_csv(tmp_path / "rows.csv", index=False)
    result = audit(model, tmp_path / "rows.csv", label="label", **QUICK)
    assert result.hardness.tolist() == audit(model, X[:40], y[:40], **QUICK).hardness.tolist()
    assert result.evaded_rows().column_names == ["SIZE", "KIND", "LABEL"]
