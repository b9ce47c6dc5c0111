"""A linear score of tokens in groups, each group scaled to about the same length."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array, Matrix
from stockade.core.bulk import compiled_in_bulk
from stockade.models.tokens.sums import SumScorer, Tally, Term

# Saved models depend on these two.
SPREAD = 5.0
LEAST_MASS = 10.0  # keeps a group of one or two tokens from counting as much as a full one
TYPICAL_MASS = 50.0
NO_CEILING = 1e9


def group_scale(mass: Array | float) -> Array:
    """What a group's values are multiplied by, given the sum of their squares."""
    return 1 / np.sqrt(SPREAD * (mass + LEAST_MASS))


@compiled_in_bulk(group_scale)
def _grouped_scores(sums: Array, bias: float, ceilings: Array, needed: int, scores: Array) -> None:
    """`needed` is -1 for none."""
    n_groups = len(ceilings)
    for row in range(len(scores)):
        as_shown = 0.0
        with_hidden = 0.0
        for group in range(n_groups):
            pull = sums[row, group]
            mass = sums[row, 2 * n_groups + group]
            share = min(pull * group_scale(mass), ceilings[group])
            as_shown += share
            hidden_pull = sums[row, n_groups + group]
            hidden_mass = sums[row, 3 * n_groups + group]
            if hidden_pull or hidden_mass:
                share = min((pull + hidden_pull) * group_scale(mass + hidden_mass), ceilings[group])
            with_hidden += share
        abstains = needed >= 0 and sums[row, 2 * n_groups + needed] + sums[row, 3 * n_groups + needed] <= 0
        scores[row] = -np.inf if abstains else bias + max(as_shown, with_hidden)


@dataclass(frozen=True, eq=False)
class GroupedScorer(SumScorer):
    """score = bias + Σ over groups of min(ceiling, Σ pulls * group_scale(Σ masses))

    A token's pull is its weight times its value, and its mass is its value squared. A row with hidden tokens is
    scored with them and without, and takes the higher score. With `needed`, it abstains (scores -inf) on a row
    that has no mass in that group.
    """

    pulls: Array  # per column, the length's included
    masses: Array
    groups: Array
    ceilings: Array  # per group
    bias: float
    needed: int | None = None

    @property
    def n_columns(self) -> int:
        return len(self.pulls)

    @cached_property
    def slopes(self) -> Array:
        return self.pulls[:-1] * group_scale(TYPICAL_MASS)

    @property
    def n_sums(self) -> int:
        return 4 * len(self.ceilings)

    def terms(self) -> list[Term]:
        """The pulls and then the masses, each for the shown tokens and then the hidden ones, each by group."""
        n_groups = len(self.ceilings)
        pulls = Term.hidden_apart(self.groups, self.pulls, n_groups)
        masses = Term.hidden_apart(self.groups + 2 * n_groups, self.masses, n_groups)
        return [pulls, masses]

    def tally(self) -> Tally:
        return Tally(self.terms(), self.n_sums)

    def _fill_scores(self, sums: Array, scores: Array) -> None:
        _grouped_scores(sums, float(self.bias), self.ceilings, -1 if self.needed is None else self.needed, scores)

    def effects(self, row: Matrix) -> Array:
        groups = self.groups[row.indices]
        pulls = np.where((row.data < 0) & (self.pulls[row.indices] < 0), 0, self.pulls[row.indices])
        scales = group_scale(np.bincount(groups, self.masses[row.indices], len(self.ceilings)))
        shares = np.bincount(groups, pulls, len(self.ceilings)) * scales
        return pulls * (scales * self.ceilings / np.maximum(shares, self.ceilings))[groups]

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, bias=self.bias - threshold)

    def store(self, archive: Archive) -> None:
        archive.metadata.update(bias=self.bias, needed=self.needed)
        archive.put(pulls=self.pulls, masses=self.masses, groups=self.groups, ceilings=self.ceilings)

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        ceilings = archive.array("ceilings", "f", None)
        groups = archive.array("groups", "i", n_columns)
        masses = archive.array("masses", "f", n_columns)
        needed = archive.metadata["needed"]
        bias = float(archive.metadata["bias"])
        require(groups.min() >= 0 and groups.max() < len(ceilings) <= 16 and ceilings.min() > 0, "list of groups")
        require(
            masses.min() >= 0 and np.isfinite(bias) and needed in (None, *range(len(ceilings))),
            "bias or mass",
        )
        return cls(archive.array("pulls", "f", n_columns), masses, groups, ceilings, bias, needed)
