"""A linear SVM with the squared hinge, on rows of tokens whose groups are each scaled by `group_scale`.

    minimise  |w|² / 2 + b² / 2 + C Σ max(0, 1 - y (w · x + b))²

by coordinate descent in the dual (Hsieh et al. 2008). Rows stay as lists of columns, and their values are worked out
on the way, so that the folds share one matrix.
"""

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.jit import compiled
from stockade.models.tokens.grouped_scorer import group_scale

C = 10.0
MOST_EPOCHS = 10
LEAST_EPOCHS = 4
STEPS = 200_000  # in all, where that lies between the two

_PULL = 0
_MASS = 1


def solve_view(
    X: Matrix, malicious: Array, rows: Array, values: Array, groups: Array, seed: int
) -> tuple[Array, float]:
    """Each column's weight times its value, and the bias, for these rows of X."""
    tokens = np.column_stack([np.zeros(len(values)), values**2])  # side by side, so that one read fetches both
    columns = X.indices.view(f"u{X.indices.itemsize}")  # unsigned indices need no test for counting from the end
    groups = groups.astype(np.uint8)
    masses = np.zeros((X.shape[0], groups.max() + 1))
    _add_masses(X.indptr, columns, tokens, groups, masses)
    scales = group_scale(masses)
    curvature = (masses * scales**2).sum(axis=1) + 1 + 1 / (2 * C)
    signs = np.where(malicious, 1.0, -1.0)
    bias = 0.0
    multipliers = np.zeros(X.shape[0])
    random = np.random.default_rng(seed)
    for _ in range(np.clip(STEPS // len(rows), LEAST_EPOCHS, MOST_EPOCHS)):
        order = random.permutation(rows)
        bias = _epoch(X.indptr, columns, order, signs, tokens, groups, scales, curvature, multipliers, bias)
    return tokens[:, _PULL], bias


@compiled
def _add_masses(starts: Array, columns: Array, tokens: Array, groups: Array, masses: Array) -> None:
    for row in range(len(masses)):
        for column in columns[starts[row] : starts[row + 1]]:
            masses[row, groups[column]] += tokens[column, _MASS]


@compiled
def _epoch(
    starts: Array,
    columns: Array,
    order: Array,
    signs: Array,
    tokens: Array,
    groups: Array,
    scales: Array,
    curvature: Array,
    multipliers: Array,
    bias: float,
) -> float:
    for row in order:
        own = columns[starts[row] : starts[row + 1]]
        score = bias
        for column in own:
            score += tokens[column, _PULL] * scales[row, groups[column]]
        shortfall = 1 - signs[row] * score - multipliers[row] / (2 * C)
        step = max(-multipliers[row], shortfall / curvature[row])
        if step != 0:
            multipliers[row] += step
            bias += step * signs[row]
            for column in own:
                tokens[column, _PULL] += step * signs[row] * tokens[column, _MASS] * scales[row, groups[column]]
    return bias
