"""What a word is in a column of texts or URLs, for the model that reads it and for the attack that edits it."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from stockade.core.arrays import Array
from stockade.core.text import fold_text
from stockade.formats.text.words import DOUBTFUL_BLANKS

LONGEST_WORD = 200  # characters that are read of one word

# Thai, Lao, kana and Han are written without spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[^\s{DOUBTFUL_BLANKS}{_UNSPACED}]++|[{_UNSPACED}]")
URL_PIECE = re.compile(rf"[^\s{DOUBTFUL_BLANKS}/.?&=#]+")
_BLANKS = re.compile(f"[{DOUBTFUL_BLANKS}]")
_BLANKS_IN_WORD = re.compile(rf"(?<=[^\W\d])[{DOUBTFUL_BLANKS}]++(?=\w)")


def word_pattern(is_url: bool) -> re.Pattern[str]:
    return URL_PIECE if is_url else WORD


def blanks_as_spaces(text: str) -> str:
    """The text with a space for each hair space, and for each glyph that shows nothing."""
    return text if text.isascii() else _BLANKS.sub(" ", text)


def has_doubtful_blanks(text: str) -> bool:
    """Whether such a blank stands inside a run of letters, where a reader may see two words or one."""
    return not text.isascii() and _BLANKS_IN_WORD.search(text) is not None


def in_both_spacings(text: str) -> str:
    """The text, followed by its reading without the doubtful blanks, if it has any."""
    return f"{text} {_BLANKS.sub('', text)}" if has_doubtful_blanks(text) else text


def fold_word(word: str) -> str:
    """Words that fold alike are copies of one word."""
    return word[:LONGEST_WORD].lower() if word.isascii() else fold_text(word[:LONGEST_WORD])


class WordSets(NamedTuple):
    """The distinct folded words of each text: text t has `words[w]` for w in `members[starts[t] : starts[t + 1]]`."""

    words: list[str]
    members: Array
    starts: Array

    @classmethod
    def of(cls, texts: Sequence[str], is_url: bool) -> Self:
        found = list(map(word_pattern(is_url).findall, texts))
        position: dict[str, int] = {}
        spellings = dict.fromkeys(chain.from_iterable(found))
        number = {word: position.setdefault(fold_word(word), len(position)) for word in spellings}
        sets = [dict.fromkeys(map(number.__getitem__, words)) for words in found]
        starts = np.cumsum([0, *map(len, sets)])
        return cls(list(position), np.fromiter(chain.from_iterable(sets), np.int64, starts[-1]), starts)

    def in_text(self, text: int) -> Array:
        """One text's words, as positions in `words`."""
        return self.members[self.starts[text] : self.starts[text + 1]]

    def sums(self, values: Array) -> Array:
        """For each text, the sum of a value for each of its words."""
        count = len(self.starts) - 1
        return np.bincount(np.repeat(np.arange(count), np.diff(self.starts)), values[self.members], count)
