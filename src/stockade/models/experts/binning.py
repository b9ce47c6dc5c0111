"""Sorting training rows into bins of about equal mass."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.models.experts.scorer import UNIT, Bins, Experts

MAX_CATEGORIES = 128  # of one column get a bin of their own; the rarer ones share those between


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """The distinct numbers of every column, in order, and how many rows have each."""

    column: Array
    value: Array
    count: Array
    by_column: Matrix  # the rows as CSC, without their zeros
    entry_value: Array  # for each entry of `by_column`, its place in `value`; -1 for a blank

    @classmethod
    def of(cls, X: Matrix) -> Self:
        by_column = sparse.csc_array(X, copy=True)
        by_column.eliminate_zeros()
        n_rows, width = X.shape
        n_entries = np.diff(by_column.indptr)
        known = np.flatnonzero(~np.isnan(by_column.data))
        # One more entry for each column stands for all of its zeros.
        has_zeros = np.flatnonzero(n_entries < n_rows)
        column = np.r_[np.repeat(np.arange(width), n_entries)[known], has_zeros]
        count = np.r_[np.ones(len(known)), n_rows - n_entries[has_zeros]]
        numbers, rank = np.unique(np.r_[by_column.data[known], np.zeros(len(has_zeros))], return_inverse=True)
        stride = max(len(numbers), 1)
        pairs, place = np.unique(column * stride + rank, return_inverse=True)
        entry_value = np.full(by_column.nnz, -1)
        entry_value[known] = place[: len(known)]
        return cls(pairs // stride, numbers[pairs % stride], np.bincount(place, count), by_column, entry_value)

    @property
    def n_distinct(self) -> Array:
        return np.bincount(self.column, minlength=self.by_column.shape[1])

    def most_varied(self, most: int | None) -> Array:
        """Marks the columns that vary, or the `most` in which the fewest rows have the commonest value."""
        n_rows, width = self.by_column.shape
        commonest = np.zeros(width)
        np.maximum.at(commonest, self.column, self.count)
        kept = np.zeros(width, bool)
        kept[np.argsort(commonest, kind="stable")[:most]] = True
        return kept & (commonest > 0) & (commonest < n_rows)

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
        own = self.column == column
        codes = self.value[own][np.argsort(-self.count[own], kind="stable")[:MAX_CATEGORIES]]
        return np.union1d(codes - 0.5, codes + 0.5)


@dataclass(frozen=True, eq=False)
class Binned:
    """Rows as the bins that they fall in."""

    bins: Bins
    rows: Matrix  # CSR, shape (rows, bins), with a 1 for each of a row's bins but those that hold zero
    ordered: Array  # per column of `bins`: whether it holds numbers, not categories
    width: int

    @classmethod
    def of(cls, tally: ValueCounts, categorical: Array, n_bins: int, max_columns: int | None = None) -> Self:
        n_rows, width = tally.by_column.shape
        bins = _fit_bins(tally, categorical, n_bins, max_columns)
        place = np.full(width, -1)
        place[bins.columns] = np.arange(len(bins.columns))
        # Complex numbers sort by their real part first, so one search serves all columns.
        cuts_passed = np.searchsorted(bins.columns[bins.cut_owner] + 1j * bins.cuts, tally.column + 1j * tally.value)
        bin_of_value = cuts_passed + 2 * place[tally.column]

        entry_place = np.repeat(place, np.diff(tally.by_column.indptr))
        used = entry_place >= 0
        entry_place = entry_place[used]
        entry_value = tally.entry_value[used]
        found = np.where(entry_value < 0, bins.blank[entry_place], bin_of_value[entry_value])
        apart = found != bins.zero[entry_place]
        cells = tally.by_column.indices[used][apart], found[apart]
        rows = sparse.csr_array((np.ones(apart.sum(), np.float32), cells), shape=(n_rows, bins.count))
        return cls(bins, rows, ~categorical[bins.columns], width)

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


def _fit_bins(tally: ValueCounts, categorical: Array, n_bins: int, max_columns: int | None) -> Bins:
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
