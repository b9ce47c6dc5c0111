"""The server's verdict on a stored message, with the rule, the report or the tiers behind it."""

import json

from stockade.core.text import printable
from stockade.formats.documents.finding import Document
from stockade.formats.mail.content import reading_once
from stockade.kinds.mail.delivery import SIGNS
from stockade.report.verdicts import verdict_lines, verdict_record
from stockade.server.assessment import Assessment
from stockade.server.judge import Judge, scan_verdicts
from stockade.server.judgement import Judgement
from stockade.server.settings import STANDARD_THRESHOLD


def why_line(judge: Judge, document: Document, user: str, explain: bool, as_json: bool) -> str:
    """A scan's line, with the tests and the account after the score."""
    with reading_once():
        assessment = judge.assess(document, user, explain)
        judgement = judge.weigh(assessment, user)
        why = "; ".join(_causes(assessment, judgement))
    verdicts = scan_verdicts(assessment, judgement)
    if as_json:
        facts = {
            "points": judgement.score,
            "threshold": judgement.threshold,
            "tests": judgement.tests,
            "warnings": judgement.warnings,
            "tiers": assessment.tier_scores(),
            "why": why,
        }
        return json.dumps(verdict_record(next(iter(verdicts))) | facts)
    source, verdict, score, *explanation = verdict_lines(verdicts, as_json=False).decode().rstrip("\n").split("\t")
    return "\t".join([source, verdict, score, judgement.test_list, printable(why), *explanation])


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
