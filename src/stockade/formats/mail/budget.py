"""How much work one message's text may cause, over all of its parts and readings."""

import re
from collections.abc import Iterator

from stockade.core.errors import Unreadable
from stockade.formats.text.words import as_displayed, word_lines

MAX_TEXT_BYTES = 128 << 20  # as encoded, counting each reading
MAX_LISTED_CHARACTERS = 3_000_000  # of words that are kept with their repeats
MAX_DISTINCT_WORDS = 2_000_000
MAX_WORDS = 20_000_000
MAX_LINK_BYTES = 128 << 20
BYTES_PER_LINK = 250  # beside those of its address, which makes about 500,000 links
MAX_TAGS = 1_000_000
MAX_ATTRIBUTE_CHARACTERS = 256 << 20  # a parser copies an unclosed tag's attributes into each later paragraph
MAX_STYLE_STEPS = 500_000  # each about one declaration
MAX_MATCHING_VISITS = 200_000_000
MAX_UNTRIED_TAG_PAIRS = 10_000**2  # at worst a parser compares each tag of a page with every other
PIECE_CHARACTERS = 1 << 17

_SPACE = re.compile(r"\s")


class WorkBudget:
    """What is left. Past the limits on layout, text is doubtful; past the others, it is `Unreadable`."""

    def __init__(self) -> None:
        self.tags = MAX_TAGS
        self.attribute_characters = MAX_ATTRIBUTE_CHARACTERS
        self.parser_overran = False
        self._text_bytes = MAX_TEXT_BYTES
        self._link_bytes = MAX_LINK_BYTES
        self._style_steps = MAX_STYLE_STEPS
        self._matching_visits = MAX_MATCHING_VISITS
        self._tag_pairs = MAX_UNTRIED_TAG_PAIRS
        self._listed_characters = MAX_LISTED_CHARACTERS
        self._words = MAX_WORDS
        self._distinct_words = MAX_DISTINCT_WORDS

    def words(self, text: str) -> bytes:
        """The text's `word_lines`. Once there has been very much text, repeats are dropped."""
        if len(text) <= PIECE_CHARACTERS and self._listed_characters > 0:
            lines = word_lines(text)
            self._listed_characters -= len(lines)
            return lines
        listed = []
        distinct: dict[bytes, None] = {}
        for piece in _pieces(as_displayed(text)):  # an override may reach from one piece into the next
            lines = word_lines(piece)
            words = lines.split()
            if self._listed_characters > 0:
                listed.append(lines)
            else:
                distinct.update(dict.fromkeys(words))
            self._listed_characters -= len(lines)
            self._words -= len(words)
            if self._words < 0 or len(distinct) > self._distinct_words:
                raise Unreadable(f"it is over the limit of {MAX_WORDS:,} words, or {MAX_DISTINCT_WORDS:,} different")
        self._distinct_words -= len(distinct)
        return b"\n".join([*listed, *distinct])

    def spend_on_text(self, n_bytes: int) -> None:
        self._text_bytes -= n_bytes
        if self._text_bytes < 0:
            raise Unreadable(f"its text is over the limit of {MAX_TEXT_BYTES >> 20} MB")

    def spend_on_link(self, address: str) -> None:
        self._link_bytes -= BYTES_PER_LINK + len(address)
        if self._link_bytes < 0:
            raise Unreadable(f"its links are over the limit of {MAX_LINK_BYTES >> 20} MB, or about half a million")

    def spend_on_tags(self, n_tags: int) -> None:
        self.tags -= n_tags
        if self.tags < 0:
            raise Unreadable(f"its HTML is over the limit of {MAX_TAGS:,} tags")

    def spend_on_attributes(self, n_characters: int) -> None:
        self.attribute_characters -= n_characters
        if self.attribute_characters < 0:
            raise Unreadable(f"its HTML attributes are over the limit of {MAX_ATTRIBUTE_CHARACTERS >> 20} MB")

    def spend_on_parsing(self, n_tags: int) -> bool:
        """Whether a page is small enough to parse without a trial, however its tags nest."""
        if n_tags**2 > self._tag_pairs:
            return False
        self._tag_pairs -= n_tags**2
        return True

    def spend_on_styles(self, n_steps: int) -> bool:
        self._style_steps -= n_steps
        return self._style_steps >= 0

    def spend_on_matching(self, n_visits: int) -> bool:
        self._matching_visits -= n_visits
        return self._matching_visits >= 0

    @property
    def layout_exhausted(self) -> bool:
        return self._style_steps < 0 or self._matching_visits < 0 or self.parser_overran


def _pieces(text: str) -> Iterator[str]:
    """Each ends at a space, if there is one soon enough."""
    start = 0
    while start < len(text):
        end = start + PIECE_CHARACTERS
        if space := _SPACE.search(text, end, end + PIECE_CHARACTERS):
            end = space.end()
        yield text[start:end]
        start = end
