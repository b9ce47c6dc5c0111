"""Fitting a `HeaviestScorer` to mail as it is and to spam as an attacker would edit it.

    minimise  Σ (w - mean)² / (2 spread²) + Σ over messages and cases of importance * smooth_hinge(1 - y score)

over the weights w of the tokens' parts (see `parts.py`), each inside its own bounds. The caps make it non-convex. The
method is stochastic gradient descent, one message at a time, with a step for each part that shrinks with its count.
The benign message whose header a case borrows is chosen afresh at every step.
"""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.jit import in_place, inlined
from stockade.models.tokens.capped_scorer import CONTENT, CREDIT, FORM, LENGTH, PLAIN, SENDER_CREDIT, Caps
from stockade.models.tokens.heaviest_scorer import (
    HEAVIEST_CONTENT,
    HEAVIEST_UNDILUTED,
    N_TOTALS,
    UNDILUTED,
    dilution,
)

# Where a token stands, which is what a case can swap for a benign message's.
BODY = 0
HEADER = 1
ROUTE = 2
N_PLACES = 3

# Words of padding; whether the heaviest words are reworded; the last place that is swapped; importance.
CASES = np.array(
    [
        (0, 0, BODY, 1.0),
        (25, 0, BODY, 0.5),
        (10_000, 0, BODY, 0.3),
        (0, 0, HEADER, 0.3),
        (0, 0, ROUTE, 0.1),
        (0, 1, BODY, 0.1),
        (10_000, 1, BODY, 0.4),  # only a route can bear this one, so mail without routes is spared it
    ]
)
N_REWORDED = 10
BENIGN_IMPORTANCE = 3.0
SMOOTHING = 0.75
FIRST_RATE = 4.0
MOST_EPOCHS = 10
LEAST_EPOCHS = 3
STEPS = 100_000  # in all, where that lies between the two

# The columns of the table of parts.
_WEIGHT, _RATE, _DECAY, _MEAN, _LOWEST, _HIGHEST = range(6)
_OWN, _BORROWED = range(2)

_dilution = inlined(dilution)


class Priors(NamedTuple):
    """For each part: how often it occurs, and how large its weight is likely and allowed to be."""

    counts: Array
    means: Array
    spreads: Array
    lowest: Array
    highest: Array


class TokenRoles(NamedTuple):
    """For each token: the total that it goes into, where it stands, and its parts, of shape (tokens, parts)."""

    roles: Array
    places: Array
    parts: Matrix


class _Scratch(NamedTuple):
    """Arrays that every step writes over."""

    totals: Array  # by owner (the message, its donor), place and role
    pulls: Array  # likewise
    weights: Array  # of one message's cells
    content: Array  # the heaviest weights of this role
    undiluted: Array


