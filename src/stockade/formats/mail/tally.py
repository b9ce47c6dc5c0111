"""Splitting a message's texts into words, in bounded time and memory."""

import re
from collections.abc import Iterator

from stockade.core.errors import Unreadable
from stockade.formats.text.words import word_lines

MAX_LISTED_CHARACTERS = 3_000_000
MAX_DISTINCT_WORDS = 2_000_000
MAX_WORDS = 20_000_000
PIECE_CHARACTERS = 1 << 17

_SPACE = re.compile(r"\s")


class WordCounter:
    """Counts the words of one message, over all of its parts and readings."""

    def __init__(self) -> None:
        self._n_characters = 0
        self._n_words = 0
        self._n_distinct = 0

    def words(self, text: str) -> bytes:
        """As `word_lines` gives them. Once the message has had very much text, repeats are dropped."""
        if len(text) <= PIECE_CHARACTERS and self._n_characters < MAX_LISTED_CHARACTERS:
            lines = word_lines(text)
            self._n_characters += len(lines)
            return lines
        listed = []
        distinct: dict[bytes, None] = {}
        for piece in _pieces(text):
            lines = word_lines(piece)
            words = lines.split()
            if self._n_characters < MAX_LISTED_CHARACTERS:
                listed.append(lines)
            else:
                distinct.update(dict.fromkeys(words))
            self._n_characters += len(lines)
            self._n_words += len(words)
            if self._n_words > MAX_WORDS or self._n_distinct + len(distinct) > MAX_DISTINCT_WORDS:
                raise Unreadable(f"it is over the limit of {MAX_WORDS:,} words, or {MAX_DISTINCT_WORDS:,} different")
        self._n_distinct += len(distinct)
        return b"\n".join([*listed, *distinct])


def _pieces(text: str) -> Iterator[str]:
    """Each ends at a space, if there is one soon enough."""
    start = 0
    while start < len(text):
        end = start + PIECE_CHARACTERS
        if space := _SPACE.search(text, end, end + PIECE_CHARACTERS):
            end = space.end()
        yield text[start:end]
        start = end
