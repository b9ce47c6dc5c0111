"""A score of a message's few heaviest tokens, so that a long text cannot add up to spam, and padding has a worst case.

    score = bias + content * dilution(length) + undiluted + plain + capped form - capped (credit + capped sender credit)

`content` and `undiluted` each add up only the heaviest weights of their role. A row is scored as it is shown, and again
as if its hidden tokens were shown too, and takes the higher score. Saved models depend on the constants below.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array, Matrix
from stockade.core.bulk import compiled_in_bulk
from stockade.core.sparse_rows import row_of_each_cell
from stockade.models.tokens.capped_scorer import CONTENT, CREDIT, FORM, LENGTH, PLAIN, SENDER_CREDIT, Caps
from stockade.models.tokens.sums import SumScorer, Tally, Term

UNDILUTED = 6  # one more role than `CappedScorer` has: evidence from outside the body's words
N_TOTALS = 7
N_READINGS = 2  # as shown, and with the hidden tokens

HEAVIEST_CONTENT = 20
HEAVIEST_UNDILUTED = 10
SHORTEST = 50  # fewer words than this count as this many
LONGEST = 3000


def dilution(length: float) -> float:
    """What content is multiplied by in a message of this many distinct words."""
    return math.sqrt(200 / (100 + min(max(length, SHORTEST), LONGEST)))


@compiled_in_bulk()
def _add_heaviest(
    cells: Array, amounts: Array, columns: Array, data: Array, rows: Array, roles: Array, counts: Array, totals: Array
) -> None:
    """Add the cells, heaviest first, to each reading whose total has room. `cells` has them lightest first."""
    for cell in cells[::-1]:
        if amounts[cell] <= 0:
            break
        row = rows[cell]
        role = roles[columns[cell]]
        room = HEAVIEST_CONTENT if role == CONTENT else HEAVIEST_UNDILUTED
        for slot in range(role + N_TOTALS * (data[cell] < 0), N_READINGS * N_TOTALS, N_TOTALS):
            if counts[row, slot] < room:
                counts[row, slot] += 1
                totals[row, slot] += amounts[cell]


@compiled_in_bulk(dilution)
def _heaviest_scores(sums: Array, bias: float, caps: tuple[float, ...], scores: Array) -> None:
    credit_cap, sender_cap, form_cap = caps
    for row in range(len(scores)):
        scores[row] = -np.inf
        for start in range(0, sums.shape[1], N_TOTALS):
            credit = sums[row, start + CREDIT] + max(sums[row, start + SENDER_CREDIT], -sender_cap)
            content = sums[row, start + CONTENT] * dilution(sums[row, start + LENGTH])
            evidence = content + sums[row, start + UNDILUTED] + min(sums[row, start + FORM], form_cap)
            scores[row] = max(scores[row], bias + evidence + sums[row, start + PLAIN] + max(credit, -credit_cap))


@dataclass(frozen=True, eq=False)
class HeaviestScorer(SumScorer):
    """Its sums are `N_TOTALS` totals, by role, for each reading. `score_of` also takes one reading's totals alone."""

    weights: Array  # (tokens,)
    roles: Array  # the total that each goes into
    bias: float
    caps: Caps

    @property
    def n_columns(self) -> int:
        return len(self.weights) + 1

    @property
    def slopes(self) -> Array:
        return self.weights

    @cached_property
    def _by_column(self) -> tuple[Array, Array, Array]:
        """With the length's column: the weights, the roles, and the weights of which only the heaviest count."""
        weights = np.append(self.weights, np.float32(1))
        roles = np.append(self.roles, np.int8(LENGTH))
        return weights, roles, weights * ((roles == CONTENT) | (roles == UNDILUTED))

    def tally(self) -> Tally:
        """Of the weights that all count. The second reading's totals have only what the hidden tokens add."""
        weights, roles, ranked = self._by_column
        is_word = (roles == CONTENT) | (roles == CREDIT)  # only words are ever both hidden and of these roles
        lengths = np.full_like(roles, N_TOTALS + LENGTH)
        hidden_words = Term(lengths, np.zeros_like(is_word), lengths, is_word)
        return Tally([Term.hidden_apart(roles, weights - ranked, N_TOTALS), hidden_words], N_READINGS * N_TOTALS)

    def sums(self, X: Matrix) -> Array:
        totals = self._tally(X)
        totals[:, N_TOTALS:] += totals[:, :N_TOTALS]
        _, roles, ranked = self._by_column
        amounts = ranked.take(X.indices)
        counts = np.zeros(totals.shape, np.int8)
        _add_heaviest(amounts.argsort(), amounts, X.indices, X.data, row_of_each_cell(X), roles, counts, totals)
        return totals

    def _fill_scores(self, sums: Array, scores: Array) -> None:
        _heaviest_scores(sums, float(self.bias), tuple(map(float, self.caps)), scores)

    def effects(self, row: Matrix) -> Array:
        readings = self.sums(row).reshape(N_READINGS, N_TOTALS)
        reading = int(self.score_of(readings).argmax())
        weights, all_roles, _ = self._by_column
        roles = all_roles[row.indices]
        amounts = weights[row.indices].astype(float) * ((row.data > 0) | bool(reading))
        for role, most in ((CONTENT, HEAVIEST_CONTENT), (UNDILUTED, HEAVIEST_UNDILUTED)):
            cells = np.flatnonzero(roles == role)
            amounts[cells[np.argsort(-amounts[cells], kind="stable")[most:]]] = 0
        factors = self.caps.shares(readings[reading])
        factors[CONTENT] = dilution(readings[reading, LENGTH])
        factors[LENGTH] = 0
        return amounts * factors[roles]

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, bias=self.bias - threshold)

    def store(self, archive: Archive) -> None:
        archive.metadata.update(bias=self.bias, caps=list(self.caps))
        archive.put(weights=self.weights, roles=self.roles)

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        caps = Caps(*map(float, archive.metadata["caps"]))
        bias = float(archive.metadata["bias"])
        require(all(0 <= cap < np.inf for cap in caps) and np.isfinite(bias), "cap or bias")
        weights = archive.array("weights", "f", n_columns - 1)
        roles = archive.array("roles", "i", n_columns - 1)
        is_credit = (roles == CREDIT) | (roles == SENDER_CREDIT)
        wrong_sign = np.where(is_credit, weights > 0, (weights < 0) & (roles != PLAIN))
        require(not ((roles < 0) | (roles >= N_TOTALS) | (roles == LENGTH) | wrong_sign).any(), "list of weights")
        return cls(weights, roles, bias, caps)
