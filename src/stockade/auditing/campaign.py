"""Choosing the attacks that suit a model, and running them on a block of rows."""

import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np

from stockade.auditing.attacks.exhaustive import attack_exhaustively
from stockade.auditing.attacks.gradient import attack_by_gradient
from stockade.auditing.attacks.greedy import FEW_MOVES, attack_greedily
from stockade.auditing.attacks.ledger import Ledger
from stockade.auditing.attacks.linear import attack_linear, member_costs
from stockade.auditing.attacks.moves import Moves
from stockade.auditing.attacks.probes import GRADIENTS, BlackBoxProbe, Probe, ScorerProbe
from stockade.auditing.attacks.query import QueryAttack
from stockade.auditing.attacks.rbf_bound import bound_rbf, weight_norm
from stockade.auditing.target import Target
from stockade.core.arrays import Array, dense
from stockade.core.errors import StockadeError, require_choice
from stockade.scorers.banks import Bank, KernelScorer, LinearScorer

ATTACKS = ("best", "gradient", "greedy", "query")
EXHAUSTIVE_TRIALS = 5_000  # for each row
GRID_POINTS = 5  # values tried across a numeric range where the best one may lie inside it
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

    def __post_init__(self) -> None:
        require_choice("attack", self.attack, ATTACKS)
        require_choice("gradient", self.gradient, GRADIENTS)
        if not (self.max_edits >= 1 and self.query_budget >= 1 and self.time_limit >= 0):
            raise StockadeError("max_edits and query_budget must be at least 1, and time_limit at least 0.")

    def describe(self) -> str:
        if self.surrogate or self.attack == "gradient":
            knowledge = "knows a surrogate model" if self.surrogate else "knows the model"
            return f"{knowledge} and follows its {self.gradient} gradient (Algorithm 3)"
        if self.attack == "query":
            return f"sees only verdicts, {self.query_budget:,} for each row"
        return "knows the model" + " and edits greedily" * (self.attack == "greedy")


def scorer_probe(target: Target, tries: int = 1, points: int = 2) -> ScorerProbe:
    if not isinstance(target.core, Bank) or target.encoding is None:
        raise StockadeError(f"{target.name} has no gradient to follow here; that needs a linear or kernel model.")
    moves = Moves.evenly(target.columns, target.limits, points)
    return ScorerProbe(target.core, target.encoding, moves, target.members_to_fool(tries))


