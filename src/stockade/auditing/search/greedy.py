"""Greedy search by the true change in score, with restarts and removal of needless edits."""

import numpy as np

from stockade.auditing.ledger import SLACK, Ledger
from stockade.auditing.search.moves import Moves
from stockade.auditing.search.probes import Probe
from stockade.core.arrays import Array
from stockade.core.threats.limits import Limits, changed

FEW_MOVES = 48  # up to here every move is scored in full, and restarts are cheap
MANY_RESTARTS = 12
PAID_FOR = 1e-3  # of a move's price, once its group has been edited


def attack_greedily(probe: Probe, ledger: Ledger, max_edits: int, random: np.random.Generator) -> None:
    """Each restart undoes part of the best evasion, bars one undone edit, and looks for a cheaper way on."""
    if not len(ledger.open):
        return
    if probe.foresees_first_edit:
        _try_single_edits(probe, ledger)
    limits = ledger.limits
    restarts = max(probe.restarts, MANY_RESTARTS) if len(probe.moves) <= FEW_MOVES else probe.restarts
    for restart in range(1 + restarts):
        which = ledger.open
        if not len(which):
            return
        unedited = ledger.rows[which]
        allowed = probe.moves.allowed(unedited)
        rows = unedited.copy()
        if restart:
            rows, barred = _partly_undone(unedited, ledger.best[which], random)
            allowed &= limits.group[probe.moves.feature] != limits.group[barred, None]
        evaded = _descend(probe, ledger, which, rows, allowed, max_edits)
        ledger.offer(which[evaded], _trim(probe, unedited[evaded], rows[evaded], limits, random), "greedy")


def _partly_undone(unedited: Array, evasions: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """The evasions less three or more of their edits, and for each a feature to do without."""
    made = changed(unedited, evasions)
    draw = np.where(made, random.random(made.shape), np.inf)
    third = np.sort(draw)[:, [min(2, made.shape[1] - 1)]]
    kept = made & (draw > np.maximum(third, 0.4))
    barred = np.where(made.any(axis=1), draw.argmin(axis=1), random.integers(made.shape[1], size=len(made)))
    return np.where(kept, evasions, unedited), barred


def _try_single_edits(probe: Probe, ledger: Ledger) -> None:
    """Where no one move is enough, and the moves stand for every edit, two are proven necessary."""
    which = ledger.open
    moves = probe.moves
    rows = ledger.rows[which]
    cost = ledger.limits.cost[moves.feature]
    enough = moves.allowed(rows) & (probe.promise(which, rows) >= probe.distance(rows)[:, None] - 1e-9)
    price = np.where(enough, cost, np.inf)
    found = enough.any(axis=1)
    ledger.offer(which[found], moves.applied(rows[found], price[found].argmin(axis=1)[:, None]), "greedy")
    if probe.covers_every_value and not ledger.limits.grouped:
        ledger.prove(which, np.minimum(price.min(axis=1), 2 * cost.min()))


def _descend(probe: Probe, ledger: Ledger, which: Array, rows: Array, allowed: Array, max_edits: int) -> Array:
    """Edit `rows` in place until each evades, is stuck, or can no longer beat its best. Returns which evade."""
    moves = probe.moves
    limits = ledger.limits
    unedited = ledger.rows[which]
    few = len(moves) if len(moves) <= FEW_MOVES else probe.shortlist
    distance = probe.distance(rows)
    spent = ledger.cost_of(which, rows)
    cheapest = 0.0 if limits.grouped else ledger.least
    live = np.flatnonzero(distance > 0)
    for _ in range(max_edits):
        live = live[spent[live] + cheapest < ledger.cost[which[live]] - SLACK]
        if not len(live):
            break
        present = rows[live]
        usable = allowed[live] & _unmade(moves, unedited[live], present)
        prices = np.broadcast_to(_prices(moves, limits, unedited[live], present), usable.shape)
        if few == len(moves):
            options = np.tile(np.arange(few), (len(live), 1))
        else:
            rates = np.where(usable, probe.promise(which[live], present) / -prices, np.inf)
            options = np.argpartition(rates, few - 1, axis=1)[:, :few]
        after = np.where(np.take_along_axis(usable, options, axis=1), probe.distances_after(present, options), np.inf)
        # Overshooting earns nothing, so the cheapest finishing edit wins.
        rates = (distance[live, None] - np.maximum(after, 0)) / np.take_along_axis(prices, options, axis=1)
        pick = np.arange(len(live)), rates.argmax(axis=1)
        helps = rates[pick] > 0
        live = live[helps]
        rows[live] = moves.applied(present[helps], options[pick][helps, None])
        distance[live] = after[pick][helps]
        spent[live] = ledger.cost_of(which[live], rows[live])
        live = live[distance[live] > 0]
    return distance <= 0


def _unmade(moves: Moves, unedited: Array, present: Array) -> Array:
    """The moves that would change each row. A cell under `max_change` moves once, or it would go too far."""
    unmade = present[:, moves.feature] != moves.value
    if moves.limits.stepped.any():
        unmade &= ~(changed(unedited, present) & moves.limits.stepped)[:, moves.feature]
    return unmade


def _prices(moves: Moves, limits: Limits, unedited: Array, present: Array) -> Array:
    """What the search charges for each move. Opening a group is cheap, since its other columns then come free."""
    if not limits.grouped:
        return limits.cost[moves.feature]
    opened = limits.per_edit(changed(unedited, present).astype(np.int32))[0] > 0
    price = np.sqrt(limits.cost * limits.ungrouped().cost)[moves.feature]
    return np.where(opened[:, limits.group[moves.feature]], PAID_FOR * price, price)


def _trim(probe: Probe, unedited: Array, rows: Array, limits: Limits, random: np.random.Generator) -> Array:
    """Undo, dearest first, every edit that an evasion can do without."""
    rows = rows.copy()
    made, costs = limits.per_edit(changed(unedited, rows).astype(np.int32))
    counts = np.count_nonzero(made, axis=1)
    row, edit = np.nonzero(made)
    edit = edit[np.lexsort((random.random(len(row)), -costs[edit], row))]
    starts = np.cumsum(counts) - counts
    for turn in range(counts.max(initial=0)):
        live = np.flatnonzero(counts > max(turn, 1))
        if len(live):
            trial = np.where(limits.group == edit[starts[live] + turn, None], unedited[live], rows[live])
            passed = probe.distance(trial) <= 0
            rows[live[passed]] = trial[passed]
    return rows
