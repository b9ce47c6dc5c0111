"""Which model to train, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.errors import StockadeError
from stockade.core.options import flag
from stockade.core.threats.model import ThreatModel
from stockade.detector.selection import Selection

MIN_PER_CLASS = 5  # one for each fold


@dataclass(frozen=True)
class Training:
    """The options of `train` that shape the model.

    Without `random_state` the splits are still repeatable, but a vote's key is secret.
    """

    model: str | None = None  # the kind's default, if not named
    threat: ThreatModel | None = None  # likewise
    settings: Mapping[str, Any] = field(default_factory=dict)  # the model's own parameters
    select: str | None = None
    keep: int | float | None = None
    tune: bool = False
    words: int | None = None  # the size of a vocabulary
    trusted_relays: str | Sequence[str] | None = None  # for the mail models that read routes
    random_state: int | None = None
    n_jobs: int = -1

    def __post_init__(self) -> None:
        if self.keep is not None and self.select is None:
            raise StockadeError("--keep says how many rows --select keeps; name a selection method too.")
        if self.select:
            self.selection.selector()
        if not 0 < self.settings.get("max_fpr", 0.5) < 1:
            raise StockadeError("--max-fpr must be above 0 and below 1.")

    @property
    def seed(self) -> int:
        return self.random_state or 0

    @property
    def selection(self) -> Selection:
        return Selection(str(self.select), self.keep)

    def require_settings_among(self, accepted: set[str]) -> None:
        """Refuse what the model would otherwise ignore."""
        given = {*self.settings, *([] if self.trusted_relays is None else ["trusted_relays"])}
        for name in sorted(given - accepted):
            raise StockadeError(f"{flag(name)} does not apply to --model {self.model}; leave it out.")
        if self.tune and ("kernel" not in accepted or self.settings.keys() & {"C", "gamma"}):
            raise StockadeError("--tune chooses C and gamma for a model that has a --kernel; give neither with it.")

    def selected_rows(
        self, X: Matrix, malicious: Array, notes: list[str], settings: Mapping[str, Any], *, for_folds: bool = True
    ) -> Array:
        """The training rows that `select` keeps, for a model with these settings."""
        if not self.select:
            return np.arange(len(malicious))
        kept = self.selection.rows(X, malicious, self.seed, settings)
        notes.append(f"--select {self.select} kept {len(kept):,} of {len(malicious):,} training rows.")
        n_malicious = malicious[kept].sum()
        if for_folds and min(n_malicious, len(kept) - n_malicious) < MIN_PER_CLASS:
            put_back = [np.flatnonzero(side)[:MIN_PER_CLASS] for side in (malicious, ~malicious)]
            kept = np.union1d(kept, put_back)
            notes.append("It left one class too small to cross-validate, so a few rows were put back.")
        return kept
