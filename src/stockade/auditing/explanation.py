"""The features behind a verdict and, for a linear model, how many edits it is proven to withstand."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stockade.auditing.campaign import scorer_probe
from stockade.auditing.strategy import proven_bounds
from stockade.auditing.target import Target
from stockade.core.arrays import Array, row_blocks
from stockade.core.columns import Columns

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
    and first-order for a kernel.
    """
    probe = scorer_probe(target)
    explanations = []
    for block in row_blocks(len(target.values), len(average)):
        rows = target.values[block]
        flagged = target.malicious[block]
        encoded = probe.encoding.apply(rows)
        effects = probe.encoding.per_feature(probe.gradient(encoded, "averaged") * (encoded - average))
        needed = np.zeros(len(rows))
        needed[flagged] = proven_bounds(target, rows[flagged])
        for row, own, is_flagged, bound in zip(rows, effects, flagged, needed.tolist(), strict=True):
            explanations.append(Explanation(_reasons(target.columns, row, own, is_flagged), bound or None))
    return explanations


def _reasons(columns: Columns, row: Array, effects: Array, flagged: bool) -> list[Reason]:
    """The features that most support the verdict."""
    support = effects if flagged else -effects
    strongest = np.argsort(-support, kind="stable")[:N_REASONS]
    return [
        Reason(columns.names[feature], columns.value(feature, row[feature]), float(effects[feature]))
        for feature in strongest
        if support[feature] > 0
    ]
