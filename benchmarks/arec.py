"""AREC: hardness on PU3, and the cost of its search beside Algorithm 1 on scikit-learn's SVC."""

import numpy as np
from corpora import encoded, mnist, pu3, table
from harness import heading, isolated, options, row, spread, timed
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from stockade import ARECClassifier, audit

PAPER = {"linear": {"C": 1}, "rbf": {"C": 100, "gamma": 0.01}}


def wrapper_seconds(X, y, order, kernel, samples=150):
    """CPU time of Algorithm 1 with SVC, from fits sampled evenly over all candidates. Scoring them is left out."""
    random = np.random.default_rng(0)
    count = len(order)
    steps = np.repeat(np.arange(count), np.arange(count, 0, -1))
    seconds = []
    for step in steps[np.linspace(0, len(steps) - 1, samples).astype(int)]:
        subset = [*order[:step], random.choice(order[step:])]
        rows = random.permutation(len(y))[: len(y) * 4 // 5]
        seconds.append(timed(SVC(kernel=kernel, **PAPER[kernel]).fit, X[np.ix_(rows, subset)], y[rows]).cpu)
    return 5 * len(steps) * np.mean(seconds)


def fit_once(X, y, settings):
    ARECClassifier(**settings).fit(X[:, :20], y)  # compiling is measured elsewhere
    return timed(ARECClassifier(random_state=0, **settings).fit, X, y)


def speed_tables(folder):
    """PU3's words, and two tables of fractions."""
    spambase, labels = encoded(table(folder, "Spambase"))[0]
    images, digits = mnist(folder, 0)[0]
    return {
        "PU3": pu3(folder, 0)[0],
        "Spambase": (minmax_scale(spambase).clip(0, 1), labels),
        "MNIST": (images[:, np.argsort(-images.std(axis=0))[:150]], digits),
    }


def hardness(folder, splits, exact_splits):
    columns = "Model", "Splits", "Accuracy %", "False positives %", "Mean edits over detected rows"
    heading("PU3, 200 words, linear; Algorithm 3 with the averaged gradient (not exact)", *columns)
    models = {
        "AREC, shortlist": (lambda seed: ARECClassifier(random_state=seed), splits),
        "AREC, exact search": (lambda seed: ARECClassifier(search="exact", random_state=seed), exact_splits),
    }
    for name, (make, count) in models.items():
        audits = []
        for seed in range(count):
            train, _, test = pu3(folder, seed)
            audits.append(audit(make(seed).fit(*train), *test, attack="gradient", tries=(1,), progress=False))
        accuracy, false_positives, edits = np.transpose(
            [(a.accuracy, a.false_positive_rate, a.mean_over_detected) for a in audits]
        )
        row(name, count, spread(accuracy, 1, 100), spread(false_positives, 1, 100), spread(edits))


def speed_cells(X, y, kernel, search):
    settings = {"kernel": kernel, "search": search}
    one, peak = isolated(fit_once, X, y, settings | {"n_jobs": 1})
    with threadpool_limits(1):
        wrapper = wrapper_seconds(X, y, one.result.feature_order_, kernel)
    two = fit_once(X, y, settings | {"n_jobs": 2})
    return f"{wrapper:.0f}", f"{one.cpu:.1f}", f"{wrapper / one.cpu:.0f}x", f"{one.wall / two.wall:.2f}x", f"{peak:.0f}"


def speed(folder):
    tables = speed_tables(folder)
    columns = "Kernel", "Algorithm 1 on SVC, CPU s", "Stockade, CPU s", "Ratio", "Gain from two threads", "Peak MB"
    heading("The exact search", "Data", *columns)
    for name, (X, y) in tables.items():
        for kernel in PAPER:
            row(f"{name}, {len(y):,} x {X.shape[1]}", kernel, *speed_cells(X, y, kernel, "exact"))
    heading("The approximate shortlist on PU3", *columns)
    for kernel in PAPER:
        row(kernel, *speed_cells(*tables["PU3"], kernel, "shortlist"))


if __name__ == "__main__":
    given = options(__doc__, ("hardness", "speed"), splits=10, exact_splits=10)
    if "hardness" in given.only:
        hardness(given.data, given.splits, given.exact_splits)
    if "speed" in given.only:
        speed(given.data)
