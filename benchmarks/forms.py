"""Whether the way in which a spam is encoded or attached lets it through, and what attached documents cost ham."""

import sys
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from corpora import archive_files, spamassassin
from harness import heading, options, row

import stockade
from stockade.formats.mail.mime.message import parse_mail

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from mail_forms import CARRIERS, FORMS, PLAIN, WORD, docx, file_part, mixed, part, sent, under_cover

MODELS = ("tiered", "capped")
COLUMNS = [model.capitalize() for model in MODELS]
N_SPAMS = 100
N_HAMS = 500
MOST_NAMED = 12
MOST_ABOVE_TEXT_FILE = 5  # the target, in spams of 100
CONTROLS = {"plain text": lambda text: part(text, PLAIN), "the text left out": lambda text: part("", PLAIN)}


class Letter(NamedTuple):
    text: str
    subject: str
    sender: str


def letter_in(message):
    """What a message of one ASCII text without markup says, which every form can carry. None for any other."""
    mail = parse_mail(message)
    if [leaf.media_type for leaf in mail.parts] != ["text/plain"]:
        return None
    letter = Letter(mail.parts[0].text(), *(" ".join(mail.header(name).split()) for name in ("subject", "from")))
    return letter if "".join(letter).isascii() and "<" not in letter.text else None


def flagged(detector, letters, form):
    """For each letter, whether it is flagged in this form, under the other header fields of an ordinary program."""
    messages = [sent(form(letter.text), letter.subject, letter.sender) for letter in letters]
    return detector.decision_function(messages) > 0


def judged_rightly(detector, messages, are_spam):
    """The different letters among the messages that get the right verdict as plain text."""
    letters = list({letter.text: letter for letter in filter(None, map(letter_in, messages))}.values())
    return list(compress(letters, flagged(detector, letters, CONTROLS["plain text"]) == are_spam))


def n_passing(detector, spams, forms):
    return {name: int(np.sum(~flagged(detector, spams, form))) for name, form in forms.items()}


def with_document(texts, n_texts, random):
    """A form that attaches a Word file of so many of the texts."""

    def form(text):
        document = docx("\n".join(texts[index] for index in random.choice(len(texts), n_texts)))
        return mixed("boundary=cut", part(text, PLAIN), file_part("report.docx", document, WORD))

    return form


def print_forms(detectors, spams):
    passed = [n_passing(*pair, CONTROLS | FORMS) for pair in zip(detectors, spams, strict=True)]
    heading("Spams that pass in each form", "Form", *COLUMNS)
    for name in CONTROLS:
        row(f"Control: {name}", *(counts[name] for counts in passed))
    by_result = {}
    for name in FORMS:
        by_result.setdefault(tuple(counts[name] for counts in passed), []).append(name)
    for result, names in sorted(by_result.items(), reverse=True):
        row("; ".join(names) if len(names) <= MOST_NAMED else f"{len(names)} other forms", *result)


def print_carriers(detectors, spams):
    carriers = {"an empty file (control)": lambda text: under_cover("note.docx", docx(""), WORD)} | CARRIERS
    passed = [n_passing(*pair, carriers) for pair in zip(detectors, spams, strict=True)]
    heading("Spams that pass in each carrier", "Attached as", *COLUMNS)
    for name in carriers:
        row(name, *(counts[name] for counts in passed))
    excesses = [max(counts["a Word file"], counts["an RTF file"]) - counts["a text file"] for counts in passed]
    verdicts = ["met" if excess <= MOST_ABOVE_TEXT_FILE else "missed" for excess in excesses]
    row(f"Target: Word and RTF at most {MOST_ABOVE_TEXT_FILE} above a text file", *verdicts)


def print_costs(detectors, hams, documents, random):
    heading("Hams that are flagged with a document attached", "The Word file holds", *COLUMNS)
    for name, n_texts in {"nothing": 0, "one business mail": 1, "50 business mails": 50}.items():
        form = with_document(documents, n_texts, random)
        row(name, *(int(flagged(*pair, form).sum()) for pair in zip(detectors, hams, strict=True)))


def main():
    arguments = options(__doc__, seed=0)
    random = np.random.default_rng(arguments.seed)
    spam = spamassassin(arguments.data, "spam")
    ham = spamassassin(arguments.data, "easy", "hard")
    random.shuffle(spam)
    random.shuffle(ham)
    detectors = [stockade.train(malicious=spam[::2], benign=ham[::2], model=model, n_jobs=1) for model in MODELS]
    spams = [judged_rightly(detector, spam[1::2], are_spam=True)[:N_SPAMS] for detector in detectors]
    hams = [judged_rightly(detector, ham[1::2], are_spam=False)[:N_HAMS] for detector in detectors]
    print(f"Spams: {list(map(len, spams))}; hams: {list(map(len, hams))}")
    enron = archive_files(arguments.data, "enron")
    documents = [content.decode("latin-1") for name, content in enron.items() if "enron1/ham/" in name]
    print_forms(detectors, spams)
    print_carriers(detectors, spams)
    print_costs(detectors, hams, documents, random)


if __name__ == "__main__":
    main()
