"""The verdict on one message: the admin's lists, then users' reports, then the model.

It is given in SpamAssassin's terms, and tells an attacker as little as it can.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stockade.core.bulk import MESSAGES
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.detector.detector import Detector
from stockade.detector.file.store import load_detector
from stockade.detector.verdicts import Reading, Verdicts
from stockade.formats.documents.finding import Document
from stockade.formats.mail.content import reading_once
from stockade.kinds.mail.delivery import GTUBE, SiteDetector
from stockade.server.senders import Listing, listed
from stockade.server.settings import STANDARD_THRESHOLD, Settings

if TYPE_CHECKING:
    from stockade.server.reports.corrections import Corrections

POINTS_PER_UNIT = 4  # of the model's score
STEP = 2
MOST_POINTS = 9  # over the threshold, from the model or a user: by default that stays under the usual reject level
DENIED_POINTS = 100
GTUBE_POINTS = 1000
LEAST_SCORE = 0.1
WARM_UP_CELLS = 1 << 21  # enough that a table's scorers load their compiled loops, which are faster for one row too
CLEARED_SCORE = 0.0  # rspamd counts any positive score that names a test

REASONS = {
    "ALLOWED_SENDER": "The sender is on the allow list, and was authenticated",
    "ATTACHMENTS": "The attachments are like those of spam",
    "DENIED_SENDER": "The sender is on the deny list",
    "GTUBE": "It holds the standard test string for spam filters",
    "HIDDEN_TEXT": "Text is hidden from the reader",
    "LINKS": "The links are like those of spam",
    "PDF": "An attached PDF is like malicious ones",
    "PHISHING": "It shows the signs of phishing",
    "ROUTE": "It came by a route like those of spam",
    "SENDER": "The sender is like those of spam",
    "STRUCTURE": "It is put together as spam is",
    "SUBJECT": "The subject is like those of spam",
    "TAUGHT_HAM": "A user reported it, or a near copy, as ham",
    "TAUGHT_SPAM": "A user reported it, or a near copy, as spam",
    "UNREADABLE": "It could not be read",
    "WORDING": "The wording is like that of spam",
}
_PROBE = b"From: a@example.org\nContent-Type: text/html\n\n<a href='http://example.org'>\xd0\xb0</a>"


class Judgement(NamedTuple):
    """A verdict in points, with the names of its reasons."""

    spam: bool
    score: float
    threshold: float
    tests: tuple[str, ...]
    remark: str = ""
    unproven_sender: bool = False  # on the allow list, but not authenticated

    @property
    def verdict(self) -> str:
        if "UNREADABLE" in self.tests:
            return "unreadable"
        return "malicious" if self.spam else "benign"

    @property
    def test_list(self) -> str:
        return ",".join(self.tests) or "none"  # rspamd takes NONE for the name of a test

    @property
    def reasons(self) -> list[str]:
        """Plain ASCII lines: nothing from a message can start a line of its own."""
        lines = [f"{test}: {REASONS.get(test, 'It is like spam in this')}" for test in self.tests]
        if self.remark:
            lines.append(ascii(self.remark)[1:-1][:400])
        return lines

    @property
    def status_header(self) -> str:
        status = f"{'Yes' if self.spam else 'No'}, score={self.score:.1f} required={self.threshold:.1f}"
        return f"X-Spam-Status: {status} tests={self.test_list} autolearn=no"

    def headers(self) -> list[str]:
        fields = ["X-Spam-Flag: YES"] if self.spam else []  # spamass-milter takes any value for spam
        fields.append(self.status_header)
        fields.append(f"X-Spam-Level: {'*' * min(int(self.score), 50)}".rstrip())
        if reasons := self.reasons:
            fields.append(f"X-Spam-Report: {'; '.join(reasons)}")
        return fields


@dataclass(frozen=True, eq=False)
class Judge:
    """Call it with a message for its `Judgement`."""

    detector: Detector
    settings: Settings
    corrections: "Corrections | None" = None

    @classmethod
    def load(
        cls, model: PathLike, config: PathLike | None, learn: PathLike | None = None, *, rows_too: bool = False
    ) -> "Judge":
        """With `rows_too`, a model that reads no mail will do."""
        detector = load_detector(model)
        if not detector.kind.reads_documents and not rows_too:
            raise StockadeError(
                f"{model} reads table rows, not mail; train one with --malicious and --benign, or serve --http alone."
            )
        if not detector.kind.reads_documents and (config or learn):
            raise StockadeError(f"--config and --learn are for mail, and {model} reads table rows; leave them out.")
        settings = Settings.read(config)
        if isinstance(detector, SiteDetector):
            detector = detector.for_site(settings.trusted_relays or None, settings.authserv_id)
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
            self._score(_PROBE)
        else:
            self.detector.scorer.scores(np.zeros((n_rows, self.detector.recipe.n_columns)))

    def __call__(self, message: bytes) -> Judgement:
        return self._judged(message, self.settings.details)[1]

    def as_scanned(self, message: bytes, explain: bool) -> tuple[Verdicts, Judgement]:
        """What a scan says. Where the settings or a report overrule it, the points stand in for the score."""
        verdicts, judgement = self._judged(message, explain)
        if judgement.verdict != next(iter(verdicts)).verdict:
            score = (judgement.score - judgement.threshold) / POINTS_PER_UNIT
            verdicts = replace(verdicts, scores=np.array([score]), problems={}, explanations=None)
        return verdicts, judgement

    def _judged(self, message: bytes, explain: bool) -> tuple[Verdicts, Judgement]:
        with reading_once():
            reading = self._read(message)
            verdicts = self.detector.judge(reading, explain, keep_rows=True)
            return verdicts, self._weigh(message, reading, verdicts)

    def _read(self, message: bytes) -> Reading:
        return self.detector.kind.read_documents([Document("-", message)])

    def _score(self, message: bytes) -> float:
        return float(self.detector.judge(self._read(message)).scores[0])

    def _weigh(self, message: bytes, reading: Reading, verdicts: Verdicts) -> Judgement:
        listing = listed(message, self.settings)
        judgement = self._overruling(message, listing, float(verdicts.scores[0])) or self._by_model(reading, verdicts)
        return judgement._replace(unproven_sender=True) if listing == "unproven" else judgement

    def _overruling(self, message: bytes, listing: Listing | None, score: float) -> Judgement | None:
        threshold = self.settings.threshold
        if GTUBE in message:
            return Judgement(True, GTUBE_POINTS, threshold, ("GTUBE",))
        if listing == "deny":
            return Judgement(True, threshold + DENIED_POINTS, threshold, ("DENIED_SENDER",))
        if listing == "allow":
            return Judgement(False, CLEARED_SCORE, threshold, ("ALLOWED_SENDER",))
        taught = self.corrections.taught(message, score, self._score) if self.corrections else None
        if taught == "spam":
            return Judgement(True, threshold + MOST_POINTS, threshold, ("TAUGHT_SPAM",))
        if taught == "ham":
            return Judgement(False, CLEARED_SCORE, threshold, ("TAUGHT_HAM",))
        return None

    def _reason_names(self, reading: Reading, verdicts: Verdicts) -> tuple[str, ...]:
        if isinstance(self.detector, SiteDetector):
            return self.detector.reason_names(reading.samples[0], verdicts.rows)
        return (self.detector.kind.name.upper(),)

    def _by_model(self, reading: Reading, verdicts: Verdicts) -> Judgement:
        threshold = self.settings.threshold
        if verdicts.problems:
            return Judgement(True, threshold + 1, threshold, ("UNREADABLE",), verdicts.problems[0])
        if not reading.has_samples:  # as mail without a PDF is, to a PDF model
            return Judgement(False, LEAST_SCORE, threshold, ())
        excess = POINTS_PER_UNIT * float(verdicts.scores[0]) + (STANDARD_THRESHOLD - threshold)
        spam = excess > 0
        tests = self._reason_names(reading, verdicts) if spam else ()
        remark = ""
        points: float
        if not self.settings.details:
            points = min(STEP * math.ceil(excess / STEP) - 1, MOST_POINTS)
        else:
            points = excess if spam else min(excess, -0.1)  # so that rounding cannot reach the threshold
            reasons = verdicts.explanations[0].reasons if verdicts.explanations else []
            remark = ", ".join(f"{reason.feature} ({reason.effect:+.2f})" for reason in reasons)
        return Judgement(spam, max(threshold + points, LEAST_SCORE), threshold, tests, remark)
