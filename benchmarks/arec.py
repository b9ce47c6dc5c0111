"""AREC on PU3: hardness, and the cost of its search beside Algorithm 1 on scikit-learn's SVC."""

import numpy as np
from corpora import pu3
from harness import heading, isolated, options, row, spread, timed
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


def fit_once(folder, seed, settings):
    X, y = pu3(folder, seed)[0]
    ARECClassifier(**settings).fit(X[:, :6], y)  # compiling is measured elsewhere
    return timed(ARECClassifier(random_state=seed, **settings).fit, X, y)


def hardness(folder, splits, exact_splits):
    columns = "Model", "Splits", "Accuracy %", "False positives %", "Mean edits over detected rows"
    heading("PU3, 200 words, linear; Algorithm 3 with the averaged gradient (not exact)", *columns)
    models = {
        "Plain SVM": (lambda seed: SVC(kernel="linear"), splits),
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


def speed(folder):
    columns = (
        "Kernel",
        "Search",
        "Algorithm 1 on SVC, CPU s",
        "Stockade, CPU s",
        "Ratio",
        "Gain from two threads",
        "Peak MB",
    )
    heading("The whole fit on PU3", *columns)
    for kernel in PAPER:
        for search in ("shortlist", "exact"):
            one, peak = isolated(fit_once, folder, 0, {"kernel": kernel, "search": search, "n_jobs": 1})
            two = fit_once(folder, 0, {"kernel": kernel, "search": search, "n_jobs": 2})
            with threadpool_limits(1):
                wrapper = wrapper_seconds(*pu3(folder, 0)[0], one.result.feature_order_, kernel)
            ratios = f"{wrapper / one.cpu:.0f}x", f"{one.wall / two.wall:.2f}x"
            row(kernel, search, f"{wrapper:.0f}", f"{one.cpu:.1f}", *ratios, f"{peak:.0f}")


if __name__ == "__main__":
    given = options(__doc__, ("hardness", "speed"), splits=10, exact_splits=10)
    if "hardness" in given.only:
        hardness(given.data, given.splits, given.exact_splits)
    if "speed" in given.only:
        speed(given.data)
