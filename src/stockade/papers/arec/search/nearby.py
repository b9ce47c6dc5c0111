"""Many SVMs that each differ from a solved parent by one feature.

The parent's coefficients stay feasible and are the warm start. Pivoting takes them most or all of the way, and SMO does
the rest and has the last word on whether they are optimal. Rows whose bounds are both zero take no part in the fit but
still get a residual, which is how validation rows are scored.
"""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper, inlined
from stockade.papers.arec.search.geometry import (
    GENTLE,
    LINEAR,
    Geometry,
    Metric,
    gather,
    gentle_share,
    move_coefs,
    stored_between,
    to_distances,
)
from stockade.papers.arec.search.pivoting import add_column, follow, start_path, sweep
from stockade.papers.svm.smo import MAX_WORKING_SET, optimality, optimise_block, padded, padded_rows, working_set

MAX_ROUNDS = 2000
CACHED_ROWS = 16
INTAKE = 48  # a block costs the square of its rows, and another round costs little
RBF_STRIDE = 1.4  # over-relaxation: near a solution, plain SMO zigzags in steps that are too short
BOUND_ROWS = 160  # in a tableau, beside the free rows
SPARE_PIVOTS = 24
LEAST_FREE_SHARE = 1 / 6  # of an RBF parent's support vectors; with fewer, a candidate's margin is on other rows


class Margin(NamedTuple):
    """What all candidates share about the parent's rows that are nearest to its margin."""

    rows: Array  # the free ones first
    n_free: int
    excess: Array  # residuals less the bias
    stored: Array  # their part of the parent's matrix, with padded width
    tableau: Array
    reach: Array  # how much a new column counts on each row


NO_MARGIN = Margin(np.empty(0, np.int64), 0, np.empty(0), np.empty((0, 0), np.float32), np.empty((0, 0)), np.empty(0))


def margin_of(
    parent: Array, metric: Metric, low: Array, high: Array, coefs: Array, residual: Array, tol: float
) -> Margin:
    """Prepare a solved parent for pivoting, if that is likely to pay."""
    _, bias, rising, _ = optimality(residual, coefs, low, high)
    is_free = (low < coefs) & (coefs < high)
    is_free[rising] |= not is_free.any()  # some row has to set the bias
    n_free = int(is_free.sum())
    size = padded(n_free + BOUND_ROWS)
    if size > MAX_WORKING_SET or (metric.form != LINEAR and n_free < LEAST_FREE_SHARE * np.count_nonzero(coefs)):
        return NO_MARGIN
    movable = np.flatnonzero(low < high)
    excess = residual - bias
    rows = movable[np.argsort(np.where(is_free, -1, abs(excess))[movable], kind="stable")[:size]]
    stored = gather(parent, rows, padded_rows(rows))
    distances = stored.copy()
    to_distances(distances, metric.form)
    kernel = np.multiply(distances[:, : len(rows)], -0.5, dtype=float)
    reach = np.ones(len(rows))
    if metric.form != LINEAR:
        # A column x adds about 2 gamma K_ij x_i x_j, and K_ij is about a product of one number for each row.
        likeness = 1 + kernel[:n_free].mean(axis=0)
        reach = likeness * np.sqrt(2 * metric.rate / likeness[:n_free].mean())
    # A ridge keeps equal rows apart. It is too small to move any residual by the tolerance.
    kernel.flat[:: len(rows) + 1] += tol / 10 / (high - low)[rows]
    try:
        return Margin(rows, n_free, excess[rows], stored, sweep(kernel, n_free), reach)
    except np.linalg.LinAlgError:  # under a huge C the ridge is lost in rounding
        return NO_MARGIN


@compiled
def restated(geometries: list[Geometry], signs: Array, coefs: Array, residual: Array, afresh: bool | np.bool_) -> Array:
    """The residuals of the parent's coefficients under each candidate's distances, shape (candidates, rows).

    `afresh` ignores an RBF parent's `residual`, so that rounding does not pile up from one parent to the next.
    """
    residuals = np.empty((len(geometries), len(signs)))
    support = support_of(coefs)
    is_summed = np.zeros(len(geometries), np.bool_)
    for index in range(len(geometries)):
        geometry = geometries[index]
        is_linear = geometry.metric.form == LINEAR
        is_summed[index] = not is_linear and (afresh or not _is_sparse_and_gentle(geometry, support))
        for row in range(len(signs)):
            residuals[index, row] = signs[row] if is_summed[index] else residual[row]
        if is_linear:
            _correct_linear(geometry, coefs, residuals[index])
        elif not is_summed[index]:
            _correct_gentle(geometry, signs, coefs, support, residuals[index])
    # The others are summed anew. They all use a few of the parent's rows while those are in the cache.
    counted = np.zeros((len(geometries), len(signs)))
    for first in range(0, len(support), CACHED_ROWS):
        rows = support[first : first + CACHED_ROWS]
        targets = coefs[rows]
        for index in range(len(geometries)):
            if is_summed[index]:
                move_coefs(geometries[index], rows, targets, counted[index], residuals[index])
    return residuals


@inlined
def _is_sparse_and_gentle(geometry: Geometry, support: Array) -> bool:
    """Whether `_correct_gentle` applies, and is quicker than summing anew."""
    if geometry.metric.form != GENTLE or len(geometry.columns) != 1:
        return False
    n_zeros = 0
    for row in support:
        n_zeros += geometry.columns[0, row] == 0
    return 2 * n_zeros > len(support)


