"""The words of a message's body, as numbers. They become strings only for a caller that asks."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from stockade.core.arrays import Array
from stockade.formats.mail.doubts import Doubts
from stockade.formats.text.lexicon import numbered, strings_in


class BodyWords:
    """A message's words, numbered, from the `word_lines` of its shown text, hidden text and further readings.

    Attributes:
        lines: The distinct words in the order of their numbers, which puts the visible ones first.
        n_visible: How many of them every client shows.
        n_distinct: How many there are.
        n_shown: The length of the shown text in words, with repeats.
    """

    def __init__(self, shown: bytes, hidden: bytes, readings: Sequence[bytes], doubts: Doubts) -> None:
        self._doubts = doubts
        numbering = self._numbering = numbered([shown, hidden, *readings])
        self.lines = numbering.distinct
        self.n_visible = numbering.n_distinct[0]
        self.n_distinct = numbering.n_distinct[-1]
        self.n_shown = numbering.n_lines[0]

    @property
    def visible_lines(self) -> bytes:
        return self.lines[: self._numbering.n_bytes[0]]

    @property
    def hidden_lines(self) -> bytes:
        return self.lines[self._numbering.n_bytes[0] :]

    @cached_property
    def visible(self) -> set[str]:
        return set(strings_in(self.visible_lines))

    @cached_property
    def hidden(self) -> set[str]:
        """Words that a reader may not see: they can count against a message, never for it."""
        return set(strings_in(self.hidden_lines))

    @cached_property
    def unsettled(self) -> set[str]:
        """The words that adding other words or links to the body could take away, by changing how it is read."""
        only_in_further_readings = strings_in(self.lines[self._numbering.n_bytes[1] :])
        return self._doubts.words().union(only_in_further_readings)

    @cached_property
    def has_one_reading(self) -> bool:
        """If not, such additions could take away links, marks, tags or uuencoded files too."""
        return not self._doubts.reach_beyond_words()

    def sequence(self, most: int | None = None) -> Array:
        """The words' numbers in reading order, with repeats: the shown text, the hidden text, and further readings.

        A reading that is mostly new keeps its order and repeats. Another adds each new word once.
        """
        numbers, _, n_lines, n_distinct, _ = self._numbering
        if most is not None and n_lines[1] >= most:
            return numbers[:most]
        pieces = [numbers[: n_lines[1]]]
        if n_distinct[1] == self.n_distinct:
            return pieces[0]
        for (start, end), (n_before, n_after) in zip(pairwise(n_lines[1:]), pairwise(n_distinct[1:]), strict=True):
            if n_after > n_before:
                reading = numbers[start:end]
                is_new_text = 2 * (n_after - n_before) > len(set(reading.tolist()))
                pieces.append(reading if is_new_text else np.arange(n_before, n_after, dtype=reading.dtype))
        return np.concatenate(pieces)[:most]

    def in_order(self) -> list[str]:
        """The words of `sequence`."""
        return list(map(strings_in(self.lines).__getitem__, self.sequence().tolist()))
