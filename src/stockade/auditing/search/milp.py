"""Settling rows one at a time with a mixed-integer program, until a budget of work is spent.

The work is counted from the sizes of the programs and never from a clock, so a slow machine gives the same answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from stockade.auditing.ledger import SLACK, Ledger
from stockade.core.arrays import Array

INFEASIBLE = 2  # scipy's status code
NODE_LIMITS = (30, 300, 3_000, 30_000, 300_000)  # every row gets the first before any gets the second
# Nominal seconds for a program, for each of its entries, and for each entry at each node of the search.
PER_PROGRAM = 3e-3
PER_ENTRY = 1e-4
PER_NODE = 5e-7


@dataclass(frozen=True, eq=False)
class Program:
    """Minimise `costs . v` over v in [0, 1], subject to `lower <= matrix @ v <= upper`."""

    costs: Array
    whole: Array
    matrix: Any
    lower: Array
    upper: Array
    edited_row: Callable[[Array], Array]


class ProgramOutcome(NamedTuple):
    """What the solver found and proved for one row."""

    edited: Array | None  # the best row found
    bound: float  # on the cost of anything under the ceiling
    finished: bool


# From a row's number and the most that may be spent; None when that is plainly not enough.
Builder: TypeAlias = Callable[[int, float], Program | None]


def attack_by_milp(build: Builder, proves: bool, ledger: Ledger, seconds: float, tick: Callable[[float], None]) -> None:
    """Look for an evasion cheaper than the best so far. Rows nearest to being settled go first."""
    left = seconds
    step = ledger.step()
    finished = np.zeros(len(ledger.rows), bool)
    for nodes in NODE_LIMITS:
        which = ledger.open[~finished[ledger.open]]
        for row in which[np.argsort(ledger.cost[which], kind="stable")]:
            if left <= 0:
                return
            tick(1 - left / seconds)
            ceiling = min(ledger.cost[row] - step, ledger.limits.cost.sum()) + SLACK
            program = build(row, ceiling)
            outcome = ProgramOutcome(None, np.inf, True)
            if program is not None:
                left -= PER_PROGRAM + program.matrix.nnz * (PER_ENTRY + PER_NODE * nodes)
                outcome = _solve(program, ceiling, nodes)
            bound = min(ledger.cost[row], step * np.ceil(outcome.bound / step - 1e-4))
            finished[row] = outcome.finished
            if outcome.edited is not None:
                ledger.offer(np.array([row]), outcome.edited[None], "milp")
            if proves:
                ledger.prove(np.array([row]), bound)


def _solve(program: Program, ceiling: float, nodes: int) -> ProgramOutcome:
    constraints = [
        LinearConstraint(program.matrix, program.lower, program.upper),
        LinearConstraint(program.costs[None], -np.inf, ceiling),
    ]
    options = {"node_limit": nodes, "mip_rel_gap": 0}
    result = milp(
        program.costs, constraints=constraints, integrality=program.whole, bounds=Bounds(0, 1), options=options
    )
    if result.status == INFEASIBLE:
        return ProgramOutcome(None, np.inf, True)
    dual = result.get("mip_dual_bound")
    edited = None if result.x is None else program.edited_row(result.x)
    return ProgramOutcome(edited, dual if dual is not None and np.isfinite(dual) else 0.0, result.success)
