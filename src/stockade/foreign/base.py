"""What Stockade needs to know of a fitted model from another library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.models.scorer import Scorer

Rows: TypeAlias = Any  # rows in whatever form a model takes them
Levels: TypeAlias = Mapping[int, Sequence[Any]]  # the categories of each categorical column, by its position

LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost", "_catboost", "imblearn", "stockade", "builtins", "abc")
TRAINING_METHODS = ("fit", "partial_fit", "fit_transform", "get_params", "set_params", "score")


@dataclass
class ColumnFacts:
    """What a model remembers of its input columns, by position."""

    categories: dict[int, list[Any]] = field(default_factory=dict)
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    blanks: set[int] = field(default_factory=set)  # the columns that had some in training
    numbers: set[int] = field(default_factory=set)  # the columns in which it reads text as numbers


@dataclass(frozen=True)
class ProbabilityLink:
    """How a raw score becomes a probability: the logistic function of `slope` times it, or else a straight line."""

    slope: float | None  # None for a vote, whose raw score runs from -1 to 1
    precision: float = float(np.finfo(np.float64).eps)  # of the probabilities that the model gives

    @property
    def reaches_one(self) -> bool:
        return self.slope is None  # a vote can be unanimous

    def probability(self, raw: Array) -> Array:
        return (1 + (raw if self.slope is None else np.tanh(self.slope * raw / 2))) / 2

    def raw(self, probability: float) -> float:
        if self.slope is None:
            return 2 * probability - 1
        if not 0 < probability < 1:
            return math.copysign(math.inf, probability - 0.5)
        return math.log(probability / (1 - probability)) / self.slope

    def usual_threshold(self, raw_cut: float) -> float:
        return float(self.probability(np.array(raw_cut)))

    def doubt(self, probability: float) -> float:
        """The width of the raw scores that rounding may turn into this probability."""
        return self.raw(probability + 2 * self.precision) - self.raw(probability - 2 * self.precision)


@dataclass(frozen=True)
class ZeroOrOne(ProbabilityLink):
    """For a booster whose `predict` gives 1 above a raw score of zero, and otherwise 0."""

    slope: float | None = math.inf

    @property
    def reaches_one(self) -> bool:
        return True

    def probability(self, raw: Array) -> Array:
        return np.where(raw > 0, 1.0, 0.0)

    def raw(self, probability: float) -> float:
        return 0.0

    def usual_threshold(self, raw_cut: float) -> float:
        return 0.5


class Foreign(ABC):
    """The last step of a classifier: the part that turns numbers into a score. Scores favour the second class."""

    link: ProbabilityLink | None = None  # None if it gives no probabilities, or by a rule that is not known
    default_cut = 0.0  # its own `predict` gives the second class above this raw score
    precision = float(np.finfo(np.float64).eps)  # of the sums of a linear one
    states_its_cut = True  # if not, `default_cut` is not known
    gives_labels = True  # whether its `predict` gives classes; if not, it gives `outputs`
    labels_beside_scores = False  # whether it has `outputs` to be asked for, and a `predict` of classes as well
    omitted_is_blank = False  # whether it takes a cell that a sparse matrix leaves out for a blank, and not a zero
    takes_infinity = False  # whether a cell may be infinite
    refuses_new_categories = False  # whether it raises an error on one that it has not `listed`
    cuts_lie_between_values = True  # whether its trees split halfway between values of training, or at one

    def __init__(self, model: Any) -> None:
        self.model = model
        self.listed: dict[int, list[Any]] = {}  # the categories that it numbers itself; complete after `stated`

    @property
    def name(self) -> str:
        return type(self.model).__name__

    @property
    def classes(self) -> Array | None:
        """Its labels, if it knows them."""
        return np.asarray(self.model.classes_) if hasattr(self.model, "classes_") else None

    @property
    def follows_its_scores(self) -> bool:
        """Whether its verdicts are known to come from comparing `raw` with a cut."""
        return True

    @property
    def names(self) -> Sequence[str] | None:
        """Its input columns, if they had names."""
        return None

    @property
    def width(self) -> int | None:
        return None

    def stated(self, marked: Sequence[int]) -> ColumnFacts:
        """What it remembers of its columns. `marked` has those that hold categories in the rows at hand."""
        return ColumnFacts()

    def spelled(self, texts: Mapping[int, Sequence[str]]) -> Levels:
        """For columns of categories that it cannot list: the ones that these cells of a file stand for."""
        return {}

    def knows_none_of(self, position: int, levels: Sequence[Any], stated: Sequence[Any]) -> bool:
        """Whether training had none of these categories, in a column for which it has `stated` those."""
        return set(stated).isdisjoint(levels)

    def codes(self, levels: Levels) -> dict[int, Array]:
        """The number that `scorer` takes for each of these categories: its place in `listed`, or else itself."""
        try:
            return {
                position: places_in(self.listed[position], met) if position in self.listed else np.array(met, float)
                for position, met in levels.items()
            }
        except (TypeError, ValueError):
            raise NotUnderstood("it does not say how it reads categories") from None

    @abstractmethod
    def raw(self, X: Rows) -> Array | None:
        """Its finest score; None if it gives only labels."""

    def outputs(self, X: Rows) -> Array:
        """What a user compares with a threshold, when the model stands alone and gives no labels."""
        return np.asarray(self.raw(X))

    @abstractmethod
    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        """Its raw scores as plain arrays, for rows with `codes` in them. Raises `NotUnderstood`."""


class Booster(Foreign):
    """A model that can stand alone, as boosted trees or an ONNX graph do. With a `link`, it outputs probabilities."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.gives_labels = hasattr(model, "predict_proba")

    @property
    def name(self) -> str:
        return f"{type(self).__name__} booster" if super().name == "Booster" else super().name

    @property
    def classes(self) -> Array | None:
        return super().classes if hasattr(self.model, "predict_proba") else None

    def table(self, codes: Matrix, levels: Levels) -> Rows:
        """Rows that hold `codes`, in a form that `outputs` takes."""
        return codes


