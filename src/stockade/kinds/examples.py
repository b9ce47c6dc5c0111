"""What labelled rows, messages and PDFs have in common: above all, how they are split."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.splits import hold_out, hold_out_latest
from stockade.training.options import MIN_PER_CLASS

if TYPE_CHECKING:
    from stockade.kinds.base import Kind


@dataclass(frozen=True, eq=False, kw_only=True)
class Examples(ABC):
    """Labelled samples of one kind. Each kind's subclass holds the samples themselves."""

    kind: "Kind"
    unit: str  # what one of these is called
    malicious: Array
    dates: Array | None = None
    notes: list[str] = field(default_factory=list)  # for the user; shared by all parts of a split
    # In test data, benign documents that gave no sample still get a verdict in use, so they count in an audit.
    n_benign_unreadable: int = 0  # flagged
    n_benign_empty: int = 0  # passed, such as a message without a PDF under a PDF model

    def __len__(self) -> int:
        return len(self.malicious)

    @abstractmethod
    def fingerprints(self) -> Array:
        """One number for each example, equal for copies."""

    @abstractmethod
    def place(self, index: int) -> str:
        """Where an example came from."""

    def take(self, rows: Array) -> Self:
        dates = None if self.dates is None else self.dates[rows]
        return replace(self, malicious=self.malicious[rows], dates=dates)

    def describe(self) -> str:
        count = int(self.malicious.sum())
        return f"Read {len(self):,} {self.unit}s: {count:,} malicious and {len(self) - count:,} benign."

    def split(self, share: float, seed: int, fingerprints: Array, by_date: bool = False) -> tuple[Self, Self]:
        """Training and held-out parts. Copies stay together, unless a class has too few distinct examples."""
        if not by_date:
            held = hold_out(fingerprints, self.malicious, share, seed)
        elif self.dates is None or np.isnan(self.dates).mean() > 0.5:
            raise StockadeError("A split by date needs mail with Date headers; use --split random.")
        else:
            held = hold_out_latest(fingerprints, self.malicious, self.dates, share)
        if not self._leaves_enough(held):
            held = hold_out(np.arange(len(self), dtype=np.uint64), self.malicious, share, seed)
            self.notes.append(
                f"Too few distinct {self.unit}s to keep copies on one side of the split; the figures flatter the model."
            )
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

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
        for name, count in (("malicious", self.malicious.sum()), ("benign", (~self.malicious).sum())):
            if count < least:
                raise StockadeError(
                    f"Too few {name} {self.unit}s for {purpose}: {count}, where {least} are needed; add more."
                )
