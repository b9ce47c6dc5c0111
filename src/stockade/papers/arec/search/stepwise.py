"""Algorithm 1: add (or remove) the feature with the best accuracy plus weighted hardness, and repeat."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stockade.core.arrays import Array, dense
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.core.kernels import Kernel
from stockade.core.parallel.processes import Remote, on_cluster, remote
from stockade.core.parallel.threads import Mapper, thread_map
from stockade.core.progress import report_progress
from stockade.core.threats.limits import Limits
from stockade.models.training_set import Task
from stockade.papers.arec.search.checkpoint import Checkpoint
from stockade.papers.arec.search.criterion import TOLERANCE, Fold
from stockade.papers.arec.search.geometry import metric_of
from stockade.papers.arec.search.nearby import refit
from stockade.papers.arec.search.ranking import StandIn
from stockade.papers.arec.search.subset import SubsetDistances, score_job
from stockade.papers.svm.solver import coef_bounds

MAX_COLUMNS = 10_000
MAX_EXACT_ROWS = 25_000  # their distances take 2.5 GB
SHORTLIST_ROWS = 3_000
SHORTLIST_STEPS = 256  # wider tables take several features in each step


@dataclass(frozen=True)
class SearchSettings:
    """What a search depends on, other than its rows."""

    kernel: Kernel
    C: float
    security_weight: float
    shortlist: int | None  # None scores every candidate
    backward: bool
    n_folds: int


def feature_order(
    task: Task, settings: SearchSettings, n_steps: int, n_jobs: int | None, path: PathLike | None = None
) -> Array:
    """All features, best first. Those that `n_steps` additions or removals did not reach are in column order."""
    stride = 1 if settings.shortlist is None else math.ceil(task.limits.n_features / SHORTLIST_STEPS)
    inputs = task.rows.fingerprints, task.rows.signs, task.rows.weights, *task.limits, task.seed, settings, n_steps
    checkpoint = None if path is None else Checkpoint(path, inputs)
    with thread_map(n_jobs) as run, ExitStack() as stack:
        search = StepwiseSearch(task, settings, run, checkpoint.load() if checkpoint else {})
        if on_cluster():
            blank_view = SubsetDistances(search.view.by_column, search.limits, search.view.metric)
            search.workers = stack.enter_context(remote(blank_view))
        try:
            while (n_taken := len(search.taken)) < n_steps:
                report_progress("Choosing features", search.work(n_taken), search.work(n_steps))
                search.step(min(stride, n_steps - n_taken))
                if checkpoint:
                    checkpoint.update(search.state())
        finally:
            if checkpoint:
                checkpoint.save()
    report_progress("Choosing features", 1, 1)
    if checkpoint:
        checkpoint.remove()
    rest = np.setdiff1d(np.arange(task.limits.n_features), search.taken)
    return np.concatenate([rest, search.taken[::-1]] if settings.backward else [search.taken, rest])


def merit(terms: Array, security_weight: float) -> Array:
    """G + lambda S / max S; when every S is 0, G alone."""
    accuracy, hardness = terms
    return accuracy + security_weight * hardness / (hardness.max() or 1.0)


class StepwiseSearch:
    """The current subset, with a solved SVM for every fold."""

    def __init__(
        self, task: Task, settings: SearchSettings, run: Mapper, state: dict[str, Array] | None = None
    ) -> None:
        rows = task.rows if settings.shortlist is None else task.rows.sample(SHORTLIST_ROWS, task.seed)
        _check_size(*rows.X.shape)
        self.settings = settings
        self.run = run
        self.workers: Remote | None = None
        gamma = settings.kernel.gamma if settings.kernel.name == "rbf" else 0.0
        # Distances ignore a shift, and float32 would lose a narrow column that sits far from zero.
        X = dense(rows.X)
        is_one_hot = np.diff(task.limits.first)[task.limits.owner] > 1
        origin = np.where(is_one_hot, 0.0, X.min(axis=0))
        X = (X - origin).astype(np.float32)
        self.limits = _shifted(task.limits, origin, origin + X[rows.signs > 0].mean(axis=0))
        spans = np.maximum(self.limits.upper, X.max(axis=0)) - np.minimum(self.limits.lower, 0)  # edits included
        self.view = SubsetDistances(np.ascontiguousarray(X.T), self.limits, metric_of(gamma, spans.max()))
        self.selected = self.view.selected
        self.folds = []
        for share in rows.held_out_shares(settings.n_folds, task.seed):
            low, high = coef_bounds(rows.signs, settings.C * rows.weights * (1 - share))
            held = np.flatnonzero(share)
            fold = Fold(
                rows.signs,
                low,
                high,
                coefs=np.zeros(len(rows)),
                residual=rows.signs.copy(),
                validation=held,
                weights=(rows.weights * share)[held],
            )
            self.folds.append(fold)
        self.stand_ins = []
        if settings.shortlist is not None:
            with_ones = np.column_stack([X, np.ones(len(X), np.float32)])
            # For small gamma an RBF kernel is close to a linear one times 2 gamma.
            self.stand_ins = [StandIn(with_ones, fold, self.limits, 2 * gamma or 1.0) for fold in self.folds]
        self.estimates: list[Array] = []
        self.history: list[Array] = []  # the features that each step toggled; the first entry is the starting subset
        if state:
            self._restore(state)
        else:
            self._toggle(np.arange(self.limits.n_features if settings.backward else 0))

    @property
    def taken(self) -> Array:
        """The features added or removed so far, in order."""
        return np.concatenate(self.history)[len(self.history[0]) :]

    def state(self) -> dict[str, Array]:
        """Enough to go on exactly as if nothing had happened."""
        return {
            "toggled": np.concatenate(self.history),
            "step_ends": np.cumsum([len(features) for features in self.history]),
            "solutions": np.array([(fold.coefs, fold.residual) for fold in self.folds]),
            "stand_ins": np.array([stand_in.weights for stand_in in self.stand_ins]),
            "estimates": np.array(self.estimates),
        }

    def _restore(self, state: dict[str, Array]) -> None:
        self.history = np.split(state["toggled"], state["step_ends"][:-1])
        self.estimates = list(state["estimates"])
        self.view.catch_up(self.history, self.run)
        for fold, (coefs, residual) in zip(self.folds, state["solutions"], strict=True):
            fold.coefs[:] = coefs
            fold.residual[:] = residual
        for stand_in, weights in zip(self.stand_ins, state["stand_ins"], strict=True):
            stand_in.weights = weights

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
        work = len(candidates) * len(self.view.distances)
        if self.workers:
            batches = np.array_split(candidates, 1 + work // 100_000)
            jobs = [(self.history, batch, len(candidates), fold) for fold in self.folds for batch in batches]
            terms = self.workers.map(score_job, jobs)
        else:
            batches = np.array_split(candidates, max(2, work // 40_000))
            margins = self.run(partial(self.view.margin, n_candidates=len(candidates)), self.folds)
            shares = [(batch, *pair) for pair in zip(self.folds, margins, strict=True) for batch in batches]
            terms = self.run(lambda share: self.view.score(*share), shares)
        by_fold = np.concatenate(list(terms), axis=1).reshape(2, len(self.folds), -1)
        return by_fold.mean(axis=1)

    def _shortlist(self, candidates: Array, size: int) -> Array:
        """The candidates that the stand-ins rate highest. A feature is rated as its best column."""
        merits = merit(np.mean(self.estimates, axis=0), self.settings.security_weight)
        widths = np.diff(self.limits.first)[candidates]
        best_column = np.maximum.reduceat(merits, np.cumsum(widths) - widths)
        return np.sort(candidates[np.argsort(-best_column, kind="stable")[:size]])

    def _toggle(self, features: Array) -> None:
        """Add or remove these features: refit every fold, and estimate the next step's candidates meanwhile."""
        geometry = self.view.change(features)
        selected = self.selected.copy()
        selected[features] ^= True
        jobs: list[Callable[[], Any]] = []
        if (selected == self.settings.backward).any():
            by_column = selected[self.limits.owner]
            jobs = [partial(stand_in.estimate, by_column, self.settings.backward) for stand_in in self.stand_ins]
        refits = [
            partial(refit, geometry, fold.signs, fold.low, fold.high, fold.coefs, fold.residual, TOLERANCE)
            for fold in self.folds
        ]
        results = list(self.run(lambda job: job(), jobs + refits))
        self.estimates = results[: len(jobs)]
        self.history.append(features)
        self.view.catch_up(self.history, self.run)


def _check_size(n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise StockadeError(
            f"The feature search takes up to {MAX_COLUMNS:,} columns and got {n_columns:,}; "
            "keep the most informative ones, or use the hardened model."
        )
    if n_rows > MAX_EXACT_ROWS:
        raise StockadeError(
            f"The exact search takes up to {MAX_EXACT_ROWS:,} distinct rows and got {n_rows:,}; "
            "use the shortlist search."
        )


def _shifted(limits: Limits, origin: Array, typical: Array) -> Limits:
    """The limits that the search works with, for columns that start at `origin`.

    A group's features share its cost, and a relative `max_change` is taken at the `typical` malicious value.
    """
    step = limits.longest_step(typical[limits.first[:-1]])
    return limits.ungrouped()._replace(lower=limits.lower - origin, upper=limits.upper - origin, max_change=step)
