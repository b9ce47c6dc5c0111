"""A score in which padding can earn only so much. Saved models depend on `dilution`, so it is part of the format."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array, Matrix
from stockade.core.bulk import compiled_in_bulk
from stockade.models.tokens.sums import SumScorer, Tally, Term

# The sum that a token's weight goes into. Weights of credit are negative.
CONTENT = 0  # evidence that length dilutes
PLAIN = 1  # evidence or credit at its face value
FORM = 2  # evidence under a cap
CREDIT = 3
SENDER_CREDIT = 4  # under a cap of its own, and then with the other credit
LENGTH = 5
N_SUMS = 6

LONGEST = 300  # past this length, more words dilute no further


class Caps(NamedTuple):
    """The most that each sum can do to a score."""

    credit: float
    sender_credit: float
    form: float

    def shares(self, sums: Array) -> Array:
        """For one row's sums, by role, the share of each that the caps let through."""
        sizes = np.abs(sums)
        shares = np.ones(len(sums))
        shares[FORM] = _share_under(self.form, sizes[FORM])
        shares[SENDER_CREDIT] = _share_under(self.sender_credit, sizes[SENDER_CREDIT])
        credit = sizes[CREDIT] + sizes[SENDER_CREDIT] * shares[SENDER_CREDIT]
        shares[[CREDIT, SENDER_CREDIT]] *= _share_under(self.credit, credit)
        return shares


def dilution(length: float) -> float:
    """What content is multiplied by in a message of this length."""
    return math.sqrt(150 / (min(length, LONGEST) + 50))


@compiled_in_bulk(dilution)
def _capped_scores(sums: Array, bias: float, caps: tuple[float, ...], scores: Array) -> None:
    credit_cap, sender_cap, form_cap = caps
    for row in range(len(scores)):
        credit = sums[row, CREDIT] + max(sums[row, SENDER_CREDIT], -sender_cap)
        evidence = sums[row, CONTENT] * dilution(sums[row, LENGTH]) + min(sums[row, FORM], form_cap)
        scores[row] = bias + evidence + sums[row, PLAIN] + max(credit, -credit_cap)


@dataclass(frozen=True, eq=False)
class CappedScorer(SumScorer):
    """The guard of formats 1 and 2. With only `PLAIN` weights it is any linear score, such as that of the signs.

    score = bias + content * dilution(length) + plain + capped form - capped (credit + capped sender credit)
    """

    weights: Array  # (tokens,)
    roles: Array  # the sum that each goes into
    bias: float
    caps: Caps

    @property
    def n_columns(self) -> int:
        return len(self.weights) + 1

    @property
    def slopes(self) -> Array:
        return self.weights

    @cached_property
    def _term(self) -> Term:
        weights = np.append(self.weights, np.float32(1))
        roles = np.append(self.roles, np.int8(LENGTH))
        return Term(roles, weights, roles, np.maximum(weights, 0))

    def tally(self) -> Tally:
        return Tally([self._term], N_SUMS)

    def _fill_scores(self, sums: Array, scores: Array) -> None:
        _capped_scores(sums, float(self.bias), tuple(map(float, self.caps)), scores)

    def effects(self, row: Matrix) -> Array:
        all_roles, shown, _, hidden = self._term
        roles = all_roles[row.indices]
        amounts = np.where(row.data < 0, hidden[row.indices], shown[row.indices]).astype(float)
        sums = self.sums(row)[0]
        factors = self.caps.shares(sums)
        factors[CONTENT] = dilution(sums[LENGTH])
        factors[LENGTH] = 0
        return amounts * factors[roles]

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, bias=self.bias - threshold)

    def store(self, archive: Archive) -> None:
        archive.metadata.update(cap=self.caps.credit, sender_cap=self.caps.sender_credit, form_cap=self.caps.form)
        archive.put(weights=self.weights[None], roles=self.roles, bias=np.array([self.bias]))

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        """Format 1 has one cap and no roles: all its evidence is content."""
        cap = archive.metadata["cap"]
        caps = Caps(*(float(archive.metadata.get(name, cap)) for name in ("cap", "sender_cap", "form_cap")))
        require(all(0 <= size < np.inf for size in caps), "cap")
        weights = archive.array("weights", "f", 1, n_columns - 1)[0]
        roles = np.where(weights < 0, CREDIT, CONTENT).astype(np.int8)
        if "roles" in archive:
            roles = archive.array("roles", "i", n_columns - 1)
        wrong_sign = np.where(roles >= CREDIT, weights > 0, (weights < 0) & (roles != PLAIN))
        require(not ((roles < 0) | (roles >= LENGTH) | wrong_sign).any(), "list of weights")
        return cls(weights, roles, float(archive.array("bias", "f", 1)[0]), caps)


def _share_under(cap: float, total: float) -> float:
    return cap / total if total > cap else 1.0
