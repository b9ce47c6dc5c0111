"""A model's verdict in SpamAssassin's terms, telling an attacker as little as it can."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.kinds.detector import Detector
from stockade.modelfile.store import load_detector
from stockade.readers.documents import Document
from stockade.server.settings import STANDARD_THRESHOLD, Settings

POINTS_PER_UNIT = 4  # of the model's score
STEP, STEPS_SHOWN = 2, 5
LEAST_SCORE = 0.1  # rspamd's client reads only positive scores

REASONS = {
    "ALLOWED_SENDER": "The sender is on the allow list, and was authenticated",
    "ATTACHMENTS": "The attachments are like those of spam",
    "DENIED_SENDER": "The sender is on the deny list",
    "HIDDEN_TEXT": "Text is hidden from the reader",
    "LINKS": "The links are like those of spam",
    "PDF": "An attached PDF is like malicious ones",
    "PHISHING": "It shows the signs of phishing",
    "SENDER": "The sender is like those of spam",
    "STRUCTURE": "It is put together as spam is",
    "SUBJECT": "The subject is like those of spam",
    "UNREADABLE": "It could not be read",
    "WORDING": "The wording is like that of spam",
}


class Judgement(NamedTuple):
    spam: bool
    score: float
    threshold: float
    tests: tuple[str, ...]
    remark: str = ""

    @property
    def reasons(self) -> list[str]:
        """Plain ASCII lines: nothing from a message can start a line of its own."""
        remark = ascii(self.remark)[1:-1][:400]
        return [f"{test}: {REASONS[test]}" for test in self.tests] + [remark] * bool(remark)

    def headers(self) -> list[str]:
        status = f"{'Yes' if self.spam else 'No'}, score={self.score:.1f} required={self.threshold:.1f}"
        fields = ["X-Spam-Flag: YES"] if self.spam else []  # spamass-milter takes any value for spam
        fields += [
            f"X-Spam-Status: {status} tests={','.join(self.tests) or 'NONE'} autolearn=no",
            f"X-Spam-Level: {'*' * min(int(self.score), 50)}".rstrip(),
        ]
        return fields + [f"X-Spam-Report: {'; '.join(self.reasons)}"] * bool(self.reasons)


@dataclass(frozen=True, eq=False)
class Judge:
    detector: Detector
    settings: Settings

    @classmethod
    def load(cls, model: PathLike, config: PathLike | None) -> "Judge":
        detector = load_detector(model)
        if not detector.kind.reads_documents:
            raise StockadeError(f"{model} reads table rows, not mail; train one with --malicious and --benign.")
        return cls(detector, Settings.read(config))

    def __call__(self, message: bytes) -> Judgement:
        threshold, listing = self.settings.threshold, None
        highest = threshold + STEP * STEPS_SHOWN - 1
        if self.settings.allow or self.settings.deny:
            from stockade.server.senders import listed

            listing = listed(message, self.settings)
        if listing == "deny":
            return Judgement(True, highest, threshold, ("DENIED_SENDER",))
        reading = self.detector.kind.read_documents([Document("", message)])
        (verdict,) = self.detector.judge(reading, explain=self.settings.details)
        if verdict.score is None:
            return Judgement(True, threshold + 1, threshold, ("UNREADABLE",), verdict.reason or "")
        if listing == "allow":
            return Judgement(False, LEAST_SCORE, threshold, ("ALLOWED_SENDER",))
        if not reading.has_samples:  # no threshold can make spam of a message that the model has nothing to say about
            return Judgement(False, LEAST_SCORE, threshold, ())
        excess = POINTS_PER_UNIT * verdict.score + (STANDARD_THRESHOLD - threshold)
        tests = self.detector.kind.signs(self.detector, reading.samples) if excess > 0 else ()
        if verdict.explanation is None:
            score = min(threshold + STEP * math.ceil(excess / STEP) - 1, highest)
            return Judgement(excess > 0, max(score, LEAST_SCORE), threshold, tests)
        reasons = verdict.explanation.reasons
        remark = ", ".join(f"{reason.feature} ({reason.effect:+.2f})" for reason in reasons)
        score = threshold + (excess if excess > 0 else min(excess, -0.1))
        return Judgement(excess > 0, max(score, LEAST_SCORE), threshold, tests, remark)
