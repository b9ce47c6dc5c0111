"""Plain numbers from their bytes, for compiled loops. Each value is the float that Python's `float` gives.

A cell is a number only as JSON would spell one, since 007 and +1 may be names. Digits are taken eight at a time, as
one little-endian word: `words[at]` holds the eight bytes from `at` on.
"""

from typing import Any

import numpy as np
from numpy import uint64

from stockade.core.arrays import Array
from stockade.core.jit import inlined

# What a cell is, as bits, so that a column is described by the union of its cells.
BLANK = 1
WHOLE = 2  # a whole number that prints as it was written
RESPELLED = 4  # any other number
SHOWS_POINT = 8  # such as 1.5, whose point can only be a decimal mark
TWO_READINGS = 16  # such as 1.234
TOO_LONG = 32  # a number whose value is left to a general parser
TEXT = 64

POINT, MINUS, PLUS, ZERO, SMALL_E, CAPITAL_E = b".-+0eE"
WHOLE_DIGITS = 10  # Arrow prints a longer whole number with an exponent
MOST_DIGITS = 18  # that fit in an integer

EACH_BYTE = 0x0101010101010101
_NONE: Any = np.int64(0)  # for a plain 0, Numba would compile a function a second time
_TENS = np.array([float(10**power) for power in range(23)])  # all that a float holds exactly
_FIVES = 5 ** np.arange(len(_TENS))


@inlined
def word_at(words: Array, at: int) -> uint64:
    """The eight bytes from `at` on, with zeros past the end of the text."""
    inside = min(at, len(words) - 1)
    return words[uint64(inside)] >> uint64(8 * (at - inside))


@inlined
def _non_digits(digits: uint64) -> uint64:
    """A one in each byte that is above nine. A byte after the first of those may get one too."""
    return (((digits + uint64(118 * EACH_BYTE)) | digits) >> uint64(7)) & uint64(EACH_BYTE)


@inlined
def _eight_digits(digits: uint64) -> int:
    """The number that a digit in each byte spells. Each step joins neighbours."""
    pairs = (digits * uint64(10 << 8 | 1) >> uint64(8)) & uint64(0x00FF00FF00FF00FF)
    fours = (pairs * uint64(100 << 16 | 1) >> uint64(16)) & uint64(0x0000FFFF0000FFFF)
    return np.int64(fours * uint64(10_000 << 32 | 1) >> uint64(32))  # type: ignore[return-value]


@inlined
def _bytes_above(marked: uint64) -> int:
    """How many bytes follow the one that holds a one; 0 if none does."""
    return np.int64(marked * uint64(0x0706050403020100) >> uint64(56)) & 7  # type: ignore[return-value]


@inlined
def _point_bits(n_whole: int, n_decimals: int, leads_with_zero: bool) -> int:
    may_group = (n_decimals == 3) & (n_whole <= 3) & (not leads_with_zero)
    return RESPELLED | (TWO_READINGS if may_group else SHOWS_POINT)


@inlined
def short_number(word: uint64, length: int) -> tuple[float, int]:
    """The value and bits of a number of up to eight bytes without an exponent. The bits are 0 for any other cell.

    It has no branch, so the processor reads several cells at once.
    """
    is_negative = word & uint64(255) == uint64(MINUS)
    fits = length <= 8
    length -= is_negative
    digits = (word >> uint64(8 * is_negative)) ^ uint64(ZERO * EACH_BYTE)
    leads_with_zero = digits & uint64(255) == uint64(0)
    digits <<= uint64(-8 * length & 63)  # the cell now ends the word, with zeros before it
    point = _non_digits(digits)
    has_point = point != uint64(0)
    n_decimals = _bytes_above(point)
    n_whole = length - n_decimals - has_point

    fits &= (n_whole > 0) & ((n_whole == 1) | (not leads_with_zero)) & (has_point == (n_decimals > 0))
    fits &= (point & (point - uint64(1)) == uint64(0)) & (digits & point * uint64(255) == point * uint64(POINT ^ ZERO))
    before = point - uint64(has_point)
    digits = (digits & ~(before | point * uint64(255))) | (digits & before) << uint64(8)
    bits = _point_bits(n_whole, n_decimals, leads_with_zero) if has_point else WHOLE
    fits &= (digits != uint64(0)) | (not is_negative)
    return _eight_digits(digits) * (1 - 2 * is_negative) / _TENS[uint64(n_decimals)], bits * fits


