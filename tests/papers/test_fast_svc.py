import numpy as np
import pytest
from samples import blobs
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.svm import SVC

from stockade import FastSVC
from stockade.papers.svm.tuning import tuned_settings


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kernel": "linear", "C": 3},
        {"kernel": "poly", "coef0": 1, "degree": 2},
        {"gamma": "auto", "class_weight": "balanced"},
        {"class_weight": {1: 4}},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [300, 5000])
def test_the_full_solution_is_svcs(rows, settings):
    X, y = blobs(0, rows)
    ours, theirs = FastSVC(max_gap=0, **settings).fit(X, y), SVC(**settings).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=0.03)
    np.testing.assert_allclose(ours.n_support_, theirs.n_support_, atol=4)
    assert (ours.n_violators_, ours.duality_gap_) == (0, pytest.approx(0, abs=1e-3))


def test_attributes_and_sample_weights():
    X, y = blobs(1)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    ours, theirs = (
        model(gamma=2, tol=1e-6).fit(sparse.csr_matrix(X), y, sample_weight=weights) for model in (FastSVC, SVC)
    )
    assert ours.support_.tolist() == theirs.support_.tolist()
    np.testing.assert_allclose(ours.support_vectors_.toarray(), X[ours.support_])
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_.toarray(), atol=1e-3)


def test_the_reported_gap_bounds_the_distance_from_the_full_solution():
    X, y = make_moons(30_000, noise=0.25, random_state=0)

    def objective(model):
        scores = model.decision_function(X)
        return model.dual_coef_[0] @ scores[model.support_] / 2 + np.maximum(1 - (2 * y - 1) * scores, 0).sum()

    early, full = FastSVC(max_gap=0.9).fit(X, y), FastSVC(max_gap=0).fit(X, y)
    assert objective(early) * (1 - early.duality_gap_) <= objective(full) * (1 + 1e-4)
    assert early.n_iter_ <= full.n_iter_
    np.testing.assert_array_equal(full.predict(X), full.scorer_.scores(X) > 0)


def test_a_cap_on_support_vectors_costs_little_accuracy():
    X, y = make_moons(8000, noise=0.3, random_state=1)
    full, capped = (FastSVC(max_support_vectors=cap).fit(X[::2], y[::2]) for cap in (None, 25))
    assert len(capped.support_) <= 25 < len(full.support_) / 20
    assert capped.score(X[1::2], y[1::2]) > full.score(X[1::2], y[1::2]) - 0.005


def test_tuning_finds_settings_that_the_defaults_lack():
    X = np.random.default_rng(0).random((500, 2)) * 6
    y = X.astype(int).sum(axis=1) % 2 == 1
    tuned = FastSVC(**tuned_settings(X[:350], y[:350], "rbf"))
    assert (
        tuned.fit(X[:350], y[:350]).score(X[350:], y[350:])
        > FastSVC().fit(X[:350], y[:350]).score(X[350:], y[350:]) + 0.15
    )
