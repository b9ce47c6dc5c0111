"""The result of an audit, as plain data."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from stockade.auditing.mimicry import Mimicry
from stockade.core.arrays import Array, Matrix, is_sparse, rows_of
from stockade.core.errors import StockadeError, quote_some
from stockade.core.threats.actions import Actions
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits


class Edit(NamedTuple):
    """One change that an evasion makes, in the user's own terms."""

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


class Deferred:
    """A value that is built when it is asked for. Pickling builds it, since the builder may hold a user's model."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build

    def __call__(self) -> Any:
        return self._build()

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (partial(copy, self()),)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Hardness:
    """How many edits each malicious row needs to pass, under one attacker.

    Arrays have one entry for each malicious row, in row order. With costs, an edit counts for its cost.
    """

    hardness: Array  # 0: missed already, or evaded for free; inf: no evasion found
    lower_bound: Array  # the edits proven necessary
    most_edits: float  # the cost of editing every feature
    weights: Array | None = None  # how many rows each counts as in the summaries; by default one

    @property
    def exact(self) -> Array:
        """True where the hardness is proven; elsewhere it is the best attack found, an upper bound."""
        return self.lower_bound >= self.hardness

    @property
    def unresolved(self) -> Array:
        """Rows for which no evasion was found, although none was ruled out."""
        return np.isinf(self.hardness) & ~self.exact

    @property
    def detected(self) -> Array:
        """Marks the rows that are caught before any edit."""
        return self.hardness > 0

    @property
    def evaded(self) -> Array:
        """The indices of the rows that were caught, and that edits got past the model."""
        return np.flatnonzero(self.detected & np.isfinite(self.hardness))

    @property
    def credited(self) -> Array:
        """The hardness that summaries use. A failed search is not robustness: such a row counts at its bound."""
        return np.where(self.unresolved, self.lower_bound, self.hardness)

    @property
    def median_hardness(self) -> float:
        """Over all malicious rows; a missed one counts 0."""
        return _median(self.credited, self.weights)

    @property
    def proven_median(self) -> float:
        """The median with every unfinished row at its lower bound."""
        return _median(self.lower_bound, self.weights)

    @property
    def proven_mean(self) -> float:
        """The mean of the lower bounds over all malicious rows; a missed one counts 0."""
        return float(np.average(np.minimum(self.lower_bound, self.most_edits), weights=self.weights))

    @property
    def mean_over_detected(self) -> float:
        """The AREC paper's figure. A row that provably cannot evade counts as editing every feature."""
        detected = np.flatnonzero(self.detected)
        edits = np.minimum(self.credited[detected], self.most_edits)
        return float(np.average(edits, weights=rows_of(self.weights, detected))) if len(detected) else 0.0

    @property
    def sample_size(self) -> float:
        """The number of rows that an interval rests on. Unequal weights make it smaller, by Kish's formula."""
        if self.weights is None:
            return len(self.hardness)
        return float(self.weights.sum() ** 2 / (self.weights**2).sum())

    def detection_after(self, edits: float) -> float:
        """The share of malicious rows still caught when the attacker may make this many edits."""
        return float(np.average(self.credited > edits, weights=self.weights))

    def proven_after(self, edits: float) -> float:
        """The share of malicious rows that provably withstand this many edits."""
        return float(np.average(self.lower_bound > edits, weights=self.weights))


