"""Information gain, by which both papers rank their features."""

import numpy as np

from stockade.core.arrays import Array, Matrix


def _entropy_mass(counts: Array) -> Array:
    """Rows times entropy in bits, for class counts along the first axis."""
    return -(counts * np.log2(np.maximum(counts, 1e-300) / np.maximum(counts.sum(axis=0), 1e-300))).sum(axis=0)


def information_gain(present: Matrix, malicious: Array) -> Array:
    """For each column of 0 and 1, in bits."""
    classes = np.stack([malicious == 0, malicious != 0]) * 1.0
    having = classes @ present
    totals = classes.sum(axis=1, keepdims=True)
    return (_entropy_mass(totals) - _entropy_mass(having) - _entropy_mass(totals - having)) / len(malicious)


def most_informative(values: Array, malicious: Array, count: int) -> Array:
    """The best columns first. A numeric column is judged at its best cut."""
    cuts = [np.unique(np.quantile(column, np.linspace(0, 1, 65), method="lower")) for column in values.T]
    gains = [
        information_gain(column[:, None] > points, malicious).max()
        for column, points in zip(values.T, cuts, strict=True)
    ]
    return np.argsort(-np.array(gains), kind="stable")[:count]
