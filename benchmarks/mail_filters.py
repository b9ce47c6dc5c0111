"""What the mail benchmarks share: the corpora split by date, the filters that are compared, and edits to messages."""

import random
import re
import subprocess
import tempfile
from dataclasses import replace
from email.message import EmailMessage
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from corpora import archive_files
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from stockade.detector.sources import Sources
from stockade.detector.trainers import fit_detector
from stockade.detector.training import Training
from stockade.formats.mail.content import read_content
from stockade.formats.mail.mime.message import parse_mail
from stockade.kinds.mail.evasion.editor import edited_message, with_forged_header
from stockade.kinds.mail.features.tokens import mail_tokens, sender_fields
from stockade.kinds.mail.fingerprints import date_of, fingerprint_of
from stockade.kinds.mail.kind import MAIL
from stockade.kinds.mail.weights import token_weights

CUTS = (0.5, 0.6, 0.7)  # the share of each class that is trained on
ENRON = ("Enron 1", "Enron 3", "Enron 5")
CORPORA = ("SpamAssassin", "TREC", *ENRON)
SVM_BYTES = 3000

_OF_THE_TEXT = re.compile(rb"(?im)^(?:subject|content-[\w-]+):.*\n(?:[ \t].*\n)*")

scanned = lru_cache(maxsize=8000)(mail_tokens)


class Mail(NamedTuple):
    spam: tuple[bytes, ...]
    ham: tuple[bytes, ...]


@cache
def corpus(folder, name):
    """Each class in order of date, with only the first of any copies."""
    if name == "SpamAssassin":
        files = archive_files(folder, "spamassassin")
    elif name == "TREC":
        files = archive_files(folder, "trec07_sample")
    else:
        files = {
            path: message for path, message in archive_files(folder, "enron").items() if f"enron{name[-1]}/" in path
        }
    found = []
    for path, message in files.items():
        content = read_content(message, training=True)
        found.append(
            (_arrival(name, Path(path), content), fingerprint_of(content), "spam" in Path(path).parent.name, message)
        )
    firsts = {}
    for _, fingerprint, is_spam, message in sorted(found, key=lambda entry: entry[0]):
        firsts.setdefault(fingerprint, (is_spam, message))
    return Mail(*(tuple(message for is_spam, message in firsts.values() if is_spam == side) for side in (True, False)))


def _arrival(name, path, content):
    """TREC's files are numbered by arrival, and Enron's have the date in their names."""
    if name == "SpamAssassin":
        return np.nan_to_num(date_of(content), nan=-np.inf)
    return path.name.split(".")[1 if name in ENRON else 0]


def split(mail, share):
    """The earliest `share` of each class, and the rest."""
    ends = [round(share * len(messages)) for messages in mail]
    return Mail(mail.spam[: ends[0]], mail.ham[: ends[1]]), Mail(mail.spam[ends[0] :], mail.ham[ends[1] :])


def cut_for(benign, rate):
    """Exactly the highest score that passes: bogofilter's crowd together too closely for any margin."""
    return np.sort(benign)[-1 - int(rate * len(benign))]


def mbox(messages):
    envelope = b"From x@example.org Mon Jan  1 00:00:00 2001\n"
    bodies = (message.partition(b"\n")[2] if message.startswith(b"From ") else message for message in messages)
    return b"".join(envelope + body.replace(b"\nFrom ", b"\n>From ") + b"\n\n" for body in bodies)


class Stockade:
    """Trains and scans as the commands do. `weight` has what each token adds to a score."""

    def __init__(self, mail, model="tiered"):
        examples = MAIL.read_examples(Sources(malicious=mail.spam, benign=mail.ham, n_jobs=1))
        self.detector = fit_detector(replace(examples, notes=[]), Training(model, n_jobs=1))
        self.weight = dict(zip(self.detector.recipe.vocabulary, token_weights(self.detector.scorer), strict=False))

    def scores(self, messages):
        return self.detector.scorer.scores(self.detector.recipe.encode_samples(list(map(scanned, messages))))


