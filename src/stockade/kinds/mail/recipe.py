"""From a message's tokens to a scorer's columns, with NumPy alone, so that a filter can start quickly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array
from stockade.core.columns import Columns
from stockade.core.errors import Unreadable
from stockade.core.sparse_rows import SparseRows
from stockade.core.threat import ThreatModel
from stockade.kinds.base import Recipe
from stockade.kinds.mail.reading.content import Content, read_content
from stockade.kinds.mail.tokens import Tokens
from stockade.kinds.mail.weights import never_rewarded
from stockade.readers.documents import is_pdf
from stockade.scorers.base import Scorer

_THREAT_HINTS = """\
# In mail the features are tokens. "add" is padding, and "both" allows rewording too.
# [features."subject:*"]
# cost = 3
"""


def read_message(message: bytes, *, training: bool = False) -> Content:
    if is_pdf(message):
        raise Unreadable("it is a PDF, and this model reads mail")
    return read_content(message, training=training)


@dataclass(frozen=True, eq=False)
class MailRecipe(Recipe[Sequence[Tokens]]):
    """A column of 0 or 1 for each token of the vocabulary, and for some scorers the message's length after them."""

    vocabulary: tuple[str, ...]
    suspicious: Array  # per token: whether it counts even when hidden
    with_length: bool = False

    @property
    def n_columns(self) -> int:
        return len(self.vocabulary) + self.with_length

    @cached_property
    def position(self) -> dict[str, int]:
        return dict(zip(self.vocabulary, range(len(self.vocabulary)), strict=True))

    @cached_property
    def columns(self) -> Columns:
        """The tokens as features that a threat model can name."""
        count = len(self.vocabulary)
        return Columns(self.vocabulary, np.zeros(count), np.ones(count), np.ones(count, bool), ((),) * count)

    def for_scorer(self, scorer: Scorer) -> Self:
        """Hidden text must earn nothing, so only a token that can never lower the score counts while hidden."""
        return replace(self, suspicious=never_rewarded(scorer))

    def encode_samples(self, samples: Sequence[Tokens], notes: list[str] | None = None) -> SparseRows:
        rows, columns = self._cells([tokens.shown for tokens in samples])
        hidden = [tokens.hidden for tokens in samples]
        if any(hidden):
            hidden_rows, hidden_columns = self._cells(hidden)
            counts = self.suspicious[hidden_columns]
            rows = np.concatenate([rows, hidden_rows[counts]])
            columns = np.concatenate([columns, hidden_columns[counts]])
        return self.encode_cells(rows, columns, [tokens.length for tokens in samples])

    def encode_cells(self, rows: Array, columns: Array, lengths: Sequence[int] | Array) -> SparseRows:
        """From the places of the tokens that count, and each message's length."""
        data = np.ones(len(rows))
        if self.with_length:
            rows = np.concatenate([rows, np.arange(len(lengths))])
            columns = np.concatenate([columns, [len(self.vocabulary)] * len(lengths)])
            data = np.concatenate([data, lengths])
        return SparseRows.of_cells(rows, columns, data, (len(lengths), self.n_columns))

    def _cells(self, token_sets: Sequence[set[str]]) -> tuple[Array, Array]:
        """The row and the column of each known token."""
        columns = np.fromiter(map(self.position.get, chain.from_iterable(token_sets), repeat(-1)), np.int64)
        rows = np.arange(len(token_sets)).repeat(list(map(len, token_sets)))
        known = columns >= 0
        return rows[known], columns[known]

    def counted(self, tokens: Tokens) -> Array:
        """The columns of one message's tokens that bear on its score, in order."""
        columns = self.encode_samples([tokens]).indices
        return columns[columns < len(self.vocabulary)]

    def threat_hints(self, threat: ThreatModel) -> str:
        return _THREAT_HINTS

    def store(self, archive: Archive) -> None:
        archive.metadata["with_length"] = self.with_length
        archive.put_lines("vocabulary", self.vocabulary)
        archive.put(suspicious=self.suspicious)

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        vocabulary = archive.lines("vocabulary")
        require(vocabulary, "vocabulary")
        suspicious = archive.array("suspicious", "b", len(vocabulary))
        return cls(vocabulary, suspicious, bool(archive.metadata["with_length"]))
