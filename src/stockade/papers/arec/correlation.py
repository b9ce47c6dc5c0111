"""Gradient correlation: how much of the best attack's effect an attacker gets by following a surrogate."""

from typing import Any

import numpy as np

from stockade.core.errors import StockadeError


def gradient_correlation(target: Any, surrogate: Any, n_edits: int | None = None, *, signed: bool = False) -> float:
    """Compare two gradients over the same features; one that a model does not use has gradient 0.

    With `n_edits` this is the updated form (Algorithm 4 of the AREC paper): the target's absolute gradient summed
    over the surrogate's top `n_edits` features, divided by the same sum over its own. Without, it is the original
    form: the mean of that ratio over every number of edits up to the count of features that the target uses.
    With `signed`, an edit that the surrogate makes in the wrong direction counts against it.

    >>> round(gradient_correlation([2, 1, 3, 0, 4], [3, 4, 5, 1, 2], n_edits=2), 3)
    0.571
    """
    target = np.asarray(target, np.float64)
    surrogate = np.asarray(surrogate, np.float64)
    if target.ndim != 1 or target.shape != surrogate.shape or not target.any():
        raise StockadeError("Give two gradients of the same length; the target's must not be all zero.")
    if n_edits is not None and not 1 <= n_edits <= len(target):
        raise StockadeError(f"n_edits is {n_edits}; use a number from 1 to {len(target)}.")
    effect = target * np.sign(surrogate) if signed else np.abs(target) * (surrogate != 0)
    ratios = np.cumsum(effect[np.argsort(-np.abs(surrogate), kind="stable")]) / np.cumsum(-np.sort(-np.abs(target)))
    return float(ratios[: np.count_nonzero(target)].mean() if n_edits is None else ratios[n_edits - 1])
