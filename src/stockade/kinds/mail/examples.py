"""Labelled messages, as tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from stockade.core.arrays import Array, Matrix, dense, row_blocks
from stockade.core.errors import StockadeError, Unreadable
from stockade.core.threats.model import ThreatModel
from stockade.detector.documents import LabelledDocuments
from stockade.detector.examples import Examples
from stockade.detector.kind import EncodedExamples, Kind
from stockade.detector.sources import Sources
from stockade.formats.mail.content import Content
from stockade.formats.mail.phrases import NO_PHRASES, CommonPhrases
from stockade.kinds.mail.edits import token_limits
from stockade.kinds.mail.encoding import encode_examples
from stockade.kinds.mail.features.matrix import MAX_VOCABULARY, Digest, TokenMatrix, digest
from stockade.kinds.mail.features.recipe import MailRecipe, PresenceRecipe, read_message
from stockade.kinds.mail.trust.envelope import Envelope
from stockade.models.tokens.parts import log_odds

KEPT_BYTES = 256 << 20  # of malicious training messages, for an audit to edit
MAX_FORWARDED = 50  # in one message
EXPORTED_WORDS = 1000
PSEUDO_COUNT = 0.2

_NO_WORDS = np.empty(0, np.int32)


@dataclass(frozen=True, eq=False, kw_only=True)
class MailExamples(Examples):
    """Messages as a sparse matrix of all their tokens."""

    dates: Array
    matrix: TokenMatrix
    envelopes: Sequence[Envelope]
    sources: Array
    # For an audit to edit: a malicious message's bytes, or None past `KEPT_BYTES`; a benign one's sender fields.
    messages: Array
    common_phrases: Array  # of the benign messages
    for_training: bool
    unit: str = "message"

    def take(self, rows: Array) -> Self:
        return replace(
            super().take(rows),
            matrix=self.matrix.take(rows),
            envelopes=[self.envelopes[row] for row in rows.tolist()],
            sources=self.sources[rows],
            messages=self.messages[rows],
        )

    def fingerprints(self) -> Array:
        return self.matrix.fingerprints

    def place(self, index: int) -> str:
        return self.sources[index]

    def vocabulary(self, size: int | None, *, for_site: bool = False) -> tuple[str, ...]:
        """The tokens that are worth learning from."""
        vocabulary = self.matrix.vocabulary(self.malicious, size or MAX_VOCABULARY, for_site=for_site)
        if not vocabulary:
            raise StockadeError("The messages have no words in common to learn from; add more of them.")
        return tuple(vocabulary)

    def encoded_by(self, recipe: MailRecipe) -> Matrix:
        return encode_examples(recipe, self.matrix, self.envelopes)

    def feature_table(self, words: int | None) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        both_classes = 0 < self.malicious.mean() < 1
        tokens = self.matrix.vocabulary(self.malicious if both_classes else None, words or EXPORTED_WORDS)
        X = self.matrix.over(tokens).shown.astype(np.int8)
        names = [token if ":" in token else f"word:{token}" for token in tokens]  # a word may be "source" or "class"
        return names, (row for block in row_blocks(*X.shape) for row in dense(X[block]).tolist())

    def fit_encoding(self, size: int | None, threat: ThreatModel) -> EncodedExamples[PresenceRecipe]:
        vocabulary = self.vocabulary(size)
        mail = self.matrix.over(vocabulary)
        classes = np.array([self.malicious, ~self.malicious], float)
        odds = log_odds(classes @ (mail.shown + mail.hidden), classes.sum(axis=1), PSEUDO_COUNT)
        recipe = PresenceRecipe(vocabulary, odds > 0)
        limits = token_limits(vocabulary, threat)
        return EncodedExamples(recipe, mail.counted(recipe.suspicious), limits, np.unique(self.fingerprints()))


def digests_in(message: bytes, *, training: bool) -> list[Digest]:
    return [digest(read_message(message, training=training))]


def _with_forwarded(message: bytes, *, training: bool) -> list[tuple[Digest, bytes]]:
    """The message's own digest; then, in training, that of each message that it forwards, with its bytes."""
    content = read_message(message, training=training)
    found = [(digest(content), b"")]
    if training:
        found += [(digest(inner), inner.mail.source) for inner in _forwarded(content)]
    return found


