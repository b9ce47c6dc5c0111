"""Fitting a table model to one site's rows, with a few labels.

Without labels, a new sort of benign row and a new attack look alike. So the doubtful local rows are put in groups,
and one row of each group is asked about. The model is then refitted on the training rows and the local ones, with
its thresholds set on the local benign rows. Last, the benign rows that it still doubts most are asked about.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, squareform

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.hashing import hash_rows
from stockade.core.notes import audience
from stockade.detector.detector import Detector
from stockade.detector.trainers import EstimatorTrainer
from stockade.detector.training import Training
from stockade.formats.table.table import Table, concatenate
from stockade.kinds.table.examples import TableExamples
from stockade.kinds.table.recipe import TableRecipe
from stockade.kinds.table.text.recognition import TextColumn
from stockade.models.drift import evenly
from stockade.models.tiered.accurate_tier import BoostedTrees
from stockade.models.tiers.folds import Folds
from stockade.models.training_set import DistinctRows

N_GROUPS = 20
MOST_QUESTIONS = 30
LEAST_LOCAL_ROWS = 100
SUSPECT_SHARE = 0.05  # of the local rows, beside those that the model flags
MOST_CLUSTERED = 2000  # distinct rows; the others join the nearest of these
N_BINS = 8

Ask = Callable[[Array], Any]


class Refit(NamedTuple):
    detector: Detector[TableRecipe]
    local_scores: Array  # out of fold
    notes: list[str]


class Answers:
    """Asks about local rows, and remembers the answers for their copies too."""

    def __init__(self, ask: Ask, fingerprints: Array) -> None:
        self._ask = ask
        self._fingerprints = fingerprints
        self.count = 0
        self.known = np.zeros(len(fingerprints), bool)
        self.malicious = np.zeros(len(fingerprints), bool)

    def ask(self, rows: Array) -> Array:
        """Which of these rows are malicious."""
        if not len(rows):
            return np.zeros(0, bool)
        answers = np.asarray(self._ask(rows.copy()))
        if answers.shape != rows.shape or answers.dtype.kind not in "biuf" or not np.isin(answers, (0, 1)).all():
            raise StockadeError(f"ask must return True or False for each of the {len(rows)} rows that it is given.")
        self.count += len(rows)
        self.known |= np.isin(self._fingerprints, self._fingerprints[rows])
        self.malicious |= np.isin(self._fingerprints, self._fingerprints[rows[answers > 0]])
        return answers > 0

    def next_questions(self, candidates: Array) -> Array:
        """The first distinct, unanswered ones among these rows, as many as may still be asked about."""
        candidates = candidates[~self.known[candidates]]
        firsts = np.sort(np.unique(self._fingerprints[candidates], return_index=True)[1])
        return candidates[firsts[: MOST_QUESTIONS - self.count]]


def adapted(
    detector: Detector[TableRecipe], examples: TableExamples, local: Table, ask: Ask, training: Training
) -> Detector[TableRecipe]:
    """Refit a tiered detector on its training `examples` and the unlabelled `local` rows."""
    recipe = detector.recipe
    values = recipe.values(local, examples.notes)
    answers = Answers(ask, hash_rows(values))
    if len(np.unique(hash_rows(values))) < LEAST_LOCAL_ROWS:
        raise StockadeError(f"{local.sources[0]} has under {LEAST_LOCAL_ROWS} distinct rows; give about 1,000 or more.")
    trained_values = recipe.values(examples.table)
    suspects = _suspects(detector, trained_values, examples.malicious, values, training)
    group, medoids = _groups(_binned(values[suspects], trained_values, recipe.columns.categorical))
    malicious = np.zeros(len(local), bool)
    malicious[suspects] = answers.ask(suspects[medoids])[group]

    table = stacked(recipe, examples.table, local)
    refit = refitted(detector, examples, table, malicious, training)
    by_score = np.argsort(-refit.local_scores, kind="stable")
    if answers.ask(answers.next_questions(by_score[~malicious[by_score]])).any():
        malicious |= answers.malicious
        refit = refitted(detector, examples, table, malicious, training)
    audience().status(
        f"From {answers.count} answers, {malicious.sum():,} of the {len(local):,} local rows are taken for malicious."
    )
    examples.notes.extend(refit.notes)
    return refit.detector


def _suspects(
    detector: Detector[TableRecipe], trained: Array, malicious: Array, local: Array, training: Training
) -> Array:
    """The local rows that the model flags, and those that look most malicious if all are taken for benign."""
    X = np.vstack([trained, local])
    rows, places = DistinctRows.of(X, np.r_[malicious, np.zeros(len(local), bool)], np.ones(len(X)))
    folds = Folds.dealt([rows.fingerprints], rows.malicious, 3, training.seed)
    trees = BoostedTrees(rows, detector.recipe.columns.categorical, training.seed)
    scores = trees.quick_scores(folds, training.n_jobs)[places[len(trained) :]]
    highest = np.argsort(-scores, kind="stable")[: int(SUSPECT_SHARE * len(local))]
    return np.union1d(highest, np.flatnonzero(detector.scorer.scores(local) > 0))


def _binned(rows: Array, trained: Array, categorical: Array) -> Array:
    """Each cell's bin among the training values, or its category. A blank is -1."""
    bins = rows.copy()
    for column in np.flatnonzero(~categorical).tolist():
        known = trained[~np.isnan(trained[:, column]), column]
        edges = np.unique(np.quantile(known, np.linspace(0, 1, N_BINS + 1), method="lower")) if len(known) else known
        bins[:, column] = np.searchsorted(edges, rows[:, column])
    return np.where(np.isnan(rows), -1, bins)


