"""Which reports apply to a message, and for whom. docs/reference/reports.md gives the same rules in prose."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stockade.formats.mail.content import read_content
from stockade.formats.mail.links import domain_of
from stockade.server.assessment import Assessment
from stockade.server.reports.copies import Sketch, sketch_of
from stockade.server.reports.corrections import Corrections
from stockade.server.reports.index import Report, ReportIndex
from stockade.server.reports.users import distinct_users, same_user, user_name

DAY = 24 * 3600
NEAR_SECONDS = {"spam": 30 * DAY, "ham": 90 * DAY}  # for which a report covers near copies
TRUST_SECONDS = 90 * DAY
AGREEING_USERS = 3
NEAR = 0.65  # the likeness of a near copy
SUSPECT_SCORE = -0.25  # above this, the model suspects a message that it does not flag
MAX_NEW_PHRASES = 60  # in a near copy of ham: about thirty words
MAX_SCORE_RISE = 0.5  # likewise


class Ruling(NamedTuple):
    """What the reports say of a message."""

    test: str | None = None  # TAUGHT_SPAM, TAUGHT_HAM or RESCUED_SENDER; None leaves it to the model
    account: str = ""  # for the admin only, since it names users


class _Match(NamedTuple):
    """A report of the message itself, or of one like it."""

    report: Report
    is_exact: bool
    likeness: float


def ruling_on(assessment: Assessment, user: str, corrections: Corrections) -> Ruling:
    """Apply the reports to one user's message."""
    index = corrections.index()
    if index is None:
        return Ruling()
    return _Hearing(sketch_of(assessment.message), assessment, corrections, index, time.time()).ruling(user_name(user))


