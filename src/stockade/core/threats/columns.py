"""What is known of the user's columns before a threat model is applied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from stockade.core.archive import Archive, require, texts
from stockade.core.arrays import Array, Matrix, dense, is_sparse, row_blocks


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{position}" for position in range(count))


def _in_any_row(X: Array, test: Callable[[Array], Array]) -> Array:
    """Marks the columns in which some cell passes the test. X may be too large for a mask of its own size."""
    found = np.zeros(X.shape[1], bool)
    for block in row_blocks(X.shape[0], X.shape[1]):
        found |= test(X[block]).any(axis=0)
    return found


def _has_blanks(X: Matrix) -> Array:
    if is_sparse(X):
        return np.bincount(X.indices[np.isnan(X.data)], minlength=X.shape[1]) > 0
    return _in_any_row(X, np.isnan)


@dataclass(frozen=True, eq=False)
class Columns:
    """Names and default ranges. A categorical column holds positions in its list of `levels`."""

    names: tuple[str, ...]
    lower: Array
    upper: Array
    integer: Array
    levels: tuple[tuple[object, ...], ...]  # empty for a numeric column
    blank: Array = field(default_factory=lambda: np.zeros(0, bool))  # which have blank cells; by default none

    def __post_init__(self) -> None:
        if not len(self.blank):
            object.__setattr__(self, "blank", np.zeros(len(self.names), bool))

    @classmethod
    def seen_in(cls, X: Matrix, names: Sequence[str] | None = None) -> "Columns":
        """A column of 0 and 1 flips; others span [0, 1] if all of X does, else the range seen."""
        if is_sparse(X):
            lower = dense(X.nanmin(axis=0)).ravel()
            upper = dense(X.nanmax(axis=0)).ravel()
            other = (X.data != 0) & (X.data != 1) & ~np.isnan(X.data)
            binary = np.bincount(X.indices[other], minlength=X.shape[1]) == 0
        else:
            lower = np.fmin.reduce(X)
            upper = np.fmax.reduce(X)
            binary = ~_in_any_row(X, lambda cells: (cells != 0) & (cells != 1) & ~np.isnan(cells))
        lower = np.where(np.isnan(lower), 0.0, lower).astype(np.float64)
        upper = np.where(np.isnan(upper), 0.0, upper).astype(np.float64)
        unit = binary | (lower.min() >= 0 and upper.max() <= 1)
        names = default_names(X.shape[1]) if names is None else tuple(map(str, names))
        levels = ((),) * len(names)
        return cls(names, np.where(unit, 0.0, lower), np.where(unit, 1.0, upper), binary, levels, _has_blanks(X))

    def with_blanks(self, marked: Array) -> "Columns":
        """The same columns, where the marked ones count as having blanks too."""
        return replace(self, blank=self.blank | marked)

    def with_blanks_of(self, X: Matrix) -> "Columns":
        return self.with_blanks(_has_blanks(X))

    def without_infinities(self, values: Array) -> Array:
        """Rows in which each infinite cell has the nearer end of its column's range."""
        infinite = np.isinf(values)
        return np.where(infinite, values.clip(self.lower, self.upper), values) if infinite.any() else values

    def take(self, features: Array) -> "Columns":
        names = tuple(self.names[feature] for feature in features)
        levels = tuple(self.levels[feature] for feature in features)
        return Columns(
            names, self.lower[features], self.upper[features], self.integer[features], levels, self.blank[features]
        )

    def with_levels(self, levels: tuple[tuple[object, ...], ...]) -> "Columns":
        """The same columns, where those that are given categories range over their codes."""
        counts = np.array(list(map(len, levels)))
        lower = np.where(counts > 0, 0.0, self.lower)
        upper = np.where(counts > 0, counts - 1.0, self.upper)
        return replace(self, lower=lower, upper=upper, integer=self.integer | (counts > 0), levels=levels)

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
        archive.put(lower=self.lower, upper=self.upper, integer=self.integer, blank=self.blank)

    @classmethod
    def restore(cls, archive: Archive) -> "Columns":
        names = texts(archive.metadata["names"])
        levels = tuple(map(texts, archive.metadata["levels"]))
        lower = archive.array("lower", "f", len(names))
        upper = archive.array("upper", "f", len(names))
        require(0 < len(names) == len(levels) and (lower <= upper).all(), "list of columns")
        for low, high, listed in zip(lower, upper, levels, strict=True):
            require(not listed or (low, high) == (0, len(listed) - 1), "category list")
        integer = archive.array("integer", "b", len(names))
        blank = archive.array("blank", "b", len(names)) if "blank" in archive else np.zeros(len(names), bool)
        return cls(names, lower, upper, integer, levels, blank)
