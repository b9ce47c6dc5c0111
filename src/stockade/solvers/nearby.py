"""Many SVMs that each differ from a solved parent by one feature.

Squared distances add up over columns, so the parent's are kept in a matrix and a candidate's columns are
added on the fly. The parent's coefficients stay feasible and are the warm start. Rows whose bounds are both
zero take no part in the fit but still get a residual, which is how validation rows are scored.
"""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled
from stockade.solvers.smo import MAX_WORKING_SET, optimise_block, padded, working_set

MAX_ROUNDS = 2000


class Geometry(NamedTuple):
    """The distances between rows once `columns` are added to, or taken from, the parent's features."""

    parent: Array  # float32 (rows, rows), squared Euclidean
    columns: Array  # float32 (columns, rows)
    sign: float  # 1 adds the columns, -1 removes them
    gamma: float  # 0 for the linear kernel


@compiled
def one_minus_exp(x: float) -> np.float32:
    """1 - exp(-x) for x >= 0, to float32 precision, in a form that vectorises."""
    one = np.float32(1)
    capped = min(np.float32(x), np.float32(80))
    # exp(-x) = 2^-halvings * exp(rest). The series gives exp(rest) - 1, and the power is built from its bits.
    halvings = np.int32(capped * np.float32(1.442695) + np.float32(0.5))
    rest = np.float32(halvings) * np.float32(0.69314718) - capped
    series = np.float32(1 / 720) + rest * np.float32(1 / 5040)
    series = np.float32(1 / 24) + rest * (np.float32(1 / 120) + rest * series)
    series = rest * (one + rest * (np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * series)))
    power = np.int32((127 - halvings) << 23).view(np.float32)
    return (one - power) - power * series


@compiled
def add_columns(squared: Array, columns: Array, row: int, sign: float) -> None:
    """Add the columns' share to the squared distances from one row."""
    for index in range(len(columns)):
        column = columns[index]
        own = columns[index, row]
        factor = np.float32(sign)
        for k in range(len(squared)):
            squared[k] = abs(squared[k] + factor * (column[k] - own) * (column[k] - own))


@compiled
def move_parent(geometry: Geometry, start: int, stop: int) -> None:
    """Make the change permanent in these rows of the parent's matrix."""
    for row in range(start, stop):
        add_columns(geometry.parent[row], geometry.columns, row, geometry.sign)


@compiled
def _to_kernel_space(squared: Array, gamma: float) -> None:
    """Turn squared Euclidean distances into those of the RBF kernel, in place. The linear kernel's are the same."""
    if gamma > 0:
        for k in range(len(squared)):
            squared[k] = np.float32(2) * one_minus_exp(np.float32(gamma) * squared[k])


@compiled
def _spread(geometry: Geometry, row: int, amount: float, residual: Array, scratch: Array) -> None:
    """Update every residual for a change of `amount` in one row's coefficient."""
    source = geometry.parent[row]
    for k in range(len(scratch)):
        scratch[k] = source[k]
    add_columns(scratch, geometry.columns, row, geometry.sign)
    _to_kernel_space(scratch, geometry.gamma)
    for k in range(len(scratch)):
        residual[k] += amount / 2 * scratch[k]


@compiled
def _fill_block(geometry: Geometry, rows: Array, block: Array) -> None:
    """Write the kernel-space distances among these rows into `block`, whose width is padded."""
    index = np.zeros(block.shape[1], np.uint32)
    for k in range(len(rows)):
        index[k] = rows[k]
    columns = np.empty((len(geometry.columns), len(index)), np.float32)
    for column in range(len(columns)):
        for k in range(len(index)):
            columns[column, k] = geometry.columns[column, index[k]]
    for position in range(len(rows)):
        source = geometry.parent[rows[position]]
        target = block[position]
        for k in range(len(index)):
            target[k] = source[index[k]]
        add_columns(target, columns, position, geometry.sign)
        _to_kernel_space(target, geometry.gamma)


@compiled
def _restate_residual(geometry: Geometry, signs: Array, coefs: Array, residual: Array, scratch: Array) -> None:
    """The residual of the parent's coefficients under the new distances. Only a linear one can be corrected in part."""
    if geometry.gamma == 0:
        for index in range(len(geometry.columns)):
            column = geometry.columns[index]
            weight = 0.0
            for row in range(len(signs)):
                weight += coefs[row] * column[row]
            for row in range(len(signs)):
                residual[row] -= geometry.sign * weight * column[row]
    else:
        for row in range(len(signs)):
            residual[row] = signs[row]
        for row in range(len(signs)):
            if coefs[row] != 0:
                _spread(geometry, row, coefs[row], residual, scratch)


@compiled
def refit(
    geometry: Geometry, signs: Array, low: Array, high: Array, coefs: Array, residual: Array, tol: float
) -> tuple[float, float]:
    """Turn the parent's `coefs` and `residual` into the candidate's, in place. Returns the bias and the gap.

    Afterwards the score of row i is `signs[i] - residual[i] + bias`.
    """
    scratch = np.empty(len(signs), np.float32)
    _restate_residual(geometry, signs, coefs, residual, scratch)
    space = np.empty(min(padded(len(signs)), MAX_WORKING_SET) ** 2, np.float32)
    for _ in range(MAX_ROUNDS):
        rows, bias, gap = working_set(residual, coefs, low, high, tol)
        if len(rows) == 0:
            break
        width = padded(len(rows))
        block = space[: len(rows) * width].reshape(len(rows), width)
        _fill_block(geometry, rows, block)
        solved, _ = optimise_block(block, rows, residual, coefs, low, high, bias, max(0.9 * tol, gap / 1000))
        for k in range(len(rows)):
            if solved[k] != coefs[rows[k]]:
                _spread(geometry, rows[k], solved[k] - coefs[rows[k]], residual, scratch)
                coefs[rows[k]] = solved[k]
    return bias, gap