def _forwarded(content: Content) -> Iterator[Content]:
    """A bounce is not a forward, and a forward of a forward gives the innermost message."""
    if content.mail.headers.get("content-type", "").lower().startswith("multipart/report"):
        return
    for attached in content.mail.attached_messages[:MAX_FORWARDED]:
        try:
            inner = read_message(attached, training=True)
        except Unreadable:
            continue
        if not inner.mail.attached_messages:
            yield inner


class _Collector:
    """Keeps what is known of each message other than its tokens, which stream past it."""

    def __init__(self, training: bool) -> None:
        self.room = KEPT_BYTES if training else np.inf
        self.digests: list[Digest] = []
        self.malicious: list[bool] = []
        self.sources: list[str] = []
        self.messages: list[bytes | None] = []
        self.phrases = CommonPhrases()
        self.n_forwards = 0

    def keep(self, found: Digest, source: str, malicious: bool, message: bytes) -> Digest:
        self.digests.append(found._replace(lines=b"", opening=_NO_WORDS, header=b"", phrases=NO_PHRASES))
        self.malicious.append(malicious)
        self.sources.append(source)
        self.room -= len(message)
        if malicious:
            self.messages.append(message if self.room > 0 else None)
        else:
            self.messages.append(found.header)
            self.phrases.add(found.phrases)
        return found


def read_examples(kind: Kind, sources: Sources, *, training: bool) -> MailExamples:
    """In training, spam that was forwarded as an attachment stands in place of the message that forwards it."""
    sources.honour_only("malicious", "benign", reading="mail")
    documents = LabelledDocuments()
    extract = partial(_with_forwarded, training=training)
    found = documents.read(extract, sources.malicious, sources.benign, sources.n_jobs, keep_malicious_bytes=True)
    collector = _Collector(training)

    def digests() -> Iterator[Digest]:
        """A stream, so that the tokens of only one batch are ever held as text."""
        for document, ((outer, _), *forwarded) in found:
            malicious = documents.malicious[-1]
            if malicious and forwarded:
                collector.n_forwards += 1
                for inner, message in forwarded:
                    yield collector.keep(inner, document.source, True, message)
            else:
                yield collector.keep(outer, document.source, malicious, document.content)

    matrix = TokenMatrix.of(digests())
    examples = MailExamples(
        kind=kind,
        matrix=matrix,
        envelopes=[kept.envelope for kept in collector.digests],
        malicious=np.array(collector.malicious),
        dates=np.array([kept.date for kept in collector.digests]),
        sources=np.array(collector.sources, object),
        messages=np.array(collector.messages, object),
        common_phrases=collector.phrases.found(),
        for_training=training,
        notes=documents.notes,
        n_benign_unreadable=0 if training else documents.n_benign_unreadable,
    )
    if collector.n_forwards:
        examples.notes.append(
            f"Malicious messages that forward others: {collector.n_forwards:,}. The attached ones were learned instead."
        )
    identities = np.array([kept.identity for kept in collector.digests], np.uint64) ^ matrix.fingerprints
    return _without_contradictions(examples, identities) if training else examples


def _without_contradictions(examples: MailExamples, identities: Array) -> MailExamples:
    malicious = examples.malicious
    in_both = np.isin(identities, np.intersect1d(identities[malicious], identities[~malicious]))
    if not in_both.any():
        return examples
    if in_both[malicious].all() or in_both[~malicious].all():
        raise StockadeError("Every message of one class is in the other too; give mailboxes that do not overlap.")
    examples.note_each(np.flatnonzero(in_both & ~malicious), "In both classes, so left out")
    return examples.take(np.flatnonzero(~in_both))
