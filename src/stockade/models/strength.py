"""Choosing a hardened model's strength, and its threshold, by cross-validation on the training rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import isotonic_regression

from stockade.core.arrays import Array, Matrix, dense, is_sparse
from stockade.core.limits import Limits
from stockade.core.progress import report_progress
from stockade.core.threads import Mapper
from stockade.models.training_set import TrainingSet
from stockade.solvers.hardened import LinearFit

TUNING_TOLERANCE = 3e-5
WEAKEST, GROWTH, MAX_STEPS = 0.17, 1.5, 21
ROWS_WORTH_REPEATING = 3000  # smaller sets get several rounds of folds, which steadies the choice
MAX_REPEATS = 4
AMPLE_GAIN = 2.5  # times the plain model's hardness
ATTACKED_ROWS = 150  # in each fold
ATTACKED_FEATURES = 1000  # beside those that the attacked rows have


@dataclass(frozen=True, eq=False)
class Trial:
    """Cross-validated figures for one strength. 0 is the plain SVM."""

    strength: float
    accuracy: float
    balanced_accuracy: float
    hardness: float  # the mean over malicious rows; a missed one counts 0
    threshold: float


def threshold_at(benign_scores: Array, weights: Array, max_fpr: float, copies: int = 1) -> float:
    """The lowest cut that a new benign row exceeds with a chance of at most `max_fpr`.

    A new row ranks anywhere among n scored ones, hence n + 1. Each row was scored `copies` times.
    """
    order = np.argsort(-benign_scores, kind="stable")
    unit = copies * min(1.0, weights.mean())
    allowed = max_fpr * (weights.sum() + unit) * (1 + 1e-9)
    return float(benign_scores[order[max(np.searchsorted(np.cumsum(weights[order]), allowed, "right") - 1, 0)]])


class StrengthSearch:
    def __init__(
        self,
        rows: TrainingSet,
        limits: Limits,
        problem: Callable[[TrainingSet], Any],
        n_folds: int,
        max_fpr: float | None,
        seed: int,
        run: Mapper,
    ) -> None:
        """`problem` makes the solver for some rows."""
        self.limits, self.max_fpr, self.run = limits, max_fpr, run
        self.repeats = int(np.clip(round(ROWS_WORTH_REPEATING / len(rows)), 1, MAX_REPEATS))
        shares = [share for repeat in range(self.repeats) for share in rows.held_out_shares(n_folds, seed + repeat)]
        self.held = [rows.weighted(share) for share in shares]
        self.problems = [problem(rows.weighted(1 - share)) for share in shares]
        self.starts: list[LinearFit | None] = [None] * len(shares)
        self.trials: list[Trial] = []

    def attempt(self, strength: float) -> Trial:
        def fold(index: int) -> tuple[LinearFit, float]:
            problem = self.problems[index]
            fit = problem.solve(1 / strength if strength else np.inf, self.starts[index], TUNING_TOLERANCE)
            return fit, problem.accurate_bias(fit) if strength else fit.bias

        fits = list(self.run(fold, range(len(self.problems))))
        self.starts = [fit for fit, _ in fits]
        scores = [held.X @ fit.weights + bias for held, (fit, bias) in zip(self.held, fits, strict=True)]
        pooled, weights = np.concatenate(scores), np.concatenate([held.weights for held in self.held])
        malicious = np.concatenate([held.signs > 0 for held in self.held])
        threshold = 0.0
        if self.max_fpr is not None:
            threshold = threshold_at(pooled[~malicious], weights[~malicious], self.max_fpr, self.repeats)
        right = (pooled > threshold) == malicious
        by_class = [np.average(right[side], weights=weights[side]) for side in (malicious, ~malicious)]
        hardness = [
            self._hardness(held, fit.weights, own - threshold)
            for held, (fit, _), own in zip(self.held, fits, scores, strict=True)
        ]
        trial = Trial(
            strength,
            np.average(right, weights=weights),
            float(np.mean(by_class)),
            float(np.mean(hardness)),
            threshold,
        )
        self.trials = sorted([*self.trials, trial], key=lambda trial: trial.strength)
        return trial

    def choose(self, tolerance: float) -> Trial:
        """Strengthen until accuracy or hardness has clearly turned, then halve the last interval twice."""
        plain, unit = self.attempt(0.0), np.median(self.limits.cost)
        if not (self.limits.rises | self.limits.falls).any():
            return plain
        for step in range(MAX_STEPS):
            report_progress("Hardening", step, max(step + 4, 12))
            self.attempt(unit * WEAKEST * GROWTH**step)
            losses, hardness = self._losses(), [trial.hardness for trial in self.trials]
            if step >= 4 and (
                losses[-1] > 2 * tolerance + 0.002 or (step > 8 and max(hardness[-3:]) <= 1.01 * max(hardness[:-3]))
            ):
                break
        for _ in range(2):
            best = self._best(tolerance)
            if 0 < best < len(self.trials) - 1:
                self.attempt(float(np.sqrt(self.trials[best].strength * self.trials[best + 1].strength)))
        report_progress("Hardening", 1, 1)
        return self.trials[self._best(tolerance)]

    def _losses(self) -> Array:
        """Each trial's loss of accuracy, made to grow with strength, so that one lucky trial is not picked.

        Half the loss of balanced accuracy counts too: with a rare class, a small loss can hide many misses.
        """
        figures = np.array([(trial.accuracy, trial.balanced_accuracy / 2) for trial in self.trials])
        return np.r_[0, isotonic_regression((figures[0] - figures[1:]).max(axis=1)).x]

    def _best(self, tolerance: float) -> int:
        """The hardest trial within the tolerance.

        Mild hardening often beats the plain model's accuracy. That surplus is spent only while hardness is scarce,
        since folds understate the cost of great strength: a plain model gains more from the rows that they lack.
        """
        losses, hardness = self._losses(), np.array([trial.hardness for trial in self.trials])
        own = self.trials[0].accuracy - np.array([trial.accuracy for trial in self.trials])
        for allowed in (tolerance + losses.min(), tolerance):
            best = int(np.argmax(np.where((losses <= allowed + 1e-12) & (own <= tolerance + 1e-12), hardness, -1)))
            if hardness[best] >= AMPLE_GAIN * hardness[0]:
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
