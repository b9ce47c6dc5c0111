"""Training rows in the form that every model works on."""

from dataclasses import dataclass, replace

import numpy as np

from stockade.core.arrays import Array, Matrix, rows_of, scale_columns
from stockade.core.errors import StockadeError
from stockade.core.hashing import hash_rows
from stockade.core.splits import deal, shuffled
from stockade.core.threats.limits import Limits

MIN_ROWS_PER_CLASS = 3  # scikit-learn's checks fit on this few


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Distinct rows with weights, in an order set by their contents.

    Merging copies makes fits cheaper and keeps equal rows in one fold.
    """

    X: Matrix
    signs: Array  # 1 for malicious, -1 for benign
    weights: Array
    fingerprints: Array
    origin: Array  # where each row first stood in the caller's X
    groups: Array | None = None  # equal for rows that stay in one fold

    @classmethod
    def merged(cls, X: Matrix, malicious: Array, weights: Array, groups: Array | None = None) -> "TrainingSet":
        kept = np.flatnonzero(weights > 0)
        fingerprints = hash_rows(X)
        _, first, group = np.unique(fingerprints[kept] + malicious[kept], return_index=True, return_inverse=True)
        rows = kept[first]
        return cls(
            X[rows],
            np.where(malicious[rows], 1.0, -1.0),
            np.bincount(group, weights[kept]),
            fingerprints[rows],
            rows,
            rows_of(groups, rows),
        )

    @property
    def fold_keys(self) -> Array:
        return self.fingerprints if self.groups is None else self.groups

    def places_of(self, fingerprints: Array, malicious: Array) -> Array:
        """Where each of the rows that `merged` was given now stands. One without weight gets some other row's place."""
        return np.searchsorted(self.fingerprints + (self.signs > 0), fingerprints + malicious).clip(max=len(self) - 1)

    def __len__(self) -> int:
        return len(self.signs)

    def take(self, rows: Array) -> "TrainingSet":
        return TrainingSet(
            self.X[rows],
            self.signs[rows],
            self.weights[rows],
            self.fingerprints[rows],
            self.origin[rows],
            rows_of(self.groups, rows),
        )

    def count(self, sign: int) -> int:
        """How many rows of a class there were before merging."""
        return max(int((self.signs == sign).sum()), round(self.weights[self.signs == sign].sum()))

    def weighted(self, shares: Array) -> "TrainingSet":
        """The rows with a share above zero, at that share of their weight."""
        return replace(self, weights=self.weights * shares).take(np.flatnonzero(shares))

    def sample(self, size: int, seed: int) -> "TrainingSet":
        """At most `size` rows. A rare class keeps more than its share, and weights restore the balance."""
        if len(self) <= size:
            return self
        order = shuffled(self.fingerprints, seed + 1)
        rare, common = sorted((order[self.signs[order] == sign] for sign in (1, -1)), key=len)
        n_rare = min(len(rare), max(size // 5, size * len(rare) // len(self)))
        sample = self.take(np.concatenate([rare[:n_rare], common[: size - n_rare]]))
        boost = np.repeat([len(rare) / n_rare, len(common) / (size - n_rare)], [n_rare, size - n_rare])
        return replace(sample, weights=sample.weights * boost * size / len(self))

    def held_out_shares(self, n_folds: int, seed: int) -> Array:
        """For each stratified fold, the share of each row's weight that it validates on: 0 or 1 as a rule.

        A class with too few distinct rows to go round has its copies spread over all folds instead.
        """
        shares = (deal(self.fold_keys, self.signs > 0, seed) % n_folds == np.arange(n_folds)[:, None]) * 1.0
        for sign, name in ((1, "malicious"), (-1, "benign")):
            members = self.signs == sign
            count = self.count(sign)
            if count < MIN_ROWS_PER_CLASS:
                raise StockadeError(f"Too few {name} training rows for the folds: {count}; add more {name} rows.")
            if not shares[:, members].any(axis=1).all():
                if self.groups is not None:
                    return self._shares_of_few_groups(n_folds, seed)
                shares[:, members] = 1 / n_folds
        return shares

    def _shares_of_few_groups(self, n_folds: int, seed: int) -> Array:
        """As many folds as the groups allow, repeated; or folds of rows, if even two would each lack a class."""
        place = deal(self.fold_keys, self.signs > 0, seed)
        for count in range(n_folds - 1, 1, -1):
            shares = place % count == (np.arange(n_folds) % count)[:, None]
            if all(shares[:, self.signs == sign].any(axis=1).all() for sign in (1, -1)):
                return shares / shares.sum(axis=0)
        return replace(self, groups=None).held_out_shares(n_folds, seed)


@dataclass(frozen=True, eq=False)
class Task:
    """Everything that a model is fitted from. Rows and limits are already multiplied by `scale`."""

    rows: TrainingSet
    limits: Limits
    scale: Array
    seed: int

    @classmethod
    def scaled(cls, rows: TrainingSet, limits: Limits, scale: Array, seed: int) -> "Task":
        return cls(replace(rows, X=scale_columns(rows.X, scale)), limits.scaled(scale), scale, seed)
