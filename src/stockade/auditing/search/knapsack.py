"""The cheapest set of edits that reaches a target when costs differ: branch and bound."""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper

MAX_NODES = 2_000_000  # per row; past it the best set so far is returned, with the fractional bound


@compiled
def cheapest_covers(gains: Array, costs: Array, targets: Array, orders: Array) -> tuple[Array, Array]:
    """`orders` ranks each row's edits by gain per cost. Returns the chosen edits and a bound on their cost."""
    chosen = np.zeros(gains.shape, np.bool_)
    bounds = np.empty(len(gains))
    for row in range(len(gains)):
        size = 0
        while size < gains.shape[1] and gains[row, orders[row, size]] > 0:
            size += 1
        gain = np.empty(size)
        cost = np.empty(size)
        for item in range(size):
            gain[item] = gains[row, orders[row, item]]
            cost[item] = costs[orders[row, item]]
        best = np.zeros(size, np.bool_)
        bounds[row] = _search(gain, cost, targets[row], best)
        for item in range(size):
            chosen[row, orders[row, item]] = best[item]
    return chosen, bounds


@helper
def _relaxed(gain: Array, cost: Array, start: int, target: float) -> float:
    """The cost if the last edit could be made in part."""
    spent = 0.0
    for item in range(start, len(gain)):
        if gain[item] >= target:
            return spent + cost[item] * target / gain[item]
        spent += cost[item]
        target -= gain[item]
    return np.inf


@helper
def _search(gain: Array, cost: Array, target: float, best: Array) -> float:
    """Depth first. Once an edit is passed over, weaker ones of the same cost are too: they cannot do better."""
    size = len(gain)
    taken = np.zeros(size, np.bool_)
    previous = np.full(size, -1)
    for item in range(size):
        for earlier in range(item - 1, -1, -1):
            if cost[earlier] == cost[item]:
                previous[item] = earlier
                break
    left = np.full(size + 1, target)
    spent = np.zeros(size + 1)
    cheapest = np.inf
    depth = 0
    for _ in range(MAX_NODES):
        if left[depth] <= 0 and spent[depth] < cheapest:
            cheapest = spent[depth]
            for item in range(size):
                best[item] = item < depth and taken[item]
        if left[depth] > 0 and spent[depth] + _relaxed(gain, cost, depth, left[depth]) < cheapest - 1e-9:
            taken[depth] = previous[depth] < 0 or taken[previous[depth]]
        else:
            depth -= 1
            while depth >= 0 and not taken[depth]:
                depth -= 1
            if depth < 0:
                return cheapest
            taken[depth] = False
        left[depth + 1] = left[depth] - gain[depth] * taken[depth]
        spent[depth + 1] = spent[depth] + cost[depth] * taken[depth]
        depth += 1
    return _relaxed(gain, cost, 0, target)