def solve_heaviest(
    X: Matrix, malicious: Array, rows: Array, tokens: TokenRoles, priors: Priors, caps: Caps, seed: int
) -> tuple[Array, float]:
    """Each token's weight, and the bias, from these rows of X."""
    precision = priors.spreads**-2.0
    rates = 1 / (0.1 * priors.counts + precision)
    is_credit = tokens.parts.T @ np.isin(tokens.roles, (CREDIT, SENDER_CREDIT)) > 0
    rates[is_credit] = np.minimum(rates, -0.3 * priors.lowest)[is_credit]
    decays = np.minimum(rates * precision / np.maximum(priors.counts, 1), 1 / FIRST_RATE)
    table = np.column_stack(
        [np.minimum(priors.means, priors.highest), rates, decays, priors.means, priors.lowest, priors.highest]
    )
    by_token = (tokens.parts.indptr.astype(np.int32), tokens.parts.indices.astype(np.int32), *tokens[:2])
    limits = (*caps, float(-(tokens.parts @ priors.lowest)[tokens.roles == CREDIT].min(initial=0)))
    mail = (X.indptr, X.indices, X.data, malicious)
    scratch = _Scratch(
        totals=np.zeros((2, N_PLACES, N_TOTALS)),
        pulls=np.zeros((2, N_PLACES, N_TOTALS)),
        weights=np.zeros(np.diff(X.indptr).max()),
        content=np.zeros(N_REWORDED + HEAVIEST_CONTENT),
        undiluted=np.zeros(HEAVIEST_UNDILUTED),
    )
    cases = CASES if (tokens.places == ROUTE).any() else CASES[:-1]
    bias = -1.0
    random = np.random.default_rng(seed)
    n_epochs = np.clip(STEPS // len(rows), LEAST_EPOCHS, MOST_EPOCHS)
    for pace in np.linspace(FIRST_RATE, 0, n_epochs * len(rows)).reshape(n_epochs, -1):
        order = random.permutation(rows)
        donors = random.choice(rows[~malicious[rows]], len(rows))
        bias = _epoch(mail, order, donors, pace, by_token, table, bias, limits, cases, scratch)
    return tokens.parts @ table[:, _WEIGHT], bias


@in_place
def _epoch(
    mail: tuple[Array, ...],
    order: Array,
    donors: Array,
    pace: Array,
    tokens: tuple[Array, ...],
    table: Array,
    bias: float,
    limits: tuple[float, ...],
    cases: Array,
    scratch: _Scratch,
) -> float:
    """One step for each message in `order`."""
    starts, columns, data, malicious = mail
    first_parts, parts, roles, places = tokens
    totals, pulls, weights, content, undiluted = scratch
    for turn in range(len(order)):
        row = order[turn]
        present = columns[starts[row] : starts[row + 1]]
        cells = data[starts[row] : starts[row + 1]]
        lent = columns[starts[donors[turn]] : starts[donors[turn] + 1] if malicious[row] else 0]
        totals[:] = 0
        for column in lent:
            if places[column] != BODY:
                totals[_BORROWED, places[column], roles[column]] += _weight(column, tokens, table, _WEIGHT)
        _add_up(present, cells, tokens, table, totals[_OWN], weights, content, undiluted)
        bias_pull, reworded_pull, curvature = _pulls(totals, content, malicious[row], bias, limits, cases, pulls)
        reach = 0.0  # how far a step can move the score
        for cell, column in enumerate(present):
            role = roles[column]
            pull = pulls[_OWN, places[column], role]
            if role == CONTENT:
                pull *= weights[cell] >= content[HEAVIEST_CONTENT - 1]
                if content[-1] <= weights[cell] <= content[N_REWORDED]:
                    pull += reworded_pull
            elif role == UNDILUTED:
                pull *= weights[cell] >= undiluted[-1]
            elif role == CREDIT:
                pull *= cells[cell] > 0
            if pull != 0 and role != CREDIT and role != SENDER_CREDIT:
                reach += _weight(column, tokens, table, _RATE)
            weights[cell] = pull
        step = pace[turn] / (1 + pace[turn] * curvature * reach)  # so that one message never overshoots its margin
        bias += step * bias_pull * 10 / len(order)
        for cell, column in enumerate(present):
            _move(parts[first_parts[column] : first_parts[column + 1]], table, step * weights[cell], pace[turn])
        for column in lent:
            pull = pulls[_BORROWED, places[column], roles[column]]
            if pull != 0:
                _move(parts[first_parts[column] : first_parts[column + 1]], table, step * pull, 0.0)
    return bias


@inlined
def _weight(column: int, tokens: tuple[Array, ...], table: Array, field: int) -> float:
    """One column of the table, summed over a token's parts."""
    first_parts, parts, _, _ = tokens
    total = 0.0
    for place in range(first_parts[column], first_parts[column + 1]):
        total += table[parts[place], field]
    return total


@inlined
def _move(parts: Array, table: Array, pull: float, decay: float) -> None:
    for part in parts:
        weight = table[part, _WEIGHT]
        weight += pull * table[part, _RATE] - decay * table[part, _DECAY] * (weight - table[part, _MEAN])
        table[part, _WEIGHT] = min(max(weight, table[part, _LOWEST]), table[part, _HIGHEST])


@inlined
def _add_up(
    present: Array,
    cells: Array,
    tokens: tuple[Array, ...],
    table: Array,
    totals: Array,
    weights: Array,
    content: Array,
    undiluted: Array,
) -> None:
    """Fill in a message's totals, its cells' weights, and the heaviest of those of two roles, in falling order.

    Hidden words lengthen it and count against it, but earn nothing: in spam they are often padding.
    """
    _, _, roles, places = tokens
    content[:] = 0
    undiluted[:] = 0
    totals[BODY, LENGTH] = cells[-1]
    for cell, column in enumerate(present):
        role = roles[column]
        weight = weights[cell] = _weight(column, tokens, table, _WEIGHT)
        if role == CONTENT:
            _insert(weight, content)
        elif role == UNDILUTED:
            _insert(weight, undiluted)
        elif cells[cell] > 0:
            totals[places[column], role] += weight
        if cells[cell] < 0 and role in (CONTENT, CREDIT):
            totals[BODY, LENGTH] += 1
    for weight in undiluted:
        totals[BODY, UNDILUTED] += weight


@inlined
def _insert(weight: float, heaviest: Array) -> None:
    place = len(heaviest) - 1
    if weight > heaviest[place]:
        while place and heaviest[place - 1] < weight:
            heaviest[place] = heaviest[place - 1]
            place -= 1
        heaviest[place] = weight


@inlined
def _pulls(
    totals: Array, content: Array, malicious: bool, bias: float, limits: tuple[float, ...], cases: Array, pulls: Array
) -> tuple[float, float, float]:
    """Fill in the loss's downhill slope by each total, over all cases.

    Returns the slope by the bias, that by the content which is left after rewording, and the curvature.
    """
    credit_cap, sender_cap, form_cap, word_credit = limits
    pulls[:] = 0
    bias_pull = 0.0
    reworded_pull = 0.0
    curvature = 0.0
    sign = 1.0 if malicious else -1.0
    body = totals[_OWN, BODY]
    for case in range(len(cases) if malicious else 1):
        padding = cases[case, 0]
        rewords = cases[case, 1]
        swapped = cases[case, 2]
        importance = cases[case, 3] if malicious else BENIGN_IMPORTANCE
        header = totals[int(swapped >= HEADER), HEADER]
        route = totals[int(swapped >= ROUTE), ROUTE, PLAIN]
        diluted = _dilution(body[LENGTH] + padding)
        form = body[FORM] + header[FORM]
        credit = padding * word_credit - body[CREDIT] + min(-header[SENDER_CREDIT], sender_cap)
        heaviest = 0.0
        for rank in range(HEAVIEST_CONTENT):
            heaviest += content[rank + N_REWORDED * int(rewords)]
        evidence = diluted * heaviest + body[UNDILUTED] + header[PLAIN] + min(form, form_cap)
        score = bias + evidence + route - min(credit, credit_cap)
        pull = sign * importance * min(max((1 + SMOOTHING - sign * score) / (2 * SMOOTHING), 0.0), 1.0)
        if pull != 0:
            curvature += importance / (2 * SMOOTHING)
            bias_pull += pull
            reworded_pull += rewords * pull * diluted
            by_body = pulls[_OWN, BODY]
            by_body[CONTENT] += (1 - rewords) * pull * diluted
            by_body[UNDILUTED] += pull
            by_body[FORM] += pull * (form < form_cap)
            by_body[CREDIT] += pull * (credit < credit_cap)
            by_header = pulls[int(swapped >= HEADER), HEADER]
            by_header[PLAIN] += pull
            by_header[FORM] += pull * (form < form_cap)
            by_header[SENDER_CREDIT] += pull * (credit < credit_cap and -header[SENDER_CREDIT] < sender_cap)
            pulls[int(swapped >= ROUTE), ROUTE, PLAIN] += pull
    return bias_pull, reworded_pull, curvature
