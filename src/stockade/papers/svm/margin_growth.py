"""An SVM on many rows, solved on the few that matter.

Fit on a sample; look at more rows; take in those that violate the margin and drop those far outside it; refit
from the last solution. Once every row has been looked at and none violates the margin, this is the full SVM.
"""

from dataclasses import dataclass

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.kernels import Kernel
from stockade.core.parallel.threads import Mapper
from stockade.core.progress import report_progress
from stockade.papers.svm.kernel_sums import kernel_sums
from stockade.papers.svm.solver import solve_svm

FIRST_SAMPLE = 2000
GROWTH = 4
KEPT_MARGIN = 1.15  # rows this close stay in the working rows, as they may soon violate
ROUGH_TOLERANCE = 0.05  # while there are rows still to look at


@dataclass(frozen=True, eq=False)
class GrownSolution:
    """An SVM, with how near it is to the one on all rows."""

    coefs: Array
    bias: float
    margins: Array  # sign times score, for every row
    duality_gap: float  # relative: the objective is within this share of the full SVM's
    n_violators: int  # rows inside the margin that the solver has not taken in
    steps: int


def grow_svm(
    X: Matrix,
    signs: Array,
    penalties: Array,
    kernel: Kernel,
    order: Array,
    *,
    max_gap: float,
    tol: float,
    run: Mapper,
) -> GrownSolution:
    """Rows are looked at in this `order`. Stops at a relative duality gap of `max_gap`, or with no violator."""
    count = len(signs)
    coefs = np.zeros(len(signs))
    steps = 0
    sizes = _sample_sizes(count)
    working = _first_rows(signs, order, sizes[0])
    for turn in range(len(sizes) + 1000):
        report_progress("Fitting the SVM", min(turn, len(sizes) + 1), len(sizes) + 2)
        final = turn >= len(sizes) - 1
        rows = X[working]
        accuracy = tol if final else max(tol, ROUGH_TOLERANCE)
        solution = solve_svm(
            rows, signs[working], penalties[working], kernel, start=coefs[working], tol=accuracy, run=run
        )
        coefs[working] = solution.coefs
        steps = steps + solution.steps
        support = np.flatnonzero(coefs)
        size = sizes[min(turn + 1, len(sizes) - 1)]
        margins = np.full(count, np.inf)
        if len(working) < count:
            seen = slice(None) if size == count else np.sort(order[:size])
            precision = np.float64 if final and max_gap == 0 else np.float32
            sums = kernel_sums(X[seen], X[support], coefs[support], kernel, run, precision)
            margins[seen] = signs[seen] * (sums + solution.bias)
        margins[working] = signs[working] * solution.scores
        violates = margins < 1 - tol
        violates[working] = False
        gap = _duality_gap(coefs, float(coefs[working] @ solution.scores), margins, penalties)
        if final and (gap <= max_gap or not violates.any()):
            break
        # Dropping rows for ever could go round in circles, so it stops after a while.
        wanted = (margins < KEPT_MARGIN) | (coefs != 0)
        wanted[working] |= turn > len(sizes) + 2
        working = np.flatnonzero(wanted)
    report_progress("Fitting the SVM", 1, 1)
    return GrownSolution(coefs, solution.bias, margins, gap, int(violates.sum()), steps)


def _sample_sizes(count: int) -> list[int]:
    """How many rows have been looked at by each turn, ending with all of them."""
    sizes = [count]
    while sizes[0] > 2 * FIRST_SAMPLE:
        sizes.insert(0, max(sizes[0] // GROWTH, FIRST_SAMPLE))
    return sizes


def _first_rows(signs: Array, order: Array, size: int) -> Array:
    """The first sample, and a few rows of each class in case one is too rare for it."""
    of_each_class = [order[signs[order] == sign][:50] for sign in (1, -1)]
    return np.union1d(order[:size], np.concatenate(of_each_class))


def _duality_gap(coefs: Array, squared_norm: float, margins: Array, penalties: Array) -> float:
    """As a share of the primal objective. `squared_norm` is that of the weights."""
    primal = squared_norm / 2 + penalties @ np.maximum(1 - margins, 0)
    dual = np.abs(coefs).sum() - squared_norm / 2
    return max(0.0, 1 - dual / primal)
