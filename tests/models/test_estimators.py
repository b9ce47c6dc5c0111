import numpy as np
import pandas as pd
import pytest
from samples import blobs, words
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from stockade import (
    AdversarialFeatureSelector,
    ARECClassifier,
    FastSVC,
    HardenedSVC,
    RandomSubspaceSVC,
    StockadeError,
    TieredClassifier,
)

CLASSIFIERS = [
    ARECClassifier(),
    ARECClassifier("rbf"),
    RandomSubspaceSVC(n_estimators=5),
    HardenedSVC(),
    FastSVC(),
    TieredClassifier(),
]
OTHERS = [
    AdversarialFeatureSelector(),
    RandomSubspaceSVC("rbf", n_estimators=5),
    ARECClassifier(search="exact", direction="backward"),
]


@parametrize_with_checks([*CLASSIFIERS, *OTHERS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=CLASSIFIERS, ids=repr)
def model(request):
    return clone(request.param).set_params(random_state=3)


def test_thread_count_and_row_order_do_not_change_the_model(model):
    X, y = words(0, 1600, 16)
    one = clone(model).set_params(n_jobs=1).fit(X, y).decision_function(X)
    np.testing.assert_array_equal(model.set_params(n_jobs=3).fit(X, y).decision_function(X), one)
    np.testing.assert_allclose(model.fit(X[::-1], y[::-1]).decision_function(X), one, atol=1e-9)


def test_sparse_matrices_and_dataframes_give_the_array_result(model):
    X, y = words(1)
    expected = clone(model).fit(X, y).decision_function(X)
    for form in (sparse.csc_matrix(X), pd.DataFrame(X.astype(bool), columns=list("abcdefghij"))):
        np.testing.assert_allclose(clone(model).fit(form, y).decision_function(form), expected, atol=0.02)


def test_the_malicious_class_may_sort_first(model):
    X, y = words(2)
    labels = np.where(y, "evil", "fine")
    named = clone(model).set_params(pos_label="evil").fit(X, labels)
    np.testing.assert_allclose(named.decision_function(X), -model.fit(X, y).decision_function(X), atol=1e-9)
    np.testing.assert_array_equal(named.predict(X) == "evil", model.predict(X) == 1)


def test_grid_search_over_a_pipeline():
    X, y = blobs(0)
    pipeline = make_pipeline(MinMaxScaler(), AdversarialFeatureSelector(random_state=0), SVC(kernel="linear"))
    search = GridSearchCV(pipeline, {"adversarialfeatureselector__n_features_to_select": [1, 5]}, cv=3).fit(X * 50, y)
    assert search.best_estimator_[1].get_support().sum() == 5
    assert GridSearchCV(ARECClassifier(random_state=0), {"C": [1e-4, 1]}, cv=3).fit(X, y).best_params_ == {"C": 1}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_random_subspace_is_the_mean_of_its_svms(kernel):
    X, y = blobs(1)
    model = RandomSubspaceSVC(kernel, C=2, gamma=0.5, n_estimators=12, random_state=0).fit(X, y)
    members = [SVC(kernel=kernel, C=2, gamma=0.5).fit(X[:, s], y).decision_function(X[:, s]) for s in model.subsets_]
    assert model.subsets_.shape == (12, 3)
    np.testing.assert_allclose(model.decision_function(X), np.mean(members, axis=0), atol=5e-3)


def test_units_do_not_matter_to_the_paper_models():
    X, y = blobs(2)
    X[0], X[1] = 0, 1
    moved = X * [1, 1e3, 1e-3, 7, 1e6, 2] + [0, 1e9, 5, -3, 0, 0]
    plain, scaled = (ARECClassifier(random_state=0).fit(rows, y) for rows in (X, moved))
    np.testing.assert_allclose(
        scaled.scorer_.member_scores(moved)[:, -1], plain.scorer_.member_scores(X)[:, -1], atol=0.02
    )


def test_the_key_is_secret_unless_seeded():
    X, y = words(0)
    assert len({ARECClassifier().fit(X, y).scorer_.vote.key for _ in range(2)}) == 2
    assert len({ARECClassifier(random_state=1).fit(X, y).scorer_.vote.key for _ in range(2)}) == 1


@pytest.mark.parametrize(
    ("estimator", "rare", "message"),
    [
        (ARECClassifier(n_voters=4), 50, "odd number"),
        (ARECClassifier(kernel="poly"), 50, "'linear', 'rbf'"),
        (ARECClassifier(), 1, "add more malicious"),
        (ARECClassifier(), 0, "one class only"),
        (HardenedSVC(max_fpr=0.001), 50, "at least 1,000 benign"),
        (HardenedSVC(pos_label="spam"), 50, "pos_label"),
        (FastSVC(class_weight={"x": 2}), 50, "class_weight"),
    ],
)
def test_bad_input_names_its_cause(estimator, rare, message):
    with pytest.raises(StockadeError, match=message):
        estimator.fit(blobs(0)[0], np.arange(200) < rare)
