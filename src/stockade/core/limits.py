"""A threat model resolved into arrays, for one set of columns."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array


class Limits(NamedTuple):
    """Feature f owns columns `first[f]` up to `first[f + 1]`; several columns mean one-hot categories."""

    first: Array
    lower: Array  # per column
    upper: Array
    integer: Array
    rises: Array  # per feature
    falls: Array
    cost: Array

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

    def may_move(self, feature: Array | slice, before: Array, after: Array) -> Array:
        """Whether a change goes in a direction that is allowed. A missing cell may take any value."""
        rises, falls = self.rises[feature], self.falls[feature]
        if rises.all() and falls.all():
            return before != after
        return (before != after) & (rises | ~(after > before)) & (falls | ~(after < before)) & (rises | falls)

    def scaled(self, scale: Array) -> "Limits":
        return self._replace(lower=self.lower * scale, upper=self.upper * scale)

    @property
    def freedom(self) -> Array:
        """What each feature may do, in words."""
        return np.array(["fixed", "may only rise", "may only fall", "may change either way"])[
            self.rises + 2 * self.falls
        ]

    def summary(self) -> str:
        parts = ", ".join(f"{count:,} {words}" for words, count in Counter(self.freedom.tolist()).most_common())
        low, high = self.cost.min(), self.cost.max()
        cost = "" if low == high == 1 else f"; an edit costs {low:g}" + f" to {high:g}" * int(high > low)
        return f"of {self.n_features:,} features, {parts}{cost}"
