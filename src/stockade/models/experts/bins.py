"""The bins that a bank of experts sorts cells into, and the unit of the points that it gives them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array

UNIT = 2.0**-10  # of a point. Points are whole numbers, so their sum is exact in any order


@dataclass(frozen=True, eq=False)
class Bins:
    """Cuts that sort the cells of some columns into bins, which are numbered through all of those columns.

    A column with n cuts has n + 1 bins for numbers, each closed at its top, and then one for a blank.
    """

    columns: Array  # their positions, rising
    first_cut: Array  # column c has cuts `first_cut[c]` up to `first_cut[c + 1]`, at least one
    cuts: Array

    @cached_property
    def first(self) -> Array:
        """Column c has bins `first[c]` up to `first[c + 1]`."""
        return self.first_cut + 2 * np.arange(len(self.first_cut))

    @property
    def count(self) -> int:
        return int(self.first[-1])

    @cached_property
    def blank(self) -> Array:
        """Each column's bin for a blank."""
        return self.first[1:] - 1

    @cached_property
    def zero(self) -> Array:
        """Each column's bin for zero."""
        return self.locate(np.zeros((1, len(self.columns))))[0]

    @cached_property
    def owner(self) -> Array:
        """The column of each bin, as a place in `columns`."""
        return np.repeat(np.arange(len(self.columns)), np.diff(self.first))

    @cached_property
    def cut_owner(self) -> Array:
        return np.repeat(np.arange(len(self.columns)), np.diff(self.first_cut))

    @cached_property
    def above_cut(self) -> Array:
        """The bin just above each cut."""
        return np.arange(len(self.cuts)) + 2 * self.cut_owner + 1

    def locate(self, cells: Array) -> Array:
        """The bin of each cell; `cells` has shape (rows, len(columns))."""
        if not len(self.columns):
            return np.zeros(cells.shape, np.int64)
        passed = np.add.reduceat(cells[:, self.cut_owner] > self.cuts, self.first_cut[:-1], axis=1, dtype=np.int64)
        return np.where(np.isnan(cells), self.blank, self.first[:-1] + passed)

    def store(self, archive: Archive) -> None:
        archive.put(columns=self.columns, first_cut=self.first_cut, cuts=self.cuts)

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        columns = archive.array("columns", "i", None).astype(np.int64)
        first_cut = archive.array("first_cut", "i", len(columns) + 1).astype(np.int64)
        cuts = archive.array("cuts", "f", None).astype(np.float64)
        require(((columns >= 0) & (columns < n_columns)).all() and (np.diff(columns) > 0).all(), "list of columns")
        require(first_cut[0] == 0 and first_cut[-1] == len(cuts), "list of cuts")
        require((first_cut[:-1] < first_cut[1:]).all(), "list of cuts")
        bins = cls(columns, first_cut, cuts)
        require(((cuts[:-1] < cuts[1:]) | (np.diff(bins.cut_owner) > 0)).all(), "list of cuts")
        return bins
