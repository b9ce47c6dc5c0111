import numpy as np
import pandas as pd
import pytest
from samples import blobs, brute_force, traffic, words
from scipy import sparse
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from stockade import (
    AdversarialFeatureSelector,
    ARECClassifier,
    StockadeError,
    ThreatModel,
    audit,
    gradient_correlation,
    surrogate_attacks,
)


class OnlyPredicts:
    def __init__(self, model):
        self.inner, self.queries = model, 0

    def predict(self, X):
        self.queries += len(X)
        return self.inner.predict(X)


def linear(weights, bias):
    model = LogisticRegression().fit(np.eye(2, len(weights)), [0, 1])
    model.coef_, model.intercept_ = np.array([weights], float), np.array([bias], float)
    return model


def replayed(result, frame):
    """The malicious rows with their reported evasions applied."""
    rows = frame.iloc[result.rows].astype(object).reset_index(drop=True)
    for index in range(len(rows)):
        for feature, before, after in result.evasion(index):
            assert rows.loc[index, feature] == before or before is None
            rows.loc[index, feature] = after
    return rows.infer_objects()


def test_a_case_worked_by_hand():
    X = np.array([[1, 1, 1, 0], [1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 0], [1, 1, 0, 0]], float)
    result = audit(linear([3, 2, 1, -1], -1), X, [1, 1, 0, 1, 0])
    assert result.hardness.tolist() == [2, 1, 2]  # the first lands on exactly zero, which is benign
    assert (result.accuracy, result.false_positive_rate, result.detection_after(1)) == (0.8, 0.5, pytest.approx(2 / 3))
    assert result.evasion(1) == [("x0", 1, 0)]
    assert audit(linear([3, 2, 1, -1], -1), X, [1, 1, 1, 1, 0], ThreatModel(direction="add")).hardness.tolist() == [
        np.inf,
        np.inf,
        0,
        np.inf,
    ]


def test_a_row_outside_the_range_is_not_clipped_for_free():
    threat = ThreatModel({0: {"range": (0, 1)}, 1: {"fixed": True}})
    result = audit(linear([1, 1], -3), np.array([[9.0, 0], [9, 9], [0, 0]]), [1, 1, 0], threat)
    assert result.hardness.tolist() == [1, np.inf]
    assert np.isinf(
        audit(linear([1, 1], -3), np.array([[9.0, 0]]), [1], ThreatModel(range=(0, 1), direction="add")).lower_bound
    ).all()


@pytest.mark.parametrize(
    "final", [LogisticRegression(), RandomForestClassifier(7, max_depth=4, random_state=0)], ids=["linear", "forest"]
)
@pytest.mark.parametrize("dtype", [object, "category", "codes"])
def test_a_pipeline_is_attacked_in_the_users_columns(final, dtype):
    X = traffic(0, 330)
    y = X.pop("class")
    X["bytes"], X["error rate"] = np.minimum(X["bytes"] // 200, 5), (X["error rate"] > 0.3) * 1.0
    X["logins"] = np.minimum(X["logins"], 4)
    X["protocol"] = (
        X["protocol"].map({"tcp": 6, "udp": 17, "icmp": 1}) if dtype == "codes" else X["protocol"].astype(dtype)
    )
    numbers = make_pipeline(
        SimpleImputer(), preprocessing.FunctionTransformer(np.log1p), preprocessing.StandardScaler()
    )
    columns = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["protocol"]), (numbers, ["logins", "bytes"]), remainder="passthrough"
    )
    model = make_pipeline(columns, final).fit(X[:300], y[:300])
    result = audit(model, X[300:], y[300:], time_limit=60)

    def evades(rows):
        return model.predict(pd.DataFrame(rows, columns=X.columns).infer_objects()) == "benign"

    values = [range(X[name][300:].min(), X[name][300:].max() + 1) for name in ("bytes", "logins")]
    truth = brute_force(
        evades, X[300:].to_numpy(object)[result.rows], [*values, [0, 1], [0, 1], X["protocol"].unique()]
    )
    assert result.exact.all()
    assert result.hardness.tolist() == truth.tolist()
    assert (model.predict(replayed(result, X[300:])) == "benign").all()


@pytest.mark.parametrize(
    ("model", "provable"),
    [
        (make_pipeline(preprocessing.StandardScaler(copy=False), LogisticRegression()), True),
        (make_pipeline(AdversarialFeatureSelector(4, random_state=0), SVC(kernel="linear")), True),
        (GridSearchCV(LogisticRegression(), {"C": [1, 10]}), True),
        (make_pipeline(PCA(4), LogisticRegression()), False),
        (make_pipeline(preprocessing.FunctionTransformer(lambda X: np.sin(6 * X)), LogisticRegression()), False),
        (make_pipeline(preprocessing.Normalizer(), SVC()), False),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.2), True),
        (HistGradientBoostingClassifier(max_iter=10), True),
    ],
)
def test_wrappers_give_real_evasions_and_claim_only_what_is_proven(model, provable):
    X, y = blobs(1, 240)
    X = pd.DataFrame(X, columns=list("abcdef"))
    result = audit(model.fit(X[:200].copy(), y[:200]), X[200:], y[200:], query_budget=300)
    assert np.isfinite(result.hardness).all()
    assert (model.predict(replayed(result, X[200:])) == 0).all()
    assert result.exact.all() if provable else result.lower_bound.max() == 1


