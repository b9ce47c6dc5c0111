"""Exported models run in ONNX Runtime, which shares no code with the scorers."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from samples import traffic, words

import stockade
from stockade.models.onnx import scorers

SAVED = Path(__file__).parents[1] / "modelfile/saved"


def onnx_scores(path, frame):
    session = onnxruntime.InferenceSession(path)
    columns = {key: json.loads(names) for key, names in session.get_modelmeta().custom_metadata_map.items()}
    inputs = {"numbers": frame[columns["numbers"]].to_numpy(float)}
    if "categories" in columns:
        inputs["categories"] = frame[columns["categories"]].fillna("").to_numpy(object)
    return session.run(["score"], inputs)[0]


def awkward(seed):
    """Rows with blanks, infinities, values out of range, and categories that are new or spelled another way."""
    random = np.random.default_rng(seed)
    frame = traffic(seed, 600).drop(columns="class").astype({"bytes": float, "logins": float, "signed": float})
    frame.loc[::7, "protocol"] = random.choice(["UDP", "Icmp", "tCp", "sctp", "", "?", "é"], len(frame[::7]))
    frame.loc[::11, "bytes"] = random.choice([np.inf, -np.inf, -5, 1e300], len(frame[::11]))
    return frame.mask(random.random(frame.shape) < random.random((len(frame), 1)) ** 3)


def assert_agrees(detector, path, frame):
    stockade.export(detector, path)
    found, expected = onnx_scores(path, frame), detector.decision_function(frame)
    np.testing.assert_array_equal(found > 0, expected > 0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
    return expected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("direction", ["both", "add"])
@pytest.mark.parametrize("model", ["tiered", "hardened", "lightgbm", "svm"])
def test_a_trained_model_gives_its_own_scores(model, direction, tmp_path):
    threat = stockade.ThreatModel(direction=direction)
    detector = stockade.train(traffic(0), label="class", model=model, threat=threat, n_jobs=1)
    scores = assert_agrees(detector, tmp_path / "m.onnx", awkward(1))
    if model == "tiered" or (model, direction) == ("hardened", "add"):
        assert np.isinf(scores).any()
    exported = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert {node.domain for node in exported.graph.node} <= {"", "ai.onnx.ml"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["1/table-hardened", "1/table-rse", "2/table-tiered", "2/table-lightgbm"])
def test_files_of_earlier_formats_are_exported(name, tmp_path):
    assert_agrees(stockade.load(SAVED / f"{name}.stockade"), tmp_path / "m.onnx", awkward(2))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(4))
def test_random_hardened_boosters(seed, tmp_path):
    random = np.random.default_rng(seed)
    X = traffic(seed).astype({"protocol": "category"})
    y = X.pop("class") == "malicious"
    X["port"] = pd.Categorical(random.choice(["22", "445", "80", "NA", "GET", "get"], len(X)))
    X["bytes"] = X["bytes"].mask(random.random(len(X)) < 0.1 * seed)
    settings = {"zero_as_missing": bool(seed % 2), "min_data_per_group": 5, "cat_smooth": 1, "max_cat_to_onehot": 1}
    booster = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1, **settings).fit(X, y)
    detector = stockade.harden(booster, X, y, threshold=random.uniform(0.3, 0.9), extra_fpr=0.02, n_jobs=1)
    frame = awkward(seed).assign(port=random.choice(["22", "445", "NA", "GET", "get", "Get", "1"], 600))
    assert_agrees(detector, tmp_path / "m.onnx", frame)


def test_categories_beyond_ascii_count_as_training_spelled_them(tmp_path):
    places = {"tcp": "Große Straße", "udp": "Ελλάς", "icmp": "Web  Attack"}
    frame = traffic(0).replace({"protocol": places})
    assert set(frame["protocol"]) == set(places.values())
    detector = stockade.train(frame, label="class", model="hardened", n_jobs=1)
    assert_agrees(detector, tmp_path / "m.onnx", frame)


def test_an_estimator_is_exported_and_runs_without_stockade(tmp_path):
    X, y = words(0)
    model = stockade.HardenedSVC(random_state=5).fit(X, y)
    assert abs(model.coef_).max() > 1  # enough to overflow, if export tried the largest number
    stockade.export(model, tmp_path / "m.onnx")
    np.save(tmp_path / "X.npy", X.astype(float))
    script = (
        "import sys; sys.modules['stockade'] = None; import numpy, onnxruntime; "
        "print(onnxruntime.InferenceSession('m.onnx').run(None, {'numbers': numpy.load('X.npy')})[0].tolist())"
    )
    scores = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-9)


def test_a_file_that_is_wrong_at_one_deep_split_is_not_written(tmp_path, monkeypatch):
    detector = stockade.load(SAVED / "2/table-lightgbm.stockade")
    nodes = detector.scorer.nodes
    numeric = ~detector.recipe.columns.categorical[nodes.column] & (nodes.column >= 0)
    cuts = nodes.cuts.copy()
    matters = (nodes.column[nodes.children] < 0).all(axis=1) & (np.ptp(nodes.value[nodes.children], axis=1) > 0.01)
    deepest = nodes.first_cut[np.flatnonzero(numeric & matters)[-1]]
    cuts[deepest] = np.nextafter(cuts[deepest], np.inf)
    wrong = replace(detector.scorer, nodes=nodes._replace(cuts=cuts))
    written = scorers._written
    monkeypatch.setattr(scorers, "_written", lambda _, graph, X: written(wrong, graph, X))
    with pytest.raises(stockade.StockadeError, match="nothing was written"):
        stockade.export(detector, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("2/mail-tiered", "reads messages"),
        ("2/pdf-tiered", "reads files"),
        ("2/text-tiered", "text column 'subject'"),
        ("1/table-arec", "random vote"),
        ("1/table-svm-rbf", "kernel SVM"),
    ],
)
def test_what_onnx_cannot_hold_is_refused_by_name(name, cause, cli):
    status, _, error = cli("export", SAVED / f"{name}.stockade", "-o", "m.onnx")
    assert (status, Path("m.onnx").exists()) == (2, False)
    assert cause in error
