"""Edits to a column of texts: making them, and guessing which are the most useful."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.models.text.words import WordSets, fold_word, word_pattern

MAX_CANDIDATES = 30_000  # words whose effect is measured: from each class, and from the vocabulary


@dataclass(frozen=True, eq=False)
class EditableTexts:
    """The texts of one column."""

    name: str
    texts: Sequence[str]  # one for each audited row
    vocabulary: Sequence[str] = ()  # words that the model knows; those of the benign texts are tried too
    is_url: bool = False
    evidence: Callable[[Sequence[str]], Array] | None = None  # of each folded word, where the model says


def edited_text(text: str, added: Sequence[str], removed: Collection[str], is_url: bool = False) -> str:
    """The text without any copy of the `removed` words, which are folded, and with the `added` ones at its end."""
    if removed:
        pieces = _pieces(text, is_url)
        text = "".join([piece.gap if piece.word in removed else piece.text for piece in pieces]).rstrip(" ")
    return ("/" if is_url else " ").join([text, *added] if text else added)


class _Piece(NamedTuple):
    """A word of a text, or what stands between two words."""

    text: str
    word: str | None = None  # folded; None for what stands between words
    gap: str = ""  # what is left when the word is removed, so that its neighbours do not join


@lru_cache(maxsize=1 << 10)
def _pieces(text: str, is_url: bool) -> list[_Piece]:
    """The text cut into words, each with the space after it, and what stands between them."""
    pieces = []
    position = 0
    for match in word_pattern(is_url).finditer(text):
        start = match.start()
        end = match.end() + text.startswith(" ", match.end())
        if start > position:
            pieces.append(_Piece(text[position:start]))
        needs_gap = not is_url and start > 0 and not text[start - 1].isspace()
        pieces.append(_Piece(text[start:end], fold_word(match[0]), " " if needs_gap else ""))
        position = end
    return [*pieces, _Piece(text[position:])]


class WordRanking:
    """The words worth adding to a column's texts, and those worth removing from each, the most promising first."""

    def __init__(self, column: EditableTexts, malicious: Array, effects: Callable[[Sequence[str]], Array]) -> None:
        """`effects` measures what adding each of some words does to a score."""
        sets = self._sets = WordSets.of(column.texts, column.is_url)
        position = {word: number for number, word in enumerate(sets.words)}
        known = [position.setdefault(word, len(position)) for word in column.vocabulary[:MAX_CANDIDATES]]
        words = list(position)
        is_malicious = np.repeat(malicious, np.diff(sets.starts))
        in_malicious = np.bincount(sets.members[is_malicious], minlength=len(words))
        in_benign = np.bincount(sets.members[~is_malicious], minlength=len(words))
        plain = [number for number in _commonest(in_benign) if words[number].isalnum()]
        addable = np.array(list(dict.fromkeys([*plain, *known])), np.int64)
        measured = list(dict.fromkeys([*addable.tolist(), *_commonest(in_malicious)]))

        # Where a word has no effect on its own, as under trees, the class that it usually comes with decides.
        self._harm = 1e-9 * np.log((in_malicious + 0.5) / (in_benign + 0.5))
        self._harm[measured] += effects([words[number] for number in measured])
        self.additions = [words[number] for number in addable[np.argsort(self._harm[addable], kind="stable")]]
        if column.evidence:
            self._harm += column.evidence(words)

    def removals(self, row: int) -> list[str]:
        present = self._sets.in_text(row)
        return [self._sets.words[number] for number in present[np.argsort(-self._harm[present], kind="stable")]]


def _commonest(counts: Array) -> list[int]:
    return np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_CANDIDATES)].tolist()
