import numpy as np
import pytest
from samples import blobs, words
from scipy import sparse

from stockade import ThreatModel
from stockade.core.threats.columns import Columns
from stockade.models.hardened import solver as hardened
from stockade.models.hardened.solver import HardenedProblem, Rooms

cp = pytest.importorskip("cvxpy")  # it has no wheel for the newest Python

THREATS = [
    ThreatModel(),
    ThreatModel(direction="add"),
    ThreatModel({0: {"fixed": True}, 1: {"cost": 3}, 2: {"direction": "remove"}}),
]


def smooth_hinge(excess, width):
    return cp.huber(cp.pos(excess + width), 2 * width) / (4 * width)


def convex_solution(X, y, penalties, limits, bound, worst_case):
    """The problem in the solver's docstring, for columns that span [0, 1]."""
    (inner, above, below), bias = (cp.Variable(X.shape[1]) for _ in range(3)), cp.Variable()
    weights = inner + above - below
    margins = cp.multiply(2 * y - 1, X @ weights + bias)
    exposure = (X * limits.falls) @ above + ((1 - X) * limits.rises) @ below
    far = smooth_hinge(hardened.REACH - margins + cp.multiply(y, exposure), hardened.REACH_SMOOTHING)
    losses = smooth_hinge(1 - margins, hardened.SMOOTHING) + hardened.REACH_WEIGHT * far
    constraints = [above >= 0, below >= 0, cp.multiply(inner, limits.falls) <= bound * limits.cost]
    constraints.append(cp.multiply(-inner, limits.rises) <= bound * limits.cost)
    if not worst_case:
        losses, constraints = (
            smooth_hinge(1 - margins, hardened.PLAIN_SMOOTHING),
            [*constraints, above == 0, below == 0],
        )
    problem = cp.Problem(cp.Minimize(cp.sum_squares(weights) / 2 + penalties @ losses), constraints)
    return problem.solve(solver=cp.CLARABEL), weights.value


@pytest.mark.parametrize("threat", THREATS)
@pytest.mark.parametrize(("bound", "worst_case"), [(0.2, True), (1.5, True), (0.3, False)])
@pytest.mark.parametrize("form", ["dense", "sparse", "continuous"])
def test_matches_an_independent_convex_solver(form, bound, worst_case, threat):
    X, y = blobs(0, 150) if form == "continuous" else words(0, 150)
    X[0], X[1] = 0, 1
    penalties, limits = np.random.default_rng(0).uniform(0.5, 2, len(y)), threat.resolve(Columns.seen_in(X))
    rows = sparse.csr_array(X) if form == "sparse" else X
    ours = HardenedProblem(rows, 2.0 * y - 1, penalties, Rooms.of(rows, limits)).solve(bound, worst_case)
    objective, weights = convex_solution(X, y, penalties, limits, bound, worst_case)
    assert ours.objective == pytest.approx(objective, rel=1e-4)
    np.testing.assert_allclose(ours.weights, weights, atol=0.03)
