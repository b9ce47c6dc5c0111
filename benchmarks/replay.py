"""A site's first weeks: the TREC sample in order of arrival, with ten users' reports and nightly retraining.

It needs bogofilter on the path.
"""

import email.utils
import os
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock
from zlib import crc32

import numpy as np
from corpora import archive_files
from harness import heading, options, row

import stockade
from stockade.api.retrain import retrain
from stockade.server.headers import with_spam_headers
from stockade.server.judge import Judge

DAY = 24 * 3600
N_USERS = 10
FIRST_DAYS = 10  # of mail that is sorted by hand before the filter starts
TRUSTED_ONE_IN = 4  # of that mail
REPORTED = 0.5  # of the mistakes
READ = {False: 0.9, True: 0.5}  # the chance that ham, and spam, is opened if it stays in the inbox
N_WRONG = 50
WRONG_DAYS = (21, 25, 29)
BOGOFILTER_CUTOFF = 0.99  # its default
SETTINGS = """
[retrain]
maildirs = ["users/*"]
reports = "told"
trusted_spam = ["trusted/spam"]
trusted_ham = ["trusted/ham"]
"""


class Mail(NamedTuple):
    name: str
    content: bytes
    is_spam: bool
    time: float
    user: str
    is_reported: bool  # if it is misjudged
    is_opened: bool  # if it stays in the inbox


def trec_mail(folder, seed):
    """In order of arrival, which the mailbox's first line gives. Each sender writes to one user."""
    chance = random.Random(seed)
    files = sorted(archive_files(folder, "trec07_sample").items(), key=lambda item: Path(item[0]).name)
    mail = []
    arrival = 0.0
    for path, content in files:
        if not path.endswith(".eml"):
            continue
        first, _, content = content.partition(b"\n")
        stamp = email.utils.parsedate_tz(first.decode(errors="replace")[-24:] + " +0000")
        arrival = max(arrival, email.utils.mktime_tz(stamp)) if stamp else arrival
        sender = re.search(rb"(?im)^From:.*", content)
        user = f"user{crc32(sender[0] if sender else b'') % N_USERS}"
        is_spam = Path(path).parent.name == "spam"
        reported = chance.random() < REPORTED
        mail.append(Mail(Path(path).stem, content, is_spam, arrival, user, reported, chance.random() < READ[is_spam]))
    return mail


class Site:
    """Users' Maildirs, a folder of reports and a live model, under a clock of the replay's own."""

    def __init__(self, folder):
        self.folder = folder
        self.model = folder / "mail.stockade"
        self.config = folder / "stockade.toml"
        self.judge = None

    def start(self, first_mail):
        self.folder.mkdir()
        self.config.write_text(SETTINGS)
        training = []
        for number, mail in enumerate(first_mail):
            if number % TRUSTED_ONE_IN:
                training.append(mail)
                self.file(mail, mail.content, in_junk=mail.is_spam, is_read=True)
            else:
                path = self.folder / "trusted" / ("spam" if mail.is_spam else "ham") / f"{mail.name}.eml"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(mail.content)
        spam, ham = ([mail.content for mail in training if mail.is_spam == side] for side in (True, False))
        stockade.train(malicious=spam, benign=ham, output=self.model, n_jobs=1)
        self.reload()
        return training

    def reload(self):
        self.judge = Judge.load(self.model, self.config, self.folder / "told").prepared()

    def copy(self, folder):
        site = Site(shutil.copytree(self.folder, folder))
        site.reload()
        return site

    def file(self, mail, content, in_junk, is_read):
        box = self.folder / "users" / mail.user / (".Junk" if in_junk else "")
        for part in ("cur", "new"):
            (box / part).mkdir(parents=True, exist_ok=True)
        path = box / (f"cur/{mail.name}:2,S" if is_read else f"new/{mail.name}")
        path.write_bytes(content)
        os.utime(path, (mail.time, mail.time))

    def deliver(self, mail):
        """Judge it, file it, and let its user act. Gives whether it was flagged, and whether it ends up in Junk."""
        judgement = self.judge(mail.content, mail.user)
        tagged = with_spam_headers(mail.content, judgement.headers())
        if judgement.spam != mail.is_spam and mail.is_reported:
            self.move(mail, tagged, to_junk=mail.is_spam)
            return judgement.spam, mail.is_spam
        self.file(mail, tagged, in_junk=judgement.spam, is_read=mail.is_opened and not judgement.spam)
        return judgement.spam, judgement.spam

    def move(self, mail, content, to_junk):
        self.file(mail, content, in_junk=to_junk, is_read=True)
        self.judge.corrections.report(content, "spam" if to_junk else "ham", mail.user)

    def retrain(self):
        """Whether the model was replaced."""
        objections = retrain(self.model, self.config, n_jobs=1).objections
        self.reload()
        return not objections

    def flags(self, mail):
        return np.array([self.judge(one.content, one.user).spam for one in mail])


class Bogofilter:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def learn(self, mail, as_spam):
        for flag, side in (("-s", True), ("-n", False)):
            if chosen := [one for one, is_spam in zip(mail, as_spam, strict=True) if is_spam == side]:
                self._run(flag, chosen)

    def scores(self, mail):
        return [float(line.split()[-1]) for line in self._run("-TT", mail).splitlines()]

    def _run(self, flag, mail):
        paths = [self.folder / f"{one.name}.eml" for one in mail]
        for path, one in zip(paths, mail, strict=True):
            path.write_bytes(one.content)
        command = ["bogofilter", "-C", "-d", self.folder, flag, "-B", *paths]
        return subprocess.run(command, capture_output=True, text=True).stdout


