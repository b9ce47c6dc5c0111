"""What is wrong with a real mailbox as training mail: misfiled messages, and kinds of mail that it lacks."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from stockade.core.arrays import Array
from stockade.kinds.mail.examples import MailExamples
from stockade.kinds.mail.features.languages import LANGUAGE_TOKENS
from stockade.kinds.mail.training.corpus import Corpus
from stockade.kinds.mail.training.tiers import WHOLE_GROUPS, GroupedFit
from stockade.models.tiers.folds import Folds
from stockade.models.tiers.mislabelled import likely_mislabelled

MISFILED_SHARE = 0.8  # of the false positives, that benign messages which look misfiled may take up
SCARCE = 0.02
FAMILIAR_MESSAGES = 10  # benign ones in a language are enough, however few of all they are
MUCH_SPAM = 0.1
_COMMON_MAIL = {"has:html": "HTML mail, such as receipts and newsletters", "has:links>=1": "mail with links"}


def likely_misfiled(corpus: Corpus, examples: MailExamples) -> Array:
    """Mark the messages that a model which never saw them takes for typical of the other class, and list them."""

    def held_out_scores(folds: Folds) -> Array:
        dealt = replace(corpus, folds=folds)
        return dealt.held_out_scores(GroupedFit(dealt, WHOLE_GROUPS))

    misfiled = likely_mislabelled(held_out_scores, corpus.folds, corpus.malicious)
    examples.note_each(np.flatnonzero(misfiled & ~corpus.malicious), "Likely misfiled as benign, so left out")
    examples.note_each(np.flatnonzero(misfiled & corpus.malicious), "Likely misfiled as malicious, so left out")
    return misfiled


def counted_benign(corpus: Corpus, misfiled: Array, rate: float) -> Array:
    """Mark the benign messages that set the thresholds.

    Wanted advertising looks misfiled too, and without it the thresholds would be too low. So a few such messages count.
    More of them would be spam in the inbox, and would raise the thresholds until little was caught.
    """
    counted = ~corpus.malicious
    doubted = np.random.default_rng(corpus.seed).permutation(np.flatnonzero(misfiled & counted))
    counted[doubted[int(MISFILED_SHARE * rate * counted.sum()) :]] = False
    return counted


class UnfamiliarLanguages(NamedTuple):
    """The languages that next to no benign message is in."""

    tokens: list[str]
    messages: Array  # marks those that are in one of them

    @classmethod
    def of(cls, examples: MailExamples) -> Self:
        present = examples.matrix.over(LANGUAGE_TOKENS).shown
        benign = ~examples.malicious
        is_scarce = benign @ present < min(FAMILIAR_MESSAGES, SCARCE * benign.sum())
        messages = present @ is_scarce > 0
        share = messages[examples.malicious].mean()
        if share >= MUCH_SPAM:
            examples.notes.append(
                f"{share:.0%} of the malicious messages are in languages that the benign ones lack. A language is not "
                "taken for evidence, so more of such spam will pass. Add benign mail in them if you get any."
            )
        return cls(list(compress(LANGUAGE_TOKENS, is_scarce)), messages)


def coverage_notes(examples: MailExamples, role: str) -> list[str]:
    """A false-positive rate says nothing of a kind of mail that the benign messages lack, if spam has it."""
    notes = []
    present = examples.matrix.over(list(_COMMON_MAIL)).shown.toarray()
    for is_such, what in zip(present.T, _COMMON_MAIL.values(), strict=True):
        benign = is_such[~examples.malicious]
        if len(benign) and benign.mean() < SCARCE < is_such[examples.malicious].mean():
            notes.append(
                f"The false-positive rate does not hold for {what}: only {benign.sum():,.0f} of the "
                f"{len(benign):,} benign {role} messages are such. Add some, or expect to lose more of it."
            )
    return notes
