"""Choosing the mail whose class can be believed.

Most mail lies where the filter put it. Learning all of that would teach the next model the mistakes of this one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from stockade.formats.documents.finding import Document, documents_in
from stockade.server.retraining.mailboxes import Filed
from stockade.server.retraining.stored import NOTICES, OTHER, Stored, stored_facts

NARROW_SCORE = 0.5  # up to here, the live model only just flags a message
SURE_SCORE = 1.0  # beyond this, on either side of zero, it is sure
GLARING_SCORE = 2.0  # above this, what looks like a notice or a post is taken for spam in disguise
FEW_OVERRULINGS = 5  # of sure verdicts, which any user may make


class Exhibit(NamedTuple):
    """One message, with all that is known of it."""

    filed: Filed
    facts: Stored
    score: float  # the live model's; 0 where no rule needs it

    @property
    def is_correction(self) -> bool:
        """Whether somebody overruled the verdict that it was delivered with."""
        return self.filed.is_report or self.facts.was_flagged == (not self.filed.is_spam)

    @property
    def contradiction(self) -> float:
        """How far the live model puts it on the other side of zero."""
        return -self.score if self.filed.is_spam else self.score


@dataclass
class SiftedMail:
    """The mail that is believed, and how much was left out for each cause."""

    believed: list[Exhibit] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)


def sift(
    mail: Iterable[Filed], score_of: Callable[[Document], float], trusted: Set[int], max_corrections: int
) -> SiftedMail:
    """`trusted` holds the identities of the trusted set, which must not be trained on."""
    sifted = SiftedMail()
    exhibits = []
    for filed in mail:
        exhibit = _exhibit(filed, score_of)
        if exhibit is None:
            sifted.left_out["unreadable, or moved meanwhile"] += 1
        elif exhibit.facts.identity in trusted:
            sifted.left_out["in the trusted set"] += 1
        else:
            exhibits.append(exhibit)
    undisputed = [exhibit for exhibit in exhibits if not exhibit.is_correction]
    habits = _Habits.of(undisputed)
    for owner, corrections in _corrections_by_owner(exhibits).items():
        kept = corrections if owner is None else _most_credible(corrections, max_corrections, habits)
        sifted.believed += kept
        cause = f"corrections by {owner or 'an unnamed user'}, too many or too unlikely"
        sifted.left_out[cause] += len(corrections) - len(kept)
    corrected = {exhibit.facts.identity for exhibit in sifted.believed}
    for exhibit in undisputed:
        if doubt := habits.doubt_about(exhibit):
            sifted.left_out[doubt] += 1
        elif exhibit.facts.identity not in corrected:
            sifted.believed.append(exhibit)
    return sifted


def _exhibit(filed: Filed, score_of: Callable[[Document], float]) -> Exhibit | None:
    document = next(documents_in(filed.path), None)
    facts = stored_facts(document) if document else None
    if not document or not facts:
        return None
    exhibit = Exhibit(filed, facts, 0.0)
    needs_score = exhibit.is_correction or (filed.is_spam and (not filed.is_read or facts.category == NOTICES))
    return exhibit._replace(score=score_of(document)) if needs_score else exhibit


def _corrections_by_owner(exhibits: list[Exhibit]) -> dict[str | None, list[Exhibit]]:
    """A move between folders is usually a report as well, and then counts only as that."""
    reported = {(exhibit.facts.identity, exhibit.filed.is_spam) for exhibit in exhibits if exhibit.filed.is_report}
    by_owner = defaultdict(list)
    for exhibit in exhibits:
        filed = exhibit.filed
        if filed.is_report or (exhibit.is_correction and (exhibit.facts.identity, filed.is_spam) not in reported):
            by_owner[filed.owner].append(exhibit)
    return by_owner


def _most_credible(corrections: list[Exhibit], most: int, habits: "_Habits") -> list[Exhibit]:
    """One user's corrections, up to the cap.

    Real mistakes mostly lie near the threshold, and wrong reports do not. So of a user who mostly overrules sure
    verdicts, only the rescues that look right, to the live model too, are believed.
    """
    likely_rescues = []
    others = []
    for exhibit in corrections:
        if not exhibit.filed.is_spam and habits.looks_wanted(exhibit.facts):
            likely_rescues.append(exhibit)
        else:
            others.append(exhibit)
    n_overrulings = sum(exhibit.contradiction > SURE_SCORE for exhibit in others)
    credible = corrections
    if n_overrulings > max(FEW_OVERRULINGS, len(others) / 2):
        credible = [exhibit for exhibit in likely_rescues if exhibit.contradiction <= GLARING_SCORE]
    return sorted(credible, key=lambda exhibit: exhibit.filed.time, reverse=True)[:most]


class _Habits(NamedTuple):
    """What the users' reading shows."""

    read_senders: set[str]  # whose mail somebody has read and kept
    readers: set[str | None]  # the users who have read most of what they keep

    @classmethod
    def of(cls, exhibits: list[Exhibit]) -> "_Habits":
        ham = [exhibit for exhibit in exhibits if not exhibit.filed.is_spam]
        n_kept = Counter(exhibit.filed.owner for exhibit in ham)
        read = [exhibit for exhibit in ham if exhibit.filed.is_read]
        n_read = Counter(exhibit.filed.owner for exhibit in read)
        readers = {owner for owner in n_kept if 2 * n_read[owner] > n_kept[owner]}
        return cls({exhibit.facts.sender for exhibit in read} - {""}, readers)

    def looks_wanted(self, facts: Stored) -> bool:
        return facts.category != OTHER or facts.sender in self.read_senders

    def doubt_about(self, exhibit: Exhibit) -> str | None:
        """Why a message that lies where the filter put it may be one of its mistakes.

        No ham is doubted for its score: without the highest scores, each threshold would be lower than the last.
        """
        filed = exhibit.filed
        if not filed.is_spam:
            is_ignored = not filed.is_read and filed.owner in self.readers and not self.looks_wanted(exhibit.facts)
            return "unread, and from a sender whom nobody reads" if is_ignored else None
        facts = exhibit.facts
        if facts.sender in self.read_senders:
            return "in Junk, but from a sender whom somebody reads"
        is_phishing = facts.category == NOTICES and exhibit.score > GLARING_SCORE
        if facts.category != OTHER and not is_phishing:
            return f"in Junk, but among the {facts.category}"
        if not filed.is_read and exhibit.score <= NARROW_SCORE:
            return "unread in Junk, and only just flagged"
        return None
