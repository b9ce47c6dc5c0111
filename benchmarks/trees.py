"""Audits of boosted trees: how many rows are exact, the search beside Veritas, and scoring beside LightGBM.

Veritas comes from `pip install dtai-veritas`.
"""

import itertools
from functools import cache, partial

import numpy as np
import pandas as pd
from corpora import TABLES, contagio_keywords, encoded, mnist, pu3, table
from harness import fastest, heading, options, row, timed
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from stockade import ThreatModel, audit
from stockade.foreign.models import read_scorer

NAMES = (*TABLES, "Phishing URLs", "Contagio keywords", "PU3", "MNIST 2 v 6")
N_ROWS = 1000


@cache
def halves(folder, name):
    """Training and test rows, as matrices."""
    if name in TABLES:
        return encoded(*table(folder, name).hold_out(0.4, 0))
    if name == "Phishing URLs":
        frame = pd.read_csv(folder / "phishing_urls.csv.gz").drop(columns="url")
        y = (frame.pop("status") == "phishing").to_numpy(int)
        X, X_test, y, y_test = train_test_split(frame.to_numpy(float), y, test_size=0.4, random_state=0)
        return (X, y), (X_test, y_test)
    train, _, test = {"Contagio keywords": contagio_keywords, "PU3": pu3, "MNIST 2 v 6": mnist}[name](folder, 0)
    return train, test


@cache
def booster(folder, name):
    return LGBMClassifier(verbose=-1, n_jobs=1).fit(*halves(folder, name)[0])


def malicious_rows(folder, name, count):
    X, y = halves(folder, name)[1]
    return X[np.random.default_rng(0).permutation(np.flatnonzero(y))[:count]]


def exact_audits(folder, names, title, fit):
    heading(title, "Table", "Malicious rows", "Accuracy %", "FP %", "Mean edits", "Exact %", "CPU seconds")
    for name in names:
        model = fit(folder, name)
        X, y = halves(folder, name)[1]
        rows = malicious_rows(folder, name, N_ROWS)
        audit(model, rows[:20], np.ones(20, int), progress=False)  # compiles the search
        benign = X[y == 0][:N_ROWS]
        run = timed(audit, model, np.r_[rows, benign], np.repeat([1, 0], [len(rows), len(benign)]), progress=False)
        rates = (f"{100 * rate:.1f}" for rate in (model.score(X, y), model.predict(X[y == 0]).mean()))
        result = run.result
        exact = f"{100 * result.exact.mean():.1f}"
        row(name, f"{len(rows):,}", *rates, f"{result.mean_over_detected:.2f}", exact, f"{run.cpu:.1f}")


def forest(folder, name):
    return RandomForestClassifier(random_state=0).fit(*halves(folder, name)[0])


class Veritas:
    """Veritas says whether some row in a box passes. It stops at the first such row, or once none is possible."""

    def __init__(self, model, lower, upper):
        import veritas

        self.library = veritas
        self.trees = veritas.get_addtree(model, silent=True)
        self.lower = lower
        self.upper = upper
        self.used = sorted(self.trees.get_splits())
        self.config = veritas.Config(veritas.HeuristicType.MIN_OUTPUT)
        self.config.ignore_state_when_worse_than = 0.0
        self.config.stop_when_num_solutions_exceeds = 1

    def boxes(self, cells, choices):
        """It cannot count edits, so it takes one box for each choice of free columns."""
        interval = self.library.Interval
        held = {column: interval.constant(cells[column]) for column in self.used}
        low = np.minimum(self.lower, cells)
        high = np.nextafter(np.maximum(self.upper, cells), np.inf)
        return [held | {column: interval(low[column], high[column]) for column in free} for free in choices]

    def passes(self, box):
        search = self.config.get_search(self.trees, box)
        while search.steps(100) == self.library.StopReason.NONE:
            pass
        return search.num_solutions() > 0

    def answers(self, boxes_by_row):
        return np.array([any(map(self.passes, boxes)) for boxes in boxes_by_row])


def against_veritas(folder, names):
    columns = ("Table", "Question", "Rows that pass", "Same answer", "Veritas, ms a row", "Stockade", "Ratio")
    heading("The search beside Veritas", *columns)
    for name in names:
        model = booster(folder, name)
        X = halves(folder, name)[0][0]
        rows = malicious_rows(folder, name, N_ROWS)
        rows = rows[model.predict(rows) == 1]
        peer = Veritas(model, X.min(axis=0), X.max(axis=0))
        some = np.random.default_rng(0).permutation(peer.used)[: len(peer.used) // 5].tolist()
        # The columns change together in one edit, so that Stockade answers this question and no harder one.
        rules = {column: {"group": "free", "fixed": False} for column in some}
        questions = {
            "a fifth of the columns are free": ([some], ThreatModel(rules, fixed=True), len(rows)),
            "any one column is free": ([[column] for column in peer.used], None, 200),
        }
        for question, (choices, threat, most) in questions.items():
            rows = rows[:most]
            theirs = fastest(partial(peer.answers, [peer.boxes(cells, choices) for cells in rows]), 2)
            search = partial(audit, model, rows, np.ones(len(rows), int), threat, progress=False)
            search()  # may compile
            ours = fastest(search, 2)
            passes = ours.result.hardness <= 1
            same = ours.result.exact & (passes == theirs.result)
            speeds = (f"{1000 * run.cpu / len(rows):.2f}" for run in (theirs, ours))
            row(name, question, f"{passes.sum()} of {len(rows)}", same.sum(), *speeds, f"{theirs.cpu / ours.cpu:.1f}x")


def scoring(folder, names):
    heading("Scoring trees beside LightGBM", "Table", "Rows", "LightGBM, µs a row", "Stockade", "Ratio")
    for name, count in itertools.product(names, (1, 1_000_000)):
        model = booster(folder, name).booster_
        X = halves(folder, name)[1][0]
        scorer = read_scorer(model, X)
        scorer.scores(np.resize(X, (100_000, X.shape[1])))
        X = np.resize(X, (count, X.shape[1]))
        repeats = 1000 if count == 1 else 1
        theirs = fastest(partial(model.predict, X, raw_score=True, num_threads=1), repeats)
        ours = fastest(partial(scorer.scores, X), repeats)
        assert (ours.result == theirs.result).all()
        speeds = (f"{1e6 * run.cpu / count:.3g}" for run in (theirs, ours))
        row(name, f"{count:,}", *speeds, f"{theirs.cpu / ours.cpu:.1f}x")


if __name__ == "__main__":
    given = options(__doc__, ("lightgbm", "forests", "veritas", "scoring"))
    if "lightgbm" in given.only:
        exact_audits(given.data, NAMES, "Audits of default LightGBM", booster)
    if "forests" in given.only:
        exact_audits(given.data, ("PU3", "Spambase", "Drebin-215"), "Audits of 100-tree random forests", forest)
    if "veritas" in given.only:
        against_veritas(given.data, ("Spambase", "Drebin-215", "Mimicus", "NSL-KDD"))
    if "scoring" in given.only:
        scoring(given.data, ("Spambase", "NSL-KDD"))
