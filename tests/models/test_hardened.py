import tracemalloc

import numpy as np
import pytest
from samples import words
from scipy import sparse
from sklearn.svm import SVC

from stockade import HardenedSVC, ThreatModel, audit
from stockade.core.threats.columns import Columns
from stockade.models.hardened.strength import greedy_costs
from stockade.models.tiers.thresholds import cut_for_rate


def mail_like(seed, rows=4000):
    """A few telling words and many weak ones."""
    X, y = words(seed, rows, 80, 0.2)
    X[:, :3] = np.random.default_rng(seed).random((rows, 3)) < np.where(y, 0.02, 0.6)[:, None]
    return X[::2], y[::2], X[1::2], y[1::2]


@pytest.mark.parametrize("threat", [None, ThreatModel(direction="add")])
def test_twice_the_edits_of_a_plain_svm_within_a_point_of_its_accuracy(threat):
    X, y, *test = mail_like(0)
    plain = audit(SVC(kernel="linear").fit(X, y), *test, threat)
    hard = audit(HardenedSVC(threat, random_state=0).fit(X, y), *test, threat)
    assert hard.mean_over_detected >= 2 * plain.mean_over_detected
    assert hard.accuracy >= plain.accuracy - 0.01


def test_the_chosen_strength_respects_the_tolerance_in_cross_validation():
    X, y, *_ = mail_like(1)
    X = X[:, :12]
    model = HardenedSVC(random_state=0).fit(X, y)
    accuracy = {trial["strength"]: trial["accuracy"] for trial in model.cv_results_}
    assert accuracy[model.strength_] >= accuracy[0] - 0.005 > min(accuracy.values())
    bolder = HardenedSVC(accuracy_tolerance=0.1, random_state=0).fit(X, y)
    assert audit(bolder, X, y).mean_over_detected > audit(model, X, y).mean_over_detected


def test_it_leans_on_features_that_the_attacker_cannot_cheaply_change():
    X, y, *_ = mail_like(2)
    free, fixed, dear = (
        abs(HardenedSVC(ThreatModel({0: rule}), strength=3).fit(X, y).coef_[0, 0])
        for rule in ({}, {"fixed": True}, {"cost": 4})
    )
    assert min(fixed, dear) > 2 * free


def test_an_attacker_who_can_change_nothing_gets_the_plain_model():
    X, y = words(3)
    model = HardenedSVC(ThreatModel(fixed=True)).fit(X, y)
    result = audit(model, X, y, ThreatModel(fixed=True))
    assert model.strength_ == 0
    assert result.exact.all()
    assert np.isinf(result.hardness[model.predict(X[y == 1]) == 1]).all()


def test_max_fpr_holds_on_new_rows():
    X, y = words(4, 24_000, 30, 0.15)
    model = HardenedSVC(max_fpr=0.02, random_state=0).fit(X[:4000], y[:4000])
    assert 0.01 < model.predict(X[4000:][y[4000:] == 0]).mean() < 0.028


def test_the_threshold_rule_is_unbiased():
    random = np.random.default_rng(0)
    assert np.mean([1 - cut_for_rate(random.random(99), 0.03, new_rows=1) for _ in range(3000)]) == pytest.approx(
        0.03, abs=0.001
    )


def test_coefficients_are_in_input_units():
    X, y = words(5)
    X = X * np.arange(1, 11) * 10 - 3
    model = HardenedSVC(pos_label=0, random_state=0).fit(X, y)
    np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, model.decision_function(X))


def test_wide_sparse_input_stays_sparse():
    X, y = words(6, 600)
    wide = sparse.hstack([sparse.csr_array(X), sparse.random_array((600, 200_000), density=1e-5, rng=0)], format="csr")

    tracemalloc.start()
    model = HardenedSVC(strength=1, max_fpr=0.05, n_folds=2, random_state=0).fit(wide, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.score(wide, y) > 0.8
    assert peak < 600 * 200_000 * 8 / 3


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rules", [{}, {"x[567]": {"group": "three"}, "x[89]": {"max_change": 0.3, "integer": False}}])
def test_the_hardness_used_for_tuning_is_the_audits(form, rules):
    X, y = words(7)
    threat = ThreatModel({"x[12]": {"direction": "add"}, 3: {"fixed": True}, 4: {"direction": "remove"}, **rules})
    model = SVC(kernel="linear").fit(X, y)
    costs = greedy_costs(
        form(X[y == 1]), model.coef_[0], model.decision_function(X[y == 1]), threat.resolve(Columns.seen_in(X))
    )
    np.testing.assert_array_equal(costs, np.minimum(audit(model, X, y, threat).hardness, 8 if rules else 10))
