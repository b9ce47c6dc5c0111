"""Trying to break proofs. It asks only the real model, and shares no list of values with the code that proved them."""

import math

import numpy as np

from stockade.auditing.ledger import SLACK, Ledger
from stockade.core.arrays import Array, row_blocks
from stockade.core.threats.limits import Limits, changed

FEWEST_TRIALS = 256  # with an odd edit, in one audit
MOST_TRIALS = 4_000


def challenge_proofs(ledger: Ledger, benign: Array, share: float, random: np.random.Generator) -> None:
    """Offer edits that cost less than each row's bound. If the ledger keeps one, its `refuted` names the row.

    A trial is as much of the row's best evasion as fits under the bound, so it comes close to passing. Every row gets
    one such trial. In further ones an odd edit comes first: a zero, a blank, an end of the range, a benign row's value
    or a random one. A model that was misread is misread for most rows, so the odd edits are dealt out among them, and
    these rows get their `share` of the whole audit's.
    """
    claimed = np.flatnonzero(ledger.lower > ledger.least + SLACK)
    if not len(claimed):
        return
    limits = ledger.limits
    ledger.offer(claimed, _under_bound(ledger, claimed, _starts(ledger, claimed, benign, random), random), "challenge")

    features, values = _odd_edits(limits, benign, random)
    n_trials = math.ceil(share * np.clip(len(features), FEWEST_TRIALS, MOST_TRIALS))
    picks = np.resize(random.permutation(len(features)), n_trials)
    rows = random.choice(claimed, n_trials)
    for block in row_blocks(n_trials, limits.n_features):
        which = rows[block]
        feature = features[picks[block]]
        edited = _starts(ledger, which, benign, random)
        edited[np.arange(len(which)), feature] = limits.nearest(
            ledger.rows[which, feature], values[picks[block]], feature
        )
        ledger.offer(which, _under_bound(ledger, which, edited, random, feature), "challenge")


def _starts(ledger: Ledger, which: Array, benign: Array, random: np.random.Generator) -> Array:
    """Each row's best evasion or, where it has none, the nearest that it can come to a benign row."""
    starts = ledger.best[which]
    stuck = np.flatnonzero(np.isinf(ledger.cost[which]))
    if len(stuck) and len(benign):
        starts[stuck] = ledger.limits.nearest(starts[stuck], benign[random.integers(len(benign), size=len(stuck))])
    return starts


def _odd_edits(limits: Limits, benign: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Distinct pairs of a feature and a value that it may take."""
    count = limits.n_features
    inside = random.uniform(limits.lower, limits.upper, (2, count))
    copied = benign[random.integers(len(benign), size=3)] if len(benign) else inside
    values = np.vstack([np.zeros(count), np.full(count, np.nan), limits.lower, limits.upper, inside, copied])
    values = np.clip(np.where(limits.integer, values.round(), values), limits.lower, limits.upper)
    values.sort(axis=0)
    wanted = limits.movable & (limits.blank | ~np.isnan(values))
    wanted[1:] &= changed(values[1:], values[:-1])
    return np.nonzero(wanted)[1], values[wanted]


def _under_bound(
    ledger: Ledger, which: Array, edited: Array, random: np.random.Generator, first: Array | None = None
) -> Array:
    """`edited` with edits undone at random until it costs less than the bound. The feature `first` is undone last."""
    limits = ledger.limits
    unedited = ledger.rows[which]
    row, feature = np.nonzero(changed(unedited, edited))
    edit_row = row
    group = feature
    cell_edit = np.arange(len(row))
    if limits.grouped:
        paid, cell_edit = np.unique(row * limits.n_features + limits.group[feature], return_inverse=True)
        edit_row, group = np.divmod(paid, limits.n_features)
    rank = random.random(len(group))
    if first is not None:
        rank[group == limits.group[first[edit_row]]] = 0
    order = np.argsort(edit_row + rank)
    running = np.r_[0, np.cumsum(limits.edit_costs[group[order]])]
    spent = np.empty(len(group))
    spent[order] = running[1:] - running[np.searchsorted(edit_row, edit_row)]
    undone = (spent > ledger.lower[which[edit_row]] - 1e-6)[cell_edit]
    edited[row[undone], feature[undone]] = unedited[row[undone], feature[undone]]
    return edited
