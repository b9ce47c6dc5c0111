"""Mimicry: what is still caught when malicious rows copy a random benign row, beside default LightGBM."""

import numpy as np
from corpora import SECURITY_TABLES, table
from harness import heading, options, row

from stockade.api.auditing import at_false_positive_rate
from stockade.auditing.mimicry import mimicry_of
from stockade.detector.trainers import fit_detector
from stockade.detector.training import Training

MODELS = ("tiered", "lightgbm")
N_TRAINING = 7000
RATE = 0.01


def caught(train, test, model):
    """The percentages that are caught unedited, and after copying a tenth and a third of the columns."""
    detector = at_false_positive_rate(fit_detector(train, Training(model, random_state=0, n_jobs=1)), test, RATE)
    target = detector.kind.target(detector, test)
    copied = mimicry_of(target, target.actions, seed=0).by_share
    shares = target.flags(target.values[target.malicious]).mean(), copied[0.1], copied[1 / 3]
    return " / ".join(f"{100 * share:.1f}" for share in shares)


if __name__ == "__main__":
    given = options(__doc__)
    heading("Mimicry", "Table", "Stockade", "LightGBM")
    for name in SECURITY_TABLES:
        train, test = table(given.data, name).hold_out(0.3, 0)
        train = train.take(np.sort(np.random.default_rng(0).permutation(len(train))[:N_TRAINING]))
        row(name, *(caught(train, test, model) for model in MODELS))
