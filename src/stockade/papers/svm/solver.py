"""One C-SVM of any size, dense or sparse, by decomposition: no n x n matrix is ever formed."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from stockade.core.arrays import Array, Matrix
from stockade.core.kernels import Kernel
from stockade.core.parallel.threads import Mapper
from stockade.papers.svm.kernel_sums import kernel_sums
from stockade.papers.svm.smo import optimise_block, padded, working_set

MAX_STEPS_PER_ROW = 2000
INTAKE = 256


@dataclass(frozen=True, eq=False)
class Solution:
    """The score of x is `sum(coefs[i] * K(X[i], x)) + bias`."""

    coefs: Array
    bias: float
    scores: Array  # of the training rows
    gap: float  # the largest violation of the optimality conditions
    steps: int


def coef_bounds(signs: Array, penalties: Array) -> tuple[Array, Array]:
    """The lowest and highest dual coefficient of each row; `penalties` is C times the row's weight."""
    return np.minimum(signs * penalties, 0.0), np.maximum(signs * penalties, 0.0)


def solve_svm(
    X: Matrix,
    signs: Array,
    penalties: Array,
    kernel: Kernel,
    *,
    start: Array | None = None,
    tol: float = 1e-3,
    max_steps: int | None = None,
    run: Mapper = map,
) -> Solution:
    """Solve the problem stated in `smo`. `start` may be the coefs of any related problem on these rows."""
    low, high = coef_bounds(signs, penalties)
    coefs = np.zeros(len(signs)) if start is None else start.copy()

    def effect(rows: Array, amounts: Array) -> Array:
        """What adding these amounts to these rows' coefs adds to every score."""
        moved = amounts != 0
        return kernel_sums(X, X[rows[moved]], amounts[moved], kernel, run)

    residual = signs - effect(np.arange(len(signs)), coefs)
    steps = 0
    max_steps = max_steps or max(10**7, MAX_STEPS_PER_ROW * len(signs))
    while True:
        rows, bias, gap = working_set(residual, coefs, low, high, tol, INTAKE)
        if not len(rows):
            break
        block = _distances(X[rows], kernel)
        # While other rows are far from optimal, solving this block to the end would be wasted.
        enough = max(0.9 * tol, gap / 20)
        solved, taken = optimise_block(block, rows, residual, coefs, low, high, bias, enough, 1.0)
        residual -= effect(rows, solved - coefs[rows])
        coefs[rows] = solved
        steps += taken
        if not taken or steps > max_steps:
            message = f"The SVM stopped with a gap of {gap:.2g}; scale the columns or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
            break
    return Solution(coefs, bias, signs - residual + bias, gap, steps)


def _distances(rows: Matrix, kernel: Kernel) -> Array:
    """Squared distances in kernel space, K_ii + K_jj - 2 K_ij, with padded width."""
    gram = kernel(rows, rows)
    diagonal = gram.diagonal().copy()
    gram *= -2
    gram += diagonal
    block = np.zeros((len(gram), padded(len(gram))), np.float32)
    np.add(gram, diagonal[:, None], out=block[:, : len(gram)], casting="same_kind")
    return block
