"""Training rows in the form that every model works on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stockade.core.arrays import Array, Matrix, is_sparse, row_blocks, rows_of, scale_columns
from stockade.core.errors import StockadeError
from stockade.core.hashing import hash_rows
from stockade.core.splits import deal, shuffled
from stockade.core.threats.limits import Limits
from stockade.models.scorer import Scorer

MIN_ROWS_PER_CLASS = 3  # scikit-learn's checks fit on this few


@dataclass(frozen=True, eq=False)
class DistinctRows:
    """A table's distinct rows with their weights, in an order set by their contents. Arrays have shape (rows,).

    Merging copies makes fits cheaper and keeps equal rows in one fold. The cells stay in the caller's table.
    """

    table: Matrix
    first_row: Array  # where each row first stands in the table
    signs: Array  # 1 for malicious, -1 for benign
    weights: Array
    fingerprints: Array
    groups: Array | None = None  # equal for rows that stay in one fold

    @classmethod
    def of(cls, table: Matrix, malicious: Array, weights: Array, groups: Array | None = None) -> tuple[Self, Array]:
        """The distinct rows, and the place among them of each of the table's. One without weight gets any place."""
        kept = np.flatnonzero(weights > 0)
        fingerprints = hash_rows(table)
        _, first, group = np.unique(fingerprints[kept] + malicious[kept], return_index=True, return_inverse=True)
        rows = kept[first]
        places = np.zeros(len(weights), np.int64)
        places[kept] = group
        signs = np.where(malicious[rows], 1.0, -1.0)
        totals = np.bincount(group, weights[kept])
        return cls(table, rows, signs, totals, fingerprints[rows], rows_of(groups, rows)), places

    @property
    def malicious(self) -> Array:
        return self.signs > 0

    @property
    def width(self) -> int:
        return self.table.shape[1]

    def cells(self, rows: Array | slice = slice(None)) -> Matrix:
        """A copy of some rows' cells, of shape (rows, width)."""
        return self.table[self.first_row[rows]]

    def blocks(self) -> Iterator[Matrix]:
        """Every row's cells, in runs that take little memory."""
        per_row = 1 + self.table.nnz // self.table.shape[0] if is_sparse(self.table) else self.width
        return map(self.cells, row_blocks(len(self), per_row))

    def outline(self) -> Matrix:
        """A few rows in which each column keeps its range, and any blank or value other than 0 and 1."""
        if is_sparse(self.table):
            return self.cells()
        lines = []
        for block in self.blocks():
            is_other = (block != 0) & (block != 1) & ~np.isnan(block)
            other = block[is_other.argmax(axis=0), np.arange(self.width)]
            lines += [np.fmin.reduce(block), np.fmax.reduce(block), other, block.min(axis=0)]  # NaN if any cell is
        return np.array(lines, np.float64)

    def scores(self, scorer: Scorer) -> Array:
        return np.concatenate([np.empty(0), *map(scorer.scores, self.blocks())])

    @property
    def fold_keys(self) -> Array:
        return self.fingerprints if self.groups is None else self.groups

    def __len__(self) -> int:
        return len(self.signs)

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            first_row=self.first_row[rows],
            signs=self.signs[rows],
            weights=self.weights[rows],
            fingerprints=self.fingerprints[rows],
            groups=rows_of(self.groups, rows),
        )

    def count(self, sign: int) -> int:
        """How many rows of a class there were before merging."""
        return max(int((self.signs == sign).sum()), round(self.weights[self.signs == sign].sum()))

    def sample(self, size: int, seed: int) -> Self:
        """At most `size` rows, as `sample_weights` draws them."""
        if len(self) <= size:
            return self
        rows, weights = self.sample_weights(size, seed)
        return replace(self.take(rows), weights=weights)

    def sample_weights(self, size: int, seed: int) -> tuple[Array, Array]:
        """The positions of at most `size` rows, and weights that restore the balance: a rare class keeps extra."""
        if len(self) <= size:
            return np.arange(len(self)), self.weights
        order = shuffled(self.fingerprints, seed + 1)
        rare, common = sorted((order[self.signs[order] == sign] for sign in (1, -1)), key=len)
        n_rare = min(len(rare), max(size // 5, size * len(rare) // len(self)))
        rows = np.concatenate([rare[:n_rare], common[: size - n_rare]])
        boost = np.repeat([len(rare) / n_rare, len(common) / (size - n_rare)], [n_rare, size - n_rare])
        return rows, self.weights[rows] * boost * size / len(self)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet(DistinctRows):
    """Distinct rows with their own copy of the cells, which a model may scale. It does not keep the caller's table."""

    X: Matrix

    @classmethod
    def merged(cls, X: Matrix, malicious: Array, weights: Array, groups: Array | None = None) -> Self:
        rows = DistinctRows.of(X, malicious, weights, groups)[0]
        return cls(**vars(rows) | {"table": X[:0].copy(), "X": rows.cells()})

    def cells(self, rows: Array | slice = slice(None)) -> Matrix:
        return self.X[rows]

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), X=self.X[rows])

    def weighted(self, shares: Array) -> Self:
        """The rows with a share above zero, at that share of their weight."""
        return replace(self, weights=self.weights * shares).take(np.flatnonzero(shares))

    def held_out_shares(self, n_folds: int, seed: int) -> Array:
        """For each stratified fold, the share of each row's weight that it validates on: 0 or 1 as a rule.

        A class with too few distinct rows to go round has its copies spread over all folds instead.
        """
        shares = (deal(self.fold_keys, self.signs > 0, seed) % n_folds == np.arange(n_folds)[:, None]) * 1.0
        for sign, name in ((1, "malicious"), (-1, "benign")):
            members = self.signs == sign
            count = self.count(sign)
            if count < MIN_ROWS_PER_CLASS:
                raise StockadeError(f"Too few {name} training rows for the folds: {count}; add more {name} rows.")
            if not shares[:, members].any(axis=1).all():
                if self.groups is not None:
                    return self._shares_of_few_groups(n_folds, seed)
                shares[:, members] = 1 / n_folds
        return shares

    def _shares_of_few_groups(self, n_folds: int, seed: int) -> Array:
        """As many folds as the groups allow, repeated; or folds of rows, if even two would each lack a class."""
        place = deal(self.fold_keys, self.signs > 0, seed)
        for count in range(n_folds - 1, 1, -1):
            shares = place % count == (np.arange(n_folds) % count)[:, None]
            if all(shares[:, self.signs == sign].any(axis=1).all() for sign in (1, -1)):
                return shares / shares.sum(axis=0)
        return replace(self, groups=None).held_out_shares(n_folds, seed)


@dataclass(frozen=True, eq=False)
class Task:
    """Everything that a model is fitted from. Rows and limits are already multiplied by `scale`."""

    rows: TrainingSet
    limits: Limits
    scale: Array
    seed: int

    @classmethod
    def scaled(cls, rows: TrainingSet, limits: Limits, scale: Array, seed: int) -> "Task":
        return cls(replace(rows, X=scale_columns(rows.X, scale)), limits.scaled(scale), scale, seed)
