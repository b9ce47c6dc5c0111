"""The random majority vote of AREC's Algorithm 2."""

from dataclasses import dataclass, field
from functools import lru_cache
from math import comb

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.hashing import hash_rows, key_stream, mix


@dataclass(frozen=True)
class Vote:
    """Draws voters from a keyed hash of the row: a row always gets the same ones, and any edit draws again."""

    n_voters: int
    key: bytes = field(repr=False)

    def draw(self, X: Matrix, n_members: int) -> Array:
        """Distinct members for each row, shape (rows, n_voters)."""
        randoms = mix(hash_rows(X, self.key)[:, None] + key_stream(self.key + b"draw", self.n_voters))
        voters = np.empty(randoms.shape, np.int64)
        # Floyd's sampling: every subset is equally likely.
        for turn, newest in enumerate(range(n_members - self.n_voters, n_members)):
            pick = (randoms[:, turn] % np.uint64(newest + 1)).astype(np.int64)
            voters[:, turn] = np.where((voters[:, :turn] == pick[:, None]).any(axis=1), newest, pick)
        return voters

    @lru_cache(maxsize=64)  # noqa: B019 - a vote is two small values
    def evasion_chances(self, n_members: int) -> Array:
        """The chance that one query passes, for each number of fooled members: a hypergeometric tail."""
        majorities = range(self.n_voters // 2 + 1, self.n_voters + 1)
        passing = [
            sum(comb(fooled, drawn) * comb(n_members - fooled, self.n_voters - drawn) for drawn in majorities)
            for fooled in range(n_members + 1)
        ]
        return np.array([count / comb(n_members, self.n_voters) for count in passing])

    def members_to_fool(self, n_members: int, tries: float = 1) -> int:
        """The fewest fooled members with which one of `tries` queries passes at least half of the time."""
        return int(np.argmax(1 - (1 - self.evasion_chances(n_members)) ** tries >= 0.5))
