"""The training mail as the tiers' fits take it: encoded, dealt into folds, and counted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.kinds.mail.encoding import blocks_of, scores_in_blocks
from stockade.kinds.mail.features.token_sources import TokenSource
from stockade.models.tiers.folds import Folds
from stockade.models.tokens.sums import SumScorer

Fitted = TypeVar("Fitted", bound=SumScorer)


class Counts(NamedTuple):
    """What one fit learns from. The malicious class comes first."""

    rows: Array
    by_class: Array  # (2, columns): the messages that hold each token
    totals: Array  # (2,): all messages


@dataclass(frozen=True, eq=False)
class Corpus:
    """Labelled rows under a `SiteRecipe`."""

    X: Matrix
    malicious: Array
    sources: Array  # per column, its `TokenSource`
    grams: Matrix  # (columns, 4-grams), for the words of the body and the subject
    least_count: int  # of the messages that a token must be in, unless one is malicious
    least_benign: Array  # per column, the share of the benign messages that is taken to hold it at the least
    folds: Folds
    seed: int
    n_jobs: int

    def without(self, left_out: Array) -> Self:
        """The marked messages are still scored, but no fit learns from them."""
        return replace(self, folds=self.folds.without(left_out, self.malicious))

    def among(self, *sources: TokenSource) -> Array:
        """Marks the columns of these sources."""
        return np.isin(self.sources, sources)

    def only(self, columns: Array) -> Matrix:
        """The cells of the marked columns and the lengths, in a matrix of the same shape."""
        X = self.X
        kept = np.append(columns[:-1], True)[X.indices]
        counts = np.add.reduceat(kept, X.indptr[:-1], dtype=np.int32)  # no row is empty: each has its length
        return sparse.csr_array((X.data[kept], X.indices[kept], np.r_[0, counts].cumsum(dtype=np.int32)), X.shape)

    def counts(self, fold: int) -> Counts:
        """A token that these rows alone would not have put in the vocabulary counts as unseen."""
        rows = self.folds.learned(fold)
        by_class = self._all_counts - self._counts_in(np.setdiff1d(self.folds.learned(), rows, assume_unique=True))
        by_class *= (by_class[0] > 0) | (by_class[1] >= self.least_count)
        totals = np.bincount(~self.malicious[rows], minlength=2)
        least_benign = np.minimum(self.least_benign, by_class[0] / max(totals[0], 1))  # never enough to earn credit
        by_class[1] = np.maximum(by_class[1], least_benign * totals[1])
        return Counts(rows, by_class, totals)

    @cached_property
    def _all_counts(self) -> Array:
        return self._counts_in(self.folds.learned())

    def _counts_in(self, rows: Array) -> Array:
        counts = np.zeros((2, self.X.shape[1]))
        for side, members in enumerate((rows[self.malicious[rows]], rows[~self.malicious[rows]])):
            for block in blocks_of(members):
                counts[side] += np.bincount(self.X[block].indices, minlength=self.X.shape[1])
        return counts

    def cross_fit(self, fit: Callable[[int], Fitted]) -> tuple[Fitted, Array]:
        """The scorer of all the mail, and every message's out-of-fold score."""
        return self.folds.cross_fit(fit, partial(_scores_of, self.X), self.n_jobs)

    def held_out_scores(self, fit: Callable[[int], SumScorer]) -> Array:
        return self.folds.held_out_scores(fit, partial(_scores_of, self.X), self.n_jobs)


def _scores_of(X: Matrix, scorer: SumScorer, rows: Array) -> Array:
    return scores_in_blocks(scorer.scores, X, rows)
