"""A model together with the labelled samples that it is audited on, whoever trained it."""

import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from stockade.api.arguments import as_detector
from stockade.api.measuring import at_false_positive_rate, audit_detector
from stockade.auditing.attacks import Attacker
from stockade.auditing.baseline import Baseline, lenient_rate
from stockade.auditing.record import Audit, Deferred
from stockade.auditing.target import Target
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.examples import Examples
from stockade.detector.given_labels import given_classes
from stockade.detector.sources import Sources, as_tables
from stockade.foreign.files import is_foreign_file
from stockade.formats.documents.finding import is_documents, read_documents
from stockade.formats.table.forms import shaped_like
from stockade.formats.table.labels import Labels

_USUAL_LABELS = Labels("y", ("1", "malicious", "spam", "true"), ("0", "benign", "ham", "false"))
IDENTITY_CHARACTERS = 190


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditedModel(ABC):
    """What `stockade.audit` works on."""

    identity: str  # the model's file and checksum, or its settings
    given: object  # X as the user gave it; edited rows go back in that form
    threat: ThreatModel | None

    @property
    @abstractmethod
    def malicious(self) -> Array:
        """Marks the malicious samples."""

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
    def audit(self, attacker: Attacker) -> Audit:
        """Attack the malicious samples."""

    @abstractmethod
    def at_false_positive_rate(self, rate: float) -> Self:
        """The same model at the lowest threshold that flags at most this share of the benign samples."""

    @abstractmethod
    def target(self) -> Target:
        """The model and its samples as rows of features, which a surrogate's gradient needs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditedDetector(AuditedModel):
    """A model that Stockade trained."""

    detector: Detector
    examples: Examples
    labels: Array | None = None  # of the rows, where they were given apart from them
    threshold: float = 0.0  # where the detector's zero stands on the scores of the model as it was given

    @classmethod
    def of(cls, model: Any, options: Mapping[str, Any], threat: ThreatModel | None, threshold: float | None) -> Self:
        """Open a detector or its file, and read its samples. `options` are the keywords of `stockade.audit`."""
        if options["text"] is not None:
            raise StockadeError("A Stockade model knows its own text columns; leave out text.")
        detector = as_detector(model)
        detector = replace(detector, threat=threat or detector.threat)
        if threshold is not None:
            if not isinstance(threshold, Real) or not math.isfinite(threshold):
                raise StockadeError(f"The threshold is {threshold!r}; give a finite number.")
            detector = detector.with_threshold(float(threshold))
        sources = _detector_sources(detector, options)
        return cls(
            identity=identity_of(model),
            given=options["X"],
            threat=detector.threat,
            detector=detector,
            examples=detector.kind.read_examples(sources, detector),
            labels=None if sources.y is None else np.ravel(np.asarray(sources.y)),
            threshold=float(threshold or 0),
        )

    @property
    def malicious(self) -> Array:
        return self.examples.malicious

    @property
    def notes(self) -> list[str]:
        return self.examples.notes

    def describe(self) -> str:
        return self.examples.describe()

    def audit(self, attacker: Attacker) -> Audit:
        if is_valid := attacker.valid:
            attacker = replace(attacker, valid=lambda rows: is_valid(self._as_given(rows)))
        audit = audit_detector(self.detector, self.examples, attacker)
        if rebuild := audit.rebuild:
            audit = replace(audit, rebuild=Deferred(lambda: self._as_given(rebuild())))
        if self.labels is not None:
            audit = audit.with_families(self.labels[audit.rows])
        return replace(audit, identity=self.identity, threshold=self.threshold)

    def _as_given(self, samples: Any) -> Any:
        """Edited samples in the form of X. Messages are a list of bytes already."""
        return samples if isinstance(samples, list) else shaped_like(self.given, samples)

    def at_false_positive_rate(self, rate: float) -> Self:
        return replace(self, detector=at_false_positive_rate(self.detector, self.examples, rate))

    def target(self) -> Target:
        return self.detector.kind.target(self.detector, self.examples)


def against_baseline(new: AuditedModel, old: AuditedModel, rate: float, attacker: Attacker) -> Baseline:
    """Audit both versions at this false-positive rate, since moving a threshold buys hardness for free."""
    audits = [audited.at_false_positive_rate(rate).audit(attacker) for audited in (old, new)]
    if audits[0].rows.tolist() != audits[1].rows.tolist():
        raise StockadeError(
            "The baseline and the model disagree on which samples are malicious; name the class with --positive."
        )
    baseline = Baseline(audits[0], audits[1])
    if not baseline.regression:
        return baseline
    favoured = new.at_false_positive_rate(lenient_rate(rate, int((~new.malicious).sum())))
    return replace(baseline, lenient=favoured.audit(attacker))


def is_own_model(model: object) -> bool:
    """Whether this is a `Detector`, or the path of a file that no other library wrote."""
    return isinstance(model, Detector) or (isinstance(model, str | os.PathLike) and not is_foreign_file(model))


def identity_of(model: object) -> str:
    """A file's name and checksum, or else what the model says of itself."""
    if isinstance(model, str | os.PathLike):
        with Path(model).open("rb") as file:
            return f"{Path(model).name}, SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
    if isinstance(model, Detector):
        return f"Stockade's {model.model} model for {model.kind.unit}s"
    if not hasattr(model, "get_params"):  # any other text of its own may hold an address, or secrets
        return str(getattr(model, "__qualname__", type(model).__qualname__))
    text = " ".join(repr(model).split())
    return text if len(text) <= IDENTITY_CHARACTERS else text[:IDENTITY_CHARACTERS] + "..."


def _detector_sources(detector: Detector, options: Mapping[str, Any]) -> Sources:
    """The samples that the keywords name. X is tables, unless it is documents whose classes are in y."""
    X = options["X"]
    sources = Sources.of({**options, "tables": as_tables(X)})
    if sources.y is None or not (detector.kind.reads_documents and is_documents(X)):
        return sources
    sources.honour_only("tables", "y", "positive", "negative", reading="documents with labels in y")
    documents = list(read_documents(X))
    labelled = list(zip(documents, given_classes(sources, _USUAL_LABELS, len(documents)), strict=True))
    return Sources(
        malicious=[document for document, malicious in labelled if malicious],
        benign=[document for document, malicious in labelled if not malicious],
        n_jobs=sources.n_jobs,
    )
