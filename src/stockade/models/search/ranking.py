"""Cheap estimates of G and S for all candidates at once, to choose which few to fit.

Each fold keeps a stand-in: a linear model with a smoothed hinge on the current subset. One Newton step
predicts how its weights would move if a column came or went. The effect on accuracy follows from the new
scores, and the effect on hardness from the new scores of each row's present evasion.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from stockade.core.arrays import Array
from stockade.core.limits import Limits
from stockade.models.search.criterion import Fold

SMOOTHING = 0.5  # the hinge is quadratic within this distance of the margin


class StandIn:
    def __init__(self, X: Array, fold: Fold, limits: Limits, strength: float) -> None:
        """X is float32 and ends in a column of ones. `strength` scales the penalties, to mimic another kernel."""
        self.X, self.signs = X, fold.signs.astype(np.float32)
        self.penalties = (strength * (fold.high - fold.low)).astype(np.float32)
        self.weights = np.zeros(X.shape[1], np.float32)
        self.ridge = np.append(np.ones(X.shape[1] - 1, np.float32), np.float32(1e-2))
        order = np.argsort(-fold.signs[fold.validation], kind="stable")  # malicious rows first
        self.held, self.held_signs = X[fold.validation[order]], self.signs[fold.validation[order]]
        self.held_weights = fold.weights[order].astype(np.float32)
        self.malicious = self.held[self.held_signs > 0, :-1]
        owner = limits.owner
        self.down = (np.minimum(limits.lower - self.malicious, 0) * limits.falls[owner]).astype(np.float32)
        self.up = (np.maximum(limits.upper - self.malicious, 0) * limits.rises[owner]).astype(np.float32)
        self.cost = limits.cost[owner].astype(np.float32)

    def estimate(self, selected: Array, removing: bool) -> Array:
        """G and S, shape (2, candidates). Candidates are the columns in `selected` if removing, else the rest."""
        self.weights[:-1] *= selected
        active = np.append(np.flatnonzero(selected), len(selected))
        candidates = np.flatnonzero(selected == removing)
        band, factor, gradient = self._settle(active)
        if removing:
            inverse = cho_solve(factor, np.eye(len(active), len(candidates), dtype=np.float32), check_finite=False)
            own = np.zeros(len(candidates), np.float32)
            shifts = inverse * (-self.weights[candidates] / inverse.diagonal())
        else:
            new = band[:, candidates]
            cross = band[:, active].T @ new
            explained = cho_solve(factor, cross, check_finite=False)
            unexplained = np.einsum("ij,ij->j", new, new) - np.einsum("ij,ij->j", cross, explained)
            own = -gradient[candidates] / (1 + np.maximum(unexplained, 0))
            shifts = explained * -own
        scores = self.held @ self.weights
        after = scores[:, None] + self.held[:, active] @ shifts + self.held[:, candidates] * own
        correct = np.clip(0.5 + 4 * self.held_signs[:, None] * after, 0, 1)
        count = len(self.malicious)
        costs = self._costs(scores[:count], after[:count], active[:-1], candidates, shifts[:-1], own)
        accuracy = self.held_weights @ correct / self.held_weights.sum()
        hardness = self.held_weights[:count] @ (costs * correct[:count]) / self.held_weights[:count].sum()
        return np.stack([accuracy, hardness])

    def _costs(self, scores: Array, after: Array, active: Array, candidates: Array, shifts: Array, own: Array) -> Array:
        """Each malicious row's cost of evasion under each candidate, to first order."""
        slopes, cost = self.weights[active], self.cost[active]
        steps = np.where(slopes > 0, self.down[:, active], self.up[:, active])
        rates = steps * -slopes / cost
        own_gain = -own * np.where(own > 0, self.down[:, candidates], self.up[:, candidates])
        if not len(active):
            return np.ones_like(after)
        ranked = -np.sort(-rates, axis=1)
        needed = np.minimum((np.cumsum(ranked, axis=1) * cost.mean() < scores[:, None]).sum(axis=1), len(active) - 1)
        last_rate = np.maximum(ranked[np.arange(len(rates)), needed], 1e-2)[:, None]
        surplus = np.maximum(rates - last_rate, 0) @ cost
        left = after + (steps * (rates >= last_rate)) @ shifts - surplus[:, None]
        if candidates[0] in active:  # an edit that is taken away is replaced by the next best, not by nothing
            left -= (rates >= last_rate) * last_rate * cost
        left -= np.maximum(own_gain - last_rate * self.cost[candidates], 0)
        return np.clip(left / last_rate + cost.mean() / 2, cost.min(), cost.sum() + cost.mean())

    def _slack(self, weights: Array) -> tuple[Array, Array, float]:
        """Each row's hinge slope in [0, 1], whether it is in the quadratic zone, and the objective."""
        depth = 1 + SMOOTHING - self.signs * (self.X @ weights)
        slope = np.clip(depth / (2 * SMOOTHING), 0, 1)
        loss = self.penalties @ (slope * (depth - SMOOTHING * slope))
        return (
            slope,
            (slope > 0) & (slope < 1) & (self.penalties > 0),
            loss + weights @ (self.ridge * weights) / 2,
        )

    def _settle(self, active: Array) -> tuple[Array, tuple[Array, bool], Array]:
        """Newton steps on the active columns. Returns the weighted curved rows, the Hessian's factor, the gradient."""
        slope, curved, objective = self._slack(self.weights)
        for _ in range(20):
            band = self.X[curved] * np.sqrt(self.penalties[curved, None] / (2 * SMOOTHING))
            used = band[:, active]
            hessian = used.T @ used
            # The relative part keeps the factorisation alive in float32 under large penalties.
            hessian[np.diag_indices_from(hessian)] += self.ridge[active] + 1e-4 * hessian.diagonal()
            factor = cho_factor(hessian.T, overwrite_a=True, check_finite=False)
            step = np.zeros_like(self.weights)
            step[active] = cho_solve(factor, self._gradient(slope)[active], check_finite=False)
            before = objective
            for length in 0.5 ** np.arange(30, dtype=np.float32):
                trial = self._slack(self.weights - length * step)
                if trial[2] < objective:
                    self.weights -= length * step
                    slope, curved, objective = trial
                    break
            if before - objective <= 0.02 * objective:
                break
        return band, factor, self._gradient(slope)

    def _gradient(self, slope: Array) -> Array:
        return self.ridge * self.weights - (self.penalties * self.signs * slope) @ self.X
