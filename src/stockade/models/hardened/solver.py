"""A linear model trained against its worst edits: a smooth convex problem under box constraints.

Split each weight as w = u + p - q with p, q >= 0, and bound u so that through it no edit gains more than `bound`
for each unit of cost. The excess weights p and q are free, but the attacker is taken to exploit all of them:

    worst(x) = f(x) - p . (room to fall from x) - q . (room to rise from x).

Whatever edits of total cost k are made, the score stays above worst(x) - k * bound. The objective is

    |w|^2 / 2 + sum_i penalty_i * [ hinge(1 - y_i f(x_i)) + REACH_WEIGHT * hinge(REACH - y_i g_i) ],

with g = worst(x) for a malicious row and f(x) for a benign one, so that a shifted threshold earns nothing. The
second hinge asks every row to withstand REACH / bound edits. Both are Huber-smoothed.

Bounded weights alone are Sec-SVM (Demontis et al. 2017), which is solved here too. With the second hinge a rare
but telling feature may exceed the bound, since only the rows that have it pay, and weak features are drawn up to it.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize, minimize_scalar
from sklearn.exceptions import ConvergenceWarning

from stockade.core.arrays import Array, Matrix, dense, is_sparse
from stockade.core.threats.limits import Limits

REACH = 6.0
REACH_WEIGHT = 0.2
REACH_SMOOTHING = 3.0
SMOOTHING = 1.0
PLAIN_SMOOTHING = 0.25  # near enough to the hinge for the plain model to stand for an ordinary SVM
MAX_ITERATIONS = 5000


def smooth_hinge(excess: Array, width: float) -> tuple[Array, Array]:
    """max(excess, 0), rounded off within `width` of zero, and its slope."""
    depth = excess + width
    slope = np.minimum(np.maximum(depth / (2 * width), 0), 1)
    return slope * (depth - width * slope), slope


@dataclass(frozen=True, eq=False)
class Rooms:
    """How far each column can fall (row 0) and rise (row 1) from x: at most `offset + slope * x`."""

    offset: Array
    slope: Array
    unit_weight: Array  # the size of weight at which the largest such move gains 1 for each unit of cost

    @classmethod
    def of(cls, X: Matrix, limits: Limits) -> "Rooms":
        """The room is convex in x, so the line through its values at a column's two ends bounds it.

        Under `max_change` that line is only an estimate. A group's columns share its cost.
        """
        limits = limits.ungrouped()
        owner = limits.owner
        ends = np.stack([dense(X.min(axis=0)).ravel(), dense(X.max(axis=0)).ravel()])
        step = limits.longest_step(np.abs(ends).max(axis=0), owner)
        fall = np.clip(ends - limits.lower, 0, step)
        rise = np.clip(limits.upper - ends, 0, step)
        rooms = np.stack([fall * limits.falls[owner], rise * limits.rises[owner]])  # (direction, end, column)
        slope = (rooms[:, 1] - rooms[:, 0]) / np.where(ends[1] > ends[0], ends[1] - ends[0], 1)
        # Changing a category lowers one column and raises another.
        largest = rooms.max(axis=1) * np.where(np.diff(limits.first)[owner] > 1, 2, 1)
        unit_weight = np.divide(limits.cost[owner], largest, out=np.full(largest.shape, np.inf), where=largest > 0)
        return cls(rooms[:, 0] - slope * ends[0], slope, unit_weight)

    def take(self, columns: Array) -> "Rooms":
        return Rooms(self.offset[:, columns], self.slope[:, columns], self.unit_weight[:, columns])


@dataclass(frozen=True, eq=False)
class LinearFit:
    """A solution: the score of x is `x @ weights + bias`."""

    weights: Array
    bias: float
    objective: float
    point: Array  # for a warm start


class HardenedProblem:
    """The problem above for one set of rows. Variables are centred and scaled, which L-BFGS needs to be quick."""

    def __init__(self, X: Matrix, signs: Array, penalties: Array, rooms: Rooms) -> None:
        # A column of zeros gets no weight, and wide sparse data has many.
        self.width = X.shape[1]
        self.kept = np.unique(X.indices) if is_sparse(X) else np.flatnonzero(X.any(axis=0))
        X = X[:, self.kept]
        self.sides = X[np.flatnonzero(signs > 0)], X[np.flatnonzero(signs < 0)]
        self.penalties = penalties[signs > 0], penalties[signs < 0]
        self.rooms = rooms.take(self.kept)
        self.total = penalties.sum()
        self.mean = penalties @ X / self.total
        if is_sparse(X):  # centring would fill it
            variance = np.maximum(penalties @ X.power(2) / self.total - self.mean**2, 0)
        else:
            variance = penalties @ (X - self.mean) ** 2 / self.total
        self.step = 1 / np.sqrt(variance + 8 / self.total)

    def solve(self, bound: float, worst_case: bool, start: LinearFit | None = None, tol: float = 1e-6) -> LinearFit:
        """Without `worst_case` there is no second hinge and no excess; with an infinite bound too, a plain SVM."""
        count = len(self.step)
        limit = bound * self.rooms.unit_weight / self.step
        # A point holds the bias, then u, then those entries of p and q whose column has a bound to exceed.
        exceeds = np.flatnonzero(np.isfinite(limit).ravel() & worst_case)
        lower = np.r_[-np.inf, -limit[1], np.zeros(len(exceeds))]
        upper = np.r_[np.inf, limit[0], np.full(len(exceeds), np.inf)]
        point = np.zeros(len(lower))
        if start is not None:
            point[: len(start.point)] = start.point

        def unpack(point: Array) -> tuple[Array, float, Array]:
            excess = np.zeros(2 * count)
            excess[exceeds] = point[1 + count :]
            excess = excess.reshape(2, count) * self.step
            weights = point[1 : 1 + count] * self.step + excess[0] - excess[1]
            return weights, point[0] - self.mean @ weights, excess

        def objective(point: Array) -> tuple[float, Array]:
            value, by_weight, by_bias, by_excess = self._loss(*unpack(point), worst_case)
            by_weight -= by_bias * self.mean
            by_excess = (by_excess + [by_weight, -by_weight]) * self.step
            gradient = np.concatenate([[by_bias], by_weight * self.step, by_excess.ravel()[exceeds]])
            return value / self.total, gradient / self.total

        options = {"maxiter": MAX_ITERATIONS, "ftol": tol / 10, "gtol": tol / 10, "maxcor": 6}
        result = minimize(
            objective,
            np.clip(point, lower, upper),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(lower, upper),
            options=options,
        )
        if result.nit >= MAX_ITERATIONS:
            warnings.warn("The hardened model stopped short of its optimum; lower C.", ConvergenceWarning, stacklevel=2)
        weights, bias, _ = unpack(result.x)
        all_weights = np.bincount(self.kept, weights, self.width)
        return LinearFit(all_weights, bias, result.fun * self.total, result.x)

    def _loss(self, weights: Array, bias: float, excess: Array, worst_case: bool) -> tuple[float, Array, float, Array]:
        """The objective, and its gradient by the weights, the bias and the excess weights."""
        value = weights @ weights / 2
        by_weight = weights.copy()
        by_bias = 0.0
        by_excess = np.zeros_like(excess)
        for sign, X, penalties in zip((1, -1), self.sides, self.penalties, strict=True):
            margins = sign * (X @ weights + bias)
            losses, pulls = smooth_hinge(1 - margins, SMOOTHING if worst_case else PLAIN_SMOOTHING)
            if worst_case:
                if sign > 0:
                    margins -= X @ (excess * self.rooms.slope).sum(axis=0) + (excess * self.rooms.offset).sum()
                far_losses, far_pulls = smooth_hinge(REACH - margins, REACH_SMOOTHING)
                losses += REACH_WEIGHT * far_losses
                pulls += REACH_WEIGHT * far_pulls
                if sign > 0:
                    exposed = REACH_WEIGHT * penalties * far_pulls
                    by_excess = self.rooms.offset * exposed.sum() + self.rooms.slope * (X.T @ exposed)
            pulls *= penalties
            value += penalties @ losses
            by_weight -= sign * (X.T @ pulls)
            by_bias -= sign * pulls.sum()
        return value, by_weight, by_bias, by_excess

    def accurate_bias(self, fit: LinearFit) -> float:
        """The bias that best separates the training scores. The wide hinges place it for hardness instead."""
        malicious, benign = (X @ fit.weights[self.kept] for X in self.sides)
        scores = np.r_[malicious, benign]
        weights = np.concatenate(self.penalties)
        width = np.sqrt(np.cov(scores, aweights=weights, ddof=0)) / max(5, np.sqrt(len(scores)) / 3)
        if not width > 1e-12:
            return fit.bias

        def loss(bias: float) -> float:
            return weights @ np.logaddexp(0, np.r_[-malicious - bias, benign + bias] / width)

        ends = -scores.max() - width, width - scores.min()
        return float(minimize_scalar(loss, bounds=ends, options={"xatol": 1e-6 * width}).x)
