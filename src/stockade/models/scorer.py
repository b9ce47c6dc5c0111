"""What every fitted model comes down to."""

from abc import ABC, abstractmethod
from typing import Self

from stockade.core.archive import Archive
from stockade.core.arrays import Array, Matrix


class Scorer(ABC):
    """A fitted model as plain arrays, which can score with NumPy alone. A score above zero means malicious.

    Estimators make one. Model files, attacks and the server use one, so none of them needs scikit-learn.
    """

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """The width of the rows that it takes."""

    @abstractmethod
    def scores(self, X: Matrix) -> Array:
        """One score for each row."""

    @abstractmethod
    def with_threshold(self, threshold: float) -> Self:
        """The same model, flagging only what scores above `threshold` now."""

    @abstractmethod
    def store(self, archive: Archive) -> None:
        """Write the arrays into a section of a model file."""

    @classmethod
    @abstractmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        """Read what `store` wrote. Raises ValueError if the pieces do not fit together."""

    @property
    def is_random(self) -> bool:
        """Whether an edit can change a verdict by luck alone, so that retries help an attacker."""
        return False

    @property
    def is_thread_safe(self) -> bool:
        """Whether several threads may ask it at once."""
        return True

    def with_key(self, key: bytes) -> Self:
        """The same model, with any luck in its verdicts drawn from this secret."""
        return self

    def ranking_scores(self, X: Matrix) -> Array:
        """What a ROC curve ranks by."""
        return self.scores(X)

    def evaded(self, X: Matrix, tries: int = 1) -> Array:
        """Whether one of `tries` queries with each row would pass at least half of the time."""
        return self.scores(X) <= 0
