"""Fitting a `CappedScorer` to mail as it is and to spam as an attacker would edit it.

    minimise  Σ w² / (2 spread²) + Σ over messages and cases of importance * smooth_hinge(1 - y score)

with each weight inside its own bounds. The caps make it non-convex. The method is stochastic gradient descent, one
message at a time, with a step for each token that shrinks with its count. The words that a case rewords and the
benign message whose header it borrows are chosen afresh at every step.
"""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.jit import compiled, helper, inlined
from stockade.models.tokens.capped_scorer import CONTENT, CREDIT, FORM, LONGEST, N_SUMS, PLAIN, SENDER_CREDIT, Caps

# Where a token stands, which is what a case can swap for a benign message's.
BODY = 0
HEADER = 1
ROUTE = 2
N_PLACES = 3

# Words of padding; whether the heaviest words are reworded; the last place that is swapped; importance.
CASES = np.array(
    [
        (0, 0, BODY, 1.0),
        (10_000, 0, BODY, 0.07),
        (0, 0, HEADER, 0.07),
        (0, 0, ROUTE, 0.09),
        (0, 1, BODY, 0.1),
        (0, 1, HEADER, 0.03),
    ]
)
N_REWORDED = 20
BENIGN_IMPORTANCE = 3.0
SMOOTHING = 0.75
FIRST_RATE = 4.0
MOST_EPOCHS = 15
LEAST_EPOCHS = 4
STEPS = 200_000  # in all, where that lies between the two
PSEUDO_COUNT = 0.2


class Priors(NamedTuple):
    """For each token: the sum that it goes into, its place, and how large its weight is likely and allowed to be."""

    roles: Array
    places: Array
    spreads: Array
    lowest: Array
    highest: Array


def log_odds(X: Matrix, malicious: Array) -> Array:
    """How much more often each token occurs in malicious messages than in benign ones."""
    sides = (1.0 * malicious, 1.0 * ~malicious)
    return log_odds_of(np.array([side @ X for side in sides]), np.array([side.sum() for side in sides]), PSEUDO_COUNT)


def log_odds_of(counts: Array, totals: Array, pseudo_count: float) -> Array:
    """From each token's counts, and the numbers of messages, in the malicious class and then the benign one."""
    rates = counts / totals[:, None] + pseudo_count / totals.sum()
    return np.log(rates[0] / rates[1])


