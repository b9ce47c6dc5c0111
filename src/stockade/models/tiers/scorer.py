"""A scorer of scorers, which flags a row when any of them fires."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from stockade.core.archive import Archive, require, texts
from stockade.core.arrays import Array, Matrix
from stockade.models.scorer import Scorer
from stockade.models.scorer_registry import restore_scorer, store_scorer

MAX_TIERS = 16
_REACH = 1e6  # how far a curve runs on past its last knot, in spans of its knots


@dataclass(frozen=True, eq=False)
class Curve:
    """A rising function, straight between its knots and level beyond them."""

    inputs: Array
    outputs: Array

    @classmethod
    def through(cls, inputs: Array, outputs: Array) -> Self:
        """A curve through two or more rising knots, with its first and last pieces carried far on."""
        reach = _REACH * (inputs[-1] - inputs[0])
        slopes = np.diff(outputs) / np.diff(inputs)
        return cls(
            np.r_[inputs[0] - reach, inputs, inputs[-1] + reach],
            np.r_[outputs[0] - reach * slopes[0], outputs, outputs[-1] + reach * slopes[-1]],
        )

    def __call__(self, values: Array) -> Array:
        return np.interp(values, self.inputs, self.outputs)

    def inverse(self, output: float) -> float:
        return float(np.interp(output, self.outputs, self.inputs))

    def centred_at(self, point: float) -> Self:
        """The same shape, moved so that it has a knot at (0, 0) where the input was `point`."""
        inputs = self.inputs - point
        outputs = self.outputs - self(np.array(point))
        below = (inputs < 0) & (outputs < 0)
        above = (inputs > 0) & (outputs > 0)
        return type(self)(np.r_[inputs[below], 0.0, inputs[above]], np.r_[outputs[below], 0.0, outputs[above]])

    def store(self, archive: Archive) -> None:
        archive.put(inputs=self.inputs, outputs=self.outputs)

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        inputs = archive.array("inputs", "f", None)
        outputs = archive.array("outputs", "f", len(inputs))
        require(len(inputs) and (np.diff(inputs) >= 0).all() and (np.diff(outputs) >= 0).all(), "curve")
        return cls(inputs, outputs)


@dataclass(frozen=True, eq=False)
class Tier:
    """One scorer, which fires above zero, and the curve that puts its scores on the scale that all tiers share."""

    name: str
    scorer: Scorer
    curve: Curve
    columns: Array | None = None  # the positions of the columns that it reads, or None for all

    def view(self, X: Matrix) -> Matrix:
        """The part of the rows that the scorer takes."""
        return X if self.columns is None else X[:, self.columns]

    def levels(self, scores: Array) -> Array:
        """The scorer's own scores on the shared scale. Rounding never changes their sign."""
        return np.copysign(self.curve(scores), scores)

    def with_cut(self, cut: float) -> Self:
        """The tier that fires only where its own score is above `cut` now."""
        return replace(self, scorer=self.scorer.with_threshold(cut), curve=self.curve.centred_at(cut))


@dataclass(frozen=True, eq=False)
class Tiers(Scorer):
    """The score is the highest of the tiers' levels, so it is above zero exactly when some tier's own score is.

    An attacker must therefore beat every tier, and a bound that is proven for one tier holds for the whole.
    `join_tiers` makes one.
    """

    tiers: tuple[Tier, ...]
    width: int

    @property
    def n_columns(self) -> int:
        return self.width

    @property
    def is_thread_safe(self) -> bool:
        return all(tier.scorer.is_thread_safe for tier in self.tiers)

    def __getitem__(self, name: str) -> Tier:
        return {tier.name: tier for tier in self.tiers}[name]

    def tier_levels(self, X: Matrix) -> list[Array]:
        """Each tier's scores on the shared scale."""
        return [tier.levels(tier.scorer.scores(tier.view(X))) for tier in self.tiers]

    def scores(self, X: Matrix) -> Array:
        return reduce(np.fmax, self.tier_levels(X))  # a tier that makes NaN of a blank leaves the row to the others

    def flags(self, X: Matrix) -> Array:
        """Whether each score is above zero. A row that one tier flags is not shown to those before it."""
        flagged = np.zeros(X.shape[0], bool)
        for tier in reversed(self.tiers):
            undecided = np.flatnonzero(~flagged)
            rows = X[undecided] if flagged.any() else X
            flagged[undecided] = tier.scorer.scores(tier.view(rows)) > 0
        return flagged

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, tiers=tuple(tier.with_cut(tier.curve.inverse(threshold)) for tier in self.tiers))

    def in_units_of(self, name: str) -> Self:
        """The same verdicts, with the shared scale stretched so that near its threshold it is this tier's own."""
        stretch = self[name].curve.inverse(1.0)
        tiers = (replace(tier, curve=Curve(tier.curve.inputs, stretch * tier.curve.outputs)) for tier in self.tiers)
        return replace(self, tiers=tuple(tiers))

    def store(self, archive: Archive) -> None:
        archive.metadata["names"] = [tier.name for tier in self.tiers]
        for position, tier in enumerate(self.tiers):
            section = archive.section(f"tier{position}")
            store_scorer(tier.scorer, section.section("scorer"))
            tier.curve.store(section.section("curve"))
            if tier.columns is not None:
                section.put(columns=tier.columns)

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        names = texts(archive.metadata["names"])
        require(0 < len(names) <= MAX_TIERS, "list of tiers")
        sections = [archive.section(f"tier{position}") for position in range(len(names))]
        tiers = (_restore_tier(name, section, n_columns) for name, section in zip(names, sections, strict=True))
        return cls(tuple(tiers), n_columns)


def _restore_tier(name: str, archive: Archive, n_columns: int) -> Tier:
    columns = None
    if "columns" in archive:
        columns = archive.array("columns", "i", None)
        require(((columns >= 0) & (columns < n_columns)).all(), "list of a tier's columns")
    scorer = restore_scorer(archive.section("scorer"), n_columns if columns is None else len(columns))
    return Tier(name, scorer, Curve.restore(archive.section("curve")), columns)
