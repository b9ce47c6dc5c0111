"""A linear score of tokens, plus the balance of their log odds.

    score = grouped score + (against - credit) / (against + credit)

`against` adds up the positive log odds, and `credit` the sizes of the negative ones and `DOUBT`. So the balance is -1
without evidence and stays under 1 however long the text is, and a token that was seen only once has its say.
Saved models depend on `DOUBT`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stockade.core.archive import Archive
from stockade.core.arrays import Array, Matrix
from stockade.core.bulk import compiled_in_bulk
from stockade.models.tokens.grouped_scorer import GroupedScorer
from stockade.models.tokens.sums import SumScorer, Tally, Term

DOUBT = 40.0
LEAST_BALANCE = -1.0
TYPICAL_ODDS = 250.0  # Σ |odds| in a message

# The sums, each of which is followed by the same for hidden tokens.
_AGAINST = 0
_FOR = 2
_N_SUMS = 4


@compiled_in_bulk()
def _add_balances(sums: Array, scores: Array) -> None:
    """As shown or with the hidden tokens, whichever is higher."""
    first = sums.shape[1] - _N_SUMS
    for row in range(len(scores)):
        against = sums[row, first + _AGAINST]
        credit = sums[row, first + _FOR] + DOUBT
        as_shown = (against - credit) / (against + credit)
        against += sums[row, first + _AGAINST + 1]
        credit += sums[row, first + _FOR + 1]
        with_hidden = (against - credit) / (against + credit)
        scores[row] += max(as_shown, with_hidden)


@dataclass(frozen=True, eq=False)
class BalanceScorer(SumScorer):
    """Its sums are those of `grouped`, and then the balance's."""

    grouped: GroupedScorer
    odds: Array  # per column, the length's included

    @property
    def n_columns(self) -> int:
        return self.grouped.n_columns

    @cached_property
    def slopes(self) -> Array:
        return self.grouped.slopes + self.odds[:-1] / TYPICAL_ODDS

    @cached_property
    def _by_column(self) -> tuple[Array, Array]:
        """Each column's amount, and the sum that it goes into."""
        return np.abs(self.odds), (self.odds < 0) * np.int8(_FOR)

    def tally(self) -> Tally:
        amounts, slots = self._by_column
        balance = Term.hidden_apart(slots + self.grouped.n_sums, amounts, 1)
        return Tally([*self.grouped.terms(), balance], self.grouped.n_sums + _N_SUMS)

    def _fill_scores(self, sums: Array, scores: Array) -> None:
        self.grouped._fill_scores(sums, scores)
        _add_balances(sums, scores)

    def effects(self, row: Matrix) -> Array:
        odds = self.odds[row.indices]
        odds = np.where(row.data < 0, np.maximum(odds, 0), odds)
        return self.grouped.effects(row) + odds / (np.abs(odds).sum() + DOUBT)

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, grouped=self.grouped.with_threshold(threshold))

    def store(self, archive: Archive) -> None:
        self.grouped.store(archive.section("grouped"))
        archive.put(odds=self.odds)

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        grouped = GroupedScorer.restore(archive.section("grouped"), n_columns)
        return cls(grouped, archive.array("odds", "f", n_columns))
