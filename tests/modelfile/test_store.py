import json
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from samples import words
from scipy import sparse
from sklearn.base import clone
from sklearn.svm import SVC

from stockade import (
    AdversarialFeatureSelector,
    ARECClassifier,
    FastSVC,
    HardenedSVC,
    RandomSubspaceSVC,
    StockadeError,
    ThreatModel,
    load,
    save,
)
from stockade.detector.file.store import load_detector

MODELS = [
    ARECClassifier(threat=ThreatModel(direction="add")),
    ARECClassifier("rbf", pos_label="ham", random_state=np.random.RandomState(0)),
    RandomSubspaceSVC("rbf", n_estimators=4),
    HardenedSVC(max_fpr=0.1),
    FastSVC(kernel="poly", class_weight={"ham": 2}),
    FastSVC(kernel="linear"),
]


@pytest.fixture
def path(tmp_path):
    save(ARECClassifier(random_state=0).fit(*words(0)), tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change):
    arrays = dict(np.load(path))
    metadata = json.loads(arrays["metadata"].tobytes())
    change(metadata, arrays)
    with path.open("wb") as file:
        np.savez(file, **arrays | {"metadata": np.frombuffer(json.dumps(metadata).encode(), np.uint8)})


@pytest.mark.parametrize(
    "form", [lambda X: pd.DataFrame(X, columns=list("abcdefghij")), sparse.csr_matrix], ids=["frame", "sparse"]
)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_reloaded_model_is_identical(model, form, tmp_path):
    X, y = words(1)
    X, model = form(X), clone(model).fit(form(X), np.where(y, "spam", "ham"))
    save(model, tmp_path / "model")
    again = load(tmp_path / "model")
    assert type(again) is type(model)
    assert vars(again).keys() == vars(model).keys()
    assert again.get_params() | {"random_state": 0} == model.get_params() | {"random_state": 0}
    np.testing.assert_array_equal(again.decision_function(X), model.decision_function(X))
    np.testing.assert_array_equal(again.predict(X), model.predict(X))
    flagged = load_detector(tmp_path / "model").predict(X) == "malicious"
    np.testing.assert_array_equal(flagged, model.predict(X) == model.malicious_class_)


def test_a_selector_reloads_but_gives_no_verdicts(tmp_path):
    X, y = words(2)
    selector = AdversarialFeatureSelector().fit(X, y)
    save(selector, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(X), selector.transform(X))
    with pytest.raises(StockadeError, match="no verdicts"):
        load_detector(tmp_path / "model")


def test_only_the_owner_can_read_it(path):
    assert path.stat().st_mode & 0o077 == 0


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before, model = path.read_bytes(), FastSVC().fit(*words(0))

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for bad, error in [(model, OSError), (FastSVC(), StockadeError), (SVC().fit(*words(0)), StockadeError)]:
        with pytest.raises(error):
            save(bad, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_damage_is_refused_or_harmless(path):
    whole, X, random = path.read_bytes(), words(0)[0], np.random.default_rng(0)
    expected, refused = load(path).decision_function(X), 0
    for place in random.integers(len(whole), size=400):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            try:
                np.testing.assert_array_equal(load(path).decision_function(X), expected)
            except StockadeError:
                refused += 1
    assert refused > 700


def test_any_metadata_is_refused_or_gives_a_working_model(path):
    whole, X = path.read_bytes(), words(0)[0]
    stored = json.loads(np.load(path)["metadata"].tobytes())
    places = [(None, key) for key in stored] + [(part, key) for part in ("estimator", "scorer") for key in stored[part]]
    for part, key in places:
        for value in (None, -1, 1e99, "x", [], [[]], ["a", "b"], {}, {"n_voters": 99, "key": ""}, {"name": "rbf"}):
            path.write_bytes(whole)
            rewrite(path, lambda metadata, _, part=part, new={key: value}: metadata.get(part, metadata).update(new))
            try:
                detector = load_detector(path)
            except StockadeError:
                continue
            assert np.isfinite(detector.decision_function(X)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda metadata, _: metadata.update(version=99), "upgrade Stockade"),
        (lambda metadata, _: metadata["estimator"].update(name="os:system"), "not a Stockade model"),
        (lambda _, arrays: arrays["scorer/weights"].fill(np.nan), "weights"),
        (lambda _, arrays: arrays.update(bias=np.array([object()])), "allow_pickle"),
    ],
)
def test_unsound_files(path, change, message):
    rewrite(path, change)
    with pytest.raises(StockadeError, match=message):
        load(path)


def test_a_pickle_is_never_opened(path):
    path.write_bytes(pickle.dumps(SVC()))
    with pytest.raises(StockadeError, match="not a Stockade model"):
        load(path)
