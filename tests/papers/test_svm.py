import numpy as np
import pytest
from samples import blobs, words
from scipy import sparse
from sklearn.svm import SVC

from stockade.core.kernels import Kernel
from stockade.papers.svm.solver import solve_svm

KERNELS = [
    (Kernel("linear"), 1.0),
    (Kernel("rbf", 0.01), 100.0),
    (Kernel("rbf", 2.0), 5.0),
    (Kernel("poly", 0.5, 3, 1.0), 1.0),
]


def awkward(case):
    X, y = blobs(0, 300)
    weights = np.ones(len(y))
    if case == "duplicates":
        X, y = words(0, 300, 5)
    elif case == "constant columns":
        X[:, [0, 3]] = [0, 1]
    elif case == "unequal classes":
        y[np.flatnonzero(y)[4:]] = 0
    elif case == "weights":
        weights = np.random.default_rng(0).uniform(0.1, 5, len(y))
    elif case == "several blocks":
        X, y = blobs(1, 3000)
        weights = np.ones(len(y))
    return X, y, weights


def dual_objective(coefs, vectors, kernel):
    return np.abs(coefs).sum() - coefs @ kernel(vectors, vectors) @ coefs / 2


@pytest.mark.parametrize(("kernel", "C"), KERNELS)
@pytest.mark.parametrize(
    "case", ["plain", "duplicates", "constant columns", "unequal classes", "weights", "several blocks"]
)
def test_objective_and_scores_match_libsvm(case, kernel, C):
    X, y, weights = awkward(case)
    ours = solve_svm(X, 2.0 * y - 1, C * weights, kernel, tol=1e-5)
    theirs = SVC(kernel=kernel.name, C=C, gamma=kernel.gamma, coef0=kernel.coef0, tol=1e-5).fit(X, y, weights)
    expected = dual_objective(theirs.dual_coef_[0], theirs.support_vectors_, kernel)
    assert dual_objective(ours.coefs, X, kernel) == pytest.approx(expected, rel=1e-5)
    assert abs(ours.coefs.sum()) < 1e-8
    np.testing.assert_allclose(kernel(X, X) @ ours.coefs + ours.bias, theirs.decision_function(X), atol=1e-2)


def test_sparse_rows_and_warm_starts_reach_the_same_solution():
    X, y = words(1, 400, 30)
    problem = 2.0 * y - 1, np.ones(len(y)), Kernel("rbf", 0.1)
    cold = solve_svm(X, *problem)
    warm = solve_svm(sparse.csr_array(X), *problem, start=cold.coefs)
    assert warm.steps < cold.steps / 20
    np.testing.assert_allclose(warm.scores, cold.scores, atol=2e-3)
