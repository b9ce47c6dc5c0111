"""The audit's speed and strength, beside SecML and ART.

The peers need their own environment, on Python 3.10:
    python3.10 -m venv .venv-peers && .venv-peers/bin/pip install -r benchmarks/requirements-peers.txt
"""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from corpora import pu3
from harness import fastest, heading, options, row
from sklearn.svm import SVC

from stockade import audit


def against_peers(folder, python, n_rows):
    columns = (
        "Model",
        "Attack",
        "ms a row",
        "Against SecML",
        "Edits, against the fewest found",
        "Not evaded",
        "Proven %",
    )
    heading(f"PU3, 200 words, two-way flips; edits on the first {n_rows} detected rows", *columns)
    (X, y), _, (X_test, y_test) = pu3(folder, 0)
    for kernel, model in {"linear": SVC(kernel="linear"), "rbf": SVC(C=100, gamma=0.01)}.items():
        model.fit(X, y)
        rows = X_test[(y_test == 1) & (model.decision_function(X_test) > 0.01)]
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, X=X, y=y, rows=rows[:n_rows])
            command = [python, Path(__file__).with_name("peer_attacks.py"), file.name, kernel]
            peers = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
        found = {name: (np.array(edits), seconds / n_rows, "") for name, (edits, seconds) in peers.items()}
        for name, attack in {"Stockade, default": "best", "Stockade, Algorithm 3": "gradient"}.items():
            run = fastest(partial(audit, model, rows, np.ones(len(rows), int), attack=attack))
            found[name] = run.result.hardness[:n_rows], run.wall / len(rows), f"{100 * run.result.exact.mean():.0f}"
        fewest = np.min([edits for edits, *_ in found.values()], axis=0)
        for name, (edits, seconds, proven) in found.items():
            evaded = np.isfinite(edits)
            speed = f"{1000 * seconds:.3g}", f"{found['SecML PGD-LS'][1] / seconds:.3g}x"
            row(kernel, name, *speed, f"{edits[evaded].sum() / fewest[evaded].sum():.3f}x", (~evaded).sum(), proven)


if __name__ == "__main__":
    given = options(__doc__, peer_python=".venv-peers/bin/python", rows=100)
    against_peers(given.data, given.peer_python, given.rows)
