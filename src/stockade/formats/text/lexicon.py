"""Turning strings into numbers. The strings come as lines of UTF-8, of which empty ones are skipped.

In bulk a compiled hash table does it, with no Python object for a line. Until then a dict gives the same numbers.
"""

from array import array
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from itertools import accumulate, count, repeat
from types import ModuleType
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.bulk import MESSAGES


@cache
def _loops() -> ModuleType:
    from stockade.formats.text import lexicon_loops

    return lexicon_loops


def as_lines(strings: Collection[str]) -> tuple[bytes, int]:
    """The lines, each ending in a break, and their number. A string with a break could pose as two, so is left out."""
    joined = "\n".join(strings)
    if joined.count("\n") >= len(strings):
        strings = [string for string in strings if "\n" not in string]
        joined = "\n".join(strings)
    return joined.encode(errors="surrogatepass") + b"\n", len(strings)


def strings_in(lines: bytes) -> list[str]:
    return list(filter(None, lines.decode(errors="surrogatepass").split("\n")))


class Numbering(NamedTuple):
    """The lines of several texts, numbered in the order in which they first appear."""

    numbers: Array  # one for each line
    distinct: bytes  # the lines that they stand for
    # At the end of each text:
    n_lines: Sequence[int]
    n_distinct: Sequence[int]
    n_bytes: Sequence[int]  # of `distinct`


def numbered(texts: Sequence[bytes]) -> Numbering:
    return _numbered_in_loops(texts) if MESSAGES.is_bulk else _numbered_by_dict(texts)


def _numbered_in_loops(texts: Sequence[bytes]) -> Numbering:
    loops = _loops()
    lines = b"\n".join([*texts, b""])
    numbers = np.empty(len(lines) // 2, np.int32)
    distinct = bytearray(len(lines))
    totals = array("q", (0, 0, 0)) * len(texts)
    totals[::3] = array("q", map(len, texts))
    loops.number_lines(lines, loops.KEY, numbers, distinct, totals)
    return Numbering(numbers[: totals[-3]], bytes(distinct[: totals[-1]]), totals[::3], totals[1::3], totals[2::3])


def _numbered_by_dict(texts: Sequence[bytes]) -> Numbering:
    number_of: dict[bytes, int] = defaultdict(count().__next__)
    numbers: list[int] = []
    n_lines = []
    n_distinct = []
    for text in texts:
        numbers += map(number_of.__getitem__, filter(None, text.split(b"\n")))
        n_lines.append(len(numbers))
        n_distinct.append(len(number_of))
    n_letters = [0, *accumulate(map(len, number_of))]
    n_bytes = [n_letters[so_far] + so_far for so_far in n_distinct]
    return Numbering(np.array(numbers, np.int32), b"\n".join([*number_of, b""]), n_lines, n_distinct, n_bytes)


class Lexicon:
    """A fixed list of strings, none with a line break, in which lines are looked up."""

    def __init__(self, strings: Sequence[str]) -> None:
        self._strings = strings
        self._lines = "\n".join([*strings, ""]).encode(errors="surrogatepass")

    def positions(self, lines: bytes) -> Array:
        """The place of each line in the list, or -1."""
        if MESSAGES.is_bulk:
            return self._found_in_loops(lines, with_unknown=True)
        return np.fromiter(map(self._position.get, filter(None, lines.split(b"\n")), repeat(-1)), np.int32)

    def among(self, lines: bytes) -> list[str]:
        """The string of each line that is in the list."""
        if MESSAGES.is_bulk:
            places = self._found_in_loops(lines, with_unknown=False).tolist()
        else:
            places = map(self._position.get, filter(self._position.__contains__, lines.split(b"\n")))
        return list(map(self._strings.__getitem__, places))

    def _found_in_loops(self, lines: bytes, with_unknown: bool) -> Array:
        lines += b"\n"  # the loop reads on until it meets one
        places = np.empty(len(lines) // 2, np.int32)
        return places[: _loops().find_lines(lines, places, with_unknown, *self._table)]

    @cached_property
    def _position(self) -> dict[bytes, int]:
        positions = dict(zip(self._lines.split(b"\n"), count(), strict=False))
        del positions[b""]
        return positions

    @cached_property
    def _table(self) -> tuple[Array, Array, Array, int]:
        """It keeps its key, since it may be sent to a process that has another."""
        key = _loops().KEY
        known = np.frombuffer(self._lines, np.uint8)
        slots, starts = _loops().index_lines(known, key)
        return known, slots, starts, key
