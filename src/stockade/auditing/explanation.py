"""What lies behind a verdict, and how many edits it is proven to withstand."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from stockade.auditing.attacks import scorer_probe
from stockade.auditing.strategy import proven_bounds
from stockade.auditing.target import Target
from stockade.core.arrays import Array, row_blocks
from stockade.core.threats.columns import Columns
from stockade.models.banks.scorer import Bank
from stockade.models.tiers.contributions import contributions

N_REASONS = 5


class Reason(NamedTuple):
    """One feature or token that speaks for a verdict."""

    feature: str
    value: Any
    effect: float  # on the score, compared with the feature's value in an average training row
    text: str = ""  # the same in plain words, where the feature's name would not do


@dataclass(frozen=True)
class Explanation:
    """The strongest reasons for one verdict, and its guarantee."""

    reasons: list[Reason]
    edits_needed: float | None  # proven necessary to pass as benign; None for a benign row or a kernel model
    is_cost: bool = False  # whether that is a total of costs, and not a count

    @classmethod
    def of(cls, reasons: Iterable[Reason], bound: float) -> Self:
        """Keeps the first few reasons that read differently. `bound` is 0 where nothing is proven."""
        kept: dict[object, Reason] = {}
        for reason in reasons:
            kept.setdefault(reason.text or (reason.feature, reason.value), reason)
            if len(kept) == N_REASONS:
                break
        return cls(list(kept.values()), float(bound) or None)


def supporting(effects: Array, flagged: bool) -> list[int]:
    """The positions of the effects that speak for the verdict, the strongest first."""
    support = effects if flagged else -effects
    return np.argsort(-support, kind="stable")[: np.count_nonzero(support > 0)].tolist()


def explain_rows(target: Target, average: Array) -> list[Explanation]:
    """Explain the target's rows, of which those marked malicious are the flagged ones."""
    bounds = np.zeros(len(target.values))
    bounds[target.malicious] = proven_bounds(target, target.values[target.malicious])
    return list(map(Explanation.of, cell_reasons(target, average), bounds))


def cell_reasons(target: Target, average: Array) -> Iterator[Iterator[Reason]]:
    """For each of the target's rows, the cells that support its verdict, the strongest first.

    `average` is the mean encoded training row. Effects are exact for one linear model, the members' mean for a bank,
    and first-order for a kernel. For any other model they are what the score loses when a cell is made average.
    """
    effects_of = _gradient_effects(target) if isinstance(target.core, Bank) else partial(_averaging_effects, target)
    for block in row_blocks(len(target.values), len(average)):
        rows = target.values[block]
        yield from map(partial(_reasons, target.columns), rows, effects_of(rows, average), target.malicious[block])


def _reasons(columns: Columns, row: Array, effects: Array, flagged: bool) -> Iterator[Reason]:
    for feature in supporting(effects, flagged):
        yield Reason(columns.names[feature], columns.value(feature, row[feature]), float(effects[feature]))


def _gradient_effects(target: Target) -> Callable[[Array, Array], Array]:
    probe = scorer_probe(target)

    def effects(rows: Array, average: Array) -> Array:
        encoded = probe.encoding.apply(rows)
        return probe.encoding.per_feature(probe.gradient(encoded, "averaged") * (encoded - average))

    return effects


def _averaging_effects(target: Target, rows: Array, average: Array) -> Array:
    encoding = target.encoding
    assert target.core is not None and encoding is not None
    return encoding.per_feature(contributions(target.core, encoding.apply(rows), average))
