"""Cheap estimates of G and S for all candidates at once, to choose which few to fit.

Each fold keeps a stand-in: a linear model with a smoothed hinge on the current subset. One Newton step
predicts how its weights would move if a column came or went. The effect on accuracy follows from the new
scores, and the effect on hardness from the new scores of each row's present evasion.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper
from stockade.core.threats.limits import Limits
from stockade.papers.arec.search.cover import cover_row
from stockade.papers.arec.search.criterion import Fold

SMOOTHING = 0.5  # the hinge is quadratic within this distance of the margin
_STEP_LENGTHS = 0.5 ** np.arange(30, dtype=np.float32)


class Held(NamedTuple):
    """A fold's validation rows, the malicious ones first."""

    down: Array  # how far each malicious row's columns can fall, as a negative step
    up: Array
    cost: Array  # per column
    weights: Array  # summing to 1
    malicious_weights: Array


class StandIn:
    """One fold's linear model. Its weights are kept from step to step, as a warm start."""

    def __init__(self, X: Array, fold: Fold, limits: Limits, strength: float) -> None:
        """X is float32 and ends in a column of ones. `strength` scales the penalties, to mimic another kernel."""
        self.X = X
        self.signs = fold.signs.astype(np.float32)
        self.penalties = (strength * (fold.high - fold.low)).astype(np.float32)
        self.weights = np.zeros(X.shape[1], np.float32)
        self.ridge = np.append(np.ones(X.shape[1] - 1, np.float32), np.float32(1e-2))
        order = np.argsort(-fold.signs[fold.validation], kind="stable")  # malicious rows first
        rows = fold.validation[order]
        weights = fold.weights[order]
        self.held = X[rows]
        count = int((fold.signs[rows] > 0).sum())
        owner = limits.owner
        down = np.clip(limits.lower - self.held[:count, :-1], -limits.max_change[owner], 0) * limits.falls[owner]
        up = np.clip(limits.upper - self.held[:count, :-1], 0, limits.max_change[owner]) * limits.rises[owner]
        malicious_weights = weights[:count] / weights[:count].sum()
        self.validation = Held(down, up, limits.cost[owner], weights / weights.sum(), malicious_weights)

    def estimate(self, selected: Array, removing: bool) -> Array:
        """G and S, shape (2, candidates). Candidates are the columns in `selected` if removing, else the rest."""
        self.weights[:-1] *= selected
        active = np.append(np.flatnonzero(selected), len(selected))
        candidates = np.flatnonzero(selected == removing)
        band, used, factor, gradient = self._settle(active)
        # `own` is the change in a new column's weight, and `shifts` how the active weights answer it.
        if removing:
            inverse = lapack.spotrs(factor, np.eye(len(active), len(candidates), dtype=np.float32))[0]
            own = np.zeros(len(candidates), np.float32)
            shifts = inverse * (-self.weights[candidates] / inverse.diagonal())
        else:
            new = band.take(candidates, axis=1)
            cross = used.T @ new
            explained = lapack.spotrs(factor, cross)[0]
            unexplained = np.einsum("ij,ij->j", new, new) - np.einsum("ij,ij->j", cross, explained)
            own = -gradient[candidates] / (1 + np.maximum(unexplained, 0))
            shifts = explained * -own
        scores = self.held @ self.weights
        slopes = self.weights[active[:-1]]
        moves = np.ascontiguousarray(shifts)
        return _terms(self.held, scores, self.validation, active, candidates, slopes, moves, own)

    def _settle(self, active: Array) -> tuple[Array, Array, Array, Array]:
        """Take Newton steps. Returns the curved rows, their active columns, the factor and the gradient."""
        slope, objective = _slack(self.X, self.signs, self.penalties, self.ridge, self.weights)
        for _ in range(20):
            band = _curved_rows(self.X, self.penalties, slope)
            used = band.take(active, axis=1)
            hessian = used.T @ used
            # The relative part keeps the factorisation alive in float32 under large penalties.
            hessian.flat[:: len(active) + 1] += self.ridge[active] + 1e-4 * hessian.diagonal()
            factor = lapack.spotrf(hessian.T, overwrite_a=True, clean=False)[0]
            step = np.zeros_like(self.weights)
            step[active] = lapack.spotrs(factor, self._gradient(slope)[active])[0]
            before = objective
            for length in _STEP_LENGTHS:
                weights = self.weights - length * step
                trial_slope, trial_objective = _slack(self.X, self.signs, self.penalties, self.ridge, weights)
                if trial_objective < objective:
                    self.weights = weights
                    slope = trial_slope
                    objective = trial_objective
                    break
            if before - objective <= 0.02 * objective:
                break
        return band, used, factor, self._gradient(slope)

    def _gradient(self, slope: Array) -> Array:
        return self.ridge * self.weights - (self.penalties * self.signs * slope) @ self.X


