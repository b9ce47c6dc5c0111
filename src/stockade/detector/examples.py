"""What labelled rows, messages and PDFs have in common: above all, how they are split."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from stockade.core.arrays import Array, Matrix, rows_of
from stockade.core.errors import StockadeError
from stockade.core.notes import ListedNote
from stockade.core.splits import hold_out, hold_out_groups, hold_out_latest
from stockade.detector.training import MIN_PER_CLASS

if TYPE_CHECKING:
    from stockade.detector.kind import Kind

TRIES_WITH_GROUPS = 20
MAX_LISTED = 100  # examples, for one cause


@dataclass(frozen=True, eq=False, kw_only=True)
class Examples(ABC):
    """Labelled samples of one kind. Each kind's subclass holds the samples themselves."""

    kind: "Kind"
    unit: str  # what one of these is called
    malicious: Array
    dates: Array | None = None
    groups: Array | None = None  # equal for examples that no split or fold may part
    weights: Array | None = None  # how many examples each counts as
    sets_threshold: Array | None = None  # marks the examples whose benign ones set the thresholds; by default all
    notes: list[str] = field(default_factory=list)  # for the user; shared by all parts of a split
    # In test data, benign documents that gave no sample still get a verdict in use, so they count in an audit.
    n_benign_unreadable: int = 0  # flagged
    n_benign_empty: int = 0  # passed, such as a message without a PDF under a PDF model

    def __len__(self) -> int:
        return len(self.malicious)

    @property
    def n_learned(self) -> int:
        """How many examples a model of these learns from: more than their number, if they are only a sample."""
        return len(self)

    def label_options(self) -> dict[str, object]:
        """The keywords of `audit` that lead any model to these labels, if they came from a table's column."""
        return {}

    @abstractmethod
    def fingerprints(self) -> Array:
        """One number for each example, equal for copies."""

    @abstractmethod
    def place(self, index: int) -> str:
        """Where an example came from."""

    @abstractmethod
    def encoded_by(self, recipe: Any) -> Matrix:
        """The rows that a scan of these examples gives under a fitted recipe of their kind."""

    @abstractmethod
    def feature_table(self, words: int | None) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        """The names of the features, and a row of them for each example. `words` limits a vocabulary."""

    def take(self, rows: Array) -> Self:
        """The examples at these positions."""
        return replace(
            self,
            malicious=self.malicious[rows],
            dates=rows_of(self.dates, rows),
            groups=rows_of(self.groups, rows),
            weights=rows_of(self.weights, rows),
            sets_threshold=rows_of(self.sets_threshold, rows),
        )

    def note_each(self, rows: Array, what: str) -> None:
        """Tell the user of these examples, one to a line."""
        self.notes.extend(ListedNote(f"{what}: {self.place(row)}") for row in rows[:MAX_LISTED].tolist())
        if len(rows) > MAX_LISTED:
            self.notes.append(ListedNote(f"{what}: {len(rows) - MAX_LISTED:,} more."))

    def describe(self) -> str:
        count = int(self.malicious.sum())
        return f"Read {len(self):,} {self.unit}s: {count:,} malicious and {len(self) - count:,} benign."

    def split(self, share: float, seed: int, fingerprints: Array, by_date: bool = False) -> tuple[Self, Self]:
        """Training and held-out parts. Groups stay together, and so do copies unless a class has too few others."""
        held = self._held_out(share, seed, fingerprints if self.groups is None else self.groups, by_date)
        if not self._leaves_enough(held):
            if self.groups is not None:
                raise StockadeError(
                    f"The {len(np.unique(self.groups)):,} groups cannot be split with both classes on each side; "
                    "choose a column with more groups, or use --holdout 0."
                )
            held = self._held_out(share, seed, np.arange(len(self), dtype=np.uint64), by_date)
            self.notes.append(
                f"Too few distinct {self.unit}s to keep copies on one side of the split; the figures flatter the model."
            )
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def _held_out(self, share: float, seed: int, keys: Array, by_date: bool) -> Array:
        """Mark about `share` of the examples. Those with equal keys stay together."""
        if by_date:
            return self.latest(share, keys)
        if self.groups is None:
            return hold_out(keys, self.malicious, share, seed)
        # Groups differ in size and mix, so of several draws the one nearest to the share in each class is taken.
        draws = [hold_out_groups(keys, share, seed * TRIES_WITH_GROUPS + draw) for draw in range(TRIES_WITH_GROUPS)]
        return min(draws, key=lambda held: (not self._leaves_enough(held), self._distance(held, share)))

    def _distance(self, held: Array, share: float) -> float:
        """How far the worse class is from having this share held out."""
        return max(abs(held[side].mean() - share) for side in (self.malicious, ~self.malicious))

    def latest(self, share: float, keys: Array) -> Array:
        """Mark the latest examples of each class. Those with equal keys stay together."""
        if self.dates is None or np.isnan(self.dates).mean() > 0.5:
            raise StockadeError("A split by date needs mail with Date headers; use --split random.")
        return hold_out_latest(keys, self.malicious, self.dates, share)

    def _leaves_enough(self, held: Array) -> bool:
        sides = (self.malicious, ~self.malicious)
        return all((held & side).any() and (~held & side).sum() >= MIN_PER_CLASS for side in sides)

    def hold_out(self, share: float, seed: int, by_date: bool = False) -> tuple[Self, Self | None]:
        """As `split`, with nothing held out if `share` is 0."""
        if not share:
            return self, None
        if not 0 < share < 1:
            raise StockadeError("--holdout leaves nothing to train on; give a share from 0 to below 1.")
        for_one_held_out = math.ceil(1 / share - 1e-9)
        for_the_folds = math.floor((MIN_PER_CLASS - 1) / (1 - share) + 1e-9) + 1
        self.require(max(for_one_held_out, for_the_folds), "five folds and a held-out part")
        return self.split(share, seed, self.fingerprints(), by_date)

    def require(self, least: int, purpose: str) -> None:
        """Refuse to go on with fewer than `least` examples of either class."""
        for name, count in (("malicious", self.malicious.sum()), ("benign", (~self.malicious).sum())):
            if count < least:
                raise StockadeError(
                    f"Too few {name} {self.unit}s for {purpose}: {count}, where {least} are needed; add more."
                )
