"""The features behind a verdict and how many edits it is proven to withstand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stockade.auditing.attacks import scorer_probe
from stockade.auditing.strategy import proven_bounds
from stockade.auditing.target import Target
from stockade.core.arrays import Array, row_blocks
from stockade.core.threats.columns import Columns
from stockade.models.banks.scorer import Bank
from stockade.models.tiers.scorer import Tiers

N_REASONS = 5


class Reason(NamedTuple):
    feature: str
    value: Any
    effect: float  # on the score, compared with the feature's value in an average training row
    text: str = ""  # the same in plain words, where the feature's name would not do


@dataclass(frozen=True)
class Explanation:
    reasons: list[Reason]
    edits_needed: float | None  # proven necessary to pass as benign; None for a benign row or a kernel model
    is_cost: bool = False  # whether that is a total of costs, and not a count


def explain_rows(target: Target, average: Array) -> list[Explanation]:
    """Explain the target's rows, of which those marked malicious are the flagged ones.

    `average` is the mean encoded training row. Effects are exact for one linear model, the members' mean for a bank,
    and first-order for a kernel. For tiers, they are what the leading tier's level loses when a cell is made average.
    """
    effects_of = _gradient_effects(target) if isinstance(target.core, Bank) else partial(_tier_effects, target)
    bounds = np.zeros(len(target.values))
    bounds[target.malicious] = proven_bounds(target, target.values[target.malicious])
    explanations = []
    for block in row_blocks(len(target.values), len(average)):
        rows = target.values[block]
        flagged = target.malicious[block]
        effects = effects_of(rows, average)
        needed = bounds[block]
        for row, own, is_flagged, bound in zip(rows, effects, flagged, needed.tolist(), strict=True):
            explanations.append(Explanation(_reasons(target.columns, row, own, is_flagged), bound or None))
    return explanations


def _gradient_effects(target: Target) -> Callable[[Array, Array], Array]:
    probe = scorer_probe(target)

    def effects(rows: Array, average: Array) -> Array:
        encoded = probe.encoding.apply(rows)
        return probe.encoding.per_feature(probe.gradient(encoded, "averaged") * (encoded - average))

    return effects


def _tier_effects(target: Target, rows: Array, average: Array) -> Array:
    """Only the tier with the highest level is asked, or another would take over and hide what a cell does."""
    tiers = target.core
    encoding = target.encoding
    assert isinstance(tiers, Tiers) and encoding is not None
    encoded = encoding.apply(rows)
    levels = np.nan_to_num(tiers.tier_levels(encoded), nan=-np.inf)
    effects = np.zeros(encoded.shape)
    for position, tier in enumerate(tiers.tiers):
        all_rows, all_columns = np.nonzero((encoded != average) & (levels.argmax(axis=0) == position)[:, None])
        for block in row_blocks(len(all_rows), len(average)):
            row = all_rows[block]
            column = all_columns[block]
            trials = encoded[row]
            trials[np.arange(len(row)), column] = average[column]
            effects[row, column] = levels[position, row] - tier.levels(tier.scorer.scores(tier.view(trials)))
    return encoding.per_feature(effects)


def _reasons(columns: Columns, row: Array, effects: Array, flagged: bool) -> list[Reason]:
    """The features that most support the verdict."""
    support = effects if flagged else -effects
    strongest = np.argsort(-support, kind="stable")[:N_REASONS]
    return [
        Reason(columns.names[feature], columns.value(feature, row[feature]), float(effects[feature]))
        for feature in strongest
        if support[feature] > 0
    ]
