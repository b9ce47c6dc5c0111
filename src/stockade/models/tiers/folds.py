"""Folds for a model that is fitted once on each of them, and once more on all rows."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from stockade.core.arrays import Array
from stockade.core.parallel.processes import map_batches, on_cluster
from stockade.core.parallel.threads import thread_map
from stockade.core.progress import report_progress
from stockade.core.splits import balanced_folds

Model = TypeVar("Model")
Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")

ALL_ROWS = -1  # in place of a fold's number, for the final fit, which holds no fold out


@dataclass(frozen=True, eq=False)
class Folds:
    """Which fit scores each sample, and which samples each fit learns from. The arrays have shape (samples,)."""

    of_row: Array  # the fold whose fit scores it, or `ALL_ROWS`
    count: int
    left_out: Array  # marks the samples that no fit learns from. They are still scored

    @classmethod
    def dealt(cls, keys: Sequence[Array], malicious: Array, most: int, seed: int) -> Self:
        """At most `most` stratified folds, in which samples with equal keys stay together.

        `keys` has choices, such as senders and then fingerprints. The first that leaves every fit both classes is used.
        """
        for choice in keys:
            used, of_row = np.unique(balanced_folds(choice, malicious, most, seed), return_inverse=True)
            if all(np.ptp(of_row[side]) > 0 for side in (malicious, ~malicious)):
                return cls(of_row, len(used), np.zeros(len(of_row), bool))
        return cls.none(len(malicious))

    @classmethod
    def none(cls, n_samples: int) -> Self:
        """No folds: the final fit scores every sample."""
        return cls(np.full(n_samples, ALL_ROWS), 0, np.zeros(n_samples, bool))

    def without(self, left_out: Array, malicious: Array) -> Self:
        """The same folds, whose fits do not learn from the marked samples. If one would lack a class, no folds."""
        left_out = self.left_out | left_out
        in_fold = [self.of_row[side & ~left_out] for side in (malicious, ~malicious)]
        can_fit = all((folds != fold).any() for folds in in_fold for fold in range(self.count))
        return replace(self if can_fit else self.none(len(left_out)), left_out=left_out)

    def learned(self, fold: int = ALL_ROWS) -> Array:
        """The positions of the samples that one fit learns from."""
        return np.flatnonzero(~self.left_out & ((self.of_row != fold) | (fold == ALL_ROWS)))

    def held_out(self, fold: int) -> Array:
        """The positions of the samples that one fit scores."""
        return np.flatnonzero(self.of_row == fold)

    def cross_fit(
        self, fit: Callable[[int], Model], score: Callable[[Model, Array], Array], n_jobs: int | None
    ) -> tuple[Model, Array]:
        """The final model, and each sample's scores from its fold's model, of shape (samples, ...).

        `fit(fold)` learns from `learned(fold)`, and `score(model, positions)` scores those samples. The fits run side
        by side, perhaps on a cluster.
        """
        folds = [ALL_ROWS, *range(self.count)]
        models, scores = zip(*map_fits(_fit_and_score, (self, fit, score), folds, n_jobs), strict=True)
        return models[0], self.pooled(dict(zip(folds, scores, strict=True)))

    def held_out_scores(
        self, fit: Callable[[int], Model], score: Callable[[Model, Array], Array], n_jobs: int | None
    ) -> Array:
        """As `cross_fit`, without a final fit unless some sample needs it."""
        folds = np.unique(self.of_row).tolist()
        results = map_fits(_fit_and_score, (self, fit, score), folds, n_jobs)
        return self.pooled({fold: scores for fold, (_, scores) in zip(folds, results, strict=True)})

    def pooled(self, scores: Mapping[int, Array]) -> Array:
        """Every sample's scores, from each fit's scores of the samples that it holds out."""
        stacked = np.concatenate([scores[fold] for fold in np.unique(self.of_row).tolist()])
        pooled = np.empty(stacked.shape)
        pooled[np.argsort(self.of_row, kind="stable")] = stacked
        return pooled


def _fit_and_score(
    shared: tuple[Folds, Callable[[int], Model], Callable[[Model, Array], Array]], fold: int
) -> tuple[Any, Array]:
    """The model, if it is the final one, and its scores of the samples that it holds out."""
    folds, fit, score = shared
    model = fit(fold)
    held_out = folds.held_out(fold)
    return model if fold == ALL_ROWS else None, score(model, held_out) if len(held_out) else np.empty(0)


def map_fits(
    fit: Callable[[Shared, Job], Result], shared: Shared, jobs: Iterable[Job], n_jobs: int | None
) -> Generator[Result, None, None]:
    """`fit(shared, job)` for each job, on the cluster if there is one and otherwise on threads."""
    if on_cluster():
        yield from map_batches(partial(_on_one_thread, fit), shared, jobs)
        return
    with thread_map(n_jobs) as run:
        yield from run(partial(fit, shared), jobs)


def _on_one_thread(fit: Callable[[Shared, Job], Result], shared: Shared, job: Job) -> Result:
    """A worker's BLAS must add up in the same order as it does here, however the worker was started."""
    with thread_map(1):
        return fit(shared, job)


def run_fits(
    task: str, fit: Callable[[Shared, Job], Result], shared: Shared, jobs: Sequence[Job], n_jobs: int | None
) -> list[Result]:
    """`map_fits`, with its progress reported as `task`."""
    done: list[Result] = []
    with closing(map_fits(fit, shared, jobs, n_jobs)) as results:
        for result in results:
            done.append(result)
            report_progress(task, len(done), len(jobs))
    return done
