"""Following an SVM's solution as its problem changes, one row's change of status at a time.

The problem is that of `smo`. A row's excess is its residual less the bias. At the optimum a free row's is zero and a
bound row's has a fixed sign, so each row has one unknown, its value: the coefficient if it is free, else the excess.
As the residuals shift, the values move in a straight line until one meets its limit and that row changes sides.
A new feature takes a few dozen such pivots, where SMO takes a thousand steps.

The tableau T is the kernel matrix swept on the free rows: row k of T says how all values answer a change in row k's
other quantity. All candidates share their parent's T, and each keeps its own pivots and new columns as terms of
rank one.

Only rows near the margin take part, and a new RBF feature is only nearly of rank one. So the result is a proposal,
whose optimality the caller checks.
"""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import helper, inlined
from stockade.papers.arec.search.cover import pop_largest

_TINY = 1e-12


class Path(NamedTuple):
    """One candidate's place on its way from the parent. Its T is `swept` + diag(`diagonal`) - sum(scale v v')."""

    swept: Array
    terms: Array  # one v on each line
    scales: Array
    n_terms: Array  # one number, in an array so that it can change
    diagonal: Array
    low: Array
    high: Array
    coefs: Array  # up to date between calls of `follow`
    is_free: Array
    values: Array
    floors: Array  # the limits of the values
    ceilings: Array


def sweep(kernel: Array, n_free: int) -> Array:
    """T for a kernel matrix whose first rows are free. The bias is free too, and holds the coefficients' sum."""
    bordered = np.ones((n_free + 1, n_free + 1))
    bordered[:-1, :-1] = kernel[:n_free, :n_free]
    bordered[-1, -1] = 0
    inverse = np.linalg.inv(bordered)
    across = np.vstack([kernel[:n_free, n_free:], np.ones(len(kernel) - n_free)])
    answers = inverse @ across
    swept = np.empty_like(kernel)
    swept[:n_free, :n_free] = -inverse[:-1, :-1]
    swept[:n_free, n_free:] = answers[:-1]
    swept[n_free:, :n_free] = answers[:-1].T
    swept[n_free:, n_free:] = kernel[n_free:, n_free:] - across.T @ answers
    return swept


@helper
def start_path(swept: Array, n_free: int, excess: Array, coefs: Array, low: Array, high: Array, max_terms: int) -> Path:
    """A path that stands at the parent's solution, whose first rows are free. It will change `coefs` in place."""
    size = len(coefs)
    path = Path(
        swept=swept,
        terms=np.empty((max_terms, size)),
        scales=np.empty(max_terms),
        n_terms=np.zeros(1, np.int64),
        diagonal=np.zeros(size),
        low=low,
        high=high,
        coefs=coefs,
        is_free=np.empty(size, np.bool_),
        values=np.empty(size),
        floors=np.empty(size),
        ceilings=np.empty(size),
    )
    for k in range(size):
        _set_status(path, k, k < n_free)
        if k >= n_free:
            path.values[k] = min(max(excess[k], path.floors[k]), path.ceilings[k])
    return path


@inlined
def _set_status(path: Path, k: int, free: bool) -> None:
    """Make a row free, or bind it at the bound where its coefficient stands."""
    path.is_free[k] = free
    if free:
        path.values[k] = path.coefs[k]
        path.floors[k] = path.low[k]
        path.ceilings[k] = path.high[k]
    else:
        at_top = path.high[k] - path.coefs[k] < path.coefs[k] - path.low[k]
        path.values[k] = 0.0
        path.floors[k] = 0.0 if at_top else -np.inf
        path.ceilings[k] = np.inf if at_top else 0.0


@inlined
def _subtract(target: Array, factor: float, source: Array) -> None:
    for k in range(len(target)):
        target[k] -= factor * source[k]


@inlined
def _respond(path: Path, shift: Array, rates: Array) -> None:
    """How the values move if the residuals move by `shift` and no row changes sides."""
    for k in range(len(shift)):
        rates[k] = -path.diagonal[k] * shift[k] if path.is_free[k] else shift[k]
    for k in range(len(shift)):
        if path.is_free[k]:
            _subtract(rates, shift[k], path.swept[k])
    for term in range(path.n_terms[0]):
        vector = path.terms[term]
        overlap = 0.0
        for k in range(len(shift)):
            overlap += vector[k] * shift[k] * path.is_free[k]
        _subtract(rates, -path.scales[term] * overlap, vector)


@helper
def add_column(path: Path, column: Array, sign: float) -> None:
    """Add `sign` times the column's outer product to the kernel matrix."""
    term = path.n_terms[0]
    vector = path.terms[term]
    _respond(path, column, vector)
    pivot = -sign
    for k in range(len(column)):
        pivot -= column[k] * vector[k] * path.is_free[k]
    path.scales[term] = 1 / pivot
    path.n_terms[0] += 1


@inlined
def _pivot(path: Path, row: int, rates: Array) -> bool:
    """Move a row whose value has met its limit to the other side. Fails if the problem is not convex there."""
    term = path.n_terms[0]
    vector = path.terms[term]
    for k in range(len(vector)):
        vector[k] = path.swept[row, k]
    vector[row] += path.diagonal[row]
    for earlier in range(term):
        _subtract(vector, path.scales[earlier] * path.terms[earlier, row], path.terms[earlier])
    side = -1.0 if path.is_free[row] else 1.0
    pivot = vector[row]
    if not side * pivot > _TINY:
        return False
    rate = rates[row] / pivot
    if path.is_free[row]:
        path.coefs[row] = path.high[row] if rates[row] > 0 else path.low[row]
    _set_status(path, row, not path.is_free[row])
    _subtract(rates, rate, vector)
    rates[row] = side * rate
    # With these two corrections, a sweep is a change of rank one.
    vector[row] -= side
    path.diagonal[row] -= 2 * side
    path.scales[term] = 1 / pivot
    path.n_terms[0] += 1
    return True


@helper
def follow(path: Path, residual: Array, slack: float) -> bool:
    """Move `path.coefs` to the optimum, given their true residuals. Returns whether it got there.

    They stay within their bounds either way. A bound row whose excess will end within `slack` of its limit stays bound.
    Without that, every copy of a free row would be freed in turn.
    """
    size = len(residual)
    shift = np.empty(size)
    rates = np.empty(size)
    urgency = np.empty(size)
    values = path.values
    is_free = path.is_free
    floors = path.floors
    ceilings = path.ceilings
    for k in range(size):
        shift[k] = residual[k] if path.is_free[k] else residual[k] - values[k]
    _respond(path, shift, rates)
    left = 1.0  # the share of the shift that is still to come
    while True:
        # The row that meets its limit first is the one with the most speed for its room.
        for k in range(size):
            above = ceilings[k] - values[k]
            below = values[k] - floors[k]
            room = above if rates[k] > 0 else below
            overshoot = abs(rates[k]) * left - room
            urgency[k] = abs(rates[k]) / max(room, _TINY) * (overshoot > slack * (not is_free[k]))
        row = pop_largest(urgency)
        length = left
        if row >= 0:
            limit = ceilings[row] if rates[row] > 0 else floors[row]
            length = min(max((limit - values[row]) / rates[row], 0.0), left)
        _subtract(values, -length, rates)
        left -= length
        if left == 0 or path.n_terms[0] == len(path.terms) or not _pivot(path, row, rates):
            break
    for k in range(size):
        if path.is_free[k]:
            path.coefs[k] = min(max(values[k], path.low[k]), path.high[k])
    return left == 0
