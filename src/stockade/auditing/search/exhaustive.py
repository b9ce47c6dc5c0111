"""Trying every set of edits, smallest first. On small problems this settles any model."""

from collections.abc import Callable

import numpy as np

from stockade.auditing.ledger import SLACK, Ledger, rounded_up
from stockade.auditing.search.moves import Moves
from stockade.core.arrays import Array, row_blocks
from stockade.core.threats.limits import Limits

MAX_SETS = 200_000  # of one size, before those that a row may not make are dropped


def attack_exhaustively(
    evades: Callable[[Array, Array], Array], moves: Moves, complete: bool, ledger: Ledger, budget: Array
) -> None:
    """Spend up to `budget` trials on each row. `complete` says that the moves stand for every allowed edit."""
    limits = ledger.limits
    live = ledger.open
    left = budget.copy()
    # The least that changing 1, 2, ... features can cost.
    least = np.cumsum(np.sort(limits.ungrouped().cost[np.unique(moves.feature)]))
    least = np.append(rounded_up(least, limits), np.inf)
    sets = np.arange(len(moves))[:, None]
    floor = np.full(len(ledger.rows), np.inf)  # the cheapest set that `evades` passed, whatever the ledger said
    for size in range(1, len(least)):
        costs = _costs(moves.feature[sets], limits)
        finished = []
        for block in row_blocks(len(live), sets.size):
            which = live[block]
            wanted = moves.allowed(ledger.rows[which])[:, sets].all(axis=2)
            wanted &= (costs < ledger.cost[which, None] - SLACK) & (costs >= ledger.lower[which, None] - SLACK)
            affordable = wanted.sum(axis=1) <= left[which]
            which = which[affordable]
            wanted = wanted[affordable]
            left[which] -= wanted.sum(axis=1)
            price = _prices(evades, moves, ledger.rows, which, sets, wanted) * costs
            found = np.isfinite(price).any(axis=1)
            floor[which] = np.minimum(floor[which], price.min(axis=1))
            edited = moves.applied(ledger.rows[which[found]], sets[price[found].argmin(axis=1)])
            ledger.offer(which[found], edited, "exhaustive")
            finished.append(which)
        live = np.concatenate(finished) if finished else live
        if complete:
            ledger.prove(live, np.minimum(np.minimum(floor[live], ledger.cost[live]), least[size]))
        live = live[ledger.cost[live] > least[size] + SLACK]
        after = len(moves) - moves.first[moves.feature[sets[:, -1]] + 1]
        if not len(live) or not 0 < after.sum() <= MAX_SETS:
            return
        sets = _extended(sets, after, len(moves))


def _costs(features: Array, limits: Limits) -> Array:
    """What each set of features costs, where a group is paid for once."""
    if not limits.grouped:
        return limits.cost[features].sum(axis=1)
    groups = np.sort(limits.group[features], axis=1)
    return (limits.edit_costs[groups] * (np.diff(groups, axis=1, prepend=-1) != 0)).sum(axis=1)


def _extended(sets: Array, counts: Array, n_moves: int) -> Array:
    """Each set with each of the last `counts` moves, which are those of later features."""
    ends = np.cumsum(counts)
    return np.column_stack([np.repeat(sets, counts, axis=0), np.arange(ends[-1]) - np.repeat(ends, counts) + n_moves])


def _prices(
    evades: Callable[[Array, Array], Array],
    moves: Moves,
    rows: Array,
    which: Array,
    sets: Array,
    wanted: Array,
) -> Array:
    """1 for each wanted set that evades, else inf."""
    row, option = np.nonzero(wanted)
    prices = np.full(wanted.shape, np.inf)
    for block in row_blocks(len(row), rows.shape[1]):
        numbers = which[row[block]]
        passed = evades(numbers, moves.applied(rows[numbers], sets[option[block]]))
        prices[row[block][passed], option[block][passed]] = 1
    return prices
