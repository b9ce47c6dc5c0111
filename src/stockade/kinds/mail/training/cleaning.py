"""What is wrong with a real mailbox as training mail: misfiled messages, and kinds of mail that it lacks."""

import numpy as np

from stockade.core.arrays import Array
from stockade.kinds.mail.examples import MailExamples
from stockade.kinds.mail.training.folds import LEFT_OUT, MailFolds
from stockade.kinds.mail.training.tiers import WHOLE_GROUPS, GroupedTier

ROUNDS = 4
LEAST_MESSAGES = 30  # of each class, for scores to say anything about one message
# A message is likely misfiled if it scores as all but this share of the other class do.
SPAM_QUANTILE = 0.2
HAM_QUANTILE = 0.2
MOST_MISFILED = {False: 0.02, True: 0.05}  # of the benign and the malicious class

SCARCE = 0.02
_COMMON_MAIL = {"has:html": "HTML mail, such as receipts and newsletters", "has:links>=1": "mail with links"}


def likely_misfiled(folds: MailFolds) -> Array:
    """Mark the messages that a model which never saw them takes for typical of the other class.

    Misfiled messages hide each other, so the search is repeated without those that it has found.
    """
    malicious = folds.malicious
    rows = np.flatnonzero(folds.fold != LEFT_OUT)
    found = np.zeros(len(malicious), bool)
    if np.bincount(malicious[rows], minlength=2).min() < LEAST_MESSAGES:
        return found
    for _ in range(ROUNDS):
        rest = folds.without(found)
        scores = rest.held_out_scores(GroupedTier(rest, WHOLE_GROUPS), rows, folds.fold)
        spam = scores[malicious[rows] & ~found[rows]]
        ham = scores[~malicious[rows] & ~found[rows]]
        like_spam = np.quantile(spam, SPAM_QUANTILE)
        like_ham = np.quantile(ham, 1 - HAM_QUANTILE)
        if like_spam <= like_ham:
            break  # the classes overlap too much to tell
        before = found
        found = np.zeros(len(malicious), bool)
        for side, excess in ((False, scores - like_spam), (True, like_ham - scores)):
            members = np.flatnonzero(malicious[rows] == side)
            worst = members[np.argsort(-excess[members], kind="stable")[: int(MOST_MISFILED[side] * len(members))]]
            found[rows[worst[excess[worst] > 0]]] = True
        if (found & ~before).sum() <= len(rows) // 5000:
            break
    return found


def note_misfiled(examples: MailExamples, misfiled: Array) -> None:
    examples.note_each(np.flatnonzero(misfiled & ~examples.malicious), "Likely misfiled as benign, so left out")
    examples.note_each(np.flatnonzero(misfiled & examples.malicious), "Likely misfiled as malicious, so left out")


def coverage_notes(examples: MailExamples, role: str) -> list[str]:
    """A false-positive rate says nothing of a kind of mail that the benign messages lack, if spam has it."""
    notes = []
    present = examples.matrix.over(list(_COMMON_MAIL)).shown.toarray()
    for own, what in zip(present.T, _COMMON_MAIL.values(), strict=True):
        benign = own[~examples.malicious]
        if len(benign) and benign.mean() < SCARCE < own[examples.malicious].mean():
            notes.append(
                f"The false-positive rate does not hold for {what}: only {benign.sum():,.0f} of the "
                f"{len(benign):,} benign {role} messages are such. Add some, or expect to lose more of it."
            )
    return notes
