"""The public data sets, read from the folder given as --data. docs/benchmarks.md lists the files."""

import gzip
import re
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import train_test_split

from stockade import read_documents
from stockade.core.ranking import information_gain
from stockade.detector.sources import Sources
from stockade.formats.mail.phishing import phishing_features
from stockade.kinds.table.fitting import fit_recipe
from stockade.kinds.table.kind import TABLE


def thirds(y, seed):
    train, rest = train_test_split(np.arange(len(y)), train_size=1 / 3, stratify=y, random_state=seed)
    return train, *train_test_split(rest, train_size=0.5, stratify=y[rest], random_state=seed)


@cache
def pu3_mails(folder: Path):
    with tarfile.open(folder / "pu3.tar.xz") as archive:
        mails = {
            member.name: archive.extractfile(member).read().decode()
            for member in archive
            if member.isfile() and "/part" in member.name
        }
    names = sorted(mails)
    present = CountVectorizer(binary=True, token_pattern=r"\d+").fit_transform(mails[name] for name in names)
    return present, np.array(["spmsg" in name for name in names], int)


def pu3(folder: Path, seed: int, words: int = 200):
    """Training, surrogate and test thirds. Words are ranked on the training third."""
    present, y = pu3_mails(folder)
    train, surrogate, test = thirds(y, seed)
    best = np.argsort(-information_gain(present[train], y[train]), kind="stable")[:words]
    X = present[:, best].toarray().astype(float)
    return [(X[rows], y[rows]) for rows in (train, surrogate, test)]


@cache
def mnist_twos_and_sixes(folder: Path, part: str):
    def read(kind, offset):
        return np.frombuffer(gzip.decompress((folder / "mnist" / f"{part}-{kind}-ubyte.gz").read_bytes()), "u1")[
            offset:
        ]

    images = read("images-idx3", 16).reshape(-1, 784)
    digits = read("labels-idx1", 8)
    wanted = (digits == 2) | (digits == 6)
    return images[wanted] / 255, (digits[wanted] == 6).astype(int)


def mnist(folder: Path, seed: int):
    """500 training images, 500 for a surrogate, and the 1,990 test images. A 6 is malicious."""
    X, y = mnist_twos_and_sixes(folder, "train")
    train, surrogate = np.random.default_rng(seed).permutation(len(y))[:1000].reshape(2, 500)
    return [(X[train], y[train]), (X[surrogate], y[surrogate]), mnist_twos_and_sixes(folder, "t10k")]


def contagio_keywords(folder: Path, seed: int):
    """Thirds of the PDF keyword table, binarised. Equal rows may cross: it has only 56 distinct malicious ones."""
    table = np.loadtxt(folder / "contagio_keywords.txt.gz")
    X = (table[:, :-1] > 0).astype(float)
    y = (table[:, -1] > 0).astype(int)
    return [(X[rows], y[rows]) for rows in thirds(y, seed)]


TABLES = {
    "Spambase": (["spambase.csv.gz"], {"label": "-1"}),
    "Drebin-215": (["drebin215.csv.gz"], {"label": "class"}),
    "DefenseDroid": (["defensedroid_prs.csv.gz"], {"label": "class"}),
    "Mimicus": (["pdf_mimicus/contagio-ben.csv.gz", "pdf_mimicus/contagio-mal.csv.gz"], {"label": "class"}),
    "PDFMalware2022": (["PDFMalware2022.csv.gz"], {"label": "class"}),
    "NSL-KDD": (["nsl_kdd/KDDTrain+.csv.gz"], {"label": "-2", "ignore": ["-1"]}),
}

SECURITY_TABLES = {
    **TABLES,
    "Phishing pages": (["phishing_urls.csv.gz"], {"label": "status", "ignore": ["url"]}),
    "UNSW-NB15": (["unsw_nb15.csv.gz"], {"label": "label", "ignore": ["id", "attack_cat"]}),
}


@cache
def table(folder: Path, name: str):
    files, options = SECURITY_TABLES[name]
    return TABLE.read_examples(Sources([folder / file for file in files], **options))


def encoded(train, *others):
    """Data sets as matrices, in the encoding that `stockade train` learns from the first."""
    recipe = fit_recipe(train.table, train.malicious, train.unused)
    return [(recipe.encode(recipe.values(part.table)), part.malicious.astype(int)) for part in (train, *others)]


@cache
def archive_files(folder: Path, name: str):
    """The files of an archive, by their paths in it."""
    with tarfile.open(folder / f"{name}.tar.xz") as archive:
        return dict(sorted((member.name, archive.extractfile(member).read()) for member in archive if member.isfile()))


def spamassassin(folder: Path, *folders):
    """Messages from the folders whose names start with these words."""
    return [content for name, content in archive_files(folder, "spamassassin").items() if name.startswith(folders)]


def nazario(folder: Path):
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in archive_files(folder, "nazario").items():
            Path(scratch, name).write_bytes(content)
        return [
            document.content for document in read_documents(scratch) if b"FOLDER INTERNAL DATA" not in document.content
        ]


def phishing_pot(folder: Path):
    """Its publisher replaced every recipient with one address, which would give the label away."""
    files = archive_files(folder, "phishing_pot_1000")
    return [
        re.sub(rb"(?i)phishing@pot", b"you@example.org", content)
        for name, content in files.items()
        if name.endswith(".eml")
    ]


def phishing_experiment(folder: Path):
    """The instance-selection paper's mix, 500 phishing mails and 3,500 ham, as its 16 features."""
    random = np.random.default_rng(0)
    ham = spamassassin(folder, "easy", "hard")
    phishing = nazario(folder)
    messages = [
        group[index]
        for group, count in ((phishing, 500), (ham, 3500))
        for index in random.permutation(len(group))[:count]
    ]
    return np.array([phishing_features(message) for message in messages], float), (np.arange(4000) < 500).astype(int)


def nsl_kdd(folder: Path, n_train: int):
    """Random training rows and the rest. Numbers are log-scaled to [0, 1], and categories are one-hot."""
    data = table(folder, "NSL-KDD")
    order = np.random.default_rng(0).permutation(len(data))
    train = data.take(order[:n_train])
    recipe = fit_recipe(train.table, train.malicious, train.unused)
    values = recipe.values(data.table)[order]
    numeric = ~recipe.columns.categorical
    X = recipe.encode(values)
    logs = np.log1p(values[:, numeric])
    X[:, recipe.first[:-1][numeric]] = logs / np.maximum(logs[:n_train].max(axis=0), 1e-9)
    y = data.malicious[order].astype(int)
    return (X[:n_train], y[:n_train]), (X[n_train:], y[n_train:])
