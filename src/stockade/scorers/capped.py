"""A score in which padding can earn only so much. Saved models depend on `dilution`, so it is part of the format."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array, Matrix
from stockade.scorers.base import Scorer

CAP = 2.0  # the most credit that a whole message can earn
MAX_CREDIT = 0.03  # the most that a word or any other added token can
MAX_SENDER_CREDIT = 0.3  # for the sender's domain and habits, which padding does not change


def dilution(length: ArrayLike) -> Array:
    """What evidence is multiplied by in a message of this many tokens. Past 300, more words gain nothing."""
    return (150 / (np.minimum(length, 300) + 50)) ** 0.5


@dataclass(frozen=True, eq=False)
class CappedScorer(Scorer):
    """score = bias + evidence * dilution(length) - min(cap, credit)

    A row has a column of 0 or 1 for each token, and then its length. Evidence sums the positive weights of the tokens
    that are present, and credit the negative ones.
    """

    weights: Array  # (tokens,)
    bias: float
    cap: float = CAP

    @property
    def n_columns(self) -> int:
        return len(self.weights) + 1

    @cached_property
    def _readings(self) -> tuple[Array, Array, Array]:
        """The three vectors whose products with a row are its evidence, its credit and its length."""
        evidence = np.append(np.maximum(self.weights, 0), 0)
        credit = np.append(np.maximum(-self.weights, 0), 0)
        length = np.append(np.zeros(len(self.weights)), 1)
        return evidence, credit, length

    def scores(self, X: Matrix) -> Array:
        evidence, credit, length = (X @ reading for reading in self._readings)
        return self.score_of(evidence, credit, length)

    def score_of(self, evidence: Array, credit: Array, length: Array) -> Array:
        return self.bias + evidence * dilution(length) - np.minimum(credit, self.cap)

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, bias=self.bias - threshold)

    def store(self, archive: Archive) -> None:
        archive.metadata["cap"] = self.cap
        archive.put(weights=self.weights[None], bias=np.array([self.bias]))

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        cap = float(archive.metadata["cap"])
        require(0 <= cap < np.inf, "cap")
        weights = archive.array("weights", "f", 1, n_columns - 1)[0]
        return cls(weights, float(archive.array("bias", "f", 1)[0]), cap)
