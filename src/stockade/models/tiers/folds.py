"""Folds for a model that is fitted once on each of them, and once more on all rows."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

import numpy as np

from stockade.core.arrays import Array
from stockade.core.parallel.processes import map_batches, on_cluster
from stockade.core.parallel.threads import thread_map
from stockade.core.progress import report_progress
from stockade.core.splits import deal
from stockade.models.training_set import TrainingSet

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")

ALL_ROWS = -1  # in place of a fold's number, for the fit that holds nothing out


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold. With a `count` of 0 nothing is held out, and rows are scored by the fit on all of them."""

    of_row: Array
    count: int

    @classmethod
    def dealt(cls, rows: TrainingSet, most: int, seed: int) -> Self:
        """Stratified folds that keep each group whole, unless that would leave some fit without one class."""
        malicious = rows.signs > 0
        for keys in (rows.fold_keys, rows.fingerprints):
            used, of_row = np.unique(deal(keys, malicious, seed) % most, return_inverse=True)
            if all(np.ptp(of_row[side]) > 0 for side in (malicious, ~malicious)):
                return cls(of_row, len(used))
        return cls.none(len(rows))

    @classmethod
    def none(cls, n_rows: int) -> Self:
        return cls(np.zeros(n_rows, np.int64), 0)

    def held_out(self, fold: int) -> Array:
        return np.flatnonzero(self.of_row == fold)

    def pooled(self, scores: Sequence[Array]) -> Array:
        """One score for each row, from each fold's scores of its own rows."""
        pooled = np.empty(len(self.of_row))
        pooled[np.argsort(self.of_row, kind="stable")] = np.concatenate(scores)
        return pooled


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