@dataclass(frozen=True, eq=False)
class _Hearing:
    """One message, and the reports that may bear on it."""

    sketch: Sketch
    assessment: Assessment
    corrections: Corrections
    index: ReportIndex
    now: float

    def ruling(self, user: str) -> Ruling:
        """The user's word on this very message decides, or else on its sender or a near copy, or else the site's."""
        users_own = [match for match in self._matches if same_user(match.report.user, user)]
        best = next(filter(self._covers, users_own), None)
        if best and best.is_exact:
            return _by_one(best)
        if rescue := self._rescue_of_sender(user):
            return Ruling("RESCUED_SENDER", f"{_who_and_when(rescue)} rescued mail from this sender ({rescue.name})")
        if best and not self._rescue_against(best, users_own, since=best.report.time):
            return _by_one(best)
        return self._site_ruling()

    @cached_property
    def _matches(self) -> list[_Match]:
        """Exact ones first, and then the latest first."""
        common = self.assessment.common_phrases
        matches = []
        for report in self.index.candidates(self.sketch, common):
            if report.sketch.identity == self.sketch.identity:
                matches.append(_Match(report, True, 1.0))
            elif self.now - report.time <= NEAR_SECONDS[report.label]:
                matches.append(_Match(report, False, self.sketch.likeness(report.sketch, common)))
        matches.sort(key=lambda match: (match.is_exact, match.report.time), reverse=True)
        return [match for match in matches if match.likeness >= NEAR]

    def _site_ruling(self) -> Ruling:
        admins = [match for match in self._matches if match.report.user is None]
        best = next(filter(self._covers, admins), None)
        if best:
            rescue = self._rescue_against(best, self._matches, since=best.report.time)
            return _suspended(rescue, "the admin's report") if rescue else _by_one(best)
        ham, rescuers = self._agreement("ham")
        if len(rescuers) >= AGREEING_USERS:
            return Ruling("TAUGHT_HAM", _by_several(ham, rescuers))
        spam, reporters = self._agreement("spam")
        if len(reporters) >= AGREEING_USERS:
            rescue = self._rescue_against(spam[0], self._matches, since=0)
            return (
                _suspended(rescue, "users' reports") if rescue else Ruling("TAUGHT_SPAM", _by_several(spam, reporters))
            )
        if spam or ham:
            account = _by_several(spam, reporters) if spam else _by_several(ham, rescuers)
            return Ruling(None, f"{account}, but it takes {AGREEING_USERS} users to decide for others")
        return Ruling()

    def _agreement(self, label: str) -> tuple[list[_Match], list[str]]:
        """Users' reports with this label that cover the message, and who made them. It stops once they are enough."""
        covering: list[_Match] = []
        users: list[str] = []
        for match in self._matches:
            if match.report.label == label and match.report.user is not None and self._covers(match):
                covering.append(match)
                users = distinct_users([*users, match.report.user])
                if len(users) >= AGREEING_USERS:
                    break
        return covering, users

    def _covers(self, match: _Match) -> bool:
        if match.is_exact:
            return True
        return self._is_same_spam(match.report) if match.report.label == "spam" else self._is_same_ham(match.report)

    def _is_same_spam(self, report: Report) -> bool:
        """Whether a near copy of spam is spam. Likeness is not enough: phishing is a near copy of genuine mail."""
        if self.assessment.standing.is_known:
            return False
        if self.assessment.score > SUSPECT_SCORE and not self._links_to_its_sender():
            return True
        if self.sketch.parent not in (0, report.sketch.parent):  # a reply that quotes the spam
            return False
        if self.sketch.linked_domains and self.sketch.linked_domains == report.sketch.linked_domains:
            return True
        if not self.sketch.sender or self.sketch.sender != report.sketch.sender:
            return False
        return self.assessment.standing.address is None or self._has_same_proof(report)  # a forger is another sender

    def _links_to_its_sender(self) -> bool:
        """The genuine mail that phishing copies does so, and the model often finds such notices a little suspect."""
        content = read_content(self.assessment.message)
        return domain_of(content.sender) in {domain_of(link.host) for link in content.links}

    def _is_same_ham(self, report: Report) -> bool:
        """Whether a near copy of ham may pass. Otherwise any spam could, padded with a message known to be rescued."""
        if self.sketch.sender != report.sketch.sender or not set(self.sketch.payload) <= set(report.sketch.payload):
            return False
        if self.sketch.n_new_phrases(report.sketch) > MAX_NEW_PHRASES:
            return False
        message = self.corrections.message_of(report)
        return (
            message is not None and self.assessment.score <= self.assessment.of_another(message).score + MAX_SCORE_RISE
        )

    def _rescue_against(self, match: _Match, others: Iterable[_Match], since: float) -> Report | None:
        """A rescue that suspends a report of spam. That of the genuine mail does not suspend one of its forgery."""
        if match.report.label != "spam":
            return None
        for other in others:
            rescued = other.report.sketch
            same_links = rescued.linked_domains == self.sketch.linked_domains
            same_sender = rescued.sender == self.sketch.sender and not match.is_exact
            if other.report.label == "ham" and other.report.time >= since and (same_links or same_sender):
                return other.report
        return None

    def _rescue_of_sender(self, user: str) -> Report | None:
        """The user's latest word on mail that was proven to come from this address, if that word is a rescue."""
        if not self.sketch.sender:
            return None
        reports = self.index.of_sender(self.sketch, since=self.now - TRUST_SECONDS)
        users_own = [report for report in reports if same_user(report.user, user)]
        if not any(report.label == "ham" for report in users_own) or self.assessment.standing.address is None:
            return None
        latest = next(filter(self._has_same_proof, users_own), None)
        return latest if latest and latest.label == "ham" else None

    def _has_same_proof(self, report: Report) -> bool:
        message = self.corrections.message_of(report)
        return message is not None and self.assessment.proof_of_another(message) == self.assessment.standing.address


def _by_one(match: _Match) -> Ruling:
    report = match.report
    what = "this message" if match.is_exact else f"a message {match.likeness:.0%} like it"
    account = f"{_who_and_when(report)} reported {what} as {report.label} ({report.name})"
    return Ruling(f"TAUGHT_{report.label.upper()}", account)


def _by_several(matches: list[_Match], users: list[str]) -> str:
    return f"{', '.join(map(_shown, users))} reported it or a near copy as {matches[0].report.label}"


def _suspended(rescue: Report, what: str) -> Ruling:
    return Ruling(None, f"{_who_and_when(rescue)} rescued it or a near copy ({rescue.name}), which suspends {what}")


def _who_and_when(report: Report) -> str:
    return f"on {time.strftime('%Y-%m-%d', time.localtime(report.time))} {_shown(report.user)}"


def _shown(user: str | None) -> str:
    return "the admin" if user is None else user or "an unnamed user"
