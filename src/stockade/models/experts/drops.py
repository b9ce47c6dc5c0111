"""What edits can take from an expert, by which training compares banks. Audits work it out again from their moves."""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import in_place
from stockade.core.threats.limits import Limits
from stockade.models.experts.scorer import UNIT, Experts


def largest_drops(experts: Experts, rows: Array, chosen: Array, limits: Limits) -> Array:
    """The most that an edit of each cell takes from the expert `chosen` for its row. The shape is that of `rows`."""
    bins = experts.bins
    low, high = limits.reach(rows)
    highest = np.where((low <= high)[:, bins.columns], experts.located(high), -1)
    blank = np.where((limits.blank & limits.movable)[bins.columns], bins.blank, -1)
    points = np.ascontiguousarray(experts.points.T)
    reach = experts.located(rows), experts.located(low), np.ascontiguousarray(highest), blank
    lost = np.empty(highest.shape, np.int64)
    _fill_drops(points, chosen, *reach, lost)
    drops = np.zeros(rows.shape)
    drops[:, bins.columns] = UNIT * lost
    return drops


@in_place
def _fill_drops(
    points: Array, chosen: Array, present: Array, lowest: Array, highest: Array, blank: Array, drops: Array
) -> None:
    """A cell can reach the bins from `lowest` to `highest`, and its column's `blank` unless that is -1."""
    for row in range(len(drops)):
        expert = points[chosen[row]]
        for place in range(drops.shape[1]):
            least = expert[present[row, place]]
            for other in range(lowest[row, place], highest[row, place] + 1):
                least = min(least, expert[other])
            if blank[place] >= 0:
                least = min(least, expert[blank[place]])
            drops[row, place] = expert[present[row, place]] - least
