"""How a classifier of any library reaches its verdicts: which rows it flags, and at which raw score."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood, StockadeError, quote_some
from stockade.foreign.base import Booster, Foreign, Table, is_customised
from stockade.foreign.boosters.files import load_foreign
from stockade.foreign.function import Function
from stockade.foreign.models import open_model
from stockade.foreign.pipelines import Chain, ClassThreshold
from stockade.models.base import Classifier, malicious_position

LEAST_MARGIN = 1e-6  # of a flagged row, where scores and verdicts may disagree


@dataclass(frozen=True, eq=False)
class UnwrappedModel:
    """A model taken apart. One that is `bare` gives scores and no labels: a native booster, or a function."""

    model: Any
    steps: list[Any]  # the transformers
    final: Foreign
    rule: ClassThreshold | None
    bare: bool

    @classmethod
    def of(cls, model: Any) -> "UnwrappedModel":
        """`model` may be the path of a file of LightGBM, XGBoost or CatBoost."""
        if isinstance(model, str | os.PathLike):
            model = load_foreign(model)
        if not hasattr(model, "predict"):
            if not callable(model) or isinstance(model, type):
                raise StockadeError(
                    f"{type(model).__name__} has no predict method; pass a fitted classifier, or a function from "
                    "rows to scores."
                )
            return cls(model, [], Function(model), None, bare=True)
        _check_fitted_classifier(model)
        chain = Chain.of(model)
        final = open_model(chain.steps[-1])
        bare = isinstance(final, Booster) and final.model is model and not hasattr(model, "predict_proba")
        return cls(model, chain.steps[:-1], final, chain.rule, bare)

    @property
    def names(self) -> Sequence[str] | None:
        """The columns that it was fitted on, if they had names."""
        if isinstance(self.final, Booster) and not self.steps:
            return self.final.names
        names = getattr(self.model, "feature_names_in_", None)
        return None if names is None or str(names[0]) == "Column_0" else list(names)

    @property
    def width(self) -> int | None:
        if isinstance(self.final, Booster) and not self.steps:
            return self.final.width
        return getattr(self.model, "n_features_in_", None)

    @property
    def classes(self) -> Array | None:
        """Its labels, if it knows them."""
        if isinstance(self.final, Booster) and self.bare:
            return self.final.classes
        return np.asarray(self.model.classes_) if hasattr(self.model, "classes_") else None

    def transform(self, X: Table) -> Table:
        for step in self.steps:
            X = step.transform(X.copy() if hasattr(X, "copy") else X)  # a step with copy=False would alter the rows
        return X


def _check_fitted_classifier(model: Any) -> None:
    if not (isinstance(model, BaseEstimator) and hasattr(model, "fit")):
        return
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise NotFittedError(f"This {type(model).__name__} is not fitted; call fit before auditing it.") from None
    if is_regressor(model):
        raise StockadeError(f"{type(model).__name__} is a regressor; pass a binary classifier.")


class VerdictRule:
    """A model with its malicious class and its threshold. Methods take rows in the form that the model takes.

    `sample` has a few such rows. They steer searches and catch mistakes, and no proof rests on them.
    """

    def __init__(self, opened: UnwrappedModel, y: Any, pos_label: Any, threshold: float | None, sample: Table) -> None:
        self.opened = opened
        self.sample = sample
        self.name = opened.final.name
        self.caveats: list[str] = []
        y = np.asarray(y).ravel()
        self.classes = self._classes(y, pos_label)
        if pos_label is None and isinstance(opened.final.model, Classifier):
            pos_label = opened.final.model.malicious_class_
        self.position = malicious_position(self.classes, pos_label)
        self.malicious = y == self.classes[self.position]
        self.rule = opened.rule if threshold is None else self._rule_at(threshold)
        self._own_verdicts = threshold is None and not opened.bare
        self._usual = self._usual_threshold() if opened.bare and threshold is None else None

    @property
    def sign(self) -> int:
        """Raw scores times this favour the malicious class."""
        return 2 * self.position - 1

    @property
    def threshold(self) -> float | None:
        """In the units of `outputs`, where it is known."""
        if self.rule and self.rule.position == self.output_position:
            return self.rule.threshold if self.rule.of_probability == self._gives_probabilities else None
        if self._usual is not None:
            return self._usual if self.output_position else 1 - self._usual
        if self.rule is None and not self.is_customised and self.opened.final.link and self._gives_probabilities:
            usual = float(self.opened.final.link.probability(np.array(self.opened.final.default_cut)))
            return usual if self.position else 1 - usual
        return None

    @property
    def has_outputs(self) -> bool:
        return self.opened.bare or self._gives_probabilities or hasattr(self.opened.model, "decision_function")

    def outputs(self, X: Table) -> Array:
        """What `threshold=` applies to: the malicious class's probability, or else its score.

        A bare model that knows no labels gives its one output as it is.
        """
        opened = self.opened
        if not opened.bare and self._gives_probabilities:
            return np.asarray(opened.model.predict_proba(X), np.float64)[:, self.position]
        if not opened.bare:
            return self.sign * np.ravel(opened.model.decision_function(X))
        outputs = opened.final.outputs(X)
        return outputs if self.output_position else 1 - outputs

    def flags(self, X: Table) -> Array:
        if self._own_verdicts:
            return np.asarray(self.opened.model.predict(X)).ravel() == self.classes[self.position]
        if self.rule:
            return (self.outputs(X) >= self.rule.threshold) == (self.rule.position == self.position)
        return (self.opened.final.outputs(X) > self._usual) == bool(self.position)

    def raw_cut(self) -> tuple[float, float]:
        """The raw score at which the verdict turns, and how far rounding may move it. Raises `NotUnderstood`."""
        final = self.opened.final
        rule = self.rule
        if self.is_customised:
            raise NotUnderstood("it predicts with code of its own")
        if rule is None and (not self.opened.bare or isinstance(final, Booster)):
            return final.default_cut, 0.0
        if rule is None:
            raise NotUnderstood("its threshold was not given")
        if not rule.of_probability:
            return (2 * rule.position - 1) * rule.threshold, 0.0
        if final.link is None:
            raise NotUnderstood("it does not say which score that probability stands for")
        probability = rule.threshold if rule.position else 1 - rule.threshold
        doubt = final.link.doubt(probability)
        if not np.isfinite(doubt):
            raise NotUnderstood("its threshold is within rounding of 0 or 1")
        return final.link.raw(probability), doubt

    @cached_property
    def is_customised(self) -> bool:
        """Whether it is a known classifier that the user's own code may overrule."""
        model = self.opened.final.model
        return not self.opened.bare and is_customised(model) and hasattr(model, "get_params")

    @cached_property
    def has_margins(self) -> bool:
        return self._raw(self.sample) is not None

    def margins(self, X: Table) -> Array:
        """Scores that are above zero for the flagged rows."""
        cut, agrees = self._cut
        margins = self.sign * (np.asarray(self._raw(X), np.float64) - cut)
        if isinstance(self.opened.final, Function) and self.rule and self.position:
            return np.where(margins == 0, LEAST_MARGIN, margins)  # scores that count points do land on the threshold
        if agrees:
            return margins
        return np.where(self.flags(X), np.maximum(margins, LEAST_MARGIN), np.minimum(margins, 0))

    def _raw(self, X: Table) -> Array | None:
        return self.opened.final.raw(self.opened.transform(X))

    @cached_property
    def _cut(self) -> tuple[float, bool]:
        """The raw cut, or a guess at it; and whether the model is known to give its verdicts by it."""
        try:
            if self.opened.bare or not is_customised(self.opened.final.model):
                return self.raw_cut()[0], self.opened.final.follows_its_scores
        except NotUnderstood:
            pass
        scores = self.sign * np.asarray(self._raw(self.sample), np.float64)
        flagged = self.flags(self.sample)
        if ((scores > 0) == flagged).all():
            return 0.0, False
        return self.sign * scores[~flagged].max(initial=scores.min() - 1), False

    @property
    def _gives_probabilities(self) -> bool:
        return self.opened.final.link is not None if self.opened.bare else hasattr(self.opened.model, "predict_proba")

    @property
    def output_position(self) -> int:
        """The class that `outputs` speaks for."""
        return 1 if self.opened.bare and self.opened.classes is None else self.position

    def _classes(self, y: Array, pos_label: Any) -> Array:
        classes = self.opened.classes
        if classes is None and self.opened.bare:
            classes = _classes_of_scores(y, pos_label)
        elif classes is None:
            predicted = np.asarray(self.opened.model.predict(self.sample))
            classes = np.union1d(y, predicted)
            if len(classes) == 1 and classes[0] == (1 if pos_label is None else pos_label):
                classes = np.array([None, classes[0]])  # only malicious rows, and all of those tried are caught
        if len(classes) != 2:
            raise StockadeError(
                f"The audit needs two classes, but there are {quote_some(classes)}; use a binary model, or pass a "
                "function that gives one score for each row, and a threshold."
            )
        if strange := set(y.tolist()) - set(classes.tolist()):
            raise StockadeError(
                f"y holds {quote_some(strange)}, but the model's classes are {quote_some(classes)}; use those labels."
            )
        return classes

    def _rule_at(self, threshold: float) -> ClassThreshold:
        opened = self.opened
        if not isinstance(threshold, Real) or not np.isfinite(threshold):
            raise StockadeError(f"The threshold is {threshold!r}; give a finite number.")
        if not self.has_outputs:
            raise StockadeError(f"{self.name} gives only labels, so a threshold has nothing to apply to; leave it out.")
        link = opened.final.link
        reaches_one = link is None or link.slope is None  # a vote can be unanimous
        if self._gives_probabilities and not (0 < threshold < 1 or (threshold == 1 and reaches_one)):
            raise StockadeError(
                f"The threshold {threshold:g} is outside the model's range: it gives probabilities; "
                "use a number between 0 and 1."
            )
        if isinstance(opened.final, Function) and not 0 <= threshold <= 1 and self._looks_like_probabilities():
            raise StockadeError(
                f"The threshold {threshold:g} is outside the function's range: its scores all lie between 0 and 1; "
                "use a number between those."
            )
        return ClassThreshold(self.output_position, float(threshold), self._gives_probabilities)

    def _looks_like_probabilities(self) -> bool:
        outputs = self.opened.final.outputs(self.sample)
        return bool(((outputs >= 0) & (outputs <= 1)).all())

    def _usual_threshold(self) -> float:
        """For a bare model: the second class is predicted above this output."""
        final = self.opened.final
        if isinstance(final, Booster):
            return float(final.link.probability(np.array(final.default_cut))) if final.link else final.default_cut
        usual = 0.5 if self._looks_like_probabilities() else 0.0
        self.caveats.append(f"No threshold was given, so the function's scores were cut at {usual:g}.")
        return usual


def _classes_of_scores(y: Array, pos_label: Any) -> Array:
    """Labels for a model that knows none. High scores mean 1 among 0 and 1, and otherwise the malicious class."""
    labels = np.unique(y)
    for pair in ([0, 1], [-1, 1]):
        if labels.dtype.kind in "biuf" and set(labels.tolist()) <= set(pair):
            return np.array(pair).astype(y.dtype)
    if pos_label is None or len(labels) > 2:
        return labels
    others = [label for label in labels.tolist() if label != pos_label]
    return np.array([*(others or [None]), pos_label], object)


def read_classifier(model: Any, y: Any, pos_label: Any, threshold: float | None, sample: Table) -> VerdictRule:
    """For callers that bring rows in the model's own form, such as texts."""
    return VerdictRule(UnwrappedModel.of(model), y, pos_label, threshold, sample)
