"""Auditing under groups that overlap, and features that are free, with attacks and bounds that know of neither.

The first run is on the relaxation of `Actions`, which settles free features. Then, cheapest first, the attacker is
given each set of the overlapping groups at its price and denied the others, which leaves an ordinary problem. A row's
hardness is the least over those sets, so its bound is the least of theirs, or the price of the first set not tried.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from stockade.auditing.attacks import Attacker, AttackSuite
from stockade.auditing.ledger import SLACK, Ledger
from stockade.auditing.target import Target
from stockade.core.arrays import Array
from stockade.core.threats.actions import Actions

MOST_SETS = 64  # all that six overlapping groups can form


class ActionSuite:
    """Stands in for an `AttackSuite`, and runs one for each ordinary problem."""

    def __init__(self, target: Target, actions: Actions, attacker: Attacker, tries: int) -> None:
        self.actions = actions
        self.tries = tries
        overlapping = actions.overlapping
        sets = list(islice(actions.cheapest_first(overlapping), MOST_SETS + 1)) if len(overlapping) else []
        self._sets = [paid for _, paid in sets[:MOST_SETS]]
        self._prices = [*(price for price, _ in sets), np.inf]
        if attacker.attack == "query":  # its budget is for all runs together
            attacker = replace(attacker, query_budget=max(1, attacker.query_budget // (1 + len(self._sets))))
        self._target = target
        self._attacker = attacker
        self._suites: dict[tuple[int, ...] | None, AttackSuite] = {}
        self.moves = self._suite(None).moves
        self.evades = self._suite(None).evades

    def _suite(self, paid: tuple[int, ...] | None) -> AttackSuite:
        if paid not in self._suites:
            target = replace(self._target, limits=self.actions.priced(self._target.limits, paid))
            self._suites[paid] = AttackSuite(target, self._attacker, self.tries)
        return self._suites[paid]

    def run(self, ledger: Ledger, start: int, share: float, tick: Callable[[float], None]) -> None:
        """As `AttackSuite.run`. The relaxation and the sets get half of the work each."""
        which = ledger.open
        ledger.prove(which, self._bounds(None, ledger, which, start, share / 2 if self._sets else share))
        least = np.full(len(ledger.rows), np.inf)  # over the sets so far
        for turn, paid in enumerate(self._sets):
            tick(turn / len(self._sets))
            price = self._prices[turn]
            which = ledger.open
            if not len(which):
                return
            bounds = price + self._bounds(paid, ledger, which, start, share / 2 / len(self._sets))
            least[which] = np.minimum(least[which], bounds)
            ledger.prove(which, np.minimum(least[which], self._prices[turn + 1]).round(9))

    def _bounds(self, paid: tuple[int, ...] | None, ledger: Ledger, which: Array, start: int, share: float) -> Array:
        """Attack these rows in one ordinary problem. Its evasions go to the ledger, and its bounds are returned."""
        suite = self._suite(paid)
        part = Ledger(ledger.rows[which], np.ones(len(which), bool), suite.target.limits, suite.evades)
        suite.run(part, start, share, lambda _: None)
        ledger.take_evasions(part, which)
        # A proof that an evasion broke claims everything, so that the audit sees it broken and drops all proofs.
        return np.where(part.cost < part.lower - SLACK, np.inf, self.actions.without_token(part.lower))
