"""The greedy cost of evading an additive score: make the edits with the best gain for their cost until it is used up.

With equal costs this is the optimum. AREC's search has the same rule for one row inside a compiled loop.
"""

import numpy as np

from stockade.core.arrays import Array


def greedy_cover(gains: Array, costs: Array, targets: Array) -> tuple[Array, Array]:
    """For each row, the edits whose gains first reach its target, and what they cost.

    `gains` has shape (rows, edits) and is not negative; `costs` has one entry for each edit. Among equals the earlier
    edit goes first. A target of zero or less costs nothing. One that is out of reach costs inf, with no edit chosen.
    """
    if not gains.shape[1]:
        return np.zeros(gains.shape, bool), np.where(targets > 0, np.inf, 0.0)
    if np.ptp(costs) == 0:  # then gains rank as rates do, and sorting values is several times quicker than ranking
        rates = gains
        ranked = ranked_rates = np.sort(gains, axis=1)[:, ::-1]
    else:
        rates = gains / costs
        order = np.argsort(-rates, axis=1, kind="stable")
        ranked = np.take_along_axis(gains, order, axis=1)
        ranked_rates = np.take_along_axis(rates, order, axis=1)
    counts = (np.cumsum(ranked, axis=1) < targets[:, None]).sum(axis=1) + (targets > 0)
    reached = counts <= gains.shape[1]
    counts = np.where(reached, counts, 0)

    last = np.take_along_axis(ranked_rates, np.maximum(counts - 1, 0)[:, None], axis=1)
    chosen = rates >= last
    spare = chosen.sum(axis=1) - counts
    crowded = np.flatnonzero(spare)
    tied = rates[crowded] == last[crowded]
    from_the_end = np.cumsum(tied[:, ::-1], axis=1)[:, ::-1]
    chosen[crowded] &= ~tied | (from_the_end > spare[crowded, None])
    return chosen, np.where(reached, chosen @ costs, np.inf)
