"""A proven lower bound on the cost of evading one RBF SVM.

Expand the kernel's feature map around the row x. After a change d of squared length s, the score is

    b + exp(-gamma s) (f(x) - b + gradient . d) + a remainder,

and by Cauchy-Schwarz the remainder is at most R sqrt(1 - exp(-2 gamma s) (1 + 2 gamma s)), where R is the norm
of the weights beyond the constant and linear terms. With k edits, the k largest gains bound the linear term and
the k longest steps bound s. The bound is tight for small gamma and says little for large gamma.
"""

import numpy as np

from stockade.auditing.attacks.ledger import Ledger
from stockade.auditing.attacks.probes import ScorerProbe
from stockade.core.arrays import row_blocks
from stockade.scorers.banks import KernelScorer


def weight_norm(scorer: KernelScorer) -> float:
    """The squared norm of the weights in kernel space."""
    vectors, coefs = scorer.vectors[:, np.flatnonzero(scorer.uses[0])], scorer.coefs[0]
    blocks = row_blocks(len(coefs), len(coefs))
    return float(sum(coefs[block] @ scorer.kernel(vectors[block], vectors) @ coefs for block in blocks))


def bound_rbf(probe: ScorerProbe, squared_norm: float, ledger: Ledger) -> None:
    scorer, moves, which = probe.scorer, probe.moves, ledger.open
    assert isinstance(scorer, KernelScorer)
    gamma, bias, rows = scorer.kernel.gamma, scorer.bias[0], ledger.rows[which]
    encoded, allowed = probe.encoding.apply(rows), moves.allowed(rows)
    slopes, offset = probe.gradient(encoded, "averaged"), scorer.member_scores(encoded) - bias
    linear_part = ((slopes / scorer.scale) ** 2).sum(axis=1, keepdims=True) / (2 * gamma)
    rest = np.sqrt(np.maximum(squared_norm - offset**2 - linear_part, 0) + 1e-9 * squared_norm)
    metric = scorer.scale**2 * scorer.uses[0]
    # |x - v|^2 = (x.x - x.v) + (v.v - x.v), and `gains` gives x.s - v.s for any slopes s.
    lengths = 2 * probe.gains(encoded, encoded * metric) + probe.settings.power(2) @ metric
    lengths -= probe.encoding.per_feature(encoded**2 * metric)[:, moves.feature]

    def largest_sums(per_move: np.ndarray) -> np.ndarray:
        per_feature = np.maximum(moves.best_per_feature(per_move * allowed)[0], 0)
        return np.cumsum(np.sort(per_feature)[:, :-65:-1], axis=1)

    linear, reach = offset - largest_sums(probe.gains(encoded, slopes)), 2 * gamma * largest_sums(lengths)
    remainder = rest * np.sqrt(np.maximum(1 - np.exp(-reach) * (1 + reach), 0))
    safe = bias + np.minimum(linear, linear * np.exp(-reach / 2)) - remainder > 1e-9
    cheapest = np.cumsum(np.sort(moves.limits.cost[np.unique(moves.feature)]))
    ledger.prove(which, np.append(cheapest, np.inf)[np.minimum(safe.cumprod(axis=1).sum(axis=1), len(cheapest))])
