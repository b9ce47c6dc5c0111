import numpy as np
import pandas as pd
import pytest
from samples import blobs, words
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from stockade import StockadeError
from stockade.detector.selection import SELECTORS, Selection
from stockade.papers.selectors import neighbours
from stockade.papers.selectors.neighbours import NeighbourSearch

ALL = [Selection(method).selector() for method in SELECTORS]


@pytest.fixture(params=ALL, ids=list(SELECTORS))
def selector(request):
    return clone(request.param)


@parametrize_with_checks([selector for selector in ALL if getattr(selector, "fitness", "") != "accuracy"])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_reduces_a_dataframe_and_keeps_its_form(selector):
    X, y = blobs(0, 400)
    frame = pd.DataFrame(X, index=np.arange(400) * 3, columns=list("abcdef")).astype({"a": "float32"})
    labels = pd.Series(np.where(y, "spam", "ham"), frame.index)
    rows, kept = selector.fit_resample(frame, labels)
    assert len(rows) < 320
    assert set(kept) == {"spam", "ham"}
    assert (np.diff(selector.sample_indices_) > 0).all()
    pd.testing.assert_frame_equal(rows, frame.iloc[selector.sample_indices_])
    pd.testing.assert_series_equal(kept, labels.iloc[selector.sample_indices_])
    again = clone(selector).fit_resample(sparse.csc_matrix(frame.to_numpy()), labels.tolist())[0]
    np.testing.assert_array_equal(again.toarray(), rows)


def test_it_works_in_an_imbalanced_learn_pipeline(selector):
    imbalanced = pytest.importorskip("imblearn.pipeline", exc_type=ImportError)  # it may lag behind scikit-learn
    X, y = blobs(1, 300)
    pipeline = imbalanced.make_pipeline(selector, SVC()).fit(X, y)
    assert pipeline[-1].shape_fit_[0] == len(pipeline[0].sample_indices_)
    assert len(cross_val_score(pipeline, X, y, cv=2, error_score="raise")) == 2


@pytest.mark.parametrize("case", ["duplicates", "all equal", "one row of a class", "two rows"])
def test_awkward_tables_keep_both_classes(selector, case):
    X, y = words(0, 120, 3)
    X, y = {"all equal": (X * 0, y), "one row of a class": (X, np.arange(120) == 7), "two rows": (X[:2], [0, 1])}.get(
        case, (X, y)
    )
    assert len(set(selector.fit_resample(X, y)[1])) == 2


def test_counts(selector):
    X, y = blobs(2, 300)
    if "k" in selector.get_params():
        assert len(set(clone(selector).set_params(k=500).fit_resample(X[:40], y[:40])[1])) == 2
    if "n_keep" in selector.get_params():
        assert [len(selector.set_params(n_keep=count).fit_resample(X, y)[1]) for count in (90, 0.4, 999)] == [
            90,
            120,
            300,
        ]
        with pytest.raises(StockadeError, match="n_keep"):
            selector.set_params(n_keep=0).fit(X, y)


@pytest.mark.parametrize(("exact_rows", "width", "recall"), [(10**6, 20, 1), (1000, 20, 0.9), (10**6, 5, 1)])
def test_neighbour_search_against_all_distances(monkeypatch, exact_rows, width, recall):
    for name, value in {"EXACT_ROWS": exact_rows, "CANDIDATES": 600, "CELL_ROWS": 60}.items():
        monkeypatch.setattr(neighbours, name, value)
    random = np.random.default_rng(0)
    X, rows = random.normal(size=(3000, 4)) @ random.normal(size=(4, width)), np.arange(3000)
    distances, search = cdist(X, X), NeighbourSearch(X)
    assert (search.farthest() == distances.argmax(axis=1)).mean() >= recall
    found, squared = search.nearest(rows, rows, 5)
    assert (found[:, :, None] == np.argsort(distances)[:, None, 1:6]).any(axis=2).mean() >= recall
    np.testing.assert_allclose(squared, np.take_along_axis(distances, found, axis=1) ** 2)
