"""The inner loops of `regular.py`. `data` is a block of UTF-8 that ends with a line break.

Positions are unsigned wherever they index, which spares Numba a test for negative ones at every byte.
"""

from numpy import uint64

from stockade.core.arrays import Array
from stockade.core.jit import compiled, inlined
from stockade.formats.table.delimited.number_loops import EACH_BYTE, TEXT, ZERO, any_number, short_number, word_at

QUOTE, LINE_FEED, RETURN = b'"\n\r'
TILE_ROWS = 256  # so many lines stay in the cache while their columns are read in turn


@inlined
def _ends_line(byte: int) -> bool:
    return (byte == LINE_FEED) | (byte == RETURN)


@inlined
def _holds(word: uint64, byte: int) -> bool:
    """Whether one of the word's eight bytes is this one."""
    differences = word ^ uint64(byte * EACH_BYTE)
    return (differences - uint64(EACH_BYTE)) & ~differences & uint64(EACH_BYTE) << uint64(7) != uint64(0)


@inlined
def _closing_quote(data: Array, opening: int, may_span_lines: bool) -> int:
    """Where a quoted cell ends, or -1. Two quotes in a row stand for one."""
    at = opening + 1
    while at < len(data):
        byte = data[uint64(at)]
        if byte == QUOTE:
            if data[uint64(at + 1)] != QUOTE:
                return at
            at += 1
        elif not may_span_lines and _ends_line(byte):
            break
        at += 1
    return -1


@compiled
def find_fences(
    data: Array, words: Array, separator: int, width: int, quoted: bool, may_span_lines: bool, fences: Array
) -> int:
    """Fill in `width + 1` positions for each row, between which its cells lie. Empty lines are skipped.

    Returns the number of rows, or 0 if one has another width or a quoted cell does not end properly.
    """
    n_rows = 0
    count = 1
    fences[0] = -1
    at = 0
    while at < len(data):
        # Separators come at no steady pace, so they are counted without a branch.
        while at < len(words):
            word = words[uint64(at)]
            if _holds(word, LINE_FEED) | _holds(word, RETURN) | _holds(word, QUOTE):
                break
            for _ in range(8):
                fences[uint64(count)] = at
                count += data[uint64(at)] == separator
                at += 1
        while True:
            byte = data[uint64(at)]
            fences[uint64(count)] = at
            count += byte == separator
            if _ends_line(byte) | (byte == QUOTE):
                break
            at += 1

        starts_cell = fences[count - 1] == at - 1
        if byte != QUOTE:
            first = n_rows * (width + 1)
            if count > first + 1 or not starts_cell:
                if count != first + width:
                    return 0
                n_rows += 1
                count += 2
            fences[count - 1] = at
        elif quoted and starts_cell:
            at = _closing_quote(data, at, may_span_lines)
            if at < 0 or not (data[at + 1] == separator or _ends_line(data[at + 1])):
                return 0
        at += 1
    return n_rows


@compiled
def read_digits(data: Array, fences: Array, digits: Array, are_digits: Array) -> None:
    """Fill in `digits`, of shape (columns, rows). Clears `are_digits` for a column with anything but single digits."""
    for top in range(0, len(fences), TILE_ROWS):
        for column in range(len(digits)):
            row = top
            while are_digits[column] and row < min(top + TILE_ROWS, len(fences)):
                start = fences[uint64(row), column] + 1
                digit = data[uint64(start)] - ZERO
                digits[column, uint64(row)] = digit
                if not (0 <= digit <= 9 and fences[uint64(row), column + 1] == start + 1):
                    are_digits[column] = False
                row += 1


@compiled
def read_numbers(
    data: Array, words: Array, fences: Array, columns: Array, quoted: bool, values: Array, bits: Array, tile: Array
) -> None:
    """Fill in the values and the bits of each of `columns`, until it shows text. `tile` has four lines of scratch."""
    starts, lengths, heads, own_bits = tile[0], tile[1], tile[2], tile[3]
    for top in range(0, len(fences), TILE_ROWS):
        lines = fences[top : top + TILE_ROWS]
        for place in range(len(columns)):
            seen = bits[place]
            if seen & TEXT:
                continue
            own_values = values[place, top:]
            column = uint64(columns[place])
            for row in range(len(lines)):
                start = lines[row, column] + 1
                is_quoted = quoted and data[uint64(start)] == QUOTE
                starts[row] = start + is_quoted
                lengths[row] = lines[row, column + uint64(1)] - start - 2 * is_quoted
                heads[row] = word_at(words, start + is_quoted)
            for row in range(len(lines)):
                own_values[row], own_bits[row] = short_number(uint64(heads[row]), lengths[row])
            for row in range(len(lines)):
                if not own_bits[row]:
                    own_values[row], own_bits[row] = any_number(data, words, starts[row], starts[row] + lengths[row])
                seen |= own_bits[row]
            bits[place] = seen


@compiled
def read_texts(
    data: Array, words: Array, fences: Array, column: int, quoted: bool, offsets: Array, characters: Array
) -> int:
    """Lay out one column's cells as Arrow does, without their quotes. Returns the count of bytes.

    `characters` is written as overlapping words, so whatever a word brings past its cell is overwritten by the next.
    """
    count = 0
    offsets[0] = 0
    for row in range(len(fences)):
        at = fences[row, uint64(column)] + 1
        end = fences[row, uint64(column + 1)]
        if quoted and data[uint64(at)] == QUOTE:
            at += 1
            while at < end - 1:
                byte = data[uint64(at)]
                characters[uint64(count)] = byte
                count += 1
                at += 2 if byte == QUOTE else 1
        else:
            while at < end:
                characters[uint64(count)] = word_at(words, at)
                count += min(8, end - at)
                at += 8
        offsets[row + 1] = count
    return count
