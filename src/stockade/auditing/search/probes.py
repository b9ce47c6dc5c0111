"""What a search can ask of a model: how far rows are from evading, and which moves look useful."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from stockade.auditing.search.encoding import Encoding
from stockade.auditing.search.moves import Moves
from stockade.core.arrays import Array, row_blocks
from stockade.models.banks.scorer import Bank

GRADIENTS = ("averaged", "minimal", "maximal")


class Probe(ABC):
    """The moves worth trying against a model, and what each promises, for the searches that work on any model."""

    moves: Moves
    shortlist: int  # how many promising moves a greedy step scores in full
    restarts: int
    foresees_first_edit = False  # whether `promise` is the true effect of one edit to an untouched row

    @property
    def covers_every_value(self) -> bool:
        """Whether any allowed edit has the same effect as one of the moves."""
        return bool(self.moves.complete.all())

    @abstractmethod
    def distance(self, rows: Array) -> Array:
        """One number per row, which is above zero while the row is detected."""

    @abstractmethod
    def promise(self, which: Array, rows: Array) -> Array:
        """The expected drop in distance for each move, shape (rows, moves). `which` numbers the rows."""

    def distances_after(self, rows: Array, options: Array) -> Array:
        """The distance after each one of a few moves; `options` has shape (rows, few)."""
        distances = np.empty(options.shape)
        few = options.shape[1]
        for block in row_blocks(len(rows), few * rows.shape[1]):
            edited = self.moves.applied(np.repeat(rows[block], few, axis=0), options[block].reshape(-1, 1))
            distances[block] = self.distance(edited).reshape(-1, few)
        return distances


class ScorerProbe(Probe):
    """A linear or kernel model whose parameters are known. Under a vote, `need` members must be fooled."""

    shortlist = 4
    restarts = 2

    def __init__(self, scorer: Bank, encoding: Encoding, moves: Moves, need: int = 1) -> None:
        self.scorer = scorer
        self.encoding = encoding
        self.moves = moves
        self.need = need
        self.settings = encoding.settings(moves)

    def distance(self, rows: Array) -> Array:
        return self._combined(self.scorer.member_scores(self.encoding.apply(rows)))

    def _combined(self, scores: Array) -> Array:
        if self.scorer.vote is None:
            return scores.mean(axis=-1)
        easiest = np.partition(scores, self.need - 1, axis=-1)[..., : self.need]
        return np.maximum(easiest, 0).sum(axis=-1) + np.minimum(easiest[..., -1], 0)

    def promise(self, which: Array, rows: Array) -> Array:
        encoded = self.encoding.apply(rows)
        if self.scorer.vote is None:
            return self.gains(encoded, self.gradient(encoded, "averaged"))
        scores = self.scorer.member_scores(encoded)
        cut = np.partition(scores, self.need - 1, axis=1)[:, [self.need - 1]]
        return self.gains(encoded, self.scorer.gradients(encoded, 1.0 * ((scores > 0) & (scores <= cut))))

    def gradient(self, encoded: Array, which: str) -> Array:
        """The mean of the members' gradients, or that of the smallest or the largest member."""
        count = self.scorer.n_members
        mixture = {"averaged": np.full(count, 1 / count), "minimal": np.eye(1, count)[0]}
        mixture["maximal"] = mixture["minimal"][::-1]
        return self.scorer.gradients(encoded, np.tile(mixture[which], (len(encoded), 1)))

    def gains(self, encoded: Array, slopes: Array) -> Array:
        """The first-order drop in score for each move."""
        present = self.encoding.per_feature(encoded * slopes)[:, self.moves.feature]
        if (np.diff(self.settings.indptr) == 1).all():
            return present - slopes[:, self.settings.indices] * self.settings.data
        return present - slopes @ self.settings.T


class ValidProbe(Probe):
    """Another probe, for which a row that the user calls invalid is far from evading. It proves nothing."""

    shortlist = 16
    restarts = 4
    PENALTY = 1e6

    def __init__(self, probe: Probe, valid: Callable[[Array], Array]) -> None:
        self._probe = probe
        self._valid = valid
        self.moves = probe.moves

    def distance(self, rows: Array) -> Array:
        distance = self._probe.distance(rows)
        return np.where(self._valid(rows), distance, np.abs(distance) + self.PENALTY) if len(rows) else distance

    def promise(self, which: Array, rows: Array) -> Array:
        return self._probe.promise(which, rows)


class BlackBoxProbe(Probe):
    """A model that gives scores. Every move is tried once on the untouched row, and that ranking is reused."""

    shortlist = 16
    restarts = 2
    foresees_first_edit = True

    def __init__(self, margin: Callable[[Array], Array], moves: Moves, rows: Array, closed: bool) -> None:
        """`closed` says that the limits of the moves list every edit."""
        self._closed = closed
        self._margin = margin
        self.moves = moves
        self._rows = rows
        self._first_gains = np.full((len(rows), len(moves)), np.nan)

    @property
    def covers_every_value(self) -> bool:
        return self._closed and super().covers_every_value

    def distance(self, rows: Array) -> Array:
        return self._margin(rows)

    def promise(self, which: Array, rows: Array) -> Array:
        new = which[np.isnan(self._first_gains[which, 0])]
        if len(new):
            self._first_gains[new] = 0
            row, move = np.nonzero(self.moves.allowed(self._rows[new]))
            before = self.distance(self._rows[new])
            for block in row_blocks(len(row), rows.shape[1]):
                after = self.distance(self.moves.applied(self._rows[new[row[block]]], move[block, None]))
                self._first_gains[new[row[block]], move[block]] = before[row[block]] - after
        return self._first_gains[which]
