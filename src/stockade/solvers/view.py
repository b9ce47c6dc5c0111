"""A linear SVM with the squared hinge, on rows of tokens whose groups are each scaled by `group_scale`.

    minimise  |w|² / 2 + b² / 2 + C Σ max(0, 1 - y (w · x + b))²

by coordinate descent in the dual (Hsieh et al. 2008). Rows stay as lists of columns, and their values are worked out
on the way, so that the folds share one matrix.
"""

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.jit import compiled
from stockade.scorers.view import group_scale

C = 10.0
MOST_EPOCHS = 10
LEAST_EPOCHS = 4
STEPS = 200_000  # in all, where that lies between the two


def solve_view(
    X: Matrix, malicious: Array, rows: Array, values: Array, groups: Array, seed: int
) -> tuple[Array, float]:
    """The weights and the bias for these rows of X. `values` and `groups` have an entry for each column."""
    masses = np.zeros((X.shape[0], groups.max() + 1))
    _add_masses(X.indptr, X.indices, values, groups, masses)
    scales = group_scale(masses)
    curvature = (masses * scales**2).sum(axis=1) + 1 + 1 / (2 * C)
    signs = np.where(malicious, 1.0, -1.0)
    weights = np.zeros(X.shape[1])
    bias = 0.0
    multipliers = np.zeros(X.shape[0])
    random = np.random.default_rng(seed)
    for _ in range(np.clip(STEPS // len(rows), LEAST_EPOCHS, MOST_EPOCHS)):
        order = random.permutation(rows)
        bias = _epoch(X.indptr, X.indices, order, signs, values, groups, scales, curvature, multipliers, weights, bias)
    return weights, bias


@compiled
def _add_masses(starts: Array, columns: Array, values: Array, groups: Array, masses: Array) -> None:
    for row in range(len(masses)):
        for column in columns[starts[row] : starts[row + 1]]:
            masses[row, groups[column]] += values[column] ** 2


@compiled
def _epoch(
    starts: Array,
    columns: Array,
    order: Array,
    signs: Array,
    values: Array,
    groups: Array,
    scales: Array,
    curvature: Array,
    multipliers: Array,
    weights: Array,
    bias: float,
) -> float:
    for row in order:
        own = columns[starts[row] : starts[row + 1]]
        score = bias
        for column in own:
            score += weights[column] * values[column] * scales[row, groups[column]]
        shortfall = 1 - signs[row] * score - multipliers[row] / (2 * C)
        step = max(-multipliers[row], shortfall / curvature[row])
        if step != 0:
            multipliers[row] += step
            bias += step * signs[row]
            for column in own:
                weights[column] += step * signs[row] * values[column] * scales[row, groups[column]]
    return bias
