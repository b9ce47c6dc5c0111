"""Folds for a model that is fitted once on each of them, and once more on all rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

import numpy as np

from stockade.core.arrays import Array
from stockade.core.processes import map_batches, on_cluster
from stockade.core.progress import report_progress
from stockade.core.splits import deal
from stockade.core.threads import thread_map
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


def run_fits(
    task: str, fit: Callable[[Shared, Job], Result], shared: Shared, jobs: Sequence[Job], n_jobs: int | None
) -> list[Result]:
    """`fit(shared, job)` for each job, on the cluster if there is one and otherwise on threads."""

    def gathered(results: Iterable[Result]) -> list[Result]:
        done: list[Result] = []
        for result in results:
            done.append(result)
            report_progress(task, len(done), len(jobs))
        return done

    if on_cluster():
        return gathered(map_batches(fit, shared, jobs))
    with thread_map(n_jobs) as run:
        return gathered(run(partial(fit, shared), jobs))
