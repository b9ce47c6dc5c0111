"""The strategy for linear models. One alone is attacked exactly: take the largest gains until the score is used up."""

from functools import partial
from typing import NamedTuple

import numpy as np

from stockade.auditing.ledger import Ledger
from stockade.auditing.search.moves import GRID_POINTS
from stockade.auditing.search.probes import ScorerProbe
from stockade.auditing.strategies.banks import BankStrategy
from stockade.auditing.strategy import Effort
from stockade.core.arrays import Array
from stockade.core.threats.cover import greedy_cover
from stockade.core.threats.limits import Limits
from stockade.models.banks.scorer import LinearScorer

ROUNDING = 1e-12  # relative to the terms of a score


class LinearStrategy(BankStrategy[LinearScorer]):
    """Under a vote, the bound is the cost of fooling the hardest member that is needed, and a program settles rows."""

    @property
    def knows_groups(self) -> bool:
        return self.scorer.n_members == 1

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
        from stockade.auditing.search.milp import attack_by_milp
        from stockade.auditing.strategies.bank_program import bank_program

        program = partial(bank_program, self.probe, ledger, member_costs(self.probe, ledger.rows))
        # The program takes a feature's values to lie on one line, which a column that marks blanks would break.
        n_columns = np.diff(self.encoding.membership.indptr)
        proves = bool((n_columns[~self.columns.categorical] <= 1).all())
        attack_by_milp(program, proves, ledger, effort.seconds, effort.tick)


class BestEdits(NamedTuple):
    """Against one member: the best that an edit can do to each cell."""

    values: Array  # (rows, features), to be used where there is a gain
    gains: Array
    scores: Array  # per row
    error: Array  # how far rounding may have moved each score


def best_edits(probe: ScorerProbe, member: int, rows: Array) -> BestEdits:
    """For each cell of these rows, the allowed value that lowers one member's score the most."""
    assert isinstance(probe.scorer, LinearScorer)
    moves = probe.moves
    limits = moves.limits
    encoding = probe.encoding
    weights = probe.scorer.weights[member]
    bias = probe.scorer.bias[member]
    terms = encoding.apply(rows) * weights
    present = encoding.per_feature(terms)
    effects = probe.settings @ weights
    blanks = np.isnan(moves.value)

    # The best number is the same for every row, unless `max_change` stops some short of it.
    worth, move = moves.best_per_feature(np.where(blanks, -np.inf, -effects)[None])
    values = np.where(np.isfinite(worth), moves.value[move], limits.lower)
    if limits.stepped.any():
        values = limits.nearest(rows, values)
        gains = present - encoding.per_feature(encoding.apply(values) * weights)
    else:
        gains = np.where(limits.may_move(slice(None), rows, values), present + worth, 0.0)
    gains = np.maximum(gains, 0)
    if blanks.any():
        by_blanking = np.zeros(gains.shape)
        by_blanking[:, moves.feature[blanks]] = present[:, moves.feature[blanks]] - effects[blanks]
        values = np.where(by_blanking > gains, np.nan, values)
        gains = np.maximum(gains, by_blanking)
    error = ROUNDING * (np.abs(terms).sum(axis=1) + abs(bias))
    return BestEdits(values, gains, terms.sum(axis=1) + bias, error)


def cheapest_edits(gains: Array, limits: Limits, targets: Array) -> tuple[Array, Array]:
    """The cells to edit so that their gains reach each target, and a proven bound on the cost."""
    by_edit, costs = limits.per_edit(gains)
    # Where every edit that can be made costs the same, the greedy choice is exact whatever the others cost.
    if limits.movable.any() and np.ptp(limits.cost[limits.movable]) == 0:
        costs = np.full(len(costs), limits.cost[limits.movable][0])
    chosen, bounds = cheapest_cover(by_edit, costs, targets)
    return (chosen[:, limits.group] & (gains > 0) if limits.grouped else chosen), bounds


def cheapest_cover(gains: Array, costs: Array, targets: Array) -> tuple[Array, Array]:
    """The cheapest edits whose gains reach each target, and a proven bound on their cost (inf if none do)."""
    if np.ptp(costs) > 0:
        from stockade.auditing.search.knapsack import cheapest_covers  # Numba takes half a second to start

        return cheapest_covers(gains, costs, targets, np.argsort(-gains / costs, axis=1))
    return greedy_cover(gains, costs, targets)


def attack_linear(probe: ScorerProbe, ledger: Ledger) -> None:
    """Attack one linear model exactly. Where a score lands on zero within rounding, the real model decides."""
    for side in (-1, 1):
        which = ledger.open
        if not len(which):
            return
        rows = ledger.rows[which]
        best = best_edits(probe, 0, rows)
        targets = np.maximum(best.scores + side * best.error, 1e-300)
        chosen, bound = cheapest_edits(best.gains, ledger.limits, targets)
        possible = np.isfinite(bound)
        ledger.offer(which[possible], np.where(chosen, best.values, rows)[possible], "linear")
        # On the second round a cheaper set exists on paper, so the bound stays where it was.
        if probe.encoding.monotone and side < 0:
            ledger.prove(which, np.where(best.scores > best.error, bound, 0))


def member_costs(probe: ScorerProbe, rows: Array) -> Array:
    """A lower bound on the cost of fooling each member of a linear bank alone, shape (rows, members)."""
    bounds = np.zeros((len(rows), probe.scorer.n_members))
    for member in range(probe.scorer.n_members):
        best = best_edits(probe, member, rows)
        targets = best.scores - best.error
        bounds[:, member] = np.where(targets > 0, cheapest_edits(best.gains, probe.moves.limits, targets)[1], 0)
    return bounds