def margin_of(raw: Array) -> Array:
    """One raw score for each row. A softmax over two classes has one for each class, and their difference decides."""
    raw = np.asarray(raw, np.float64)
    return raw if raw.ndim == 1 else raw[:, 1] - raw[:, 0]


def second_class(outputs: Array) -> Array:
    """One output for each row, from a library that may give one for each class."""
    outputs = np.asarray(outputs)
    return outputs if outputs.ndim == 1 else outputs[:, -1]


def has_words(levels: Iterable[Any]) -> bool:
    return any(isinstance(level, str) for level in levels)


def places_in(known: Sequence[Any], levels: Sequence[Any]) -> Array:
    """The position of each level in the model's list. One that it does not know reads as a blank."""
    place = {level: index for index, level in enumerate(known)}
    return np.array([place.get(level, np.nan) for level in levels], np.float64)


def library_class(model: object) -> type:
    """The model's own class, or the nearest ancestor that belongs to a known library."""
    return next(cls for cls in type(model).__mro__ if _is_from_library(cls))


def is_customised(model: object) -> bool:
    """Whether the user's own code may take part in its predictions, through a subclass or a replaced method."""
    known = library_class(model)
    added = [name for cls in type(model).__mro__ if not _is_from_library(cls) for name in _methods(cls)]
    replaced = [name for name in getattr(model, "__dict__", ()) if callable(getattr(known, name, None))]
    return known is object or any(name not in TRAINING_METHODS for name in added + replaced)


def _is_from_library(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in LIBRARIES


def _methods(cls: type) -> list[str]:
    """What a class defines that runs code. scikit-learn itself adds the `set_*_request` ones to each subclass."""
    return [
        name
        for name, member in vars(cls).items()
        if hasattr(member, "__get__") and not name.startswith("__") and not name.endswith("_request")
    ]


def not_binary(library: str, objective: str) -> StockadeError:
    what = "has several classes" if "multi" in objective.lower() else "is for regression or ranking"
    return StockadeError(
        f"This {library} model {what} (its objective is {objective!r}); use one trained to tell two classes apart."
    )
