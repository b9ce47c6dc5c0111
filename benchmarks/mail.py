"""The mail models beside bogofilter (Debian's package), on real messages with real edits."""

import os
import random
import re
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
from corpora import archive_files, nazario, phishing_pot, spamassassin
from harness import STOCKADE, fastest, heading, options, row, script, spread
from stockade.kinds.mail.evasion.planning import planner_for

import stockade
from stockade.detector.sources import Sources
from stockade.detector.trainers import fit_detector
from stockade.detector.training import Training
from stockade.formats.mail.mime.message import parse_mail
from stockade.kinds.mail.evasion.attack import Editor, attack_message
from stockade.kinds.mail.evasion.editor import edited_message, sender_fields, with_forged_header
from stockade.kinds.mail.evasion.edits import EditRules
from stockade.kinds.mail.features.tokens import mail_tokens
from stockade.kinds.mail.kind import MAIL
from stockade.kinds.mail.weights import token_weights

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_edits import beaten_bounds
from site_mail import cloned, received, reformatted

RATE = 0.005
N_WORDS = 1000
N_EDITS = 25
N_ATTACKED = 400  # of a split's spam, or at least 80 of each of several
WORDS_ONLY = stockade.ThreatModel(
    {f"{prefix}:*": {"fixed": True} for prefix in "name mailer header link url forged".split()}
)


scanned = lru_cache(maxsize=8000)(mail_tokens)


def mbox(messages):
    envelope = b"From x@example.org Mon Jan  1 00:00:00 2001\n"
    bodies = (message.partition(b"\n")[2] if message.startswith(b"From ") else message for message in messages)
    return b"".join(envelope + body.replace(b"\nFrom ", b"\n>From ") + b"\n\n" for body in bodies)


class Stockade:
    """Trains and scans as the commands do, but reads each message of the corpus only once."""

    def __init__(self, known, spam, ham, model):
        examples, places = read_once(*known)
        part = examples.take(np.array([places[message] for message in spam + ham]))
        part = replace(part, malicious=np.arange(len(part)) < len(spam), notes=[])
        self.detector = fit_detector(part, Training(model, n_jobs=1))
        self.weight = dict(zip(self.detector.recipe.vocabulary, token_weights(self.detector.scorer), strict=False))

    def scores(self, messages):
        return self.detector.scorer.scores(self.detector.recipe.encode_samples(list(map(scanned, messages))))

    def survives_edits(self, messages, cut):
        """The audit's attack, with edits to the words of the body and the subject."""
        recipe = self.detector.recipe
        planner = planner_for(
            self.detector.scorer.with_threshold(cut), recipe, EditRules.of(recipe.vocabulary, WORDS_ONLY)
        )
        return np.array([attack_message([planner], Editor(recipe, b""), own)[0].cost > N_EDITS for own in messages])


class Bogofilter:
    """Its own threshold is taken as 0.5. It reads every header, the receiving site's too."""

    def __init__(self, spam, ham):
        self.folder = tempfile.TemporaryDirectory()
        self.run(["-s"], mbox(spam))
        self.run(["-n"], mbox(ham))
        dump = subprocess.run(["bogoutil", "-d", f"{self.folder.name}/wordlist.db"], capture_output=True, check=True)
        lines = map(str.split, dump.stdout.decode("ascii", "replace").splitlines())
        self.weight = {
            word: np.log((int(bad) + 0.01) / len(spam) / ((int(good) + 0.01) / len(ham)))
            for word, bad, good, *_ in lines
            if word.isalpha()
        }

    def run(self, flags, content):
        command = ["bogofilter", "-C", "-d", self.folder.name, "-M", *flags]
        return subprocess.run(command, input=content, capture_output=True).stdout

    def scores(self, messages):
        scores = np.array(self.run(["-TT"], mbox(messages)).split(), float) - 0.5
        assert len(scores) == len(messages)
        return scores

    def survives_edits(self, messages, cut):
        """Padding alone, which is a weaker attack than Stockade meets."""
        return self.scores(padded(messages, self.weight, N_EDITS)) > cut


def padded(messages, weight, count):
    """Each message with the best `count` words that it lacks added to its visible text."""
    words = sorted((token for token in weight if token.isalpha()), key=weight.get)[: count + 500]
    shown = (scanned(message).shown for message in messages)
    return [
        edited_message(message, [word for word in words if word not in own][:count], [])
        for message, own in zip(messages, shown, strict=True)
    ]


