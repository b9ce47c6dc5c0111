"""Rows of a table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from stockade.core.archive import Archive
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.hashing import hash_rows
from stockade.core.memory import require_memory
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.kind import EncodedExamples, Kind, RowFormat, Run
from stockade.detector.registry import KINDS
from stockade.detector.sources import Sources
from stockade.detector.training import Training
from stockade.detector.verdicts import NumberedRows, Reading
from stockade.formats.documents.finding import Document
from stockade.formats.table.partitions import Partitions, reads_on_cluster
from stockade.formats.table.reading import stream_table
from stockade.formats.table.table import Table
from stockade.kinds.table.detector import TableDetector
from stockade.kinds.table.distributed import SampledExamples, covering_partitions, read_on_cluster, trees_on_cluster
from stockade.kinds.table.examples import TableExamples, read_test_rows, read_training_rows, refuse_words
from stockade.kinds.table.fitting import as_raw, fit_recipe
from stockade.kinds.table.hardened_recipe import HardenedRecipe
from stockade.kinds.table.inputs import holds_rows, separate_inputs, usable_pieces
from stockade.kinds.table.large import training_values, value_blocks
from stockade.kinds.table.recipe import TableRecipe
from stockade.kinds.table.roles import giveaways
from stockade.kinds.table.text.scores import with_text_scores, with_texts
from stockade.kinds.table.text.tiers import with_guards
from stockade.models.drift import TrainingSummary
from stockade.models.scorer import Scorer
from stockade.models.tiers.joining import FittedTier

if TYPE_CHECKING:
    from stockade.auditing.attacks import Attacker
    from stockade.auditing.explanation import Explanation
    from stockade.auditing.record import Audit
    from stockade.auditing.target import Target

MATRIX_COPIES = 3  # of a table in double precision, that models other than the tiered one make


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedRows(EncodedExamples[TableRecipe]):
    """Training rows with their classes, of which the saved recipe keeps a summary."""

    malicious: Array

    def recipe_for(self, scorer: Scorer, fpr: float | None) -> TableRecipe:
        recipe = self.recipe.without_disguises(scorer, self.limits)
        return replace(recipe, fpr=fpr, summary=TrainingSummary.of(self.X, self.malicious, scorer))


class TableKind(Kind[TableExamples, Table, TableRecipe, Detector[TableRecipe]]):
    """Each row is a sample, and an edit changes one of its cells."""

    name = "table"
    unit = "row"
    default_model = "tiered"
    default_threat = ThreatModel()
    detector_type = TableDetector
    reads_documents = False

    def recognises(self, sources: Sources) -> bool:
        return len(sources.tables) > 0 and not sources.documents

    def owns_columns(self, names: Sequence[str]) -> bool:
        """Whether a table's columns are plainly this kind's own features."""
        return False

    def read_examples(self, sources: Sources, detector: Detector[TableRecipe] | None = None) -> TableExamples:
        if detector is None and reads_on_cluster(sources.tables):
            return read_on_cluster(self, sources)
        if detector is None:
            return _with_kind_of_columns(read_training_rows(self, sources), sources)
        if not len(sources.tables):
            raise StockadeError("This model reads table rows; give a table with its columns.")
        return read_test_rows(self, sources, detector.recipe)

    def runs(self, recipe: TableRecipe, inputs: Sequence[object], header: bool | None) -> Iterator[Run[Table]]:
        for item in separate_inputs(inputs):
            if not holds_rows(item):
                raise StockadeError(
                    f"This model reads table rows, and {str(item)[:80]} is a mail, a PDF or a folder of other files "
                    "than Parquet parts; give a table."
                )
            if reads_on_cluster([item]):
                yield Run(Partitions.of([item]).futures(), _read_rows, worth_processes=True)
                continue
            whole = stream_table(item, header, recipe.names, recipe.verbatim)
            pieces = usable_pieces(recipe, (block for piece in whole for _, block in piece.blocks()))
            yield Run(pieces, _read_rows, worth_processes=False)

    def read_documents(self, documents: Iterable[Document]) -> Reading[Table]:
        raise StockadeError("This model reads table rows, not mail; train one with --malicious and --benign.")

    def fit_encoding(
        self, examples: TableExamples, training: Training, threat: ThreatModel, row_format: RowFormat
    ) -> EncodedExamples[TableRecipe]:
        refuse_words(training.words)
        raw = row_format.raw
        is_tiered = raw and training.model in (None, "tiered") and "accurate" not in training.settings
        if isinstance(examples, SampledExamples) and (training.select or not is_tiered):
            raise StockadeError("A cluster trains only the default model on a large table; leave out the scheduler.")
        if isinstance(examples, SampledExamples) or (examples.table.is_large and is_tiered and not examples.texts):
            return self._large_encoding(examples, training, threat)
        if examples.table.is_large:
            require_memory(
                MATRIX_COPIES * 8 * len(examples) * len(examples.used), f"Training on {len(examples):,} rows"
            )
        recipe, values = self.fitted(examples, training, raw)
        _note_giveaways(recipe, values, examples)
        seen = recipe.values(examples.table) if recipe.texts else values
        encoded = EncodedRows(
            recipe,
            recipe.encode_compactly(values),
            recipe.encode_limits(recipe.limits(threat)),
            np.unique(hash_rows(seen)),
            malicious=examples.malicious,
            categorical=recipe.columns.categorical if raw else None,
        )
        return with_guards(encoded, examples.malicious, "accurate" in training.settings)

    def _large_encoding(self, examples: TableExamples, training: Training, threat: ThreatModel) -> EncodedRows:
        recipe = as_raw(_with_roles(self.fit_recipe(examples), examples))
        sample = examples.take(examples.table.sample_rows(examples.malicious))
        _note_giveaways(recipe, recipe.values(sample.table), sample)
        trees = []
        if isinstance(examples, SampledExamples):
            recipe = replace(recipe, columns=covering_partitions(recipe, examples.survey.partitions))
            trees = [trees_on_cluster(examples, recipe, training)]
        read = training_values(recipe, examples.table, examples.malicious, examples.notes, trees)
        tiers = [FittedTier("accurate", *tier) for tier in zip(trees, read.scores, strict=True)]
        categorical = recipe.columns.categorical
        limits = recipe.limits(threat)
        return EncodedRows(
            recipe, read.X, limits, read.fingerprints, categorical, tiers=tiers, malicious=examples.malicious
        )

    def fitted(self, examples: TableExamples, training: Training, raw: bool = False) -> tuple[TableRecipe, Array]:
        """The recipe and the examples' values, in which a text's numbers are from a model that did not see it."""
        scored, texts = with_text_scores(examples, training, with_phrasing=raw)
        recipe = _with_roles(self.fit_recipe(scored), examples)
        values = recipe.values(scored.table, examples.notes)
        if texts:
            recipe = with_texts(recipe, texts)
        return (as_raw(recipe) if raw else recipe), values

    def fit_recipe(self, examples: TableExamples) -> TableRecipe:
        return fit_recipe(examples.table, examples.malicious, examples.unused)

    def restore_recipe(self, archive: Archive) -> TableRecipe:
        return (HardenedRecipe if "categories" in archive.metadata else TableRecipe).restore(archive)

    def target(self, detector: Detector[TableRecipe], examples: TableExamples) -> "Target":
        from stockade.kinds.table.target import detector_target

        target = detector_target(detector, detector.recipe.values(examples.table, examples.notes), examples.malicious)
        return replace(target, weights=examples.weights)

    def audit(self, detector: Detector[TableRecipe], examples: TableExamples, attacker: "Attacker") -> "Audit":
        from stockade.auditing.edited_rows import edited_table
        from stockade.auditing.record import Deferred
        from stockade.auditing.run import run_audit, with_figures_of_all
        from stockade.kinds.table.evasions import with_labels
        from stockade.kinds.table.text.attack import TextRows

        if examples.table.is_large:
            sample = examples.table.sample_rows(examples.malicious)
            audit = self.audit(detector, examples.take(sample), attacker)
            scores, ranking = _scores_by_block(detector, examples)
            return with_figures_of_all(audit, sample, ranking, scores > 0, examples.malicious)
        if detector.recipe.texts:
            rows = TextRows(detector, examples.table, examples.notes)
            return with_labels(rows.audit(examples.malicious, attacker), examples)
        target = self.target(detector, examples)
        audit = run_audit(target, attacker)
        table = detector.recipe.completed(examples.table)
        whole_rows = Deferred(lambda: edited_table(audit, table, detector.recipe.locate(table), target.values))
        return with_labels(replace(audit, rebuild=whole_rows), examples)

    def explain(self, detector: Detector[TableRecipe], samples: Table, scores: Array) -> "list[Explanation]":
        from stockade.auditing.explanation import explain_rows
        from stockade.kinds.table.target import detector_target
        from stockade.kinds.table.text.attack import TextRows

        if detector.recipe.texts:
            return TextRows(detector, samples).explain(scores > 0)
        target = detector_target(detector, detector.recipe.values(samples), scores > 0)
        return explain_rows(target, detector.recipe.average)


def _with_roles(recipe: TableRecipe, examples: TableExamples) -> TableRecipe:
    """Record how the training table was read, apart from its features."""
    return replace(
        recipe, labels=examples.labels, weight_column=examples.weight_column, group_column=examples.group_column
    )


def _with_kind_of_columns(examples: TableExamples, sources: Sources) -> TableExamples:
    """Gives a table of some kind's own features that kind, so that a model of them can scan its documents too."""
    if sources.recipe is not None or examples.texts:
        return examples
    names = [examples.table.names[position] for position in examples.used]
    owners = (kind for kind in KINDS.values() if isinstance(kind, TableKind) and kind.owns_columns(names))
    return replace(examples, kind=next(owners, examples.kind))


def _scores_by_block(detector: Detector[TableRecipe], examples: TableExamples) -> Array:
    """Each row's score, and its score for ranking. The shape is (2, rows)."""
    scorer = detector.scorer
    blocks = (detector.recipe.encode(values) for _, values in value_blocks(detector.recipe, examples.table))
    return np.hstack([(scorer.scores(rows), scorer.ranking_scores(rows)) for rows in blocks])


def _read_rows(table: Table) -> Reading[Table]:
    return Reading(NumberedRows(table.sources[0], table.row), table)


def _note_giveaways(recipe: TableRecipe, values: Array, examples: TableExamples) -> None:
    if examples.from_documents or len(recipe.texts) == len(recipe.names):
        return
    for feature in giveaways(values[:, : len(recipe.names)], recipe.columns.categorical, examples.malicious):
        examples.notes.append(
            f"Column {recipe.names[feature]!r} gives the label away on its own; "
            "if new rows will not have that information, drop it with --ignore."
        )


TABLE = TableKind()
