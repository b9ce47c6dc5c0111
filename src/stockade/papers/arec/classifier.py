"""AREC: a bank of SVMs on nested, adversarially chosen feature subsets, and a random vote among them."""

import secrets
from dataclasses import replace
from typing import Any

import numpy as np

from stockade.core.arrays import Array, Matrix, is_sparse, row_blocks
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.core.parallel.threads import thread_map
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.models.banks.vote import Vote
from stockade.models.base import Classifier, require_count
from stockade.models.training_set import Task
from stockade.papers.arec.bank import fit_bank
from stockade.papers.arec.paper_svm import SearchingSVM


class ARECClassifier(Classifier, SearchingSVM):
    """A random vote among SVMs that see different features: Algorithms 1 and 2 of the AREC paper.

    Features are ordered by cross-validated accuracy plus hardness of evasion. Every prefix longer than half
    of them gets an SVM, and `n_voters` of these decide on each row. Unless all of X lies in [0, 1], columns
    are scaled to unit range first.

    Parameters
    ----------
    kernel : "linear" (default) or "rbf".
    C : the SVM's penalty; by default the paper's, 1 for linear and 100 for RBF.
    gamma : the RBF width, 0.01 by default.
    n_voters : an odd number, 3 by default. A smaller bank votes with as many members as it can.
    security_weight : the paper's lambda, 0.5 by default; 0 selects for accuracy alone.
    search : "shortlist" (default) fits only the `shortlist_size` most promising candidates of each step, on at
        most 3,000 distinct rows. "exact" fits them all, on all rows.
    direction : "forward" (default) adds features; "backward" removes them until half are left.
    n_folds : the number of stratified folds, 5 by default. Equal rows share a fold.
    threat : the `ThreatModel` under which hardness is scored.
    checkpoint : a file in which the search saves its progress, and from which it resumes. It is removed at the end.
    pos_label : the malicious class, `classes_[1]` by default.
    n_jobs : threads; all cores by default. The model does not depend on it.
    random_state : seeds the folds and the vote's key. Without it the key is a secret from the operating system.

    Attributes
    ----------
    feature_order_ : array of shape (features,), best first.
    scorer_ : the bank, smallest member first.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> ARECClassifier(pos_label=0, random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        kernel: str = "linear",
        *,
        C: float | None = None,
        gamma: float = 0.01,
        n_voters: int = 3,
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
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.n_voters = n_voters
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

    def check_parameters(self) -> None:
        super().check_parameters()
        require_count("n_voters", self.n_voters)
        if self.n_voters % 2 == 0:
            raise StockadeError(f"n_voters is {self.n_voters}, which allows ties; use an odd number such as 3.")

    def _fit(self, task: Task) -> None:
        sizes = range(task.limits.n_features // 2 + 1, task.limits.n_features + 1)
        self.feature_order_ = self._order(task, sizes[0], sizes[-1])
        bank = fit_bank(task, [self.feature_order_[:size] for size in sizes], self._kernel, self._penalty, self.n_jobs)
        key = secrets.token_bytes(32) if self.random_state is None else np.random.default_rng(task.seed).bytes(32)
        largest_odd = len(sizes) - 1 + len(sizes) % 2
        self.scorer_ = replace(bank, vote=Vote(min(int(self.n_voters), largest_odd), key))

    def _scores(self, X: Matrix, signs_only: bool) -> Array:
        blocks = list(row_blocks(X.shape[0], X.shape[1], 1 << 21))
        if len(blocks) == 1 or is_sparse(X):
            return self.scorer_.scores(X)
        with thread_map(self.n_jobs) as run:
            return np.concatenate(list(run(lambda block: self.scorer_.scores(X[block]), blocks)))

    def detection_chance(self, X: Any) -> Array:
        """Each row's chance of a malicious verdict over all draws of voters. Use it for ROC curves."""
        X = self.checked(X)
        return self.scorer_.ranking_scores(X)
