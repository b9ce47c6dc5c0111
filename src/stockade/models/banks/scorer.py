"""Linear and kernel models, alone or as a bank of several members."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array, Matrix, row_blocks, scale_columns
from stockade.core.kernels import Kernel
from stockade.core.sparse_rows import row_of_each_cell, with_scipy
from stockade.models.banks.vote import Vote
from stockade.models.scorer import Scorer


@dataclass(frozen=True, eq=False, kw_only=True)
class Bank(Scorer):
    """One or more members that have gradients. Their scores are averaged, unless there is a random `vote`."""

    bias: Array  # (members,)
    vote: Vote | None = None

    @property
    def n_members(self) -> int:
        return len(self.bias)

    @property
    def is_random(self) -> bool:
        return self.vote is not None

    @abstractmethod
    def member_scores(self, X: Matrix) -> Array:
        """Every member's score, shape (rows, members)."""

    @abstractmethod
    def gradients(self, X: Array, mixture: Array) -> Array:
        """The gradient of a weighted sum of members; `mixture` has shape (rows, members)."""

    @abstractmethod
    def _scores_of(self, members: Array, X: Matrix) -> Array:
        """The scores of a few members for each row; `members` has shape (rows, few)."""

    def scores(self, X: Matrix) -> Array:
        """Under a vote, the middle voter's score: it is above zero when the majority's are."""
        if self.vote is None:
            return self.member_scores(X).mean(axis=1)
        drawn = self._scores_of(self.vote.draw(X, self.n_members), X)
        return np.sort(drawn, axis=1)[:, self.vote.n_voters // 2]

    def ranking_scores(self, X: Matrix) -> Array:
        """What a ROC curve ranks by: under a vote, the chance of detection; otherwise the score."""
        if self.vote is None:
            return self.scores(X)
        return 1 - self.vote.evasion_chances(self.n_members)[(self.member_scores(X) <= 0).sum(axis=1)]

    def evaded(self, X: Matrix, tries: int = 1) -> Array:
        """Under a vote: whether one of `tries` queries would pass at least half of the time."""
        if self.vote is None:
            return self.scores(X) <= 0
        return (self.member_scores(X) <= 0).sum(axis=1) >= self.vote.members_to_fool(self.n_members, tries)

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, bias=self.bias - threshold)

    def with_key(self, key: bytes) -> Self:
        return replace(self, vote=replace(self.vote, key=key)) if self.vote else self

    def store(self, archive: Archive) -> None:
        archive.put(bias=self.bias)
        if self.vote:
            archive.metadata["vote"] = {"n_voters": self.vote.n_voters, "key": self.vote.key.hex()}


