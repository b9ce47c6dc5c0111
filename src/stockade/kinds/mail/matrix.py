"""Many messages' tokens as sparse matrices, and choosing a vocabulary from them."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, repeat
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.core.ranking import information_gain
from stockade.kinds.mail.editor import sender_fields
from stockade.kinds.mail.envelope import Envelope
from stockade.kinds.mail.fingerprints import date_of, fingerprint_of, identity_of
from stockade.kinds.mail.reading.content import Content
from stockade.kinds.mail.tokens import SITE_PREFIXES, tokens_of
from stockade.readers.words import worth_learning

MAX_VOCABULARY = 100_000


class Digest(NamedTuple):
    """One message, with its tokens joined so that they pass cheaply between processes."""

    shown: str
    hidden: str
    opening: str
    sizes: tuple[int, int, int]  # as the fields of `Sizes`
    fingerprint: int
    identity: int
    date: float
    envelope: Envelope
    header: bytes  # the fields that its sender wrote


def digest(content: Content) -> Digest:
    tokens = tokens_of(content)
    return Digest(
        shown="\n".join([token for token in tokens.shown if "\n" not in token]),
        hidden="\n".join(tokens.hidden),
        opening="\n".join(tokens.opening),
        sizes=(tokens.length, tokens.n_words, tokens.n_shown_in_opening),
        fingerprint=fingerprint_of(content),
        identity=identity_of(content),
        date=date_of(content),
        envelope=tokens.envelope,
        header=sender_fields(content.mail.fields),
    )


class Sizes(NamedTuple):
    """Each has an entry for each message, as in `Tokens`."""

    length: Array
    n_words: Array
    n_shown_in_opening: Array


class _GrowingRows:
    """Rows of column numbers, in arrays that take four bytes for each."""

    def __init__(self, number: Mapping[str, int]) -> None:
        self.number = number
        self.columns = array("i")
        self.ends = array("i", [0])

    def add(self, joined: str) -> None:
        if joined:
            self.columns.extend(map(self.number.__getitem__, joined.split("\n")))
        self.ends.append(len(self.columns))

    def matrix(self) -> Matrix:
        parts = (np.ones(len(self.columns), np.int8), np.asarray(self.columns), np.asarray(self.ends))
        return sparse.csr_array(parts, shape=(len(self.ends) - 1, len(self.number)))


@dataclass(frozen=True, eq=False)
class TokenMatrix:
    """Presence of each token, with one row for each message."""

    tokens: Sequence[str]
    shown: Matrix
    hidden: Matrix
    opening: Matrix  # its cells are in reading order and repeat, so it is only ever cut into rows
    sizes: Sizes
    fingerprints: Array

    @classmethod
    def of(cls, digests: Iterable[Digest]) -> Self:
        number: dict[str, int] = defaultdict(count().__next__)
        shown = _GrowingRows(number)
        hidden = _GrowingRows(number)
        opening = _GrowingRows(number)
        sizes = []
        fingerprints = []
        for message in digests:
            shown.add(message.shown)
            hidden.add(message.hidden)
            opening.add(message.opening)
            sizes.append(message.sizes)
            fingerprints.append(message.fingerprint)
        by_size = Sizes(*np.array(sizes, np.int64).reshape(-1, 3).T)
        return cls(
            list(number), shown.matrix(), hidden.matrix(), opening.matrix(), by_size, np.array(fingerprints, np.uint64)
        )

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            shown=self.shown[rows],
            hidden=self.hidden[rows],
            opening=self.opening[rows],
            sizes=Sizes(*(own[rows] for own in self.sizes)),
            fingerprints=self.fingerprints[rows],
        )

    def columns_in(self, position: Mapping[str, int]) -> Array:
        """Each token's column in another vocabulary, or -1."""
        return np.fromiter(map(position.get, self.tokens, repeat(-1)), np.int64, len(self.tokens))

    def over(self, vocabulary: Sequence[str]) -> "Presence":
        """The same messages, with exactly these tokens as columns."""
        moved = self.columns_in({token: column for column, token in enumerate(vocabulary)}).astype(np.int32)
        known = np.flatnonzero(moved >= 0).astype(np.int32)
        mapping = sparse.csr_array((np.ones(len(known)), (known, moved[known])), shape=(len(moved), len(vocabulary)))
        return Presence((self.shown @ mapping).sorted_indices(), (self.hidden @ mapping).sorted_indices())

    def distinct_rows(self) -> Array:
        """One of each set of copies."""
        return np.unique(self.fingerprints, return_index=True)[1]

    def vocabulary(self, malicious: Array | None, size: int = MAX_VOCABULARY, *, for_site: bool = False) -> list[str]:
        """Tokens that several distinct messages share, in sorted order; if too many, the most informative."""
        distinct = self.distinct_rows()
        present = self.shown[distinct] + self.hidden[distinct]
        counts = np.zeros(len(self.tokens), np.int64)
        np.add.at(counts, present.indices, 1)
        common = np.flatnonzero(counts >= least_count(len(distinct))).tolist()
        kept = [column for column in common if _is_wanted(self.tokens[column], for_site)]
        kept.sort(key=self.tokens.__getitem__)
        if len(kept) > size:
            worth = counts[kept] if malicious is None else information_gain(present[:, kept], malicious[distinct])
            kept = [kept[place] for place in np.sort(np.argsort(-worth, kind="stable")[:size])]
        return [self.tokens[column] for column in kept]


class Presence(NamedTuple):
    """Matrices of 0 and 1."""

    shown: Matrix
    hidden: Matrix

    def counted(self, suspicious: Array) -> Matrix:
        """What an estimator sees: the shown tokens, and the hidden ones that are `suspicious`."""
        return self.shown + self.hidden @ sparse.diags_array(1.0 * suspicious)


def least_count(n_distinct: int) -> int:
    """The number of distinct messages that a token must be in, to be learned from."""
    return min(3, 1 + n_distinct // 20)


def _is_wanted(token: str, for_site: bool) -> bool:
    return for_site if token.startswith(SITE_PREFIXES) else worth_learning(token)
