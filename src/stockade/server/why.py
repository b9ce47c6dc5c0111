"""The server's verdict on a stored message, with the rule, the report or the tiers behind it."""

import json
from typing import NamedTuple, Self

from stockade.core.text import printable
from stockade.detector.verdicts import Verdict, Verdicts
from stockade.formats.documents.finding import Document
from stockade.formats.mail.content import reading_once
from stockade.kinds.mail.delivery import SIGNS
from stockade.report.verdicts import verdict_lines, verdict_record
from stockade.server.assessment import Assessment
from stockade.server.judge import Judge, scan_verdicts
from stockade.server.judgement import Judgement
from stockade.server.settings import STANDARD_THRESHOLD


class ServerFinding(NamedTuple):
    """The server's verdict on one message, and what is behind it."""

    verdicts: Verdicts  # as a scan would give it
    judgement: Judgement
    tier_scores: dict[str, float]
    why: str

    @classmethod
    def of(cls, judge: Judge, document: Document, user: str, explain: bool) -> Self:
        with reading_once():
            assessment = judge.assess(document, user, explain)
            judgement = judge.weigh(assessment, user)
            why = "; ".join(_causes(assessment, judgement))
        return cls(scan_verdicts(assessment, judgement), judgement, assessment.tier_scores(), why)

    @property
    def verdict(self) -> Verdict:
        return next(iter(self.verdicts))

    def json_line(self) -> str:
        facts = {
            "points": self.judgement.score,
            "threshold": self.judgement.threshold,
            "tests": self.judgement.tests,
            "warnings": self.judgement.warnings,
            "tiers": self.tier_scores,
            "why": self.why,
        }
        return json.dumps(verdict_record(self.verdict) | facts)

    def text_line(self) -> str:
        """A scan's line, with the tests and the why after the score."""
        cells = verdict_lines(self.verdicts, as_json=False).decode().rstrip("\n").split("\t")
        return "\t".join([*cells[:3], self.judgement.test_list, printable(self.why), *cells[3:]])


def _causes(assessment: Assessment, judgement: Judgement) -> list[str]:
    """Whatever decided comes first, and the model's own opinion last."""
    sender = ", ".join(map(str, assessment.standing.authors))
    causes = [judgement.account] if judgement.account else []
    if "GTUBE" in judgement.tests:
        causes.append("it holds the standard test string")
    elif "DENIED_SENDER" in judgement.tests:
        causes.append(f"{sender} is on the deny list")
    elif "ALLOWED_SENDER" in judgement.tests:
        causes.append(f"{sender} is on the allow list, and was authenticated")
    elif judgement.unproven_sender:
        causes.append(f"{sender} is on the allow list, but was not authenticated")
    if assessment.verdicts.problems:
        return [*causes, f"it could not be read: {assessment.verdicts.problems[0]}"]
    tiers = ", ".join(f"{name} {score:+.2f}" for name, score in assessment.tier_scores().items())
    causes.append(f"the model scores it {assessment.score:+.2f}" + (f" (tiers: {tiers})" if tiers else ""))
    if judgement.threshold != STANDARD_THRESHOLD:
        causes.append(f"the threshold is set to {judgement.threshold:g} points")
    return causes + [f"sign {name}: {SIGNS[name].reason}" for name in assessment.standing.warnings]
