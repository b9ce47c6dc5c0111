"""scikit-learn's classifiers, and any other object with their methods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, svm, tree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from stockade.core.arrays import Array, dense
from stockade.core.kernels import Kernel
from stockade.foreign import sklearn_trees
from stockade.foreign.base import (
    ColumnFacts,
    Foreign,
    Levels,
    NotUnderstood,
    ProbabilityLink,
    Rows,
    has_words,
    is_customised,
)
from stockade.formats.table.coding import Categories
from stockade.formats.table.table import Table
from stockade.models.banks.scorer import KernelScorer, LinearScorer
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Curve


class Estimator(Foreign):
    """A classifier whose inside is not known."""

    @property
    def follows_its_scores(self) -> bool:
        """An ensemble of scikit-learn's may hold anything, and a threshold wrapper may not have been opened."""
        model = self.model
        return type(self) is not Estimator or not (
            is_customised(model) or {"estimator", "estimators"} & set(vars(model))
        )

    def raw(self, X: Rows) -> Array | None:
        if hasattr(self.model, "decision_function"):
            return np.ravel(self.model.decision_function(X))
        if hasattr(self.model, "predict_proba"):
            return np.diff(self.model.predict_proba(X), axis=1)[:, 0]
        return None

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        raise NotUnderstood("it is not made of trees, weights or support vectors")


@dataclass(frozen=True, kw_only=True)
class Calibration(ProbabilityLink):
    """A rising curve from the raw score to log odds."""

    log_odds: Curve

    def probability(self, raw: Array) -> Array:
        return super().probability(self.log_odds(raw))

    def raw(self, probability: float) -> float:
        log_odds = super().raw(probability)
        if not self.log_odds.outputs[0] < log_odds < self.log_odds.outputs[-1]:
            raise NotUnderstood("its probabilities never cross that threshold")
        return self.log_odds.inverse(log_odds)


class OwnEstimator(Estimator):
    """One of Stockade's, whose `columns_` list any categories as text."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        knots = getattr(model, "log_odds_", None)  # for the malicious class
        if knots is not None:
            favours_second = model.malicious_class_ == model.classes_[1]
            self.link = Calibration(1.0, log_odds=Curve(*(knots if favours_second else -knots[:, ::-1])))

    @property
    def _levels(self) -> Sequence[Sequence[Any]]:
        return self.model.columns_.levels

    def stated(self, marked: Sequence[int]) -> ColumnFacts:
        """Where the rows at hand hold numbers, so must the categories."""
        categories = {
            position: [level if position in marked else _as_number(level) for level in known]
            for position, known in enumerate(self._levels)
            if known
        }
        return ColumnFacts(categories, numbers=set(range(len(self._levels))) - set(categories))

    def knows_none_of(self, position: int, levels: Sequence[Any], stated: Sequence[Any]) -> bool:
        return bool(np.isnan(self.codes({position: levels})[position]).all())

    def codes(self, levels: Levels) -> dict[int, Array]:
        return {
            position: Categories(self._levels[position]).read(Table.from_python({"": np.array(met, object)}), 0)
            for position, met in levels.items()
        }


def _as_number(level: Any) -> Any:
    try:
        return float(level)
    except (TypeError, ValueError):
        return level


class Linear(Estimator):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if getattr(model, "loss", "log_loss") == "log_loss" and not isinstance(model, svm.SVC | svm.NuSVC):
            self.link = ProbabilityLink(1.0)
        if getattr(getattr(model, "coef_", None), "dtype", None) == np.float32:
            self.precision = float(np.finfo(np.float32).eps)

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        weights = dense(self.model.coef_).reshape(1, -1).astype(np.float64)
        return LinearScorer(weights=weights, bias=np.ravel(self.model.intercept_).astype(np.float64))


class SupportVectors(Linear):
    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        model = self.model
        if model.kernel == "linear":
            return super().scorer(levels, sparse)
        gamma = getattr(model, "_gamma", None)  # the number that "scale" stood for is not public
        if model.kernel not in ("rbf", "poly", "sigmoid") or gamma is None:
            raise NotUnderstood("its kernel is not known")
        kernel = Kernel(model.kernel, float(gamma), model.degree, model.coef0)
        vectors = dense(model.support_vectors_)
        return KernelScorer.single(kernel, vectors, dense(model.dual_coef_)[0], model.intercept_[0])


class VotingTrees(Estimator):
    link = ProbabilityLink(None)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.cuts_lie_between_values = getattr(model, "estimators_", [model])[0].splitter != "random"

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        return sklearn_trees.read_averaged(self.model)


class GradientBoosting(Estimator):
    def __init__(self, model: ensemble.GradientBoostingClassifier) -> None:
        super().__init__(model)
        self.link = ProbabilityLink(2.0 if model.loss == "exponential" else 1.0)

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        return sklearn_trees.read_gradient_boosting(self.model)


class AdaBoost(Estimator):
    link = ProbabilityLink(1.0)

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        return sklearn_trees.read_adaboost(self.model)


class HistogramBoosting(Estimator):
    """Categories that are numbers stand for themselves, and words for their place in the model's list."""

    link = ProbabilityLink(1.0)

    def stated(self, marked: Sequence[int]) -> ColumnFacts:
        try:
            known = sklearn_trees.histogram_categories(self.model)
        except NotUnderstood:
            return ColumnFacts()
        self.listed = {position: levels for position, levels in known.items() if has_words(levels)}
        return ColumnFacts(categories=known)

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        known = sklearn_trees.histogram_categories(self.model)
        if not levels and any(map(has_words, known.values())):
            raise NotUnderstood("its categories are words")
        return sklearn_trees.read_histogram_boosting(self.model, self.codes(known))


# By exact class: one that merely inherits from these may predict in another way.
ESTIMATORS: dict[type, Callable[[Any], Foreign]] = {
    linear_model.LogisticRegression: Linear,
    linear_model.LogisticRegressionCV: Linear,
    linear_model.Perceptron: Linear,
    linear_model.RidgeClassifier: Linear,
    linear_model.RidgeClassifierCV: Linear,
    linear_model.SGDClassifier: Linear,
    LinearDiscriminantAnalysis: Linear,
    svm.LinearSVC: Linear,
    svm.SVC: SupportVectors,
    svm.NuSVC: SupportVectors,
    tree.DecisionTreeClassifier: VotingTrees,
    tree.ExtraTreeClassifier: VotingTrees,
    ensemble.RandomForestClassifier: VotingTrees,
    ensemble.ExtraTreesClassifier: VotingTrees,
    ensemble.GradientBoostingClassifier: GradientBoosting,
    ensemble.AdaBoostClassifier: AdaBoost,
    ensemble.HistGradientBoostingClassifier: HistogramBoosting,
}
if passive_aggressive := getattr(linear_model, "PassiveAggressiveClassifier", None):  # gone from later releases
    ESTIMATORS[passive_aggressive] = Linear
