"""The tiers of the model for PDF files: accurate trees, and rising trees, which no addition gets past.

Unrelated files share the same few counts of active content. A table's tiers would merge equal rows and find too few
left to learn from, so here each file stays a row of its own. There is no hard tier: one addition can raise many counts.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from stockade.core.arrays import Array
from stockade.core.hashing import hash_rows
from stockade.detector.kind import EncodedExamples
from stockade.detector.training import Training
from stockade.kinds.table.examples import TableExamples
from stockade.models.scorer import Scorer
from stockade.models.tiered.accurate_tier import BoostedTrees, TierTrainer
from stockade.models.tiered.blanks import ACCURATE, RISING
from stockade.models.tiered.rising_tier import RisingTrees
from stockade.models.tiers.folds import Folds
from stockade.models.tiers.joining import FEW_FALSE_POSITIVES, FittedTier
from stockade.models.tiers.thresholds import DEFAULT_FPR
from stockade.models.training_set import DistinctRows

N_FOLDS = 5


def with_file_tiers(encoded: EncodedExamples, examples: TableExamples, training: Training) -> EncodedExamples:
    """The encoded counts with both tiers fitted, unless the options call for a table's own tiers."""
    wants_others = training.select or "accurate" in training.settings or encoded.limits.falls.any()
    if wants_others or encoded.tiers or examples.table.is_large or not encoded.limits.movable.any():
        return encoded
    positions = np.arange(len(examples))
    keys = positions.astype(np.uint64)
    weights = np.ones(len(examples)) if examples.weights is None else examples.weights
    rows = DistinctRows(encoded.X, positions, np.where(examples.malicious, 1.0, -1.0), weights, keys)
    choices = [keys] if examples.groups is None else [_with_crowds_dispersed(examples.groups, rows), keys]
    folds = Folds.dealt(choices, examples.malicious, N_FOLDS, training.seed)
    categorical = np.zeros(rows.width, bool)
    trainers: dict[str, TierTrainer] = {
        ACCURATE: BoostedTrees(rows, categorical, training.seed),
        RISING: RisingTrees(rows, encoded.limits, categorical, training.seed),
    }
    tiers = []
    for name, trainer in trainers.items():
        scorer, held_out = folds.cross_fit(partial(_fit, trainer, folds), partial(_scores, rows), training.n_jobs)
        tiers.append(FittedTier(name, scorer, held_out, fitted=rows.scores(scorer)))
    # Among few benign files, one with every kind of content would outscore all attacks, and set the thresholds alone.
    has_few = DEFAULT_FPR * (~examples.malicious).sum() < FEW_FALSE_POSITIVES
    return replace(encoded, tiers=tiers, tiers_suffice=True, tail_aim=1.0 if has_few else None)


def _with_crowds_dispersed(groups: Array, rows: DistinctRows) -> Array:
    """Take out of its group each benign file that has more equals there than there may be false positives.

    Held out together, they would be new to their fold's model, and could set the threshold above every attack.
    """
    benign = rows.signs < 0
    pairs = np.column_stack([groups.astype(np.uint64), hash_rows(rows.table)])
    _, crowd, sizes = np.unique(pairs[benign], axis=0, return_inverse=True, return_counts=True)
    is_crowded = benign.copy()
    is_crowded[benign] = sizes[crowd] > max(1, DEFAULT_FPR * benign.sum())
    return np.where(is_crowded, np.arange(len(groups), dtype=np.uint64), pairs[:, 0])


def _fit(trainer: TierTrainer, folds: Folds, fold: int) -> Scorer:
    return trainer.scorer(folds.learned(fold))


def _scores(rows: DistinctRows, scorer: Scorer, positions: Array) -> Array:
    return rows.take(positions).scores(scorer)
