"""What reports of mistakes gain, and what wrong reports cost, on the later half of the SpamAssassin corpus."""

import email.parser
import email.utils
import tempfile
from contextlib import contextmanager

import numpy as np
from corpora import spamassassin
from harness import heading, options, row

import stockade
from stockade.server.judge import Judge
from stockade.server.reports.copies import sketch_of
from stockade.server.reports.corrections import Corrections
from stockade.server.settings import Settings

N_WRONG = 50


def arrival(message):
    """From the topmost Received line, which a sender cannot choose."""
    headers = email.parser.BytesHeaderParser().parsebytes(message)
    stamp = email.utils.parsedate_tz(str(headers.get("received", "")).rpartition(";")[2])
    stamp = stamp or email.utils.parsedate_tz(str(headers.get("date", "")))
    return stamp[:6] if stamp else ()


def halves(messages):
    ordered = sorted(messages, key=arrival)
    return ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]


def sent_again(message):
    """With one more hop, and without the line that the mailbox put first."""
    return b"Received: by mx.test\n" + (message.partition(b"\n")[2] if message.startswith(b"From ") else message)


@contextmanager
def learning(detector):
    with tempfile.TemporaryDirectory() as folder:
        yield Judge(detector, Settings(), Corrections(folder)).prepared()


def honest_users(detector, messages, is_spam, before):
    heading("Every mistake is reported as it arrives", "Measure", "Model alone", "With reports")
    flagged = np.empty(len(messages), bool)
    with learning(detector) as judge:
        for place, message in enumerate(messages):
            flagged[place] = judge(message).spam
            if flagged[place] != is_spam[place]:
                judge.corrections.report(message, "spam" if is_spam[place] else "ham", "ann")
        reported = np.flatnonzero(flagged != is_spam)
        again = sum(judge(sent_again(messages[place])).spam != is_spam[place] for place in reported)
    row(f"Spam missed, of {is_spam.sum():,}", (~before & is_spam).sum(), (~flagged & is_spam).sum())
    row(f"Ham flagged, of {(~is_spam).sum():,}", (before & ~is_spam).sum(), (flagged & ~is_spam).sum())
    row(f"Of the {len(reported)} reported, wrong when they come again", (before != is_spam)[reported].sum(), again)


def wrong_reports(detector, messages, is_spam, before, n_draws):
    """The corpus holds some messages many times over, and a report is meant to cover those."""
    identities = np.array([sketch_of(message).identity for message in messages])
    columns = ("Detection", "False positives", "Detection, repeats left out", "False positives, repeats left out")
    heading("Fifty wrong reports by one user", "Reports", *columns)
    pools = {"Spam called ham": [is_spam], "Ham called spam": [~is_spam], "Half of each": [is_spam, ~is_spam]}
    for name, classes in pools.items():
        changes = []
        for seed in range(n_draws):
            random = np.random.default_rng(seed)
            draws = [random.choice(np.flatnonzero(own), N_WRONG // len(classes), replace=False) for own in classes]
            chosen = np.concatenate(draws)
            with learning(detector) as judge:
                for place in chosen:
                    judge.corrections.report(messages[place], "ham" if is_spam[place] else "spam", "eve")
                points = 100 * (np.array([judge(message).spam for message in messages], int) - before)
            others = ~np.isin(np.arange(len(messages)), chosen)
            distinct = ~np.isin(identities, identities[chosen])
            changes.append([points[kept & own].mean() for kept in (others, distinct) for own in (is_spam, ~is_spam)])
        cells = (f"{np.mean(own):+.2f} ({max(own, key=abs):+.2f})" for own in zip(*changes, strict=True))
        row(name, *cells)


def main(folder, n_draws):
    early_spam, late_spam = halves(spamassassin(folder, "spam"))
    early_ham, late_ham = halves(spamassassin(folder, "easy", "hard"))
    detector = stockade.train(malicious=early_spam, benign=early_ham)
    labelled = [(message, True) for message in late_spam] + [(message, False) for message in late_ham]
    labelled.sort(key=lambda pair: arrival(pair[0]))
    messages = [message for message, _ in labelled]
    is_spam = np.array([label for _, label in labelled])
    before = detector.predict(messages) != "benign"
    honest_users(detector, messages, is_spam, before)
    wrong_reports(detector, messages, is_spam, before, n_draws)


if __name__ == "__main__":
    arguments = options(__doc__, draws=5)
    main(arguments.data, arguments.draws)
