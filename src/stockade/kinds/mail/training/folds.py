"""Encoded training mail, dealt into folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.kinds.mail.training.encoding import blocks_of, scores_in_blocks
from stockade.models.tiers.folds import map_fits
from stockade.models.tokens.sums import SumScorer

Fitted = TypeVar("Fitted", bound=SumScorer)

N_FOLDS = 5
PERIODS = 30  # folds are whole periods of time, so their scores show what unseen senders and topics do
LEFT_OUT = -1


class FoldRows(NamedTuple):
    """The rows that one model is fitted on."""

    rows: Array
    counts: Array  # of each column, in the malicious rows and then the benign ones
    totals: Array  # of those rows


@dataclass(frozen=True, eq=False)
class MailFolds:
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

    def part(self, held: int | None = None) -> FoldRows:
        """All the mail, or all but one fold of it."""
        rows = np.flatnonzero((self.fold != LEFT_OUT) & (self.fold != held))
        counts = self._counts[np.arange(N_FOLDS) != held].sum(axis=0)
        return FoldRows(rows, counts, np.bincount(~self.malicious[rows], minlength=2))

    def held_out_scores(self, fit: Callable[[FoldRows], SumScorer], rows: Array, fold: Array | None = None) -> Array:
        """Score each row by a model that did not see its fold. `fold` may give one to rows that are left out."""
        return self._fit_folds(fit, rows, (self.fold if fold is None else fold)[rows], [])[1]

    def fitted(self, fit: Callable[[FoldRows], Fitted]) -> tuple[Fitted, Array]:
        """The scorer of all the mail, and the benign messages' out-of-fold scores."""
        (scorer,), scores = self._fit_folds(fit, self.benign, self.fold[self.benign], [self.part()])
        return scorer, scores

    def _fit_folds(
        self, fit: Callable[[FoldRows], Fitted], rows: Array, own_fold: Array, more: list[FoldRows]
    ) -> tuple[list[Fitted], Array]:
        """The scorers of `more`, which are fitted side by side with the folds, and the rows' held-out scores."""
        parts = [self.part(held) for held in range(N_FOLDS)]
        # With too few distinct messages a class can lie in one fold, and then only the whole can be fitted.
        parts = [part if part.totals.all() else self.part() for part in parts]
        jobs = [(part, rows[:0]) for part in more] + [(part, rows[own_fold == held]) for held, part in enumerate(parts)]
        results = list(map_fits(_fit_and_score, (fit, self.X), jobs, self.n_jobs))
        scores = np.empty(len(rows))
        for held, (_, own) in enumerate(results[len(more) :]):
            scores[own_fold == held] = own
        return [scorer for scorer, _ in results[: len(more)]], scores


def _fit_and_score(
    shared: tuple[Callable[[FoldRows], Fitted], Matrix], job: tuple[FoldRows, Array]
) -> tuple[Fitted, Array]:
    fit, X = shared
    part, rows = job
    scorer = fit(part)
    return scorer, scores_in_blocks(scorer.scores, X, rows)
