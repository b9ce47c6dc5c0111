"""Training on a cluster, from a table that no process holds.

The workers read the partitions three times: to count the labels, to send the client a sample, and to grow the trees
on all the other rows, with `lightgbm.dask`. The client learns the rest from the sample: the columns' roles, the hard
tier, and the thresholds, for which the sample is a hold-out that the trees never saw. A row's features decide whether
it is in the sample, so equal rows stay on one side.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.hashing import hash_rows
from stockade.core.notes import audience
from stockade.core.parallel.processes import cluster_client, unless_a_worker_is_lost
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.detector.given_labels import find_label
from stockade.detector.kind import Kind
from stockade.detector.sources import Sources
from stockade.detector.training import Training
from stockade.formats.table import table as tables
from stockade.formats.table.cells import Words
from stockade.formats.table.labels import Labels
from stockade.formats.table.partitions import Partitions
from stockade.formats.table.reading import stacked_pieces
from stockade.formats.table.table import Table
from stockade.kinds.table.examples import TABLE_OPTIONS, TableExamples, training_rows
from stockade.kinds.table.fitting import as_raw, fit_recipe
from stockade.kinds.table.large import covering
from stockade.kinds.table.recipe import TableRecipe
from stockade.models.scorer import Scorer

SAMPLE_CELLS = 60_000_000
MOST_SAMPLE_SHARE = 0.2  # of the rows of any label
LEAST_OF_A_LABEL = 2000  # rows in the sample, where that share allows
PILOT_CELLS = 4_000_000  # from which the columns' roles are learned, before the sample is drawn
PILOT_SHARE = 0.05  # of a partition's rows: how many of those are put beside them, to place LightGBM's bins
NO_WEIGHT = 1e-9


class Survey(NamedTuple):
    """What the first reading of a partitioned table found."""

    partitions: Partitions
    pilot: Table  # a few rows of every partition
    label: str  # the column's name
    counts: Counter[str]  # of the rows with each folded label

    @classmethod
    def of(cls, sources: Sources) -> "Survey":
        partitions = Partitions.of(sources.tables)
        glance = partial(_glance, sources.label, PILOT_CELLS // max(1, len(partitions.tables)))
        found = list(partitions.map(glance, "Counting the rows"))
        pilot = stacked_pieces(rows for rows, _ in found)
        counts = sum((counts for _, counts in found), Counter[str]())
        return cls(partitions, pilot, pilot.names[find_label(pilot, sources.label)], counts)

    @property
    def is_large(self) -> bool:
        return self.counts.total() * len(self.pilot.names) > tables.LARGE_CELLS

    def draw(self, recipe: TableRecipe | None, most_share: float) -> "Draw":
        usual = SAMPLE_CELLS / (self.counts.total() * len(self.pilot.names))
        shares = {text: min(max(usual, LEAST_OF_A_LABEL / count), most_share) for text, count in self.counts.items()}
        return Draw(self.label, shares, recipe)

    def rows(self, draw: "Draw | None") -> Table:
        """The sample, or else the whole table."""
        take = partial(_drawn_rows, draw)
        return stacked_pieces(self.partitions.map(take, "Drawing a sample" if draw else "Reading the rows"))


def _glance(label: str | None, n_cells: int, table: Table) -> tuple[Table, Counter[str]]:
    words = table.words(find_label(table, label))
    counts = Counter(dict(zip(words.texts, np.bincount(words.codes).tolist(), strict=True)))
    rows = np.random.default_rng(0).permutation(len(table))[: max(1, n_cells // len(table.names))]
    return table.take(np.sort(rows)), counts


def _drawn_rows(draw: "Draw | None", table: Table) -> Table:
    return table if draw is None else table.take(np.flatnonzero(draw.marks(table)))


@dataclass(frozen=True, eq=False)
class Draw:
    """Decides which rows are in the sample: by their values under a recipe, or without one at random."""

    label: str
    shares: dict[str, float]  # of the rows with each label
    recipe: TableRecipe | None

    def marks(self, table: Table) -> Array:
        words = table.words(table.find(self.label, "the label"))
        if self.recipe is None:
            chances = np.random.default_rng(0).random(len(table))
        else:
            hashes = [hash_rows(self.recipe.values(block), b"sample") for _, block in table.blocks(always=True)]
            chances = np.concatenate([np.zeros(0), *hashes]) / 2.0**64
        return chances < words.mapped([self.shares.get(text, 0.0) for text in words.texts])


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledExamples(TableExamples):
    """The client's sample of a table, with the way to its other rows."""

    survey: Survey
    draw: Draw
    n_other_rows: int

    @property
    def n_learned(self) -> int:
        return len(self) + self.n_other_rows

    def describe(self) -> str:
        total = self.survey.counts.total()
        return f"The cluster has {total:,} rows, and grows the trees on all but a sample. {super().describe()}"


