"""The strategy for trees that know categories by hash alone, as CatBoost's do."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from stockade.auditing.ledger import Ledger
from stockade.auditing.strategy import Effort
from stockade.auditing.trees.probe import ForestProbe
from stockade.auditing.trees.strategy import ForestStrategy
from stockade.core.arrays import Array
from stockade.foreign.boosters.catboost_trees import PartlyNamedForest


class _NamedProbe(ForestProbe):
    @property
    def covers_every_value(self) -> bool:
        return False


class PartlyNamedStrategy(ForestStrategy):
    """An evasion can use only the categories that have names. A bound must allow for the others too."""

    scorer: PartlyNamedForest

    def make_probe(self) -> ForestProbe:
        return _NamedProbe(self.scorer, self.encoding, super().make_probe().moves)

    @cached_property
    def _with_every_category(self) -> ForestStrategy:
        extra = np.array(self.scorer.n_unnamed)
        levels = tuple((*named, *[None] * count) for named, count in zip(self.columns.levels, extra, strict=True))
        columns = replace(self.columns, levels=levels, upper=self.columns.upper + extra)
        limits = self.limits._replace(upper=self.limits.upper + extra)
        return ForestStrategy(self.scorer, self.encoding, columns, limits)

    def bound(self, rows: Array) -> Array:
        return self._with_every_category.bound(rows)

    def attack(self, ledger: Ledger, effort: Effort) -> None:
        ledger.prove(ledger.open, self.bound(ledger.rows[ledger.open]))
        super().attack(ledger, effort)

    def settle(self, ledger: Ledger, effort: Effort) -> None:
        half = replace(effort, seconds=effort.seconds / 2)
        super().settle(ledger, half)
        which = ledger.open
        unnamed = self._with_every_category.own_ledger(ledger.rows[which])
        unnamed.prove(np.arange(len(which)), ledger.lower[which])
        self._with_every_category.settle(unnamed, half)
        ledger.prove(which, unnamed.lower)