def solve_capped(
    X: Matrix, lengths: Array, malicious: Array, rows: Array, counts: Array, priors: Priors, caps: Caps, seed: int
) -> tuple[Array, float]:
    """The weights and the bias for these rows of X, in which each token occurs `counts` times."""
    precision = priors.spreads**-2.0
    rates = 1 / (0.1 * counts + precision)
    is_credit = priors.roles >= CREDIT
    rates[is_credit] = np.minimum(rates, -0.3 * priors.lowest)[is_credit]
    decays = rates * precision / np.maximum(counts, 1)
    tokens = np.column_stack([np.zeros(len(rates)), rates, decays, priors.lowest, priors.highest])
    slots = (priors.places * N_SUMS + priors.roles).astype(np.int8)
    word_credit = -priors.lowest[priors.roles == CREDIT].min(initial=0)
    bias = -1.0
    random = np.random.default_rng(seed)
    n_epochs = np.clip(STEPS // len(rows), LEAST_EPOCHS, MOST_EPOCHS)
    for pace in np.linspace(FIRST_RATE, 0, n_epochs * len(rows)).reshape(n_epochs, -1):
        order = random.permutation(rows)
        donors = random.choice(rows[~malicious[rows]], len(rows))
        mail = (X.indptr, X.indices, X.data, lengths, malicious)
        bias = _epoch(mail, order, donors, pace, slots, tokens, bias, (*caps, float(word_credit)), CASES)
    return tokens[:, _WEIGHT].copy(), bias


_WEIGHT = 0
_RATE = 1
_DECAY = 2
_LOWEST = 3
_HIGHEST = 4
_OWN = 0
_BORROWED = 1


@compiled
def _epoch(
    mail: tuple[Array, ...],
    order: Array,
    donors: Array,
    pace: Array,
    slots: Array,
    tokens: Array,
    bias: float,
    caps: tuple[float, ...],
    cases: Array,
) -> float:
    """One step for each message in `order`. Sums and pulls are by owner (the message, its donor), place and role."""
    starts, columns, data, lengths, malicious = mail
    sums = np.zeros((2, N_PLACES * N_SUMS))
    pulls = np.zeros((2, N_PLACES * N_SUMS))
    heaviest = np.zeros(N_REWORDED)
    for turn in range(len(order)):
        row = order[turn]
        own = slice(starts[row], starts[row + 1])
        lent = slice(starts[donors[turn]], starts[donors[turn] + 1] if malicious[row] else 0)
        _add_up(columns[lent], data[lent], slots, tokens, sums[_BORROWED], heaviest[:0])
        reach = _add_up(columns[own], data[own], slots, tokens, sums[_OWN], heaviest[: N_REWORDED * malicious[row]])
        pull, reworded_pull, curvature = _pulls(
            sums, heaviest.sum(), lengths[row], malicious[row], bias, caps, cases, pulls
        )
        step = pace[turn] / (1 + pace[turn] * curvature * reach)  # so that one message never overshoots its margin
        bias += step * pull * 10 / len(order)
        for cell in range(own.start, own.stop):
            column = columns[cell]
            weight = tokens[column, _WEIGHT]
            if data[cell] > 0 or slots[column] % N_SUMS < CREDIT:
                gradient = pulls[_OWN, slots[column]]
                if slots[column] == CONTENT and weight >= heaviest[0]:
                    gradient -= reworded_pull
                _move(
                    tokens,
                    column,
                    step * tokens[column, _RATE] * gradient - pace[turn] * tokens[column, _DECAY] * weight,
                )
        if pull != 0:
            for column in columns[lent]:
                _move(tokens, column, step * tokens[column, _RATE] * pulls[_BORROWED, slots[column]])
    return bias


@inlined
def _move(tokens: Array, column: int, change: float) -> None:
    tokens[column, _WEIGHT] = min(
        max(tokens[column, _WEIGHT] + change, tokens[column, _LOWEST]), tokens[column, _HIGHEST]
    )


@inlined
def _add_up(columns: Array, data: Array, slots: Array, tokens: Array, sums: Array, heaviest: Array) -> float:
    """Fill in a message's sums, and its heaviest content in rising order. Returns how far a step can move its score."""
    sums[:] = 0
    heaviest[:] = 0
    reach = 0.0
    for cell in range(len(columns)):
        slot = slots[columns[cell]]
        weight = tokens[columns[cell], _WEIGHT]
        is_credit = slot % N_SUMS >= CREDIT
        if data[cell] > 0 or not is_credit:
            sums[slot] += weight
        if not is_credit:
            reach += tokens[columns[cell], _RATE]
        if slot == CONTENT and len(heaviest) and weight > heaviest[0]:
            place = 0
            while place + 1 < len(heaviest) and heaviest[place + 1] < weight:
                heaviest[place] = heaviest[place + 1]
                place += 1
            heaviest[place] = weight
    return reach


@helper
def _pulls(
    sums: Array,
    heaviest: float,
    length: float,
    malicious: bool,
    bias: float,
    caps: tuple[float, ...],
    cases: Array,
    pulls: Array,
) -> tuple[float, float, float]:
    """Fill in the loss's downhill slope by each sum, over all cases.

    Returns the slope by the bias, the part of content's slope that reworded tokens do not feel, and the curvature.
    """
    credit_cap, sender_cap, form_cap, word_credit = caps
    pulls[:] = 0
    total = 0.0
    reworded_total = 0.0
    curvature = 0.0
    sign = 1.0 if malicious else -1.0
    for case in range(len(cases) if malicious else 1):
        padding, rewords, swapped, importance = cases[case]
        importance = importance if malicious else BENIGN_IMPORTANCE
        body = sums[_OWN]
        header = sums[int(swapped >= HEADER), HEADER * N_SUMS :]
        route = sums[int(swapped >= ROUTE), ROUTE * N_SUMS + PLAIN]
        diluted = np.sqrt(150 / (min(length + padding, LONGEST) + 50))
        form = body[FORM] + header[FORM]
        credit = padding * word_credit - body[CREDIT] + min(-header[SENDER_CREDIT], sender_cap)
        evidence = diluted * (body[CONTENT] - rewords * heaviest) + header[PLAIN] + min(form, form_cap)
        score = bias + evidence + route - min(credit, credit_cap)
        pull = sign * importance * min(max((1 + SMOOTHING - sign * score) / (2 * SMOOTHING), 0.0), 1.0)
        if pull != 0:
            curvature += importance / (2 * SMOOTHING)
            total += pull
            reworded_total += rewords * pull * diluted
            by_header = pulls[int(swapped >= HEADER), HEADER * N_SUMS :]
            pulls[_OWN, CONTENT] += pull * diluted
            pulls[_OWN, FORM] += pull * (form < form_cap)
            pulls[_OWN, CREDIT] += pull * (credit < credit_cap)
            by_header[PLAIN] += pull
            by_header[FORM] += pull * (form < form_cap)
            by_header[SENDER_CREDIT] += pull * (credit < credit_cap and -header[SENDER_CREDIT] < sender_cap)
            pulls[int(swapped >= ROUTE), ROUTE * N_SUMS + PLAIN] += pull
    return total, reworded_total, curvature
