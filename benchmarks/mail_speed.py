"""How fast mail is scanned, filtered, served and trained on: beside bogofilter, and beside an earlier release."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from corpora import archive_files, phishing_pot, spamassassin
from harness import STOCKADE, fastest, heading, in_turns, options, row, script
from mail_filters import Bogofilter, Mail, mbox

import stockade
from stockade.formats.mail.mime.message import parse_mail
from stockade.kinds.mail.evasion.editor import edited_message

N_SERVED = 1500


def corpus(folder):
    return Mail(tuple(spamassassin(folder, "spam")), tuple(spamassassin(folder, "easy", "hard")))


def tenfold(messages, initial):
    """Ten copies. A few words of its own make each a distinct message."""
    words = (f"{n:06}".translate(str.maketrans("0123456789", "abcdefghij")) for n in range(10 * len(messages)))
    copies = zip(messages * 10, words, strict=True)
    return [edited_message(message, [word, initial + word], []) for message, word in copies]


def scanning(folder):
    spam, ham = corpus(folder)
    posts = [message for name, message in archive_files(folder, "modern_ham").items() if "list/" in name]
    mailboxes = {
        "SpamAssassin, ten times": tenfold(spam, "s") + tenfold(ham, "h"),
        "SpamAssassin, once": spam + ham,
        "Lists and phishing of 2022-26": posts + phishing_pot(folder),
    }
    columns = ("Messages", "bogofilter, a second", "Stockade on one core", "On two")
    heading("Scanning an mbox, start-up included", "Mail", *columns)
    peer = Bogofilter(Mail(spam[::2], ham[::2]))
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        box = Path(scratch, "box")
        stockade.save(stockade.train(malicious=spam[::2], benign=ham[::2]), model)
        for name, messages in mailboxes.items():
            box.write_bytes(mbox(messages))
            seconds = fastest(partial(peer.run, ["-TT", "-I", box], b"")).wall
            ours = [fastest(partial(script, STOCKADE, "scan", model, box, "--jobs", cores)).wall for cores in (1, 2)]
            speeds = [f"{len(messages) / wall:,.0f} ({seconds / wall:.2f}x)" for wall in ours]
            row(name, f"{len(messages):,}", f"{len(messages) / seconds:,.0f}", *speeds)


def releases(earlier):
    """The environment that runs each. `earlier` is the `src` folder of a release, with its dependencies installed."""
    return ({"The earlier release": os.environ | {"PYTHONPATH": earlier}} if earlier else {}) | {"Today": None}


def train(model, mail, env, *arguments):
    boxes = [model.with_suffix(".spam"), model.with_suffix(".ham")]
    for box, messages in zip(boxes, mail, strict=True):
        box.write_bytes(mbox(messages))
    return script(STOCKADE, "train", "--malicious", boxes[0], "--benign", boxes[1], "-o", model, *arguments, env=env)


def training(folder, earlier):
    spam, ham = corpus(folder)
    mail = Mail(tenfold(spam, "s"), tenfold(ham, "h"))
    heading("Training on 60,460 messages", "Release", "`train` with its audit, s", "Peak MB of its main process")
    with tempfile.TemporaryDirectory() as scratch:
        for name, env in releases(earlier).items():
            train(Path(scratch, "model"), Mail(spam[::10], ham[::10]), env)  # compiles the loops
            run = train(Path(scratch, "model"), mail, env)
            row(name, f"{run.wall:.0f}", f"{run.result:,.0f}")


@contextmanager
def serving(model, env):
    """A daemon, as a function that has it check messages one by one."""
    path = model.with_suffix(".socket")

    def check(messages):
        for message in messages:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(path))
                connection.sendall(b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (len(message), message))
                assert b"EX_OK" in connection.recv(4096)

    command = [sys.executable, "-c", STOCKADE, "serve", model, "--socket", path]
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as daemon:
        try:
            while not path.exists() and daemon.poll() is None:
                time.sleep(0.1)
            yield check
        finally:
            daemon.terminate()


def each_way_in(folder, earlier):
    spam, ham = corpus(folder)
    messages = [message for message in spam + ham if not parse_mail(message).attachments]
    page = next(message for message in spam if b"text/html" in message)
    served = messages[:: len(messages) // N_SERVED]
    envs = releases(earlier)
    ways = {f"`scan` of {len(messages):,} messages, one core": [], "`filter`, text": [], "`filter`, HTML": []}
    ways[f"`serve`, {len(served):,} messages from one client"] = []
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as daemons:
        box = Path(scratch, "box")
        box.write_bytes(mbox(messages))
        for number, env in enumerate(envs.values()):
            model = Path(scratch, f"model{number}")
            train(model, Mail(spam[::2], ham[::2]), env, "--holdout", "0")
            runs = [
                partial(script, STOCKADE, "scan", model, box, "--jobs", 1, env=env),
                *(partial(script, STOCKADE, "filter", model, stdin=message, env=env) for message in (ham[0], page)),
                partial(daemons.enter_context(serving(model, env)), served),
            ]
            for way, run in zip(ways.values(), runs, strict=True):
                way.append(run)
        heading("Milliseconds for mail without attachments", "Way in", *envs, "Today's share")
        for name, runs in ways.items():
            seconds = in_turns(*runs, seconds=4)
            row(name, *(f"{1000 * wall:,.0f}" for wall in seconds), f"{seconds[-1] / seconds[0]:.2f}")


if __name__ == "__main__":
    parts = {
        "ways": lambda folder: each_way_in(folder, given.earlier),
        "scanning": scanning,
        "training": lambda folder: training(folder, given.earlier),
    }
    given = options(__doc__, tuple(parts), earlier="")
    for part in given.only:
        parts[part](given.data)
