"""The two terms of AREC's criterion for a batch of candidates on one fold.

G is the accuracy on the validation rows. S is the mean cost of evasion over the malicious ones: exact for a
linear SVM (when costs differ, edits are taken by gain per cost), and by Algorithm 3 for RBF. A missed row
counts 0, and one that cannot evade counts the cost of editing every feature of the subset.
"""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper, inlined
from stockade.core.threats.limits import Limits
from stockade.papers.arec.search.cover import cover_row, pop_largest
from stockade.papers.arec.search.geometry import LINEAR, Geometry, Metric, gather, separation, stored_between, widened
from stockade.papers.arec.search.nearby import Margin, restated, settle, support_of
from stockade.papers.svm.smo import padded_rows

TOLERANCE = 1e-3  # the default of scikit-learn's SVC
_LANES = 8


class Fold(NamedTuple):
    """One fold's problem, and its solution on the current subset."""

    signs: Array
    low: Array
    high: Array
    coefs: Array
    residual: Array
    validation: Array  # row numbers
    weights: Array  # of the validation rows


class Subset(NamedTuple):
    """Features and their columns, with the limits packed side by side so that loops vectorise."""

    columns: Array
    floor: Array  # the lowest value that an edit can reach: infinite if the column cannot fall
    ceiling: Array
    step: Array  # the longest that one edit can take
    cost: Array
    groups: Array  # start and stop of each one-hot feature that can be edited
    whole_cost: float


@compiled
def score_candidates(
    candidates: Array,
    selected: Array,
    by_row: Array,
    by_column: Array,
    parent: Array,
    metric: Metric,
    limits: Limits,
    fold: Fold,
    margin: Margin,
) -> Array:
    """G and S, shape (2, candidates), after adding each candidate to `selected` or taking it out."""
    terms = np.zeros((2, len(candidates)))
    if len(candidates) == 0:
        return terms
    geometries = []
    for feature in candidates:
        changed = by_column[limits.first[feature] : limits.first[feature + 1]]
        geometries.append(Geometry(parent, changed, -1.0 if selected[feature] else 1.0, metric))
    residuals = restated(geometries, fold.signs, fold.coefs, fold.residual, np.bool_(False))
    for position in range(len(candidates)):
        feature = candidates[position]
        geometry = geometries[position]
        coefs = fold.coefs.copy()
        residual = residuals[position]
        bias = settle(geometry, margin, fold.low, fold.high, coefs, residual, TOLERANCE)
        accuracy, caught, scores, shares = _validate(fold, residual, bias)
        subset = _subset(selected, feature, limits)
        rows = gather(by_row, caught, subset.columns)
        support = support_of(coefs)
        if metric.form == LINEAR:
            costs = _linear_costs(rows, scores, coefs[support], gather(by_row, support, subset.columns), subset)
        else:
            costs = _rbf_costs(rows, caught, bias, coefs, support, by_column, geometry, subset)
        terms[0, position] = accuracy
        for index in range(len(caught)):
            terms[1, position] += shares[index] * costs[index]
    return terms


@helper
def _validate(fold: Fold, residual: Array, bias: float) -> tuple[float, Array, Array, Array]:
    """The accuracy; then the malicious rows that are caught, their scores, and their shares of all malicious weight."""
    caught = np.empty(len(fold.validation), np.int64)
    scores = np.empty(len(caught))
    shares = np.empty(len(caught))
    n_caught = 0
    total = 0.0
    correct = 0.0
    malicious = 0.0
    for index in range(len(fold.validation)):
        row = fold.validation[index]
        weight = fold.weights[index]
        score = fold.signs[row] - residual[row] + bias
        total += weight
        correct += weight * ((score > 0) == (fold.signs[row] > 0))
        if fold.signs[row] > 0:
            malicious += weight
            caught[n_caught] = row
            scores[n_caught] = score
            shares[n_caught] = weight
            n_caught += score > 0  # a missed row is overwritten by the next
    for index in range(n_caught):
        shares[index] /= malicious
    return correct / total, caught[:n_caught], scores[:n_caught], shares[:n_caught]


@compiled
def _subset(selected: Array, toggled: int, limits: Limits) -> Subset:
    """The selected features, with `toggled` added to them or taken out. Columns that cannot move pad the end."""
    size = len(limits.lower) + _LANES
    columns = np.zeros(size, np.int64)
    groups = np.empty((size, 2), np.int64)
    floor = np.full(size, np.inf)
    ceiling = np.full(size, -np.inf)
    step = np.zeros(size)
    cost = np.ones(size)
    count = 0
    n_groups = 0
    whole_cost = 0.0
    for feature in range(len(selected)):
        if selected[feature] != (feature == toggled):
            start = count
            whole_cost += limits.cost[feature]
            for column in range(limits.first[feature], limits.first[feature + 1]):
                columns[count] = column
                cost[count] = limits.cost[feature]
                step[count] = limits.max_change[feature]
                floor[count] = limits.lower[column] if limits.falls[feature] else np.inf
                ceiling[count] = limits.upper[column] if limits.rises[feature] else -np.inf
                count += 1
            if count - start > 1 and limits.rises[feature]:
                groups[n_groups, 0] = start
                groups[n_groups, 1] = count
                n_groups += 1
    count += -count % _LANES
    return Subset(
        columns[:count], floor[:count], ceiling[:count], step[:count], cost[:count], groups[:n_groups], whole_cost
    )


