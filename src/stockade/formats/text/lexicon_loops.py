"""Hash tables of lines, with open addressing. Lines are compared byte for byte, so no result depends on a hash.

A slot holds the top half of a line's hash, and beneath it the line's number plus one. An empty slot is 0.
"""

import secrets
from array import array

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper, inlined

KEY = secrets.randbits(62) | 1 << 62 | 1  # secret, so that no sender can choose words that crowd one slot

_BREAK = ord("\n")
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_ONE = np.uint64(1)
_FIRST_SLOTS = 1024


@inlined
def _read_line(text: Array, start: int, key: int) -> tuple[int, np.uint64]:
    """Where the line ends, and its hash."""
    code = np.uint64(key)
    end = start
    while text[np.uint64(end)] != _BREAK:
        rotated = code << np.uint64(5) | code >> np.uint64(59)
        code = (rotated ^ np.uint64(text[np.uint64(end)])) * np.uint64(key)
        end += 1
    return end, code >> _HALF


@inlined
def _is_same_line(text: Array, start: int, known: Array, known_start: int) -> bool:
    at = np.uint64(start)
    known_at = np.uint64(known_start)
    while text[at] == known[known_at]:
        if text[at] == _BREAK:
            return True
        at += _ONE
        known_at += _ONE
    return False


@inlined
def _home(code: np.uint64, slots: Array) -> np.uint64:
    return code * np.uint64(len(slots)) >> _HALF


@inlined
def _following(place: np.uint64, slots: Array) -> np.uint64:
    return (place + _ONE) & np.uint64(len(slots) - 1)


@inlined
def _place_of(text: Array, start: int, code: np.uint64, slots: Array, known: Array, starts: Array) -> np.uint64:
    """The slot that holds this line, or the empty one where it belongs."""
    place = _home(code, slots)
    while slots[place]:
        slot = slots[place]
        if slot >> _HALF == code and _is_same_line(text, start, known, starts[(slot & _LOW_HALF) - _ONE]):
            break
        place = _following(place, slots)
    return place


@helper
def _doubled(slots: Array) -> Array:
    larger = np.zeros(2 * len(slots), np.uint64)
    for slot in slots:
        if slot:
            place = _home(slot >> _HALF, larger)
            while larger[place]:
                place = _following(place, larger)
            larger[place] = slot
    return larger


@inlined
def _number_until_full(
    text: Array,
    start: int,
    stop: int,
    key: int,
    slots: Array,
    numbers: Array,
    distinct: Array,
    starts: Array,
    total: Array,
) -> int:
    """Go on from `total`, and bring it up to date. Returns where it stopped."""
    n_lines = total[0]
    n_distinct = total[1]
    n_bytes = total[2]
    while start < stop and 2 * n_distinct < len(slots):
        end, code = _read_line(text, start, key)
        if end > start:
            place = _place_of(text, start, code, slots, distinct, starts)
            if not slots[place]:
                starts[n_distinct] = n_bytes
                n_distinct += 1
                slots[place] = code << _HALF | np.uint64(n_distinct)
                for at in range(start, end + 1):
                    distinct[np.uint64(n_bytes)] = text[np.uint64(at)]
                    n_bytes += 1
            numbers[n_lines] = (slots[place] & _LOW_HALF) - _ONE
            n_lines += 1
        start = end + 1
    total[0] = n_lines
    total[1] = n_distinct
    total[2] = n_bytes
    return start


@compiled
def number_lines(lines: bytes, key: int, numbers: Array, distinct_lines: bytearray, totals: "array[int]") -> None:
    """Fill in the fields of a `Numbering`. Each text's first total comes in as its size, without its line break.

    The caller makes the arrays, since Numba takes longer to hand one back than to number a short message.
    """
    text = np.frombuffer(lines, np.uint8)
    distinct = np.frombuffer(distinct_lines, np.uint8)
    slots = np.zeros(_FIRST_SLOTS, np.uint64)
    starts = np.empty(len(numbers), np.int32)
    total = np.zeros(3, np.int64)
    start = 0
    for first in range(0, len(totals), 3):
        stop = start + totals[first] + 1
        while start < stop:
            if 2 * total[1] >= len(slots):
                slots = _doubled(slots)
            start = _number_until_full(text, start, stop, key, slots, numbers, distinct, starts, total)
        for column in range(3):
            totals[first + column] = total[column]


@compiled
def index_lines(known: Array, key: int) -> tuple[Array, Array]:
    """The slots of a list of lines, and where each line starts."""
    n_lines = 0
    for byte in known:
        n_lines += byte == _BREAK
    n_slots = _FIRST_SLOTS
    while n_slots < 2 * n_lines:
        n_slots *= 2
    slots = np.zeros(n_slots, np.uint64)
    starts = np.empty(n_lines, np.int32)
    start = 0
    for number in range(n_lines):
        end, code = _read_line(known, start, key)
        starts[number] = start
        slots[_place_of(known, start, code, slots, known, starts)] = code << _HALF | np.uint64(number + 1)
        start = end + 1
    return slots, starts


@compiled
def find_lines(
    lines: bytes, numbers: Array, with_unknown: bool, known: Array, slots: Array, starts: Array, key: int
) -> int:
    """Fill in the number of each line among the known ones, and `with_unknown` a -1 for any other. Returns how many."""
    text = np.frombuffer(lines, np.uint8)
    n_lines = 0
    start = 0
    while start < len(text):
        end, code = _read_line(text, start, key)
        if end > start:
            numbers[n_lines] = np.int64(slots[_place_of(text, start, code, slots, known, starts)] & _LOW_HALF) - 1
            n_lines += with_unknown | (numbers[n_lines] >= 0)
        start = end + 1
    return n_lines
