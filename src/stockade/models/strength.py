"""Choosing a hardened model's strength, and its threshold, by cross-validation on the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import isotonic_regression

from stockade.core.arrays import Array, Matrix, dense, is_sparse
from stockade.core.limits import Limits
from stockade.core.progress import report_progress
from stockade.core.threads import Mapper
from stockade.models.thresholds import benign_rows_needed, threshold_at  # noqa: F401
from stockade.models.training_set import TrainingSet
from stockade.solvers.hardened import HardenedProblem, LinearFit, Rooms

TUNING_TOLERANCE = 3e-5
METHODS = ("worst-case", "bounded")
GROWTH, MAX_STEPS = 1.5, 16
ROWS_WORTH_REPEATING = 3000  # smaller sets get several rounds of folds, which steadies the choice
MAX_REPEATS = 4
AMPLE_GAIN = 2.5  # times the plain model's hardness
ATTACKED_ROWS = 150  # in each fold
ATTACKED_FEATURES = 1000  # beside those that the attacked rows have


@dataclass(frozen=True, eq=False)
class Trial:
    """Cross-validated figures for one strength. 0 is the plain SVM."""

    method: str
    strength: float
    accuracy: float
    balanced_accuracy: float
    hardness: float  # the mean over malicious rows; a missed one counts 0
    threshold: float


def fit_linear(
    problem: HardenedProblem, method: str, strength: float, start: LinearFit | None, tol: float
) -> LinearFit:
    fit = problem.solve(1 / strength if strength else np.inf, method == "worst-case" and strength > 0, start, tol)
    return replace(fit, bias=problem.accurate_bias(fit)) if strength else fit


class StrengthSearch:
    def __init__(
        self,
        rows: TrainingSet,
        limits: Limits,
        rooms: Rooms,
        C: float,
        n_folds: int,
        max_fpr: float | None,
        seed: int,
        run: Mapper,
    ) -> None:
        self.limits, self.rooms, self.max_fpr, self.run = limits, rooms, max_fpr, run
        self.repeats = int(np.clip(round(ROWS_WORTH_REPEATING / len(rows)), 1, MAX_REPEATS))
        shares = [share for repeat in range(self.repeats) for share in rows.held_out_shares(n_folds, seed + repeat)]
        self.held = [rows.weighted(share) for share in shares]
        parts = (rows.weighted(1 - share) for share in shares)
        self.problems = [HardenedProblem(part.X, part.signs, C * part.weights, rooms) for part in parts]
        self.fits: dict[str, list[LinearFit]] = {}  # the latest of each method, as warm starts
        self.trials: list[Trial] = []

    def attempt(self, method: str, strength: float) -> Trial:
        starts: Sequence[LinearFit | None] = (
            self.fits.get(method) or self.fits.get("plain") or [None] * len(self.problems)
        )
        jobs = zip(self.problems, starts, strict=True)
        fits = self.fits[method] = list(
            self.run(lambda job: fit_linear(job[0], method, strength, job[1], TUNING_TOLERANCE), jobs)
        )
        scores = [held.X @ fit.weights + fit.bias for held, fit in zip(self.held, fits, strict=True)]
        pooled, weights = np.concatenate(scores), np.concatenate([held.weights for held in self.held])
        malicious = np.concatenate([held.signs > 0 for held in self.held])
        threshold = 0.0
        if self.max_fpr is not None:
            threshold = threshold_at(pooled[~malicious], weights[~malicious], self.max_fpr, self.repeats)
        right = (pooled > threshold) == malicious
        by_class = [np.average(right[side], weights=weights[side]) for side in (malicious, ~malicious)]
        hardness = [
            self._hardness(held, fit.weights, own - threshold)
            for held, fit, own in zip(self.held, fits, scores, strict=True)
        ]
        trial = Trial(
            method,
            strength,
            float(np.average(right, weights=weights)),
            float(np.mean(by_class)),
            float(np.mean(hardness)),
            threshold,
        )
        self.trials = sorted([*self.trials, trial], key=lambda trial: trial.strength)
        return trial

    def choose(self, methods: Sequence[str], tolerance: float) -> Trial:
        """For each method, strengthen until accuracy or hardness has clearly turned; then refine near the best."""
        plain = self.attempt("plain", 0.0)
        if not (self.limits.rises | self.limits.falls).any():
            return plain
        weights = self.fits["plain"][0].weights
        largest_gain = (np.stack([weights, -weights]) / self.rooms.unit_weight).max()
        for done, method in enumerate(methods):
            # Start where the bound begins to bite. The second hinge makes weights about three times as large.
            weakest = (0.4 if method == "worst-case" else 1.2) / max(largest_gain, 0.05 / np.median(self.limits.cost))
            for step in range(MAX_STEPS):
                report_progress("Hardening", done + step / max(step + 3, 9), len(methods) + 0.3)
                self.attempt(method, float(weakest * GROWTH**step))
                hardness = [trial.hardness for trial in self._path(method)]
                stalled = step >= 5 and max(hardness[-2:]) <= 1.01 * max(hardness[:-2])
                if stalled or (step >= 1 and self._losses(method)[-1] > 2 * tolerance + 0.002):
                    break
        for _ in range(2):
            best = self._best(methods, tolerance)
            if stronger := [trial for trial in self._path(best.method) if trial.strength > best.strength]:
                self.attempt(best.method, float(np.sqrt(best.strength * stronger[0].strength)))
        report_progress("Hardening", 1, 1)
        return self._best(methods, tolerance)

    def _path(self, method: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.method == method]

    def _losses(self, method: str) -> Array:
        """Each trial's loss of accuracy, made to grow with strength, so that one lucky trial is not picked.

        Half the loss of balanced accuracy counts too: with a rare class, a small loss can hide many misses.
        """
        figures = np.array([(t.accuracy, t.balanced_accuracy / 2) for t in (self.trials[0], *self._path(method))])
        return isotonic_regression((figures[0] - figures[1:]).max(axis=1)).x

    def _best(self, methods: Sequence[str], tolerance: float) -> Trial:
        """The hardest trial within the tolerance.

        Mild hardening often beats the plain model's accuracy. That surplus is spent only while hardness is scarce,
        since folds understate the cost of great strength: a plain model gains more from the rows that they lack.
        """
        plain = self.trials[0]
        losses = {plain: 0.0} | {
            trial: loss
            for method in methods
            for trial, loss in zip(self._path(method), self._losses(method), strict=True)
        }
        for allowed in (tolerance + min(losses.values()), tolerance):
            within = [
                t for t, loss in losses.items() if max(loss - allowed, plain.accuracy - t.accuracy - tolerance) <= 1e-12
            ]
            best = max(within, key=lambda trial: trial.hardness, default=plain)
            if best.hardness >= AMPLE_GAIN * plain.hardness:
                break
        return best

    def _hardness(self, held: TrainingSet, weights: Array, scores: Array) -> float:
        rows = np.flatnonzero(held.signs > 0)[:ATTACKED_ROWS]
        costs = greedy_costs(held.X[rows], weights, scores[rows], self.limits)
        return float(np.average(costs, weights=held.weights[rows]))


def greedy_costs(X: Matrix, weights: Array, scores: Array, limits: Limits) -> Array:
    """The cost of evading a linear model, by edits in order of gain per cost. No way out costs every feature."""
    wanted = np.where(weights > 0, limits.lower, limits.upper)
    movable = np.where(weights > 0, limits.falls[limits.owner], limits.rises[limits.owner])
    # A category's best value is its lightest column.
    lowest = np.where(
        np.diff(limits.first) > 1,
        np.minimum.reduceat(weights, limits.first[:-1]),
        (weights * wanted)[limits.first[:-1]],
    )
    features = np.flatnonzero(movable[limits.first[:-1]])
    present = X @ sparse.csr_array(
        (weights, (np.arange(len(weights)), limits.owner)), shape=(len(weights), limits.n_features)
    )
    if is_sparse(X):
        absent_best = features[np.argsort(lowest[features] / limits.cost[features])[:ATTACKED_FEATURES]]
        features = np.union1d(absent_best, np.intersect1d(features, present.indices))
    gains, costs = np.maximum(dense(present[:, features]) - lowest[features], 0), limits.cost[features]
    order = np.argsort(-gains / costs, axis=1)
    gains = np.take_along_axis(gains, order, axis=1)
    needed = np.cumsum(gains, axis=1) - gains < scores[:, None]
    return np.where(gains.sum(axis=1) < scores, limits.cost.sum(), (costs[order] * needed).sum(axis=1))
