import os
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from samples import traffic
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import stockade
from stockade import HardenedSVC, StockadeError, ThreatModel, TieredClassifier, audit


def families(seed, rows=3000, width=24, stray=0.0):
    """Counts, of which each of three malicious families raises its own third. Benign rows raise `stray` ones."""
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.4
    raised = y[:, None] & (np.arange(width) % 3 == random.integers(3, size=(rows, 1)))
    raised |= ~y[:, None] & (random.random(raised.shape) < stray)
    return 1.0 * random.poisson(np.where(raised, 3.0, 0.4)), y


def fitted(X, y, **settings):
    return TieredClassifier(random_state=0, n_jobs=1, **settings).fit(X, y)


def caught_at_one_percent(scores, y):
    return np.mean(scores[y] > np.quantile(scores[~y], 0.99))


@pytest.fixture(scope="module")
def model():
    return fitted(*families(0, stray=0.2))


@pytest.fixture(scope="module")
def frames():
    train = traffic(0, 1200)
    test = traffic(1, 600)
    return train, train.pop("class"), test, test.pop("class")


def test_it_catches_what_trees_do_and_takes_more_edits_than_the_linear_model(model):
    X, y = families(0, stray=0.2)
    new, truth = families(1, 20_000, stray=0.2)
    trees = LGBMClassifier(verbose=-1, n_jobs=1).fit(X, y)
    expected = caught_at_one_percent(trees.predict(new, raw_score=True), truth)
    assert caught_at_one_percent(model.decision_function(new), truth) > expected - 0.015
    assert 0.003 < model.predict(new[~truth]).mean() < 0.016
    np.testing.assert_array_equal(model.predict(new), model.scorer_.scores(new) > 0)
    linear = HardenedSVC(max_fpr=0.01, random_state=0, n_jobs=1).fit(X, y)
    ours, theirs = (audit(own, new[:300], truth[:300], time_limit=0).lower_bound.mean() for own in (model, linear))
    assert ours > 1.5 * theirs


def test_the_rate_holds_at_one_in_a_thousand():
    strict = fitted(*families(2, 10_000, 9), max_fpr=0.001)
    new, truth = families(3, 100_000, 9)
    assert 0.0002 < strict.predict(new[~truth]).mean() < 0.0018


@pytest.mark.parametrize("estimator", [TieredClassifier, HardenedSVC])
def test_the_rate_holds_where_scores_tie(estimator):
    for seed in range(4):
        random = np.random.default_rng(seed)
        y = random.random(24_000) < 0.4
        X = 1.0 * (random.random((len(y), 3)) < np.where(y[:, None], 0.8, [0.06, 0.1, 0.2]))
        flagged = estimator(max_fpr=0.01, random_state=0, n_jobs=1).fit(X[:4000], y[:4000]).predict(X)
        assert flagged[~y].mean() < 0.0125
        assert flagged[y].mean() > 0.45 or estimator is HardenedSVC


