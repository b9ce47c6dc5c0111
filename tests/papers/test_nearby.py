"""Refitting an SVM with a feature more or less, against a fresh fit by libsvm."""

import numpy as np
import pytest
from numba.typed import List
from samples import blobs, words
from sklearn.svm import SVC

from stockade.core.kernels import Kernel
from stockade.papers.arec.search import nearby
from stockade.papers.arec.search.geometry import GENTLE, LINEAR, STEEP, Geometry, metric_of, move_parent, one_minus_exp
from stockade.papers.svm.smo import optimality
from stockade.papers.svm.solver import coef_bounds, solve_svm

FORMS = {LINEAR: (0.0, 3.0), GENTLE: (0.05, 100.0), STEEP: (0.5, 3.0)}  # gamma and C


class Change:
    """A solved parent with every fifth row held out, and the last columns of X coming or going."""

    def __init__(self, X, y, gamma, C, sign, n_columns, tol):
        before, self.after = (X[:, :-n_columns], X)[:: int(sign)]
        self.signs = 2.0 * y - 1
        self.used = np.arange(len(y)) % 5 > 0
        self.bounds = coef_bounds(self.signs, C * self.used)
        self.kernel = Kernel("rbf" if gamma else "linear", gamma)
        self.coefs = solve_svm(before, self.signs, C * self.used, self.kernel, tol=tol).coefs
        self.residual = self.signs - self.kernel(before, before) @ self.coefs
        metric = metric_of(gamma, np.ptp(X, axis=0).max())
        parent = np.zeros((len(y), len(y)), "f4")
        move_parent(Geometry(parent, before.T.astype("f4", order="C"), 1.0, metric), 0, len(y))
        self.geometry = Geometry(parent, X.T[-n_columns:].astype("f4", order="C"), sign, metric)
        self.margin = nearby.margin_of(parent, metric, *self.bounds, self.coefs, self.residual, tol)

    def restate(self):
        self.residual = nearby.restated(List([self.geometry]), self.signs, self.coefs, self.residual, False)[0]

    def refit(self, margin, tol):
        if margin is None:
            return nearby.refit(self.geometry, self.signs, *self.bounds, self.coefs, self.residual, tol)
        self.restate()
        return nearby.settle(self.geometry, margin, *self.bounds, self.coefs, self.residual, tol)

    def true_gap(self):
        residual = self.signs - self.kernel(self.after, self.after) @ self.coefs
        return optimality(residual, self.coefs, *self.bounds)[0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize("pivoting", [True, False])
@pytest.mark.parametrize(("sample", "n_columns"), [(blobs(2), 2), (blobs(3, 500), 1), (words(0, 400, 12), 1)])
def test_a_nearby_fit_equals_a_fresh_one_and_scores_held_out_rows(sample, n_columns, pivoting, sign, form):
    X, y = sample
    gamma, C = FORMS[form]
    change = Change(X, y, gamma, C, sign, n_columns, 1e-5)
    assert change.geometry.metric.form == form
    bias = change.refit(change.margin if pivoting else None, 1e-5)
    fresh = SVC(kernel=change.kernel.name, C=C, gamma=gamma, tol=1e-5).fit(change.after[change.used], y[change.used])
    np.testing.assert_allclose(change.signs - change.residual + bias, fresh.decision_function(change.after), atol=3e-3)


@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize("zeros", [0.0, 0.8, 1.0])
def test_restated_residuals_are_those_of_the_new_kernel_however_sparse_the_column(zeros, sign):
    X, y = blobs(4, 200)
    X[:, -1] *= np.random.default_rng(0).random(len(y)) >= zeros
    change = Change(X, y, *FORMS[GENTLE], sign, 1, 1e-3)
    change.restate()
    expected = change.signs - change.kernel(change.after, change.after) @ change.coefs
    np.testing.assert_allclose(change.residual, expected, atol=1e-4)


@pytest.mark.parametrize("size", [1, 2, 64, 65, 1000])
def test_the_worst_pair_is_the_first_of_the_rows_that_can_move(size):
    random = np.random.default_rng(size)
    coefs = random.choice([0.0, 0.5, 1.0], size)
    residual = random.normal(size=size).round(1) + 0.0
    gap, _, rising, falling = optimality(residual, coefs, np.zeros(size), np.ones(size))
    tops = np.where(coefs < 1, residual, -np.inf)
    bottoms = np.where(coefs > 0, residual, np.inf)
    assert gap == tops.max() - bottoms.min()
    assert (rising, falling) == (tops.argmax(), bottoms.argmin())


@pytest.mark.parametrize(("gamma", "C"), [(0.0, 1.0), (0.01, 100.0)])
@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize("seed", range(3))
def test_pivoting_alone_reaches_the_optimum(seed, sign, gamma, C):
    change = Change(*words(seed, 200, 40, 0.2), gamma, C, sign, 1, 1e-3)
    assert change.true_gap() > 0.05
    change.restate()
    rows = change.margin.rows
    near = change.geometry._replace(parent=change.margin.stored, columns=change.geometry.columns.take(rows, axis=1))
    coefs = change.coefs[rows]
    nearby._pivot(near, change.margin, *(bound[rows] for bound in change.bounds), coefs, change.residual[rows], 1e-3)
    change.coefs[rows] = coefs
    assert change.true_gap() < 2e-3


@pytest.mark.parametrize("noise", [1e-3, 10.0, np.nan])
def test_a_spoilt_tableau_cannot_spoil_the_fit(noise):
    change = Change(*words(0, 200, 40, 0.2), 0.0, 1.0, 1.0, 1, 1e-3)
    tableau = change.margin.tableau
    spoilt = tableau + noise * np.random.default_rng(0).normal(size=tableau.shape)
    change.refit(change.margin._replace(tableau=spoilt), 1e-3)
    assert change.true_gap() < 2e-3
    assert abs(change.coefs.sum()) < 1e-7


def test_the_vectorised_exponential_keeps_single_precision():
    points = np.r_[0, np.logspace(-8, 3, 500)].astype("f4")
    np.testing.assert_allclose([one_minus_exp(x) for x in points], -np.expm1(-points.astype(float)), rtol=5e-7)
