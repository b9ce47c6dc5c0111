"""The referee: attacks propose, and only what passes here is ever reported."""

from collections.abc import Callable

import numpy as np

from stockade.core.arrays import Array
from stockade.core.threats.actions import Actions
from stockade.core.threats.limits import Limits, changed, common_unit, marked_cells

SLACK = 1e-9  # for comparing sums of costs


class Ledger:
    """For a block of malicious rows: the cheapest confirmed evasion of each, and the cost proven necessary."""

    def __init__(
        self,
        rows: Array,
        detected: Array,
        limits: Limits,
        evades: Callable[[Array], Array],
        actions: Actions | None = None,
    ) -> None:
        """`evades` asks the real model. With `actions`, edits have their prices, and not those of the limits."""
        self.rows = rows
        self.limits = limits
        self.evades = evades
        self.best = rows.copy()
        self.cost = np.where(detected, np.inf, 0.0)
        self._prices = actions or limits
        self.least = self._prices.least_cost  # a detected row needs one edit
        self.lower = np.where(detected, self.least, 0.0)
        self.attack = np.full(len(rows), "", object)

    @property
    def open(self) -> Array:
        """The rows whose hardness is not settled."""
        return np.flatnonzero(self.lower < self.cost - SLACK)

    @property
    def refuted(self) -> Array:
        """The rows with a confirmed evasion below their bound. There is none unless a proof is wrong."""
        return np.flatnonzero(self.cost < self.lower - 1e-6)

    def cost_of(self, which: Array, edited: Array) -> Array:
        return self._prices.cost_of(changed(self.rows[which], edited))

    def offer(self, which: Array, edited: Array, attack: str) -> Array:
        """Keep the proposals that are cheaper, allowed and successful. Returns which were kept."""
        before = self.rows[which]
        made = changed(before, edited)
        row, feature = marked_cells(made)
        illegal = ~self.limits.permits(feature, before[row, feature], edited[row, feature])
        cost = self._prices.cost_of(made)
        cost[row[illegal]] = np.inf
        kept = cost < self.cost[which] - SLACK
        if kept.any():
            kept[kept] = self.evades(edited[kept])
        self.best[which[kept]] = edited[kept]
        self.cost[which[kept]] = cost[kept]
        self.attack[which[kept]] = attack
        return kept

    def prove(self, which: Array, bound: Array | float) -> None:
        """Record that no evasion of these rows costs less than `bound`."""
        self.lower[which] = np.maximum(self.lower[which], bound)

    def take_evasions(self, other: "Ledger", which: Array | None = None) -> None:
        """Be offered the evasions in a ledger of the same rows, or of `which`, under the names of their attacks."""
        for attack in sorted(set(other.attack) - {""}):
            found = np.flatnonzero(other.attack == attack)
            self.offer(found if which is None else which[found], other.best[found], attack)

    def step(self) -> float:
        """The least amount by which two different totals of costs can differ."""
        return common_unit(self.limits.cost) or 1e-4 * float(self.limits.cost.min())


def rounded_up(bounds: Array, limits: Limits) -> Array:
    """Bounds that were proven without groups, raised to the next total that whole edits can have."""
    unit = common_unit(limits.cost)
    return bounds if unit is None else unit * np.ceil(bounds / unit - 1e-6) + 0.0
