"""A table of numbers in one byte a cell, to train on when the real one is too large to keep."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from stockade.core.arrays import Array, evenly

BLANK = 255  # the code of NaN. The others stand for numbers
# Every column can hold these, in case the sample that its other values come from is unlike the later rows.
_GRID = np.r_[np.arange(17), 2.0 ** np.arange(-20, 41), -(2.0 ** np.arange(-8, 33, 2))]


@dataclass(frozen=True, eq=False)
class ByteTable:
    """Each cell is rounded to the nearest of at most 255 values of its column, and is indexed as in an array.

    Trees and experts cut halfway between values, so a cut between neighbours sorts real and rounded cells alike.
    """

    values: Array  # of shape (columns, 256), rising, with the highest repeated where there are fewer; and then NaN
    codes: Array  # of shape (rows, columns)

    @classmethod
    def for_sample(cls, sample: Array, n_rows: int, exact: Array) -> Self:
        """An unfilled table for rows like those of `sample`. The columns marked `exact` hold codes from 0 to 254."""
        values = np.full((sample.shape[1], BLANK + 1), np.nan, np.float32)
        for column, cells in enumerate(sample.T):
            kept = np.arange(BLANK) if exact[column] else np.union1d(_GRID, _spread_over(cells, BLANK - len(_GRID)))
            values[column, :BLANK] = np.pad(kept, (0, BLANK - len(kept)), "edge")
        return cls(values, np.empty((n_rows, sample.shape[1]), np.uint8))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def _halfway(self) -> Array:
        values = self.values.astype(np.float64)
        return (values[:, : BLANK - 1] + values[:, 1:BLANK]) / 2

    def __setitem__(self, rows: slice, block: Array) -> None:
        codes = np.empty(block.shape[::-1], np.uint8)
        for column, cells in enumerate(block.T):
            codes[column] = np.where(np.isnan(cells), BLANK, self._halfway[column].searchsorted(cells))
        self.codes[rows] = codes.T

    def __getitem__(self, rows: slice | Array) -> Array:
        """The rounded cells of some rows, in single precision."""
        return self.values.take(self.codes[rows] + np.arange(0, self.values.size, BLANK + 1))


def _spread_over(cells: Array, most: int) -> Array:
    """The distinct numbers among the cells or, if there are too many, quantiles of the cells and of those numbers."""
    largest = np.finfo(np.float32).max
    ordered = np.sort(cells[np.isfinite(cells)].clip(-largest, largest))
    distinct = np.unique(ordered)
    if len(distinct) <= most:
        return distinct
    return np.concatenate([pool[evenly(len(pool), most // 2)] for pool in (ordered, distinct)])
