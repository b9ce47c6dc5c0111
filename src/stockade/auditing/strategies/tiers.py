"""The strategy for tiers. A bound on any one holds for the whole, but an evasion must pass them all."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stockade.auditing.ledger import Ledger
from stockade.auditing.search.encoding import Encoding
from stockade.auditing.search.greedy import attack_greedily
from stockade.auditing.search.moves import GRID_POINTS, Moves
from stockade.auditing.search.probes import Probe
from stockade.auditing.strategy import Effort, Strategy, strategy_for
from stockade.auditing.trees.splits import moves_from_starts
from stockade.core.arrays import Array
from stockade.models.tiered.blanks import HARD, RISING
from stockade.models.tiers.scorer import Tier, Tiers

FEW_EDITS = 4  # once this many are proven, the tiers built for accuracy will seldom prove more
TYPICAL_LEVEL = -3.0  # tiers' distances are compared in units of the way from their threshold down to here
SEARCHES_PER_SECOND = 100_000  # rows times edits times restarts


class TierStrategies(NamedTuple):
    """One tier, and its strategies if it has any."""

    tier: Tier
    encoding: Encoding
    strategy: Strategy | None  # for evasions
    prover: Strategy | None  # for bounds. It also lets the attacker blank the columns that never had a blank

    def distance(self, rows: Array) -> Array:
        if self.strategy:
            return self.strategy.probe.distance(rows)
        return self.tier.scorer.scores(self.encoding.apply(rows))

    @property
    def scale(self) -> float:
        return max(-self.tier.curve.inverse(TYPICAL_LEVEL), 1e-9)


class TiersProbe(Probe):
    """The distance is the sum of those of the tiers that fire."""

    shortlist = 4
    restarts = 0

    def __init__(self, parts: Sequence[TierStrategies], moves: Moves) -> None:
        self.parts = parts
        self.moves = moves
        self._probes = [part.strategy.probe if part.strategy else None for part in parts]
        self._own_moves = [_places_among(moves, probe.moves) if probe else None for probe in self._probes]
        if None in self._probes:  # nothing foresees what a move does to that tier
            self.shortlist = 32

    @property
    def covers_every_value(self) -> bool:
        return all(probe and probe.covers_every_value for probe in self._probes) or super().covers_every_value

    def distance(self, rows: Array) -> Array:
        distances = np.array([part.distance(rows) / part.scale for part in self.parts])
        return np.fmax(distances, 0).sum(axis=0) + np.fmin(np.fmax.reduce(distances), 0)

    def promise(self, which: Array, rows: Array) -> Array:
        """A tier that is quiet counts against the moves that would make it fire."""
        total = np.zeros((len(rows), len(self.moves)))
        for part, probe, own_moves in zip(self.parts, self._probes, self._own_moves, strict=True):
            if probe:
                distance = probe.distance(rows)[:, None]
                gains = np.fmax(distance, 0) - np.fmax(distance - probe.promise(which, rows), 0)
                total += (gains / part.scale)[:, own_moves]
        return total


def _places_among(moves: Moves, coarser: Moves) -> Array:
    """For each move, the one in a coarser list that stands for it."""

    def keys(feature: Array, value: Array) -> Array:
        """Complex numbers sort by their real part first. A blank comes last."""
        return feature + 1j * np.nan_to_num(value, nan=np.finfo(float).max)

    starts = keys(coarser.feature, np.where(np.isnan(coarser.value), np.nan, coarser.start))
    return np.maximum(np.searchsorted(starts, keys(moves.feature, moves.value), "right") - 1, 0)


class TiersStrategy(Strategy[Tiers]):
    """Each tier is attacked alone for its bound, and then all together for an evasion."""

    knows_groups = True

    @cached_property
    def parts(self) -> list[TierStrategies]:
        """The last tier first, since by custom it is the hardest."""
        parts = []
        for tier in reversed(self.scorer.tiers):
            encoding = self.encoding if tier.columns is None else _narrowed(self.encoding, tier)
            strategy = self.of_part(tier.scorer, encoding)
            parts.append(TierStrategies(tier, encoding, strategy, self._prover(tier, encoding, strategy)))
        return parts

    def _prover(self, tier: Tier, encoding: Encoding, strategy: Strategy | None) -> Strategy | None:
        """Tiers take blanks whether or not the threat model speaks of them, so no proof may fall to one."""
        limits = self.limits
        blank = limits.blank | (limits.movable & limits.fills)
        try:
            encoded = encoding.apply(np.where(blank, np.nan, encoding.sample)[None])
        except ValueError:  # a step of a pipeline refuses blanks
            return strategy
        if not np.isfinite(tier.scorer.scores(encoded)).all():
            return None
        return strategy_for(tier.scorer, encoding, self.columns, limits._replace(blank=blank), self.tries)

    def make_probe(self) -> TiersProbe:
        """Its moves cut each range wherever any tier's do."""
        coarse = Moves.evenly(self.columns, self.limits, GRID_POINTS)
        lists = [part.strategy.probe if part.strategy else None for part in self.parts]
        feature = []
        start = []
        for probe in lists:
            moves = probe.moves if probe else coarse
            numbers = ~np.isnan(moves.value)
            feature.append(moves.feature[numbers])
            start.append((moves.start if probe and probe.covers_every_value else moves.value)[numbers])
        moves = moves_from_starts(np.concatenate(feature), np.concatenate(start), self.columns, self.limits)
        return TiersProbe(self.parts, moves)

    def bound(self, rows: Array) -> Array:
        bounds = np.zeros(len(rows))
        least = self.limits.least_cost
        for part in self.parts:
            enough = np.inf if part.tier.name in (HARD, RISING) else FEW_EDITS * least
            firing = np.flatnonzero((bounds < enough) & (part.distance(rows) > 0))
            if len(firing):
                proven = part.prover.bound(rows[firing]) if part.prover else 0
                bounds[firing] = np.maximum(bounds[firing], np.maximum(proven, least))
        return bounds

    def attack(self, ledger: Ledger, effort: Effort) -> None:
        which = ledger.open
        ledger.prove(which, self.bound(ledger.rows[which]))
        attack_greedily(self.probe, ledger, effort.max_edits, effort.random)
        for part in self.parts:
            which = ledger.open[ledger.lower[ledger.open] < FEW_EDITS * ledger.least]
            if part.strategy and len(which):
                alone = _ledger_alone(part.strategy, ledger, which)
                part.strategy.attack(alone, effort)
                ledger.take_evasions(alone, which)

    def settle(self, ledger: Ledger, effort: Effort) -> None:
        """Half the work goes to more searches for evasions, and half to each tier's own proofs."""
        if effort.seconds <= 0:
            return
        work = np.minimum(ledger.cost[ledger.open], effort.max_edits).sum()
        probe = TiersProbe(self.parts, self.probe.moves)
        probe.restarts = int(min(SEARCHES_PER_SECOND * effort.seconds / 2 / (1 + len(probe.moves) / 300) / work, 24))
        if probe.restarts:
            attack_greedily(probe, ledger, effort.max_edits, effort.random)
        share = replace(effort, seconds=effort.seconds / 2 / len(self.parts))
        for part in self.parts:
            which = ledger.open
            if part.prover and len(which):
                alone = _ledger_alone(part.prover, ledger, which)
                part.prover.attack(alone, share)
                # A tier's own proofs cannot help where it is evaded for no more than is proven already.
                hopeless = alone.cost <= ledger.lower[which]
                alone.prove(np.flatnonzero(hopeless), alone.cost[hopeless])
                if len(alone.open):
                    part.prover.settle(alone, share)
                ledger.prove(which, alone.lower)
                ledger.take_evasions(alone, which)


def _ledger_alone(strategy: Strategy, ledger: Ledger, which: Array) -> Ledger:
    """A ledger of these rows against one tier. What passes all tiers passes that one."""
    alone = strategy.own_ledger(ledger.rows[which])
    alone.offer(np.arange(len(which)), ledger.best[which], "")
    return alone


def _narrowed(encoding: Encoding, tier: Tier) -> Encoding:
    return replace(encoding, apply=lambda rows: tier.view(encoding.apply(rows)), owner=encoding.owner[tier.columns])
