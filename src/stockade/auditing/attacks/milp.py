"""Settling rows one at a time with a mixed-integer program, for as long as time allows."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from stockade.auditing.attacks.ledger import SLACK, Ledger
from stockade.core.arrays import Array

INFEASIBLE = 2  # scipy's status code
LEAST_SECONDS = 1.0  # a row gets this long if that much time is left, so that some rows finish


@dataclass(frozen=True, eq=False)
class Program:
    """Minimise `costs . v` over v in [0, 1], subject to `lower <= matrix @ v <= upper`."""

    costs: Array
    whole: Array
    matrix: Any
    lower: Array
    upper: Array
    edited_row: Callable[[Array], Array]


# From a row's number and the most that may be spent; None when that is plainly not enough.
Builder: TypeAlias = Callable[[int, float], Program | None]


def attack_by_milp(build: Builder, proves: bool, ledger: Ledger, seconds: float, tick: Callable[[float], None]) -> None:
    """Look for an evasion cheaper than the best so far. Rows nearest to being settled go first."""
    deadline, step, which = time.monotonic() + seconds, ledger.step(), ledger.open
    which = which[np.argsort(ledger.cost[which], kind="stable")]
    for done, row in enumerate(which):
        left = deadline - time.monotonic()
        if left <= 0:
            return
        tick(max(done / len(which), 1 - left / seconds))
        ceiling, rows = min(ledger.cost[row] - step, ledger.limits.cost.sum()) + SLACK, np.array([row])
        program = build(row, ceiling)
        bound = ledger.cost[row]
        if program is not None:
            constraints = [
                LinearConstraint(program.matrix, program.lower, program.upper),
                LinearConstraint(program.costs[None], -np.inf, ceiling),
            ]
            options = {
                "time_limit": min(left, max(LEAST_SECONDS, 2 * left / (len(which) - done))),
                "mip_rel_gap": 0,
            }
            result = milp(
                program.costs,
                constraints=constraints,
                integrality=program.whole,
                bounds=Bounds(0, 1),
                options=options,
            )
            if result.status != INFEASIBLE:
                dual = result.get("mip_dual_bound")
                proven = dual if dual is not None and np.isfinite(dual) else 0.0
                bound = min(bound, step * np.ceil(proven / step - 1e-4))
            if result.x is not None:
                ledger.offer(rows, program.edited_row(result.x)[None], "milp")
        if proves:
            ledger.prove(rows, bound)