class Campaign:
    """Every attack on one target, for one number of tries."""

    def __init__(self, target: Target, attacker: Attacker, tries: int) -> None:
        self.target, self.attacker, self.tries = target, attacker, tries
        self.evades = partial(target.evades, tries=tries)
        self.random = np.random.default_rng(attacker.seed)
        core = target.core
        self.linear = isinstance(core, LinearScorer) and target.encoding is not None and target.encoding.monotone
        self.single = isinstance(core, Bank) and core.n_members == 1
        self.white_box, self._rbf_norm = self._white_box(), self._weight_norm() if attacker.attack == "best" else None
        self.moves = (
            self.white_box.moves if self.white_box else Moves.evenly(target.columns, target.limits, GRID_POINTS)
        )

    def for_block(self, start: int) -> "Campaign":
        """A copy with randomness of its own, so that a block's result does not depend on the others."""
        own = copy(self)
        own.random = np.random.default_rng([self.attacker.seed, start])
        return own

    def _white_box(self) -> Probe | None:
        target = self.target
        if target.core is None or target.encoding is None or self.attacker.attack == "query":
            return None
        if isinstance(target.core, Bank):
            return scorer_probe(target, self.tries, 2 if self.linear else GRID_POINTS)
        from stockade.auditing.attacks.forest import ForestProbe, moves_between_thresholds

        moves = moves_between_thresholds(target.core, target.encoding, target.columns, target.limits)
        return ForestProbe(target.core, target.encoding, moves) if len(moves) else None

    def run(self, ledger: Ledger, seconds: float, tick: Callable[[float], None]) -> None:
        """`seconds` is this block's share of the time for proofs. `tick` takes the share of the work done."""
        attacker, probe = self.attacker, self.white_box
        if not len(ledger.open):
            return
        if attacker.surrogate or attacker.attack == "gradient":
            guide = scorer_probe(attacker.surrogate or self.target)
            attack_by_gradient(guide, attacker.gradient, self.evades, ledger, attacker.max_edits)
        elif attacker.attack == "query":
            self._query(ledger, ledger.open)
        elif attacker.attack == "greedy":
            attack_greedily(probe or self._black_box(ledger), ledger, attacker.max_edits, self.random)
        elif probe is None:
            if self.target.margins:
                attack_greedily(self._black_box(ledger), ledger, attacker.max_edits, self.random)
            tick(0.5)
            self._query(ledger, ledger.open)
        else:
            self._with_full_knowledge(probe, ledger, seconds, tick)

    def _with_full_knowledge(self, probe: Probe, ledger: Ledger, seconds: float, tick: Callable[[float], None]) -> None:
        program = None
        if isinstance(probe, ScorerProbe):
            if isinstance(probe.scorer, LinearScorer) and self.single:
                attack_linear(probe, ledger)
                if self.linear:
                    return
            elif self.linear:
                from stockade.auditing.attacks.bank_program import bank_program

                alone = member_costs(probe, ledger.rows)
                ledger.prove(ledger.open, np.sort(alone[ledger.open])[:, probe.need - 1])
                program = partial(bank_program, probe, ledger, alone)
            elif self._rbf_norm is not None:
                bound_rbf(probe, self._rbf_norm, ledger)
            if len(ledger.open):
                attack_by_gradient(
                    probe, "averaged", lambda rows: probe.distance(rows) <= 0, ledger, self.attacker.max_edits
                )
        else:
            from stockade.auditing.attacks.forest import ForestProbe
            from stockade.auditing.attacks.forest_program import forest_program

            assert isinstance(probe, ForestProbe)
            program = partial(forest_program, probe, ledger) if probe.regular else None
        attack_greedily(probe, ledger, self.attacker.max_edits, self.random)
        self._query(ledger, ledger.open[np.isinf(ledger.cost[ledger.open])])
        tick(0.3)
        deadline = time.monotonic() + seconds
        if len(probe.moves) <= FEW_MOVES and len(ledger.open):
            budget = np.full(len(ledger.rows), EXHAUSTIVE_TRIALS)
            attack_exhaustively(
                lambda _, rows: probe.distance(rows) <= 1e-12,
                probe.moves,
                probe.covers_every_value,
                ledger,
                budget,
            )
        if program and len(ledger.open):
            from stockade.auditing.attacks.milp import attack_by_milp

            proves = self.linear or probe.covers_every_value
            attack_by_milp(program, proves, ledger, deadline - time.monotonic(), lambda done: tick(0.3 + 0.7 * done))

    def _weight_norm(self) -> float | None:
        core, encoding = self.target.core, self.target.encoding
        if isinstance(core, KernelScorer) and core.kernel.name == "rbf" and self.single:
            return weight_norm(core) if encoding and encoding.monotone else None
        return None

    def _black_box(self, ledger: Ledger) -> Probe:
        target = self.target
        if target.bank:
            bank, need = target.bank, target.members_to_fool(self.tries)
            return BlackBoxProbe(
                lambda rows: np.sort(bank.member_scores(target.bank_input(rows)))[:, need - 1],
                self.moves,
                ledger.rows,
            )
        if target.margins is None:
            raise StockadeError(f'{target.name} gives no scores to be greedy about; use attack="query".')
        return BlackBoxProbe(target.margins, self.moves, ledger.rows)

    def _query(self, ledger: Ledger, which: Array) -> None:
        if len(which):
            benign = np.flatnonzero(~self.target.malicious)
            disguises = dense(self.target.values[self.random.permutation(benign)[:MAX_DISGUISES]])
            QueryAttack(self.evades, self.moves, ledger, self.attacker.query_budget, self.random).run(which, disguises)