@compiled
def _slack(X: Array, signs: Array, penalties: Array, ridge: Array, weights: Array) -> tuple[Array, float]:
    """Each row's hinge slope, from 0 to 1, and the objective."""
    slopes = np.dot(X, weights)
    objective = 0.0
    for row in range(len(slopes)):
        depth = 1 + SMOOTHING - signs[row] * slopes[row]
        slopes[row] = min(max(depth / (2 * SMOOTHING), 0.0), 1.0)
        objective += penalties[row] * slopes[row] * (depth - SMOOTHING * slopes[row])
    for column in range(len(weights)):
        objective += ridge[column] * weights[column] ** 2 / 2
    return slopes, objective


@compiled
def _curved_rows(X: Array, penalties: Array, slopes: Array) -> Array:
    """The rows in the hinge's quadratic zone, weighted so that their Gram matrix is the loss's Hessian."""
    band = np.empty_like(X)
    count = 0
    for row in range(len(X)):
        if 0 < slopes[row] < 1 and penalties[row] > 0:
            source = X[row]
            target = band[count]
            scale = np.float32(np.sqrt(penalties[row] / (2 * SMOOTHING)))
            for column in range(len(source)):
                target[column] = scale * source[column]
            count += 1
    return band[:count]


@helper
def _evasion(scores: Array, held: Held, active: Array, slopes: Array) -> tuple[Array, Array, Array]:
    """Each malicious row's present evasion: its steps, its last edit's gain per cost, and the others' surplus."""
    count = len(held.down)
    size = len(slopes)
    steps = np.zeros((count, size + 1), np.float32)
    last_rates = np.empty(count)
    surpluses = np.empty(count)
    moves = np.empty(size)
    gains = np.empty(size)
    costs = np.empty(size)
    rates = np.empty(size)
    chosen = np.empty(size, np.int64)
    for k in range(size):
        costs[k] = held.cost[active[k]]
    for row in range(count):
        for k in range(size):
            moves[k] = held.down[row, active[k]] if slopes[k] > 0 else held.up[row, active[k]]
            gains[k] = -slopes[k] * moves[k]
        target = max(np.float64(scores[row]), 1e-300)  # a missed row makes one edit too
        n_edits, gained, spent = cover_row(gains, costs, target, rates, chosen)
        for turn in range(n_edits):
            steps[row, chosen[turn]] = moves[chosen[turn]]
        last_rate = 0.0
        if gained >= target:
            last = chosen[n_edits - 1]
            last_rate = gains[last] / costs[last]
        last_rates[row] = max(last_rate, 1e-2)
        surpluses[row] = gained - last_rates[row] * spent
    return steps, last_rates, surpluses


@compiled
def _terms(
    rows: Array, scores: Array, held: Held, active: Array, candidates: Array, slopes: Array, shifts: Array, own: Array
) -> Array:
    """G and S after the active weights move by a column of `shifts`, and that candidate's own by `own`."""
    inputs = np.empty((len(rows), len(active)), np.float32)
    count = len(held.down)
    for row in range(len(rows)):
        for k in range(len(active)):
            inputs[row, k] = rows[row, active[k]]
    steps, last_rates, surpluses = _evasion(scores, held, active, slopes)
    changes = np.dot(inputs, shifts)
    evasion_changes = np.dot(steps, shifts)
    terms = np.zeros((2, len(candidates)))
    typical = held.cost.mean()
    whole = held.cost.mean()
    removing = len(slopes) > 0 and candidates[0] == active[0]
    for k in range(len(slopes)):
        whole += held.cost[active[k]]
    for row in range(len(rows)):
        for k in range(len(candidates)):
            column = candidates[k]
            after = scores[row] + changes[row, k] + rows[row, column] * own[k]
            # A ramp and not a step, so that candidates which move no row across zero still differ.
            correct = min(max(0.5 + (4 if row < count else -4) * after, 0.0), 1.0)
            terms[0, k] += held.weights[row] * correct
            if row < count:
                # What the present evasion leaves of the new score is paid for at the rate of its last edit.
                worth = last_rates[row] * held.cost[column]
                own_gain = -own[k] * (held.down[row, column] if own[k] > 0 else held.up[row, column])
                left = after + evasion_changes[row, k] - surpluses[row] - max(own_gain - worth, 0.0)
                if removing and steps[row, k] != 0:  # an edit that is taken away gives place to the next best
                    left -= worth
                cost = min(max(left / last_rates[row] + typical / 2, typical), whole)
                terms[1, k] += held.malicious_weights[row] * correct * cost
    return terms