def read_on_cluster(kind: Kind, sources: Sources) -> TableExamples:
    """The rows of partitioned tables; or, if they are large, a sample of them."""
    survey = Survey.of(sources)
    words = Words.of_cells(survey.counts)
    labels = Labels.choose(survey.label, words, sources.positive, sources.negative)
    if not survey.is_large:
        return training_rows(kind, survey.rows(None), sources, labels)
    sources.honour_only(*TABLE_OPTIONS, reading="a large table on a cluster")
    pilot = training_rows(kind, survey.pilot, sources, labels)
    if pilot.texts:
        name = survey.pilot.names[pilot.texts[0].position]
        raise StockadeError(f"Column {name!r} holds text, which a cluster cannot learn; drop it with --ignore.")
    draw = survey.draw(as_raw(fit_recipe(pilot.table, pilot.malicious, pilot.unused)), MOST_SAMPLE_SHARE)
    sample = training_rows(kind, survey.rows(draw), sources, labels)
    n_labelled = np.array(list(survey.counts.values()))[labels.classes(words) >= 0].sum()
    return SampledExamples(**vars(sample), survey=survey, draw=draw, n_other_rows=int(n_labelled) - len(sample))


def sample_on_cluster(sources: Sources) -> tuple[Table, Partitions]:
    """A random sample of partitioned tables, or all of small ones, for work that grows no trees."""
    survey = Survey.of(sources)
    table = survey.rows(survey.draw(None, 1.0) if survey.is_large else None)
    if len(table) < survey.counts.total():
        audience().status(f"The cluster has {survey.counts.total():,} rows, of which a sample is enough.")
    return table, survey.partitions


def covering_partitions(recipe: TableRecipe, partitions: Partitions) -> Columns:
    """The recipe's columns, with the ranges and the blanks of every row."""
    columns = recipe.columns
    for found in partitions.map(partial(_columns_in, recipe), "Finding the columns' ranges"):
        columns = covering(columns, np.stack([found.lower, found.upper]))
        columns = replace(columns, integer=columns.integer & found.integer, blank=columns.blank | found.blank)
    return columns


def _columns_in(recipe: TableRecipe, table: Table) -> Columns:
    columns = recipe.columns
    for _, block in table.blocks(always=True):
        columns = covering(columns, recipe.values(block))
    return columns


