"""The result of an audit, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.columns import Columns
from stockade.core.limits import Limits


class Edit(NamedTuple):
    feature: str
    before: Any
    after: Any


class EditWording:
    """How reports speak of edits: by default, as cells of a row. A kind of input may bring its own."""

    lists_rules = True  # whether a report lists what the attacker may do to each feature

    def edit(self, columns: Columns, feature: int, before: float, after: float) -> Edit:
        return Edit(columns.names[feature], columns.value(feature, before), columns.value(feature, after))

    def in_brief(self, edits: Sequence[Edit]) -> list[str]:
        """A word or so for each edit of an evasion, if they can be put so briefly."""
        return []


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Hardness:
    """Arrays have one entry for each malicious row, in row order. With costs, an edit counts for its cost."""

    hardness: Array  # 0: missed already; inf: no evasion found
    lower_bound: Array  # the edits proven necessary
    most_edits: float  # the cost of editing every feature

    @property
    def exact(self) -> Array:
        """True where the hardness is proven; elsewhere it is the best attack found, an upper bound."""
        return self.lower_bound >= self.hardness

    @property
    def unresolved(self) -> Array:
        """Rows for which no evasion was found, although none was ruled out."""
        return np.isinf(self.hardness) & ~self.exact

    @property
    def credited(self) -> Array:
        """The hardness that summaries use. A failed search is not robustness: such a row counts at its bound."""
        return np.where(self.unresolved, self.lower_bound, self.hardness)

    @property
    def median_hardness(self) -> float:
        """Over all malicious rows; a missed one counts 0."""
        return float(np.median(self.credited))

    @property
    def proven_median(self) -> float:
        """The median with every unfinished row at its lower bound."""
        return float(np.median(self.lower_bound))

    @property
    def mean_over_detected(self) -> float:
        """The AREC paper's figure. A row that provably cannot evade counts as editing every feature."""
        detected = np.minimum(self.credited[self.hardness > 0], self.most_edits)
        return float(detected.mean()) if len(detected) else 0.0

    def detection_after(self, edits: float) -> float:
        """The share of malicious rows still caught when the attacker may make this many edits."""
        return float((self.credited > edits).mean())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Hardness):
    model: str
    attacker: str
    threat: str
    columns: Columns
    limits: Limits
    rows: Array  # where each malicious row stands in X
    attack: Array  # which attack found each evasion
    edits: Array  # shape (4, edits): the malicious row's number, the feature, its old value, its new value
    accuracy: float
    detection_rate: float
    false_positive_rate: float  # NaN without benign rows
    n_benign: int
    roc: Array  # shape (2, points): false-positive rates and detection rates
    n_trained_on: int | None  # audited rows that equal a training row; None if the model does not say
    tries: dict[int, Hardness] = field(default_factory=dict)  # for a random vote, by number of tries
    sources: tuple[str, ...] = ()  # for data from files
    variants: dict[str, "Audit"] = field(default_factory=dict)  # the same audit under other threat models
    unit: str = "row"
    wording: EditWording = field(default_factory=EditWording)
    budgets: tuple[int, ...] = (0, 1, 2, 5, 10, 20)  # the numbers of edits that summaries show

    def place(self, index: int) -> str:
        """Where the malicious row with this index came from."""
        return self.sources[index] if self.sources else f"Row {self.rows[index]}"

    def evasion(self, index: int) -> list[Edit]:
        """The edits that get the malicious row with this index past the model."""
        start, stop = np.searchsorted(self.edits[0], [index, index + 1])
        made = self.edits.T[start:stop]
        return [self.wording.edit(self.columns, int(feature), old, new) for _, feature, old, new in made]

    def examples(self, count: int) -> list[int]:
        """A few evaded rows, from the easiest to the harder ones."""
        evaded = np.flatnonzero((self.hardness > 0) & np.isfinite(self.hardness))
        evaded = evaded[np.argsort(self.hardness[evaded], kind="stable")]
        return (
            evaded[np.unique(np.linspace(0, 0.75 * (len(evaded) - 1), count).astype(int))].tolist()
            if len(evaded)
            else []
        )

    def feature_use(self) -> list[tuple[str, float]]:
        """Each edited feature with the share of evasions that use it, most used first."""
        counts = np.bincount(self.edits[1].astype(int), minlength=len(self.columns.names))
        total = len(np.unique(self.edits[0]))
        return [
            (self.columns.names[f], float(counts[f] / total)) for f in np.argsort(-counts, kind="stable") if counts[f]
        ]
