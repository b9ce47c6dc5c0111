"""The strategy for tree ensembles."""

from functools import cached_property

import numpy as np

from stockade.auditing.ledger import SLACK, Ledger
from stockade.auditing.search.greedy import attack_greedily
from stockade.auditing.strategy import Effort, Strategy
from stockade.auditing.trees.probe import ForestProbe
from stockade.auditing.trees.problem import Edits
from stockade.auditing.trees.search import FOUND, IMPOSSIBLE, STAY, Searcher
from stockade.auditing.trees.splits import moves_between_thresholds
from stockade.core.arrays import Array
from stockade.core.threats.limits import common_unit
from stockade.models.trees.scorer import Forest

NAME = "branch and bound"
WORK_PER_SECOND = 60_000_000  # about what one core does
QUICK_WORK_PER_NODE = 50  # for each row, before the costly work starts
GLANCE_WORK_PER_NODE = 3  # enough for the search to look at its first branch
ROUNDING = 1e-11  # of the search's own sums
LEAST_STEP = 1e-7  # between two totals of costs that have no common unit


class ForestStrategy(Strategy[Forest]):
    """A branch and bound proves budgets too small, from the least upwards, until it finds an evasion within one."""

    knows_groups = True

    def make_probe(self) -> ForestProbe:
        moves = moves_between_thresholds(self.scorer, self.encoding, self.columns, self.limits)
        return ForestProbe(self.scorer, self.encoding, moves)

    @cached_property
    def probe(self) -> ForestProbe:
        return self.make_probe()

    def bound(self, rows: Array) -> Array:
        ledger = self.own_ledger(rows)
        self._prove_hopeless_at_a_glance(ledger)
        self._search_rows(ledger, ledger.open, self._quick_work)
        return ledger.lower

    def attack(self, ledger: Ledger, effort: Effort) -> None:
        self._prove_hopeless_at_a_glance(ledger)
        self._search_rows(ledger, ledger.open, self._quick_work)
        attack_greedily(self.probe, ledger, effort.max_edits, effort.random)

    def settle(self, ledger: Ledger, effort: Effort) -> None:
        """Share the work among the open rows. What the easy ones leave goes to the others, nearest first."""
        total = effort.seconds * WORK_PER_SECOND
        left = total
        work_limit = self._quick_work
        which = ledger.open
        while len(which):
            work_limit = int(min(max(left / len(which), 3 * work_limit), 2**60))
            turn = which[np.argsort(ledger.lower[which], kind="stable")][: int(min(left / work_limit, len(which)))]
            if not len(turn):
                return
            work = self._search_rows(ledger, turn, work_limit)
            left -= work.sum()
            effort.tick(float(np.nan_to_num(min(1 - left / total, 1))))
            # A row that had work to spare and is still open was refused by the real model. More would not help.
            which = np.setdiff1d(np.intersect1d(which, ledger.open), turn[work < work_limit])

    @property
    def _quick_work(self) -> int:
        return QUICK_WORK_PER_NODE * max(len(self.scorer.nodes.column), 2000)

    @property
    def _margin(self) -> float:
        return self.scorer.rounding + ROUNDING

    def _search_rows(self, ledger: Ledger, which: Array, work_limit: int) -> Array:
        """Search each row with this much work, and return what each took.

        Proofs are for a goal just above the threshold, since the real model rounds its sums. If it refuses what is
        found there, the search aims just below, for an evasion alone.
        """
        margin = self._margin
        work, refused = self._raise_budgets(ledger, which, work_limit, margin)
        if refused.any():
            work[refused] += self._raise_budgets(ledger, which[refused], work_limit, -margin)[0]
        # A row that no edits can help would otherwise climb through every budget.
        unevaded = np.isin(which, ledger.open) & np.isinf(ledger.cost[which])
        work[unevaded] += self._search_without_budget(ledger, which[unevaded], work_limit)
        return work

    def _prove_hopeless_at_a_glance(self, ledger: Ledger) -> None:
        """Settle the rows whose lowest reachable leaves add up to too much, as they do in rising trees."""
        if not (self.limits.rises & self.limits.falls).all():
            self._search_without_budget(ledger, ledger.open, GLANCE_WORK_PER_NODE * len(self.scorer.nodes.column))

    def _search_without_budget(self, ledger: Ledger, which: Array, work_limit: int) -> Array:
        """Try to prove that these rows can never evade, and return the work that each took."""
        if not len(which):
            return np.zeros(0, np.int64)
        budgets = np.full(len(which), np.inf)
        outcome, work, _ = self._try(ledger, which, budgets, np.full(len(which), work_limit), self._margin)
        if self.probe.covers_every_value:
            ledger.prove(which[outcome == IMPOSSIBLE], np.inf)
        return work

    def _raise_budgets(self, ledger: Ledger, which: Array, work_limit: int, goal: float) -> tuple[Array, Array]:
        """The work that each row took, and whether the real model refused its evasion."""
        step = common_unit(self.limits.cost) or LEAST_STEP
        everything = self.limits.edit_costs[np.unique(self.limits.group[self.probe.moves.feature])].sum()
        floor = ledger.lower[which]
        work = np.zeros(len(which), np.int64)
        refused = np.zeros(len(which), bool)
        while len(live := np.flatnonzero((floor < ledger.cost[which] - SLACK) & (work <= work_limit) & ~refused)):
            rows = which[live]
            budget = np.minimum(floor[live] + ledger.least, ledger.cost[rows]) - step
            budget = np.maximum(budget, floor[live])
            outcome, spent, refused[live] = self._try(ledger, rows, budget, work_limit - work[live], goal)
            work[live] += spent
            beyond = np.where(budget + SLACK >= everything, np.inf, step * np.floor(budget / step + 1.001))
            floor[live] = np.where(outcome == IMPOSSIBLE, beyond, floor[live])
        if goal > 0 and self.probe.covers_every_value:
            ledger.prove(which, np.minimum(floor, ledger.cost[which]))
        return work, refused

    def _try(
        self, ledger: Ledger, which: Array, budgets: Array, work_limits: Array, goal: float
    ) -> tuple[Array, Array, Array]:
        """One search for each row: its outcome, its work, and whether the ledger refused what it found."""
        searcher = Searcher(self.scorer.nodes, self.probe.splits, self._edits)
        moves = self.probe.moves
        rows = ledger.rows[which]
        cells = self.probe.cells(rows)
        allowed = np.ascontiguousarray(moves.allowed(rows))
        below = np.zeros((len(rows), len(moves) + 1), np.int64)
        np.cumsum(moves.value < rows[:, moves.feature], axis=1, out=below[:, 1:])
        pivots = np.ascontiguousarray(moves.first[:-1] + np.diff(below[:, moves.first], axis=1))

        outcome = np.empty(len(rows), np.int64)
        work = np.empty(len(rows), np.int64)
        for index, (budget, work_limit) in enumerate(zip(budgets + SLACK, work_limits.tolist(), strict=True)):
            outcome[index], work[index], chosen = searcher.search(
                cells[index], allowed[index], pivots[index], budget, goal - self.scorer.bias, work_limit
            )
            if outcome[index] == FOUND:
                rows[index] = moves.applied(rows[[index]], chosen[chosen != STAY][None])[0]
        refused = outcome == FOUND
        refused[refused] = ~ledger.offer(which[refused], rows[refused], NAME)
        return outcome, work, refused

    @cached_property
    def _edits(self) -> Edits:
        group = self.limits.group
        members = np.argsort(group, kind="stable")
        leader = members[np.searchsorted(group[members], group)]
        following = np.roll(members, -1)
        next_member = np.empty(len(group), np.int64)
        next_member[members] = np.where(group[following] == group[members], following, leader[members])
        return Edits(leader, next_member, self.limits.cost.astype(np.float64))
