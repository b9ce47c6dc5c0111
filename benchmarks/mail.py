"""The mail model beside bogofilter (Debian's package) and an SVM on character 4-grams, on real mail with real edits."""

import csv
import random
import re
import sys
from collections import defaultdict
from functools import cache
from itertools import groupby, product
from pathlib import Path

import numpy as np
from corpora import archive_files, nazario, phishing_pot
from harness import heading, options, row, spread
from mail_filters import (
    CORPORA,
    CUTS,
    ENRON,
    FILTERS,
    Bogofilter,
    Mail,
    Stockade,
    corpus,
    cut_for,
    padded,
    scanned,
    split,
    under_headers,
    under_whole_header,
    with_donors,
    written,
)
from mail_filters import mbox as mbox

import stockade

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from site_mail import START, cloned, received, reformatted

RATE = 0.005
N_ATTACKED = 200  # of a split's spam
FEW_SPAMS = 50
LONG_WORDS = 2000
DAY = 24 * 3600
N_MADE = 100  # messages of each made-up kind, in a split

_RECEIVED = re.compile(rb"(?im)^received:.*\n(?:[ \t].*\n)*")


@cache
def trained(folder, name, share, kind="Stockade"):
    return FILTERS[kind](split(corpus(folder, name), share)[0])


def sample(messages, count):
    return random.Random(0).sample(messages, min(count, len(messages)))


def percent(share, digits=1):
    return "" if np.isnan(share) else f"{100 * share:.{digits}f}"


def under_attack(model, test, has_headers):
    """The shares caught at `RATE`, in the order of the table; then those of spam and ham at its own threshold."""
    benign = model.scores(test.ham)
    untouched = model.scores(test.spam)
    cut = cut_for(benign, RATE)
    attacked = sample(test.spam, N_ATTACKED)
    edited = [padded(attacked, model.weight, count) for count in (25, 1000)]
    if has_headers:
        edited += [under_headers(attacked, test.ham), under_whole_header(attacked, test.ham)]
    caught = [np.mean(model.scores(messages) > cut) for messages in edited] + [np.nan] * (4 - len(edited))
    return [np.mean(untouched > cut), *caught, np.mean(untouched > 0), np.mean(benign > 0)]


def detection(folder):
    attacks = ("25 words", "1,000 words", "Ham's headers", "Headers and route")
    heading("Caught % at 0.5% false positives", "Mail", "Filter", "Untouched", *attacks)
    means = {}
    for name in (*CORPORA, "Enron, mean"):
        for kind in FILTERS:
            if name in CORPORA:
                tests = {share: split(corpus(folder, name), share)[1] for share in CUTS}
                runs = [
                    under_attack(trained(folder, name, share, kind), tests[share], name not in ENRON) for share in CUTS
                ]
            else:
                runs = [means[user, kind] for user in ENRON]
            means[name, kind] = np.mean(runs, axis=0)
            row(name, kind, *map(percent, means[name, kind][:-2]))
    heading("At each filter's own threshold", "Mail", "Filter", "Spam caught %", "Ham lost %")
    for name, kind in product((*CORPORA, "Enron, mean"), FILTERS):
        row(name, kind, percent(means[name, kind][-2]), percent(means[name, kind][-1], 2))
    heading("Headline", "Mail", "Filter", "Spam caught %", "After 25 added words", "After 1,000")
    for name, kind in product(("SpamAssassin", "TREC", "Enron, mean"), FILTERS):
        row(name.removesuffix(", mean"), kind, *map(percent, means[name, kind][:3]))


def few_spams(folder):
    heading(f"Caught % at 1% false positives, with {FEW_SPAMS} spams in training", "Mail", *FILTERS)
    for name in ("SpamAssassin", "Enron 1"):
        caught = defaultdict(list)
        for share in CUTS:
            training, test = split(corpus(folder, name), share)
            for kind, fit in FILTERS.items():
                model = fit(Mail(tuple(sample(training.spam, FEW_SPAMS)), training.ham))
                caught[kind].append(np.mean(model.scores(test.spam) > cut_for(model.scores(test.ham), 0.01)))
        row(name, *(percent(np.mean(runs)) for runs in caught.values()))


