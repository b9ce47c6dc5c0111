"""The rule of `core/threats/cover.py` for one row, inside compiled loops. It allocates nothing and never sorts."""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import inlined

_INDEX_MASK = (1 << 16) - 1


@inlined
def pop_largest(keys: Array) -> int:
    """The position of the largest positive key, which is then cleared; -1 if there is none.

    A key's lowest bits are replaced by its position, so that one vectorised maximum finds both.
    """
    bits = keys.view(np.int64)
    best = 0
    for k in range(len(keys)):
        best = max(best, (bits[k] & ~_INDEX_MASK) | (_INDEX_MASK - k))
    if best <= _INDEX_MASK:
        return -1
    position = _INDEX_MASK - (best & _INDEX_MASK)
    keys[position] = 0
    return position


@inlined
def cover_row(gains: Array, costs: Array, target: float, rates: Array, chosen: Array) -> tuple[int, float, float]:
    """Make edits until their gains reach `target` or none is left. Returns their number, total gain and total cost.

    The edits are written to `chosen` in the order made. `rates` is scratch space, as long as `gains`.
    """
    for k in range(len(gains)):
        rates[k] = gains[k] / costs[k]
    count = 0
    gained = 0.0
    spent = 0.0
    while gained < target:
        edit = pop_largest(rates)
        if edit < 0:
            break
        chosen[count] = edit
        count += 1
        gained += gains[edit]
        spent += costs[edit]
    return count, gained, spent
