"""A trained model, for any kind of input. Scanning with one needs neither scikit-learn nor Numba."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self

import numpy as np

from stockade.core.archive import Archive, texts
from stockade.core.arrays import Array, Matrix
from stockade.core.parallel.ahead import map_ahead
from stockade.core.parallel.processes import map_batches, on_cluster
from stockade.core.threats.model import ThreatModel
from stockade.detector.kind import Kind, OwnRecipe
from stockade.detector.verdicts import Reading, Verdicts
from stockade.formats.documents.finding import require_paths
from stockade.models.scorer import Scorer
from stockade.models.scorer_registry import restore_scorer, store_scorer
from stockade.models.tiers.scorer import Tiers

if TYPE_CHECKING:
    from stockade.auditing.explanation import Explanation
    from stockade.auditing.record import Audit


@dataclass(frozen=True, eq=False, repr=False)
class Detector(Generic[OwnRecipe]):
    """What `stockade train` saves: a kind of input, a fitted recipe and a scorer.

    Its methods take whatever `stockade.scan` does: paths, tables, a dict for one row, bytes or `email` messages.

    Attributes
    ----------
    model : the model's name, as `--model` gives it.
    threat : the `ThreatModel` that it was trained against, which audits use unless they are given another.
    trained_on, held_out : from `train`: how much it learned from, and its audit on any other rows. They are not saved.
    """

    kind: Kind[Any, Any, OwnRecipe, Any]
    recipe: OwnRecipe
    scorer: Scorer
    model: str
    threat: ThreatModel
    training_fingerprints: Array
    trained_on: str = ""
    held_out: "Audit | None" = None

    classes_: ClassVar[Array] = np.array(["benign", "malicious"])

    def __repr__(self) -> str:
        facts = [f"{self.model} model of {self.kind.unit}s"]
        if self.trained_on:
            facts.append(f"trained on {self.trained_on}")
        facts.append(f"{self.recipe.n_columns:,} features")
        if isinstance(self.scorer, Tiers):
            facts.append("tiers " + ", ".join(tier.name for tier in self.scorer.tiers))
        if self.held_out is not None:
            caught = self.held_out.detection_rate
            facts.append(f"held out, {caught:.1%} caught at {self.held_out.false_positive_rate:.1%} false positives")
        return f"<Detector: {'; '.join(facts)}>"

    def decision_function(self, X: object) -> Array:
        """One score for each row or document; above zero is malicious. An unreadable document scores infinity."""
        scores = [batch.scores for batch in self.scan([X], n_jobs=1)]
        return np.concatenate(scores) if scores else np.empty(0)

    def predict(self, X: object) -> Array:
        """Gives "benign", "malicious" or "unreadable" for each."""
        scores = self.decision_function(X)
        return np.where(np.isposinf(scores), "unreadable", self.classes_[(scores > 0).astype(int)])

    def with_threshold(self, threshold: float) -> Self:
        """The same detector, flagging only what scores above `threshold` now."""
        return replace(self, scorer=self.scorer.with_threshold(threshold))

    def scan(
        self, inputs: Sequence[object], header: bool | None = None, explain: bool = False, n_jobs: int = -1
    ) -> Iterator[Verdicts]:
        """Batches of verdicts, in the order of the inputs."""
        require_paths(inputs)
        for run in self.kind.runs(self.recipe, inputs, header):
            shared = self, run.read, explain
            if run.worth_processes or on_cluster():
                yield from map_batches(_judge_piece, shared, run.pieces, n_jobs, run.is_long)
            else:
                suits_threads = self.scorer.is_thread_safe and not explain  # explaining is mostly Python
                yield from map_ahead(partial(_judge_piece, shared), run.pieces, n_jobs if suits_threads else 1)

    def judge(self, reading: Reading, explain: bool = False, keep_rows: bool = False) -> Verdicts:
        """Score what was read. An input scores as its worst sample."""
        notes: list[str] = []
        sample_scores = np.empty(0)
        rows = None
        if reading.has_samples:
            rows = self.recipe.encode_samples(reading.samples, notes)
            sample_scores = self._sample_scores(reading.samples, rows)
        scores = sample_scores
        if reading.owners is not None:
            scores = np.append(sample_scores, 0.0)[reading.worst_samples(sample_scores)]
            scores[list(reading.problems)] = np.inf
        explanations = self._explanations(reading, sample_scores) if explain else None
        return Verdicts(reading.sources, scores, reading.problems, explanations, notes, rows if keep_rows else None)

    def store(self, archive: Archive) -> None:
        """Write it into a model file. The kind and the scorer are named by their registries."""
        archive.metadata.update(kind=self.kind.name, model=self.model, threat=self.threat.to_toml())
        archive.put(training_fingerprints=self.training_fingerprints)
        self.recipe.store(archive.section("recipe"))
        store_scorer(self.scorer, archive.section("scorer"))

    @classmethod
    def restore(cls, kind: Kind, archive: Archive) -> Self:
        """Read what `store` wrote."""
        (model,) = texts([archive.metadata["model"]])
        recipe = kind.restore_recipe(archive.section("recipe"))
        scorer = restore_scorer(archive.section("scorer"), recipe.n_columns)
        threat = ThreatModel.from_toml(archive.metadata["threat"])
        fingerprints = archive.array("training_fingerprints", "u", None)
        return cls(kind, recipe, scorer, model, threat, fingerprints)

    def _sample_scores(self, samples: Any, rows: Matrix) -> Array:
        """One score for each sample. `rows` are the samples under the recipe."""
        return self.scorer.scores(rows)

    def _explanations(self, reading: Reading, sample_scores: Array) -> "list[Explanation]":
        """Explain each input by its worst sample."""
        from stockade.auditing.explanation import Explanation

        found = self.kind.explain(self, reading.samples, sample_scores) if len(sample_scores) else []
        if self.threat.has_costs:
            found = [replace(explanation, is_cost=True) for explanation in found]
        worst = reading.worst_samples(sample_scores).tolist()
        return [found[sample] if sample >= 0 else Explanation([], None) for sample in worst]


def _judge_piece(shared: tuple[Detector, Callable[[object], Reading], bool], piece: object) -> Verdicts:
    detector, read, explain = shared
    return detector.judge(read(piece), explain)
