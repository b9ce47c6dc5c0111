"""The cheapest evasion of a tree ensemble as a mixed-integer program (after Kantchelian, Tygar and Joseph 2016).

Every node has a flow in [0, 1] that is 1 on the path which the edited row takes. Flow may leave the row's
present path at a node only if a move is made that turns there. Nodes that cost more to reach than the best
evasion so far are left out, which is what keeps the program small.
"""

import numpy as np
from scipy import sparse

from stockade.auditing.attacks.forest import ForestProbe, Splits
from stockade.auditing.attacks.ledger import Ledger
from stockade.auditing.attacks.milp import Program
from stockade.core.arrays import Array
from stockade.core.jit import compiled
from stockade.scorers.forest import Nodes
from stockade.scorers.forest_loops import goes_right


@compiled
def _reach(forest: Nodes, splits: Splits, row: Array, counted: Array, cost: Array, ceiling: float) -> tuple:
    """Each node's parent, its tree, the cost of reaching it, and whether the step to it is a turn.

    `counted` is the running count of the moves that this row may make.
    """
    size = len(forest.column)
    parent, tree, spent = np.full(size, -1), np.zeros(size, np.int64), np.full(size, np.inf)
    turn, stack = np.zeros(size, np.bool_), np.empty(size, np.int64)
    for index in range(len(forest.roots)):
        stack[0], depth = forest.roots[index], 1
        spent[stack[0]] = 0
        while depth:
            depth -= 1
            node = stack[depth]
            tree[node] = index
            if forest.column[node] < 0:
                continue
            ahead, feature = goes_right(forest, node, row[forest.column[node]]), splits.feature[node]
            child = forest.children[node, ahead]
            parent[child], spent[child], stack[depth] = node, spent[node], child
            depth += 1
            if feature < 0:
                continue
            inside = counted[splits.stop[node]] - counted[splits.start[node]]
            outside = counted[splits.first[feature + 1]] - counted[splits.first[feature]] - inside
            price, above = cost[feature], node
            while parent[above] >= 0:
                if turn[above] and splits.feature[parent[above]] == feature:
                    price = 0.0
                above = parent[above]
            if (outside if splits.side[node] == ahead else inside) and spent[node] + price <= ceiling:
                child = forest.children[node, 1 - ahead]
                parent[child], spent[child], turn[child], stack[depth] = (
                    node,
                    spent[node] + price,
                    True,
                    child,
                )
                depth += 1
    return parent, tree, spent, turn


def forest_program(probe: ForestProbe, ledger: Ledger, row: int, ceiling: float) -> Program | None:
    forest, splits, moves, origin = probe.forest.nodes, probe.splits, probe.moves, ledger.rows[row]
    allowed = moves.allowed(origin[None])[0]
    counted = np.r_[0, np.cumsum(allowed)]
    parent, tree, spent, turn = _reach(
        forest, splits, probe.cells(origin[None])[0], counted, moves.limits.cost, ceiling
    )
    nodes = np.flatnonzero(np.isfinite(spent))
    leaves = nodes[forest.column[nodes] < 0]
    lowest = np.full(len(forest.roots), np.inf)
    np.minimum.at(lowest, tree[leaves], forest.value[leaves])
    if lowest.sum() + probe.forest.bias > 1e-9:
        return None
    turns = nodes[turn[nodes]]
    forks, n_nodes = parent[turns], len(nodes)
    feature = splits.feature[forks]
    # Moves are counted by running totals, one for each place at which some reachable node cuts them.
    edges = counted[
        np.stack([splits.first[feature], splits.start[forks], splits.stop[forks], splits.first[feature + 1]])
    ]
    cuts = np.unique(np.r_[0, edges.ravel()])
    piece_move = np.flatnonzero(allowed)[cuts[:-1]]
    piece_feature, n_pieces = moves.feature[piece_move], len(piece_move)
    fresh = np.diff(piece_feature, prepend=-1) != 0
    # A piece's variable is 1 if the move made is in it or in an earlier piece of the same feature.
    chosen = sparse.eye_array(n_pieces) - sparse.diags_array(1.0 * ~fresh[1:], offsets=-1, shape=(n_pieces, n_pieces))
    begin, start, stop, end = np.searchsorted(cuts, edges)

    def total_before(piece: Array) -> sparse.csr_array:
        return _entries(np.arange(len(turns)), np.maximum(piece - 1, 0), piece > begin, (len(turns), n_pieces))

    inside = total_before(stop) - total_before(start)
    into_run = (forest.children[forks, splits.side[forks]] == turns)[:, None]
    turning = inside * (2.0 * into_run - 1) + total_before(end) * (1.0 - into_run)
    place = np.cumsum(np.isfinite(spent)) - 1
    children, inner = nodes[parent[nodes] >= 0], forest.column[nodes] >= 0
    inflow = _entries(place[parent[children]], place[children], np.ones(len(children)), (n_nodes, n_nodes))
    flows = sparse.eye_array(n_nodes, format="csr")
    ahead = forest.children[forks].sum(axis=1) - turns
    blocks = [
        ([(inflow - flows)[np.flatnonzero(inner)], None], 0, 0),
        ([flows[place[forest.roots]], None], 1, 1),
        ([flows[place[turns]], -turning], -np.inf, 0),
        ([flows[place[ahead]], turning], -np.inf, 1),
        ([None, chosen], 0, 1),
        ([sparse.csr_array((forest.value[nodes] * ~inner)[None]), None], -np.inf, 1e-9 - probe.forest.bias),
    ]
    heights = [next(part for part in parts if part is not None).shape[0] for parts, _, _ in blocks]
    lower, upper = (np.repeat([block[side] for block in blocks], heights) for side in (1, 2))

    def edited_row(solution: Array) -> Array:
        return moves.applied(origin[None], piece_move[chosen @ solution[n_nodes:] > 0.5][None])[0]

    costs = np.r_[np.zeros(n_nodes), chosen.T @ moves.cost[piece_move]]
    whole = np.r_[np.zeros(n_nodes), np.ones(n_pieces)]
    return Program(costs, whole, sparse.block_array([block[0] for block in blocks]), lower, upper, edited_row)


def _entries(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((values.astype(float), (rows, columns)), shape=shape)
