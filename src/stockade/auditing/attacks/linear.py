"""The strategy for linear models. One alone is attacked exactly: take the largest gains until the score is used up."""

from functools import partial

import numpy as np

from stockade.auditing.attacks.banks import BankStrategy
from stockade.auditing.attacks.ledger import Ledger
from stockade.auditing.attacks.moves import GRID_POINTS, Moves
from stockade.auditing.attacks.probes import ScorerProbe
from stockade.auditing.strategy import Effort
from stockade.core.arrays import Array
from stockade.core.cover import greedy_cover
from stockade.scorers.banks import LinearScorer

ROUNDING = 1e-12  # relative to the terms of a score


class LinearStrategy(BankStrategy[LinearScorer]):
    """Under a vote, the bound is the cost of fooling the hardest member that is needed, and a program settles rows."""

    @property
    def points(self) -> int:
        return 2 if self.encoding.monotone else GRID_POINTS

    def bound(self, rows: Array) -> Array:
        if not self.encoding.monotone:
            return np.zeros(len(rows))
        return np.sort(member_costs(self.probe, rows))[:, self.probe.need - 1]

    def attack(self, ledger: Ledger, effort: Effort) -> None:
        if self.scorer.n_members > 1:
            super().attack(ledger, effort)
            return
        attack_linear(self.probe, ledger)
        if not self.encoding.monotone:
            self.search(ledger, effort)

    def settle(self, ledger: Ledger, effort: Effort) -> None:
        if self.scorer.n_members == 1 or not self.encoding.monotone:
            return
        from stockade.auditing.attacks.bank_program import bank_program
        from stockade.auditing.attacks.milp import attack_by_milp

        program = partial(bank_program, self.probe, ledger, member_costs(self.probe, ledger.rows))
        attack_by_milp(program, True, ledger, effort.seconds, effort.tick)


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
    return greedy_cover(gains, costs, targets)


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
