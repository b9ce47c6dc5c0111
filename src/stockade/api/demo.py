"""The experiments behind `stockade demo`."""

from collections.abc import Sequence

import numpy as np
from sklearn.datasets import load_digits

from stockade.api.compare import run_trials
from stockade.api.generated_mail import generated_mail
from stockade.auditing.record import Audit
from stockade.core.bulk import MESSAGES
from stockade.detector.registry import read_training
from stockade.detector.sources import Sources
from stockade.detector.training import Training

RATE = 0.01


def digit_audits(models: Sequence[str]) -> dict[str, Audit]:
    """scikit-learn's 1,797 small images of digits, with 5 to 9 as the malicious class."""
    images, digits = load_digits(return_X_y=True)
    table = {f"pixel {number}": column for number, column in enumerate(images.T)}
    table["class"] = np.where(digits >= 5, "malicious", "benign")
    return _audits(Sources([table], label="class"), Training(), models)


def mail_audits(models: Sequence[str]) -> dict[str, Audit]:
    spam = generated_mail(150, spam=True, seed=0)
    ham = generated_mail(350, spam=False, seed=1)
    with MESSAGES.expecting_little():  # nor would other processes pay, as each has to load everything again
        return _audits(Sources(malicious=spam, benign=ham, n_jobs=1), Training(n_jobs=1), models)


def _audits(sources: Sources, training: Training, models: Sequence[str]) -> dict[str, Audit]:
    """Each model on the same held-out part, at the same false-positive rate."""
    examples = read_training(sources)
    comparison = run_trials(examples, training, models, n_splits=1, rate=RATE, by_date=False)
    return {model: trial.audit for model, (trial,) in comparison.runs.items()}
