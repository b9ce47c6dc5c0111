"""Labelled messages, as tokens."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.limits import Limits
from stockade.core.sparse_rows import SparseRows, row_of_each_cell
from stockade.core.threat import ThreatModel
from stockade.kinds.base import Kind, Problem
from stockade.kinds.documents import LabelledDocuments
from stockade.kinds.examples import Examples
from stockade.kinds.mail.editor import ADDABLE_KINDS, REWORDABLE_KINDS
from stockade.kinds.mail.matrix import MAX_VOCABULARY, Digest, TokenMatrix, digest
from stockade.kinds.mail.recipe import MailRecipe, read_message
from stockade.kinds.sources import Sources
from stockade.readers.words import kind_of

KEPT_BYTES = 256 << 20  # of malicious training messages, for an audit to edit


@dataclass(frozen=True, eq=False, kw_only=True)
class MailExamples(Examples):
    """Messages as a sparse matrix of all their tokens."""

    dates: Array
    matrix: TokenMatrix
    sources: Array
    messages: Array  # the bytes of malicious messages, as far as they were kept; otherwise None
    unit: str = "message"

    def take(self, rows: Array) -> Self:
        return replace(
            super().take(rows), matrix=self.matrix.take(rows), sources=self.sources[rows], messages=self.messages[rows]
        )

    def fingerprints(self) -> Array:
        return self.matrix.fingerprints

    def place(self, index: int) -> str:
        return self.sources[index]

    def over_vocabulary(self, size: int | None) -> TokenMatrix:
        """The messages, with only the tokens that are worth learning from as columns."""
        vocabulary = self.matrix.vocabulary(self.malicious, size or MAX_VOCABULARY)
        if not vocabulary:
            raise StockadeError("The messages have no words in common to learn from; add more of them.")
        return self.matrix.over(tuple(vocabulary))

    def problem(self, size: int | None, threat: ThreatModel) -> Problem[MailRecipe]:
        from stockade.solvers.capped import log_odds

        mail = self.over_vocabulary(size)
        recipe = MailRecipe(tuple(mail.tokens), log_odds(mail.shown + mail.hidden, self.malicious) > 0)
        limits = token_limits(recipe, threat)
        return Problem(recipe, mail.counted(recipe.suspicious), limits, np.unique(mail.fingerprints))


def encode_matrix(recipe: MailRecipe, mail: TokenMatrix) -> SparseRows:
    """What `encode_samples` gives, for messages whose columns are already the recipe's vocabulary."""
    counted = mail.counted(recipe.suspicious)
    return recipe.encode_cells(row_of_each_cell(counted), counted.indices, mail.lengths)


def token_limits(recipe: MailRecipe, threat: ThreatModel) -> Limits:
    """The threat model, narrowed to what can be edited in a message: not its sender, attachments or structure."""
    limits = threat.resolve(recipe.columns)
    prefixes = list(map(kind_of, recipe.vocabulary))
    rises = limits.rises & np.isin(prefixes, ADDABLE_KINDS) & (limits.upper >= 1)
    falls = limits.falls & np.isin(prefixes, REWORDABLE_KINDS) & (limits.lower <= 0)
    return limits._replace(rises=rises, falls=falls)


def digests_in(message: bytes, *, training: bool) -> list[Digest]:
    return [digest(read_message(message, training=training))]


def read_examples(kind: Kind, sources: Sources, *, training: bool) -> MailExamples:
    sources.honour_only("malicious", "benign", reading="mail")
    documents = LabelledDocuments()
    extract = partial(digests_in, training=training)
    found = documents.read(extract, sources.malicious, sources.benign, sources.n_jobs, keep_malicious_bytes=True)
    dates: list[float] = []
    messages: list[bytes | None] = []

    def digests() -> Iterator[Digest]:
        """A stream, so that the tokens of only one batch are ever held as text."""
        room = KEPT_BYTES if training else np.inf
        for document, (own,) in found:
            room -= len(document.content)
            messages.append(document.content if document.content and room > 0 else None)
            dates.append(own.date)
            yield own

    matrix = TokenMatrix.of(digests())
    return MailExamples(
        kind=kind,
        matrix=matrix,
        malicious=np.array(documents.malicious),
        dates=np.array(dates),
        sources=np.array(documents.sources, object),
        messages=np.array(messages, object),
        notes=documents.notes,
        n_benign_unreadable=0 if training else documents.n_benign_unreadable,
    )
