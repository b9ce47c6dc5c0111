"""Turning strings into numbers. The strings come as lines of UTF-8, of which empty ones are skipped.

In bulk a compiled hash table does it, with no Python object for a line. Until then a dict gives the same numbers.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from itertools import accumulate, count, repeat
from types import ModuleType
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.bulk import is_bulk


@cache
def _loops() -> ModuleType:
    from stockade.readers import lexicon_loops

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
    totals: list[list[int]]  # at the end of each text: lines, distinct lines, and bytes of `distinct`


def numbered(texts: Sequence[bytes]) -> Numbering:
    if is_bulk():
        ends = np.array(list(accumulate([len(text) + 1 for text in texts])))
        numbers, distinct, totals = _loops().number_lines(b"\n".join(texts) + b"\n", ends, _loops().KEY)
        return Numbering(numbers, distinct.tobytes(), totals.tolist())
    number_of: dict[bytes, int] = defaultdict(count().__next__)
    found: list[int] = []
    counts = []
    for text in texts:
        found += map(number_of.__getitem__, filter(None, text.split(b"\n")))
        counts.append((len(found), len(number_of)))
    n_letters = [0, *accumulate(map(len, number_of))]
    totals = [[n_lines, n_distinct, n_letters[n_distinct] + n_distinct] for n_lines, n_distinct in counts]
    return Numbering(np.array(found, np.int32), b"\n".join([*number_of, b""]), totals)


class Lexicon:
    """A fixed list of strings, none with a line break, in which lines are looked up."""

    def __init__(self, strings: Sequence[str]) -> None:
        self._lines = "\n".join([*strings, ""]).encode(errors="surrogatepass")

    def positions(self, lines: bytes) -> Array:
        """The place of each line in the list, or -1. The last line too must end with a break."""
        if is_bulk():
            return _loops().find_lines(np.frombuffer(lines, np.uint8), *self._table)
        return np.fromiter(map(self._position.get, filter(None, lines.split(b"\n")), repeat(-1)), np.int32)

    @cached_property
    def _position(self) -> dict[bytes, int]:
        return dict(zip(self._lines.split(b"\n"), count(), strict=False))

    @cached_property
    def _table(self) -> tuple[Array, Array, Array, int]:
        """It keeps its key, since it may be sent to a process that has another."""
        key = _loops().KEY
        known = np.frombuffer(self._lines, np.uint8)
        return known, *_loops().index_lines(known, key), key
