"""What a kind of input supplies. Training, scanning, audits and model files know nothing else about it.

Four types belong together in each kind: its `Examples` for training and audits, the `Samples` that it reads for a
scan, the `Recipe` that turns both into the scorer's columns, and its `Detector`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

from stockade.core.archive import Archive
from stockade.core.arrays import Array, Matrix
from stockade.core.errors import StockadeError
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.detector.verdicts import Reading
from stockade.formats.documents.finding import Document
from stockade.models.scorer import Scorer

if TYPE_CHECKING:
    from stockade.auditing.attacks import Attacker
    from stockade.auditing.explanation import Explanation
    from stockade.auditing.record import Audit
    from stockade.auditing.target import Target
    from stockade.detector.sources import Sources
    from stockade.detector.training import Training
    from stockade.models.tiers.joining import FittedTier

Samples = TypeVar("Samples")
Data = TypeVar("Data")
Model = TypeVar("Model")
OwnRecipe = TypeVar("OwnRecipe", bound="Recipe")


class Recipe(ABC, Generic[Samples]):
    """How samples become the scorer's columns. It is fitted on training data and stored in the model."""

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """The width of an encoded row."""

    @abstractmethod
    def encode_samples(self, samples: Samples, notes: list[str] | None = None) -> Matrix:
        """One row for each sample. What the user should know about them goes into `notes`."""

    @abstractmethod
    def threat_hints(self, threat: ThreatModel) -> str:
        """The entries of a starter threat file for the features that `threat` leaves out. They change nothing."""

    @abstractmethod
    def store(self, archive: Archive) -> None:
        """Write what was fitted into a section of a model file."""

    def for_scorer(self, scorer: Scorer) -> Self:
        """The recipe to save, where part of it depends on what the model learned."""
        return self


@dataclass(frozen=True, eq=False)
class EncodedExamples(Generic[OwnRecipe]):
    """Training examples as any estimator takes them."""

    recipe: OwnRecipe
    X: Matrix
    limits: Limits  # in the encoded columns
    fingerprints: Array  # by which an audit knows these examples again
    categorical: Array | None = None  # which columns hold the codes of categories, if the values are raw
    tiers: "Sequence[FittedTier]" = ()  # the kind's own, such as a text's guard, to be joined with a tiered model's
    tiers_suffice: bool = False  # whether a tiered model needs no others, as for a text on its own
    tail_aim: float | None = None  # then as in `join_tiers`, where the kind overrules the usual choice for a table

    def recipe_for(self, scorer: Scorer, fpr: float | None) -> OwnRecipe:
        """The recipe to save with a scorer that was fitted on these rows, for this false-positive rate."""
        return self.recipe.for_scorer(scorer)


class RowFormat(NamedTuple):
    """What a model asks of its rows."""

    width: int | None = None  # where the kind chooses the columns, as many as suit
    raw: bool = False  # a table's values as they are, with blanks and the codes of categories


class Run(NamedTuple, Generic[Samples]):
    """Inputs of one form, cut into pieces that can each be read and scored anywhere."""

    pieces: Iterable[Any]
    read: Callable[[Any], Reading[Samples]]
    worth_processes: bool  # whether a piece takes longer to read than to send to another local process
    is_long: bool = False  # whether it is known beforehand that the pieces are many


class Kind(ABC, Generic[Data, Samples, OwnRecipe, Model]):
    """A kind of input, such as table rows or mail: how to read it, encode it, attack it and explain it."""

    name: str
    unit: str  # what one sample is called
    default_model: str
    default_threat: ThreatModel
    detector_type: type[Model]  # a subclass of `Detector`, where this kind's can do more
    reads_documents: bool  # whether its detectors can judge a message, as a mail server needs

    @abstractmethod
    def recognises(self, sources: "Sources") -> bool:
        """Whether training data is of this kind, when the user has not said."""

    @abstractmethod
    def read_examples(self, sources: "Sources", detector: Model | None = None) -> Data:
        """Labelled samples to learn from; or, given a detector, to test it on, read just as its scan would."""

    @abstractmethod
    def runs(self, recipe: OwnRecipe, inputs: Sequence[object], header: bool | None) -> Iterator[Run[Samples]]:
        """The inputs of a scan, in order."""

    @abstractmethod
    def read_documents(self, documents: Iterable[Document]) -> Reading[Samples]:
        """The samples in messages or files that are already in memory."""

    @abstractmethod
    def fit_encoding(
        self, examples: Data, training: "Training", threat: ThreatModel, row_format: RowFormat
    ) -> EncodedExamples:
        """Fit a recipe to the examples, and encode them with it."""

    @abstractmethod
    def restore_recipe(self, archive: Archive) -> OwnRecipe:
        """Read what the recipe's `store` wrote."""

    @abstractmethod
    def audit(self, detector: Model, examples: Data, attacker: "Attacker") -> "Audit":
        """Attack the malicious examples, under the detector's threat model."""

    @abstractmethod
    def explain(self, detector: Model, samples: Samples, scores: Array) -> "list[Explanation]":
        """What stands behind each sample's score."""

    def judge_of(self, detector: Model, examples: Data) -> Model:
        """The detector that scores these examples, where this one holds another for some forms of input."""
        return detector

    def target(self, detector: Model, examples: Data) -> "Target":
        """The detector and the examples as rows of features, which a surrogate's attack needs."""
        raise StockadeError(f"A surrogate does not apply to {self.unit}s, which have an attack of their own.")
