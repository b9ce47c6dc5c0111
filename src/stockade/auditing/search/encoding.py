"""How edits in the user's columns reach the model's columns, when each of those depends on one feature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from stockade.auditing.search.moves import Moves
from stockade.core.arrays import Array


def side_by_side(feature: Array, values: Array, filler: Array) -> tuple[Array, Array]:
    """Rows in which every feature runs through its own values at once, and the row of each value."""
    line = np.arange(len(feature)) - np.searchsorted(feature, feature)
    rows = np.tile(filler, (line.max(initial=0) + 1, 1))
    rows[line, feature] = values
    return rows, line


@dataclass(frozen=True, eq=False)
class Encoding:
    """`monotone` promises that each numeric feature feeds at most one column, in order."""

    apply: Callable[[Array], Array]
    owner: Array  # the feature of each model column; -1 for one that never changes
    sample: Array  # a row that `apply` accepts
    monotone: bool

    @classmethod
    def identity(cls, n_features: int) -> "Encoding":
        return cls(lambda rows: rows, np.arange(n_features), np.zeros(n_features), True)

    @classmethod
    def probed(cls, apply: Callable[[Array], Array], grid: Array, numeric: Array, monotone: bool) -> "Encoding | None":
        """Find each column's feature by trying the rows of `grid`. None if some column mixes features."""
        encoded = apply(grid)
        count = grid.shape[1]
        owner = np.zeros(encoded.shape[1], np.int64)
        # One trial for each bit of the feature's number: a column moves when its own feature does.
        for bit in range(count.bit_length()):
            trial = apply(np.where((np.arange(count) + 1) >> bit & 1, grid, grid[0]))
            owner |= (~np.isclose(trial, encoded[0], rtol=1e-12, atol=0, equal_nan=True)).any(axis=0) << bit
        owner -= 1
        if owner.max() >= count:
            return None
        lines = np.random.default_rng(0).integers(len(grid), size=(32, count))
        expected = np.take_along_axis(encoded, lines[:, owner], axis=0)
        if not np.allclose(apply(np.take_along_axis(grid, lines, axis=0)), expected, atol=0, equal_nan=True):
            return None
        single = np.bincount(owner[owner >= 0], minlength=count)[numeric].max(initial=0) <= 1
        return cls(apply, owner, grid[0], bool(monotone and single))

    @cached_property
    def membership(self) -> Any:
        """Sparse, shape (features, columns)."""
        owned = np.flatnonzero(self.owner >= 0)
        shape = len(self.sample), len(self.owner)
        return sparse.csr_array((np.ones(len(owned)), (self.owner[owned], owned)), shape=shape)

    def per_feature(self, per_column: Array) -> Array:
        """Sum each feature's columns."""
        one_each = np.array_equal(self.owner, np.arange(len(self.sample)))
        return per_column if one_each else per_column @ self.membership.T

    def settings(self, moves: Moves) -> Any:
        """What each move puts in its feature's columns. Sparse, shape (moves, columns), zeros stored."""
        rows, line = side_by_side(moves.feature, moves.value, self.sample)
        settings = self.membership[moves.feature]
        settings.data = self.apply(rows)[np.repeat(line, np.diff(settings.indptr)), settings.indices].astype(float)
        return settings