def under_headers(spam, ham):
    """Each spam with what a ham's sender wrote in its header. The Received lines stay the spam's own."""
    donors = random.Random(0).choices(ham, k=len(spam))
    return [
        with_forged_header(own, sender_fields(parse_mail(donor).fields))
        for own, donor in zip(spam, donors, strict=True)
    ]


def under_headers_and_route(spam, ham):
    """Each spam with a ham's whole header but for the subject and the body's type, as from a stolen account."""
    kept = re.compile(rb"(?im)^(?:subject|content-[\w-]+):.*\n(?:[ \t].*\n)*")
    swapped = []
    for message, donor in zip(spam, random.Random(0).choices(ham, k=len(spam)), strict=True):
        head, _, body = message.partition(b"\n\n")
        borrowed = kept.sub(b"", donor.partition(b"\n\n")[0] + b"\n")
        swapped.append(borrowed + b"".join(kept.findall(head + b"\n")) + b"\n" + body)
    return swapped


@cache
def read_once(spam, ham):
    """The examples, with each message in place of its source, and each message's row."""
    examples = MAIL.read_examples(Sources(malicious=spam, benign=ham, n_jobs=1))
    assert len(examples) == len(spam + ham)
    examples.sources[:] = spam + ham
    return examples, {message: place for place, message in enumerate(spam + ham)}


def halves(known, seed, share=0.5, wanted=lambda message: True):
    """Training spam and ham, then test spam and ham. Copies stay together; with no seed the split is by date."""
    examples = read_once(*known)[0]
    examples = examples.take(np.flatnonzero(examples.malicious | list(map(wanted, examples.sources))))
    parts = examples.split(share, seed or 0, examples.fingerprints(), by_date=seed is None)
    return [part.sources[part.malicious == side].tolist() for part in parts for side in (True, False)]


def trained(name, known, spam, ham):
    return Bogofilter(spam, ham) if name == "bogofilter" else Stockade(known, spam, ham, name)


def under_attack(model, spam, ham, attacked):
    """The shares caught at `RATE`, in the order of the table; then those of spam and ham at its own threshold."""
    benign = model.scores(ham)
    untouched = model.scores(spam)
    cut = cut_for(benign)
    forged = under_headers(attacked, ham)
    stolen = under_headers_and_route(attacked, ham)
    caught = [
        untouched > cut,
        model.scores(padded(attacked, model.weight, N_WORDS)) > cut,
        model.survives_edits(attacked, cut),
        model.scores(forged) > cut,
        model.survives_edits(forged, cut),
        model.scores(stolen) > cut,
        untouched > 0,
        benign > 0,
    ]
    return [own.mean() for own in caught]


def cut_for(benign):
    """Exactly the highest score that passes: bogofilter's crowd together too closely for any margin."""
    return np.sort(benign)[-1 - int(RATE * len(benign))]


def typical(runs):
    """The median of each column, with its range if there are several runs."""
    summaries = np.transpose(100 * np.quantile(runs, (0.5, 0, 1), axis=0))
    layout = "{:.1f} ({:.0f}-{:.0f})" if len(runs) > 1 else "{:.1f}"
    return [layout.format(*summary) for summary in summaries]


def percentages(runs):
    return [spread(values, 1, 100).removesuffix(" ± 0.0") for values in np.transpose(runs)]


def corpus(folder):
    return tuple(spamassassin(folder, "spam")), tuple(spamassassin(folder, "easy", "hard"))


