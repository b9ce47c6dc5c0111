"""What each cell adds to a row's score."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stockade.core.arrays import Array, row_blocks
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Tier, Tiers


def contributions(scorer: Scorer, rows: Array, average: Array) -> Array:
    """What each row's score loses when one cell takes its value from `average`. The shape is that of `rows`.

    Of several tiers only the highest is asked, or another would take over and hide what a cell does.
    """
    parts: list[Callable[[Array], Array]] = [scorer.scores]
    if isinstance(scorer, Tiers):
        parts = [partial(_tier_level, tier) for tier in scorer.tiers]
    levels = np.nan_to_num([part(rows) for part in parts], nan=-np.inf)
    effects = np.zeros(rows.shape)
    for position, part in enumerate(parts):
        all_rows, all_columns = np.nonzero((rows != average) & (levels.argmax(axis=0) == position)[:, None])
        for block in row_blocks(len(all_rows), len(average)):
            row = all_rows[block]
            column = all_columns[block]
            trials = rows[row]
            trials[np.arange(len(row)), column] = average[column]
            effects[row, column] = levels[position, row] - part(trials)
    return effects


def _tier_level(tier: Tier, rows: Array) -> Array:
    return tier.levels(tier.scorer.scores(tier.view(rows)))
