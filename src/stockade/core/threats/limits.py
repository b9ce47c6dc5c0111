"""A threat model resolved into arrays, for one set of columns."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array

ALL = slice(None)


def changed(before: Array, after: Array) -> Array:
    """Which cells differ. A blank that stays blank does not."""
    return (before != after) & ((before == before) | (after == after))


def common_unit(costs: Array) -> float | None:
    """A round number of which every cost is a multiple, if there is one."""
    costs = np.unique(costs) if len(costs) else np.ones(1)
    for unit in (costs[0], 1.0, 0.5, 0.25, 0.1, 0.01):
        if np.allclose(costs / unit, (costs / unit).round(), rtol=0, atol=1e-9):
            return float(unit)
    return None


def marked_cells(mask: Array) -> tuple[Array, Array]:
    """The row and the column of each True, as `np.nonzero` gives them, and many times faster."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


class Limits(NamedTuple):
    """What one edit may do to each feature. It is a plain tuple of arrays, so that compiled code can take it.

    Feature f owns columns `first[f]` up to `first[f + 1]`; several columns mean one-hot categories. Methods that take
    cells work in the user's units, where each feature has one column and a blank is NaN.
    """

    first: Array
    lower: Array  # per column
    upper: Array
    integer: Array
    rises: Array  # this and the rest are per feature
    falls: Array
    cost: Array  # of the edit that changes it, so the same throughout a group
    blank: Array  # whether a cell may be blanked, whatever its direction
    fills: Array  # whether a blank may be filled, with any value in range
    max_change: Array  # the longest step; inf for no limit
    max_ratio: Array  # the same, as a share of the cell's size
    group: Array  # the number of the edit that changes it, counted from 0 in order of first appearance
    stated: Array  # whether the threat model gave its range

    @property
    def n_features(self) -> int:
        return len(self.cost)

    @property
    def owner(self) -> Array:
        """The feature of each column."""
        return np.repeat(np.arange(self.n_features), np.diff(self.first))

    def columns_of(self, features: Array) -> Array:
        widths = np.diff(self.first)[features]
        return np.repeat(self.first[features] - (np.cumsum(widths) - widths), widths) + np.arange(widths.sum())

    @property
    def movable(self) -> Array:
        return self.rises | self.falls

    @property
    def least_cost(self) -> float:
        """Of one edit."""
        return float(self.cost[self.movable].min(initial=np.inf))

    @property
    def stepped(self) -> Array:
        """The features whose reach depends on where they start, because their step is limited."""
        return self._is_stepped(ALL)

    @property
    def restricted(self) -> Array:
        """The features under a one-way rule or `max_change`, which a blank could undo."""
        return self.movable & (self.stepped | (self.rises != self.falls))

    def _is_stepped(self, feature: Array | slice) -> Array:
        return np.isfinite(self.max_change[feature]) | np.isfinite(self.max_ratio[feature])

    def longest_step(self, cells: Array, feature: Array | slice = ALL) -> Array:
        """How far `max_change` lets each cell move; inf where it sets no limit, and for a blank."""
        ratio = self.max_ratio[feature]
        limited = np.isfinite(ratio)
        relative = np.where(limited, np.where(limited, ratio, 0) * np.abs(cells), np.inf)
        return np.where(np.isnan(cells), np.inf, np.minimum(self.max_change[feature], relative))

    @np.errstate(invalid="ignore")  # an infinite cell with no limit to its step gives NaN, as a blank does
    def reach(self, cells: Array, feature: Array | slice = ALL) -> tuple[Array, Array]:
        """The lowest and the highest number that an edit can put in each cell. If low > high, there is none."""
        step = self.longest_step(cells, feature) if self.stepped.any() else np.inf
        # fmax and fmin pass over NaN, so a blank gets the whole range.
        low = np.fmax(self.lower[feature], cells - np.where(self.falls[feature], step, 0))
        high = np.fmin(self.upper[feature], cells + np.where(self.rises[feature], step, 0))
        whole = self.integer[feature]
        low = np.where(whole, np.ceil(low - 1e-9) + 0.0, low)
        high = np.where(whole, np.floor(high + 1e-9), high)
        stuck = ~self.movable[feature] | (np.isnan(cells) & ~self.fills[feature])
        return np.where(stuck, np.inf, low), np.where(stuck, -np.inf, high)

    def may_move(self, feature: Array | slice, before: Array, after: Array) -> Array:
        """Whether going to a value in range, or to a blank, is an edit that is allowed."""
        rises = self.rises[feature]
        falls = self.falls[feature]
        allowed = before != after
        if self._is_stepped(feature).any():
            low, high = self.reach(before, feature)
            allowed &= ~(after < low) & ~(after > high)
        elif not (rises.all() and falls.all()):
            allowed &= (rises | ~(after > before)) & (falls | ~(after < before)) & (rises | falls)
        if not self.fills.all():
            allowed &= self.fills[feature] | ~np.isnan(before)
        blanked = np.isnan(after)
        if blanked.any():
            allowed &= ~blanked | (self.blank[feature] & ~np.isnan(before))
        return allowed

    def permits(self, feature: Array | slice, before: Array, after: Array) -> Array:
        """Whether each change obeys every rule."""
        outside = (after < self.lower[feature]) | (after > self.upper[feature])
        fractional = self.integer[feature] & changed(after, after.round())
        return self.may_move(feature, before, after) & ~outside & ~fractional

    def nearest(self, before: Array, wanted: Array, feature: Array | slice = ALL) -> Array:
        """The allowed value that is closest to each wanted one; the cell as it is, if there is none."""
        low, high = self.reach(before, feature)
        numbers = np.clip(np.where(self.integer[feature], wanted.round(), wanted), low, high)
        possible = np.where(np.isnan(wanted), self.blank[feature], low <= high)
        return np.where(possible & changed(before, wanted), numbers, before)

    def around(self, row: Array) -> "Limits":
        """The limits of this one row, with `max_change` turned into narrower ranges."""
        low, high = self.reach(row)
        narrowed = self.stepped & (low <= high)
        unlimited = np.full(self.n_features, np.inf)
        return self._replace(
            lower=np.where(narrowed, low, self.lower),
            upper=np.where(narrowed, high, self.upper),
            max_change=np.where(narrowed, unlimited, self.max_change),
            max_ratio=np.where(narrowed, unlimited, self.max_ratio),
        )

    def scaled(self, scale: Array) -> "Limits":
        """For columns that are multiplied by `scale`."""
        max_change = self.max_change * scale[self.first[:-1]]
        return self._replace(lower=self.lower * scale, upper=self.upper * scale, max_change=max_change)

    @property
    def grouped(self) -> bool:
        """Whether some edit moves several features."""
        return bool(self.group[-1] < self.n_features - 1)

    @property
    def edit_costs(self) -> Array:
        """The cost of each group, where a feature on its own is a group of one."""
        return self.cost[np.unique(self.group, return_index=True)[1]] if self.grouped else self.cost

    def per_edit(self, gains: Array) -> tuple[Array, Array]:
        """`gains` of shape (rows, features) summed over each group, and the groups' costs."""
        if not self.grouped:
            return gains, self.cost
        order = np.argsort(self.group, kind="stable")
        starts = np.flatnonzero(np.diff(self.group[order], prepend=-1))
        return np.add.reduceat(gains[:, order], starts, axis=1), self.cost[order[starts]]

    def cost_of(self, made: Array) -> Array:
        """What each row pays for changing the features marked in `made`, shape (rows, features)."""
        if not self.grouped:  # from the changed cells alone, which in mail are a few among 100,000
            row, feature = marked_cells(made)
            return np.bincount(row, self.cost[feature], len(made)).astype(float)
        counts, costs = self.per_edit(made.astype(np.int32))
        return (counts > 0) @ costs

    def ungrouped(self) -> "Limits":
        """Limits in which a group's features share its cost. Nothing is dearer there, so their bounds hold here."""
        if not self.grouped:
            return self
        sizes = np.maximum(np.bincount(self.group, self.movable), 1)
        return self._replace(cost=self.cost / sizes[self.group], group=np.arange(self.n_features))

    @property
    def freedom(self) -> Array:
        """What each feature may do, in words."""
        words = np.array(["fixed", "may only rise", "may only fall", "may change either way"])
        return words[self.rises + 2 * self.falls]

    def summary(self, on_groups: Sequence[str] = ()) -> str:
        """The rules in a line. `on_groups` has what `Actions.summary` says."""
        counts = Counter(self.freedom.tolist()).most_common()
        parts = [f"of {self.n_features:,} features, " + ", ".join(f"{count:,} {words}" for words, count in counts)]
        if self.blank.any():
            parts.append(f"{self.blank.sum():,} may be blanked")
        if limited := (self.stepped & self.movable).sum():
            parts.append(f"{limited:,} may move only so far")
        parts += on_groups
        if np.ptp(self.cost) > 0:
            parts.append(f"an edit costs {self.cost.min():g} to {self.cost.max():g}")
        elif self.cost[0] != 1:
            parts.append(f"an edit costs {self.cost[0]:g}")
        return "; ".join(parts)
