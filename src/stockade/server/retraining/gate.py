"""Comparing a new model with the live one."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stockade.formats.documents.finding import Document
from stockade.formats.mail.content import reading_once
from stockade.server.judge import Judge
from stockade.server.retraining.stored import CATEGORIES, OTHER, stored_facts

SPAM = "spam"
# Besides chance, the new model may get this share of a category more wrong.
SLACK_FOR_HAM = 0.005
SLACK_FOR_SPAM = 0.02


class Mistakes(NamedTuple):
    """How many messages of one category each model gets wrong."""

    mail: str  # "latest" or "trusted"
    category: str  # spam, or one of ham's
    n_messages: int
    live: int
    new: int

    def objection(self, fewest: int | None = None) -> str | None:
        """Why the new model must not go live, if these figures say so. `fewest` is the best of any live model."""
        reference = self.live if fewest is None else min(self.live, fewest)
        slack = SLACK_FOR_SPAM if self.category == SPAM else SLACK_FOR_HAM
        if self.new <= reference + 1 + math.sqrt(reference) + slack * self.n_messages:
            return None
        verb = "misses" if self.category == SPAM else "flags"
        rival = "the live one" if reference == self.live else "an earlier one"
        return (
            f"Of {self.n_messages:,} {self.mail} {self.category}, "
            f"the new model {verb} {self.new:,}, and {rival} {reference:,}."
        )


def compare(name: str, mail: Iterable[tuple[Document, bool]], live: Judge, new: Judge) -> list[Mistakes]:
    """Judge each message by both models. `mail` pairs each with whether it is spam."""
    n_messages = Counter[str]()
    by_live = Counter[str]()
    by_new = Counter[str]()
    for document, is_spam in mail:
        if document.problem:
            continue
        facts = None if is_spam else stored_facts(document)
        category = SPAM if is_spam else facts.category if facts else OTHER
        n_messages[category] += 1
        with reading_once():
            by_live[category] += live.weigh(live.assess(document), "").spam != is_spam
            by_new[category] += new.weigh(new.assess(document), "").spam != is_spam
    present = [category for category in (SPAM, *CATEGORIES) if n_messages[category]]
    return [Mistakes(name, category, n_messages[category], by_live[category], by_new[category]) for category in present]


def objections(latest: list[Mistakes], trusted: list[Mistakes], fewest_flagged: Mapping[str, int]) -> list[str]:
    """Trusted ham is held to the best figure so far, so that small losses cannot add up night after night."""
    found = [mistakes.objection() for mistakes in latest]
    found += [mistakes.objection(fewest_flagged.get(mistakes.category)) for mistakes in trusted]
    return list(filter(None, found))