def in_other_languages(ham):
    """Model-written mail in 13 languages, singly and with each language's three texts joined, from hams' senders."""
    with Path(__file__).with_name("other_languages.tsv").open(encoding="utf-8") as lines:
        texts = list(csv.DictReader(lines, delimiter="\t"))
    messages = [written(text["subject"], text["text"]) for text in texts]
    for _, group in groupby(texts, key=lambda text: text["language"]):
        same = list(group)
        messages.append(written(same[0]["subject"], "\n\n".join(text["text"] for text in same)))
    return under_whole_header(messages, ham)


def with_long_attachments(ham):
    """Short notes, each with a text file of the words of enough hams to be long."""
    pick = random.Random(0)
    messages = []
    for _ in range(N_MADE):
        words = []
        while len(words) <= LONG_WORDS:
            words += scanned(pick.choice(ham)).body.in_order()
        lines = (" ".join(words[start : start + 10]) for start in range(0, len(words), 10))
        messages.append(written("Notes", "Here are the notes that you asked for.", "\n".join(lines)))
    return under_whole_header(messages, ham)


def relayed(message, host, beneath=None):
    """The message as the site gets it from a host. `beneath` stands in place of its own Received lines."""
    head, _, body = message.replace(b"\r\n", b"\n").partition(b"\n\n")
    head = re.sub(rb"\AFrom .*\n", b"", head + b"\n")
    lines = _RECEIVED.findall(head)
    arrival = lines[0].rpartition(b";")[2] if lines else b"\n"
    top = received(host, "backup.example.net").encode().rpartition(b";")[0] + b";" + arrival
    return top + (b"".join(lines) if beneath is None else beneath) + _RECEIVED.sub(b"", head) + b"\n" + body


def unusual_ham(folder):
    kinds = ("Through a backup MX", "In another language", f"Over {LONG_WORDS:,} words", "With that much attached")
    heading("Unusual ham lost, at Stockade's own threshold", "Mail", *kinds)
    for name in CORPORA:
        counts = np.zeros((len(kinds), 2), int)
        for share in CUTS:
            model = trained(folder, name, share)
            ham = split(corpus(folder, name), share)[1].ham
            hosts = sorted(model.detector.recipe.doubtful)[:1]
            sets = [
                [relayed(message, host) for host in hosts for message in sample(ham, 500)],
                in_other_languages(ham),
                [message for message in ham if scanned(message).body.n_shown > LONG_WORDS],
                with_long_attachments(ham),
            ]
            counts += [((model.scores(messages) > 0).sum(), len(messages)) if messages else (0, 0) for messages in sets]
        row(name, *(f"{lost} of {total:,} ({lost / total:.1%})" if total else "" for lost, total in counts))


def forged_routes(folder):
    """Spam that came through a host which relays little else, with 1,000 words so that its route must catch it."""
    beneath = ("As they came", "Removed", "A regular correspondent's")
    heading("Caught % at 0.5% false positives, by the lines beneath a doubtful host", "Mail", "Spams", *beneath)
    for name in ("SpamAssassin", "TREC"):
        caught = []
        for share in CUTS:
            model = trained(folder, name, share)
            recipe = model.detector.recipe
            test = split(corpus(folder, name), share)[1]
            cut = cut_for(model.scores(test.ham), RATE)
            spam = [message for message in test.spam if recipe.route_tokens(scanned(message).envelope)[1]]
            spam = padded(sample(spam, N_MADE), model.weight, 1000)
            if not spam:
                continue
            host = min(recipe.doubtful)
            removed = [relayed(message, host, b"") for message in spam]
            donors = [message for message in test.ham if recipe.route_tokens(scanned(message).envelope)[0]]
            forged = [
                relayed(message, host, b"".join(_RECEIVED.findall(donor.partition(b"\n\n")[0] + b"\n")))
                for message, donor in with_donors(spam, donors)
            ]
            caught += zip(*(model.scores(messages) > cut for messages in (spam, removed, forged)), strict=True)
        row(name, len(caught), *(map(percent, np.mean(caught, axis=0)) if caught else [""] * 3))


def whole_attacker(folder):
    test = split(corpus(folder, "SpamAssassin"), CUTS[0])[1]
    detector = trained(folder, "SpamAssassin", CUTS[0]).detector
    result = stockade.audit(detector, malicious=sample(test.spam, N_ATTACKED), benign=test.ham, n_jobs=1)
    budgets = (10, 25, 1000)
    columns = (f"{count:,} edits: {what}" for count in budgets for what in ("found", "proven"))
    heading("The audit, by date", "Attacker", *columns)
    row(f"None, at {result.false_positive_rate:.2%} false positives", *[percent(result.detection_rate)] * 6)
    for name, found in {"padding": result, **result.variants}.items():
        shares = (percent(share(count)) for count in budgets for share in (found.detection_after, found.proven_after))
        row(name.capitalize().replace("Rewording and", "Padding, rewording and"), *shares)
    assert not result.n_refuted


