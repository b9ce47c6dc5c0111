"""Attacks and bounds, registered by the type of scorer that they suit."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from stockade.auditing.ledger import Ledger, rounded_up
from stockade.auditing.search.encoding import Encoding
from stockade.auditing.search.greedy import attack_greedily
from stockade.auditing.search.probes import Probe
from stockade.auditing.target import Target
from stockade.core.arrays import Array, row_blocks
from stockade.core.registry import Registry
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.models.scorer import Scorer

Model = TypeVar("Model", bound=Scorer)

# By the name of the scorer's class. A strategy is imported only when such a scorer is audited.
STRATEGIES = Registry[type["Strategy"]](
    {
        "LinearScorer": "stockade.auditing.strategies.linear:LinearStrategy",
        "KernelScorer": "stockade.auditing.strategies.kernel:KernelStrategy",
        "Forest": "stockade.auditing.trees.strategy:ForestStrategy",
        "PartlyNamedForest": "stockade.foreign.boosters.catboost_strategy:PartlyNamedStrategy",
        "Experts": "stockade.auditing.strategies.experts:ExpertsStrategy",
        "Tiers": "stockade.auditing.strategies.tiers:TiersStrategy",
    }
)


@dataclass(frozen=True, eq=False)
class Effort:
    """What a strategy may spend on one block of rows."""

    max_edits: int  # where searches give up
    seconds: float  # nominal: turn it into a count of steps and read no clock, so that every machine agrees
    random: np.random.Generator
    tick: Callable[[float], None]  # takes the share of the work done


class Strategy(ABC, Generic[Model]):
    """How to attack one type of scorer, and what can be proven about it. Rows are in the user's units.

    The audit calls `attack` and then `settle`; `--explain` calls `bound`. A scorer of scorers gets a strategy for each
    part from `of_part`, and runs it on that part's `own_ledger`.
    """

    def __init__(self, scorer: Model, encoding: Encoding, columns: Columns, limits: Limits, tries: float = 1) -> None:
        self.scorer = scorer
        self.encoding = encoding
        self.columns = columns
        self.limits = limits if self.knows_groups else limits.ungrouped()
        self.tries = tries

    @property
    def knows_groups(self) -> bool:
        """Whether its proofs allow for an edit that moves several columns. If not, it works on ungrouped limits."""
        return False

    @abstractmethod
    def make_probe(self) -> Probe:
        """The moves worth trying, and their effect on the scorer."""

    @cached_property
    def probe(self) -> Probe:
        return self.make_probe()

    def bound(self, rows: Array) -> Array:
        """The cost that is quickly proven necessary for each row to pass this scorer; 0 where nothing is."""
        return np.zeros(len(rows))

    def attack(self, ledger: Ledger, effort: Effort) -> None:
        """The cheap work: quick proofs, and searches for evasions."""
        which = ledger.open
        ledger.prove(which, self.bound(ledger.rows[which]))
        self.search(ledger, effort)

    def search(self, ledger: Ledger, effort: Effort) -> None:
        """Look for evasions, without proving anything."""
        attack_greedily(self.probe, ledger, effort.max_edits, effort.random)

    def settle(self, ledger: Ledger, effort: Effort) -> None:
        """The costly work: close the gap between bound and evasion, within `effort.seconds`."""

    def of_part(self, part: Scorer, encoding: Encoding | None = None) -> "Strategy | None":
        """The strategy for a scorer inside this one, against the same attacker."""
        return strategy_for(part, encoding or self.encoding, self.columns, self.limits, self.tries)

    def own_ledger(self, rows: Array) -> Ledger:
        """A fresh ledger in which passing this scorer is enough, whatever else the real model holds."""

        def evades(edited: Array) -> Array:
            return self.probe.distance(edited) <= 0

        return Ledger(rows, ~evades(rows), self.limits, evades)


def strategy_for(
    scorer: Scorer, encoding: Encoding, columns: Columns, limits: Limits, tries: float = 1
) -> Strategy | None:
    """The registered strategy for this scorer, if it has one."""
    name = type(scorer).__name__
    if name not in STRATEGIES:
        return None
    return STRATEGIES[name](scorer, encoding, columns, limits, tries)


def target_strategy(target: Target, tries: float = 1) -> Strategy | None:
    """The strategy for a target whose inside can be seen."""
    if target.core is None or target.encoding is None:
        return None
    return strategy_for(target.core, target.encoding, target.columns, target.limits, tries)


def proven_bounds(target: Target, rows: Array) -> Array:
    """The cost proven necessary for each row to pass as benign; 0 where nothing is proven.

    Under a random vote any draw of voters may come up, so the guarantee is for an attacker who can try without end.
    """
    strategy = target_strategy(target, math.inf)
    if strategy is None or not len(rows):
        return np.zeros(len(rows))
    if not target.limits.movable.any():
        return np.where(target.flags(rows), np.inf, 0.0)
    bounds = np.concatenate([strategy.bound(rows[block]) for block in row_blocks(len(rows), rows.shape[1])])
    if target.actions and target.actions.are_relaxed:
        return target.actions.without_token(bounds)
    return rounded_up(bounds, target.limits) if target.limits.grouped else bounds
