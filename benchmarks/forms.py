"""Whether the way in which a spam is encoded lets it through: each form that the tests know, beside plain text."""

import sys
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from corpora import spamassassin
from harness import heading, options, row

import stockade
from stockade.formats.mail.mime.message import parse_mail

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from mail_forms import FORMS, PLAIN, part, sent

MODELS = ("tiered", "capped")
N_SPAMS = 100
MOST_NAMED = 12
CONTROLS = {"plain text": lambda text: part(text, PLAIN), "the text left out": lambda text: part("", PLAIN)}


class Spam(NamedTuple):
    text: str
    subject: str
    sender: str


def spam_in(message):
    """What a message of one ASCII text without markup says, which every form can carry. None for any other."""
    mail = parse_mail(message)
    if [own.media_type for own in mail.parts] != ["text/plain"]:
        return None
    spam = Spam(mail.parts[0].text(), *(" ".join(mail.header(name).split()) for name in ("subject", "from")))
    return spam if "".join(spam).isascii() and "<" not in spam.text else None


def flagged(detector, spams, form):
    """Sent again in this form, under the other header fields of an ordinary mail program."""
    return detector.decision_function([sent(form(spam.text), spam.subject, spam.sender) for spam in spams]) > 0


def passed_by_form(model, training_spam, training_ham, test_spam):
    """Of spams that are caught as plain text."""
    detector = stockade.train(malicious=training_spam, benign=training_ham, model=model)
    spams = list({spam.text: spam for spam in filter(None, map(spam_in, test_spam))}.values())
    spams = list(compress(spams, flagged(detector, spams, CONTROLS["plain text"])))[:N_SPAMS]
    print(f"{model}: {len(spams)} spams")
    return {name: int(np.sum(~flagged(detector, spams, form))) for name, form in (CONTROLS | FORMS).items()}


def main():
    arguments = options(__doc__, seed=0)
    random = np.random.default_rng(arguments.seed)
    spam = spamassassin(arguments.data, "spam")
    ham = spamassassin(arguments.data, "easy", "hard")
    random.shuffle(spam)
    random.shuffle(ham)
    passed = [passed_by_form(model, spam[::2], ham[::2], spam[1::2]) for model in MODELS]
    heading("Spams that pass in each form", "Form", *(model.capitalize() for model in MODELS))
    for name in CONTROLS:
        row(f"Control: {name}", *(counts[name] for counts in passed))
    by_result = {}
    for name in FORMS:
        by_result.setdefault(tuple(counts[name] for counts in passed), []).append(name)
    for result, names in sorted(by_result.items(), reverse=True):
        row("; ".join(names) if len(names) <= MOST_NAMED else f"{len(names)} other forms", *result)


if __name__ == "__main__":
    main()