def replay(mail, scratch, clock, every):
    """Print the figures of the whole run. Gives the site as it stood on each of `WRONG_DAYS`, with the time."""
    days = [list(day) for _, day in groupby(mail, lambda one: one.time // DAY)]
    site = Site(scratch / "site")
    first = site.start([one for day in days[:FIRST_DAYS] for one in day])
    never_retrained = stockade.load(site.model)
    peers = {"same": Bogofilter(scratch / "same"), "own": Bogofilter(scratch / "own")}
    for peer in peers.values():
        peer.learn(first, [one.is_spam for one in first])
    flagged = []
    scores = {name: [] for name in peers}
    nights = Counter()
    snapshots = []
    for number, day in enumerate(days[FIRST_DAYS:], FIRST_DAYS):
        clock.now = day[-1].time
        if number in WRONG_DAYS:
            snapshots.append((site.copy(scratch / f"day{number}" / "site"), day[0].time))
        verdicts, in_junk = zip(*map(site.deliver, day), strict=True)
        flagged += verdicts
        for name, peer in peers.items():
            scores[name] += peer.scores(day)
        peers["same"].learn(day, in_junk)
        judged = zip(day, scores["own"][-len(day) :], strict=True)
        peers["own"].learn(
            day, [one.is_spam if one.is_reported else score >= BOGOFILTER_CUTOFF for one, score in judged]
        )
        if (number - FIRST_DAYS + 1) % every == 0:
            nights[site.retrain()] += 1
    later = [one for day in days[FIRST_DAYS:] for one in day]
    print_replay(later, np.array(flagged), never_retrained, scores, nights)
    return snapshots


def print_replay(mail, flagged, never_retrained, scores, nights):
    is_spam = np.array([one.is_spam for one in mail])

    def result(name, flags):
        missed = ~flags[is_spam]
        lost = flags[~is_spam]
        row(name, f"{100 * missed.mean():.1f}", f"{100 * lost.mean():.2f}")

    columns = (f"Spam missed, % of {is_spam.sum():,}", f"Ham lost, % of {(~is_spam).sum():,}")
    heading("Ten users who report half of the mistakes", "Filter", *columns)
    result("Stockade, retrained every night", flagged)
    result(
        "Stockade's first model, without reports", never_retrained.predict([one.content for one in mail]) != "benign"
    )
    for name, what in (("same", "the same Maildirs"), ("own", "its own verdicts and their corrections")):
        found = np.array(scores[name])
        result(f"bogofilter, trained on {what}", found >= BOGOFILTER_CUTOFF)
        cutoff = np.sort(found[~is_spam])[-1 - flagged[~is_spam].sum()]
        result("the same, at the cutoff that in hindsight loses as much ham as Stockade", found > cutoff)
    print(f"\n{nights[True]} of {nights.total()} retrainings replaced the model.")


def wrong_reports(site, now, mail, clock):
    """One user moves fifty messages the wrong way. The other users' later mail shows what that costs them."""
    clock.now = now
    scratch = site.folder.parent
    culprit = Counter(one.user for one in mail if not one.is_spam and one.time < now).most_common(1)[0][0]
    stored = {
        path.name.partition(":")[0]: path for path in (site.folder / "users" / culprit).rglob("*") if path.is_file()
    }
    latest_first = [one for one in reversed(mail) if one.name in stored]
    spam, ham = ([one for one in latest_first if one.is_spam == side] for side in (True, False))
    others = [one for one in mail if one.time >= now and one.user != culprit]
    is_spam = np.array([one.is_spam for one in others])
    before = site.flags(others)
    honest = site.copy(scratch / "honest")
    honest.retrain()
    after = honest.flags(others)
    cases = {
        "Spam called ham": spam[:N_WRONG],
        "Ham called spam": ham[:N_WRONG],
        "Half of each": spam[: N_WRONG // 2] + ham[: N_WRONG // 2],
    }
    for name, chosen in cases.items():
        assert len(chosen) == N_WRONG
        misled = site.copy(scratch / name)
        for one in chosen:
            path = misled.folder / stored[one.name].relative_to(site.folder)
            content = path.read_bytes()
            path.unlink()
            misled.move(one, content, to_junk=not one.is_spam)
        n_changed = (misled.flags(others) != before).sum()
        replaced = misled.retrain()
        points = 100 * (misled.flags(others).astype(int) - after)
        yield name, (n_changed, 0.0 - points[is_spam].mean(), points[~is_spam].mean(), replaced)


def print_wrong_reports(trials):
    """`trials` holds what `wrong_reports` gave on each day."""
    columns = ("Spam missed after it, points", "Ham lost after it, points", "Models replaced")
    heading("Fifty wrong reports by one user", "Reports", "Others' verdicts changed before retraining", *columns)
    for name in trials[0]:
        n_changed, missed, lost, replaced = zip(*(trial[name] for trial in trials), strict=True)
        cells = (f"{np.mean(points):+.2f} ({min(points):+.2f} to {max(points):+.2f})" for points in (missed, lost))
        row(name, sum(n_changed), *cells, f"{sum(replaced)} of {len(trials)}")


if __name__ == "__main__":
    arguments = options(__doc__, every=1, seed=0)
    corpus = trec_mail(arguments.data, arguments.seed)
    clock = SimpleNamespace(now=corpus[0].time)
    with tempfile.TemporaryDirectory() as name, mock.patch("time.time", lambda: clock.now):
        sites = replay(corpus, Path(name), clock, arguments.every)
        print_wrong_reports([dict(wrong_reports(site, now, corpus, clock)) for site, now in sites])
