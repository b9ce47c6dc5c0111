"""The strategy for kernel models, with a proven lower bound on the cost of evading one RBF SVM.

Expand the kernel's feature map around the row x. After a change d of squared length s, the score is

    b + exp(-gamma s) (f(x) - b + gradient . d) + a remainder,

and by Cauchy-Schwarz the remainder is at most R sqrt(1 - exp(-2 gamma s) (1 + 2 gamma s)), where R is the norm
of the weights beyond the constant and linear terms. With k edits, the k largest gains bound the linear term and
the k longest steps bound s. The bound is tight for small gamma and says little for large gamma.
"""

from functools import cached_property

import numpy as np

from stockade.auditing.search.moves import GRID_POINTS
from stockade.auditing.strategies.banks import BankStrategy
from stockade.core.arrays import Array, row_blocks
from stockade.models.banks.scorer import KernelScorer

MOST_EDITS = 64  # the bound never reaches further


class KernelStrategy(BankStrategy[KernelScorer]):
    """Searches on a grid of values. Only a single RBF machine has a bound."""

    @property
    def points(self) -> int:
        return GRID_POINTS

    def bound(self, rows: Array) -> Array:
        scorer = self.scorer
        if scorer.kernel.name != "rbf" or scorer.n_members > 1 or not self.encoding.monotone:
            return np.zeros(len(rows))
        moves = self.probe.moves
        encoded = self.encoding.apply(rows)
        scores = scorer.member_scores(encoded)
        survived = self._survives(encoded, scores, moves.allowed(rows)).cumprod(axis=1).sum(axis=1)
        cheapest = np.cumsum(np.sort(self.limits.cost[np.unique(moves.feature)]))
        bounds = np.append(cheapest, np.inf)[np.minimum(survived, len(cheapest))]
        return np.where(scores[:, 0] > 0, bounds, 0.0)

    def _survives(self, encoded: Array, scores: Array, allowed: Array) -> Array:
        """Whether each row is sure to be flagged after 1, 2, ... edits; shape (rows, edits)."""
        scorer = self.scorer
        probe = self.probe
        gamma = scorer.kernel.gamma
        slopes = probe.gradient(encoded, "averaged")
        offset = scores - scorer.bias[0]
        linear_norm = ((slopes / scorer.scale) ** 2).sum(axis=1, keepdims=True) / (2 * gamma)
        rest = np.sqrt(np.maximum(self._squared_norm - offset**2 - linear_norm, 0) + 1e-9 * self._squared_norm)

        # |x - v|^2 = (x.x - x.v) + (v.v - x.v), and `gains` gives x.s - v.s for any slopes s.
        metric = scorer.scale**2 * scorer.uses[0]
        lengths = 2 * probe.gains(encoded, encoded * metric) + probe.settings.power(2) @ metric
        lengths -= self.encoding.per_feature(encoded**2 * metric)[:, probe.moves.feature]

        def largest_sums(per_move: Array) -> Array:
            per_feature = np.maximum(probe.moves.best_per_feature(per_move * allowed)[0], 0)
            return np.cumsum(-np.sort(-per_feature)[:, :MOST_EDITS], axis=1)

        linear = offset - largest_sums(probe.gains(encoded, slopes))
        reach = 2 * gamma * largest_sums(lengths)
        remainder = rest * np.sqrt(np.maximum(1 - np.exp(-reach) * (1 + reach), 0))
        return scorer.bias[0] + np.minimum(linear, linear * np.exp(-reach / 2)) - remainder > 1e-9

    @cached_property
    def _squared_norm(self) -> float:
        """The squared norm of the weights in kernel space."""
        scorer = self.scorer
        vectors = scorer.vectors[:, np.flatnonzero(scorer.uses[0])]
        coefs = scorer.coefs[0]
        blocks = row_blocks(len(coefs), len(coefs))
        return float(sum(coefs[block] @ scorer.kernel(vectors[block], vectors) @ coefs for block in blocks))
