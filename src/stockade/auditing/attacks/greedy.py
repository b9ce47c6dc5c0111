"""Greedy search by the true change in score, with restarts and removal of needless edits."""

import numpy as np

from stockade.auditing.attacks.ledger import SLACK, Ledger
from stockade.auditing.attacks.moves import changed
from stockade.auditing.attacks.probes import Probe
from stockade.core.arrays import Array

FEW_MOVES = 48  # up to here every move is scored in full, and restarts are cheap
MANY_RESTARTS = 12


def attack_greedily(probe: Probe, ledger: Ledger, max_edits: int, random: np.random.Generator) -> None:
    """Each restart undoes part of the best evasion, bars one undone edit, and looks for a cheaper way on."""
    if probe.foresees_first_edit:
        _try_single_edits(probe, ledger)
    restarts = max(probe.restarts, MANY_RESTARTS) if len(probe.moves) <= FEW_MOVES else probe.restarts
    for restart in range(1 + restarts):
        which = ledger.open
        if not len(which):
            return
        origin, allowed = ledger.rows[which], probe.moves.allowed(ledger.rows[which])
        rows = origin.copy()
        if restart:
            made = changed(origin, ledger.best[which])
            draw = np.where(made, random.random(made.shape), np.inf)
            undone = made & (draw <= np.maximum(np.sort(draw)[:, [min(2, made.shape[1] - 1)]], 0.4))
            rows = np.where(made & ~undone, ledger.best[which], origin)
            barred = np.where(made.any(axis=1), draw.argmin(axis=1), random.integers(made.shape[1], size=len(made)))
            allowed &= probe.moves.feature != barred[:, None]
        evaded = _descend(probe, ledger, which, rows, allowed, max_edits)
        trimmed = _trim(probe, origin[evaded], rows[evaded], ledger.limits.cost, random)
        ledger.offer(which[evaded], trimmed, "greedy")


def _try_single_edits(probe: Probe, ledger: Ledger) -> None:
    which, moves = ledger.open, probe.moves
    rows = ledger.rows[which]
    allowed = moves.allowed(rows)
    distance = probe.distance(rows)[:, None]
    enough = allowed & (probe.promise(which, rows) >= distance - 1e-9)
    price = np.where(enough, moves.cost, np.inf)
    found = enough.any(axis=1)
    ledger.offer(which[found], moves.applied(rows[found], price[found].argmin(axis=1)[:, None]), "greedy")
    if probe.covers_every_value:
        ledger.prove(which, np.minimum(price.min(axis=1), 2 * moves.cost.min()))


def _descend(probe: Probe, ledger: Ledger, which: Array, rows: Array, allowed: Array, max_edits: int) -> Array:
    """Edit `rows` in place until each evades, is stuck, or can no longer beat its best. Returns which evade."""
    moves, origin = probe.moves, ledger.rows[which]
    few = len(moves) if len(moves) <= FEW_MOVES else probe.shortlist
    distance, spent = probe.distance(rows), ledger.cost_of(which, rows)
    live = np.flatnonzero(distance > 0)
    for _ in range(max_edits):
        live = live[spent[live] + moves.cost.min() < ledger.cost[which[live]] - SLACK]
        if not len(live):
            break
        present = rows[live]
        usable = allowed[live] & (present[:, moves.feature] != moves.value)
        if few == len(moves):
            options = np.tile(np.arange(few), (len(live), 1))
        else:
            rates = np.where(usable, probe.promise(which[live], present) / -moves.cost, np.inf)
            options = np.argpartition(rates, few - 1, axis=1)[:, :few]
        after = np.where(np.take_along_axis(usable, options, axis=1), probe.distances_after(present, options), np.inf)
        # Overshooting earns nothing, so the cheapest finishing edit wins.
        rates = (distance[live, None] - np.maximum(after, 0)) / moves.cost[options]
        pick = np.arange(len(live)), rates.argmax(axis=1)
        helps = rates[pick] > 0
        live, move = live[helps], options[pick][helps]
        rows[live, moves.feature[move]], distance[live] = moves.value[move], after[pick][helps]
        spent[live] = changed(origin[live], rows[live]) @ ledger.limits.cost
        live = live[distance[live] > 0]
    return distance <= 0


def _trim(probe: Probe, origin: Array, rows: Array, cost: Array, random: np.random.Generator) -> Array:
    """Undo, dearest first, every edit that an evasion can do without."""
    rows, made = rows.copy(), changed(origin, rows)
    counts = made.sum(axis=1)
    row, feature = np.nonzero(made)
    feature = feature[np.lexsort((random.random(len(row)), -cost[feature], row))]
    starts = np.cumsum(counts) - counts
    for turn in range(counts.max(initial=0)):
        live = np.flatnonzero(counts > max(turn, 1))
        if len(live):
            trial, features = rows[live], feature[starts[live] + turn]
            trial[np.arange(len(live)), features] = origin[live, features]
            passed = probe.distance(trial) <= 0
            rows[live[passed]] = trial[passed]
    return rows
