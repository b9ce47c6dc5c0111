"""Seeing through scikit-learn's wrappers to the final model and the transformers in front of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)
_IN_PLACE = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.QuantileTransformer,
    preprocessing.PowerTransformer,
    preprocessing.Binarizer,
)


def unwrap(model: Any) -> list[Any]:
    """The steps that a row passes through at prediction time; the classifier is the last."""
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if isinstance(model, Pipeline):
        return [part for _, step in model.steps for part in unwrap(step)]
    return [] if model is None or isinstance(model, str) or hasattr(model, "fit_resample") else [model]


def keeps_order(steps: Sequence[Any], categorical: bool = False) -> bool:
    """Whether every step is known to map each number on its own, in order. Exact claims rest on this."""
    for index, step in enumerate(steps):
        first = all(isinstance(earlier, SimpleImputer) for earlier in steps[:index])
        if isinstance(step, ColumnTransformer):
            known = all(keeps_order(unwrap(branch), first) for _, branch, _ in step.transformers_)
        elif isinstance(step, preprocessing.FunctionTransformer):
            known = step.func in (None, np.log1p, np.log, np.sqrt, np.tanh)
        elif isinstance(step, _ENCODERS):
            known = first and categorical
        else:
            known = isinstance(step, (*_IN_PLACE, SelectorMixin, SimpleImputer))
        if not known:
            return False
    return True


def declared_categories(steps: Sequence[Any], positions: Sequence[int]) -> dict[int, list[Any]]:
    """The input columns that go into a categorical encoder, with the values it knows."""
    step = next((step for step in steps if not isinstance(step, SimpleImputer)), None)
    if isinstance(step, _ENCODERS) and len(step.categories_) == len(positions):
        return {position: levels.tolist() for position, levels in zip(positions, step.categories_, strict=True)}
    found: dict[int, list[Any]] = {}
    if isinstance(step, ColumnTransformer) and step.n_features_in_ == len(positions):
        names = list(getattr(step, "feature_names_in_", ()))
        for _, branch, chosen in step.transformers_:
            if isinstance(chosen, slice):
                ends = [
                    names.index(end) + last if isinstance(end, str) else end
                    for last, end in enumerate((chosen.start, chosen.stop))
                ]
                chosen = slice(ends[0], ends[1], chosen.step)
            else:
                chosen = [names.index(key) if isinstance(key, str) else key for key in np.atleast_1d(chosen).tolist()]
            found |= declared_categories(unwrap(branch), np.array(positions)[chosen].tolist())
    return found