def test_sparse_rows_and_missing_cells():
    X, y = words(2)
    model = SVC(kernel="linear").fit(sparse.csr_matrix(X), y)
    assert audit(model, sparse.coo_array(X), y).hardness.tolist() == audit(model, X, y).hardness.tolist()
    X[::7, 3] = np.nan
    forest = RandomForestClassifier(5, random_state=0).fit(X, y)
    result = audit(forest, X[:40], y[:40])
    assert result.exact.all()
    rows = np.nan_to_num(X[:40][y[:40] == 1], nan=-1)
    truth = brute_force(lambda rows: forest.predict(np.where(rows < 0, np.nan, rows)) == 0, rows, [[0, 1]] * 10)
    assert result.hardness.tolist() == truth.tolist()


def test_a_model_with_only_predict_stays_within_its_budget():
    X, y = words(3, 260, 40)
    inner = LogisticRegression().fit(X[:200], y[:200])
    model = OnlyPredicts(inner)
    result, truth = audit(model, X[200:], y[200:], query_budget=1000), audit(inner, X[200:], y[200:])
    assert model.queries <= 1000 * len(result.rows) + 4 * 60
    assert (result.hardness >= truth.hardness).all()
    assert result.mean_over_detected <= 1.1 * truth.mean_over_detected


def test_giving_up_is_not_reported_as_robustness():
    X, y = words(4, 260, 60)
    model = OnlyPredicts(LogisticRegression().fit(X[:200], y[:200]))
    result = audit(model, X[200:], y[200:], query_budget=1)
    assert result.unresolved.any()
    assert not result.exact[result.unresolved].any()
    assert result.median_hardness == result.proven_median == 1
    assert result.detection_after(1) == 0


def test_algorithm_3_against_a_literal_version_for_each_gradient():
    X, y = blobs(5, 260, 9)
    model = ARECClassifier(random_state=0).fit(X[:200], y[:200])
    weights = model.scorer_.weights
    for kind, slopes in {"averaged": weights.mean(axis=0), "minimal": weights[0], "maximal": weights[-1]}.items():
        expected = []
        for row in X[200:][y[200:] == 1]:
            start = row.copy()
            for feature in np.argsort(-np.abs(slopes))[: np.count_nonzero(slopes)]:
                if model.detection_chance([row])[0] > 0.5:
                    row[feature] = float(slopes[feature] < 0)
            expected.append((row != start).sum() if model.detection_chance([row])[0] <= 0.5 else np.inf)
        assert audit(model, X[200:], y[200:], attack="gradient", gradient=kind).hardness.tolist() == expected


def test_the_papers_worked_example_of_gradient_correlation():
    target, surrogate = [2, 1, 3, 0, 4], [3, 4, 5, 1, 2]
    assert [gradient_correlation(target, surrogate, count) for count in (1, 2, 3)] == pytest.approx(
        [3 / 4, 4 / 7, 6 / 9]
    )
    assert gradient_correlation(target, surrogate) == pytest.approx((3 / 4 + 4 / 7 + 6 / 9 + 10 / 10) / 4)
    assert gradient_correlation(target, [3, -4, 5, 1, 2], 2, signed=True) == pytest.approx(2 / 7)
    assert gradient_correlation(target, [0, 0, 5, 0, 0], 3) == pytest.approx(3 / 9)


def test_a_surrogate_with_all_the_training_rows_is_the_white_box():
    X, y = words(6, 500, 30)
    model = SVC(kernel="linear").fit(X[:400], y[:400])
    little, everything = surrogate_attacks(model, X[:400], y[:400], X[400:], y[400:], shares=(0.1, 1))
    assert everything.correlation == pytest.approx(1, abs=0.01)
    assert everything.audit.hardness.tolist() == audit(model, X[400:], y[400:]).hardness.tolist()
    assert little.signed_correlation <= little.correlation < 0.95
    assert little.audit.mean_over_detected > everything.audit.mean_over_detected


def test_roc_and_training_overlap():
    X, y = words(7, 300, 30, 0.1)
    model = ARECClassifier(random_state=0).fit(X[:200], y[:200])
    result = audit(model, X[150:], y[150:], attack="gradient")
    assert np.trapezoid(*result.roc[::-1]) == pytest.approx(roc_auc_score(y[150:], model.detection_chance(X[150:])))
    assert result.n_trained_on == 50


def test_bad_input():
    X, y = words(0)
    model, frame = LogisticRegression().fit(X, y), pd.DataFrame(X, columns=list("abcdefghij"))
    with pytest.raises(NotFittedError, match="call fit"):
        audit(SVC(), X, y)
    for arguments, message in [
        ((LogisticRegression().fit(X, np.arange(300) % 3), X, y), "two classes"),
        ((model, X, y * 0), "no malicious rows"),
        ((model, X[:, :4], y), "has 4 columns"),
        ((model, X, y[:5]), "one label for each row"),
        ((model, X, np.where(y, "a", "b")), "model's classes"),
        ((model, np.where(X > 0, np.inf, X), y), "infinite"),
        ((LogisticRegression().fit(frame, y), frame.drop(columns="c"), y), "lacks the column 'c'"),
        ((model, X, y, ThreatModel({"nope": {"cost": 2}})), "'nope' matches no feature"),
    ]:
        with pytest.raises(StockadeError, match=message):
            audit(*arguments)
