"""Proofs put to random tests: tables against brute force, and mail and texts against random edits of any size.

It needs the test extra. Without `--data`, mail and texts are generated ones only.
"""

import argparse
import random
import sys
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import harness
import texts
from corpora import archive_files, nazario, phishing_pot, spamassassin
from harness import heading, row

import stockade

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_edits import ATTACKERS, check_mail, check_texts, odd_messages, odd_texts
from setups import THREATS_PER_MODEL, check_model
from site_mail import site_mail

COUNTS = {
    "With free columns or shared groups": "has_actions",
    "Malicious rows": "n_rows",
    "Exact": "n_exact",
    "Bounds above one edit": "n_claims",
    "Never evadable": "n_never",
    "False bounds": "n_false_bounds",
    "False evasions": "n_false_evasions",
    "Proofs that the audit dropped": "n_faults",
}


def audits(n_setups, first_seed):
    """An interrupt ends the run, and what was checked so far is still reported."""
    with suppress(KeyboardInterrupt):
        for seed in range(first_seed, first_seed + -(-n_setups // THREATS_PER_MODEL)):
            yield from [(seed, outcome) for outcome in check_model(seed)]


def check_tables(n_setups, first_seed):
    by_model = defaultdict(list)
    failed = False
    for seed, outcome in audits(n_setups, first_seed):
        by_model[outcome.name].append(outcome)
        if outcome.n_false_bounds or outcome.n_false_evasions or outcome.n_faults:
            print(f"Seed {seed}: {outcome}", file=sys.stderr)
            failed = True
    heading("Random set-ups against brute force", "Model", "Set-ups", *COUNTS)
    everything = [outcome for outcomes in by_model.values() for outcome in outcomes]
    for name, outcomes in [*sorted(by_model.items()), ("All", everything)]:
        totals = [sum(getattr(outcome, count) for outcome in outcomes) for count in COUNTS.values()]
        row(name, *(f"{total:,}" for total in [len(outcomes), *totals]))
    return failed


def mail_sets(folder, count, draw):
    """Each set's name, the spam and the ham to train on, and the messages to edit."""
    site = site_mail(300, spam=True, seed=0), site_mail(700, spam=False, seed=1)
    yield "Generated mail", *site, site_mail(count, spam=True, seed=2)
    if folder is None:
        return
    spam, ham = spamassassin(folder, "spam"), spamassassin(folder, "easy_ham", "hard_ham")
    plain = [message for message in spam[1::2] if b"text/plain" in message and b"boundary" not in message]
    others = [*nazario(folder), *phishing_pot(folder)]
    trained_on = spam[::2], ham[::2]
    yield "SpamAssassin", *trained_on, draw.choices(spam[1::2], k=count)
    yield "Nazario and Phishing Pot", *trained_on, draw.choices(others, k=count)
    odd = [form for message in draw.sample(plain, 10) for form in odd_messages(message)]
    yield (
        "Odd forms and MIME samples",
        *trained_on,
        draw.choices([*odd, *archive_files(folder, "mime_samples").values()], k=count),
    )


def word_tallies(folder, count, seed):
    """The name of each set and model, and a tally for each attacker."""
    draw = random.Random(seed)
    detectors = {}
    for name, spam, ham, messages in mail_sets(folder, count, draw):
        for model in ("tiered", "svm"):
            if (model, id(spam)) not in detectors:
                settings = {"model": model, "holdout": 0, "random_state": seed}
                detectors[model, id(spam)] = stockade.train(malicious=spam, benign=ham, **settings)
            yield name, model, [check_mail(detectors[model, id(spam)], messages, ham, who, draw) for who in ATTACKERS]
    for name, read in {"Mail subjects": texts.subjects, "URLs": texts.urls}.items() if folder else ():
        frame = read(folder)
        detector = stockade.train(frame[::2], label="y", holdout=0, random_state=seed)
        benign, malicious = (list(frame[1::2].query(f"y == {y}")["text"]) for y in (0, 1))
        odd = [form for text in malicious[: len(malicious) // 6] for form in odd_texts(text)]
        rows = [{"text": text} for text in draw.choices(malicious + odd, k=count)]
        yield name, "tiered", [check_texts(detector, rows, "text", benign, removes, draw) for removes in (False, True)]


def check_words(folder, count, seed):
    heading(
        "Random edits to words",
        "Data",
        "Model",
        "Edited samples",
        "Under their bound",
        "False bounds",
        "Tokens moved against the proof",
    )
    failed = False
    for name, model, tallies in word_tallies(folder, count, seed):
        counts = [(tally.n_edited, tally.n_covered, len(tally.beaten), len(tally.unforeseen)) for tally in tallies]
        row(name, model, *(f"{sum(column):,}" for column in zip(*counts, strict=True)))
        failed = failed or any(tally.beaten or tally.unforeseen for tally in tallies)
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--only", nargs="+", choices=("tables", "words"), default=("tables", "words"))
    parser.add_argument("--write", action="store_true", help="also put each table in its place in the manual")
    parser.add_argument("--setups", type=int, default=10_000)
    parser.add_argument("--samples", type=int, default=500, help="of each set of mail or texts, for each attacker")
    parser.add_argument("--first-seed", type=int, default=1_000)
    given = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    failed = "tables" in given.only and check_tables(given.setups, given.first_seed)
    failed |= "words" in given.only and check_words(given.data, given.samples, given.first_seed)
    if given.write:
        harness.write_tables("soundness.py", harness._tables, harness.PAGES)
    sys.exit(failed)
