"""Kernel-space distances between all rows, and how they change as a feature comes or goes.

The separation of two rows is half their squared distance in kernel space. With d their squared Euclidean distance, it
is d / 2 for the linear kernel and 1 - exp(-gamma d) for RBF. The parent's matrix holds a number for each pair that a
candidate's columns can change on the fly: the separation itself, except under a steep RBF kernel, where it is gamma d.
"""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper, inlined

# An RBF kernel is gentle if no one column can change gamma d by more than GENTLE_LIMIT, as with the paper's gamma.
# A short series then does the exponential's work.
LINEAR, GENTLE, STEEP = range(3)
GENTLE_LIMIT = 1 / 16
_SHORT_SUM = 8  # terms that are added up in single precision, which is twice as fast


class Metric(NamedTuple):
    """A kernel, in the form that compiled loops take."""

    form: int  # LINEAR, GENTLE or STEEP
    rate: np.float32  # the factor on d


class Geometry(NamedTuple):
    """The distances between rows once `columns` are added to, or taken from, the parent's features."""

    parent: Array  # float32 (rows, rows)
    columns: Array  # float32 (columns, rows)
    sign: float  # 1 adds the columns, -1 removes them
    metric: Metric


def metric_of(gamma: float, widest: float) -> Metric:
    """`gamma` is 0 for the linear kernel, and no two values of one column are more than `widest` apart."""
    if gamma == 0:
        return Metric(LINEAR, np.float32(0.5))
    return Metric(GENTLE if gamma * widest**2 <= GENTLE_LIMIT else STEEP, np.float32(gamma))


@inlined
def one_minus_exp(x: np.float32) -> np.float32:
    """1 - exp(-x) for x >= 0, to float32 precision, in a form that vectorises."""
    one = np.float32(1)
    capped = min(x, np.float32(80))
    # exp(-x) = 2^-halvings * exp(rest). The series gives exp(rest) - 1, and the power is built from its bits.
    halvings = np.int32(capped * np.float32(1.442695) + np.float32(0.5))
    rest = np.float32(halvings) * np.float32(0.69314718) - capped
    series = np.float32(1 / 720) + rest * np.float32(1 / 5040)
    series = np.float32(1 / 24) + rest * (np.float32(1 / 120) + rest * series)
    series = rest * (one + rest * (np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * series)))
    power = np.int32((127 - halvings) << 23).view(np.float32)
    return (one - power) - power * series


@inlined
def gentle_share(x: np.float32) -> np.float32:
    """1 - exp(-x) for an x within `GENTLE_LIMIT` of zero."""
    return x * (np.float32(1) - x * (np.float32(1 / 2) - x * (np.float32(1 / 6) - x * np.float32(1 / 24))))


@inlined
def widened(stored: np.float32, extra: np.float32, form: int) -> np.float32:
    """A pair's stored number after one column adds `extra` to its d times the rate."""
    if form == GENTLE:
        return stored + (np.float32(1) - stored) * gentle_share(extra)
    return abs(stored + extra)


@inlined
def separation(stored: np.float32, form: int) -> np.float32:
    return one_minus_exp(stored) if form == STEEP else stored


@inlined
def add_columns(stored: Array, own: Array, others: Array, sign: float, metric: Metric) -> None:
    """Add the columns' share to one row's stored numbers. `own` has its cells, and `others` is (columns, rows)."""
    rate = np.float32(sign) * metric.rate
    for index in range(len(others)):
        column = others[index]
        cell = own[index]
        for k in range(len(stored)):
            stored[k] = widened(stored[k], rate * (column[k] - cell) * (column[k] - cell), metric.form)


@compiled
def move_parent(geometry: Geometry, start: int, stop: int) -> None:
    """Make the change permanent in these rows of the parent's matrix."""
    for row in range(start, stop):
        add_columns(geometry.parent[row], geometry.columns[:, row], geometry.columns, geometry.sign, geometry.metric)


@compiled
def gather(matrix: Array, lines: Array, places: Array) -> Array:
    """The cells at these places of these lines."""
    cells = np.empty((len(lines), len(places)), np.float32)
    for line in range(len(lines)):
        source = np.uint64(lines[line])
        for k in range(len(places)):
            cells[line, k] = matrix[source, np.uint64(places[k])]
    return cells


@helper
def stored_between(geometry: Geometry, rows: Array, others: Array) -> Array:
    """The candidate's stored numbers, shape (rows, others)."""
    stored = gather(geometry.parent, rows, others)
    columns = gather(geometry.columns, np.arange(len(geometry.columns)), others)
    for line in range(len(rows)):
        add_columns(stored[line], geometry.columns[:, rows[line]], columns, geometry.sign, geometry.metric)
    return stored


@compiled
def to_distances(stored: Array, form: int) -> None:
    """Turn a matrix of stored numbers into squared distances in kernel space, in place."""
    cells = stored.reshape(-1)
    for k in range(len(cells)):
        cells[k] = np.float32(2) * separation(cells[k], form)


@inlined
def _spread(geometry: Geometry, row: int, amount: np.float32, change: Array, scratch: Array) -> None:
    """Add to `change` what every residual gains when one row's coefficient rises by `amount`."""
    source = geometry.parent[row]
    form = geometry.metric.form
    if len(geometry.columns) == 1:  # the usual feature takes one pass
        column = geometry.columns[0]
        cell = column[row]
        rate = np.float32(geometry.sign) * geometry.metric.rate
        for k in range(len(change)):
            stored = widened(source[k], rate * (column[k] - cell) * (column[k] - cell), form)
            change[k] += amount * separation(stored, form)
    else:
        for k in range(len(change)):
            scratch[k] = source[k]
        add_columns(scratch, geometry.columns[:, row], geometry.columns, geometry.sign, geometry.metric)
        for k in range(len(change)):
            change[k] += amount * separation(scratch[k], form)


@helper
def move_coefs(geometry: Geometry, rows: Array, targets: Array, coefs: Array, residual: Array) -> None:
    """Set these rows' coefficients, and update every residual."""
    scratch = np.empty(len(residual), np.float32)
    change = np.zeros(len(residual), np.float32)
    n_pending = 0
    for index in range(len(rows)):
        row = rows[index]
        if targets[index] != coefs[row]:
            _spread(geometry, row, np.float32(targets[index] - coefs[row]), change, scratch)
            coefs[row] = targets[index]
            n_pending += 1
        if n_pending == _SHORT_SUM or index == len(rows) - 1:
            for k in range(len(residual)):
                residual[k] += change[k]
                change[k] = 0
            n_pending = 0