@pytest.mark.parametrize("settings", [{}, {"model": "hardened", "max_fpr": 0.01}])
@pytest.mark.parametrize("select", ["margin", "drop3"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_rate_holds_after_selecting_rows(select, settings):
    detector = stockade.train(traffic(0, 2500), label="class", select=select, random_state=0, n_jobs=1, **settings)
    new = traffic(1, 20_000)
    flagged = detector.predict(new) == "malicious"
    assert 0.002 < flagged[new["class"] == "benign"].mean() < 0.02
    assert flagged[new["class"] == "malicious"].mean() > 0.3


def test_probabilities_are_calibrated():
    X, y = families(4, 26_000, 6)
    chances = fitted(X[:6000], y[:6000]).predict_proba(X[6000:])[:, 1]
    for low, high in [(0, 0.05), (0.05, 0.3), (0.3, 0.7), (0.7, 0.95), (0.95, 1)]:
        within = (chances > low) & (chances <= high)
        assert y[6000:][within].mean() == pytest.approx(chances[within].mean(), abs=0.06)


def test_words_and_unknown_categories_do_not_beat_the_guarantee(frames):
    X, y, new, truth = frames
    model = fitted(X, y, threat=ThreatModel({"[bles]*": {"direction": "add"}}))
    rows = new[truth == "malicious"]
    safe = audit(model, rows, truth[rows.index], time_limit=0).lower_bound >= 2
    assert safe.sum() > 20
    for name in rows.columns:
        for cell in (None, "n/a", "gre"):
            assert (model.predict(rows.assign(**{name: cell}))[safe] == "malicious").all()


def test_categories_are_the_same_in_every_form(frames):
    X, y, new, _ = frames
    expected = fitted(X, y).decision_function(new)
    typed = fitted(X.astype({"protocol": "category"}), y)
    np.testing.assert_array_equal(typed.decision_function(new), expected)
    codes = {"icmp": 0, "tcp": 1, "udp": 2}
    arrays = [frame.assign(protocol=frame.protocol.map(codes)).to_numpy(float) for frame in (X, new)]
    coded = fitted(sparse.csr_array(arrays[0]), y, categorical_features=[4])
    np.testing.assert_allclose(coded.decision_function(arrays[1]), expected, atol=1e-6)


def test_it_saves_and_scans_a_file(frames, tmp_path):
    X, y, new, _ = frames
    X, new = (frame.assign(protocol=frame.protocol.str.upper()).mask(frame == 0) for frame in (X, new))
    model = fitted(X, y)
    stockade.save(model, tmp_path / "model")
    np.testing.assert_array_equal(stockade.load(tmp_path / "model").predict_proba(new), model.predict_proba(new))
    new.to_csv(tmp_path / "rows.csv", index=False)
    scores = [verdict.score for verdict in stockade.scan(tmp_path / "model", tmp_path / "rows.csv")]
    np.testing.assert_allclose(scores, model.decision_function(new))


def test_plain_labels_name_the_malicious_class():
    X, y = families(6, 300, 6)
    assert fitted(X, np.where(y, "attack", "normal")).malicious_class_ == "attack"


@pytest.mark.parametrize(
    "own",
    [
        LGBMClassifier(n_estimators=30, class_weight={"bad": 2, "other": 1}, verbose=-1, n_jobs=1),
        RandomForestClassifier(20, min_samples_leaf=5, random_state=0),
        LogisticRegression(C=0.3),
        KNeighborsClassifier(25),
    ],
    ids=lambda own: type(own).__name__,
)
def test_the_users_own_classifier_is_the_accurate_tier(own, tmp_path):
    X, y = families(7, 900, 9)
    labels = np.where(y, "bad", "other")
    model = fitted(X, labels, accurate=own)
    assert not hasattr(own, "classes_")
    new = families(8, 300, 9)[0]
    chances = own.fit(X, labels).predict_proba(new)[:, 0]
    scores = model.scorer_["accurate"].scorer.scores(new)
    assert (np.diff(chances[np.argsort(scores)]) > -1e-6).all()

    flagged = new[model.scorer_["hard"].scorer.scores(new) > 0]
    flagged[:, 0] = np.nan
    flagged = flagged[model.scorer_["hard"].scorer.scores(flagged) > 0]
    assert len(flagged) > 20
    assert (model.predict(flagged) == "bad").all()
    result = audit(model, X[y][:40], labels[y][:40], time_limit=0)
    assert result.lower_bound.mean() > 1 and (result.lower_bound <= result.hardness).all()
    if isinstance(own, KNeighborsClassifier):
        with pytest.raises(StockadeError, match=r"KNeighborsClassifier, cannot be saved .* not made of trees"):
            stockade.save(model, tmp_path / "model")
    else:
        stockade.save(model, tmp_path / "model")
        np.testing.assert_array_equal(stockade.load(tmp_path / "model").predict(new), model.predict(new))


def test_the_users_classifier_gets_their_dataframe(frames, tmp_path):
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    X, y, new, _ = frames
    typed = {"protocol": pd.CategoricalDtype(["udp", "tcp", "icmp"])}
    trees = LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)
    stockade.save(fitted(X.astype(typed), y, accurate=trees), tmp_path / "model")
    columns = make_column_transformer((OneHotEncoder(), ["protocol"]), remainder=StandardScaler())
    pipeline = make_pipeline(columns, LogisticRegression())
    expected = [trees.fit(X.astype(typed), y).predict(new.astype(typed), raw_score=True)]
    expected.append(pipeline.fit(X, y).decision_function(new))
    for model, own in zip([stockade.load(tmp_path / "model"), fitted(X, y, accurate=pipeline)], expected, strict=True):
        assert np.ptp(model.scorer_["accurate"].scorer.scores(model.checked(new)) - own) < 1e-9


def test_few_rows_get_the_linear_model_and_the_nearest_rate():
    X, y = families(9, 45)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        model = fitted(X, y)
    assert [tier.name for tier in model.scorer_.tiers] == ["hard"]
    assert model.fpr_ == 1 / (~y).sum()
    assert "linear hardened" in str(heard[0].message) and "cannot support" in str(heard[1].message)
    new, truth = families(10)
    assert model.score(new, truth) > 0.85


def test_the_command_prints_the_rate_and_refuses_a_model_that_catches_nothing(cli, tmp_path):
    traffic(0).to_csv("good.csv", index=False)
    assert "set for 1% false positives" in cli("train", "good.csv", "--label", "class", "-o", "model")[2]
    pd.DataFrame({"size": np.arange(400) // 2 % 4, "class": np.arange(400) % 2}).to_csv("useless.csv", index=False)
    status, _, messages = cli("train", "useless.csv", "--label", "class", "--holdout", 0, "-o", "useless")
    assert status == 2 and "catches none" in messages
    assert not (tmp_path / "useless").exists()


def test_a_seeded_fit_is_the_same_with_fresh_and_with_cached_loops(tmp_path):
    X, y = families(0, rows=1200, width=60, stray=0.1)
    np.savez(tmp_path / "rows", X=X, y=y)
    program = (
        "import numpy, stockade; rows = numpy.load('rows.npz');"
        "model = stockade.TieredClassifier(random_state=0, n_jobs=1).fit(rows['X'], rows['y']);"
        "print(model.decision_function(rows['X']).tolist())"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    fresh, cached = (subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=env) for _ in range(2))
    assert fresh == cached
