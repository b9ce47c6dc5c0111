"""The edits that an attack chooses from: a short list of values for each feature, in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stockade.core.arrays import Array
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.core.threats.limits import changed as changed

GRID_POINTS = 5  # values tried across a numeric range where the best one may lie inside it


@dataclass(frozen=True, eq=False)
class Moves:
    """Move m sets `feature[m]` to `value[m]`. Moves are sorted by feature and then by value, with a blank last.

    A move stands for the values from `start` to `stop`. Under `max_change`, a row that can reach some of them but not
    `value` itself goes as near as it may.
    """

    feature: Array
    value: Array
    start: Array
    stop: Array
    limits: Limits
    categorical: Array

    @classmethod
    def listing(
        cls, values: Sequence[Array], limits: Limits, categorical: Array, starts: Sequence[Array] | None = None
    ) -> "Moves":
        """From candidate values per feature, which are rounded and clipped to the limits. Blanks are added.

        For a model that is constant on intervals, `starts` has the lowest value of each candidate's interval. Without
        it a move stands for everything between its neighbours, which can weaken a bound but never falsifies one.
        """
        feature = np.repeat(np.arange(len(values)), [len(options) for options in values])
        value = np.concatenate(values).astype(float)
        value = np.where(limits.integer[feature], value.round(), value)
        value = np.clip(value, limits.lower[feature], limits.upper[feature])
        start = value if starts is None else np.concatenate(starts).astype(float)
        blankable = np.flatnonzero(limits.blank)
        blanks = np.full(len(blankable), np.nan)
        feature = np.r_[feature, blankable]
        value = np.r_[value, blanks]
        start = np.r_[start, blanks]

        order = np.lexsort((start, value, feature))
        repeated = np.zeros(len(order), bool)
        repeated[1:] = (np.diff(feature[order]) == 0) & ~changed(value[order[1:]], value[order[:-1]])
        kept = order[~repeated & limits.movable[feature[order]]]
        spans = _spans(feature[kept], value[kept], None if starts is None else start[kept], limits)
        return cls(feature[kept], value[kept], *spans, limits, categorical)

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
    def stepped(self) -> Array:
        """Per move: whether `max_change` may cut it short."""
        return self.limits.stepped[self.feature] & ~np.isnan(self.value)

    @cached_property
    def complete(self) -> Array:
        """Per feature: whether the moves are all the values that it can take."""
        limits = self.limits
        count = np.bincount(self.feature[~np.isnan(self.value)], minlength=limits.n_features)
        span = limits.upper - limits.lower
        return ~limits.movable | (span == 0) | (limits.integer & (count == span + 1))

    def take(self, moves: Array) -> "Moves":
        parts = (self.feature, self.value, self.start, self.stop)
        feature, value, start, stop = (part[moves] for part in parts)
        return Moves(feature, value, start, stop, self.limits, self.categorical)

    def allowed(self, rows: Array) -> Array:
        """Which moves are edits that each row may make, shape (rows, moves)."""
        cells = rows[:, self.feature]
        allowed = self.limits.may_move(self.feature, cells, self.value)
        if self.stepped.any():
            cells = cells[:, self.stepped]
            low, high = self.limits.reach(cells, self.feature[self.stepped])
            within = (low <= high) & (self.start[self.stepped] <= high) & (self.stop[self.stepped] >= low)
            allowed[:, self.stepped] = within & (np.clip(self.value[self.stepped], low, high) != cells)
        return allowed

    def applied(self, rows: Array, chosen: Array) -> Array:
        """Copies of `rows`, with the moves in each line of `chosen` made."""
        cells = np.arange(len(rows))[:, None], self.feature[chosen]
        values = self.value[chosen]
        if self.stepped.any():
            nearest = self.limits.nearest(rows[cells], values, self.feature[chosen])
            values = np.where(self.stepped[chosen], nearest, values)
        edited = rows.copy()
        edited[cells] = values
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


def _spans(feature: Array, value: Array, start: Array | None, limits: Limits) -> tuple[Array, Array]:
    """The lowest and the highest value that each move stands for."""
    whole = limits.integer[feature]
    has_previous = np.diff(feature, prepend=-1) == 0
    has_next = (np.diff(feature, append=-1) == 0) & ~np.isnan(np.roll(value, -1))
    if start is None:
        previous = np.roll(value, 1)
        start = np.where(whole, previous + 1, np.nextafter(previous, np.inf))
        following = np.roll(value, -1)
    else:
        start = np.where(whole, np.ceil(start), start)
        following = np.roll(start, -1)
    stop = np.where(whole, following - 1, np.nextafter(following, -np.inf))
    start = np.where(has_previous, np.minimum(start, value), limits.lower[feature])
    stop = np.where(has_next, np.maximum(stop, value), limits.upper[feature])
    return start, stop