@inlined
def _with_digits(words: Array, at: int, number: int) -> tuple[int, int]:
    """Append the digits from `at` on to `number`. Also returns where they stop."""
    count = 8
    while count == 8:
        digits = word_at(words, at) ^ uint64(ZERO * EACH_BYTE)
        others = _non_digits(digits)
        count = 7 - _bytes_above(others & (~others + uint64(1))) if others else 8
        if count:
            number = number * (_FIVES[uint64(count)] << count) + _eight_digits(digits << uint64(64 - 8 * count))
        at += count
    return number, at


@inlined
def _long_quotient(mantissa: int, power: int) -> float:
    """The float nearest to mantissa / 10**power, for a mantissa that no float holds; NaN in the rare hard cases.

    Plain division gives units * 2**-shift, a unit or two out. That error times 5**power is a small whole number,
    so integers that wrap around find it exactly. It is never half a unit, because 5**power is odd.
    """
    pattern = np.float64(mantissa / _TENS[uint64(power)]).view(np.int64)
    units = pattern & (2**52 - 1) | 2**52
    shift = 1075 - (pattern >> 52)
    if not 0 <= shift - power < 64 or not 2**52 + 4 < units < 2**53 - 4:
        return np.nan
    fives = _FIVES[uint64(power)]
    error = np.int64((uint64(mantissa) << uint64(shift - power)) - uint64(units) * uint64(fives))
    correction = np.int64(2 * error > fives) + (2 * error > 3 * fives) - (-2 * error > fives) - (-2 * error > 3 * fives)
    return np.int64(pattern + correction).view(np.float64)


@inlined
def _scaled(mantissa: int, exponent: int) -> float:
    """The float nearest to mantissa * 10**exponent, or NaN. One operation on exact floats is rounded correctly."""
    if abs(exponent) >= len(_TENS):
        return np.nan
    if mantissa > 2**53:
        return _long_quotient(mantissa, -exponent) if exponent < 0 else np.nan
    tens = _TENS[uint64(abs(exponent))]
    return mantissa / tens if exponent < 0 else mantissa * tens


@inlined
def any_number(data: Array, words: Array, start: int, end: int) -> tuple[float, int]:
    """The value and bits of any cell. The byte at `end` must be one that no number holds."""
    if start == end:
        return np.nan, BLANK
    is_negative = data[uint64(start)] == MINUS
    first = start + is_negative
    mantissa, at = _with_digits(words, first, _NONE)
    n_whole = at - first
    leads_with_zero = data[uint64(first)] == ZERO
    if n_whole == 0 or (leads_with_zero and n_whole > 1):
        return np.nan, TEXT
    sign = 1.0 - 2.0 * is_negative
    if at == end:
        is_faithful = n_whole <= WHOLE_DIGITS and not (is_negative and leads_with_zero)
        return sign * mantissa, WHOLE if is_faithful else TEXT

    bits = RESPELLED
    n_digits = 0 if leads_with_zero else n_whole
    exponent = 0
    if data[uint64(at)] == POINT:
        first = at + 1
        mantissa, at = _with_digits(words, first, mantissa)
        if at == first:
            return np.nan, TEXT
        exponent = first - at
        bits = _point_bits(n_whole, at - first, leads_with_zero)
        while n_digits == 0 and data[uint64(first)] == ZERO:
            first += 1
        n_digits += at - first
    if data[uint64(at)] == SMALL_E or data[uint64(at)] == CAPITAL_E:
        is_small = data[at + 1] == MINUS
        first = at + 1 + (is_small or data[at + 1] == PLUS)
        power, at = _with_digits(words, first, _NONE)
        if not 0 < at - first <= 3:
            return np.nan, TEXT
        exponent += -power if is_small else power
    if at != end:
        return np.nan, TEXT
    value = _scaled(mantissa, exponent) if n_digits <= MOST_DIGITS else np.nan
    return sign * value, bits | TOO_LONG * np.isnan(value)
