"""What a kind of input supplies. Training, scanning, audits and model files know nothing else about it.

Three types belong together in each kind: its `Examples` for training and audits, the `Samples` that it reads for a
scan, and the `Recipe` that turns both into the scorer's columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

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
    from stockade.detector.detector import Detector
    from stockade.detector.examples import Examples
    from stockade.detector.sources import Sources
    from stockade.detector.training import Training
    from stockade.models.tiers.thresholds import Candidate

Samples = TypeVar("Samples")
Data = TypeVar("Data", bound="Examples")
OwnRecipe = TypeVar("OwnRecipe", bound="Recipe")
FitDetector: TypeAlias = "Callable[[Examples, Training], Detector]"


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

    def without_disguises(self, scorer: Scorer, limits: Limits) -> Self:
        """The recipe under which a blank does nothing for an attacker that these limits forbid."""
        return self

    def for_site(self, relays: Sequence[IPv4Network | IPv6Network] | None, authserv_id: str | None) -> Self:
        """With these in place of what it learned of a mail site, if it reads routes. None changes nothing."""
        return self


@dataclass(frozen=True, eq=False)
class EncodedExamples(Generic[OwnRecipe]):
    """Training examples as any estimator takes them."""

    recipe: OwnRecipe
    X: Matrix
    limits: Limits  # in the encoded columns
    fingerprints: Array  # by which an audit knows these examples again
    categorical: Array | None = None  # which columns hold the codes of categories, if the values are raw
    # From a tiered estimator's candidates and the rows and classes that it was fitted on, the tiers to use instead.
    retier: "Callable[[Sequence[Candidate], Matrix, Array], list[Candidate]] | None" = None


class RowFormat(NamedTuple):
    """What a model asks of its rows."""

    width: int | None = None  # where the kind chooses the columns, as many as suit
    raw: bool = False  # a table's values as they are, with blanks and the codes of categories


class Fit(NamedTuple):
    """What a trainer learned."""

    recipe: Recipe
    scorer: Scorer
    fingerprints: Array


class Trainer(ABC, Generic[Data]):
    """One model with its options. Making it checks them, so that a slip need not wait for the data."""

    def __init__(self, training: "Training") -> None:
        self.training = training

    @abstractmethod
    def fit(self, examples: Data, threat: ThreatModel) -> Fit: ...


class Run(NamedTuple, Generic[Samples]):
    """Inputs of one form, cut into pieces that can each be read and scored anywhere."""

    pieces: Iterable[Any]
    read: Callable[[Any], Reading[Samples]]
    worth_processes: bool  # whether a piece takes longer to read than to send to another local process


class Kind(ABC, Generic[Data, Samples, OwnRecipe]):
    """A kind of input: how to read it, encode it, attack it and speak of it."""

    name: str
    unit: str  # what one sample is called
    default_model: str
    default_threat: ThreatModel
    reads_documents: bool  # whether its detectors can judge a message, as a mail server needs

    # Reading

    def recognises(self, sources: "Sources") -> bool:
        """Whether training data is of this kind, when the user has not said."""
        return False

    def owns_columns(self, names: Sequence[str]) -> bool:
        """Whether a table's columns are plainly this kind's own features."""
        return False

    @abstractmethod
    def read_training(self, sources: "Sources") -> Data: ...

    @abstractmethod
    def read_test(self, sources: "Sources", detector: "Detector[OwnRecipe]") -> Data:
        """Examples read just as a scan by this detector would read them."""

    def read_unlabelled(self, sources: "Sources") -> Data:
        """Examples to export features from. Either class may be absent."""
        return self.read_training(sources)

    @abstractmethod
    def runs(self, recipe: OwnRecipe, inputs: Sequence[object], header: bool | None) -> Iterator[Run[Samples]]:
        """The inputs of a scan, in order."""

    @abstractmethod
    def read_documents(self, documents: Iterable[Document]) -> Reading[Samples]: ...

    # Encoding

    @abstractmethod
    def problem(self, examples: Data, training: "Training", threat: ThreatModel, wants: RowFormat) -> EncodedExamples:
        """Fit a recipe and encode the examples."""

    @abstractmethod
    def encode_examples(self, recipe: OwnRecipe, examples: Data) -> Matrix: ...

    @abstractmethod
    def restore_recipe(self, archive: Archive) -> OwnRecipe:
        """Read what the recipe's `store` wrote."""

    @abstractmethod
    def feature_table(self, examples: Data, words: int | None) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        """The names of the features, and a row of them for each example."""

    def train(self, examples: Data, training: "Training", fit: FitDetector) -> "Detector[OwnRecipe]":
        """`fit` trains any model. A kind steps in only to choose what that learns from."""
        return fit(examples, training)

    def overruled(self, samples: Samples, scores: Array) -> Array:
        """The scores to report, where some input must have one verdict under every model."""
        return scores

    # Attacking and explaining

    def target(self, detector: "Detector[OwnRecipe]", examples: Data) -> "Target":
        """The detector and the examples as rows of features, which every general attack works on."""
        raise StockadeError(f"A surrogate does not apply to {self.unit}s, which have an attack of their own.")

    def audit(
        self, detector: "Detector[OwnRecipe]", examples: Data, attacker: "Attacker", tries: Sequence[int], n_jobs: int
    ) -> "Audit":
        """Attack the malicious examples, under the detector's threat model."""
        from stockade.auditing.run import run_audit

        return run_audit(self.target(detector, examples), attacker, tries)

    @abstractmethod
    def explain(self, detector: "Detector[OwnRecipe]", samples: Samples, scores: Array) -> "list[Explanation]": ...

    def signs(self, detector: "Detector[OwnRecipe]", samples: Samples, rows: Matrix) -> tuple[str, ...]:
        """Broad names for what flagged one document. They go into mail headers, so they give little away."""
        return (self.name.upper(),)
