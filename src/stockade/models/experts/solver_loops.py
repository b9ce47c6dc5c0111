"""The inner loops of `solver.py`. Experts are the innermost axis everywhere, so the loops vectorise."""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import in_place, inlined
from stockade.models.experts.shapes import Shapes

single = np.float32

MOMENTUM = 0.9
MEMORY = 0.99  # of squared gradients
EPSILON = 1e-4
BIAS_PACE = 5.0
DECAY = 3e-5
GIVING_UP = 0.5  # how much less a benign row pushes when it is far above the threshold
NEGLIGIBLE = 1e-4  # of a batch's pull


class Model(NamedTuple):
    """What is learned. The last row holds the biases, as scores of a row at `centre`."""

    parameters: Array  # (parameters + 1, experts)
    mean_gradient: Array
    mean_square: Array
    centre: Array  # each height's share of rows. Centring on it keeps heights from acting as biases


class Round(NamedTuple):
    """A few steps' batches, and the loss that they share. Widths are in edits."""

    rows: Array  # (steps, rows), the malicious ones first
    benign_weights: Array  # they undo the uneven draw, and add up to about 1 in each step
    rates: Array
    threshold: float  # at the start
    mass: float  # the soft share of benign rows above the threshold, which the threshold moves to keep
    width: float  # of that soft step
    blend: float  # experts this near the highest share in a row's gradient
    hopeless: float  # a malicious row this far below the threshold pulls half as hard
    ample: float  # and so does one this far above it
    smoothing: float


@in_place
def tabulate(model: Model, shapes: Shapes, totals: Array, changes: Array, start: Array) -> None:
    """Fill in each parameter's total, the scores of a row of zeros, and what each other bin changes in them."""
    parameters = model.parameters
    n_experts = len(start)
    for expert in range(n_experts):
        start[expert] = parameters[-1, expert]
    for index in range(len(totals)):
        for expert in range(n_experts):
            totals[index, expert] = parameters[index, expert]
        for side in range(2):
            parent = shapes.parents[index, side]
            if parent >= 0:
                for expert in range(n_experts):
                    totals[index, expert] += totals[parent, expert]
    for index in range(len(totals)):
        zero = shapes.zero[index]
        if zero >= 0:
            share = single(zero == index) - model.centre[index]
            for expert in range(n_experts):
                changes[index, expert] = totals[index, expert] - totals[zero, expert]
                start[expert] += share * totals[index, expert]


@in_place
def score_rows(rows: Array, indptr: Array, heights: Array, changes: Array, start: Array, scores: Array) -> None:
    """Fill in every expert's score for these rows. Row r has the bins of `heights[indptr[r]:indptr[r + 1]]`."""
    for place in range(len(rows)):
        for expert in range(len(start)):
            scores[place, expert] = start[expert]
        for entry in range(indptr[rows[place]], indptr[rows[place] + 1]):
            index = heights[entry]
            for expert in range(len(start)):
                scores[place, expert] += changes[index, expert]


@inlined
def _share_out(scores: Array, blend: float, highest: Array) -> None:
    """Note each row's highest score, and replace the scores with a softmax. (1 + x / 8) ** 8 stands in for exp."""
    slope = single(1 / (8 * blend))
    for place in range(len(scores)):
        top = scores[place, 0]
        for expert in range(scores.shape[1]):
            top = max(top, scores[place, expert])
        total = single(0)
        for expert in range(scores.shape[1]):
            share = max(single(0), single(1) + slope * (scores[place, expert] - top))
            share *= share
            share *= share
            share *= share
            scores[place, expert] = share
            total += share
        inverse = single(1) / total
        for expert in range(scores.shape[1]):
            scores[place, expert] *= inverse
        highest[place] = top


@inlined
def _pulls(batch: Round, step: int, highest: Array, threshold: float, pulls: Array) -> float:
    """Fill in the loss's slope by each row's score, malicious rows first. Returns the threshold for the next step.

    Each class's slopes add up to 1, so a shift of all scores gains nothing.
    """
    n_malicious = len(pulls) - batch.benign_weights.shape[1]
    mass = 1e-12
    malicious_total = 1e-12
    benign_total = 1e-12
    for place in range(len(pulls)):
        margin = highest[place] - threshold
        if place < n_malicious:
            pulls[place] = 1 / (1 + (margin / (batch.ample if margin > 0 else batch.hopeless)) ** 2)
            malicious_total += pulls[place]
        else:
            above = 1 / (1 + np.exp(min(30.0, -margin / batch.width)))
            weight = batch.benign_weights[step, place - n_malicious]
            mass += weight * above
            pulls[place] = weight * above * (1 - GIVING_UP * above)
            benign_total += pulls[place]
    for place in range(len(pulls)):
        pulls[place] /= -malicious_total if place < n_malicious else benign_total
    return threshold + 0.5 * batch.width * np.log(mass / batch.mass)


