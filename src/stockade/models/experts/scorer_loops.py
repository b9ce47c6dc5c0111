"""Scoring many rows with a bank of experts. A row starts from the points of a row of zeros, and skips its own zeros."""

from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled, inlined
from stockade.models.experts.bins import UNIT


@inlined
def _bin_of(cell: float, place: int, first_cut: Array, cuts: Array) -> int:
    if np.isnan(cell):
        return first_cut[place + 1] + 2 * place + 1
    found = first_cut[place] + 2 * place
    for cut in range(np.uint64(first_cut[place]), np.uint64(first_cut[place + 1])):
        found += cell > cuts[cut]
    return found


@compiled
def locate(X: Array, columns: Array, first_cut: Array, cuts: Array) -> Array:
    """What `Bins.locate` does, without its large temporary arrays."""
    found = np.empty((len(X), len(columns)), np.int64)
    for row in range(len(X)):
        for place in range(len(columns)):
            found[row, place] = _bin_of(X[row, columns[place]], place, first_cut, cuts)
    return found


@inlined
def _highest(found: Array, count: int, start: Array, changes: Array, bias: Array, sums: Array) -> float:
    """The score of a row whose cells other than zero fall in the first `count` bins of `found`."""
    for expert in range(len(sums)):
        sums[expert] = start[expert]
    for entry in range(count):
        bin_ = np.uint64(found[entry])
        for expert in range(len(sums)):
            sums[expert] += changes[bin_, expert]
    best = -np.inf
    for expert in range(len(sums)):
        best = max(best, sums[expert] * UNIT + bias[expert])
    return best


@compiled
def dense_scores(
    X: Array, columns: Array, first_cut: Array, cuts: Array, start: Array, changes: Array, bias: Array, sums: Array
) -> Array:
    scores = np.empty(len(X))
    found = np.empty(len(columns), np.int64)
    for row in range(len(X)):
        count: Any = np.int64(0)  # for a plain 0, Numba would compile `_highest` twice
        for place in range(len(columns)):
            found[np.uint64(count)] = place
            count += X[row, np.uint64(columns[place])] != 0  # no branch, since zeros come at no steady pace
        for entry in range(count):
            place = found[entry]
            found[entry] = _bin_of(X[row, np.uint64(columns[place])], place, first_cut, cuts)
        scores[row] = _highest(found, count, start, changes, bias, sums[min(row, len(sums) - 1)])
    return scores


@compiled
def sparse_scores(
    indptr: Array,
    places: Array,
    cells: Array,
    first_cut: Array,
    cuts: Array,
    start: Array,
    changes: Array,
    bias: Array,
    sums: Array,
) -> Array:
    """For CSR rows, whose entries have a place of -1 in a column that has no bins."""
    scores = np.empty(len(indptr) - 1)
    found = np.empty(len(cells), np.int64)
    for row in range(len(scores)):
        count: Any = np.int64(0)  # for a plain 0, Numba would compile `_highest` twice
        for entry in range(indptr[row], indptr[row + 1]):
            if places[entry] >= 0:
                found[count] = _bin_of(cells[entry], places[entry], first_cut, cuts)
                count += 1
        scores[row] = _highest(found, count, start, changes, bias, sums[min(row, len(sums) - 1)])
    return scores
