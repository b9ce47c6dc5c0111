"""Mail messages. What only training or an audit needs is imported when it is used: a filter starts for each message."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from stockade.core.archive import Archive
from stockade.core.arrays import Array, Matrix, dense, row_blocks
from stockade.core.errors import StockadeError
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.documents import document_run, reading_of, require_both_classes
from stockade.detector.kind import EncodedExamples, Kind, RowFormat, Run
from stockade.detector.verdicts import Reading
from stockade.formats.documents.finding import Document
from stockade.kinds.mail.features.recipe import MailRecipe, PresenceRecipe, read_message
from stockade.kinds.mail.features.site_recipe import SiteRecipe
from stockade.kinds.mail.features.tokens import Tokens, tokens_of
from stockade.kinds.mail.reasons import reason_groups

if TYPE_CHECKING:
    from stockade.auditing.attacks import Attacker
    from stockade.auditing.explanation import Explanation
    from stockade.auditing.record import Audit
    from stockade.detector.sources import Sources
    from stockade.detector.training import Training
    from stockade.kinds.mail.examples import MailExamples

EXPORTED_WORDS = 1000
TEST_SCORE = 1000.0


class MailKind(Kind["MailExamples", Sequence[Tokens], MailRecipe]):
    """A message is a set of tokens. `edits.py` says what an attacker can do to one."""

    name = "mail"
    unit = "message"
    default_model = "tiered"
    default_threat = ThreatModel(direction="add")
    reads_documents = True

    def recognises(self, sources: "Sources") -> bool:
        return bool(sources.documents)

    def read_training(self, sources: "Sources") -> "MailExamples":
        if not len(sources.tables):
            require_both_classes(sources.malicious, sources.benign)
        return self.read_unlabelled(sources)

    def read_unlabelled(self, sources: "Sources") -> "MailExamples":
        from stockade.kinds.mail.examples import read_examples

        return read_examples(self, sources, training=True)

    def read_test(self, sources: "Sources", detector: Detector[MailRecipe]) -> "MailExamples":
        from stockade.kinds.mail.examples import read_examples

        if len(sources.tables):
            raise StockadeError("This model reads mail; give mailboxes with --malicious and --benign.")
        return read_examples(self, sources, training=False)

    def runs(
        self, recipe: MailRecipe, inputs: Sequence[object], header: bool | None
    ) -> Iterator[Run[Sequence[Tokens]]]:
        if header is not None:
            raise StockadeError("--header does not apply to mail; leave it out.")
        yield document_run(self.read_documents, inputs)

    def read_documents(self, documents: Iterable[Document]) -> Reading[Sequence[Tokens]]:
        return reading_of(documents, _tokens_in, tuple)

    def problem(
        self, examples: "MailExamples", training: "Training", threat: ThreatModel, wants: RowFormat
    ) -> EncodedExamples[PresenceRecipe]:
        return examples.problem(training.words or wants.width, threat)

    def encode_examples(self, recipe: MailRecipe, examples: "MailExamples") -> Matrix:
        from stockade.kinds.mail.training.encoding import encode_examples

        return encode_examples(recipe, examples)

    def restore_recipe(self, archive: Archive) -> MailRecipe:
        return SiteRecipe.restore(archive) if "pairs" in archive else PresenceRecipe.restore(archive)

    def feature_table(
        self, examples: "MailExamples", words: int | None
    ) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        both_classes = 0 < examples.malicious.mean() < 1
        tokens = examples.matrix.vocabulary(examples.malicious if both_classes else None, words or EXPORTED_WORDS)
        X = examples.matrix.over(tokens).shown.astype(np.int8)
        names = [token if ":" in token else f"word:{token}" for token in tokens]  # a word may be "source" or "class"
        return names, (row for block in row_blocks(*X.shape) for row in dense(X[block]).tolist())

    def overruled(self, samples: Sequence[Tokens], scores: Array) -> Array:
        is_test = [tokens.is_test for tokens in samples]
        return np.where(is_test, TEST_SCORE, scores) if any(is_test) else scores

    def audit(
        self,
        detector: Detector[MailRecipe],
        examples: "MailExamples",
        attacker: "Attacker",
        tries: Sequence[int],
        n_jobs: int,
    ) -> "Audit":
        from stockade.kinds.mail.evasion.audit import audit_mail

        return audit_mail(detector, examples, attacker, tries, n_jobs)

    def explain(self, detector: Detector[MailRecipe], samples: Sequence[Tokens], scores: Array) -> "list[Explanation]":
        from stockade.kinds.mail.explanation import explain_message

        return [explain_message(detector, tokens, score) for tokens, score in zip(samples, scores, strict=True)]

    def signs(self, detector: Detector[MailRecipe], samples: Sequence[Tokens], rows: Matrix) -> tuple[str, ...]:
        (tokens,) = samples
        named = reason_groups(detector.scorer, detector.recipe, rows)
        if "has:hidden_text" in tokens.others:
            named.add("HIDDEN_TEXT")
        return tuple(sorted(named)) or ("STRUCTURE",)


def _tokens_in(message: bytes) -> list[Tokens]:
    return [tokens_of(read_message(message))]


MAIL = MailKind()
