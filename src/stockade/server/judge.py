"""The verdict on one message for one recipient: the admin's lists, then the reports, then the model."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from stockade.core.bulk import MESSAGES
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.detector.detector import Detector
from stockade.detector.file.store import load_detector
from stockade.detector.verdicts import Verdicts
from stockade.formats.documents.finding import Document
from stockade.formats.mail.content import reading_once
from stockade.kinds.mail.delivery import GTUBE, for_site
from stockade.server.assessment import Assessment
from stockade.server.judgement import Judgement
from stockade.server.settings import STANDARD_THRESHOLD, Settings

if TYPE_CHECKING:
    from stockade.server.reports.corrections import Corrections

POINTS_PER_UNIT = 4  # of the model's score
STEP = 2
MOST_POINTS = 9  # over the threshold, from the model or a report: by default that stays under the usual reject level
DENIED_POINTS = 100
HIGHEST_UNCERTAIN_SCORE = 99.0  # the recipes reject from 100
GTUBE_POINTS = 1000
LEAST_SCORE = 0.1
WARM_UP_CELLS = 1 << 21  # enough that a table's scorers load their compiled loops, which are faster for one row too
CLEARED_SCORE = 0.0  # rspamd counts any positive score that names a test

_PROBE = b"From: a@example.org\nContent-Type: text/html\n\n<a href='http://example.org'>\xd0\xb0</a>"


@dataclass(frozen=True, eq=False)
class Judge:
    """Call it with a message and its recipient for a `Judgement`."""

    detector: Detector
    settings: Settings
    corrections: "Corrections | None" = None

    @classmethod
    def load(
        cls,
        model: Detector | PathLike,
        config: PathLike | None,
        learn: PathLike | None = None,
        *,
        rows_too: bool = False,
    ) -> "Judge":
        """With `rows_too`, a model that reads no mail will do."""
        detector = model if isinstance(model, Detector) else load_detector(model)
        if not detector.kind.reads_documents and (config or learn):
            raise StockadeError(f"--config and --learn are for mail, and {model} reads table rows; leave them out.")
        if not detector.kind.reads_documents and not rows_too:
            raise StockadeError(
                f"{model} reads table rows, not mail; train one with --malicious and --benign, or serve --http alone."
            )
        settings = Settings.read(config)
        detector = for_site(detector, settings.site)
        if not learn:
            return cls(detector, settings)
        from stockade.server.reports.corrections import Corrections

        return cls(detector, settings, Corrections(learn))

    def prepared(self) -> "Judge":
        """Ready for workers to share: with its look-up tables built, and its index of reports up to date."""
        if self.detector.kind.reads_documents:
            MESSAGES.expect_bulk()
        self.probe(n_rows=max(1, WARM_UP_CELLS // self.detector.recipe.n_columns))
        if self.corrections:
            self.corrections.prepare()
        return self

    def probe(self, n_rows: int = 1) -> None:
        """Score a made-up message or made-up rows, which raises if the model is of no use."""
        if self.detector.kind.reads_documents:
            self.assess(Document("-", _PROBE))
        else:
            self.detector.scorer.scores(np.zeros((n_rows, self.detector.recipe.n_columns)))

    def __call__(self, message: bytes, user: str = "") -> Judgement:
        with reading_once() if self.corrections else nullcontext():
            return self.weigh(self.assess(Document("-", message), user), user)

    def as_scanned(self, message: bytes, user: str, explain: bool) -> tuple[Verdicts, Judgement]:
        """The same judgement, and what a scan would print of it."""
        with reading_once():
            assessment = self.assess(Document("-", message), user, explain)
            judgement = self.weigh(assessment, user)
        return scan_verdicts(assessment, judgement), judgement

    def assess(self, document: Document, user: str = "", explain: bool | None = None) -> Assessment:
        """Score a message under the settings of the recipient's domain. By default they say whether to explain."""
        domain = self.settings.domain_of(user)
        settings = self.settings if domain is None else self.settings.domains[domain]
        detector = self.detector
        if domain is not None and settings.site is not self.settings.site:
            if domain not in self._domain_detectors:
                self._domain_detectors[domain] = for_site(self.detector, settings.site)
            detector = self._domain_detectors[domain]
        return Assessment.of(document, detector, settings, settings.details if explain is None else explain)

    def weigh(self, assessment: Assessment, user: str) -> Judgement:
        """The first rule that applies decides."""
        threshold = assessment.settings.threshold
        listing = assessment.listing()
        if GTUBE in assessment.message:
            judgement = Judgement(True, GTUBE_POINTS, threshold, ("GTUBE",))
        elif listing == "deny":
            judgement = Judgement(True, threshold + DENIED_POINTS, threshold, ("DENIED_SENDER",))
        elif listing == "allow":
            judgement = Judgement(False, CLEARED_SCORE, threshold, ("ALLOWED_SENDER",))
        else:
            judgement = self._by_reports_or_model(assessment, user)
            judgement = judgement._replace(
                score=min(judgement.score, max(HIGHEST_UNCERTAIN_SCORE, threshold)),
                warnings=() if judgement.spam else assessment.standing.warnings,
            )
        return judgement._replace(unproven_sender=listing == "unproven", model_score=assessment.score)

    @cached_property
    def _domain_detectors(self) -> dict[str, Detector]:
        """For the domains that have signs of their own, each made when it is first needed."""
        return {}

    def _by_reports_or_model(self, assessment: Assessment, user: str) -> Judgement:
        if not self.corrections:
            return _by_model(assessment)
        from stockade.server.reports.rules import ruling_on

        threshold = assessment.settings.threshold
        test, account = ruling_on(assessment, user, self.corrections)
        if test is None:
            return _by_model(assessment)._replace(account=account)
        if test == "TAUGHT_SPAM":
            return Judgement(True, threshold + MOST_POINTS, threshold, (test,), account=account)
        if assessment.standing.attachment_flags:
            return _by_model(assessment)._replace(account=f"{account}, but no rescue overrides an attachment's signs")
        return Judgement(False, CLEARED_SCORE, threshold, (test,), account=account)


def scan_verdicts(assessment: Assessment, judgement: Judgement) -> Verdicts:
    """What a scan says. Where the settings or a report overrule the model, the points stand in for its score."""
    verdicts = assessment.verdicts
    if judgement.verdict == next(iter(verdicts)).verdict:
        return verdicts
    score = (judgement.score - judgement.threshold) / POINTS_PER_UNIT
    return replace(verdicts, scores=np.array([score]), problems={}, explanations=None)


def _by_model(assessment: Assessment) -> Judgement:
    threshold = assessment.settings.threshold
    verdicts = assessment.verdicts
    if verdicts.problems:
        return Judgement(True, threshold + 1, threshold, ("UNREADABLE",), verdicts.problems[0])
    if not assessment.reading.has_samples:  # as mail without a PDF is, to a PDF model
        return Judgement(False, LEAST_SCORE, threshold, ())
    excess = POINTS_PER_UNIT * assessment.score + (STANDARD_THRESHOLD - threshold)
    spam = excess > 0
    tests = assessment.reason_names() if spam else ()
    remark = ""
    points: float
    if not assessment.settings.details:
        points = min(STEP * math.ceil(excess / STEP) - 1, MOST_POINTS)
    else:
        points = excess if spam else min(excess, -0.1)  # so that rounding cannot reach the threshold
        reasons = verdicts.explanations[0].reasons if verdicts.explanations else []
        remark = ", ".join(f"{reason.feature} ({reason.effect:+.2f})" for reason in reasons)
    return Judgement(spam, max(threshold + points, LEAST_SCORE), threshold, tests, remark)