@inlined
def _best_moves(slopes: Array, row: Array, subset: Subset, steps: Array, gains: Array) -> None:
    """Fill in each column's most useful step and its first-order gain. A category's gain stands on its target."""
    for k in range(len(row)):
        down = min(max(subset.floor[k] - row[k], -subset.step[k]), 0.0)
        up = max(min(subset.ceiling[k] - row[k], subset.step[k]), 0.0)
        steps[k] = down if slopes[k] > 0 else up
        gains[k] = -slopes[k] * steps[k]
    for group in range(len(subset.groups)):
        start = subset.groups[group, 0]
        stop = subset.groups[group, 1]
        target = start
        present = 0.0
        for k in range(start, stop):
            present += slopes[k] * row[k]
            gains[k] = 0.0
            steps[k] = -row[k]
            if slopes[k] < slopes[target]:
                target = k
        gains[target] = present - slopes[target]
        steps[target] = 1 - row[target]


@helper
def _linear_costs(rows: Array, scores: Array, alphas: Array, vectors: Array, subset: Subset) -> Array:
    """The cost of evasion of each caught row, given the support vectors and their coefficients."""
    size = len(subset.columns)
    costs = np.zeros(len(rows))
    slopes = np.zeros(size)
    steps = np.empty(size)
    gains = np.empty(size)
    rates = np.empty(size)
    chosen = np.empty(size, np.int64)
    for index in range(len(alphas)):
        alpha = alphas[index]
        for k in range(size):
            slopes[k] += alpha * vectors[index, k]
    for index in range(len(rows)):
        _best_moves(slopes, rows[index], subset, steps, gains)
        _, gained, spent = cover_row(gains, subset.cost, scores[index], rates, chosen)
        costs[index] = spent if gained >= scores[index] else subset.whole_cost
    return costs


@helper
def _rbf_costs(
    rows: Array,
    caught: Array,
    bias: float,
    coefs: Array,
    support: Array,
    by_column: Array,
    geometry: Geometry,
    subset: Subset,
) -> Array:
    """Algorithm 3 for each caught row: rank the edits once by the gradient, then make them until it evades."""
    costs = np.full(len(rows), subset.whole_cost)
    if len(support) == 0 or rows.size == 0:
        return costs
    padded_support = padded_rows(support)
    alphas = np.zeros(len(padded_support), np.float32)
    for k in range(len(support)):
        alphas[k] = coefs[support[k]]
    vectors = gather(by_column, subset.columns, padded_support)
    stored = stored_between(geometry, caught, padded_support)
    gradients = _rbf_gradients(rows, stored, vectors, alphas, geometry.metric.form)
    size = len(subset.columns)
    steps = np.empty(size)
    gains = np.empty(size)
    keys = np.empty(size)
    for index in range(len(rows)):
        row = rows[index]
        _best_moves(gradients[index], row, subset, steps, gains)
        for k in range(size):
            key = gains[k] / (abs(steps[k]) * subset.cost[k])
            keys[k] = key if gains[k] > 0 else 0.0
        near = stored[index]
        costs[index] = _edit_until_evaded(row, steps, keys, near, vectors, alphas, bias, geometry.metric, subset)
    return costs


@helper
def _rbf_gradients(rows: Array, stored: Array, vectors: Array, alphas: Array, form: int) -> Array:
    """Up to a factor, the gradient at x is the sum of pull * (vector - x) over the support vectors."""
    pulls = np.empty_like(stored)
    whole_pulls = np.empty(len(rows), np.float32)
    for index in range(len(rows)):
        whole_pull = np.float32(0)
        for k in range(len(alphas)):
            pull = alphas[k] * (np.float32(1) - separation(stored[index, k], form))
            pulls[index, k] = pull
            whole_pull += pull
        whole_pulls[index] = whole_pull
    gradients = np.dot(pulls, vectors.T)
    for index in range(len(rows)):
        whole_pull = whole_pulls[index]
        for k in range(rows.shape[1]):
            gradients[index, k] -= whole_pull * rows[index, k]
    return gradients


@inlined
def _edit_until_evaded(
    row: Array,
    steps: Array,
    keys: Array,
    near: Array,
    vectors: Array,
    alphas: Array,
    bias: float,
    metric: Metric,
    subset: Subset,
) -> float:
    """The cost of taking `steps`, largest key first, until the score is no longer positive.

    `near` holds the row's stored distances to the support vectors, and follows the edits.
    """
    spent = 0.0
    score = 1.0
    while score > 0:
        edit = pop_largest(keys)
        if edit < 0:
            return subset.whole_cost
        start = edit
        stop = edit + 1
        for group in range(len(subset.groups)):  # changing a category moves all its columns
            if subset.groups[group, 0] <= edit < subset.groups[group, 1]:
                start = subset.groups[group, 0]
                stop = subset.groups[group, 1]
        drop = np.float32(0)
        for column in range(start, stop):
            step = np.float32(metric.rate * steps[column])
            old_plus_new = np.float32(2 * row[column] + steps[column])
            vector = vectors[column]
            drop = np.float32(0)
            for k in range(len(near)):
                stored = widened(near[k], step * (old_plus_new - np.float32(2) * vector[k]), metric.form)
                near[k] = stored
                drop += alphas[k] * separation(stored, metric.form)
        score = bias - float(drop)
        spent += subset.cost[edit]
    return spent
