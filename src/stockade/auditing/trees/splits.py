"""The moves that a forest can tell apart, and each node's test in terms of them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from stockade.auditing.search.encoding import Encoding, side_by_side
from stockade.auditing.search.moves import Moves
from stockade.core.arrays import Array
from stockade.core.jit import in_place
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.models.trees.nodes import Nodes, levels_of
from stockade.models.trees.scorer import Forest
from stockade.models.trees.scorer_loops import goes_right

UNORDERED_POINTS = 17
MOST_DECIMALS = 12


class Splits(NamedTuple):
    """Of the moves of a node's feature, those in one of its runs go right and the others go left."""

    feature: Array  # per node; -1 at a leaf, and where no move has any effect
    first_run: Array  # node n has runs `first_run[n]` up to `first_run[n + 1]`
    runs: Array  # (runs, 2): the first move, and one past the last
    first_move: Array  # `Moves.first`
    total_depth: int  # of all leaves

    @classmethod
    def of(cls, nodes: Nodes, encoding: Encoding, moves: Moves) -> "Splits":
        by_column = encoding.settings(moves).tocsc()
        by_column.sort_indices()
        owner = np.where(nodes.column >= 0, encoding.owner[nodes.column], -1)
        feature = np.where(np.diff(moves.first)[owner] > 0, owner, -1).astype(np.int64)
        first_run, runs = _right_runs(nodes, by_column)
        return cls(feature, first_run, runs, moves.first, _total_depth(nodes))


def _total_depth(nodes: Nodes) -> int:
    return sum(depth * int((nodes.column[level] < 0).sum()) for depth, level in enumerate(levels_of(nodes)))


def _right_runs(nodes: Nodes, settings: sparse.csc_array) -> tuple[Array, Array]:
    """`first_run` and `runs`, from what each move puts in each column."""
    matrix = settings.indptr.astype(np.int64), settings.indices.astype(np.int64), settings.data
    first_run = np.zeros(len(nodes.column) + 1, np.int64)
    edges = np.empty(2 * len(nodes.column), np.int64)
    _list_edges(nodes, *matrix, first_run, edges)
    if 2 * first_run[-1] > len(edges):
        edges = np.empty(2 * first_run[-1], np.int64)
        _list_edges(nodes, *matrix, first_run, edges)
    return first_run, edges[: 2 * first_run[-1]].reshape(-1, 2)


@in_place
def _list_edges(nodes: Nodes, indptr: Array, moves: Array, cells: Array, first_run: Array, edges: Array) -> None:
    """Fill in `first_run`, and the runs' `edges`. Those that do not fit overwrite the last."""
    count = 0
    for node in range(len(nodes.column)):
        column = nodes.column[node]
        if column >= 0:
            for entry in range(indptr[column], indptr[column + 1]):
                if goes_right(nodes, node, cells[entry]) != count & 1:
                    edges[min(count, len(edges) - 1)] = moves[entry]
                    count += 1
            if count & 1:
                edges[min(count, len(edges) - 1)] = moves[indptr[column + 1] - 1] + 1
                count += 1
        first_run[node + 1] = count >> 1


def moves_between_thresholds(forest: Forest, encoding: Encoding, columns: Columns, limits: Limits) -> Moves:
    """Every category, and one number from every interval that the trees can tell apart, in the user's units."""
    nodes = forest.nodes
    return moves_between_cuts(np.repeat(nodes.column, np.diff(nodes.first_cut)), nodes.cuts, encoding, columns, limits)


def moves_between_cuts(cut_column: Array, cuts: Array, encoding: Encoding, columns: Columns, limits: Limits) -> Moves:
    """The same for any model that asks only whether its columns are above these cuts."""
    feature, crossing = _crossings(cut_column, cuts, encoding, columns, limits)
    if not encoding.monotone:  # bisection finds only one crossing of each cut
        feature = np.append(feature, np.repeat(np.arange(limits.n_features), UNORDERED_POINTS))
        crossing = np.append(crossing, np.linspace(limits.lower, limits.upper, UNORDERED_POINTS, axis=1))
    return moves_from_starts(feature, crossing, columns, limits)


def moves_from_starts(feature: Array, crossing: Array, columns: Columns, limits: Limits) -> Moves:
    """Every category, and one number from each interval that starts at a `crossing` or at the low end of a range."""
    order = np.argsort(feature, kind="stable")
    feature = feature[order]
    crossing = crossing[order]
    values = []
    starts = []
    for index, crossed in enumerate(np.split(crossing, np.searchsorted(feature, np.arange(1, limits.n_features)))):
        low = limits.lower[index]
        high = limits.upper[index]
        if columns.levels[index]:
            crossed = np.arange(len(columns.levels[index]))
        start = np.unique(np.append(crossed, low))
        if limits.integer[index]:
            start = np.unique(np.ceil(start))
        start = start[start <= high]
        starts.append(start)
        if limits.integer[index] and len(start) > high - low:
            values.append(start)
        else:
            values.append(_round_numbers(start, np.append(np.nextafter(start[1:], -np.inf), high)))
    return Moves.listing(values, limits, columns.categorical, starts)


def _crossings(
    cut_column: Array, cuts: Array, encoding: Encoding, columns: Columns, limits: Limits
) -> tuple[Array, Array]:
    """For each cut that a numeric feature can cross: the feature, and its lowest value on the far side."""
    order = np.lexsort((cuts, cut_column, encoding.owner[cut_column]))
    column = cut_column[order]
    cut = cuts[order]
    feature = encoding.owner[column]
    kept = (feature >= 0) & (limits.movable & ~columns.categorical)[feature]
    kept[1:] &= (column[1:] != column[:-1]) | (cut[1:] != cut[:-1])
    column = column[kept]
    cut = cut[kept]
    feature = feature[kept]

    def is_past(values: Array) -> Array:
        rows, line = side_by_side(feature, values, encoding.sample)
        return encoding.apply(rows)[line, column] > cut

    low = limits.lower[feature]
    high = limits.upper[feature]
    start_side = is_past(low)
    crossed = is_past(high) != start_side
    # Where the encoding leaves a column alone, the cut itself is the answer, and bisection ends at once.
    guess = np.clip(cut, low, high)
    next_up = np.minimum(np.nextafter(guess, np.inf), high)
    below = _ranks(np.where(is_past(guess) == start_side, guess, low))
    above = _ranks(np.where(is_past(next_up) != start_side, next_up, high))
    while (crossed & (below + 1 < above)).any():
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        beyond = is_past(_numbers(middle)) != start_side
        below = np.where(beyond, below, middle)
        above = np.where(beyond, middle, above)
    return feature[crossed], _numbers(above)[crossed]


def _ranks(numbers: Array) -> Array:
    """Floats as integers in the same order, in which neighbouring floats differ by one."""
    size = np.abs(numbers, dtype=np.float64).view(np.int64)
    return np.where(numbers < 0, -size, size)


def _numbers(ranks: Array) -> Array:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)


def _round_numbers(low: Array, high: Array) -> Array:
    """A number with few decimals in each interval. The outer two keep near their inner ends: a smaller edit."""
    wanted = low / 2 + high / 2
    if len(low) > 1:
        wanted[0] = high[0]
        wanted[-1] = low[-1]
    scale = 10.0 ** np.arange(MOST_DECIMALS + 1)[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        nearby = np.round(wanted * scale)
        candidates = np.stack([nearby, nearby - 1, nearby + 1], axis=1) / scale[:, None]
    candidates = np.vstack([*candidates, low])
    fits = (candidates >= low) & (candidates <= high)
    return candidates[fits.argmax(axis=0), np.arange(len(low))] + 0.0
