"""Choosing the attacks that suit a model, and running them on a block of rows."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from stockade.auditing.ledger import Ledger, rounded_up
from stockade.auditing.search.challenge import challenge_proofs
from stockade.auditing.search.exhaustive import attack_exhaustively
from stockade.auditing.search.gradient import attack_by_gradient
from stockade.auditing.search.greedy import FEW_MOVES, attack_greedily
from stockade.auditing.search.moves import GRID_POINTS, Moves
from stockade.auditing.search.probes import GRADIENTS, BlackBoxProbe, Probe, ScorerProbe, ValidProbe
from stockade.auditing.search.query import QueryAttack
from stockade.auditing.strategy import Effort, Strategy, target_strategy
from stockade.auditing.target import Target
from stockade.core.arrays import Array, dense
from stockade.core.errors import StockadeError, require_choice
from stockade.models.banks.scorer import Bank

ATTACKS = ("best", "gradient", "greedy", "query")
TRIES = (1, 10, 100)
EXHAUSTIVE_TRIALS = 5_000  # for each row
MAX_DISGUISES = 200


@dataclass(frozen=True)
class Attacker:
    """What the attacker knows and how hard they try. `audit` describes the fields."""

    attack: str = "best"
    gradient: str = "averaged"
    surrogate: Target | None = None
    max_edits: int = 200
    query_budget: int = 2000
    time_limit: float = 20.0
    seed: int = 0
    valid: Callable[[Any], Any] | None = None
    tries: Sequence[int] = TRIES
    n_jobs: int = -1

    def __post_init__(self) -> None:
        require_choice("attack", self.attack, ATTACKS)
        require_choice("gradient", self.gradient, GRADIENTS)
        if not (self.valid is None or callable(self.valid)):
            raise StockadeError(f"valid is {self.valid!r}; pass a function that says which rows could exist.")
        if not (self.max_edits >= 1 and self.query_budget >= 1 and self.time_limit >= 0):
            raise StockadeError("max_edits and query_budget must be at least 1, and time_limit at least 0.")

    def describe(self) -> str:
        if self.surrogate or self.attack == "gradient":
            knowledge = "knows a surrogate model" if self.surrogate else "knows the model"
            return f"{knowledge} and follows its {self.gradient} gradient (Algorithm 3)"
        if self.attack == "query":
            return f"sees only verdicts, {self.query_budget:,} for each row"
        return "knows the model and edits greedily" if self.attack == "greedy" else "knows the model"


def scorer_probe(target: Target) -> ScorerProbe:
    """A view of the target's gradients, for Algorithm 3."""
    if not isinstance(target.core, Bank) or target.encoding is None:
        raise StockadeError(f"{target.name} has no gradient to follow here; that needs a linear or kernel model.")
    moves = Moves.evenly(target.columns, target.limits, 2)
    return ScorerProbe(target.core, target.encoding, moves, target.members_to_fool(1))


