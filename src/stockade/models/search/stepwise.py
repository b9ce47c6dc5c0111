"""Algorithm 1: add (or remove) the feature with the best accuracy plus weighted hardness, and repeat."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from stockade.core.arrays import Array, dense
from stockade.core.errors import StockadeError
from stockade.core.kernels import Kernel
from stockade.core.progress import report_progress
from stockade.core.threads import Mapper, thread_map
from stockade.models.search.criterion import TOLERANCE, Fold, score_candidates
from stockade.models.search.ranking import StandIn
from stockade.models.training_set import Task
from stockade.solvers.nearby import Geometry, move_parent, refit
from stockade.solvers.svm import coef_bounds

MAX_COLUMNS = 10_000
MAX_EXACT_ROWS = 25_000  # their distances take 2.5 GB
SHORTLIST_ROWS = 3_000
SHORTLIST_STEPS = 256  # wider tables take several features in each step


@dataclass(frozen=True)
class SearchSettings:
    kernel: Kernel
    C: float
    security_weight: float
    shortlist: int | None  # None scores every candidate
    backward: bool
    n_folds: int


def feature_order(task: Task, settings: SearchSettings, n_steps: int, n_jobs: int | None) -> Array:
    """All features, best first. Those that `n_steps` additions or removals did not reach are in column order."""
    with thread_map(n_jobs) as run:
        search = Search(task, settings, run)
        stride = 1 if settings.shortlist is None else -(-task.limits.n_features // SHORTLIST_STEPS)
        taken: list[int] = []
        while len(taken) < n_steps:
            report_progress("Choosing features", search.work(len(taken)), search.work(n_steps))
            taken += search.step(min(stride, n_steps - len(taken))).tolist()
        report_progress("Choosing features", 1, 1)
    rest = np.setdiff1d(np.arange(task.limits.n_features), taken)
    return np.concatenate([rest, taken[::-1]] if settings.backward else [taken, rest]).astype(np.int64)


def merit(terms: Array, security_weight: float) -> Array:
    """G + lambda S / max S; when every S is 0, G alone."""
    accuracy, hardness = terms
    return accuracy + security_weight * hardness / (hardness.max() or 1.0)


class Search:
    """The current subset, with a solved SVM for every fold."""

    def __init__(self, task: Task, settings: SearchSettings, run: Mapper) -> None:
        rows = task.rows if settings.shortlist is None else task.rows.sample(SHORTLIST_ROWS, task.seed)
        _check_size(*rows.X.shape)
        self.settings, self.run = settings, run
        self.gamma = settings.kernel.gamma if settings.kernel.name == "rbf" else 0.0
        # Distances ignore a shift, and float32 would lose a narrow column that sits far from zero.
        X = dense(rows.X)
        origin = np.where(np.diff(task.limits.first)[task.limits.owner] > 1, 0.0, X.min(axis=0))
        X = (X - origin).astype(np.float32)
        self.limits = task.limits._replace(lower=task.limits.lower - origin, upper=task.limits.upper - origin)
        self.by_column = np.ascontiguousarray(X.T)
        self.parent = np.zeros((len(rows), len(rows)), np.float32)
        self.selected = np.zeros(self.limits.n_features, bool)
        self.folds = []
        for share in rows.held_out_shares(settings.n_folds, task.seed):
            low, high = coef_bounds(rows.signs, settings.C * rows.weights * (1 - share))
            held = np.flatnonzero(share)
            start = np.zeros(len(rows)), rows.signs.copy()
            self.folds.append(Fold(rows.signs, low, high, *start, held, (rows.weights * share)[held]))
        if settings.shortlist is not None:
            with_ones = np.column_stack([X, np.ones(len(X), np.float32)])
            # For small gamma an RBF kernel is close to a linear one times 2 gamma.
            self.stand_ins = [StandIn(with_ones, fold, self.limits, 2 * self.gamma or 1.0) for fold in self.folds]
        self.estimates: list[Array] = []
        self._toggle(np.arange(self.limits.n_features if settings.backward else 0))

    def work(self, n_taken: int) -> float:
        """The effort of taking this many features, in any unit."""
        return n_taken * (self.limits.n_features - n_taken / 2) if self.settings.shortlist is None else n_taken

    def step(self, count: int) -> Array:
        """Add or remove the best `count` candidates, and return them. Ties go to the lowest index."""
        candidates = np.flatnonzero(self.selected == self.settings.backward)
        if self.settings.shortlist is not None:
            candidates = self._shortlist(candidates, self.settings.shortlist + count - 1)
        merits = merit(self.terms(candidates), self.settings.security_weight)
        best = candidates[np.argsort(-merits.round(12), kind="stable")[:count]]
        self._toggle(best)
        return best

    def terms(self, candidates: Array) -> Array:
        """G and S of each candidate, averaged over the folds."""
        batches = np.array_split(candidates, max(2, len(candidates) * len(self.parent) // 20_000))
        shared = self.selected, self.by_column, self.parent, self.gamma, self.limits
        jobs = [partial(score_candidates, batch, *shared, fold) for fold in self.folds for batch in batches]
        return np.concatenate(self._do(jobs), axis=1).reshape(2, len(self.folds), -1).mean(axis=1)

    def _shortlist(self, candidates: Array, size: int) -> Array:
        merits = merit(np.mean(self.estimates, axis=0), self.settings.security_weight)
        widths = np.diff(self.limits.first)[candidates]
        best_column = np.maximum.reduceat(merits, np.cumsum(widths) - widths)
        return np.sort(candidates[np.argsort(-best_column, kind="stable")[:size]])

    def _toggle(self, features: Array) -> None:
        columns = self.by_column[self.limits.columns_of(features)]
        geometry = Geometry(self.parent, columns, -1.0 if self.selected[features].any() else 1.0, self.gamma)
        self.selected[features] ^= True
        jobs: list[Callable[[], object]] = []
        if self.settings.shortlist is not None and (self.selected == self.settings.backward).any():
            by_column = self.selected[self.limits.owner]
            jobs = [partial(stand_in.estimate, by_column, self.settings.backward) for stand_in in self.stand_ins]
        refits = [partial(refit, geometry, *fold[:5], TOLERANCE) for fold in self.folds]
        self.estimates = self._do(jobs + refits)[: len(jobs)]
        cuts = np.linspace(0, len(self.parent), 3).astype(int)
        self._do([partial(move_parent, geometry, start, stop) for start, stop in pairwise(cuts)])

    def _do(self, jobs: list) -> list:
        return list(self.run(lambda job: job(), jobs))


def _check_size(n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise StockadeError(
            f"The feature search takes up to {MAX_COLUMNS:,} columns and got {n_columns:,}; "
            "keep the most informative ones, or use the hardened model."
        )
    if n_rows > MAX_EXACT_ROWS:
        raise StockadeError(
            f"The exact search takes up to {MAX_EXACT_ROWS:,} distinct rows and got {n_rows:,}; use the shortlist search."
        )
