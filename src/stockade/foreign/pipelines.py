"""Seeing through scikit-learn's wrappers to the final model and the transformers in front of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from stockade.foreign.base import ColumnFacts, is_customised, library_class

ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
# Each maps every column on its own, and keeps its numbers in order.
_IN_ORDER = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.QuantileTransformer,
    preprocessing.PowerTransformer,
    preprocessing.Binarizer,
    SelectorMixin,
)
_RISING_FUNCTIONS = (np.log1p, np.log, np.log2, np.log10, np.sqrt, np.tanh, np.arcsinh)
_THRESHOLD_WRAPPERS = (model_selection.FixedThresholdClassifier, model_selection.TunedThresholdClassifierCV)


class Cut(NamedTuple):
    """A threshold: the class at `position` is predicted when the model's output for that class reaches `value`."""

    position: int
    value: float
    of_probability: bool  # or else of the decision function
    takes_ties: bool = True  # whether an output equal to the value reaches it

    def is_reached_by(self, outputs: Any) -> Any:
        return outputs >= self.value if self.takes_ties else outputs > self.value

    def flags_a_tie(self, malicious_position: int) -> bool:
        return self.takes_ties == (self.position == malicious_position)


@dataclass
class Chain:
    """What a row passes through at prediction time. The classifier is the last step."""

    steps: list[Any] = field(default_factory=list)
    cut: Cut | None = None  # from a threshold wrapper

    @classmethod
    def of(cls, model: Any) -> "Chain":
        chain = cls()
        chain._add(model)
        return chain

    def _add(self, model: Any) -> None:
        """A wrapper that holds the user's own code stays closed, and counts as one step that is not understood."""
        if model is None or isinstance(model, str):
            return
        if is_customised(model):
            self.steps.append(model)
        elif isinstance(model, FrozenEstimator):
            self._add(model.estimator)
        elif isinstance(model, Pipeline):
            for _, step in model.steps:
                if not hasattr(step, "fit_resample"):  # a sampler acts only in training
                    self._add(step)
        elif isinstance(model, _THRESHOLD_WRAPPERS) and (cut := _cut_of(model)):
            self.cut = self.cut or cut  # an outer wrapper asks for scores, so only its own threshold counts
            self._add(getattr(model, "estimator_", model.estimator))
        elif library_class(model).__module__.startswith("sklearn.model_selection._search"):
            self._add(model.best_estimator_)
        else:
            self.steps.append(model)


def _cut_of(wrapper: Any) -> Cut | None:
    method = wrapper.response_method
    of_probability = method == "predict_proba" or (method == "auto" and hasattr(wrapper, "predict_proba"))
    if isinstance(wrapper, model_selection.FixedThresholdClassifier):
        label = wrapper.pos_label
        usual = 0.5 if of_probability else 0.0
        threshold = usual if wrapper.threshold == "auto" else wrapper.threshold
    else:
        threshold = wrapper.best_threshold_
        try:
            label = wrapper._curve_scorer._get_pos_label()  # it comes from the metric, and is not public
        except AttributeError:
            return None
    position = 1 if label is None else wrapper.classes_.tolist().index(label)
    return Cut(position, float(threshold), of_probability)


@dataclass
class StepFacts(ColumnFacts):
    """What the transformers state about the user's columns, and what keeps them from supporting a proof."""

    sentinels: dict[int, list[float]] = field(default_factory=dict)  # numbers that an imputer replaces
    unknown: list[str] = field(default_factory=list)  # the steps that are not understood
    makes_blanks: bool = False  # whether some step so far can turn a number into NaN, as a logarithm does


def read_steps(steps: Sequence[Any], width: int) -> StepFacts:
    """A step is understood if it maps each column on its own: categories as it likes, and numbers in order."""
    facts = StepFacts()
    _read(steps, list(range(width)), facts)
    return facts


def as_slopes_and_offsets(step: Any) -> tuple[Any, Any] | None:
    """What a scaler multiplies each column by, and then adds to it. None for any other step."""
    if is_customised(step):
        return None
    if isinstance(step, preprocessing.MinMaxScaler):
        return None if step.clip else (step.scale_, step.min_)
    if isinstance(step, preprocessing.StandardScaler):
        centre = step.mean_ if step.with_mean else None
    elif isinstance(step, preprocessing.RobustScaler):
        centre = step.center_
    elif isinstance(step, preprocessing.MaxAbsScaler) and not getattr(step, "clip", False):
        centre = None
    else:
        return None
    slopes = 1.0 if step.scale_ is None else 1 / step.scale_.astype(np.float64)
    return slopes, 0.0 if centre is None else -centre * slopes


def _read(steps: Sequence[Any], positions: list[int] | None, facts: StepFacts) -> None:
    """`positions` are the user's columns that reach these steps, for as long as their values are untouched."""
    for step in steps:
        if getattr(step, "n_features_in_", None) != len(positions or ()):
            positions = None
        if is_customised(step):
            understood = False
        elif isinstance(step, ColumnTransformer):
            understood = all(weight > 0 for weight in (step.transformer_weights or {}).values())
            for _, branch, chosen in step.transformers_:
                if places := _chosen(step, chosen):
                    reaching = None if positions is None else [positions[place] for place in places]
                    _read(Chain.of(branch).steps, reaching, facts)
        elif isinstance(step, SimpleImputer):
            understood = _read_imputer(step, positions, facts)
        elif isinstance(step, ENCODERS):
            understood = positions is not None
            for position, levels in zip(positions or (), step.categories_, strict=False):
                facts.categories.setdefault(position, []).extend(levels.tolist())
                if any(level is None or level != level for level in levels.tolist()):
                    facts.blanks.add(position)
        elif isinstance(step, preprocessing.FunctionTransformer):
            understood = step.func is None or (step.func in _RISING_FUNCTIONS and not step.kw_args)
            facts.makes_blanks |= step.func is not None
        else:
            understood = isinstance(step, _IN_ORDER)
            if isinstance(step, preprocessing.MinMaxScaler) and positions:
                ends = zip(positions, step.data_min_.tolist(), step.data_max_.tolist(), strict=True)
                facts.ranges |= {position: (low, high) for position, low, high in ends if low <= high}
        if not understood:
            facts.unknown.append(type(step).__name__)
        if not isinstance(step, SimpleImputer) or step.add_indicator:
            positions = None


def _read_imputer(step: SimpleImputer, positions: list[int] | None, facts: StepFacts) -> bool:
    sentinel = step.missing_values
    if isinstance(sentinel, Real) and sentinel == sentinel:
        for position in positions or ():
            facts.sentinels.setdefault(position, []).append(float(sentinel))
        return positions is not None
    if positions and step.indicator_ is not None:
        facts.blanks.update(positions[place] for place in step.indicator_.features_)
    return positions is not None or not facts.makes_blanks  # those would be filled in out of order


def _chosen(step: ColumnTransformer, chosen: Any) -> list[int]:
    """The places among the step's input columns that one of its branches takes."""
    names = list(getattr(step, "feature_names_in_", ()))
    if isinstance(chosen, slice):
        start = names.index(chosen.start) if isinstance(chosen.start, str) else chosen.start
        stop = names.index(chosen.stop) + 1 if isinstance(chosen.stop, str) else chosen.stop
        keys: Any = slice(start, stop, chosen.step)
    else:
        keys = [names.index(key) if isinstance(key, str) else key for key in np.atleast_1d(chosen).tolist()]
    return np.arange(step.n_features_in_)[keys].tolist()
