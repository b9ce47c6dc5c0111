"""The rising tier: trees whose score no edit can lower, so that a row which they flag can never evade.

They read only the columns that are fixed or that move one way. In a one-way column the score rises in the direction
that the attacker can go, and a blank counts as the far end, or blanking a cell would undo that.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.threats.limits import Limits
from stockade.models.tiered.accurate_tier import for_lightgbm, lightgbm, tree_settings
from stockade.models.tiers.thresholds import one_row
from stockade.models.training_set import DistinctRows
from stockade.models.trees.lightgbm_trees import read_lightgbm
from stockade.models.trees.scorer import Forest

N_TREES = 100
SETTINGS = {"learning_rate": 0.2, "num_leaves": 16, "min_data_in_leaf": 5, "num_threads": 1}
BENIGN_WEIGHT = 5.0  # only the highest benign scores matter, and many malicious rows are out of these trees' reach
LEARNED_ROWS = 40_000
LEARNED_CELLS = 10_000_000  # of a dense table, so that a wide one takes little memory
LEAST_ROWS = 2000
BEYOND = 1e30  # in training, a blank is this far past one end of its column


def readable_columns(limits: Limits) -> Array:
    """The positions of the columns that rising trees may read. There are none if no edit is possible at all."""
    return np.flatnonzero(~(limits.rises & limits.falls) & limits.movable.any())


@dataclass(frozen=True, eq=False)
class RisingTrees:
    """LightGBM with a monotone constraint on each one-way column. It needs some `readable_columns`."""

    rows: DistinctRows
    limits: Limits
    categorical: Array
    seed: int

    @cached_property
    def _columns(self) -> Array:
        return readable_columns(self.limits)

    @cached_property
    def _direction(self) -> Array:
        """For each column that is read: 1 if it only rises, -1 if it only falls, and 0 if it is fixed."""
        return (self.limits.rises.astype(int) - self.limits.falls)[self._columns]

    @cached_property
    def _blank_end(self) -> Array:
        """The same, but 0 where the attacker can neither make a blank nor fill one, so that its meaning is learned."""
        return self._direction * self.limits.fills[self._columns]

    def held_out_scores(self, learned: Array, held_out: Array) -> Array:
        return self.rows.take(held_out).scores(self.scorer(learned))

    def scorer(self, learned: Array) -> Forest:
        affordable = LEARNED_ROWS if is_sparse(self.rows.table) else LEARNED_CELLS // self.rows.width
        rows = self.rows.take(learned).sample(int(np.clip(affordable, LEAST_ROWS, LEARNED_ROWS)), self.seed)
        constraints = {"monotone_constraints": self._direction.tolist(), "feature_pre_filter": False}
        settings = tree_settings(len(self._columns), self.seed) | SETTINGS | constraints
        data = lightgbm.Dataset(
            self._learned_cells(rows),
            rows.malicious,
            weight=np.where(rows.malicious, 1, BENIGN_WEIGHT) * rows.weights / one_row(rows.weights),
            categorical_feature=np.flatnonzero(self.categorical[self._columns]).tolist(),
            params=settings,
        )
        return self._on_whole_rows(read_lightgbm(lightgbm.train(settings, data, N_TREES).model_to_string()))

    def _learned_cells(self, rows: DistinctRows) -> Matrix:
        """A benign row's blank stands at the far end. A malicious row's stands at the near one: it can be filled."""
        cells = for_lightgbm(rows.cells()[:, self._columns].astype(np.float64))
        if is_sparse(cells):
            values = cells.data
            ends = np.repeat(-rows.signs, np.diff(cells.indptr)) * self._blank_end[cells.indices]
        else:
            values = cells
            ends = -rows.signs[:, None] * self._blank_end
        moved = np.isnan(values) & (ends != 0)
        values[moved] = BEYOND * ends[moved]
        return cells

    def _on_whole_rows(self, forest: Forest) -> Forest:
        """The same trees for rows with every column, and with blanks sent to the far end."""
        nodes = forest.nodes
        is_leaf = nodes.column < 0
        end = np.where(is_leaf, 0, self._blank_end[nodes.column])
        nodes = nodes._replace(
            column=np.where(is_leaf, -1, self._columns[nodes.column]),
            missing_right=np.where(end == 0, nodes.missing_right, end > 0),
        )
        return replace(forest, nodes=nodes, width=self.rows.width)
