"""Auditing a mail model on real messages. One edit adds one word or header, or rewords one word throughout.

A plan is worked out on tokens, made in the message itself, and counts only if the parsed and rescanned result passes.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.columns import Columns
from stockade.core.errors import Unreadable
from stockade.core.limits import Limits
from stockade.core.threat import ThreatModel
from stockade.kinds.mail.detector import MailDetector
from stockade.kinds.mail.editor import ADDABLE_KINDS, REWORDABLE_KINDS, edited_message
from stockade.kinds.mail.tokens import Tokens, mail_tokens
from stockade.readers.words import kind_of
from stockade.scorers.capped import padded_score

MAX_CAPPED_ADDS = 400  # by then both the credit and the dilution are used up
MAX_STEPS = 300  # for banks and kernels
ATTEMPTS = 4


def token_columns(vocabulary: tuple[str, ...]) -> Columns:
    count = len(vocabulary)
    return Columns(vocabulary, np.zeros(count), np.ones(count), np.ones(count, bool), ((),) * count)


def token_limits(vocabulary: tuple[str, ...], threat: ThreatModel) -> Limits:
    """The threat model, narrowed to what can be edited in a message: not its sender, attachments or structure."""
    limits, kinds = threat.resolve(token_columns(vocabulary)), list(map(kind_of, vocabulary))
    rises = limits.rises & np.isin(kinds, ADDABLE_KINDS) & (limits.upper >= 1)
    return limits._replace(rises=rises, falls=limits.falls & np.isin(kinds, REWORDABLE_KINDS) & (limits.lower <= 0))


class Plan(NamedTuple):
    added: list[str]
    removed: list[str]


class Outcome(NamedTuple):
    cost: float
    lower: float
    plan: Plan


@dataclass(frozen=True, eq=False)
class MailAttack:
    detector: MailDetector
    limits: Limits
    tries: int = 1

    def cost(self, tokens: list[str]) -> Array:
        return self.limits.cost[[self.detector.position[token] for token in tokens]]

    def _ranked(self, tokens: list[str], allowed: Array, sign: int) -> list[str]:
        """Those that may be edited, most helpful for their cost first. Among equals, plain words lead."""
        weight, position, cost = self.detector.weight, self.detector.position, self.limits.cost
        # Under a cap even a weightless word helps, by lengthening the message.
        useful = [
            t
            for t in tokens
            if allowed[position[t]]
            and (sign * weight.get(t, 0) > 0 or (sign < 0 and t not in weight and self.detector.cap))
        ]
        return sorted(
            useful,
            key=lambda token: (
                -sign * weight.get(token, 0) / cost[position[token]],
                not token.isalpha(),
                len(token) < 4,
            ),
        )

    @cached_property
    def _paddings(self) -> list[str]:
        return self._ranked(list(self.detector.vocabulary), self.limits.rises, -1)

    @cached_property
    def _provable(self) -> bool:
        """With one linear model and equal costs, the plan is the best possible."""
        return self.detector.additive and not np.ptp(
            self.limits.cost[self.limits.rises | self.limits.falls].tolist() or [0]
        )

    @cached_property
    def _incidental_credit(self) -> dict[str, float]:
        """Signs of structure come with other edits, so a proof must suppose that their credit is free."""
        return {
            token: -weight for token, weight in self.detector.weight.items() if weight < 0 and kind_of(token) == "has"
        }

    def evades(self, tokens: Tokens) -> bool:
        if self.detector.additive:
            return self.detector.score_tokens(tokens) <= 0
        return bool(self.detector.scorer.evaded(self.detector.vector(tokens), self.tries)[0])

    def lower_bound(self, tokens: Tokens) -> float:
        """The cost proven necessary for a detected message."""
        least = float(self.limits.cost.min())
        if not self._provable:
            return least
        free = sum(credit for token, credit in self._incidental_credit.items() if token not in tokens.shown)
        return max(least, self._price(self._plan(tokens, set(), -free)))

    def attack(self, message: bytes) -> Outcome:
        try:
            tokens = mail_tokens(message)
        except Unreadable:  # flagged as it is, but nothing is proven about a readable version
            return Outcome(np.inf, self.limits.cost.min(), Plan([], []))
        if self.evades(tokens):
            return Outcome(0, 0, Plan([], []))
        lower, barred, excess = self.lower_bound(tokens), set[str](), 0.0
        for attempt in range(ATTEMPTS):
            # Links and headers can bring signs with them that count against the message.
            if (plan := self._plan(tokens, barred, excess, words_only=attempt > 0)) is None:
                break
            try:
                result = mail_tokens(edited_message(message, *plan))
            except Unreadable:
                break
            if self.evades(result):
                return Outcome(self._price(plan), min(lower, self._price(plan)), plan)
            stuck = (set(plan.added) - result.shown) | (set(plan.removed) & (result.shown | result.hidden))
            barred |= stuck
            excess += 0 if stuck or not attempt else max(self.detector.score_tokens(result), 0.01)
        return Outcome(np.inf, lower, Plan([], []))

    def _price(self, plan: Plan | None) -> float:
        return np.inf if plan is None else float(self.cost(plan.added + plan.removed).sum())

    def _plan(self, tokens: Tokens, barred: set[str], excess: float, words_only: bool = False) -> Plan | None:
        """The cheapest way to bring the score plus `excess` to zero."""
        detector = self.detector
        fresh = (
            t for t in self._paddings if t not in tokens.shown and t not in barred and not (words_only and ":" in t)
        )
        adds = list(islice(fresh, MAX_CAPPED_ADDS if detector.cap else None))
        removals = self._ranked([t for t in detector.counted(tokens) if t not in barred], self.limits.falls, 1)
        if not detector.additive:
            return self._stepwise(tokens, adds, removals)
        gained, lost = (
            np.r_[0, np.abs([*map(detector.weight.get, edits, repeat(0.0))]).cumsum()] for edits in (adds, removals)
        )
        evidence, credit = detector.sums(tokens)
        if not detector.cap:  # there is no need to look past the additions that suffice alone
            gained = gained[: np.searchsorted(gained, detector.scorer.bias[0] + excess + evidence - credit) + 2]
        lengths = tokens.length + np.arange(len(gained))
        scores = padded_score(
            detector.scorer.bias[0] + excess, evidence - lost[:, None], credit + gained, lengths, detector.cap
        )
        prices = np.cumsum([0, *self.cost(removals)])[:, None] + np.cumsum([0, *self.cost(adds[: len(gained) - 1])])
        n_removed, n_added = np.unravel_index(np.where(scores <= 0, prices, np.inf).argmin(), scores.shape)
        return Plan(adds[:n_added], removals[:n_removed]) if scores[n_removed, n_added] <= 0 else None

    def _stepwise(self, tokens: Tokens, adds: list[str], removals: list[str]) -> Plan | None:
        """Algorithm 3: edit in order of slope until the model is fooled."""
        detector = self.detector
        edits = sorted(adds + removals, key=lambda token: -abs(detector.weight[token]) / self.cost([token])[0])[
            :MAX_STEPS
        ]
        row, columns = detector.vector(tokens), [detector.position[token] for token in edits]
        for start in range(0, len(edits), 16):
            counts = np.arange(start, min(start + 16, len(edits))) + 1
            rows = np.repeat(row, len(counts), axis=0)
            rows[:, columns] = np.abs(rows[:, columns] - (np.arange(len(edits)) < counts[:, None]))
            if (passing := detector.scorer.evaded(rows, self.tries)).any():
                made = edits[: counts[passing.argmax()]]
                return Plan([t for t in made if detector.weight[t] < 0], [t for t in made if detector.weight[t] > 0])
        return None
