"""A model together with the labelled samples that it is audited on, whoever trained it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from stockade.api.auditing import at_false_positive_rate, audit_detector
from stockade.auditing.attacks import Attacker
from stockade.auditing.baseline import Baseline, lenient_rate
from stockade.auditing.record import Audit, Deferred
from stockade.auditing.target import Target
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.examples import Examples
from stockade.kinds.table.evasions import shaped_like


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditedModel(ABC):
    """What `stockade.audit` works on."""

    identity: str  # the model's file and checksum, or its settings
    given: object  # X as the user gave it; edited rows go back in that form
    threat: ThreatModel | None

    @property
    @abstractmethod
    def malicious(self) -> Array:
        """Which of the samples are."""

    @property
    def has_benign(self) -> bool:
        return not self.malicious.all()

    @property
    def notes(self) -> list[str]:
        """What the user should know about their data."""
        return []

    def describe(self) -> str:
        count = int(self.malicious.sum())
        return f"Read {len(self.malicious):,} rows: {count:,} malicious and {len(self.malicious) - count:,} benign."

    @abstractmethod
    def audit(self, attacker: Attacker, tries: Sequence[int], n_jobs: int) -> Audit: ...

    @abstractmethod
    def at_false_positive_rate(self, rate: float) -> Self:
        """The same model at the lowest threshold that flags at most this share of the benign samples."""

    @abstractmethod
    def target(self) -> Target:
        """As rows of features, which a surrogate's gradient needs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditedDetector(AuditedModel):
    """A model that Stockade trained."""

    detector: Detector
    examples: Examples
    labels: Array | None = None  # of the rows, where they were given apart from them
    threshold: float = 0.0  # where the detector's zero stands on the scores of the model as it was given

    @property
    def malicious(self) -> Array:
        return self.examples.malicious

    @property
    def notes(self) -> list[str]:
        return self.examples.notes

    def describe(self) -> str:
        return self.examples.describe()

    def audit(self, attacker: Attacker, tries: Sequence[int], n_jobs: int) -> Audit:
        if is_valid := attacker.valid:
            attacker = replace(attacker, valid=lambda rows: is_valid(self._as_given(rows)))
        audit = audit_detector(self.detector, self.examples, attacker, tries, n_jobs)
        if rebuild := audit.rebuild:
            audit = replace(audit, rebuild=Deferred(lambda: self._as_given(rebuild())))
        if self.labels is not None:
            audit = audit.with_families(self.labels[audit.rows])
        return replace(audit, identity=self.identity, threshold=self.threshold)

    def _as_given(self, samples: Any) -> Any:
        """Messages are a list of bytes already."""
        return samples if isinstance(samples, list) else shaped_like(self.given, samples)

    def at_false_positive_rate(self, rate: float) -> Self:
        return replace(self, detector=at_false_positive_rate(self.detector, self.examples, rate))

    def target(self) -> Target:
        return self.detector.kind.target(self.detector, self.examples)


def against_baseline(
    new: AuditedModel, old: AuditedModel, rate: float, attacker: Attacker, tries: Sequence[int], n_jobs: int
) -> Baseline:
    """Audit both versions at this false-positive rate, since moving a threshold buys hardness for free."""
    audits = [subject.at_false_positive_rate(rate).audit(attacker, tries, n_jobs) for subject in (old, new)]
    if audits[0].rows.tolist() != audits[1].rows.tolist():
        raise StockadeError(
            "The baseline and the model disagree on which samples are malicious; name the class with --positive."
        )
    baseline = Baseline(audits[0], audits[1])
    if not baseline.regression:
        return baseline
    favoured = new.at_false_positive_rate(lenient_rate(rate, int((~new.malicious).sum())))
    return replace(baseline, lenient=favoured.audit(attacker, tries, n_jobs))
