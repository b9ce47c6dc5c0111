"""Comparing the audits of two versions of a model, row by row."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stockade.auditing.record import Audit
from stockade.core.arrays import Array

SIGNIFICANCE = 0.01  # for all the numbers of edits together
LEAST_LOSS = 0.02  # of the malicious rows; a smaller one is no regression, however sure


class Change(NamedTuple):
    """After this many edits: the rows that only the baseline catches, and those that only the new model does."""

    edits: float
    lost: int
    gained: int


@dataclass(frozen=True, eq=False)
class Baseline:
    """Two audits of the same rows, with both thresholds moved to the same false-positive rate."""

    old: Audit
    new: Audit
    lenient: Audit | None = None  # the new model at `lenient_rate`, if a loss had to be confirmed

    @property
    def difference(self) -> Array:
        """For each malicious row, the new hardness less the old, under the strongest attack on each model."""
        old = self.old.strongest.credited
        new = self.new.strongest.credited
        return np.subtract(new, old, out=np.zeros(len(old)), where=new != old)

    def change_after(self, edits: float) -> Change:
        old = self.old.strongest.credited > edits
        new = self.new.strongest.credited > edits
        return Change(edits, int((old & ~new).sum()), int((new & ~old).sum()))

    @property
    def regression(self) -> Change | None:
        """The greatest loss of detection, after any number of edits, that is both large and beyond chance."""
        if self.lenient and not Baseline(self.old, self.lenient).regression:
            return None
        costs = np.r_[0, self.old.strongest.credited, self.new.strongest.credited]
        budgets = np.unique(costs[costs <= self.new.budgets[-1] * max(1, self.new.least_cost)])
        changes = map(self.change_after, budgets[np.isfinite(budgets)].tolist())
        losses = [
            change
            for change in changes
            if change.lost - change.gained >= LEAST_LOSS * len(self.new.rows)
            and _sign_test(change.lost, change.gained) <= SIGNIFICANCE / len(budgets)
        ]
        return max(losses, key=lambda change: change.lost - change.gained, default=None)


def lenient_rate(rate: float, n_benign: int) -> float:
    """The rate plus its standard error. A few benign rows place each threshold, and a real loss outlasts their luck."""
    n_flagged = round(rate * n_benign)
    return (n_flagged + math.ceil(math.sqrt(n_flagged + 1))) / n_benign


def _sign_test(lost: int, gained: int) -> float:
    """The chance of losing at least this many rows, if each that changed was as likely to go either way."""
    from scipy.special import bdtr

    return float(bdtr(gained, lost + gained, 0.5))
