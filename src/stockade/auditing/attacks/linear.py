"""The exact attack on one linear model: take the edits with the largest gains until the score is used up."""

import numpy as np

from stockade.auditing.attacks.ledger import Ledger
from stockade.auditing.attacks.moves import Moves
from stockade.auditing.attacks.probes import ScorerProbe
from stockade.core.arrays import Array
from stockade.scorers.banks import LinearScorer

ROUNDING = 1e-12  # relative to the terms of a score


def best_edits(probe: ScorerProbe, member: int, rows: Array) -> tuple[Moves, Array, Array, Array]:
    """For one member: each feature's best move, its gain for each row, the scores, and their rounding error."""
    assert isinstance(probe.scorer, LinearScorer)
    weights, encoded = probe.scorer.weights[member], probe.encoding.apply(rows)
    effects = probe.settings @ weights
    worth, move = probe.moves.best_per_feature(-effects[None])
    chosen = move[np.isfinite(worth)]
    moves, terms = probe.moves.take(chosen), encoded * weights
    gains = probe.encoding.per_feature(terms)[:, moves.feature] - effects[chosen]
    gains = np.where(moves.allowed(rows) & (gains > 0), gains, 0.0)
    error = ROUNDING * (np.abs(terms).sum(axis=1) + abs(probe.scorer.bias[member]))
    return moves, gains, terms.sum(axis=1) + probe.scorer.bias[member], error


def cheapest_cover(gains: Array, costs: Array, targets: Array) -> tuple[Array, Array]:
    """The cheapest edits whose gains reach each target, and a proven bound on their cost (inf if none do)."""
    if np.ptp(costs) > 0:
        from stockade.auditing.attacks.knapsack import cheapest_covers  # Numba takes half a second to start

        return cheapest_covers(gains, costs, targets, np.argsort(-gains / costs, axis=1))
    ranked = -np.sort(-gains, axis=1)
    count = (np.cumsum(ranked, axis=1) < targets[:, None]).sum(axis=1) + 1
    reached = count <= gains.shape[1]
    last = np.take_along_axis(ranked, np.minimum(count, gains.shape[1])[:, None] - 1, axis=1)
    larger, tied = gains > last, gains == last
    chosen = larger | (tied & (np.cumsum(tied, axis=1) <= (count - larger.sum(axis=1))[:, None]))
    return chosen & reached[:, None], np.where(reached, count * costs[0], np.inf)


def attack_linear(probe: ScorerProbe, ledger: Ledger) -> None:
    """Where a score would land on zero within rounding, the real model decides whether that is enough."""
    for side in (-1, 1):
        which = ledger.open
        if not len(which):
            return
        moves, gains, scores, error = best_edits(probe, 0, ledger.rows[which])
        chosen, bound = cheapest_cover(gains, moves.cost, np.maximum(scores + side * error, 1e-300))
        edited = ledger.rows[which]
        row, move = np.nonzero(chosen)
        edited[row, moves.feature[move]] = moves.value[move]
        ledger.offer(which[np.isfinite(bound)], edited[np.isfinite(bound)], "linear")
        # On the second round a cheaper set exists on paper, so the bound stays where it was.
        if probe.encoding.monotone and side < 0:
            ledger.prove(which, bound)


def member_costs(probe: ScorerProbe, rows: Array) -> Array:
    """A lower bound on the cost of fooling each member of a linear bank alone, shape (rows, members)."""
    bounds = np.zeros((len(rows), probe.scorer.n_members))
    for member in range(probe.scorer.n_members):
        moves, gains, scores, error = best_edits(probe, member, rows)
        bounds[:, member] = np.where(scores > error, cheapest_cover(gains, moves.cost, scores - error)[1], 0)
    return bounds