@helper
def _correct_gentle(geometry: Geometry, signs: Array, coefs: Array, support: Array, residual: Array) -> None:
    """Bring one column into the residuals of an RBF kernel, by way of the support vectors where it is not zero.

    Were it zero in all of them, it would multiply each row's kernel values, and so its score, by one factor.
    """
    column = geometry.columns[0]
    rate = np.float32(geometry.sign) * geometry.metric.rate
    from_zero = np.empty(len(column), np.float32)  # one less that factor
    change = np.zeros(len(column), np.float32)
    for k in range(len(column)):
        from_zero[k] = gentle_share(rate * column[k] * column[k])
    for row in support:
        cell = column[row]
        if cell != 0:
            coef = np.float32(coefs[row])
            stored = geometry.parent[row]
            for k in range(len(column)):
                share = gentle_share(rate * (column[k] - cell) * (column[k] - cell))
                change[k] += coef * (np.float32(1) - stored[k]) * (share - from_zero[k])
    for k in range(len(column)):
        residual[k] += change[k] - from_zero[k] * (residual[k] - signs[k])


@helper
def _correct_linear(geometry: Geometry, coefs: Array, residual: Array) -> None:
    """Take the changed columns' share of the scores off the residuals."""
    for index in range(len(geometry.columns)):
        column = geometry.columns[index]
        weight = 0.0
        for row in range(len(coefs)):
            weight += coefs[row] * column[row]
        for row in range(len(coefs)):
            residual[row] -= geometry.sign * weight * column[row]


@helper
def support_of(coefs: Array) -> Array:
    """The rows whose coefficient is not zero."""
    rows = np.empty(len(coefs), np.int64)
    count = 0
    for row in range(len(coefs)):
        rows[count] = row
        count += coefs[row] != 0
    return rows[:count]


@helper
def _descend(geometry: Geometry, low: Array, high: Array, coefs: Array, residual: Array, tol: float) -> float:
    """Take `coefs` and `residual` to the optimum by SMO, in place. Returns the bias."""
    # Under a linear kernel many scores are exactly 0, and longer steps would leave them on either side by chance.
    stride = 1.0 if geometry.metric.form == LINEAR else RBF_STRIDE
    for _ in range(MAX_ROUNDS):
        rows, bias, gap = working_set(residual, coefs, low, high, tol, INTAKE)
        if len(rows) == 0:
            break
        block = stored_between(geometry, rows, padded_rows(rows))
        to_distances(block, geometry.metric.form)
        solved, _ = optimise_block(block, rows, residual, coefs, low, high, bias, max(0.9 * tol, gap / 1000), stride)
        move_coefs(geometry, rows, solved, coefs, residual)
    return bias


@helper
def _as_outer_product(column: Array, margin: Margin) -> Array:
    """A vector whose outer product is what the column adds to the kernel matrix, or near it for RBF."""
    centre = 0.0
    for k in range(margin.n_free):
        centre += column[k] / margin.n_free
    vector = np.empty(len(margin.rows))
    for k in range(len(vector)):
        vector[k] = (column[k] - centre) * margin.reach[k]
    return vector


@compiled
def _pivot(near: Geometry, margin: Margin, low: Array, high: Array, coefs: Array, residual: Array, tol: float) -> None:
    """Improve the `coefs` and `residual` of the margin's rows in place, for as long as that closes the gap quickly.

    A linear kernel takes one path. An RBF kernel takes more, each from the true residuals at the end of the last.
    """
    # Each pivot costs more than the last, so SMO finishes a long path. One that is exact is worth following further.
    n_pivots = 3 * margin.n_free if near.metric.form == LINEAR else margin.n_free // 2
    max_terms = len(near.columns) + n_pivots + SPARE_PIVOTS
    path = start_path(margin.tableau, margin.n_free, margin.excess, coefs.copy(), low, high, max_terms)
    for index in range(len(near.columns)):
        add_column(path, _as_outer_product(near.columns[index], margin), near.sign)
    before = np.inf
    arrived = True
    while arrived:
        gap = optimality(residual, coefs, low, high)[0]
        if not tol <= gap < before / 2:
            return
        before = gap
        arrived = follow(path, residual, tol / 4)
        # SMO keeps the coefficients' sum as it finds it, so it could not repair a path that rounding has led astray.
        drift = 0.0
        total = 0.0
        for k in range(len(coefs)):
            drift += path.coefs[k] - coefs[k]
            total += abs(coefs[k])
        if not abs(drift) <= 1e-9 * total:
            return
        move_coefs(near, np.arange(len(coefs)), path.coefs, coefs, residual)


@compiled
def settle(
    geometry: Geometry, margin: Margin, low: Array, high: Array, coefs: Array, residual: Array, tol: float
) -> float:
    """Turn the parent's `coefs` and their `restated` residual into the candidate's, in place. Returns the bias.

    Afterwards the score of row i is `signs[i] - residual[i] + bias`.
    """
    rows = margin.rows
    if len(rows):
        columns = gather(geometry.columns, np.arange(len(geometry.columns)), padded_rows(rows))
        near = Geometry(margin.stored, columns, geometry.sign, geometry.metric)
        proposed = coefs[rows]
        _pivot(near, margin, low[rows], high[rows], proposed, residual[rows], tol)
        move_coefs(geometry, rows, proposed, coefs, residual)
    return _descend(geometry, low, high, coefs, residual, tol)


@compiled
def refit(
    geometry: Geometry, signs: Array, low: Array, high: Array, coefs: Array, residual: Array, tol: float
) -> float:
    """`restated` and `settle` for one candidate alone, which has nobody to share a tableau with."""
    fresh = restated([geometry], signs, coefs, residual, np.bool_(True))
    for row in range(len(signs)):
        residual[row] = fresh[0, row]
    return _descend(geometry, low, high, coefs, residual, tol)