def _median(values: Array, weights: Array | None) -> float:
    """The median, as if each value stood as often as its weight says."""
    if weights is None:
        return float(np.median(values))
    from_below = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    from_above = -np.quantile(-values, 0.5, weights=weights, method="inverted_cdf")
    return float(from_below + from_above) / 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Hardness):
    """What an audit found, under the stated threat model. `strongest` takes in its variants and retries too."""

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
    malicious_class: str | None = None  # its label or labels, in the user's words
    families: Array | None = None  # each malicious row's own label, where there are several
    threshold: float | None = None  # in the units that the model outputs, where it is known
    identity: str = ""  # the model's file and checksum, or its settings
    origin: Literal["detector", "estimator", "file", "function", "text"] = "detector"  # what advice must fit
    n_guessed_ranges: int = 0  # columns whose range comes from the audited rows alone
    n_refuted: int = 0  # rows on which a real edit beat a proof, so that all proofs were dropped
    caveats: tuple[str, ...] = ()  # sentences that stand beside the figures
    actions: Actions | None = None  # for rows: the named groups, and the features that are free
    mimicry: Mimicry | None = None  # for rows, if some are benign
    rebuild: Deferred | None = None  # gives the `evaded` rows with their edits made

    @property
    def detected(self) -> Array:
        """Marks the rows that are caught before any edit. One that has edits was, even if they are free."""
        return (self.hardness > 0) | np.isin(np.arange(len(self.hardness)), self.edits[0])

    @property
    def least_cost(self) -> float:
        """The cost of the cheapest edit."""
        return self.limits.least_cost

    @property
    def has_costs(self) -> bool:
        """Whether hardness is a total of costs, and not a count of edits."""
        return bool((self.limits.cost[self.limits.movable] != 1).any())

    @property
    def _stronger(self) -> dict[str, Hardness]:
        """The other attackers that were tried, by name."""
        retries = {f"{tries} tries": found for tries, found in self.tries.items() if tries > 1}
        return {**retries, **self.variants}

    @property
    def strongest(self) -> Hardness:
        """For each row, the cheapest of all the attacks that were tried. Headlines and the gate read this."""
        everyone = [self, *self._stronger.values()]
        return Hardness(
            hardness=np.min([found.hardness for found in everyone], axis=0),
            lower_bound=np.min([found.lower_bound for found in everyone], axis=0),
            most_edits=self.most_edits,
            weights=self.weights,
        )

    @property
    def strongest_name(self) -> str | None:
        """The variant or the number of tries that does the most harm, if any does more than the stated attacker."""
        everyone: dict[str | None, Hardness] = {None: self}
        everyone.update(self._stronger.items())
        return min(everyone, key=lambda name: np.minimum(everyone[name].credited, self.most_edits).sum())

    def with_families(self, labels: Array) -> Self:
        """The audit with each malicious row's own label. Together they name the malicious class."""
        families = labels.astype(str)
        return replace(self, families=families, malicious_class=quote_some(np.unique(families), 3))

    def by_family(self) -> dict[str, Hardness]:
        """`strongest` for each label among the malicious rows, the commonest first. Empty if they share one."""
        if self.families is None:
            return {}
        strongest = self.strongest
        names, counts = np.unique(self.families, return_counts=True)
        groups = {str(name): self.families == name for name in names[np.argsort(-counts, kind="stable")]}
        return {
            name: Hardness(
                hardness=strongest.hardness[members],
                lower_bound=strongest.lower_bound[members],
                most_edits=self.most_edits,
                weights=rows_of(self.weights, members),
            )
            for name, members in groups.items()
            if len(groups) > 1
        }

    def with_proofs_checked(self) -> Self:
        """If any confirmed evasion costs less than its bound, no bound can be trusted and all are dropped."""
        everyone: list[Hardness] = [self, *self._stronger.values()]
        refuted = np.any([found.hardness < found.lower_bound - 1e-6 for found in everyone], axis=0)
        return self._without_proofs(int(refuted.sum())) if refuted.any() else self

    def _without_proofs(self, n_refuted: int) -> Self:
        """The audit with every bound lowered to the one edit that any caught row needs."""

        def one_edit(found: Hardness) -> Array:
            return np.minimum(found.hardness, self.least_cost)

        return replace(
            self,
            lower_bound=one_edit(self),
            tries={tries: replace(found, lower_bound=one_edit(found)) for tries, found in self.tries.items()},
            variants={name: variant._without_proofs(n_refuted) for name, variant in self.variants.items()},
            n_refuted=n_refuted,
        )

    def evaded_rows(self) -> Any:
        """The rows that edits got past the model, with those edits made, in order and shaped like X.

        Mail gives a list of messages, each from the attacker who needed the fewest edits.
        """
        if self.rebuild is None:
            raise StockadeError(f"This audit cannot rebuild its edited {self.unit}s; `evasion(index)` has the edits.")
        if not self.variants:
            return self.rebuild()
        cheapest = self.strongest.hardness
        samples: dict[int, object] = {}
        for found in (*self.variants.values(), self):
            edited = zip(found.evaded.tolist(), found.rebuild() if found.rebuild else (), strict=False)
            samples |= {index: sample for index, sample in edited if found.hardness[index] == cheapest[index]}
        return [samples[index] for index in sorted(samples)]

    def evaded_values(self, values: Matrix) -> Matrix:
        """The `evaded` rows with their edits made. `values` has every audited row, with shape (rows, features)."""
        evaded = self.evaded
        edited = values[self.rows[evaded]]
        edited = edited.tolil() if is_sparse(edited) else edited
        row, feature = self.edits[:2].astype(np.int64)
        edited[np.searchsorted(evaded, row), feature] = self.edits[3]
        return edited.tocsr() if is_sparse(edited) else edited

    def _edits_of(self, index: int) -> Array:
        """The part of `edits` that is made in the malicious row with this index."""
        start, stop = np.searchsorted(self.edits[0], [index, index + 1])
        return self.edits[:, start:stop]

    def place(self, index: int) -> str:
        """Where the malicious row with this index came from."""
        return self.sources[index] if self.sources else f"Row {self.rows[index]}"

    def evasion(self, index: int) -> list[Edit]:
        """The edits that get the malicious row with this index past the model."""
        made = self._edits_of(index).T
        return [self.wording.edit(self.columns, int(feature), old, new) for _, feature, old, new in made]

    def examples(self, count: int) -> list[int]:
        """A few evaded rows, from the easiest to the harder ones."""
        evaded = self.evaded[np.argsort(self.hardness[self.evaded], kind="stable")]
        if not len(evaded):
            return []
        return evaded[np.unique(np.linspace(0, 0.75 * (len(evaded) - 1), count).astype(int))].tolist()

    def groups_of(self, index: int) -> list[str]:
        """The named groups that the evasion of the malicious row with this index pays for."""
        if not (self.actions and self.actions.names):
            return []
        made = np.isin(np.arange(self.limits.n_features), self._edits_of(index)[1])
        return list(compress(self.actions.names, self.actions.groups_used(made[None])[0]))

    def group_use(self) -> list[tuple[str, float]]:
        """Each named group with the share of evasions that use it, most used first."""
        evaded = self.evaded
        counts = Counter(name for index in evaded for name in self.groups_of(index))
        return [(name, count / len(evaded)) for name, count in counts.most_common()]

    def feature_use(self) -> list[tuple[str, float]]:
        """Each edited feature with the share of evasions that use it, most used first."""
        names = self.columns.names
        row, feature = self.edits[:2].astype(np.int64)
        counts = np.bincount(np.unique(row * len(names) + feature) % max(len(names), 1))
        total = len(np.unique(row))
        return [(names[f], float(counts[f] / total)) for f in np.argsort(-counts, kind="stable") if counts[f]]
