"""Splitting a message's texts into words, in bounded time and memory."""

import re
from collections.abc import Iterator

from stockade.core.errors import Unreadable
from stockade.readers.words import word_list

MAX_LISTED_WORDS = 500_000
MAX_DISTINCT_WORDS = 2_000_000
MAX_WORDS = 20_000_000
PIECE_CHARACTERS = 1 << 17

_SPACE = re.compile(r"\s")


class Tally:
    """Counts the words of one message, over all of its parts and readings."""

    def __init__(self) -> None:
        self._n_words = 0
        self._n_distinct = 0

    def words(self, text: str) -> list[str]:
        """In order. Once the message has given very many, repeats are dropped."""
        if len(text) <= PIECE_CHARACTERS and self._n_words < MAX_LISTED_WORDS:
            words = word_list(text)
            self._n_words += len(words)
            return words
        words = []
        distinct: dict[str, None] = {}
        for piece in _pieces(text):
            own = word_list(piece)
            if self._n_words < MAX_LISTED_WORDS:
                words += own
            else:
                distinct.update(dict.fromkeys(own))
            self._n_words += len(own)
            if self._n_words > MAX_WORDS or self._n_distinct + len(distinct) > MAX_DISTINCT_WORDS:
                raise Unreadable(f"it is over the limit of {MAX_WORDS:,} words, or {MAX_DISTINCT_WORDS:,} different")
        self._n_distinct += len(distinct)
        return [*words, *distinct]


def _pieces(text: str) -> Iterator[str]:
    """Each ends at a space, if there is one soon enough."""
    start = 0
    while start < len(text):
        end = start + PIECE_CHARACTERS
        if space := _SPACE.search(text, end, end + PIECE_CHARACTERS):
            end = space.end()
        yield text[start:end]
        start = end