class AttackSuite:
    """Every attack on one target, for one number of tries."""

    def __init__(self, target: Target, attacker: Attacker, tries: int) -> None:
        self.target = target
        self.attacker = attacker
        self.tries = tries
        self.random = np.random.default_rng(attacker.seed)
        self.strategy = None
        if target.limits.movable.any() and attacker.attack != "query":
            self.strategy = target_strategy(target, tries)
        if self.strategy:
            self.moves = self.strategy.probe.moves
        else:
            self.moves = Moves.evenly(target.columns, target.limits, GRID_POINTS)

    def evades(self, rows: Array) -> Array:
        """Whether the real model passes each edited row, and the user's function calls it valid."""
        passed = self.target.evades(rows, self.tries)
        if self.target.valid and passed.any():
            passed[passed] = self.target.valid(rows[passed])
        return passed

    def run(self, ledger: Ledger, start: int, share: float, tick: Callable[[float], None]) -> None:
        """Attack the block of rows that begins at `start`, with this `share` of the audit's work.

        `tick` takes the share of that which is done. A block's result does not depend on the others.
        """
        suite = copy(self)
        suite.random = np.random.default_rng([self.attacker.seed, start])
        suite._run(ledger, share, tick)

    def _run(self, ledger: Ledger, share: float, tick: Callable[[float], None]) -> None:
        if not len(ledger.open):
            return
        self._attack(ledger, share * self.attacker.time_limit, tick)
        if self.strategy:  # any other proof came from the real model itself
            challenge_proofs(ledger, self._disguises(), share, self.random)

    def _attack(self, ledger: Ledger, seconds: float, tick: Callable[[float], None]) -> None:
        """Run the attack that was asked for, or else the best ones that the model's openness allows."""
        attacker = self.attacker
        if attacker.surrogate or attacker.attack == "gradient":
            guide = scorer_probe(attacker.surrogate or self.target)
            attack_by_gradient(guide, attacker.gradient, self.evades, ledger, attacker.max_edits)
        elif attacker.attack == "query":
            self._query(ledger, ledger.open)
        elif attacker.attack == "greedy":
            probe = self.strategy.probe if self.strategy else self._black_box(ledger)
            self._greedy(probe, ledger)
        elif self.strategy:
            effort = Effort(attacker.max_edits, seconds, self.random, lambda done: tick(0.3 + 0.7 * done))
            self._with_full_knowledge(self.strategy, ledger, effort)
        else:
            if self.target.margins:
                self._greedy(self._black_box(ledger), ledger)
            tick(0.5)
            self._query(ledger, ledger.open)

    def _with_full_knowledge(self, strategy: Strategy, ledger: Ledger, effort: Effort) -> None:
        """Cheap attacks first, so that the costly proofs have few rows left and a low ceiling on each."""
        probe = strategy.probe
        relaxed = ledger.limits.grouped and not strategy.knows_groups
        working = Ledger(ledger.rows, ledger.cost > 0, strategy.limits, ledger.evades) if relaxed else ledger

        def take_results() -> None:
            if relaxed:
                ledger.take_evasions(working)
                ledger.prove(ledger.open, rounded_up(working.lower[ledger.open], ledger.limits))

        strategy.attack(working, effort)
        take_results()
        if relaxed or self.target.valid:  # the strategy's own searches knew nothing of these
            self._greedy(probe, ledger)
            self._query(ledger, ledger.open)
        else:
            self._query(ledger, ledger.open[np.isinf(ledger.cost[ledger.open])])
        effort.tick(0)
        if len(probe.moves) <= FEW_MOVES and len(ledger.open):
            self._enumerate(probe, ledger)
        if len(ledger.open):
            strategy.settle(working, effort)
            take_results()

    def _greedy(self, probe: Probe, ledger: Ledger) -> None:
        attack_greedily(probe, ledger, self.attacker.max_edits, self.random)
        if self.target.valid:
            attack_greedily(ValidProbe(probe, self.target.valid), ledger, self.attacker.max_edits, self.random)

    def _enumerate(self, probe: Probe, ledger: Ledger) -> None:
        """Try every combination of moves, as far as the budget of trials goes."""
        # A move that stands for an interval may be invalid where the rest of the interval is not.
        if self.target.valid and probe.moves.complete.all():
            probe = ValidProbe(probe, self.target.valid)
        budget = np.full(len(ledger.rows), EXHAUSTIVE_TRIALS)
        attack_exhaustively(
            lambda _, rows: probe.distance(rows) <= 1e-12, probe.moves, probe.covers_every_value, ledger, budget
        )

    def _black_box(self, ledger: Ledger) -> Probe:
        target = self.target
        margins = self._vote_margins if target.bank else target.margins
        if margins is None:
            raise StockadeError(f'{target.name} gives no scores to be greedy about; use attack="query".')
        return BlackBoxProbe(margins, self.moves, ledger.rows, target.closed)

    def _vote_margins(self, rows: Array) -> Array:
        """The score of the last member that must be fooled."""
        target = self.target
        assert target.bank
        scores = target.bank.member_scores(target.bank_input(rows))
        return np.sort(scores)[:, target.members_to_fool(self.tries) - 1]

    def _query(self, ledger: Ledger, which: Array) -> None:
        if len(which):
            search = QueryAttack(self.evades, self.moves, ledger, self.attacker.query_budget, self.random)
            search.run(which, self._disguises(), self.target.closed and bool(self.moves.complete.all()))

    def _disguises(self) -> Array:
        """Some benign rows."""
        benign = np.flatnonzero(~self.target.malicious)
        return dense(self.target.values[self.random.permutation(benign)[:MAX_DISGUISES]])
