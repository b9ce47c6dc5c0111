"""The experiments behind `stockade demo`."""

from collections.abc import Sequence

import numpy as np
from sklearn.datasets import load_digits

from stockade.api.comparing import compare
from stockade.api.generated_mail import generated_mail
from stockade.auditing.record import Audit
from stockade.detector.registry import read_training
from stockade.detector.sources import Sources
from stockade.detector.training import Training

RATE = 0.01


def digit_audits(models: Sequence[str]) -> dict[str, Audit]:
    """scikit-learn's 1,797 small images of digits, with 5 to 9 as the malicious class."""
    images, digits = load_digits(return_X_y=True)
    table = {f"pixel {number}": column for number, column in enumerate(images.T)}
    table["class"] = np.where(digits >= 5, "malicious", "benign")
    return _audits(Sources([table], label="class"), models)


def mail_audits(models: Sequence[str]) -> dict[str, Audit]:
    spam = generated_mail(300, spam=True, seed=0)
    ham = generated_mail(700, spam=False, seed=1)
    return _audits(Sources(malicious=spam, benign=ham), models)


def _audits(sources: Sources, models: Sequence[str]) -> dict[str, Audit]:
    """Each model on the same held-out part, at the same false-positive rate."""
    examples = read_training(sources)
    comparison = compare(examples, Training(), models, n_splits=1, rate=RATE, by_date=False)
    return {model: trial.audit for model, (trial,) in comparison.runs.items()}
