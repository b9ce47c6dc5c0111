"""Another library's model taken apart: its transformers, its last step, and the threshold of any wrapper."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.foreign.base import Booster, ColumnFacts, Foreign, Levels, Rows, is_customised, second_class
from stockade.foreign.files import load_foreign
from stockade.foreign.models import open_model
from stockade.foreign.pipelines import Chain, Cut, StepFacts, read_steps
from stockade.models.scorer import Scorer


@dataclass(frozen=True, eq=False)
class UnwrappedModel:
    """A model and its parts. Methods take rows in the form that the model takes."""

    model: Any
    steps: list[Any]  # the transformers
    final: Foreign
    cut: Cut | None = None  # from a threshold wrapper

    @classmethod
    def of(cls, model: Any) -> "UnwrappedModel":
        """Take apart an estimator, a booster, a function, or the path of another library's model file."""
        if isinstance(model, str | os.PathLike):
            model = load_foreign(model)
        if isinstance(model, Foreign):
            return cls(model, [], model)
        if not hasattr(model, "predict"):
            if not callable(model) or isinstance(model, type):
                raise StockadeError(
                    f"{type(model).__name__} has no predict method; pass a fitted classifier, or a function from "
                    "rows to scores."
                )
            return cls(model, [], Function(model))
        _require_fitted_classifier(model)
        chain = Chain.of(model)
        return cls(model, chain.steps[:-1], open_model(chain.steps[-1]), chain.cut)

    @property
    def bare(self) -> bool:
        """Whether it gives scores and no labels, as a native booster or a function does."""
        return not self.final.gives_labels

    @property
    def knows_no_labels(self) -> bool:
        return self.bare and self.classes is None

    @property
    def is_booster(self) -> bool:
        """Whether the user's columns reach a `Booster` as they are."""
        return isinstance(self.final, Booster) and not self.steps

    @cached_property
    def is_customised(self) -> bool:
        """Whether it is a known classifier that the user's own code may overrule."""
        return not self.bare and is_customised(self.final.model) and hasattr(self.final.model, "get_params")

    @property
    def names(self) -> Sequence[str] | None:
        """The columns that it was fitted on, if they had names."""
        if self.final.names is not None and not self.steps:
            return self.final.names
        names = getattr(self.model, "feature_names_in_", None)
        return None if names is None or str(names[0]) == "Column_0" else list(names)

    @property
    def width(self) -> int | None:
        if self.final.width is not None and not self.steps:
            return self.final.width
        return getattr(self.model, "n_features_in_", None)

    @property
    def classes(self) -> Array | None:
        """Its labels, if it knows them."""
        if self.bare or not hasattr(self.model, "classes_"):
            return self.final.classes
        return np.asarray(self.model.classes_)

    def facts(self, width: int, marked: Sequence[int] = ()) -> StepFacts:
        """What it states of the user's columns. `marked` has those that hold categories in the rows at hand."""
        if self.steps:
            return read_steps(self.steps, width)
        stated: ColumnFacts = self.final.stated(marked)
        return StepFacts(**vars(stated))

    def transform(self, X: Rows) -> Rows:
        """The rows as they reach the last step."""
        for step in self.steps:
            X = step.transform(X.copy() if hasattr(X, "copy") else X)  # a step with copy=False would alter the rows
        return X

    def raw(self, X: Rows) -> Array | None:
        """Its finest score for the second class; None if it gives only labels."""
        return self.final.raw(self.transform(X))

    @property
    def gives_probabilities(self) -> bool:
        return self.final.link is not None if self.bare else hasattr(self.model, "predict_proba")

    @property
    def has_outputs(self) -> bool:
        return self.bare or self.gives_probabilities or hasattr(self.model, "decision_function")

    def outputs(self, X: Rows, position: int) -> Array:
        """The probability of the class at this position, or else a score that rises for it."""
        if not self.bare and self.gives_probabilities:
            return np.asarray(self.model.predict_proba(X), np.float64)[:, position]
        second = self.final.outputs(self.transform(X)) if self.bare else np.ravel(self.model.decision_function(X))
        return second if position else self.for_other_class(second)

    def for_other_class(self, output: Any) -> Any:
        """An output for one class, as the output for the other."""
        return 1 - output if self.gives_probabilities else -output

    def labels(self, X: Rows) -> Array:
        """What its `predict` says. Under a softmax, XGBoost's marks the class in one of two columns."""
        return second_class(self.model.predict(X))


def _require_fitted_classifier(model: Any) -> None:
    if not (isinstance(model, BaseEstimator) and hasattr(model, "fit")):
        return
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise NotFittedError(f"This {type(model).__name__} is not fitted; call fit before auditing it.") from None
    if is_regressor(model):
        raise StockadeError(f"{type(model).__name__} is a regressor; pass a binary classifier.")


class Function(Foreign):
    """A plain function. It gives one score for each row, or two probabilities, as `predict_proba` does."""

    gives_labels = False
    states_its_cut = False

    @property
    def name(self) -> str:
        name = getattr(self.model, "__name__", type(self.model).__name__)
        return "function" if name == "<lambda>" else name

    def raw(self, X: Rows) -> Array:
        n_rows = X.shape[0] if hasattr(X, "shape") else len(next(iter(X.values())) if isinstance(X, dict) else X)
        scores = np.asarray(self.model(X))
        if scores.ndim == 2 and scores.shape[1] in (1, 2):
            scores = scores[:, -1]
        if scores.shape != (n_rows,) or scores.dtype.kind not in "biuf":
            raise StockadeError(
                f"For {n_rows:,} rows the function gave {scores.dtype} values of shape {scores.shape}; "
                "make it return one number for each row."
            )
        if np.isnan(scores).any():
            raise StockadeError("The function gave NaN for some rows; make it return a number for each.")
        return scores.astype(np.float64)

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        raise NotUnderstood("it can be seen only from outside")