def dirty(folder):
    heading("Dirty mailboxes", "Filter", "Mailboxes", "Caught %", "Ham lost %", "Caught % at 0.5%")
    runs = defaultdict(list)
    for seed in range(3):
        shuffled = (random.Random(seed).sample(messages, len(messages)) for messages in corpus(folder, "SpamAssassin"))
        (spam, ham), test = split(Mail(*shuffled), 0.75)
        boxes = {"clean": Mail(spam[:100], ham[:3000]), "dirty": Mail(spam[:97] + ham[-3:], ham[:3000] + spam[-20:])}
        for kind in ("Stockade", "bogofilter"):
            for state, mail in boxes.items():
                malicious, benign = map(FILTERS[kind](mail).scores, test)
                flags = (malicious > 0, benign > 0, malicious > cut_for(benign, RATE))
                runs[kind, state].append([flagged.mean() for flagged in flags])
    for (kind, state), shares in runs.items():
        row(kind, state, *(spread(values, 1, 100).removesuffix(" ± 0.0") for values in np.transpose(shares)))


def dated_receipts(folder):
    """Two shops' receipts, which all bear one date, as if they had come three days apart."""
    receipts = [message for name, message in archive_files(folder, "modern_ham").items() if "templates/" in name]
    times = range(START, START + len(receipts) * 3 * DAY, 3 * DAY)
    hops = [received("203.0.113.9", "mail.ledgerly.example", by="mail.lfdr.de", when=time) for time in times]
    return [hop.encode() + receipt for hop, receipt in zip(hops, receipts, strict=True)]


def present_day(folder):
    """Bounces, receipts, their clones and phishing, under models whose training mail had few or none of them."""
    files = archive_files(folder, "modern_ham")
    posts, bounces = (
        tuple(message for name, message in files.items() if f"{part}/" in name) for part in ("list", "bounces")
    )
    phishing = tuple(phishing_pot(folder))
    receipts = tuple(dated_receipts(folder))
    old = corpus(folder, "SpamAssassin")
    recent_sets = {
        "Later list mail": posts[1000:],
        "Bounces": bounces,
        "Receipts": receipts,
        "Other phishing of 2022-26": phishing[1::2],
    }
    old_sets = {
        "Bounces": bounces,
        "Clones of the receipts": [clone for receipt in receipts for clone in cloned(receipt)],
        "Phishing of 2004-05": nazario(folder),
        "Phishing of 2022-26": phishing,
    }
    trials = {
        "Recent list mail and phishing": (Mail(phishing[::2], posts[:1000]), recent_sets),
        "SpamAssassin and the receipts": (Mail(old.spam, old.ham + receipts), old_sets),
    }
    columns = ("Messages", "Stockade flags", "It only warns of", "bogofilter flags")
    heading("Present-day mail", "Trained on", "Mail", *columns)
    for title, (training, sets) in trials.items():
        model = Stockade(training)
        peer = Bogofilter(training)
        for name, messages in sets.items():
            flagged = model.scores(messages) > 0
            has_signs = [bool(model.detector.recipe.site.signs(scanned(message).envelope)) for message in messages]
            n_warned = (has_signs & ~flagged).sum()
            row(title, name, f"{len(messages):,}", flagged.sum(), n_warned, (peer.scores(messages) > 0).sum())
        forms = [model.scores(reformatted(message)) > 0 for message in receipts + posts[1000::5]]
        n_changed = sum(flags.any() != flags.all() for flags in forms)
        print(f"Another encoding or To changed {n_changed} of {len(forms)} verdicts.", file=sys.stderr)


if __name__ == "__main__":
    parts = {
        "detection": detection,
        "few": few_spams,
        "unusual": unusual_ham,
        "routes": forged_routes,
        "audit": whole_attacker,
        "dirty": dirty,
        "present": present_day,
    }
    given = options(__doc__, tuple(parts))
    for part in given.only:
        parts[part](given.data)
