"""A drop-in for scikit-learn's binary SVC that is solved on a growing set of margin rows."""

from typing import Any

import numpy as np

from stockade.core.arrays import Array, Matrix, is_sparse, squared_norms
from stockade.core.errors import StockadeError, quote_some, require_choice
from stockade.core.kernels import Kernel
from stockade.core.parallel.threads import thread_map
from stockade.core.splits import shuffled
from stockade.core.threats.columns import Columns
from stockade.models.banks.scorer import Bank, KernelScorer, LinearScorer
from stockade.models.base import Classifier, require_count, require_number
from stockade.models.training_set import Task, TrainingSet
from stockade.papers.svm.kernel_sums import kernel_sums
from stockade.papers.svm.margin_growth import grow_svm
from stockade.papers.svm.reduced_set import reduce_support

THREADS_PAY_ABOVE = 1 << 21  # kernel values


class FastSVC(Classifier):
    """The C-SVM of `sklearn.svm.SVC`, for two classes. Like it, this does not scale the columns.

    Parameters
    ----------
    C, kernel ("rbf", "linear" or "poly"), degree, gamma, coef0, tol, class_weight : as in `SVC`.
    max_gap : stop once the objective is proven within this share of the full SVM's; 0.05 by default. With 0 it
        runs on to the full solution, as it always does on up to 4,000 distinct rows.
    max_support_vectors : if given, a larger model is refitted on this many. They set the cost of scanning.
    pos_label : the malicious class, `classes_[1]` by default.
    n_jobs : threads; all cores by default. The model does not depend on it.
    random_state : seeds the order in which rows are looked at; 0 by default.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_ : as in `SVC`, except that equal rows
        are merged into one support vector.
    duality_gap_ : how far from the full solution it stopped, as a share of the objective, before any cap.
    n_violators_ : rows inside the margin that the solver had not taken in when it stopped.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(10_000, noise=0.2, random_state=0)
    >>> FastSVC(max_support_vectors=20).fit(X, y).score(X, y) > 0.96
    True
    """

    scorer_: Bank
    cross_validates = False

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        class_weight: dict | str | None = None,
        max_gap: float = 0.05,
        max_support_vectors: int | None = None,
        pos_label: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.class_weight = class_weight
        self.max_gap = max_gap
        self.max_support_vectors = max_support_vectors
        self.pos_label = pos_label
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def intercept_(self) -> Array:
        return self._orientation * self.scorer_.bias

    @property
    def coef_(self) -> Array:
        if not isinstance(self.scorer_, LinearScorer):
            raise AttributeError("coef_ exists only with a linear kernel.")
        return self._orientation * self.scorer_.weights

    @property
    def support_vectors_(self) -> Matrix:
        if not isinstance(self.scorer_, KernelScorer):
            raise AttributeError("A linear model keeps only coef_; its support vectors are X[support_].")
        return self.scorer_.vectors

    def detector_settings(self, tune: bool) -> dict[str, Any]:
        """The papers' baselines, rather than scikit-learn's default."""
        return {"kernel": "rbf" if tune else "linear"}

    def check_parameters(self) -> None:
        require_choice("kernel", self.kernel, ("rbf", "linear", "poly"))
        require_number("C", self.C, 0)
        require_number("tol", self.tol, 0)
        require_number("coef0", self.coef0, -np.inf)
        require_number("max_gap", self.max_gap, 0, 1, closed=True)
        require_count("degree", self.degree, 0)
        if self.gamma not in ("scale", "auto"):
            require_number("gamma", self.gamma, 0, closed=True)
        if self.max_support_vectors is not None:
            require_count("max_support_vectors", self.max_support_vectors)
        if not isinstance(self.class_weight, dict | None):
            require_choice("class_weight", self.class_weight, ("balanced",))

    def _scale(self, columns: Columns) -> Array:
        return np.ones(len(columns.names))

    def _fit(self, task: Task) -> None:
        rows = task.rows
        kernel = Kernel(self.kernel, self._gamma(rows), int(self.degree), float(self.coef0))
        problem = (
            rows.X,
            rows.signs,
            self.C * rows.weights * self._class_weights(rows),
            kernel,
            shuffled(rows.fingerprints, task.seed),
        )
        with thread_map(self.n_jobs if len(rows) ** 2 > THREADS_PAY_ABOVE else 1) as run:
            solution = grow_svm(*problem, max_gap=self.max_gap, tol=self.tol, run=run)
            coefs = solution.coefs
            bias = solution.bias
            if self.kernel != "linear" and np.count_nonzero(coefs) > (self.max_support_vectors or np.inf):
                coefs, bias = reduce_support(*problem, solution, self.max_support_vectors or 0, run)
        self.duality_gap_ = solution.duality_gap
        self.n_violators_ = solution.n_violators
        self.n_iter_ = np.array([solution.steps])
        # As in scikit-learn, support vectors are listed by class, and then in the order of X.
        second_class = rows.signs == self._orientation
        support = np.flatnonzero(coefs)
        support = support[np.lexsort((rows.first_row[support], second_class[support]))]
        self.support_ = rows.first_row[support]
        self.n_support_ = np.bincount(second_class[support], minlength=2)
        self.dual_coef_ = self._orientation * coefs[None, support]
        vectors = rows.X[support]
        if self.kernel == "linear":
            self.scorer_ = LinearScorer(weights=(vectors.T @ coefs[support])[None], bias=np.array([bias]))
        else:
            self.scorer_ = KernelScorer.single(kernel, vectors, coefs[support], bias)

    def _gamma(self, rows: TrainingSet) -> float:
        width = rows.X.shape[1]
        if self.gamma != "scale":
            return 1 / width if self.gamma == "auto" else float(self.gamma)
        cells = rows.weights.sum() * width
        mean = (rows.weights @ rows.X).sum() / cells
        if is_sparse(rows.X):  # centring would fill it
            variance = rows.weights @ squared_norms(rows.X) / cells - mean**2
        else:
            variance = rows.weights @ squared_norms(rows.X - mean) / cells
        return float(1 / (width * variance)) if variance > 0 else 1.0

    def _class_weights(self, rows: TrainingSet) -> Array:
        position = (rows.signs == self._orientation).astype(int)
        if self.class_weight == "balanced":
            return (rows.weights.sum() / 2 / np.bincount(position, rows.weights))[position]
        given = self.class_weight if isinstance(self.class_weight, dict) else {}
        factors = np.array([given.get(label, 1.0) for label in self.classes_.tolist()], np.float64)
        if set(given) - set(self.classes_.tolist()) or not (factors > 0).all():
            raise StockadeError(f"class_weight must give the classes {quote_some(self.classes_)} weights above zero.")
        return factors[position]

    def _scores(self, X: Matrix, signs_only: bool) -> Array:
        scorer = self.scorer_
        if not isinstance(scorer, KernelScorer) or X.shape[0] * scorer.coefs.size < THREADS_PAY_ABOVE:
            return scorer.scores(X)
        with thread_map(self.n_jobs) as run:

            def scores(rows: Matrix, dtype: type[np.floating]) -> Array:
                return kernel_sums(rows, scorer.vectors, scorer.coefs[0], scorer.kernel, run, dtype) + scorer.bias

            if not signs_only or is_sparse(X) or is_sparse(scorer.vectors) or scorer.kernel.name != "rbf":
                return scores(X, np.float64)
            # Single precision settles the sign of every row that is further from zero than its rounding error.
            rough = scores(X, np.float32)
            reach = squared_norms(scorer.vectors - scorer.vectors.mean(axis=0)).max()
            error = 2e-6 * np.linalg.norm(scorer.coefs) * (4 + scorer.kernel.gamma * reach * np.sqrt(X.shape[1]))
            if len(close := np.flatnonzero(~(np.abs(rough) > error) | np.isinf(rough))):
                rough[close] = scores(X[close], np.float64)
            return rough
