"""A linear SVM with the squared hinge, on rows of tokens whose groups are each scaled by `group_scale`.

    minimise  |w|² / 2 + bias² / 2 + C Σ max(0, 1 - y (w · x + bias))²

by coordinate descent in the dual (Hsieh et al. 2008). A token adds to x the values of its parts (see `parts.py`). Rows
stay as lists of tokens, and x is worked out on the way, so that the folds share one matrix.
"""

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.jit import compiled
from stockade.models.tokens.grouped_scorer import group_scale

C = 10.0
MOST_EPOCHS = 8
LEAST_EPOCHS = 3
STEPS = 100_000  # in all, where that lies between the two

_PULL = 0
_MASS = 1


def solve_grouped(
    X: Matrix, malicious: Array, rows: Array, parts: Matrix, values: Array, groups: Array, sizes: Array, seed: int
) -> tuple[Array, Array, float]:
    """Each token's pull and mass, and the bias, from these rows of X.

    `parts` has shape (tokens, parts), `values` (parts,), `groups` (tokens,), and `sizes` has a factor for each group.
    """
    table = np.column_stack([np.zeros(len(values)), values**2])  # side by side, so that one read fetches both
    masses = parts @ table[:, _MASS]
    tokens = (_unsigned(parts.indptr), _unsigned(parts.indices), groups.astype(np.uint8))
    mail = (X.indptr, _unsigned(X.indices))
    by_group = np.zeros((X.shape[0], len(sizes)))
    _add_masses(mail, rows, groups, masses, by_group)
    scales = sizes * group_scale(by_group)
    curvature = _squared_lengths(mail, rows, tokens, table, scales) + 1 + 1 / (2 * C)
    signs = np.where(malicious, 1.0, -1.0)
    bias = 0.0
    multipliers = np.zeros(X.shape[0])
    random = np.random.default_rng(seed)
    for _ in range(np.clip(STEPS // len(rows), LEAST_EPOCHS, MOST_EPOCHS)):
        bias = _epoch(mail, random.permutation(rows), tokens, table, scales, signs, curvature, multipliers, bias)
    return sizes[groups] * (parts @ table[:, _PULL]), masses, bias


def _unsigned(indices: Array) -> Array:
    """Such indices need no test for counting from the end."""
    return indices.astype(np.int32, copy=False).view(np.uint32)


@compiled
def _add_masses(mail: tuple[Array, Array], rows: Array, groups: Array, masses: Array, by_group: Array) -> None:
    starts, columns = mail
    for row in rows:
        for column in columns[starts[row] : starts[row + 1]]:
            by_group[row, groups[column]] += masses[column]


@compiled
def _squared_lengths(
    mail: tuple[Array, Array], rows: Array, tokens: tuple[Array, Array, Array], table: Array, scales: Array
) -> Array:
    """|x|² for each row. Several of a row's tokens may add to one part."""
    starts, columns = mail
    first_parts, parts, groups = tokens
    lengths = np.zeros(len(scales))
    amounts = np.zeros(len(table))
    for row in rows:
        for column in columns[starts[row] : starts[row + 1]]:
            for place in range(first_parts[column], first_parts[column + 1]):
                amounts[parts[place]] += scales[row, groups[column]]
        for column in columns[starts[row] : starts[row + 1]]:
            for place in range(first_parts[column], first_parts[column + 1]):
                lengths[row] += amounts[parts[place]] ** 2 * table[parts[place], _MASS]
                amounts[parts[place]] = 0
    return lengths


@compiled
def _epoch(
    mail: tuple[Array, Array],
    order: Array,
    tokens: tuple[Array, Array, Array],
    table: Array,
    scales: Array,
    signs: Array,
    curvature: Array,
    multipliers: Array,
    bias: float,
) -> float:
    starts, columns = mail
    first_parts, parts, groups = tokens
    for row in order:
        present = columns[starts[row] : starts[row + 1]]
        score = bias
        for column in present:
            pull = 0.0
            for place in range(first_parts[column], first_parts[column + 1]):
                pull += table[parts[place], _PULL]
            score += pull * scales[row, groups[column]]
        shortfall = 1 - signs[row] * score - multipliers[row] / (2 * C)
        step = max(-multipliers[row], shortfall / curvature[row])
        if step != 0:
            multipliers[row] += step
            bias += step * signs[row]
            for column in present:
                change = step * signs[row] * scales[row, groups[column]]
                for place in range(first_parts[column], first_parts[column + 1]):
                    table[parts[place], _PULL] += change * table[parts[place], _MASS]
    return bias
