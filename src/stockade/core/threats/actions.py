"""The attacker's actions: named groups of features, which may overlap, and features that change for free.

Solvers, bounds and attacks take `Limits`, in which each feature has one edit and every edit has a price. So they work
on a *relaxation*: the free features, and those that several groups share, form one more group at a small `token` cost.
Nothing there costs more than a token above its true price, so a bound less the token holds for the real attacker.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from stockade.core.arrays import Array
from stockade.core.threats.limits import Limits, common_unit

MOST_COVERS = 4096  # sets of groups that are tried for the cheapest way to make some changes


@dataclass(frozen=True, eq=False)
class Actions:
    """What an attacker really pays. A feature that is fixed or free belongs to no group."""

    names: tuple[str, ...]  # of the groups
    members: Array  # shape (groups, features)
    feature_costs: Array  # as the threat model states them; 0 for a free feature
    movable: Array

    @classmethod
    def of_limits(cls, limits: Limits) -> "Actions":
        """The actions that limits imply, where no threat model is at hand to name their groups."""
        grouped = np.flatnonzero(np.bincount(limits.group) > 1)
        names = tuple(f"group {number + 1}" for number in range(len(grouped)))
        return cls(names, limits.group == grouped[:, None], limits.cost, limits.movable)

    @cached_property
    def costs(self) -> Array:
        """Each group's cost, which is the highest among its features."""
        return (self.members * self.feature_costs).max(axis=1, initial=0)

    @property
    def free(self) -> Array:
        return self.movable & (self.feature_costs == 0)

    @property
    def alone(self) -> Array:
        """Marks the features that each take an edit of their own."""
        return self.movable & ~self.free & ~self.members.any(axis=0)

    @cached_property
    def shared(self) -> Array:
        """Marks the features that belong to several groups."""
        return self.members.sum(axis=0) > 1

    @property
    def overlapping(self) -> Array:
        """The numbers of the groups that share a feature."""
        return np.flatnonzero(self.members[:, self.shared].any(axis=1))

    @property
    def are_relaxed(self) -> bool:
        """Whether `Limits` can only approximate their prices."""
        return bool(self.free.any() or self.shared.any())

    @cached_property
    def _prices(self) -> Array:
        return np.r_[self.costs, self.feature_costs[self.alone]]

    @property
    def total_cost(self) -> float:
        """Of every edit. A fixed feature counts too, so that a row which cannot evade outranks all others."""
        return float(self._prices.sum() + self._fixed_costs.sum())

    @property
    def least_cost(self) -> float:
        """Of changing anything at all."""
        return 0.0 if self.free.any() else float(self._prices.min(initial=np.inf))

    @cached_property
    def _unit(self) -> float | None:
        return common_unit(np.r_[self._prices, self._fixed_costs])

    @property
    def _fixed_costs(self) -> Array:
        """They are never paid, but stand in `Limits.cost` all the same."""
        return np.where(self.feature_costs[~self.movable] > 0, self.feature_costs[~self.movable], 1.0)

    @property
    def token(self) -> float:
        """Half of a unit that every price is a multiple of, so that rounding takes it out of a bound again."""
        return self._unit / 2 if self._unit else float(self._prices.min(initial=1)) / 16

    def without_token(self, bounds: Array) -> Array:
        """Turn bounds that were proven on a relaxation into bounds on the true cost."""
        bounds = np.maximum(bounds - self.token, 0)
        return self._unit * np.ceil(bounds / self._unit - 1e-6) + 0.0 if self._unit else bounds

    def priced(self, limits: Limits, paid: tuple[int, ...] | None = None) -> Limits:
        """The limits with the groups and costs of the relaxation.

        With `paid`, the attacker has bought just these of the overlapping groups, and cannot use the others.
        """
        loose = self.free | self.shared
        usable = self.movable
        if paid is not None:
            loose = self.free | self.members[list(paid)].any(axis=0)
            usable = usable & (loose | ~self.members[self.overlapping].any(axis=0))
        leader = np.arange(len(loose))
        cost = np.where(self.feature_costs > 0, self.feature_costs, 1.0)
        for marked, price in [*zip(self.members & usable & ~loose, self.costs, strict=True), (loose, self.token)]:
            leader[marked] = marked.argmax()
            cost[marked] = price
        return limits._replace(
            group=np.unique(leader, return_inverse=True)[1],
            cost=cost,
            rises=limits.rises & usable,
            falls=limits.falls & usable,
            blank=limits.blank & usable,
        )

    def as_stated(self, limits: Limits) -> Limits:
        """For reports: the limits with the least that it truly costs to change each feature, and no groups."""
        by_group = np.where(self.members, self.costs[:, None], np.inf).min(axis=0, initial=np.inf)
        cost = np.where(np.isfinite(by_group), by_group, self.feature_costs)
        return limits._replace(cost=cost, group=np.arange(len(cost)))

    def cheapest_first(self, groups: Array) -> Iterator[tuple[float, tuple[int, ...]]]:
        """Every set of these groups with its cost, from the empty one up."""
        ranked = groups[np.argsort(self.costs[groups], kind="stable")]
        waiting: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
        while waiting:
            cost, ranks = heapq.heappop(waiting)
            yield cost, tuple(ranked[list(ranks)].tolist())
            following = ranks[-1] + 1 if ranks else 0
            if following < len(ranked):
                for successor in {(*ranks, following), (*ranks[:-1], following)}:
                    heapq.heappush(waiting, (float(self.costs[ranked[list(successor)]].sum()), successor))

    def groups_used(self, made: Array) -> Array:
        """The cheapest groups that make each row's changes. `made` is (rows, features), the result (rows, groups)."""
        used = (made & ~self.shared) @ self.members.T
        uncovered = made & self.shared & ~(used @ self.members)
        covers: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(uncovered.any(axis=1)):
            key = uncovered[row].tobytes()
            if key not in covers:
                covers[key] = self._cover(uncovered[row])
            used[row, covers[key]] = True
        return used

    def _cover(self, needed: Array) -> list[int]:
        reach = self.members[:, needed]
        helpful = np.flatnonzero(reach.any(axis=1))
        for _, groups in islice(self.cheapest_first(helpful), MOST_COVERS):
            if reach[list(groups)].any(axis=0).all():
                return list(groups)
        return np.where(reach, self.costs[:, None], np.inf).argmin(axis=0).tolist()

    def cost_of(self, made: Array) -> Array:
        """What each row pays for changing the features marked in `made`, shape (rows, features)."""
        return self.groups_used(made) @ self.costs + (made & self.alone) @ self.feature_costs

    def summary(self) -> list[str]:
        parts = []
        if count := len(self.names):
            parts.append(f"{self.members.any(axis=0).sum():,} move together in {count} group{'s' if count > 1 else ''}")
        if self.shared.any():
            parts.append(f"{self.shared.sum():,} in more than one")
        if self.free.any():
            parts.append(f"{self.free.sum():,} change for free")
        return parts
