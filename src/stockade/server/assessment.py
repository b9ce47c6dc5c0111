"""What the model and the site make of one message, before any list or report is applied."""

import math
from dataclasses import dataclass
from typing import Self

from stockade.core.arrays import Array
from stockade.detector.detector import Detector
from stockade.detector.verdicts import Reading, Verdicts
from stockade.formats.documents.finding import Document
from stockade.formats.mail.phrases import NO_PHRASES
from stockade.kinds.mail.delivery import SiteDetector, Standing, standing
from stockade.models.tiers.scorer import Tiers
from stockade.server.settings import Settings


@dataclass(frozen=True, eq=False)
class Assessment:
    """One message, read and scored under the settings of its recipient's domain."""

    message: bytes
    detector: Detector
    settings: Settings
    reading: Reading
    verdicts: Verdicts
    standing: Standing

    @classmethod
    def of(cls, document: Document, detector: Detector, settings: Settings, explain: bool = False) -> Self:
        reading = detector.kind.read_documents([document])
        verdicts = detector.judge(reading, explain, keep_rows=True)
        sender = standing(detector, settings.site, document.content, reading.samples)
        return cls(document.content, detector, settings, reading, verdicts, sender)

    @property
    def score(self) -> float:
        """The model's: above zero is spam, and infinity is unreadable."""
        return float(self.verdicts.scores[0])

    @property
    def common_phrases(self) -> Array:
        """The phrases that were common in the model's training ham."""
        return self.detector.recipe.common_phrases if isinstance(self.detector, SiteDetector) else NO_PHRASES

    def of_another(self, message: bytes) -> Self:
        return self.of(Document("-", message), self.detector, self.settings)

    def proof_of_another(self, message: bytes) -> str | None:
        """The address that another message is proven to come from. Only its header is read."""
        return standing(self.detector, self.settings.site, message).address

    def listing(self) -> str | None:
        """What the lists say of the sender: "deny", "allow", "unproven" (allowed, but without proof), or None."""
        found = {self.standing.listing(*lists) for lists in self.settings.lists}
        return next((listing for listing in ("deny", "allow", "unproven") if listing in found), None)

    def reason_names(self) -> tuple[str, ...]:
        """Broad names for what made the model flag it."""
        if isinstance(self.detector, SiteDetector):
            return self.detector.reason_names(self.reading.samples[0], self.verdicts.rows)
        return (self.detector.kind.name.upper(),)

    def tier_scores(self) -> dict[str, float]:
        """Each tier's score, where the model has tiers. Any above zero flags the message.

        A tier that abstains is left out, as the envelope's does on mail that came from no outside host.
        """
        scorer = self.detector.scorer
        if not isinstance(scorer, Tiers) or self.verdicts.rows is None:
            return {}
        scored = ((tier, tier.scorer.scores(tier.view(self.verdicts.rows))) for tier in scorer.tiers)
        return {tier.name: float(tier.levels(scores).max()) for tier, scores in scored if scores.max() > -math.inf}