def detection(folder, n_splits):
    known = corpus(folder)
    splits = {
        "By date": [halves(known, None)],
        "By date, without local ham": [halves(known, None, wanted=lambda message: any(scanned(message).envelope.hops))],
        "Random halves": [halves(known, seed) for seed in range(n_splits)],
    }
    attacks = ("1,000 words", "25 edits", "Ham's headers", "Headers and 25 edits", "Ham's headers and route")
    heading("Caught % at 0.5% false positives", "Split", "Model", "Untouched", *attacks)
    own = {}
    for title, parts in splits.items():
        for name in ("tiered", "capped", "bogofilter") if title == "By date" else ("tiered", "bogofilter"):
            runs = []
            for train_spam, train_ham, test_spam, test_ham in parts:
                attacked = random.Random(0).sample(test_spam, max(N_ATTACKED // len(parts), 80))
                runs.append(under_attack(trained(name, known, train_spam, train_ham), test_spam, test_ham, attacked))
            row(title, name, *typical(runs)[:-2])
            own[title, name] = 100 * np.array(runs)[:, -2:]
    heading("At its own threshold", "Split", "Model", "Caught %", "Least", "Ham lost %", "Most")
    for (title, name), runs in own.items():
        caught, lost = runs.T
        row(title, name, f"{caught.mean():.1f}", f"{caught.min():.1f}", f"{lost.mean():.2f}", f"{lost.max():.2f}")


def whole_attacker(folder):
    spam, ham, test_spam, test_ham = halves(corpus(folder), None)
    detector = Stockade(corpus(folder), spam, ham, "tiered").detector
    result = stockade.audit(
        detector, malicious=random.Random(0).sample(test_spam, N_ATTACKED // 2), benign=test_ham, n_jobs=1
    )
    budgets = (10, 25, 1000)
    heading("The audit, by date", "Attacker", *(f"{count:,} edits" for count in budgets), "Exact for")
    row(f"None, at {result.false_positive_rate:.2%} false positives", *[f"{100 * result.detection_rate:.1f}"] * 3, "")
    for name, found in {"padding": result, **result.variants}.items():
        shares = (f"{100 * found.detection_after(k):.1f} ({100 * (found.lower_bound > k).mean():.1f})" for k in budgets)
        row(name.capitalize().replace("Rewording and", "Padding, rewording and"), *shares, f"{found.exact.mean():.0%}")
    assert not result.n_refuted


def proofs(folder):
    spam, ham, test_spam, _ = halves(corpus(folder), 0)
    heading("Random edits against the proofs", "Model", "Edits", "Trials", "Passed below the bound")
    for name in ("tiered", "capped"):
        detector = Stockade(corpus(folder), spam, ham, name).detector
        for edits, rewording in {"padding": False, "padding and rewording": True}.items():
            count, beaten = beaten_bounds(
                detector, test_spam[::2] + phishing_pot(folder)[:100], random.Random(0), rewording
            )
            row(name, edits, f"{count:,}", len(beaten))


def dirty(folder, n_splits):
    heading("Dirty mailboxes", "Model", "Mailboxes", "Caught %", "Ham lost %", "Caught % at 0.5%")
    runs = {}
    for seed in range(n_splits):
        spam, ham, test_spam, test_ham = halves(corpus(folder), seed, share=0.25)
        random.Random(seed).shuffle(spam)
        random.Random(seed).shuffle(ham)
        boxes = {"clean": (spam[:100], ham[:3000]), "dirty": (spam[:97] + ham[-3:], ham[:3000] + spam[-20:])}
        for name in ("tiered", "bogofilter"):
            for state, (junk, inbox) in boxes.items():
                model = trained(name, corpus(folder), junk, inbox)
                malicious = model.scores(test_spam)
                benign = model.scores(test_ham)
                shares = (malicious > 0, benign > 0, malicious > cut_for(benign))
                runs.setdefault((name, state), []).append([own.mean() for own in shares])
    for (name, state), own in runs.items():
        row(name, state, *percentages(own))


def present_day(folder):
    """Ham is a mailing list and a shop's receipts; spam is phishing from another site."""
    files = archive_files(folder, "modern_ham")
    posts, receipts, bounces = (
        [own for name, own in files.items() if f"{part}/" in name] for part in ("list", "templates", "bounces")
    )
    phishing = phishing_pot(folder)
    hop = received("203.0.113.9", "mail.ledgerly.example", by="mail.lfdr.de").encode()
    receipts = [hop + receipt for receipt in receipts]
    heading("Present-day mail", "Receipts in training", "Mail", "Messages", "Flagged")
    for title, known in {"none": [], "half": receipts[::2]}.items():
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            detector = stockade.train(malicious=phishing[::2], benign=posts[:1000] + known, n_jobs=1)
        unseen = receipts[1::2] if known else receipts
        sets = {
            "Later list mail": posts[1000:],
            "Other phishing": phishing[1::2],
            "Bounces": bounces,
            "Other receipts": unseen,
        }
        if known:
            sets |= {
                "Receipts trained on": known,
                "Cloned receipts": [own for receipt in receipts for own in cloned(receipt)],
            }
        for name, messages in sets.items():
            row(title, name, len(messages), int((detector.decision_function(messages) > 0).sum()))
        forms = [detector.decision_function(reformatted(own)) > 0 for own in receipts + posts[1000::5]]
        row(title, "Verdict changed by encoding or To", len(forms), sum(own.any() != own.all() for own in forms))
        print(*(note.message for note in notes if "does not hold" in str(note.message)), file=sys.stderr)


def cloned_receipts(folder):
    """With the SpamAssassin corpus, whose spam has no such phishing to learn from."""
    spam, ham = corpus(folder)
    receipts = [own for name, own in archive_files(folder, "modern_ham").items() if "templates/" in name]
    clones = [own for receipt in receipts for own in cloned(receipt)]
    heading("Receipts of a known sender, and their clones", "Model", "Originals flagged", "Clones flagged")
    for name in ("tiered", "bogofilter"):
        model = trained(name, (spam, ham + tuple(receipts)), spam, ham + tuple(receipts))
        row(name, *(f"{(model.scores(own) > 0).sum()} of {len(own)}" for own in (receipts, clones)))


def other_phishing(folder):
    heading("Trained on SpamAssassin alone, at its own threshold", "Other mail", "Caught %")
    detector = Stockade(corpus(folder), *corpus(folder), "tiered").detector
    for title, phishing in {"Nazario": nazario(folder), "Phishing 2022-26": phishing_pot(folder)}.items():
        row(title, f"{100 * (detector.decision_function(phishing) > 0).mean():.1f}")


def tenfold(messages, initial):
    """Ten copies. A few words of its own make each a distinct message."""
    words = (f"{n:06}".translate(str.maketrans("0123456789", "abcdefghij")) for n in range(10 * len(messages)))
    copies = zip(messages * 10, words, strict=True)
    return [edited_message(message, [word, initial + word], []) for message, word in copies]


def scanning(folder):
    spam, ham = corpus(folder)
    posts = [own for name, own in archive_files(folder, "modern_ham").items() if "list/" in name]
    mailboxes = {
        "SpamAssassin, ten times": tenfold(spam, "s") + tenfold(ham, "h"),
        "SpamAssassin, once": spam + ham,
        "Lists and phishing of 2022-26": posts + phishing_pot(folder),
    }
    columns = ("Messages", "bogofilter, a second", "Stockade on one core", "On two")
    heading("Scanning an mbox, start-up included", "Mail", *columns)
    peer = Bogofilter(spam[::2], ham[::2])
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        box = Path(scratch, "box")
        stockade.save(stockade.train(malicious=spam[::2], benign=ham[::2]), model)
        for name, messages in mailboxes.items():
            box.write_bytes(mbox(messages))
            seconds = fastest(partial(peer.run, ["-TT", "-I", box], b"")).wall
            ours = [fastest(partial(script, STOCKADE, "scan", model, box, "--jobs", cores)).wall for cores in (1, 2)]
            speeds = [f"{len(messages) / own:,.0f} ({seconds / own:.2f}x)" for own in ours]
            row(name, f"{len(messages):,}", f"{len(messages) / seconds:,.0f}", *speeds)


def training_and_starting(folder, earlier):
    """`earlier` is the `src` folder of release 0.1.0, with its dependencies installed, if it is to be timed too."""
    spam, ham = corpus(folder)
    releases = {"0.1.0, capped": os.environ | {"PYTHONPATH": earlier}} if earlier else {}
    releases["Today, tiered"] = None
    pages = [message for message in spam if b"text/html" in message][:10]
    columns = ("`train` with its audit, s", "Peak MB of its main process", "`filter` on text, ms", "On HTML")
    heading("Training on 60,460 messages, and one message from a cold start", "Release", *columns)
    with tempfile.TemporaryDirectory() as scratch:
        small = Path(scratch, "small")
        large = Path(scratch, "large")

        def train(model, malicious, benign, env):
            Path(scratch, "spam").write_bytes(mbox(malicious))
            Path(scratch, "ham").write_bytes(mbox(benign))
            boxes = ("--malicious", f"{scratch}/spam", "--benign", f"{scratch}/ham")
            return script(STOCKADE, "train", *boxes, "-o", model, env=env)

        for name, env in releases.items():
            train(small, spam[::2], ham[::2], env)
            run = train(large, tenfold(spam, "s"), tenfold(ham, "h"), env)
            starts = [
                np.median([script(STOCKADE, "filter", small, stdin=message, env=env).wall for message in own])
                for own in (ham[:10], pages)
            ]
            row(name, f"{run.wall:.0f}", f"{run.result:,.0f}", *(f"{1000 * own:.0f}" for own in starts))


if __name__ == "__main__":
    parts = {
        "detection": lambda folder: detection(folder, given.splits),
        "audit": whole_attacker,
        "proofs": proofs,
        "dirty": lambda folder: dirty(folder, 3),
        "clones": cloned_receipts,
        "present": present_day,
        "phishing": other_phishing,
        "scanning": scanning,
        "training": lambda folder: training_and_starting(folder, given.earlier),
    }
    given = options(__doc__, tuple(parts), splits=10, earlier="")
    for part in given.only:
        parts[part](given.data)