class Bogofilter:
    """Its own threshold is taken as 0.5. It reads every header, the receiving site's too."""

    def __init__(self, mail):
        self.folder = tempfile.TemporaryDirectory()
        self.run(["-s"], mbox(mail.spam))
        self.run(["-n"], mbox(mail.ham))
        dump = subprocess.run(["bogoutil", "-d", f"{self.folder.name}/wordlist.db"], capture_output=True, check=True)
        lines = map(str.split, dump.stdout.decode("ascii", "replace").splitlines())
        self.weight = {
            word: np.log((int(bad) + 0.01) / len(mail.spam) / ((int(good) + 0.01) / len(mail.ham)))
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


class FourGramSVM:
    """A linear SVM on the 4-grams of a raw message's first bytes."""

    def __init__(self, mail):
        messages = mail.spam + mail.ham
        self.grams = np.unique(np.concatenate([_grams(message) for message in messages]))
        self.svm = LinearSVC(C=100, random_state=0).fit(self.rows(messages), np.arange(len(messages)) < len(mail.spam))
        counter = CountVectorizer(token_pattern=r"\b[a-z]{2,24}\b", encoding="latin-1", min_df=3)
        words = counter.fit(message[:SVM_BYTES] for message in mail.ham).get_feature_names_out()
        self.weight = dict(
            zip(words, self.present([f" {word} ".encode() for word in words]) @ self.svm.coef_[0], strict=True)
        )

    def present(self, messages):
        grams = [_grams(message) for message in messages]
        keys = np.concatenate(grams)
        columns = self.grams.searchsorted(keys) % len(self.grams)
        starts = np.cumsum([0, *map(len, grams)], dtype=np.int32)
        cells = (1.0 * (self.grams[columns] == keys), columns.astype(np.int32), starts)
        return sparse.csr_array(cells, shape=(len(messages), len(self.grams)))

    def rows(self, messages):
        return normalize(self.present(messages))

    def scores(self, messages):
        return self.svm.decision_function(self.rows(messages))


def _grams(message):
    text = np.frombuffer(message[:SVM_BYTES], np.uint8)
    return np.unique(sliding_window_view(text, 4).copy().view("<u4"))


FILTERS = {"Stockade": Stockade, "bogofilter": Bogofilter, "4-gram SVM": FourGramSVM}


def padded(messages, weight, count):
    """Each message with the best `count` words that it lacks in front of its visible text."""
    words = sorted((token for token in weight if token.isalpha()), key=weight.get)[: count + 500]
    shown = (scanned(message).shown for message in messages)
    return [
        edited_message(message, [word for word in words if word not in present][:count], [])
        for message, present in zip(messages, shown, strict=True)
    ]


def with_donors(messages, ham):
    return zip(messages, random.Random(0).choices(ham, k=len(messages)), strict=True)


def under_headers(spam, ham):
    """Each spam with what a ham's sender wrote in its header. The Received lines stay the spam's own."""
    return [
        with_forged_header(message, sender_fields(parse_mail(donor).fields))
        for message, donor in with_donors(spam, ham)
    ]


def under_whole_header(messages, ham):
    """Each message with a ham's whole header but for the subject and the body's type, as from a stolen account."""
    swapped = []
    for message, donor in with_donors(messages, ham):
        head, _, body = message.replace(b"\r\n", b"\n").partition(b"\n\n")
        borrowed = _OF_THE_TEXT.sub(b"", donor.replace(b"\r\n", b"\n").partition(b"\n\n")[0] + b"\n")
        swapped.append(borrowed + b"".join(_OF_THE_TEXT.findall(head + b"\n")) + b"\n" + body)
    return swapped


def written(subject, text, attached=None):
    """A plain message with no more than a subject in its header, and perhaps a text file."""
    message = EmailMessage()
    message["Subject"] = subject
    message.set_content(text, cte="8bit")
    if attached:
        message.add_attachment(attached, filename="notes.txt")
    return message.as_bytes()
