"""A model that was read must score as its library does, on the very edge of every split."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn import ensemble
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from stockade.core.errors import NotUnderstood
from stockade.foreign.models import open_model, read_scorer


def lightgbm(**settings):
    return LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1, min_data_per_group=5, **settings)


def xgboost(**settings):
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=8, n_jobs=1, **settings)


MODELS = {
    "lightgbm": lightgbm,
    "lightgbm, zero as missing": lambda: lightgbm(zero_as_missing=True),
    "lightgbm, no missing": lambda: lightgbm(use_missing=False),
    "lightgbm, categories": lambda: lightgbm(categorical_column=[2]),
    "lightgbm, forest": lambda: lightgbm(boosting_type="rf", subsample=0.5, subsample_freq=1),
    "lightgbm, no splits": lambda: lightgbm(min_child_samples=1000),
    "xgboost": xgboost,
    "xgboost, zero as missing": lambda: xgboost(missing=0),
    "xgboost, a sentinel": lambda: xgboost(missing=3),
    "xgboost, categories": lambda: xgboost(feature_types=["q", "q", "c", "q"], enable_categorical=True),
    "xgboost, dart": lambda: xgboost(booster="dart", rate_drop=0.3),
    "xgboost, parallel trees": lambda: xgboost(num_parallel_tree=3, subsample=0.6),
    "xgboost, pruned": lambda: xgboost(tree_method="exact", gamma=3),
    "tree": DecisionTreeClassifier,
    "forest": lambda: ensemble.RandomForestClassifier(5, random_state=0),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=8),
    "histogram, categories": lambda: ensemble.HistGradientBoostingClassifier(max_iter=8, categorical_features=[2]),
}
WITHOUT_BLANKS = {
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=8),
    "exponential boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=8, loss="exponential"),
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=8),
}


def table(blanks):
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=(600, 2)), random.choice([0, 1, 2, 3, 5, 8, 40], 600), random.integers(-2, 5, 600)]
    X[random.random(600) < 0.3, 0] = 0
    y = (X[:, 0] == 0) * 1.0 + np.isin(X[:, 2], [0, 3, 40]) + (X[:, 3] == 3) + X[:, 1] / 2 > 0.8
    if blanks:
        X[:, 1:][random.random((600, 3)) < 0.1] = np.nan
    return X, y * 1


def rows_on_edges(forest, X, blanks):
    random = np.random.default_rng(1)
    cut_column = np.repeat(forest.nodes.column, np.diff(forest.nodes.first_cut))
    rows = X[random.integers(len(X), size=4000)]
    for column in range(X.shape[1]):
        cuts = forest.nodes.cuts[(cut_column == column) & (np.abs(forest.nodes.cuts) < 1e30)]
        odd = [0, -0.5, 0.5, -1, 1e-36, -1e-36, 4, 99, np.nan if blanks else 0] * 5
        chosen = random.random(len(rows)) < 0.5
        rows[chosen, column] = random.choice(np.r_[cuts, np.nextafter(cuts, np.inf), odd], chosen.sum())
    return rows


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", MODELS | WITHOUT_BLANKS)
def test_scores_match_on_the_edges_of_splits(name):
    X, y = table(name in MODELS)
    model = (MODELS | WITHOUT_BLANKS)[name]().fit(X, y)
    forest = read_scorer(model, X)
    rows = rows_on_edges(forest, X, name in MODELS)
    np.testing.assert_allclose(forest.scores(rows), open_model(model).raw(rows), rtol=0, atol=forest.rounding)
    assert forest.rounding < 1e-4


def test_xgboost_takes_what_a_sparse_row_leaves_out_as_missing():
    X, y = table(False)
    rows = sparse.csr_matrix(X)
    model = xgboost().fit(rows, y)
    np.testing.assert_allclose(read_scorer(model, rows).scores(X), model.predict(rows, output_margin=True), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "reason"), [(KNeighborsClassifier(), "not made of trees"), (lightgbm(linear_tree=True), "linear models")]
)
def test_what_cannot_be_read_says_why(model, reason):
    X, y = table(False)
    with pytest.raises(NotUnderstood, match=reason):
        read_scorer(model.fit(X, y), X)
