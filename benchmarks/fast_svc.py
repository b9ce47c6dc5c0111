"""FastSVC beside scikit-learn's SVC and scikit-learn-intelex, all with an RBF kernel."""

from functools import partial

import numpy as np
from corpora import encoded, mnist_twos_and_sixes, nsl_kdd, table
from harness import fastest, heading, options, row
from sklearn.datasets import make_classification
from sklearn.svm import SVC
from sklearnex.svm import SVC as IntelexSVC

from stockade import FastSVC


def problems(folder):
    yield "NSL-KDD, 100,000 rows, C=10, gamma=0.1", *nsl_kdd(folder, 100_000), {"C": 10, "gamma": 0.1}
    yield "MNIST 2 v 6, 11,876 rows", *(mnist_twos_and_sixes(folder, part) for part in ("train", "t10k")), {}
    X, y = make_classification(30_000, 20, n_informative=10, flip_y=0.2, random_state=0)
    yield "Generated, 20,000 rows, a tenth mislabelled", (X[:20_000], y[:20_000]), (X[20_000:], y[20_000:]), {}
    train, test = encoded(*table(folder, "Spambase").hold_out(0.3, 0))
    yield "Spambase, 3,200 rows", train, test, {}
    yield "Spambase, 320 rows", (train[0][::10], train[1][::10]), test, {}


if __name__ == "__main__":
    given = options(__doc__)
    heading(
        "RBF SVMs",
        "Data",
        "Solver",
        "Speed of fitting",
        "Speed of predicting",
        "Accuracy %",
        "Support vectors",
        "Gap",
    )
    FastSVC().fit(np.eye(4), [0, 1, 0, 1])
    for name, train, (X, y), settings in problems(given.data):
        models = {"SVC": SVC, "intelex": IntelexSVC, "FastSVC": FastSVC}
        if name.startswith(("NSL", "Generated")):
            models |= {
                "FastSVC, max_gap=0": partial(FastSVC, max_gap=0),
                "FastSVC, 200 vectors": partial(FastSVC, max_support_vectors=200),
            }
        for solver, make in models.items():
            model = make(**settings)
            fit = fastest(partial(model.fit, *train))
            predict = fastest(partial(model.predict, X))
            if solver == "SVC":
                baseline = fit.wall, predict.wall
            speeds = [f"{base / run.wall:.1f}x" for run, base in zip((fit, predict), baseline, strict=True)]
            gap = f"{model.duality_gap_:.2%}" if isinstance(model, FastSVC) else ""
            row(
                name if solver == "SVC" else "",
                solver,
                *speeds,
                f"{100 * (predict.result == y).mean():.2f}",
                f"{len(model.support_):,}",
                gap,
            )
