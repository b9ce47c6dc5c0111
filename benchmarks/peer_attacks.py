"""Runs in the peers' own environment: attacks.py calls it with a file of rows, and reads one JSON line."""

import json
import sys
import time
import warnings

import numpy as np
from art.attacks.evasion import SaliencyMapMethod
from art.estimators.classification import SklearnClassifier
from secml.adv.attacks.evasion import CAttackEvasionPGDLS
from secml.array import CArray
from secml.data import CDataset
from secml.ml.classifiers import CClassifierSVM
from secml.ml.kernels import CKernelRBF
from sklearn.svm import SVC

MAX_EDITS = 30


def secml_edits(X, y, rows, kernel):
    """SecML's attack takes a budget, so the budget grows until a row evades. Only the last call is timed."""
    model = CClassifierSVM(C=100, kernel=CKernelRBF(gamma=0.01)) if kernel == "rbf" else CClassifierSVM(C=1)
    model.fit(CArray(X), CArray(y))
    attacks = [
        CAttackEvasionPGDLS(
            model,
            CDataset(X, y),
            double_init=False,
            distance="l1",
            dmax=budget,
            lb=0,
            ub=1,
            y_target=0,
            solver_params={"eta": 1, "eta_min": 1, "eps": 1e-4, "max_iter": 100},
        )
        for budget in range(1, MAX_EDITS + 1)
    ]
    edits = []
    seconds = 0.0
    for row in rows:
        count = np.inf
        for attack in attacks:
            start = time.perf_counter()
            label, _, moved, _ = attack.run(CArray(row), CArray([1]))
            last = time.perf_counter() - start
            if label.item() == 0:
                count = int((moved.X.tondarray().ravel() != row).sum())
                break
        edits.append(count)
        seconds += last
    return edits, seconds


def art_edits(X, y, rows, kernel):
    model = (SVC(C=100, gamma=0.01) if kernel == "rbf" else SVC(kernel="linear")).fit(X, y)
    attack = SklearnClassifier(model, clip_values=(0, 1))
    edits = []
    start = time.perf_counter()
    for step in (1.0, -1.0):  # JSMA moves one way at a time; it gets the better of the two
        moved = SaliencyMapMethod(attack, theta=step, gamma=1.0, verbose=False).generate(
            rows, np.tile([1, 0], (len(rows), 1))
        )
        edits.append(np.where(model.predict(moved) == 0, (moved != rows).sum(axis=1), np.inf))
    return np.min(edits, axis=0).tolist(), (time.perf_counter() - start) / 2


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    arrays = np.load(sys.argv[1])
    problem = arrays["X"], arrays["y"], arrays["rows"], sys.argv[2]
    print(json.dumps({"SecML PGD-LS": secml_edits(*problem), "ART JSMA": art_edits(*problem)}))
