"""What is known of the user's columns before a threat model is applied."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stockade.core.archive import Archive, require, texts
from stockade.core.arrays import Array, Matrix, dense, is_sparse


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{position}" for position in range(count))


@dataclass(frozen=True, eq=False)
class Columns:
    """Names and default ranges. A categorical column holds positions in its list of `levels`."""

    names: tuple[str, ...]
    lower: Array
    upper: Array
    integer: Array
    levels: tuple[tuple[object, ...], ...]  # empty for a numeric column

    @classmethod
    def seen_in(cls, X: Matrix, names: Sequence[str] | None = None) -> "Columns":
        """A column of 0 and 1 flips; others span [0, 1] if all of X does, else the range seen."""
        if is_sparse(X):
            lower, upper = dense(X.min(axis=0)).ravel(), dense(X.max(axis=0)).ravel()
            binary = np.bincount(X.indices[(X.data != 0) & (X.data != 1)], minlength=X.shape[1]) == 0
        else:
            lower, upper = (np.where(np.isnan(end), 0.0, end) for end in (np.fmin.reduce(X), np.fmax.reduce(X)))
            binary = ((X == 0) | (X == 1) | np.isnan(X)).all(axis=0)
        unit = binary | (lower.min() >= 0 and upper.max() <= 1)
        names = default_names(X.shape[1]) if names is None else tuple(map(str, names))
        return cls(names, np.where(unit, 0.0, lower), np.where(unit, 1.0, upper), binary, ((),) * len(names))

    @property
    def categorical(self) -> Array:
        return np.array([bool(levels) for levels in self.levels])

    def value(self, feature: int, number: float) -> object:
        """A cell as the user would write it."""
        if np.isnan(number):
            return None
        if levels := self.levels[feature]:
            return levels[int(number)] if number >= 0 else None
        return int(number) if float(number).is_integer() and abs(number) < 1e15 else float(number)

    def store(self, archive: Archive) -> None:
        archive.metadata.update(names=self.names, levels=self.levels)
        archive.put(lower=self.lower, upper=self.upper, integer=self.integer)

    @classmethod
    def restore(cls, archive: Archive) -> "Columns":
        names = texts(archive.metadata["names"])
        levels = tuple(map(texts, archive.metadata["levels"]))
        lower = archive.array("lower", "f", len(names))
        upper = archive.array("upper", "f", len(names))
        require(0 < len(names) == len(levels) and (lower <= upper).all(), "list of columns")
        for low, high, own in zip(lower, upper, levels, strict=True):
            require(not own or (low, high) == (0, len(own) - 1), "category list")
        return cls(names, lower, upper, archive.array("integer", "b", len(names)), levels)
