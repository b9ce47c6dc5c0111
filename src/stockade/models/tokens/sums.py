"""Scorers of sets of tokens, whose score follows from a few sums over the tokens that are present.

A row is sparse. A token's cell is 1 if it is shown, or `HIDDEN` if a reader might not see it. The last column holds
the length. A proof works on the sums, and leaves the formula to the scorer.
"""

from abc import abstractmethod

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.sparse_rows import row_of_each_cell
from stockade.models.scorer import Scorer

HIDDEN = -1


def sum_by_slot(X: Matrix, slots: Array, amounts: Array, n_slots: int) -> Array:
    """Add up each row's cells, given the slot and the amount of each. Of shape (rows, slots)."""
    if X.shape[0] != 1:
        slots = row_of_each_cell(X) * n_slots + slots
    return np.bincount(slots, amounts, X.shape[0] * n_slots).reshape(-1, n_slots)


class SumScorer(Scorer):
    """Hidden tokens may count against a row, and never for it."""

    @abstractmethod
    def sums(self, X: Matrix) -> Array:
        """Of shape (rows, sums)."""

    def score_of(self, sums: Array) -> Array:
        """The sums lie along the last axis."""
        scores = np.empty(sums.shape[:-1])
        self._fill_scores(np.ascontiguousarray(sums, np.float64).reshape(-1, sums.shape[-1]), scores.reshape(-1))
        return scores

    @abstractmethod
    def _fill_scores(self, sums: Array, scores: Array) -> None:
        """One score for each row of sums."""

    @abstractmethod
    def effects(self, row: Matrix) -> Array:
        """What each cell of one row adds to its score. Where a cap applies, the cells under it share it."""

    @property
    @abstractmethod
    def slopes(self) -> Array:
        """For each column but the length, about what it adds to a typical row's score."""

    def scores(self, X: Matrix) -> Array:
        return self.score_of(self.sums(X))
