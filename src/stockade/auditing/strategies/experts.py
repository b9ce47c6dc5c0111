"""The strategy for a bank of additive experts. Each expert alone is attacked exactly, which bounds the bank."""

from functools import cached_property, partial

import numpy as np
from scipy import sparse

from stockade.auditing.ledger import Ledger
from stockade.auditing.search.encoding import Encoding, side_by_side
from stockade.auditing.search.milp import Program, attack_by_milp
from stockade.auditing.search.moves import Moves
from stockade.auditing.search.probes import Probe
from stockade.auditing.strategies.linear import cheapest_edits
from stockade.auditing.strategy import Effort, Strategy
from stockade.auditing.trees.splits import moves_between_cuts
from stockade.core.arrays import Array
from stockade.models.experts.scorer import UNIT, Experts

BOUNDING_EXPERTS = 6  # a quick bound tries those with the highest scores
ROUNDING = 1e-9


class ExpertsProbe(Probe):
    """The distance is the length of the vector of scores above zero, so an edit earns credit from every expert."""

    shortlist = 3
    restarts = 2

    def __init__(self, experts: Experts, encoding: Encoding, moves: Moves) -> None:
        self.experts = experts
        self.encoding = encoding
        self.moves = moves
        self.values = experts.points * UNIT
        # Sparse, shape (features, binned columns): which of those each feature feeds.
        self.feeds = sparse.csr_array(encoding.membership[:, experts.bins.columns])
        rows, line = side_by_side(moves.feature, moves.value, encoding.sample)
        landings = self.feeds[moves.feature]
        move = np.repeat(np.arange(len(moves)), np.diff(landings.indptr))
        bins = self.located(rows)[line[move], landings.indices]
        chosen = sparse.csr_array((landings.data, bins, landings.indptr), shape=(len(moves), len(self.values)))
        self.after = np.ascontiguousarray((chosen @ self.values).T)  # (experts, moves): the feature's points then

    @property
    def covers_every_value(self) -> bool:
        return self.encoding.monotone or super().covers_every_value

    def located(self, rows: Array) -> Array:
        return self.experts.located(self.encoding.apply(rows))

    def expert_scores(self, rows: Array) -> Array:
        return self.experts.expert_scores(self.encoding.apply(rows))

    def distance(self, rows: Array) -> Array:
        scores = self.expert_scores(rows)
        return np.linalg.norm(np.maximum(scores, 0), axis=1) + np.minimum(scores.max(axis=1), 0)

    def promise(self, which: Array, rows: Array) -> Array:
        excess = np.maximum(self.expert_scores(rows), 0)
        mixture = excess / np.maximum(np.linalg.norm(excess, axis=1, keepdims=True), 1e-300)
        present = np.take_along_axis(mixture @ self.values.T, self.located(rows), axis=1) @ self.feeds.T
        return present[:, self.moves.feature] - mixture @ self.after

    def gains(self, located: Array, chosen: Array) -> Array:
        """What each move takes from the expert `chosen` for each row, shape (rows, moves)."""
        present = self.values[located, chosen[:, None]] @ self.feeds.T
        return present[:, self.moves.feature] - self.after[chosen]


class ExpertsStrategy(Strategy[Experts]):
    """A row passes only when every expert is down, so the dearest of them is a bound. A program closes the gap."""

    knows_groups = True

    def make_probe(self) -> ExpertsProbe:
        bins = self.scorer.bins
        moves = moves_between_cuts(bins.columns[bins.cut_owner], bins.cuts, self.encoding, self.columns, self.limits)
        return ExpertsProbe(self.scorer, self.encoding, moves)

    @cached_property
    def probe(self) -> ExpertsProbe:
        return self.make_probe()

    def bound(self, rows: Array) -> Array:
        probe = self.probe
        bounds = np.zeros(len(rows))
        if not probe.covers_every_value or not len(probe.moves):
            return bounds
        scores = probe.expert_scores(rows) - ROUNDING
        located = probe.located(rows)
        allowed = probe.moves.allowed(rows)
        movable = np.flatnonzero(np.diff(probe.moves.first))
        for chosen in np.argsort(-scores, axis=1).T[:BOUNDING_EXPERTS]:
            targets = scores[np.arange(len(rows)), chosen]
            firing = np.flatnonzero(targets > 0)
            by_move = probe.gains(located[firing], chosen[firing]) * allowed[firing]
            gains = np.zeros((len(firing), self.limits.n_features))
            gains[:, movable] = np.maximum.reduceat(by_move, probe.moves.first[movable], axis=1)
            costs = cheapest_edits(np.maximum(gains, 0), self.limits, targets[firing])[1]
            bounds[firing] = np.maximum(bounds[firing], costs)
        return bounds

    def settle(self, ledger: Ledger, effort: Effort) -> None:
        program = partial(self._program, ledger.rows)
        attack_by_milp(program, self.probe.covers_every_value, ledger, effort.seconds, effort.tick)

    def _program(self, rows: Array, index: int, ceiling: float) -> Program | None:
        """A variable for each useful move, and one for each edit, which is paid for if any of its moves is made."""
        probe = self.probe
        row = rows[[index]]
        scores = probe.expert_scores(row)[0]
        gains = probe.gains(probe.located(row), np.arange(len(scores)))
        useful = np.flatnonzero(probe.moves.allowed(row)[0] & (gains > 0).any(axis=0))
        if not len(useful):
            return None
        moves = probe.moves.take(useful)
        features, feature_of = np.unique(moves.feature, return_inverse=True)
        edits, edit_of = np.unique(self.limits.group[features], return_inverse=True)
        made = sparse.csr_array((np.ones(len(moves)), (feature_of, np.arange(len(moves)))))
        paid = sparse.csr_array((-np.ones(len(features)), (np.arange(len(features)), edit_of)))
        # Gains are whole units, so a target can be rounded up to one. Half a unit of slack defeats the solver's own.
        targets = UNIT * (np.ceil((scores - ROUNDING) / UNIT) - 0.5)
        return Program(
            costs=np.r_[np.zeros(len(moves)), self.limits.edit_costs[edits]],
            whole=np.ones(len(moves) + len(edits)),
            matrix=sparse.block_array([[sparse.csr_array(gains[:, useful]), None], [made, paid]], format="csr"),
            lower=np.r_[targets, np.full(len(features), -np.inf)],
            upper=np.r_[np.full(len(scores), np.inf), np.zeros(len(features))],
            edited_row=lambda solution: moves.applied(row, np.flatnonzero(solution[: len(moves)] > 0.5)[None])[0],
        )
