"""The two terms of AREC's criterion for a batch of candidates on one fold.

G is the accuracy on the validation rows. S is the mean cost of evasion over the malicious ones: exact for a
linear SVM (when costs differ, edits are taken by gain per cost), and by Algorithm 3 for RBF. A missed row
counts 0, and one that cannot evade counts the cost of editing every feature of the subset.
"""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled
from stockade.core.limits import Limits
from stockade.solvers.cover import cover_row, pop_largest
from stockade.solvers.nearby import Geometry, add_columns, one_minus_exp, refit

TOLERANCE = 1e-3  # the default of scikit-learn's SVC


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
    by_column: Array,
    parent: Array,
    gamma: float,
    limits: Limits,
    fold: Fold,
) -> Array:
    """G and S, shape (2, candidates), after adding each candidate to `selected` or taking it out."""
    terms = np.zeros((2, len(candidates)))
    for position in range(len(candidates)):
        feature = candidates[position]
        changed = by_column[limits.first[feature] : limits.first[feature + 1]]
        geometry = Geometry(parent, changed, -1.0 if selected[feature] else 1.0, gamma)
        coefs = fold.coefs.copy()
        residual = fold.residual.copy()
        bias, _ = refit(geometry, fold.signs, fold.low, fold.high, coefs, residual, TOLERANCE)
        accuracy, caught, scores, shares = _validate(fold, residual, bias)
        subset = _subset(selected, feature, limits)
        rows = _gather(by_column, subset.columns, caught)
        if gamma == 0:
            costs = _linear_costs(rows, scores, coefs, by_column, subset)
        else:
            costs = _rbf_costs(rows, caught, bias, coefs, by_column, geometry, subset)
        terms[0, position] = accuracy
        for index in range(len(caught)):
            terms[1, position] += shares[index] * costs[index]
    return terms


@compiled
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
    """The selected features, with `toggled` added to them or taken out."""
    size = len(limits.lower)
    columns = np.empty(size, np.int64)
    groups = np.empty((size, 2), np.int64)
    floor = np.empty(size)
    ceiling = np.empty(size)
    step = np.empty(size)
    cost = np.empty(size)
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
    return Subset(
        columns[:count], floor[:count], ceiling[:count], step[:count], cost[:count], groups[:n_groups], whole_cost
    )


@compiled
def _gather(by_column: Array, columns: Array, rows: Array) -> Array:
    """The chosen cells, shape (columns, rows)."""
    cells = np.empty((len(columns), len(rows)), np.float32)
    for position in range(len(columns)):
        source = by_column[columns[position]]
        target = cells[position]
        for index in range(len(rows)):
            target[index] = source[np.uint64(rows[index])]
    return cells


@compiled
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


@compiled
def _linear_costs(rows: Array, scores: Array, coefs: Array, by_column: Array, subset: Subset) -> Array:
    """The cost of evasion of each caught row. `rows` has the shape (columns, rows)."""
    size = len(subset.columns)
    costs = np.zeros(rows.shape[1])
    slopes = np.empty(size)
    row = np.empty(size)
    steps = np.empty(size)
    gains = np.empty(size)
    rates = np.empty(size)
    chosen = np.empty(size, np.int64)
    for k in range(size):
        column = by_column[subset.columns[k]]
        slope = 0.0
        for index in range(len(coefs)):
            slope += coefs[index] * column[index]
        slopes[k] = slope
    for index in range(len(costs)):
        for k in range(size):
            row[k] = rows[k, index]
        _best_moves(slopes, row, subset, steps, gains)
        _, gained, spent = cover_row(gains, subset.cost, scores[index], rates, chosen)
        costs[index] = spent if gained >= scores[index] else subset.whole_cost
    return costs


@compiled
def _rbf_costs(
    rows: Array,
    caught: Array,
    bias: float,
    coefs: Array,
    by_column: Array,
    geometry: Geometry,
    subset: Subset,
) -> Array:
    """Algorithm 3 for each caught row: rank the edits once by the gradient, then make them until it evades."""
    size = len(subset.columns)
    costs = np.zeros(rows.shape[1])
    gamma = np.float32(geometry.gamma)
    support = np.empty(len(coefs), np.int64)
    alphas = np.empty(len(coefs), np.float32)
    count = 0
    for index in range(len(coefs)):
        support[count] = index
        alphas[count] = coefs[index]
        count += coefs[index] != 0
    if count == 0 or len(costs) == 0:
        return np.full(len(costs), subset.whole_cost)
    vectors = _gather(by_column, subset.columns, support[:count])
    squared = np.empty((len(costs), count), np.float32)
    pulls = np.empty((len(costs), count), np.float32)
    for index in range(len(costs)):
        everywhere = geometry.parent[caught[index]].copy()
        near = squared[index]
        pull = pulls[index]
        add_columns(everywhere, geometry.columns, caught[index], geometry.sign)
        for k in range(count):
            near[k] = everywhere[np.uint64(support[k])]
        for k in range(count):
            pull[k] = alphas[k] * (np.float32(1) - one_minus_exp(gamma * near[k]))
    # Up to a factor, the gradient at x is the sum of pull * (vector - x) over the support vectors.
    drawn = np.dot(pulls, vectors.T)
    slopes = np.empty(size)
    row = np.empty(size)
    steps = np.empty(size)
    gains = np.empty(size)
    keys = np.empty(size)
    for index in range(len(costs)):
        near = squared[index]
        whole_pull = 0.0
        for k in range(count):
            whole_pull += pulls[index, k]
        for k in range(size):
            row[k] = rows[k, index]
            slopes[k] = drawn[index, k] - whole_pull * row[k]
        _best_moves(slopes, row, subset, steps, gains)
        for k in range(size):
            keys[k] = abs(gains[k] / steps[k]) / subset.cost[k] if gains[k] > 0 else 0.0
        costs[index] = _edit_until_evaded(row, steps, keys, near, vectors, alphas, bias, gamma, subset)
    return costs


@compiled
def _edit_until_evaded(
    row: Array,
    steps: Array,
    keys: Array,
    near: Array,
    vectors: Array,
    alphas: Array,
    bias: float,
    gamma: np.float32,
    subset: Subset,
) -> float:
    """The cost of taking `steps`, largest key first, until the score is no longer positive.

    `near` holds the row's squared distances to the support vectors, and follows the edits.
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
        for column in range(start, stop):
            step = np.float32(steps[column])
            old_plus_new = np.float32(2 * row[column] + steps[column])
            vector = vectors[column]
            for k in range(len(near)):
                near[k] = abs(near[k] + step * (old_plus_new - np.float32(2) * vector[k]))
        score = bias
        for k in range(len(near)):
            score -= alphas[k] * one_minus_exp(gamma * near[k])
        spent += subset.cost[edit]
    return spent
