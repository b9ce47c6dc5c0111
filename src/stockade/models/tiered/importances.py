"""Which columns a fitted table model relies on."""

import numpy as np

from stockade.core.arrays import Array, dense
from stockade.models.scorer import Scorer
from stockade.models.tiers.contributions import contributions
from stockade.models.training_set import DistinctRows

AVERAGED_ROWS = 1000
EXPLAINED_ROWS = 400
SCORED_CELLS = 40_000_000  # in all, to explain those rows; or as many as the table has


def average_row(rows: DistinctRows, categorical: Array, seed: int) -> Array:
    """Each column's median, or its commonest category, among a sample of the rows. The shape is (columns,)."""
    cells = np.sort(dense(rows.sample(AVERAGED_ROWS, seed).cells()).astype(np.float64), axis=0)  # blanks come last
    n_filled = (~np.isnan(cells)).sum(axis=0)
    average = np.nan_to_num(cells[n_filled // 2, np.arange(rows.width)])
    for column in np.flatnonzero(categorical & (n_filled > 0)):
        average[column] = np.bincount(cells[: n_filled[column], column].astype(int)).argmax()
    return average


def importances(scorer: Scorer, rows: DistinctRows, average: Array, seed: int) -> Array:
    """Each column's share of the absolute contributions to the scores of a sample of the rows."""
    sample = rows.sample(EXPLAINED_ROWS, seed)
    cells_per_row = rows.width * max((dense(sample.cells()) != average).sum() / len(sample), 1)
    affordable = max(SCORED_CELLS, len(rows) * rows.width) / cells_per_row
    sample = sample.sample(max(int(affordable), 10), seed)
    effects = contributions(scorer, dense(sample.cells()).astype(np.float64), average)
    sizes = sample.weights @ np.abs(np.nan_to_num(effects, posinf=0, neginf=0))
    return sizes / (sizes.sum() or 1)