def _restore_members(archive: Archive) -> tuple[Array, Vote | None]:
    """What `Bank.store` wrote: the biases and the vote."""
    bias = archive.array("bias", "f", None)
    require(len(bias), "bank")
    settings = archive.metadata.get("vote")
    if not settings:
        return bias, None
    vote = Vote(int(settings["n_voters"]), bytes.fromhex(settings["key"]))
    require(0 < vote.n_voters <= len(bias) and vote.n_voters % 2, "vote")
    return bias, vote


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearScorer(Bank):
    """Each member is a weighted sum of the columns."""

    weights: Array  # (members, columns), in input units

    @property
    def n_columns(self) -> int:
        return self.weights.shape[1]

    def store(self, archive: Archive) -> None:
        super().store(archive)
        archive.put(weights=self.weights)

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        bias, vote = _restore_members(archive)
        return cls(weights=archive.array("weights", "f", len(bias), n_columns), bias=bias, vote=vote)

    def member_scores(self, X: Matrix) -> Array:
        return X @ self.weights.T + self.bias

    def gradients(self, X: Array, mixture: Array) -> Array:
        return mixture @ self.weights

    def _scores_of(self, members: Array, X: Matrix) -> Array:
        scores = self.bias[members]
        if isinstance(X, np.ndarray):
            for block in row_blocks(X.shape[0], X.shape[1], cells=1 << 16):
                scores[block] += np.vecdot(self.weights[members[block]], X[block, None])
            return scores
        row = row_of_each_cell(X)
        for turn, member in enumerate(members.T):
            scores[:, turn] += np.bincount(row, X.data * self.weights[member[row], X.indices], X.shape[0])
        return scores


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelScorer(Bank):
    """Members share one list of support vectors, and each sees only the columns that it `uses`."""

    kernel: Kernel
    vectors: Matrix  # (vectors, columns), already multiplied by `scale`
    coefs: Array  # (members, vectors)
    uses: Array  # (members, columns)
    scale: Array  # (columns,)

    @classmethod
    def single(cls, kernel: Kernel, vectors: Matrix, coefs: Array, bias: float) -> Self:
        """One SVM on all columns, unscaled."""
        width = vectors.shape[1]
        uses = np.ones((1, width), bool)
        scale = np.ones(width)
        return cls(kernel=kernel, vectors=vectors, coefs=coefs[None], uses=uses, scale=scale, bias=np.array([bias]))

    @property
    def n_columns(self) -> int:
        return len(self.scale)

    def store(self, archive: Archive) -> None:
        super().store(archive)
        archive.metadata["kernel"] = asdict(self.kernel)
        archive.put(coefs=self.coefs, uses=self.uses, scale=self.scale)
        archive.put_matrix("vectors", self.vectors)

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        bias, vote = _restore_members(archive)
        stored = archive.metadata["kernel"]
        kernel = Kernel(stored["name"], float(stored["gamma"]), int(stored["degree"]), float(stored["coef0"]))
        require(kernel.name in ("rbf", "poly", "sigmoid"), "kernel")
        require(0 <= kernel.gamma < np.inf and np.isfinite(kernel.coef0), "kernel")
        require(0 <= kernel.degree < 1000, "degree")
        coefs = archive.array("coefs", "f", len(bias), None)
        return cls(
            kernel=kernel,
            vectors=archive.matrix("vectors", coefs.shape[1], n_columns),
            coefs=coefs,
            uses=archive.array("uses", "b", len(bias), n_columns),
            scale=archive.array("scale", "f", n_columns),
            bias=bias,
            vote=vote,
        )

    def arguments(self, scaled: Matrix) -> Iterator[Array]:
        """Each member's kernel argument in turn. Nested members cost only the columns that they add."""
        argument = np.zeros((scaled.shape[0], self.vectors.shape[0]))
        before = np.zeros(self.n_columns, bool)
        for uses in self.uses:
            if (before & ~uses).any():
                argument[:] = 0
                before = np.zeros_like(before)
            argument += self._argument(scaled, self.vectors, uses & ~before)
            before = uses
            yield argument

    def _argument(self, scaled: Matrix, vectors: Matrix, uses: Array) -> Array:
        if uses.all():
            return self.kernel.argument(scaled, vectors)
        columns = np.flatnonzero(uses)
        return self.kernel.argument(scaled[:, columns], vectors[:, columns])

    def _blocks(self, X: Matrix) -> Iterator[tuple[slice, Matrix]]:
        for block in row_blocks(X.shape[0], self.vectors.shape[0], cells=1 << 17):
            yield block, scale_columns(X[block], self.scale)

    def member_scores(self, X: Matrix) -> Array:
        X = with_scipy(X)
        scores = np.empty((X.shape[0], self.n_members))
        for block, scaled in self._blocks(X):
            for member, argument in enumerate(self.arguments(scaled)):
                scores[block, member] = self.kernel.value(argument) @ self.coefs[member]
        return scores + self.bias

    def gradients(self, X: Array, mixture: Array) -> Array:
        gradients = np.zeros(X.shape)
        for block, scaled in self._blocks(X):
            for member, argument in enumerate(self.arguments(scaled)):
                if mixture[block, member].any():
                    pull = self.kernel.slope(argument) * self.coefs[member]
                    part = pull @ self.vectors
                    if self.kernel.name == "rbf":
                        part = 2 * (pull.sum(axis=1)[:, None] * scaled - part)
                    gradients[block] += part * self.uses[member] * mixture[block, member, None]
        return gradients * self.scale

    def _scores_of(self, members: Array, X: Matrix) -> Array:
        X = with_scipy(X)
        scores = self.bias[members]
        for member in np.unique(members):
            rows, turns = np.nonzero(members == member)
            support = np.flatnonzero(self.coefs[member])
            vectors = self.vectors[support]
            coefs = self.coefs[member, support]
            for block, scaled in self._blocks(X[rows]):
                argument = self._argument(scaled, vectors, self.uses[member])
                scores[rows[block], turns[block]] += self.kernel.value(argument) @ coefs
        return scores
