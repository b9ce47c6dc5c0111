"""From scores to probabilities, by a rising piecewise-linear map to log odds that is fitted on held-out scores."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from stockade.core.arrays import Array
from stockade.models.tiers.scorer import Curve

KNOT_QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.98)  # within each class
LEAST_RISE = 1e-3  # of the log odds between two knots, so that the order of scores survives
SHRINKAGE = 0.02  # keeps the log odds finite where the classes do not overlap
CLEAR_EVIDENCE = 12.0  # a gain in log likelihood that chance gives once in a million times
MAX_ROWS = 20_000


def fit_log_odds(scores: Array, malicious: Array, weights: Array) -> Curve:
    """The odds are even at a score of zero, so as to agree with `predict`, unless the rows clearly show otherwise."""
    quantiles = [np.quantile(scores[side], KNOT_QUANTILES) for side in (malicious, ~malicious)]
    knots = np.unique(np.r_[np.concatenate(quantiles).round(2), -1.0, 0.0, 1.0])
    weights = weights / min(1.0, weights.mean())
    if len(scores) > MAX_ROWS:
        scores, malicious, weights = _in_slices(scores, malicious, weights)

    def features(values: Array) -> Array:
        """A constant, and how far along each piece the value is, counted from zero."""
        along = np.clip((np.r_[values, 0.0][:, None] - knots[:-1]) / np.diff(knots), 0, 1)
        return np.c_[np.ones(len(values)), along[:-1] - along[-1]]

    signed = features(scores) * np.where(malicious, 1.0, -1.0)[:, None]

    def loss(coefficients: Array) -> tuple[float, Array]:
        margins = signed @ coefficients
        value = weights @ np.logaddexp(0, -margins) + SHRINKAGE * coefficients @ coefficients
        return value, 2 * SHRINKAGE * coefficients - (weights * expit(-margins)) @ signed

    rises = [(LEAST_RISE, None)] * (len(knots) - 1)
    start = np.r_[0.0, np.ones(len(rises))]
    even = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(0, 0), *rises], tol=1e-6)
    free = minimize(loss, even.x, jac=True, method="L-BFGS-B", bounds=[(None, None), *rises], tol=1e-6)
    best = free if even.fun - free.fun > CLEAR_EVIDENCE else even
    return Curve(knots, features(knots) @ best.x)


def _in_slices(scores: Array, malicious: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Merge the rows of a class whose scores are all but equal."""
    keys, group = np.unique(np.arcsinh(scores).round(2) + 1j * malicious, return_inverse=True)
    return np.sinh(keys.real), keys.imag > 0, np.bincount(group, weights)
