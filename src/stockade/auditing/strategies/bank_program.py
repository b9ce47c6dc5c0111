"""The cheapest way to fool enough members of a linear bank, as a mixed-integer program.

There is a 0/1 variable for each move and for each member. Where members disagree on a numeric feature, the
best value may lie inside its range, so that move also gets a continuous extent.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from stockade.auditing.ledger import Ledger
from stockade.auditing.search.milp import Program
from stockade.auditing.search.moves import Moves
from stockade.auditing.search.probes import ScorerProbe
from stockade.core.arrays import Array
from stockade.models.banks.scorer import LinearScorer

MAX_DOMINANCE_CELLS = 1 << 26


def bank_program(probe: ScorerProbe, ledger: Ledger, member_costs: Array, row: int, ceiling: float) -> Program | None:
    """The program for one row, or None if too few members can be fooled within `ceiling`."""
    unedited = ledger.rows[row]
    if probe.moves.stepped.any():
        probe = _around(probe, unedited)
    scorer = probe.scorer
    moves = probe.moves
    assert isinstance(scorer, LinearScorer)
    members = np.flatnonzero(member_costs[row] <= ceiling)
    if len(members) < probe.need:
        return None
    weights = scorer.weights[members]
    encoded = probe.encoding.apply(unedited[None])
    scores = weights @ encoded[0] + scorer.bias[members]
    gains = probe.gains(encoded, weights)
    options = np.flatnonzero(moves.allowed(unedited[None])[0] & (gains > 0).any(axis=0) & (moves.cost <= ceiling))
    most = int(ceiling / moves.cost.min())
    partial: Array = ~moves.complete[moves.feature] & ~np.isnan(moves.value) & (gains < 0).any(axis=0)
    options = options[
        _undominated(gains[:, options], moves.cost[options], moves.feature[options], partial[options], most)
    ]
    gains = gains[:, options]
    partial = np.flatnonzero(partial[options])
    n_moves = len(options)
    n_members = len(members)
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
        return _centred(probe, unedited, options, extent, partial, gains, scores)

    whole = np.r_[np.ones(n_moves), np.zeros(len(partial)), np.ones(n_members)]
    costs = np.r_[moves.cost[options], np.zeros(len(partial) + n_members)]
    return Program(costs, whole, matrix, lower, np.full(len(lower), np.inf), edited_row)


def _around(probe: ScorerProbe, row: Array) -> ScorerProbe:
    """The probe with moves that end where this row's `max_change` does."""
    moves = probe.moves
    values = np.split(moves.value, moves.first[1:-1])
    reachable = Moves.listing(values, moves.limits.around(row), moves.categorical)
    return ScorerProbe(probe.scorer, probe.encoding, reachable, probe.need)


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
    unedited: Array,
    options: Array,
    extent: Array,
    partial: Array,
    gains: Array,
    scores: Array,
) -> Array:
    """The edited row. The solver leaves partial moves on the very edge, so they are moved to the safest point."""
    moves = probe.moves
    used = partial[extent[partial] > 0]
    if len(used):
        fooled = np.argsort(scores - gains @ extent)[: probe.need]
        extent[used] = 0
        rest = (scores - gains @ extent)[fooled]
        ones = np.ones((len(fooled), 1))
        bounds = [(0, 1)] * len(used) + [(None, None)]
        safest = linprog(-np.eye(len(used) + 1)[-1], np.hstack([-gains[fooled][:, used], ones]), -rest, bounds=bounds)
        extent[used] = safest.x[:-1]
    row = unedited.copy()
    made = np.flatnonzero(extent > 0)
    feature = moves.feature[options[made]]
    value = moves.value[options[made]]
    between = np.where(
        (extent[made] == 1) | np.isnan(unedited[feature]),
        value,
        unedited[feature] + extent[made] * (value - unedited[feature]),
    )
    row[feature] = np.where(moves.limits.integer[feature], between.round(), between)
    return row
