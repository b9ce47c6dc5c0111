"""The audit's speed and strength, beside SecML and ART.

The peers need their own environment:
    python3 -m venv .venv-peers && .venv-peers/bin/pip install -r benchmarks/requirements-peers.txt
"""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from corpora import encoded, pu3, table
from harness import fastest, heading, options, row
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

from stockade import audit


def against_peers(folder, python, n_rows):
    columns = (
        "Model",
        "Accuracy %",
        "FP %",
        "Attack",
        "ms a row",
        "Against SecML",
        "Mean edits",
        "Not evaded",
        "Proven %",
    )
    heading(f"PU3, 200 words, two-way flips; edits on the first {n_rows} detected rows", *columns)
    (X, y), _, (X_test, y_test) = pu3(folder, 0)
    for kernel, model in {"linear": SVC(kernel="linear"), "rbf": SVC(C=100, gamma=0.01)}.items():
        clean = audit(model.fit(X, y), X_test, y_test)
        rows = X_test[(y_test == 1) & (model.decision_function(X_test) > 0.01)]
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, X=X, y=y, rows=rows[:n_rows])
            command = [python, Path(__file__).with_name("peer_attacks.py"), file.name, kernel]
            peers = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
        found = {name: (np.array(edits), seconds / n_rows, "") for name, (edits, seconds) in peers.items()}
        for name, attack in {"Stockade, default": "best", "Stockade, Algorithm 3": "gradient"}.items():
            run = fastest(partial(audit, model, rows, np.ones(len(rows), int), attack=attack))
            found[name] = run.result.hardness[:n_rows], run.wall / len(rows), f"{100 * run.result.exact.mean():.0f}"
        for name, (edits, seconds, proven) in found.items():
            rates = f"{100 * clean.accuracy:.1f}", f"{100 * clean.false_positive_rate:.1f}"
            speed = f"{1000 * seconds:.3g}", f"{found['SecML PGD-LS'][1] / seconds:.3g}x"
            row(kernel, *rates, name, *speed, f"{edits[np.isfinite(edits)].mean():.2f}", np.isinf(edits).sum(), proven)


def default_audits(folder):
    heading("Default audits", "Model", "Malicious rows", "Seconds", "Accuracy %", "FP %", "Mean edits", "Exact %")
    train, _, test = pu3(folder, 0)
    jobs = [("Linear SVM, PU3", SVC(kernel="linear"), train, test, 10_000)]
    jobs.append(("100-tree forest, PU3", RandomForestClassifier(random_state=0), train, test, 1000))
    for name in ("Spambase", "Drebin-215"):
        data = table(folder, name)
        jobs.append(
            (f"100-tree forest, {name}", RandomForestClassifier(random_state=0), *encoded(*data.hold_out(0.4, 0)), 1000)
        )
    for name, model, train, (X, y), count in jobs:
        rows = np.r_[np.resize(np.flatnonzero(y), count), np.flatnonzero(y == 0)]
        run = fastest(partial(audit, model.fit(*train), X[rows], y[rows], progress=False))
        result = run.result
        rates = (f"{100 * rate:.1f}" for rate in (model.score(X, y), result.false_positive_rate))
        row(
            name,
            f"{count:,}",
            f"{run.wall:.2f}",
            *rates,
            f"{result.mean_over_detected:.2f}",
            f"{100 * result.exact.mean():.0f}",
        )


if __name__ == "__main__":
    given = options(__doc__, ("peers", "audits"), peer_python=".venv-peers/bin/python", rows=100)
    if "peers" in given.only:
        against_peers(given.data, given.peer_python, given.rows)
    if "audits" in given.only:
        default_audits(given.data)
