"""Adversarial feature selection as a transformer."""

from typing import Any

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.validation import check_is_fitted

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.models.base import Classifier, require_count
from stockade.models.training_set import Task
from stockade.papers.arec.bank import fit_bank
from stockade.papers.arec.paper_svm import SearchingSVM


class AdversarialFeatureSelector(SelectorMixin, SearchingSVM):
    """Keeps the features that AREC's search ranks first. With an SVM after it, this is the paper's AFS.

    Parameters
    ----------
    n_features_to_select : half of the features by default.

    The other parameters are those of `ARECClassifier`.

    Attributes
    ----------
    feature_order_ : array of shape (features,). The kept features come first.
    support_ : boolean array of shape (columns,).

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> AdversarialFeatureSelector(pos_label=0).fit_transform(X, y).shape
    (569, 15)
    """

    def __init__(
        self,
        n_features_to_select: int | None = None,
        *,
        kernel: str = "linear",
        C: float | None = None,
        gamma: float = 0.01,
        security_weight: float = 0.5,
        search: str = "shortlist",
        shortlist_size: int = 6,
        direction: str = "forward",
        n_folds: int = 5,
        threat: ThreatModel | Limits | None = None,
        checkpoint: PathLike | None = None,
        pos_label: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = None,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.security_weight = security_weight
        self.search = search
        self.shortlist_size = shortlist_size
        self.direction = direction
        self.n_folds = n_folds
        self.threat = threat
        self.checkpoint = checkpoint
        self.pos_label = pos_label
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _select(self, task: Task) -> Array:
        available = task.limits.n_features
        size = max(1, available // 2) if self.n_features_to_select is None else self.n_features_to_select
        require_count("n_features_to_select", size)
        if size > available:
            raise StockadeError(f"n_features_to_select is {size}, but X has only {available} feature(s); lower it.")
        self.feature_order_ = self._order(task, size, size)
        self.support_ = np.isin(task.limits.owner, self.feature_order_[:size])
        return self.feature_order_[:size]

    def _fit(self, task: Task) -> None:
        self._select(task)

    def _get_support_mask(self) -> Array:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags


class SelectedFeaturesSVC(Classifier, AdversarialFeatureSelector):
    """The selector and its SVM in one model, as `stockade train --model afs` saves it."""

    def _fit(self, task: Task) -> None:
        self.scorer_ = fit_bank(task, [self._select(task)], self._kernel, self._penalty, self.n_jobs)
