"""The edits that an attack chooses from: a short list of values for each feature, in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stockade.core.arrays import Array
from stockade.core.columns import Columns
from stockade.core.limits import Limits

GRID_POINTS = 5  # values tried across a numeric range where the best one may lie inside it


def changed(before: Array, after: Array) -> Array:
    """Which cells differ. A missing cell that stays missing does not."""
    return (before != after) & ((before == before) | (after == after))


@dataclass(frozen=True, eq=False)
class Moves:
    """Move m sets `feature[m]` to `value[m]`. Moves are sorted by feature and then by value."""

    feature: Array
    value: Array
    limits: Limits
    categorical: Array

    @classmethod
    def listing(cls, values: Sequence[Array], limits: Limits, categorical: Array) -> "Moves":
        """From candidate values per feature, which are rounded and clipped to the limits."""
        feature = np.repeat(np.arange(len(values)), [len(options) for options in values])
        value = np.concatenate(values).astype(float)
        value = np.where(limits.integer[feature], value.round(), value)
        value = np.clip(value, limits.lower[feature], limits.upper[feature])
        order = np.lexsort((value, feature))
        feature, value = feature[order], value[order]
        fresh = np.r_[True, (np.diff(feature) != 0) | (np.diff(value) != 0)]
        kept = fresh & (limits.rises | limits.falls)[feature]
        return cls(feature[kept], value[kept], limits, categorical)

    @classmethod
    def evenly(cls, columns: Columns, limits: Limits, points: int) -> "Moves":
        """Every category, and `points` values across each numeric range, ends included."""
        values = list(np.linspace(limits.lower, limits.upper, points, axis=1))
        for feature in np.flatnonzero(columns.categorical):
            values[feature] = np.arange(len(columns.levels[feature]))
        return cls.listing(values, limits, columns.categorical)

    def __len__(self) -> int:
        return len(self.feature)

    @cached_property
    def cost(self) -> Array:
        return self.limits.cost[self.feature]

    @cached_property
    def first(self) -> Array:
        """Feature f has moves `first[f]` up to `first[f + 1]`."""
        return np.searchsorted(self.feature, np.arange(self.limits.n_features + 1))

    @cached_property
    def complete(self) -> Array:
        """Per feature: whether the moves are all the values that it can take."""
        limits, count = self.limits, np.diff(self.first)
        span = limits.upper - limits.lower
        return (count == 0) | (span == 0) | (limits.integer & (count == span + 1))

    def take(self, moves: Array) -> "Moves":
        return Moves(self.feature[moves], self.value[moves], self.limits, self.categorical)

    def allowed(self, rows: Array) -> Array:
        """Which moves are edits that each row may make, shape (rows, moves)."""
        return self.limits.may_move(self.feature, rows[:, self.feature], self.value)

    def applied(self, rows: Array, chosen: Array) -> Array:
        """Copies of `rows`, with the moves in each line of `chosen` made."""
        edited = rows.copy()
        edited[np.arange(len(rows))[:, None], self.feature[chosen]] = self.value[chosen]
        return edited

    def best_per_feature(self, worth: Array) -> tuple[Array, Array]:
        """Each feature's greatest worth and the move that has it, shape (rows, features); -inf with no move."""
        best = np.full((len(worth), self.limits.n_features), -np.inf)
        move = np.zeros(best.shape, np.int64)
        count = np.diff(self.first)
        for turn in range(count.max()):
            features = np.flatnonzero(count > turn)
            options = self.first[features] + turn
            where = slice(None) if len(features) == len(count) else features
            offered = worth[:, options]
            move[:, where] = np.where(offered > best[:, where], options, move[:, where])
            best[:, where] = np.maximum(offered, best[:, where])
        return best, move
