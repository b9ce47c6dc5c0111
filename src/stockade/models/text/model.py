"""What a column of texts or URLs says about a row, as two numbers.

The *evidence* is a sum over the text's distinct words, none of which counts below zero. So no added word can lower
it, and what removing words can do is known exactly. The *phrasing* weighs the text as a whole, benign phrases
included. It is the more accurate, and padding defeats it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array
from stockade.core.text import fold_text
from stockade.models.text.grams import N_BUCKETS, run_sums
from stockade.models.text.words import WordSets, blanks_as_spaces, in_both_spacings

LONGEST_PHRASING = 2000  # characters that are read of a text, for its phrasing; evidence is taken from all of it
SOFTNESS = 0.2  # of the corner at which a word's evidence levels off to zero


def fold_phrasing(text: str) -> str:
    return fold_text(blanks_as_spaces(text[:LONGEST_PHRASING]))


def word_damping(words: Sequence[str]) -> Array:
    """A long word has more runs of characters, so each counts for less."""
    return (np.fromiter(map(len, words), float, len(words)) + 1) ** -0.25


@dataclass(frozen=True, eq=False)
class TextModel:
    """Each array has a value for every bucket of runs, and then a zero."""

    is_url: bool
    evidence_weights: Array
    word_bias: float
    phrasing_weights: Array
    phrasing_squares: Array  # what a run adds to the squared length by which the phrasing is divided
    phrasing_bias: float

    def word_evidence(self, words: Sequence[str]) -> Array:
        """For folded words."""
        leanings = run_sums(words, self.evidence_weights)[0] * word_damping(words) + self.word_bias
        return SOFTNESS * np.logaddexp(0, leanings / SOFTNESS)

    def evidence(self, texts: Sequence[str]) -> Array:
        sets = WordSets.of(list(map(in_both_spacings, texts)), self.is_url)
        return sets.sums(self.word_evidence(sets.words))

    def phrasing(self, texts: Sequence[str]) -> Array:
        """The log odds of being malicious."""
        totals, squares = run_sums(list(map(fold_phrasing, texts)), self.phrasing_weights, self.phrasing_squares)
        return totals / np.sqrt(squares) + self.phrasing_bias

    def store(self, archive: Archive) -> None:
        archive.metadata["is_url"] = self.is_url
        tables = np.array([self.evidence_weights, self.phrasing_weights, self.phrasing_squares], np.float32)
        buckets = np.flatnonzero(tables[:2].any(axis=0))
        usual_square = np.delete(self.phrasing_squares[:-1], buckets).max(initial=1e-6)
        archive.put(
            buckets=buckets.astype(np.int32),
            tables=tables[:, buckets],
            constants=np.array([self.word_bias, self.phrasing_bias, usual_square]),
        )

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        buckets = archive.array("buckets", "i", None)
        stored = archive.array("tables", "f", 3, len(buckets))
        word_bias, phrasing_bias, usual_square = archive.array("constants", "f", 3).tolist()
        require(
            ((buckets >= 0) & (buckets < N_BUCKETS)).all() and stored[2].min(initial=usual_square) > 0, "text model"
        )
        tables = np.zeros((3, N_BUCKETS + 1))
        tables[2, :-1] = usual_square
        tables[:, buckets] = stored
        return cls(bool(archive.metadata["is_url"]), tables[0], word_bias, tables[1], tables[2], phrasing_bias)


@dataclass(frozen=True, eq=False)
class TextFeature:
    """A text column's model, and the places of its numbers among a recipe's features."""

    model: TextModel
    evidence: int  # the text column's own place
    phrasing: int | None  # after all the columns; only for a model whose tiers can fall back on the evidence

    @property
    def features(self) -> list[int]:
        return [self.evidence] if self.phrasing is None else [self.evidence, self.phrasing]

    def values(self, texts: Sequence[str]) -> Array:
        """Shape (texts, features)."""
        evidence = self.model.evidence(texts)
        return evidence[:, None] if self.phrasing is None else np.column_stack([evidence, self.model.phrasing(texts)])
