"""Encoded training mail, dealt into folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.kinds.mail.encoding import blocks_of, scores_in_blocks
from stockade.models.folds import map_fits
from stockade.scorers.sums import SumScorer

N_FOLDS = 5
PERIODS = 30  # folds are whole periods of time, so their scores show what unseen senders and topics do
LEFT_OUT = -1


class Part(NamedTuple):
    """The rows that one model is fitted on."""

    rows: Array
    counts: Array  # of each column, in the malicious rows and then the benign ones
    totals: Array  # of those rows


@dataclass(frozen=True, eq=False)
class Folds:
    X: Matrix
    origins: Array  # per column
    malicious: Array
    fold: Array  # per row
    seed: int
    n_jobs: int

    def without(self, left_out: Array) -> Self:
        return replace(self, fold=np.where(left_out, LEFT_OUT, self.fold))

    @property
    def benign(self) -> Array:
        return np.flatnonzero(~self.malicious & (self.fold != LEFT_OUT))

    @cached_property
    def lengths(self) -> Array:
        return self.X.data[self.X.indptr[1:] - 1].astype(float)

    @cached_property
    def _counts(self) -> Array:
        """By fold, class and column."""
        counts = np.zeros((N_FOLDS, 2, self.X.shape[1]))
        for fold, side in np.ndindex(N_FOLDS, 2):
            for rows in blocks_of(np.flatnonzero((self.fold == fold) & (self.malicious != side))):
                counts[fold, side] += np.bincount(self.X[rows].indices, minlength=self.X.shape[1])
        return counts

    def part(self, held: int | None = None) -> Part:
        """All the mail, or all but one fold of it."""
        rows = np.flatnonzero((self.fold != LEFT_OUT) & (self.fold != held))
        counts = self._counts[np.arange(N_FOLDS) != held].sum(axis=0)
        return Part(rows, counts, np.bincount(~self.malicious[rows], minlength=2))

    def held_out_scores(self, fit: Callable[[Part], SumScorer], rows: Array, fold: Array | None = None) -> Array:
        """Score each row by a model that did not see its fold. `fold` may give one to rows that are left out."""
        own_fold = (self.fold if fold is None else fold)[rows]
        parts = [self.part(held) for held in range(N_FOLDS)]
        # With too few distinct messages a class can lie in one fold, and then only the whole can be fitted.
        parts = [part if part.totals.all() else self.part() for part in parts]
        jobs = [(part, rows[own_fold == held]) for held, part in enumerate(parts)]
        scores = np.empty(len(rows))
        for held, own in enumerate(map_fits(_scores_after_fit, (fit, self.X), jobs, self.n_jobs)):
            scores[own_fold == held] = own
        return scores


def _scores_after_fit(shared: tuple[Callable[[Part], SumScorer], Matrix], job: tuple[Part, Array]) -> Array:
    fit, X = shared
    part, rows = job
    return scores_in_blocks(fit(part).scores, X, rows)
