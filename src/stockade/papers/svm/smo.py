"""Sequential minimal optimisation for the C-SVM with a free bias.

With signs y and signed dual coefficients c, the problem is

    maximise  y.c - c'Kc / 2   subject to   sum(c) = 0,   low <= c <= high,

where (low, high) is (0, C * weight) for a malicious row and (-C * weight, 0) for a benign one. It is solved
when no row that can rise has a larger residual y - Kc than a row that can fall. Pairs are chosen by
second-order gain (Fan, Chen and Lin 2005).

Because sum(c) = 0, K may be replaced by -D/2, where D holds squared distances in kernel space. That moves
every residual by one constant, which the bias absorbs, and D keeps its precision in float32 where K does not.
"""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper, in_place, inlined

MAX_WORKING_SET = 1024
LANES = 32  # working sets are padded to whole vector registers
_INDEX_MASK = MAX_WORKING_SET - 1
_BARRED = np.float32(1e30)
_ALL_BUT_SIGN = 2**63 - 1


@inlined
def tagged(value: float, index: int) -> np.int32:
    """A positive value with its index in the lowest bits: an integer maximum vectorises, an argmax does not."""
    return np.int32((np.float32(value).view(np.int32) & ~_INDEX_MASK) | index)


@compiled
def padded(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@compiled
def padded_rows(rows: Array) -> Array:
    """These row numbers, and then row 0 up to the padded size."""
    longer = np.zeros(padded(len(rows)), np.int64)
    for k in range(len(rows)):
        longer[k] = rows[k]
    return longer


@compiled
def optimise_block(
    distances: Array,
    rows: Array,
    residual: Array,
    coefs: Array,
    low: Array,
    high: Array,
    bias: float,
    tol: float,
    stride: float,
) -> tuple[Array, int]:
    """Optimise over `rows`, whose distances are given with padded width. Returns their new coefs, and the steps.

    A step goes `stride` times as far as is best for its pair alone. Any stride below 2 leads to the same optimum.
    """
    size = len(rows)
    width = distances.shape[1]
    local = np.zeros(width, np.float32)  # residuals, less the bias
    # A row at its bound is barred by a huge offset and not by a branch, so that the loops vectorise.
    no_rise = np.full(width, _BARRED, np.float32)
    no_fall = np.full(width, _BARRED, np.float32)
    solved = np.empty(size)
    rising = -1
    for k in range(size):
        row = rows[k]
        local[k] = residual[row] - bias
        solved[k] = coefs[row]
        no_rise[k] = _BARRED * (solved[k] >= high[row])
        no_fall[k] = _BARRED * (solved[k] <= low[row])
        if no_rise[k] == 0 and (rising < 0 or local[k] > local[rising]):
            rising = k
    steps = 0
    while rising >= 0 and steps < 200 * size:
        # Choose the row to fall, by second-order gain.
        top = local[rising]
        from_rising = distances[rising]
        best_gain = np.int32(0)
        widest = np.int32(0)
        for k in range(width):
            gap = top - local[k] - no_fall[k]
            best_gain = max(best_gain, tagged(gap * abs(gap) / (abs(from_rising[k]) + np.float32(1e-12)), k))
            widest = max(widest, np.float32(gap).view(np.int32))
        if np.int32(widest).view(np.float32) < tol:
            break
        falling = int(best_gain & _INDEX_MASK)
        # Move the pair as far as the objective and the bounds allow.
        room_up = high[rows[rising]] - solved[rising]
        room_down = solved[falling] - low[rows[falling]]
        step = min(stride * (top - local[falling]) / max(from_rising[falling], 1e-12), room_up, room_down)
        solved[rising] = high[rows[rising]] if step == room_up else solved[rising] + step
        solved[falling] = low[rows[falling]] if step == room_down else solved[falling] - step
        no_rise[rising] = _BARRED * (step == room_up)
        no_fall[rising] = 0
        no_rise[falling] = 0
        no_fall[falling] = _BARRED * (step == room_down)
        # Update the residuals, and choose the next row to rise in the same pass.
        from_falling = distances[falling]
        half = np.float32(step / 2)
        # The row that fell can rise again, so its residual is a floor for the next choice.
        floor = local[falling] + half * from_rising[falling]
        highest = tagged(0.0, falling)
        for k in range(width):
            local[k] += half * (from_rising[k] - from_falling[k])
            highest = max(highest, tagged(local[k] - no_rise[k] - floor, k))
        rising = int(highest & _INDEX_MASK)
        steps += 1
    return solved, steps


@inlined
def _ranked(value: float, row: int, row_mask: int) -> int:
    """Like `tagged`, in double precision and for either sign. Of equal values, the first row's is the largest."""
    bits = int(np.float64(value).view(np.int64))
    in_order = bits ^ ((bits >> 63) & _ALL_BUT_SIGN)
    return (in_order | row_mask) - row


@in_place
def optimality(residual: Array, coefs: Array, low: Array, high: Array) -> tuple[float, float, int, int]:
    """The gap left to close, the bias, and the two rows that set the gap."""
    row_mask = 1
    while row_mask < len(coefs):
        row_mask = 2 * row_mask + 1
    highest = -_ALL_BUT_SIGN
    lowest = -_ALL_BUT_SIGN
    free_sum = 0.0
    n_free = 0
    for row in range(len(coefs)):
        room_up = high[row] - coefs[row]
        room_down = coefs[row] - low[row]
        highest = max(highest, _ranked(residual[row] - _BARRED * (room_up <= 0), row, row_mask))
        lowest = max(lowest, _ranked(-residual[row] - _BARRED * (room_down <= 0), row, row_mask))
        # Rounding can leave a coefficient a hair off its bound; such a row does not pin the bias.
        is_free = min(room_up, room_down) > 1e-9 * (high[row] - low[row])
        free_sum += residual[row] * is_free
        n_free += is_free
    rising = ~highest & row_mask
    falling = ~lowest & row_mask
    top = residual[rising] if coefs[rising] < high[rising] else -np.inf
    bottom = residual[falling] if coefs[falling] > low[falling] else np.inf
    bias = free_sum / n_free if n_free else (top + bottom) / 2
    return top - bottom, bias, rising, falling


@compiled
def working_set(
    residual: Array, coefs: Array, low: Array, high: Array, tol: float, intake: int
) -> tuple[Array, float, float]:
    """The rows to optimise next (none once solved), the bias and the gap.

    They are the worst pair, the free rows, and then the rows on the wrong side of the margin or nearest to it.
    `intake` is about the most that are taken from the wrong side.
    """
    gap, bias, rising, falling = optimality(residual, coefs, low, high)
    if not gap >= tol:
        return np.empty(0, np.int64), bias, gap
    urgency = np.empty(len(coefs), np.float32)
    n_free = 0
    n_wrong = 0
    n_movable = 0
    for row in range(len(coefs)):
        rises = coefs[row] < high[row]
        falls = coefs[row] > low[row]
        excess = residual[row] - bias
        urgent = max(excess if rises else -1e30, -excess if falls else -1e30)
        n_free += rises & falls
        n_wrong += (rises != falls) & (urgent > 0)
        n_movable += rises | falls
        # The scatter breaks ties, which at a cold start would otherwise select a single class.
        urgency[row] = urgent + 1e-4 * ((row * 40503) & 1023) / 1024
    n_at_bounds = min(n_wrong + n_wrong // 2, intake + n_free // 2) + 48
    size = min(padded(n_free + n_at_bounds), MAX_WORKING_SET, n_movable)
    lowest = np.float32(-gap - 4)
    highest = np.float32(gap + 1)
    if n_free <= 3 * size // 4:
        for row in range(len(coefs)):
            if low[row] < coefs[row] < high[row]:
                urgency[row] = highest
    urgency[rising] = 2 * highest
    urgency[falling] = 2 * highest
    return _most_urgent(urgency, size, lowest, 2 * highest), bias, gap


@helper
def _most_urgent(urgency: Array, size: int, lowest: np.float32, highest: np.float32) -> Array:
    """At most `size` rows, by bisection on the cut-off."""
    for _ in range(40):
        middle = np.float32((lowest + highest) / 2)
        count = 0
        for row in range(len(urgency)):
            count += urgency[row] >= middle
        if count > size:
            lowest = middle
        else:
            highest = middle
            if count > size - 4:
                break
    rows = np.empty(size + 1, np.int64)
    count = 0
    for row in range(len(urgency)):
        rows[count] = row
        count += urgency[row] >= highest
    return rows[:count]