@inlined
def _gather(rows: Array, indptr: Array, heights: Array, shares: Array, pulls: Array, gradient: Array) -> None:
    """The gradient by the biases, in the last row, and by the totals of the bins that do not hold zero."""
    n_experts = gradient.shape[1]
    last = len(gradient) - 1
    for place in range(len(rows)):
        pull = single(pulls[place])
        if abs(pull) < NEGLIGIBLE:
            continue
        for expert in range(n_experts):
            gradient[last, expert] += pull * shares[place, expert]
        for entry in range(indptr[rows[place]], indptr[rows[place] + 1]):
            index = heights[entry]
            for expert in range(n_experts):
                gradient[index, expert] += pull * shares[place, expert]


@inlined
def _add_row(array: Array, target: int, factor: np.float32, source: int) -> None:
    for expert in range(array.shape[1]):
        array[target, expert] += factor * array[source, expert]


@inlined
def _carry_back(model: Model, shapes: Shapes, smoothing: float, gradient: Array) -> None:
    """Turn what `_gather` left into the gradient by the parameters: `tabulate` in reverse, and then smoothing."""
    last = len(gradient) - 1
    for index in range(last):
        zero = shapes.zero[index]
        if zero >= 0 and zero != index:
            _add_row(gradient, zero, single(-1), index)
    for index in range(last - 1, -1, -1):
        if shapes.zero[index] >= 0:
            _add_row(gradient, index, single(shapes.zero[index] == index) - model.centre[index], last)
        for side in range(2):
            if shapes.parents[index, side] >= 0:
                _add_row(gradient, shapes.parents[index, side], single(1), index)
    for index in range(last):
        if shapes.smoothed[index]:
            for expert in range(gradient.shape[1]):
                pull = single(smoothing) * (model.parameters[index, expert] - model.parameters[index - 1, expert])
                gradient[index, expert] += pull
                gradient[index - 1, expert] -= pull


@inlined
def _adam(model: Model, shapes: Shapes, rate: float, gradient: Array) -> None:
    """One step of Adam, clipped to each parameter's bounds. It clears the gradient."""
    parameters = model.parameters
    means = model.mean_gradient
    squares = model.mean_square
    for index in range(len(gradient)):
        is_bias = index == len(gradient) - 1
        low = single(-np.inf if is_bias else 0)
        high = single(np.inf if is_bias else shapes.cap[index])
        stride = single(rate * (BIAS_PACE if is_bias else shapes.pace[index]))
        decay = single(0 if is_bias else DECAY)
        for expert in range(gradient.shape[1]):
            # The tiny constant keeps idle parameters' moments from decaying into slow subnormal numbers.
            slope = gradient[index, expert] + decay * parameters[index, expert] + single(1e-15)
            mean = single(MOMENTUM) * means[index, expert] + single(1 - MOMENTUM) * slope
            square = single(MEMORY) * squares[index, expert] + single(1 - MEMORY) * slope * slope
            moved = parameters[index, expert] - stride * mean / (np.sqrt(square) + single(EPSILON))
            means[index, expert] = mean
            squares[index, expert] = square
            parameters[index, expert] = min(high, max(low, moved))
            gradient[index, expert] = 0


class _StepScratch(NamedTuple):
    """Arrays that every step writes over."""

    totals: Array  # this and the next two are for `tabulate`
    changes: Array
    start: Array
    scores: Array  # (rows, experts)
    highest: Array  # per row
    pulls: Array
    gradient: Array


def empty_tables(model: Model) -> tuple[Array, Array, Array]:
    """Room for what `tabulate` fills in."""
    totals = np.empty_like(model.parameters[:-1])
    return totals, np.empty_like(totals), np.empty(totals.shape[1], single)


def run_round(model: Model, shapes: Shapes, indptr: Array, heights: Array, batch: Round) -> None:
    """Take one step for each of the round's batches."""
    n_rows = batch.rows.shape[1]
    scratch = _StepScratch(
        *empty_tables(model),
        scores=np.empty((n_rows, model.parameters.shape[1]), single),
        highest=np.empty(n_rows),
        pulls=np.empty(n_rows),
        gradient=np.zeros_like(model.parameters),
    )
    _take_steps(model, shapes, indptr, heights, batch, scratch)


@in_place
def _take_steps(
    model: Model, shapes: Shapes, indptr: Array, heights: Array, batch: Round, scratch: _StepScratch
) -> None:
    totals, changes, start, scores, highest, pulls, gradient = scratch
    threshold = batch.threshold
    for step in range(len(batch.rates)):
        rows = batch.rows[step]
        tabulate(model, shapes, totals, changes, start)
        score_rows(rows, indptr, heights, changes, start, scores)
        _share_out(scores, batch.blend, highest)
        threshold = _pulls(batch, step, highest, threshold, pulls)
        _gather(rows, indptr, heights, scores, pulls, gradient)
        _carry_back(model, shapes, batch.smoothing, gradient)
        _adam(model, shapes, batch.rates[step], gradient)
