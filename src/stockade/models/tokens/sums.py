"""Scorers of sets of tokens, whose score follows from a few sums over the tokens that are present.

A row is sparse. A token's cell is 1 if it is shown, or `HIDDEN` if a reader might not see it. The last column holds
the length. A proof works on the sums, and leaves the formula to the scorer.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.bulk import MESSAGES, compiled_in_bulk
from stockade.core.sparse_rows import row_of_each_cell
from stockade.models.scorer import Scorer

HIDDEN = -1


class Term(NamedTuple):
    """For each column, an amount and the sum that it goes into: if its token is shown, and if it is hidden."""

    slots: Array
    amounts: Array
    hidden_slots: Array
    hidden_amounts: Array

    @classmethod
    def hidden_apart(cls, slots: Array, amounts: Array, distance: int) -> "Term":
        """Hidden tokens add the same amounts, to sums that lie so much further on."""
        return cls(slots, amounts, slots + distance, amounts)


class Tally:
    """Adds up each row's cells, term by term. The length counts once for each of its words.

    No two terms may add to one sum. The order of additions, and so the rounding, is then that of the columns.
    """

    def __init__(self, terms: Sequence[Term], n_sums: int) -> None:
        # Both of shape (terms, 2, columns).
        self._slots = np.array([(term.slots, term.hidden_slots) for term in terms], np.uint8)
        self._amounts = np.array([(term.amounts, term.hidden_amounts) for term in terms])
        self._n_sums = n_sums

    def __call__(self, X: Matrix) -> Array:
        """Of shape (rows, sums). X may lack the length's column."""
        width = self._slots.shape[2]
        if X.shape[1] > width:  # the compiled loop would read past its tables
            raise ValueError(f"The rows have {X.shape[1]} columns, and the scorer takes {width}.")
        sums = np.zeros((X.shape[0], self._n_sums))
        if MESSAGES.is_bulk:
            _add_terms(X.data, X.indices, X.indptr, self._slots, self._amounts, sums)
            return sums
        cells = X.indices + (X.data < 0) * width
        row_starts = row_of_each_cell(X) * self._n_sums
        sizes = np.abs(X.data, dtype=float)
        for slots, amounts in zip(self._slots, self._amounts, strict=True):
            added = np.bincount(row_starts + slots.take(cells), amounts.take(cells) * sizes, sums.size)
            sums += added.reshape(sums.shape)
        return sums


@compiled_in_bulk()
def _add_terms(data: Array, columns: Array, starts: Array, slots: Array, amounts: Array, sums: Array) -> None:
    for row in range(len(sums)):
        for cell in range(starts[row], starts[row + 1]):
            column = columns[cell]
            side = int(data[cell] < 0)
            size = abs(np.float64(data[cell]))
            for term in range(len(slots)):
                sums[row, slots[term, side, column]] += amounts[term, side, column] * size


class SumScorer(Scorer):
    """Hidden tokens may count against a row, and never for it."""

    @abstractmethod
    def tally(self) -> Tally:
        """How the cells add up."""

    @cached_property
    def _tally(self) -> Tally:
        return self.tally()

    def sums(self, X: Matrix) -> Array:
        """Of shape (rows, sums)."""
        return self._tally(X)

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
        scores = np.empty(X.shape[0])
        self._fill_scores(self.sums(X), scores)
        return scores
