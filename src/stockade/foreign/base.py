"""What Stockade needs to know of a fitted model from another library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.models.scorer import Scorer

Table: TypeAlias = Any  # rows in whatever form a model takes them
Levels: TypeAlias = Mapping[int, Sequence[Any]]  # the categories of each categorical column, by its position

LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost", "_catboost", "imblearn", "stockade", "builtins", "abc")
TRAINING_METHODS = ("fit", "partial_fit", "fit_transform", "get_params", "set_params", "score")


@dataclass
class ColumnFacts:
    """What a model remembers of its input columns, by position."""

    categories: dict[int, list[Any]] = field(default_factory=dict)
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    blanks: set[int] = field(default_factory=set)  # the columns that had some in training


@dataclass(frozen=True)
class ProbabilityLink:
    """How a raw score becomes a probability: the logistic function of `slope` times it, or else a straight line."""

    slope: float | None  # None for a vote, whose raw score runs from -1 to 1
    precision: float = float(np.finfo(np.float64).eps)  # of the probabilities that the model gives

    def probability(self, raw: Array) -> Array:
        return (1 + (raw if self.slope is None else np.tanh(self.slope * raw / 2))) / 2

    def raw(self, probability: float) -> float:
        if self.slope is None:
            return 2 * probability - 1
        if not 0 < probability < 1:
            return math.copysign(math.inf, probability - 0.5)
        return math.log(probability / (1 - probability)) / self.slope

    def doubt(self, probability: float) -> float:
        """The width of the raw scores that rounding may turn into this probability."""
        return self.raw(probability + 2 * self.precision) - self.raw(probability - 2 * self.precision)


class Foreign(ABC):
    """The last step of a classifier: the part that turns numbers into a score. Scores favour the second class."""

    link: ProbabilityLink | None = None  # None if it gives no probabilities, or by a rule that is not known
    default_cut = 0.0  # its own `predict` gives the second class above this raw score
    cuts_lie_between_values = True  # whether its trees split halfway between values of training, or at one

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def name(self) -> str:
        return type(self.model).__name__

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
        """`marked` has the columns that hold categories in the rows at hand."""
        return ColumnFacts()

    def category_columns(self) -> Sequence[int]:
        """The columns to which a dataframe must give the category type. Call it after `stated`."""
        return ()

    def codes(self, levels: Levels) -> dict[int, Array]:
        """The number that `scorer` takes for each of these categories."""
        try:
            return {position: np.array(own, np.float64) for position, own in levels.items()}
        except (TypeError, ValueError):
            raise NotUnderstood("it does not say how it reads categories") from None

    @abstractmethod
    def raw(self, X: Table) -> Array | None:
        """Its finest score; None if it gives only labels."""

    def outputs(self, X: Table) -> Array:
        """What a user compares with a threshold, when the model stands alone and gives no labels."""
        return np.asarray(self.raw(X))

    @abstractmethod
    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        """Its raw scores as plain arrays, for rows with `codes` in them. Raises `NotUnderstood`."""


class Booster(Foreign):
    """Boosted trees, which can also stand alone. Their `outputs` are probabilities if they have a `link`."""

    @property
    def name(self) -> str:
        return f"{type(self).__name__} booster" if super().name == "Booster" else super().name

    @property
    def classes(self) -> Array | None:
        return None

    def table(self, codes: Matrix, levels: Levels) -> Table:
        """Rows that hold `codes`, in a form that `outputs` takes."""
        return codes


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
