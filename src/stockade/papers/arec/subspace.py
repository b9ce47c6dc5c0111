"""The random subspace ensemble that the AREC paper calls RSE."""

from typing import Any

import numpy as np

from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.models.banks.scorer import LinearScorer
from stockade.models.base import Classifier, require_count, require_number
from stockade.models.training_set import Task
from stockade.papers.arec.bank import fit_bank
from stockade.papers.arec.paper_svm import PaperSVM


class RandomSubspaceSVC(Classifier, PaperSVM):
    """The mean score of SVMs that each see a random share of the features.

    Parameters
    ----------
    n_estimators : 100 by default.
    max_features : the share that each SVM sees, 0.5 by default, and never fewer than two.
    threat : only says which columns form one feature; the model is not trained against it.

    The other parameters are those of `ARECClassifier`.

    Attributes
    ----------
    subsets_ : array of shape (n_estimators, features per SVM).

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> RandomSubspaceSVC(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    cross_validates = False

    def __init__(
        self,
        kernel: str = "linear",
        *,
        C: float | None = None,
        gamma: float = 0.01,
        n_estimators: int = 100,
        max_features: float = 0.5,
        threat: ThreatModel | Limits | None = None,
        pos_label: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = None,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.threat = threat
        self.pos_label = pos_label
        self.n_jobs = n_jobs
        self.random_state = random_state

    def check_parameters(self) -> None:
        super().check_parameters()
        require_count("n_estimators", self.n_estimators)
        if self.max_features != 1:
            require_number("max_features", self.max_features, 0, 1)

    def _fit(self, task: Task) -> None:
        random = np.random.default_rng(task.seed)
        count = task.limits.n_features
        size = max(min(2, count), int(count * self.max_features))
        self.subsets_ = np.sort([random.choice(count, size, replace=False) for _ in range(self.n_estimators)])
        bank = fit_bank(task, list(self.subsets_), self._kernel, self._penalty, self.n_jobs)
        if isinstance(bank, LinearScorer):  # a mean of linear models is one linear model
            bank = LinearScorer(weights=bank.weights.mean(axis=0, keepdims=True), bias=bank.bias.mean(keepdims=True))
        self.scorer_ = bank
