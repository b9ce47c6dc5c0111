"""The cheapest way to fool enough members of a linear bank, as a mixed-integer program.

There is a 0/1 variable for each move and for each member. Where members disagree on a numeric feature, the
best value may lie inside its range, so that move also gets a continuous extent.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from stockade.auditing.attacks.ledger import Ledger
from stockade.auditing.attacks.milp import Program
from stockade.auditing.attacks.probes import ScorerProbe
from stockade.core.arrays import Array
from stockade.scorers.banks import LinearScorer

MAX_DOMINANCE_CELLS = 1 << 26


def bank_program(probe: ScorerProbe, ledger: Ledger, member_costs: Array, row: int, ceiling: float) -> Program | None:
    scorer, moves, origin = probe.scorer, probe.moves, ledger.rows[row]
    assert isinstance(scorer, LinearScorer)
    members = np.flatnonzero(member_costs[row] <= ceiling)
    if len(members) < probe.need:
        return None
    weights, encoded = scorer.weights[members], probe.encoding.apply(origin[None])
    scores = weights @ encoded[0] + scorer.bias[members]
    gains = probe.gains(encoded, weights)
    options = np.flatnonzero(moves.allowed(origin[None])[0] & (gains > 0).any(axis=0) & (moves.cost <= ceiling))
    most = int(ceiling / moves.cost.min())
    partial: Array = ~moves.complete[moves.feature] & (gains < 0).any(axis=0)
    options = options[
        _undominated(gains[:, options], moves.cost[options], moves.feature[options], partial[options], most)
    ]
    gains, partial = gains[:, options], np.flatnonzero(partial[options])
    n_moves, n_members = len(options), len(members)
    # The highest score that a member can be left with; its indicator lifts the constraint by this much.
    highest = np.maximum(scores - np.sort(np.minimum(gains, 0))[:, :most].sum(axis=1), 0)
    outright = gains.copy()
    outright[:, partial] = 0
    feature = np.unique(moves.feature[options], return_inverse=True)[1]
    one_each = sparse.csr_array((np.ones(n_moves), (feature, np.arange(n_moves))), shape=(n_moves, n_moves))
    matrix = sparse.block_array(
        [
            [sparse.csr_array(outright), sparse.csr_array(gains[:, partial]), sparse.diags_array(-highest)],
            [None, None, sparse.csr_array(np.ones((1, n_members)))],
            [-one_each, None, None],
            [sparse.eye_array(n_moves, format="csr")[partial], -sparse.identity(len(partial)), None],
        ]
    )
    lower = np.r_[scores - highest, probe.need, np.full(n_moves, -1.0), np.zeros(len(partial))]

    def edited_row(solution: Array) -> Array:
        extent = solution[:n_moves].round()
        extent[partial] *= solution[n_moves : n_moves + len(partial)]
        return _centred(probe, origin, options, extent, partial, gains, scores)

    whole = np.r_[np.ones(n_moves), np.zeros(len(partial)), np.ones(n_members)]
    costs = np.r_[moves.cost[options], np.zeros(len(partial) + n_members)]
    return Program(costs, whole, matrix, lower, np.full(len(lower), np.inf), edited_row)


def _undominated(gains: Array, costs: Array, features: Array, partial: Array, most: int) -> Array:
    """Drop a move if `most` other features each offer one that is at least as good for every member."""
    if gains.size * len(costs) > MAX_DOMINANCE_CELLS:
        return np.ones(len(costs), bool)
    wanted = np.where(partial, np.maximum(gains, 0), gains)  # a part of a move does less harm than the whole
    better = (gains[:, :, None] >= wanted[:, None, :]).all(axis=0) & (costs[:, None] <= costs)
    better &= ~better.T | np.tri(len(costs), k=-1, dtype=bool).T
    better &= features[:, None] != features
    starts = np.flatnonzero(np.diff(features, prepend=-1))
    return np.logical_or.reduceat(better, starts).sum(axis=0) < most if len(costs) else np.ones(0, bool)


def _centred(
    probe: ScorerProbe,
    origin: Array,
    options: Array,
    extent: Array,
    partial: Array,
    gains: Array,
    scores: Array,
) -> Array:
    """The edited row. The solver leaves partial moves on the very edge, so they are moved to the safest point."""
    moves, used = probe.moves, partial[extent[partial] > 0]
    if len(used):
        fooled = np.argsort(scores - gains @ extent)[: probe.need]
        extent[used] = 0
        rest, ones = (scores - gains @ extent)[fooled], np.ones((len(fooled), 1))
        bounds = [(0, 1)] * len(used) + [(None, None)]
        safest = linprog(-np.eye(len(used) + 1)[-1], np.hstack([-gains[fooled][:, used], ones]), -rest, bounds=bounds)
        extent[used] = safest.x[:-1]
    row, made = origin.copy(), np.flatnonzero(extent > 0)
    feature, value = moves.feature[options[made]], moves.value[options[made]]
    between = np.where(extent[made] == 1, value, origin[feature] + extent[made] * (value - origin[feature]))
    row[feature] = np.where(moves.limits.integer[feature], between.round(), between)
    return row
