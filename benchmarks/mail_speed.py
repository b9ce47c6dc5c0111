"""How fast mail is scanned, beside bogofilter, and how long filtering and training take."""

import tempfile
from functools import cache, partial
from pathlib import Path

from corpora import archive_files, phishing_pot, spamassassin
from harness import STOCKADE, fastest, heading, in_turns, options, row, script
from mail_filters import Bogofilter, Mail, mbox

import stockade
from stockade.kinds.mail.evasion.editor import MessageEditor

N_COPIES = 10


def corpus(folder):
    return Mail(tuple(spamassassin(folder, "spam")), tuple(spamassassin(folder, "easy", "hard")))


def first_half(folder):
    spam, ham = corpus(folder)
    return Mail(spam[::2], ham[::2])


@cache
def detector(folder):
    spam, ham = first_half(folder)
    return stockade.train(malicious=spam, benign=ham)


@cache
def tenfold(folder):
    """The corpus ten times over. Two words of its own make each copy a distinct message."""
    classes = []
    for initial, messages in zip("sh", corpus(folder), strict=True):
        editors = list(map(MessageEditor, messages)) * N_COPIES
        words = (f"{n:06}".translate(str.maketrans("0123456789", "abcdefghij")) for n in range(len(editors)))
        classes.append([editor.edited([word, initial + word], []) for editor, word in zip(editors, words, strict=True)])
    return Mail(*classes)


def scanning(folder, scratch):
    posts = [message for name, message in archive_files(folder, "modern_ham").items() if "list/" in name]
    mailboxes = {
        "SpamAssassin, ten times": tenfold(folder).spam + tenfold(folder).ham,
        "SpamAssassin, once": corpus(folder).spam + corpus(folder).ham,
        "Lists and phishing of 2022-26": posts + phishing_pot(folder),
    }
    model = scratch / "model"
    box = scratch / "box"
    stockade.save(detector(folder), model)
    peer = Bogofilter(first_half(folder))
    box.write_bytes(mbox(posts))
    script(STOCKADE, "scan", model, box, "--jobs", 1)  # compiles the loops
    rates = ("bogofilter, a second", "One core, a second", "Two cores, a second")
    ratios = ("One core against bogofilter", "Two cores against bogofilter")
    heading("Scanning an mbox, start-up included", "Mail", "Messages", *rates, *ratios)
    for name, messages in mailboxes.items():
        box.write_bytes(mbox(messages))
        runs = [partial(peer.run, ["-TT", "-I", box], b"")]
        runs += [partial(script, STOCKADE, "scan", model, box, "--jobs", cores) for cores in (1, 2)]
        theirs, *ours = (len(messages) / fastest(run, repeats=2).wall for run in runs)
        cells = [f"{rate:,.0f}" for rate in (theirs, *ours)] + [f"{rate / theirs:.2f}x" for rate in ours]
        row(name, f"{len(messages):,}", *cells)


def filtering(folder, scratch):
    spam, ham = corpus(folder)
    messages = {"Plain text": ham[1], "HTML": next(message for message in spam[1::2] if b"text/html" in message)}
    model = scratch / "model"
    stockade.save(detector(folder), model)
    heading("Filtering one message from a cold start", "Message", "`filter`, ms", "Python importing NumPy, ms")
    for name, message in messages.items():
        runs = (partial(script, STOCKADE, "filter", model, stdin=message), partial(script, "import numpy"))
        row(name, *(f"{1000 * wall:.0f}" for wall in in_turns(*runs, seconds=1.5)))


def training(folder, scratch):
    boxes = (scratch / "spam", scratch / "ham")

    def train(mail):
        for box, messages in zip(boxes, mail, strict=True):
            box.write_bytes(mbox(messages))
        return script(STOCKADE, "train", "--malicious", boxes[0], "--benign", boxes[1], "-o", scratch / "model")

    detector(folder)  # compiles the loops
    heading("Training on mail, with its audit", "Mail", "Messages", "Seconds", "Peak MB of the main process")
    for name, mail in {"SpamAssassin, once": corpus(folder), "SpamAssassin, ten times": tenfold(folder)}.items():
        run = train(mail)
        row(name, f"{len(mail.spam) + len(mail.ham):,}", f"{run.wall:.0f}", f"{run.result:,.0f}")


if __name__ == "__main__":
    parts = {"scanning": scanning, "filtering": filtering, "training": training}
    given = options(__doc__, tuple(parts))
    for part in given.only:
        with tempfile.TemporaryDirectory() as scratch_folder:
            parts[part](given.data, Path(scratch_folder))
