"""Scoring many rows with a bank of experts. A row starts from the points of a row of zeros, and skips its own zeros."""

from typing import Any, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import in_place, inlined
from stockade.models.experts.bins import UNIT


class BankArrays(NamedTuple):
    """`Experts`, in the form that the loops take."""

    first_cut: Array
    cuts: Array
    start: Array  # the points of a row of zeros
    changes: Array  # what each bin changes in them
    bias: Array


@inlined
def _bin_of(cell: float, place: int, first_cut: Array, cuts: Array) -> int:
    if np.isnan(cell):
        return first_cut[place + 1] + 2 * place + 1
    found = first_cut[place] + 2 * place
    for cut in range(np.uint64(first_cut[place]), np.uint64(first_cut[place + 1])):
        found += cell > cuts[cut]
    return found


@in_place
def locate(X: Array, columns: Array, first_cut: Array, cuts: Array, found: Array) -> None:
    """What `Bins.locate` does, without its large temporary arrays."""
    for row in range(len(X)):
        for place in range(len(columns)):
            found[row, place] = _bin_of(X[row, columns[place]], place, first_cut, cuts)


@inlined
def _highest(found: Array, count: int, bank: BankArrays, sums: Array) -> float:
    """The score of a row whose cells other than zero fall in the first `count` bins of `found`."""
    for expert in range(len(sums)):
        sums[expert] = bank.start[expert]
    for entry in range(count):
        bin_ = np.uint64(found[entry])
        for expert in range(len(sums)):
            sums[expert] += bank.changes[bin_, expert]
    best = -np.inf
    for expert in range(len(sums)):
        best = max(best, sums[expert] * UNIT + bank.bias[expert])
    return best


@in_place
def dense_scores(X: Array, columns: Array, bank: BankArrays, found: Array, sums: Array, scores: Array) -> None:
    """Fill in `scores`. `found` is scratch space, as long as a row."""
    for row in range(len(X)):
        count: Any = np.int64(0)  # for a plain 0, Numba would compile `_highest` twice
        for place in range(len(columns)):
            found[np.uint64(count)] = place
            count += X[row, np.uint64(columns[place])] != 0  # no branch, since zeros come at no steady pace
        for entry in range(count):
            place = found[entry]
            found[entry] = _bin_of(X[row, np.uint64(columns[place])], place, bank.first_cut, bank.cuts)
        scores[row] = _highest(found, count, bank, sums[min(row, len(sums) - 1)])


@in_place
def sparse_scores(
    indptr: Array, places: Array, cells: Array, bank: BankArrays, found: Array, sums: Array, scores: Array
) -> None:
    """The same for CSR rows, whose entries have a place of -1 in a column that has no bins."""
    for row in range(len(scores)):
        count: Any = np.int64(0)  # for a plain 0, Numba would compile `_highest` twice
        for entry in range(indptr[row], indptr[row + 1]):
            if places[entry] >= 0:
                found[count] = _bin_of(cells[entry], places[entry], bank.first_cut, bank.cuts)
                count += 1
        scores[row] = _highest(found, count, bank, sums[min(row, len(sums) - 1)])