def _groups(bins: Array) -> tuple[Array, Array]:
    """Cluster rows by the cells in which they differ. Returns each row's group, and each group's most central row."""
    distinct = np.unique(bins, axis=0, return_index=True)[1]
    if len(distinct) <= N_GROUPS:
        return cdist(bins, bins[distinct], "hamming").argmin(axis=1), distinct
    clustered = evenly(len(bins), MOST_CLUSTERED)
    distances = cdist(bins[clustered], bins[clustered], "hamming")
    labels = fcluster(linkage(squareform(distances), "ward"), N_GROUPS, "maxclust")
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    medoids = clustered[[rows[distances[np.ix_(rows, rows)].sum(axis=1).argmin()] for rows in members]]
    group = cdist(bins, bins[medoids], "hamming").argmin(axis=1)
    group[clustered] = np.unique(labels, return_inverse=True)[1]
    return group, medoids


def stacked(recipe: TableRecipe, *tables: Table) -> Table:
    """The tables' rows, in the columns that the recipe reads and under its names for them."""
    completed = map(recipe.completed, tables)
    selected = (table.select(recipe.locate(table).tolist()) for table in completed)
    return concatenate([replace(table, names=recipe.names, has_header=True) for table in selected])


def refitted(
    detector: Detector[TableRecipe], trained: TableExamples, table: Table, local_malicious: Array, training: Training
) -> Refit:
    """Fit on `table`, which has the `trained` rows and then the local ones."""
    recipe = detector.recipe
    texts = tuple(TextColumn(text.evidence, text.model.is_url) for text in recipe.texts)
    is_local = np.arange(len(table)) >= len(trained)
    examples = TableExamples(
        kind=detector.kind,
        table=table,
        malicious=np.r_[trained.malicious, local_malicious],
        sets_threshold=is_local,
        labels=recipe.labels,
        unused=tuple(text.position for text in texts),
        texts=texts,
    )
    trainer = EstimatorTrainer(training)
    fitted = trainer.fit(examples, detector.threat)
    assert trainer.held_out_scores is not None
    result = replace(
        detector,
        # Files without a header still have their columns where the first training table had them.
        recipe=replace(fitted.recipe, positions=recipe.positions, unused=recipe.unused),
        scorer=fitted.scorer,
        training_fingerprints=fitted.training_fingerprints,
        trained_on=fitted.trained_on,
        held_out=None,
    )
    return Refit(result, trainer.held_out_scores[is_local], examples.notes)
