"""The greedy cost of evading an additive score: make the edits with the best gain for their cost until it is used up.

With equal costs this is the optimum. `solvers/cover.py` has the same rule for one row inside a compiled loop.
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
    rates = gains / costs
    if np.ptp(costs) == 0:
        ranked = -np.sort(-gains, axis=1)  # several times quicker than ranking by position
        ranked_rates = ranked / costs[0]
    else:
        order = np.argsort(-rates, axis=1, kind="stable")
        ranked = np.take_along_axis(gains, order, axis=1)
        ranked_rates = np.take_along_axis(rates, order, axis=1)
    counts = (np.cumsum(ranked, axis=1) < targets[:, None]).sum(axis=1) + (targets > 0)
    reached = counts <= gains.shape[1]
    counts = np.where(reached, counts, 0)

    last = np.take_along_axis(ranked_rates, np.maximum(counts - 1, 0)[:, None], axis=1)
    better = rates > last
    tied = rates == last
    n_tied = counts - better.sum(axis=1)
    chosen = better | (tied & (np.cumsum(tied, axis=1) <= n_tied[:, None]))
    return chosen, np.where(reached, chosen @ costs, np.inf)
