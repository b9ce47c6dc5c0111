"""What labelled rows, messages and PDFs have in common: above all, how they are split."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.splits import hold_out, hold_out_latest

MIN_PER_CLASS = 5  # one for each fold


@dataclass(frozen=True, eq=False, kw_only=True)
class Examples:
    malicious: Array
    dates: Array | None = None
    unit: str = "row"
    notes: list[str] = field(default_factory=list)  # for the user; shared by all parts of a split
    unreadable: tuple[bool, ...] = ()  # for test data: whether each document that was left out is malicious

    def __len__(self) -> int:
        return len(self.malicious)

    def fingerprints(self) -> Array:
        """Equal for copies."""
        raise NotImplementedError

    def take(self, rows: Array) -> Self:
        return replace(self, malicious=self.malicious[rows], dates=None if self.dates is None else self.dates[rows])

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
        if any(
            not (held & side).any() or (~held & side).sum() < MIN_PER_CLASS
            for side in (self.malicious, ~self.malicious)
        ):
            held = hold_out(np.arange(len(self), dtype=np.uint64), self.malicious, share, seed)
            self.notes.append(
                f"Too few distinct {self.unit}s to keep copies on one side of the split; the figures flatter the model."
            )
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def hold_out(self, share: float, seed: int, by_date: bool = False) -> tuple[Self, Self | None]:
        """As `split`, with nothing held out if `share` is 0."""
        if not share:
            return self, None
        if share >= 1:
            raise StockadeError("--holdout leaves nothing to train on; give a smaller share.")
        least = max(math.ceil(1 / share - 1e-9), math.floor((MIN_PER_CLASS - 1) / (1 - share) + 1e-9) + 1)
        self.require(least, "five folds and a held-out part")
        return self.split(share, seed, self.fingerprints(), by_date)

    def require(self, least: int, purpose: str) -> None:
        for name, count in (("malicious", self.malicious.sum()), ("benign", (~self.malicious).sum())):
            if count < least:
                raise StockadeError(
                    f"Too few {name} {self.unit}s for {purpose}: {count}, where {least} are needed; add more."
                )
