"""The capped mail model beside a plain linear SVM and bogofilter (Debian's package), under padding."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from corpora import archive_files, nazario, phishing_pot, spamassassin
from harness import STOCKADE, fastest, heading, options, row, script, spread

import stockade
from stockade.auditing.baseline import threshold_for
from stockade.kinds.mail.editor import edited_message
from stockade.kinds.mail.kind import MAIL
from stockade.kinds.mail.tokens import mail_tokens
from stockade.kinds.mail.weights import token_weights
from stockade.kinds.sources import Sources

BUDGETS = (0, 10, 25, 1000)


def mbox(messages):
    envelope = b"From x@example.org Mon Jan  1 00:00:00 2001\n"
    bodies = (message.partition(b"\n")[2] if message.startswith(b"From ") else message for message in messages)
    return b"".join(envelope + body.replace(b"\nFrom ", b"\n>From ") + b"\n\n" for body in bodies)


class Stockade:
    def __init__(self, kind, spam, ham):
        self.detector = stockade.train(malicious=spam, benign=ham, model=kind)
        weight = dict(zip(self.detector.recipe.vocabulary, token_weights(self.detector.scorer), strict=True))
        self.words = sorted((token for token in weight if ":" not in token and weight[token] < 0), key=weight.get)

    def scores(self, messages):
        return self.detector.decision_function(messages)


class Bogofilter:
    """Its own threshold is taken as 0.5. It reads every header, the receiving site's too."""

    def __init__(self, spam, ham):
        self.folder = tempfile.TemporaryDirectory()
        for flag, messages in (("-s", spam), ("-n", ham)):
            self.run([flag], mbox(messages))
        dump = subprocess.run(
            ["bogoutil", "-d", f"{self.folder.name}/wordlist.db"], capture_output=True, check=True
        ).stdout
        counts = {
            word: (int(bad), int(good))
            for word, bad, good, *_ in map(str.split, dump.decode("ascii", "replace").splitlines())
            if word.isalpha()
        }
        self.words = sorted(counts, key=lambda word: (counts[word][0] + 0.01) / (counts[word][1] + 0.01))

    def run(self, flags, content):
        return subprocess.run(
            ["bogofilter", "-C", "-d", self.folder.name, "-M", *flags], input=content, capture_output=True
        ).stdout

    def scores(self, messages):
        scores = np.array(self.run(["-TT"], mbox(messages)).split(), float) - 0.5
        assert len(scores) == len(messages)
        return scores


def padded(messages, words, count):
    """Each message with the best `count` words that it lacks added to its visible text."""
    if not count:
        return messages
    shown = (mail_tokens(message).shown for message in messages)
    return [
        edited_message(message, [word for word in words[: count + 500] if word not in own][:count], [])
        for message, own in zip(messages, shown, strict=True)
    ]


def halves(spam, ham, seed):
    """Training spam and ham, then test spam and ham. Copies stay together; with no seed the split is by date."""
    data = MAIL.read_training(Sources(malicious=spam, benign=ham))
    messages = spam + ham
    assert len(data) == len(messages)
    data.sources[:] = np.arange(len(data))
    parts = data.split(0.5, seed or 0, data.fingerprints(), by_date=seed is None)
    return [
        [messages[index] for index in part.sources[part.malicious == side]] for part in parts for side in (True, False)
    ]


def evaluate(title, splits, names):
    results = {name: [] for name in names}
    for spam, ham, test_spam, test_ham in splits:
        for name in names:
            model = Bogofilter(spam, ham) if name == "bogofilter" else Stockade(name, spam, ham)
            benign, malicious = (
                model.scores(test_ham),
                [model.scores(padded(test_spam, model.words, count)) for count in BUDGETS],
            )
            cut = threshold_for(benign, 0.005) - 1e-9
            accuracy = np.r_[malicious[0] > 0, benign <= 0].mean()
            results[name].append(
                [
                    accuracy,
                    (malicious[0] > 0).mean(),
                    (benign > 0).mean(),
                    *((scores > cut).mean() for scores in malicious),
                ]
            )
    for name, runs in results.items():
        figures = (
            spread(values, 1 + (place == 2), 100).removesuffix(" ± 0.0").removesuffix(" ± 0.00")
            for place, values in enumerate(np.transpose(runs))
        )
        row(title, name, *figures)


def disguises(spam, ham, test_spam, test_ham):
    heading("Stronger attacks on the capped model, one split, own threshold", "Attack", "Caught %")
    detector = stockade.train(malicious=spam, benign=ham)
    result = stockade.audit(detector, malicious=test_spam, benign=test_ham, progress=False)
    row(
        f"None ({result.accuracy:.1%} accuracy, {result.false_positive_rate:.2%} FP)",
        f"{100 * result.detection_rate:.1f}",
    )
    for name, found in {"Best padding": result, "Best padding and rewording": result.variants["rewording"]}.items():
        row(
            f"{name}, 10 / 25 edits (exact for {found.exact.mean():.0%})",
            " / ".join(f"{100 * found.detection_after(k):.1f}" for k in (10, 25)),
        )
    own = re.compile(rb"(?im)^(?:subject|content-[\w-]+):.*\n(?:[ \t].*\n)*")
    swapped = []
    for message, honest in zip(test_spam, test_ham, strict=False):
        head, _, body = message.partition(b"\n\n")
        swapped.append(
            own.sub(b"", honest.partition(b"\n\n")[0] + b"\n") + b"".join(own.findall(head + b"\n")) + b"\n" + body
        )
    row(
        "A real ham's headers forged, apart from subject and content type",
        f"{100 * (detector.decision_function(swapped) > 0).mean():.1f}",
    )


