"""From a message's tokens to a scorer's columns, with NumPy alone, so that a filter can start quickly."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array
from stockade.core.errors import Unreadable
from stockade.core.sparse_rows import SparseRows
from stockade.core.threats.model import ThreatModel
from stockade.detector.kind import Recipe
from stockade.formats.mail.content import Content, content_of
from stockade.formats.mail.mime.message import Mail, parse_mail
from stockade.formats.mail.phrases import NO_PHRASES
from stockade.formats.sniffing import is_pdf
from stockade.formats.text.lexicon import Lexicon
from stockade.kinds.mail.features.cells import Cells, cells_of, rows_of
from stockade.kinds.mail.features.tokens import Tokens
from stockade.models.scorer import Scorer

_THREAT_HINTS = """\
# In mail the features are tokens. "add" is padding, and "both" allows rewording too.
# [features."subject:*"]
# cost = 3
# [features."forged:headers"]
# fixed = true
"""


def parse_message(message: bytes) -> Mail:
    if is_pdf(message):
        raise Unreadable("it is a PDF, and this model reads mail")
    return parse_mail(message)


def read_message(message: bytes, *, training: bool = False) -> Content:
    return content_of(parse_message(message), training=training)


@dataclass(frozen=True, eq=False)
class MailRecipe(Recipe[Sequence[Tokens]]):
    """What every mail model has: a vocabulary, whose tokens are the first columns."""

    vocabulary: tuple[str, ...]
    # Those that much benign mail shares. They change no score, and tell reported copies from mail with one banner.
    common_phrases: Array = field(default_factory=lambda: NO_PHRASES, kw_only=True)

    @cached_property
    def position(self) -> dict[str, int]:
        return dict(zip(self.vocabulary, range(len(self.vocabulary)), strict=True))

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.vocabulary)

    @property
    @abstractmethod
    def length_counts_header(self) -> bool:
        """Whether tokens of the header add to that length, as the words of the body do."""

    @abstractmethod
    def encode_samples(self, samples: Sequence[Tokens], notes: list[str] | None = None) -> SparseRows: ...

    @property
    def caveats(self) -> tuple[str, ...]:
        """What the training mail lacked, to be said beside any false-positive rate."""
        return ()

    def token_at(self, column: int) -> str:
        return self.vocabulary[column]

    def threat_hints(self, threat: ThreatModel) -> str:
        return _THREAT_HINTS


@dataclass(frozen=True, eq=False)
class PresenceRecipe(MailRecipe):
    """A column of 0 or 1 for each token, as any estimator takes; in a capped model of format 1, then the length."""

    suspicious: Array  # per token: whether it counts even when hidden
    with_length: bool = False

    @property
    def n_columns(self) -> int:
        return len(self.vocabulary) + self.with_length

    @property
    def length_counts_header(self) -> bool:
        return True

    def for_scorer(self, scorer: Scorer) -> Self:
        """Hidden text must earn nothing, so only a token that can never lower the score counts while hidden."""
        from stockade.kinds.mail.weights import never_rewarded

        return replace(self, suspicious=never_rewarded(scorer))

    def encode_samples(self, samples: Sequence[Tokens], notes: list[str] | None = None) -> SparseRows:
        cells, _ = cells_of(samples, [[]] * len(samples), self.lexicon)
        return self.encode_cells(cells, np.array([tokens.length for tokens in samples]))

    def encode_cells(self, tokens: Cells, lengths: Array) -> SparseRows:
        counts = ~tokens.is_hidden | self.suspicious[tokens.columns]
        counted = Cells.of(tokens.rows[counts], tokens.columns[counts])
        shape = (len(lengths), self.n_columns)
        return rows_of([counted.packed()], shape, lengths if self.with_length else None, np.float64)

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
