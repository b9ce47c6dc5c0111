"""Choosing a hardened model's strength, and its threshold, by cross-validation on the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import isotonic_regression

from stockade.core.arrays import Array, Matrix, dense, is_sparse
from stockade.core.parallel.threads import Mapper
from stockade.core.progress import report_progress
from stockade.core.threats.cover import greedy_cover
from stockade.core.threats.limits import Limits
from stockade.models.hardened.solver import HardenedProblem, LinearFit, Rooms
from stockade.models.tiers.thresholds import cut_for_rate
from stockade.models.training_set import TrainingSet

TUNING_TOLERANCE = 3e-5
METHODS = ("worst-case", "bounded")
GROWTH = 1.5  # of the strength, from one trial to the next
MAX_STEPS = 16
REFINEMENTS = 2
SLACK = 1e-12
ROWS_WORTH_REPEATING = 3000  # smaller sets get several rounds of folds, which steadies the choice
MAX_REPEATS = 4
AMPLE_GAIN = 2.5  # times the plain model's hardness
ATTACKED_ROWS = 150  # in each fold
ATTACKED_FEATURES = 1000  # beside those that the attacked rows have


@dataclass(frozen=True, eq=False)
class StrengthTrial:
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
    """The hardened model at one strength, or at 0 the plain SVM."""
    if not strength:
        return problem.solve(np.inf, False, start, tol)
    fit = problem.solve(1 / strength, method == "worst-case", start, tol)
    return replace(fit, bias=problem.accurate_bias(fit))


class StrengthSearch:
    """Trials of the hardened model on fixed folds, each starting from the solutions of the one before."""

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
        self.limits = limits
        self.rooms = rooms
        self.max_fpr = max_fpr
        self.run = run
        self.repeats = int(np.clip(round(ROWS_WORTH_REPEATING / len(rows)), 1, MAX_REPEATS))
        shares = [share for repeat in range(self.repeats) for share in rows.held_out_shares(n_folds, seed + repeat)]
        self.held = [rows.weighted(share) for share in shares]
        parts = (rows.weighted(1 - share) for share in shares)
        self.problems = [HardenedProblem(part.X, part.signs, C * part.weights, rooms) for part in parts]
        self.fits: dict[str, list[LinearFit]] = {}  # the latest of each method, as warm starts
        self.trials: list[StrengthTrial] = []  # weakest first

    def attempt(self, method: str, strength: float) -> StrengthTrial:
        """Fit every fold at this strength, and note the figures of the held-out rows."""
        fits = self._fit_folds(method, strength)
        scores = [held.X @ fit.weights + fit.bias for held, fit in zip(self.held, fits, strict=True)]
        pooled = np.concatenate(scores)
        weights = np.concatenate([held.weights for held in self.held])
        malicious = np.concatenate([held.signs > 0 for held in self.held])
        threshold = 0.0
        if self.max_fpr is not None:
            threshold = cut_for_rate(pooled[~malicious], self.max_fpr, weights[~malicious], new_rows=self.repeats)
        right = (pooled > threshold) == malicious
        by_class = [np.average(right[side], weights=weights[side]) for side in (malicious, ~malicious)]
        hardness = [
            self._hardness(held, fit.weights, margins - threshold)
            for held, fit, margins in zip(self.held, fits, scores, strict=True)
        ]
        trial = StrengthTrial(
            method,
            strength,
            accuracy=float(np.average(right, weights=weights)),
            balanced_accuracy=float(np.mean(by_class)),
            hardness=float(np.mean(hardness)),
            threshold=threshold,
        )
        self.trials = sorted([*self.trials, trial], key=lambda trial: trial.strength)
        return trial

    def _fit_folds(self, method: str, strength: float) -> list[LinearFit]:
        starts = self.fits.get(method) or self.fits.get("plain")

        def fit(fold: int) -> LinearFit:
            return fit_linear(self.problems[fold], method, strength, starts[fold] if starts else None, TUNING_TOLERANCE)

        self.fits[method] = list(self.run(fit, range(len(self.problems))))
        return self.fits[method]

    def choose(self, methods: Sequence[str], tolerance: float) -> StrengthTrial:
        """For each method, strengthen until accuracy or hardness has clearly turned; then refine near the best."""
        plain = self.attempt("plain", 0.0)
        if not self.limits.movable.any():
            return plain
        for done, method in enumerate(methods):
            weakest = self._weakest(method)
            for step in range(MAX_STEPS):
                report_progress("Hardening", done + step / max(step + 3, 9), len(methods) + 0.3)
                self.attempt(method, weakest * GROWTH**step)
                if self._has_turned(method, tolerance):
                    break
        for _ in range(REFINEMENTS):
            best = self._best(methods, tolerance)
            if stronger := [trial for trial in self._path(best.method) if trial.strength > best.strength]:
                self.attempt(best.method, float(np.sqrt(best.strength * stronger[0].strength)))
        report_progress("Hardening", 1, 1)
        return self._best(methods, tolerance)

    def _weakest(self, method: str) -> float:
        """The strength at which the bound begins to bite. The second hinge makes weights three times as large."""
        weights = self.fits["plain"][0].weights
        largest_gain = (np.stack([weights, -weights]) / self.rooms.unit_weight).max()
        bite = 0.4 if method == "worst-case" else 1.2
        return float(bite / max(largest_gain, 0.05 / np.median(self.limits.cost)))

    def _has_turned(self, method: str, tolerance: float) -> bool:
        """Whether the last two steps added no hardness, or the last lost far more accuracy than is allowed."""
        hardness = [trial.hardness for trial in self._path(method)]
        stalled = len(hardness) > 5 and max(hardness[-2:]) <= 1.01 * max(hardness[:-2])
        too_costly = len(hardness) > 1 and self._losses(method)[-1] > 2 * tolerance + 0.002
        return stalled or too_costly

    def _path(self, method: str) -> list[StrengthTrial]:
        return [trial for trial in self.trials if trial.method == method]

    def _losses(self, method: str) -> Array:
        """Each trial's loss of accuracy, made to grow with strength, so that one lucky trial is not picked.

        Half the loss of balanced accuracy counts too: with a rare class, a small loss can hide many misses.
        """
        plain = self.trials[0]
        losses = [
            max(plain.accuracy - trial.accuracy, (plain.balanced_accuracy - trial.balanced_accuracy) / 2)
            for trial in self._path(method)
        ]
        return isotonic_regression(losses).x

    def _best(self, methods: Sequence[str], tolerance: float) -> StrengthTrial:
        """The hardest trial within the tolerance.

        Mild hardening often beats the plain model's accuracy. That surplus is spent only while hardness is scarce,
        since folds understate the cost of great strength: a plain model gains more from the rows that they lack.
        """
        plain = self.trials[0]
        losses = {plain: 0.0}
        for method in methods:
            losses.update(zip(self._path(method), self._losses(method), strict=True))
        accurate = [trial for trial in losses if plain.accuracy - trial.accuracy <= tolerance + SLACK]

        def hardest(allowed_loss: float) -> StrengthTrial:
            within = [trial for trial in accurate if losses[trial] <= allowed_loss + SLACK]
            return max(within, key=lambda trial: trial.hardness, default=plain)

        keeping_surplus = hardest(min(losses.values()) + tolerance)
        return keeping_surplus if keeping_surplus.hardness >= AMPLE_GAIN * plain.hardness else hardest(tolerance)

    def _hardness(self, held: TrainingSet, weights: Array, scores: Array) -> float:
        rows = np.flatnonzero(held.signs > 0)[:ATTACKED_ROWS]
        costs = greedy_costs(held.X[rows], weights, scores[rows], self.limits)
        return float(np.average(costs, weights=held.weights[rows]))


def greedy_costs(X: Matrix, weights: Array, scores: Array, limits: Limits) -> Array:
    """The cost of evading a linear model, by edits in order of gain per cost. No way out costs every edit."""
    first = limits.first[:-1]
    # A number's lowest term is at one end of its range, and a category's is that of its lightest column.
    at_ends = (weights * np.where(weights > 0, limits.lower, limits.upper))[first]
    lowest = np.where(np.diff(limits.first) > 1, np.minimum.reduceat(weights, first), at_ends)
    by_feature = (weights, (np.arange(len(weights)), limits.owner))
    present = X @ sparse.csr_array(by_feature, shape=(len(weights), limits.n_features))

    features = np.flatnonzero(np.where(weights[first] > 0, limits.falls, limits.rises))
    if is_sparse(X) and not limits.grouped:
        absent_best = features[np.argsort(lowest[features] / limits.cost[features])[:ATTACKED_FEATURES]]
        features = np.union1d(absent_best, np.intersect1d(features, present.indices))
    gains = np.maximum(dense(present[:, features]) - lowest[features], 0)
    stepped = limits.stepped[features]
    if stepped.any():
        columns = first[features[stepped]]
        steps = limits.longest_step(dense(X[:, columns]), features[stepped])
        gains[:, stepped] = np.minimum(gains[:, stepped], steps * np.abs(weights[columns]))

    costs = limits.cost[features]
    if limits.grouped:
        every_gain = np.zeros((len(gains), limits.n_features))
        every_gain[:, features] = gains
        gains, costs = limits.per_edit(every_gain)
    return np.minimum(greedy_cover(gains, costs, scores)[1], limits.edit_costs.sum())
