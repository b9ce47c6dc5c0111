"""Mail messages. What only training or an audit needs is imported when it is used: a filter starts for each message."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from stockade.core.archive import Archive
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.documents import document_run, reading_of
from stockade.detector.kind import EncodedExamples, Kind, RowFormat, Run
from stockade.detector.verdicts import Reading
from stockade.formats.documents.finding import Document
from stockade.formats.mail.content import Content, content_of
from stockade.kinds.mail.delivery import SiteDetector
from stockade.kinds.mail.features.recipe import MailRecipe, PresenceRecipe, parse_message
from stockade.kinds.mail.features.site_recipe import SiteRecipe
from stockade.kinds.mail.features.tokens import Tokens, tokens_of

if TYPE_CHECKING:
    from stockade.auditing.attacks import Attacker
    from stockade.auditing.explanation import Explanation
    from stockade.auditing.record import Audit
    from stockade.detector.sources import Sources
    from stockade.detector.training import Training
    from stockade.kinds.mail.examples import MailExamples


class MailKind(Kind["MailExamples", Sequence[Tokens], MailRecipe, Detector[MailRecipe]]):
    """A message is a set of tokens. `edits.py` says what an attacker can do to one."""

    name = "mail"
    unit = "message"
    default_model = "tiered"
    default_threat = ThreatModel(direction="add")
    detector_type = SiteDetector
    reads_documents = True

    def recognises(self, sources: "Sources") -> bool:
        return bool(sources.documents)

    def read_examples(self, sources: "Sources", detector: Detector[MailRecipe] | None = None) -> "MailExamples":
        from stockade.kinds.mail.examples import read_examples

        if detector is not None and len(sources.tables):
            raise StockadeError("This model reads mail; give mailboxes with --malicious and --benign.")
        return read_examples(self, sources, training=detector is None)

    def runs(
        self, recipe: MailRecipe, inputs: Sequence[object], header: bool | None
    ) -> Iterator[Run[Sequence[Tokens]]]:
        if header is not None:
            raise StockadeError("--header does not apply to mail; leave it out.")
        yield document_run(self.read_documents, inputs)

    def read_documents(self, documents: Iterable[Document]) -> Reading[Sequence[Tokens]]:
        return reading_of(documents, _tokens_in, tuple, first_steps=[parse_message, content_of])

    def fit_encoding(
        self, examples: "MailExamples", training: "Training", threat: ThreatModel, row_format: RowFormat
    ) -> EncodedExamples[PresenceRecipe]:
        return examples.fit_encoding(training.words or row_format.width, threat)

    def restore_recipe(self, archive: Archive) -> MailRecipe:
        return SiteRecipe.restore(archive) if "pairs" in archive else PresenceRecipe.restore(archive)

    def audit(self, detector: Detector[MailRecipe], examples: "MailExamples", attacker: "Attacker") -> "Audit":
        from stockade.kinds.mail.evasion.audit import audit_mail

        return audit_mail(detector, examples, attacker)

    def explain(self, detector: Detector[MailRecipe], samples: Sequence[Tokens], scores: Array) -> "list[Explanation]":
        from stockade.kinds.mail.explanation import explain_message

        return [explain_message(detector, tokens, score) for tokens, score in zip(samples, scores, strict=True)]


def _tokens_in(content: Content) -> list[Tokens]:
    return [tokens_of(content)]


MAIL = MailKind()
