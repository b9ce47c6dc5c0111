"""The referee: attacks propose, and only what passes here is ever reported."""

from collections.abc import Callable

import numpy as np

from stockade.auditing.attacks.moves import changed
from stockade.core.arrays import Array
from stockade.core.limits import Limits

SLACK = 1e-9  # for comparing sums of costs


class Ledger:
    """For a block of malicious rows: the cheapest confirmed evasion of each, and the cost proven necessary."""

    def __init__(self, rows: Array, detected: Array, limits: Limits, evades: Callable[[Array], Array]) -> None:
        """`evades` asks the real model."""
        self.rows, self.limits, self._evades = rows, limits, evades
        self.best = rows.copy()
        self.cost = np.where(detected, np.inf, 0.0)
        self.lower = np.where(detected, limits.cost[limits.rises | limits.falls].min(initial=np.inf), 0.0)
        self.attack = np.full(len(rows), "", object)

    @property
    def open(self) -> Array:
        """The rows whose hardness is not settled."""
        return np.flatnonzero(self.lower < self.cost - SLACK)

    def cost_of(self, which: Array, edited: Array) -> Array:
        return changed(self.rows[which], edited) @ self.limits.cost

    def offer(self, which: Array, edited: Array, attack: str) -> Array:
        """Keep the proposals that are cheaper, allowed and successful. Returns which were kept."""
        limits, before = self.limits, self.rows[which]
        row, feature = np.nonzero(changed(before, edited))
        old, new = before[row, feature], edited[row, feature]
        legal = (new >= limits.lower[feature]) & (new <= limits.upper[feature])
        legal &= ~limits.integer[feature] | (new == new.round())
        legal &= limits.may_move(feature, old, new)
        cost = np.bincount(row, np.where(legal, limits.cost[feature], np.inf), len(which))
        kept = cost < self.cost[which] - SLACK
        if kept.any():
            kept[kept] = self._evades(edited[kept])
        self.best[which[kept]], self.cost[which[kept]], self.attack[which[kept]] = (
            edited[kept],
            cost[kept],
            attack,
        )
        return kept

    def prove(self, which: Array, bound: Array | float) -> None:
        """Record that no evasion of these rows costs less than `bound`."""
        self.lower[which] = np.maximum(self.lower[which], bound)

    def step(self) -> float:
        """The least amount by which two different totals of costs can differ."""
        costs = np.unique(self.limits.cost)
        for unit in (costs[0], 1.0, 0.5, 0.25, 0.1, 0.01):
            if np.allclose(costs / unit, (costs / unit).round(), rtol=0, atol=SLACK):
                return float(unit)
        return 1e-4 * float(costs[0])
