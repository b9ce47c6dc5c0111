"""Sorting training rows into bins of about equal mass."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.models.experts.bins import UNIT, Bins
from stockade.models.experts.scorer import Experts

MAX_CATEGORIES = 128  # of one column get a bin of their own; the rarer ones share those between


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """The distinct numbers of every column, in order, and how many rows have each."""

    column: Array
    value: Array
    count: Array
    n_rows: int
    width: int
    n_entries: int  # cells that are not zero

    @classmethod
    def of(cls, X: Matrix) -> Self:
        entries = _nonzero_cells(X)
        n_rows, width = X.shape
        n_zeros = n_rows - np.bincount(entries.indices, minlength=width)
        known = ~np.isnan(entries.data)
        # One more entry for each column stands for all of its zeros.
        has_zeros = np.flatnonzero(n_zeros)
        column = np.r_[entries.indices[known], has_zeros]
        count = np.r_[np.ones(known.sum()), n_zeros[has_zeros]]
        numbers, rank = np.unique(np.r_[entries.data[known], np.zeros(len(has_zeros))], return_inverse=True)
        stride = max(len(numbers), 1)
        pairs, place = np.unique(column * stride + rank, return_inverse=True)
        return cls(pairs // stride, numbers[pairs % stride], np.bincount(place, count), n_rows, width, entries.nnz)

    @property
    def n_distinct(self) -> Array:
        return np.bincount(self.column, minlength=self.width)

    def most_varied(self, most: int | None) -> Array:
        """Marks the columns that vary, or the `most` in which the fewest rows have the commonest value."""
        commonest = np.zeros(self.width)
        np.maximum.at(commonest, self.column, self.count)
        kept = np.zeros(self.width, bool)
        kept[np.argsort(commonest, kind="stable")[:most]] = True
        return kept & (commonest > 0) & (commonest < self.n_rows)

    def equal_mass_cuts(self, n_bins: int) -> tuple[Array, Array]:
        """Cuts halfway between values, and their columns. A crowded value counts for one bin's mass, and no more."""
        column = self.column
        wanted = np.minimum(self.n_distinct, n_bins)[column]
        mass = self.count
        for _ in range(4):
            mass = np.minimum(mass, np.bincount(column, mass)[column] / wanted)
        totals = np.bincount(column, mass)
        middle = np.cumsum(mass) - mass / 2 - (np.cumsum(totals) - totals)[column]
        group = (n_bins * middle / totals[column]).astype(np.int64)
        each_alone = self.n_distinct[column[1:]] <= n_bins
        below = np.flatnonzero((np.diff(column) == 0) & ((np.diff(group) > 0) | each_alone))
        lower = self.value[below]
        upper = self.value[below + 1]
        halfway = lower / 2 + upper / 2
        return np.where(halfway < upper, halfway, lower), column[below]

    def category_cuts(self, column: int) -> Array:
        """Cuts on both sides of each common code."""
        in_column = self.column == column
        codes = self.value[in_column][np.argsort(-self.count[in_column], kind="stable")[:MAX_CATEGORIES]]
        return np.union1d(codes - 0.5, codes + 0.5)


@dataclass(frozen=True, eq=False)
class Binned:
    """Rows as the bins that they fall in."""

    bins: Bins
    rows: Matrix  # CSR, shape (rows, bins), with a 1 for each of a row's bins but those that hold zero
    ordered: Array  # per column of `bins`: whether it holds numbers, not categories
    width: int

    @classmethod
    def of(cls, bins: Bins, blocks: Iterable[Matrix], categorical: Array) -> Self:
        """Sort rows into bins, one block of shape (rows, width) at a time. Only a block's cells are ever copied."""
        rows = sparse.vstack([_binned_rows(bins, block) for block in blocks], format="csr")
        return cls(bins, rows, ~categorical[bins.columns], len(categorical))

    def take(self, rows: Array) -> Self:
        return type(self)(self.bins, self.rows[rows], self.ordered, self.width)

    def shares(self, mixtures: Matrix) -> Array:
        """The share of rows in each bin, shape (mixtures, bins), for mixtures of rows whose weights add up to 1."""
        shares = sparse.csr_array(mixtures) @ self.rows
        shares = shares.toarray()
        shares[:, self.bins.zero] = 1 - np.add.reduceat(shares, self.bins.first[:-1], axis=1)
        return shares

    @property
    def seen(self) -> Array:
        """Marks the bins that some row falls in."""
        counts = np.bincount(self.rows.indices, minlength=self.bins.count)
        counts[self.bins.zero] = self.rows.shape[0] - np.add.reduceat(counts, self.bins.first[:-1])
        return counts > 0

    def experts(self, values: Array, bias: Array) -> Experts:
        """The scorer with these values, shape (bins, experts), for the bins that rows fall in.

        A blank or a category that none of the rows has gets its column's highest value, so it never lowers a score.
        """
        bins = self.bins
        seen = self.seen[:, None]
        unknown = ~self.ordered[bins.owner]
        unknown[bins.blank] = True
        known = np.where(unknown[:, None] & ~seen, -np.inf, values)
        highest = np.maximum.reduceat(known, bins.first[:-1])
        values = np.where(np.isinf(known), highest[bins.owner], values)
        points = np.ascontiguousarray(np.rint(values / UNIT), np.int32)
        return Experts(bins=bins, points=points, bias=bias.astype(np.float64), width=self.width)


def _nonzero_cells(X: Matrix) -> sparse.csr_array:
    entries = sparse.csr_array(X, copy=True)
    entries.eliminate_zeros()
    return entries


def _binned_rows(bins: Bins, X: Matrix) -> sparse.csr_array:
    """One block of `Binned.rows`."""
    entries = _nonzero_cells(X[:, bins.columns])
    place = entries.indices
    # Complex numbers sort by their real part first, so one search serves all columns.
    cuts_passed = np.searchsorted(bins.cut_owner + 1j * bins.cuts, place + 1j * np.nan_to_num(entries.data))
    found = np.where(np.isnan(entries.data), bins.blank[place], cuts_passed + 2 * place)
    parts = (found != bins.zero[place]).astype(np.int8), found.astype(np.int32), entries.indptr.astype(np.int32)
    return _nonzero_cells(sparse.csr_array(parts, shape=(X.shape[0], bins.count)))


def fit_bins(tally: ValueCounts, categorical: Array, n_bins: int, max_columns: int | None) -> Bins:
    """At most `n_bins` for the numbers of each column that varies, and one for each common category."""
    kept = tally.most_varied(max_columns)
    cuts, column = tally.equal_mass_cuts(n_bins)
    numeric = (kept & ~categorical)[column]
    # A column of one number and blanks still needs a cut.
    lone = (kept & ~categorical & (tally.n_distinct == 1))[tally.column]
    all_cuts = [cuts[numeric], tally.value[lone]]
    all_columns = [column[numeric], tally.column[lone]]
    for position in np.flatnonzero(kept & categorical).tolist():
        all_cuts.append(tally.category_cuts(position))
        all_columns.append(np.full(len(all_cuts[-1]), position))
    column = np.concatenate(all_columns)
    columns, counts = np.unique(column, return_counts=True)
    return Bins(columns, np.r_[0, np.cumsum(counts)], np.concatenate(all_cuts)[np.argsort(column, kind="stable")])