def trees_on_cluster(examples: SampledExamples, recipe: TableRecipe, training: Training) -> Scorer:
    """Grow the accurate tier on the rows outside the sample."""
    from lightgbm.dask import DaskLGBMRegressor

    from stockade.models.tiered import accurate_tier
    from stockade.models.trees.lightgbm_trees import read_lightgbm

    survey = examples.survey
    width = recipe.n_columns
    most_copies = accurate_tier.MOST_COPIES // len(survey.partitions.tables) + 1
    limits = recipe.limits(training.threat or examples.kind.default_threat)
    learn = partial(_learned_rows, recipe, limits, examples.draw, most_copies, training.seed)
    pilot = recipe.values(survey.pilot).astype(np.float32)
    settings: dict[str, Any] = accurate_tier.tree_settings(width, training.seed) | accurate_tier.IN_BLOCKS
    # The classifier would fail on a worker whose rows are all of one class.
    model = DaskLGBMRegressor(
        client=cluster_client(),
        n_estimators=accurate_tier.N_TREES,
        tree_learner="data",
        max_bin=accurate_tier.LARGE_BINS,
        subsample_for_bin=max(accurate_tier.SAMPLED_CELLS // width, accurate_tier.FEW_ROWS),
        **settings,
    )
    audience().status("Growing the trees on the cluster.")
    categorical = np.flatnonzero(recipe.columns.categorical).tolist()

    def grow() -> None:
        X, y, weights = _dealt_arrays(survey.partitions, learn, pilot)
        model.fit(X, y, sample_weight=weights, categorical_feature=categorical)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Parameter n_jobs will be ignored|Sending large graph")
        unless_a_worker_is_lost(grow)
    return read_lightgbm(model.booster_.model_to_string())


def _dealt_arrays(partitions: Partitions, learn: Callable[[Table, Array], Sequence[Array]], pilot: Array) -> list[Any]:
    """The Dask arrays of what `learn` makes of each partition.

    A worker must hold its share twice while it trains, so the partitions are dealt out evenly, and not left to Dask.
    """
    import dask.array
    from dask import delayed
    from distributed import wait

    client = cluster_client()
    shared = client.scatter(pilot, broadcast=True)
    workers = sorted(client.nthreads())
    parts = []
    for number, table in enumerate(partitions.tables):
        arrays = delayed(learn, nout=3)(table, shared)
        parts.append(client.compute(list(arrays), workers=workers[number % len(workers)]))
        if number >= len(workers):  # each worker reads one partition at a time
            wait(parts[number - len(workers)])
    client.gather([part[1] for part in parts])  # raises any error in reading them
    shapes = (np.nan, pilot.shape[1]), (np.nan,), (np.nan,)
    return [
        dask.array.concatenate(
            [dask.array.from_delayed(future, shape, np.float32) for future in futures], allow_unknown_chunksizes=True
        )
        for futures, shape in zip(zip(*parts, strict=True), shapes, strict=True)
    ]


def _learned_rows(
    recipe: TableRecipe, limits: Limits, draw: Draw, most_copies: int, seed: int, table: Table, pilot: Array
) -> Sequence[Array]:
    """A partition's labelled rows outside the sample, with altered copies: their values, classes and weights.

    Each worker places the bins of some columns from its own rows alone. So that a sorted table does not mislead it,
    rows from all over the table are added, without weight.
    """
    from stockade.models.tiered.accurate_tier import LearnedCells
    from stockade.models.training_set import DistinctRows

    classes = recipe.labels.classes(table.words(table.find(draw.label, "the label")))
    kept = np.flatnonzero((classes >= 0) & ~draw.marks(table))
    seed += len(kept)
    added = pilot[np.random.default_rng(seed).permutation(len(pilot))[: 1 + int(PILOT_SHARE * len(kept))]]
    parts = [(added, np.zeros(len(added)), np.full(len(added), NO_WEIGHT))]
    for block, piece in table.take(kept).blocks(always=True):
        values = recipe.values(piece).astype(np.float32)
        rows, _ = DistinctRows.of(values, classes[kept[block]] > 0, np.ones(len(values)))
        most = most_copies * len(values) // len(kept) + 1
        cells = LearnedCells.with_copies(rows, limits, recipe.columns.categorical, seed + block.start, most)
        parts.append((cells[:], cells.rows.malicious, cells.rows.weights))
    return [np.concatenate(arrays, dtype=np.float32) for arrays in zip(*parts, strict=True)]