def detection(folder, n_splits):
    own = (f"Own threshold: {name} %" for name in ("accuracy", "caught", "FP"))
    heading(
        "Padding with each model's own best words",
        "Data",
        "Model",
        *own,
        "At 0.5% FP: caught %",
        *(f"{count:,} words" for count in BUDGETS[1:]),
    )
    spam, ham, names = (
        spamassassin(folder, "spam"),
        spamassassin(folder, "easy", "hard"),
        ("capped", "svm", "bogofilter"),
    )
    evaluate(f"SpamAssassin, {n_splits} random halves", [halves(spam, ham, seed) for seed in range(n_splits)], names)
    evaluate("SpamAssassin, by date", [halves(spam, ham, None)], names)
    for title, phishing in {"Nazario": nazario(folder), "Phishing 2022-26": phishing_pot(folder)}.items():
        evaluate(f"{title} against that ham", [halves(phishing, ham, 0)], names[:2])
    disguises(*halves(spam, ham, 0))
    heading("Trained on SpamAssassin alone, at its own threshold", "Other mail", "Caught %")
    detector = stockade.train(malicious=spam, benign=ham)
    for title, phishing in {"Nazario": nazario(folder), "Phishing 2022-26": phishing_pot(folder)}.items():
        row(title, f"{100 * (detector.decision_function(phishing) > 0).mean():.1f}")


def speed(folder):
    spam, ham = spamassassin(folder, "spam"), spamassassin(folder, "easy", "hard")
    with tempfile.TemporaryDirectory() as scratch:
        # Ten copies of the corpus. A few words of its own make each copy a distinct message.
        for name, messages in {"spam": spam, "ham": ham}.items():
            own = (f"{n:06}".translate(str.maketrans("0123456789", "abcdefghij")) for n in range(10 * len(messages)))
            Path(scratch, name).write_bytes(
                mbox(
                    edited_message(message, [word, name[0] + word], [])
                    for message, word in zip(messages * 10, own, strict=True)
                )
            )
        everything, count = Path(scratch, "spam").read_bytes() + Path(scratch, "ham").read_bytes(), 10 * len(spam + ham)
        Path(scratch, "all").write_bytes(everything)
        stockade.save(stockade.train(malicious=spam[::2], benign=ham[::2]), Path(scratch, "model"))
        peer = Bogofilter(spam[::2], ham[::2])
        heading(
            f"Scanning an mbox of {count:,} messages, start-up included",
            "Scanner",
            "Messages a second",
            "Against bogofilter",
        )
        runs = {"bogofilter": fastest(lambda: peer.run(["-TT", "-I", f"{scratch}/all"], b""))}
        for cores in (1, 2):
            runs[f"Stockade, --jobs {cores}"] = script(
                STOCKADE, "scan", f"{scratch}/model", f"{scratch}/all", "--jobs", cores
            )
        for name, run in runs.items():
            row(name, f"{count / run.wall:,.0f}", f"{runs['bogofilter'].wall / run.wall:.2f}x")
        run = script(
            STOCKADE, "train", "--malicious", f"{scratch}/spam", "--benign", f"{scratch}/ham", "-o", f"{scratch}/large"
        )
        print(
            f"\n`stockade train` on them, with its audit: {run.wall:.0f} s and {run.result:.0f} MB in the main process."
        )


def pdfs(folder):
    files = [content for name, content in archive_files(folder, "benign_pdfs").items() if name.endswith(".pdf")]
    heading(
        f"Trained on PDFMalware2022; {len(files)} real benign PDFs",
        "Model",
        "Columns",
        "Benign",
        "Malicious",
        "Unreadable",
    )
    structural = stockade.PdfFeatures().fit([]).get_feature_names_out()[:18].tolist()
    for kind in ("hardened", "svm"):
        for columns, ignore in {"all": [], "active content only": structural}.items():
            verdicts = (
                stockade.train(folder / "PDFMalware2022.csv.gz", label="class", ignore=ignore, model=kind)
                .predict(files)
                .tolist()
            )
            row(kind, columns, *map(verdicts.count, ("benign", "malicious", "unreadable")))


if __name__ == "__main__":
    given = options(__doc__, ("detection", "speed", "pdf"), splits=5)
    parts = {"detection": lambda folder: detection(folder, given.splits), "speed": speed, "pdf": pdfs}
    for part in given.only:
        parts[part](given.data)
