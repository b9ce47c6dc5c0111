"""Algorithm 3 of the AREC paper: rank the features once by gradient, then edit them in that order."""

from collections.abc import Callable

import numpy as np

from stockade.auditing.ledger import Ledger
from stockade.auditing.search.probes import ScorerProbe
from stockade.core.arrays import Array


def attack_by_gradient(
    guide: ScorerProbe, gradient: str, evades: Callable[[Array], Array], ledger: Ledger, max_edits: int
) -> None:
    """`guide` gives the order and `evades` says when to stop, so the guide may be a surrogate.

    Each step goes to the end of the feature's range, and a feature that is already there is not an edit.
    """
    which = ledger.open
    moves = guide.moves
    limits = ledger.limits
    rows = ledger.rows[which]
    encoded = guide.encoding.apply(rows)
    gains = guide.gains(encoded, guide.gradient(encoded, gradient))
    gains, best = moves.best_per_feature(np.where(moves.allowed(rows), gains, -np.inf))
    values = moves.value[best]
    if moves.stepped.any():
        values = limits.nearest(rows, values)
    travel = np.abs(values - rows) / np.maximum(limits.upper - limits.lower, 1e-300)
    travel = np.where(moves.categorical | ~(travel > 0), 1.0, travel)
    order = np.argsort(-gains / travel / limits.cost, axis=1, kind="stable")[:, :max_edits]
    live = np.arange(len(which))
    evaded = np.zeros(len(which), bool)
    for features in order.T:
        live = live[gains[live, features[live]] > 0]
        if not len(live):
            break
        rows[live, features[live]] = values[live, features[live]]
        evaded[live] = evades(rows[live])
        live = live[~evaded[live]]
    ledger.offer(which[evaded], rows[evaded], "gradient")
