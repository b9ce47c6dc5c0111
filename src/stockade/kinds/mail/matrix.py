"""Many messages' tokens as sparse matrices, and choosing a vocabulary from them."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array
from stockade.core.ranking import information_gain
from stockade.kinds.mail.fingerprints import date_of, fingerprint_of
from stockade.kinds.mail.reading.content import Content
from stockade.kinds.mail.tokens import tokens_of
from stockade.readers.words import worth_learning

MAX_VOCABULARY = 100_000


class Digest(NamedTuple):
    """One message's tokens, joined so that they pass cheaply between processes."""

    shown: str
    hidden: str
    length: int
    fingerprint: int
    date: float


def digest(content: Content) -> Digest:
    tokens = tokens_of(content)
    shown = "\n".join(token for token in tokens.shown if "\n" not in token)
    return Digest(shown, "\n".join(tokens.hidden), tokens.length, fingerprint_of(content), date_of(content))


@dataclass(frozen=True, eq=False)
class TokenMatrix:
    """Presence of each token, with one row for each message."""

    tokens: Sequence[str]
    shown: Any
    hidden: Any
    lengths: Array
    fingerprints: Array

    @classmethod
    def of(cls, digests: Iterable[Digest]) -> "TokenMatrix":
        number: dict[str, int] = defaultdict(count().__next__)
        columns, ends, lengths, fingerprints = (array("i"), array("i")), ([0], [0]), [], []
        for message in digests:
            for side, text in enumerate(message[:2]):
                columns[side].extend(map(number.__getitem__, text.split("\n") if text else ()))
                ends[side].append(len(columns[side]))
            lengths.append(message.length)
            fingerprints.append(message.fingerprint)
        shown, hidden = (
            sparse.csr_array(
                (np.ones(len(found), np.int8), np.asarray(found), np.array(end, np.int32)),
                shape=(len(lengths), len(number)),
            )
            for found, end in zip(columns, ends, strict=True)
        )
        return cls(list(number), shown, hidden, np.array(lengths), np.array(fingerprints, np.uint64))

    def take(self, rows: Array) -> "TokenMatrix":
        return TokenMatrix(
            self.tokens, self.shown[rows], self.hidden[rows], self.lengths[rows], self.fingerprints[rows]
        )

    def over(self, vocabulary: Sequence[str]) -> "TokenMatrix":
        """The same messages, with exactly these tokens as columns."""
        place = {token: column for column, token in enumerate(vocabulary)}
        moved = np.array([place.get(token, -1) for token in self.tokens], np.int32)
        known = np.flatnonzero(moved >= 0).astype(np.int32)
        mapping = sparse.csr_array((np.ones(len(known)), (known, moved[known])), shape=(len(moved), len(vocabulary)))
        shown, hidden = ((matrix @ mapping).sorted_indices() for matrix in (self.shown, self.hidden))
        return replace(self, tokens=vocabulary, shown=shown, hidden=hidden)

    def vocabulary(self, malicious: Array | None, size: int = MAX_VOCABULARY) -> list[str]:
        """Tokens that several distinct messages share, in sorted order; if too many, the most informative."""
        distinct = np.unique(self.fingerprints, return_index=True)[1]
        present = (self.shown + self.hidden)[distinct]
        counts = np.bincount(present.indices, minlength=len(self.tokens))
        least = min(3, 1 + len(distinct) // 20)
        kept = sorted(
            (column for column in np.flatnonzero(counts >= least).tolist() if worth_learning(self.tokens[column])),
            key=self.tokens.__getitem__,
        )
        if len(kept) > size:
            worth = counts[kept] if malicious is None else information_gain(present[:, kept], malicious[distinct])
            kept = [kept[place] for place in np.sort(np.argsort(-worth, kind="stable")[:size])]
        return [self.tokens[column] for column in kept]

    def counted(self, suspicious: Array) -> Any:
        """What a model sees: the shown tokens, and the hidden ones that are `suspicious`."""
        return self.shown + self.hidden @ sparse.diags_array(1.0 * suspicious)
