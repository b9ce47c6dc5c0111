"""Cutting an SVM down to a given number of support vectors."""

import numpy as np
from scipy.linalg import solve_triangular

from stockade.core.arrays import Array, Matrix, row_blocks
from stockade.core.kernels import Kernel
from stockade.core.parallel.threads import Mapper
from stockade.papers.svm.kernel_sums import kernel_sums
from stockade.papers.svm.margin_growth import GrownSolution, grow_svm

MAX_REFIT_CELLS = 1 << 25


def reduce_support(
    X: Matrix,
    signs: Array,
    penalties: Array,
    kernel: Kernel,
    order: Array,
    full: GrownSolution,
    size: int,
    run: Mapper,
) -> tuple[Array, float]:
    """The coefs and bias of the best SVM whose weights lie in the span of `size` well-chosen support vectors."""
    support = np.flatnonzero(full.coefs)
    basis, factor = _spanning(X[support], full.coefs[support], kernel, size, run)
    # Every row near the margin, as far as memory allows, and a random sample to hold the rest in place.
    room = max(MAX_REFIT_CELLS // size, 4 * size)
    near_margin = order[full.margins[order] < 2]
    rows = np.union1d(near_margin[:room], order[: room // 4])
    vectors = X[support[basis]]
    blocks = [kernel(X[rows[block]], vectors) for block in row_blocks(len(rows), size)]
    # In an orthonormal basis of the span, the problem is that of a linear SVM.
    features = solve_triangular(factor, np.concatenate(blocks).T, lower=True).T
    place_in_order = np.argsort(order)
    own_order = np.argsort(place_in_order[rows])
    refit = grow_svm(features, signs[rows], penalties[rows], Kernel(), own_order, max_gap=0.01, tol=1e-2, run=run)
    coefs = np.zeros(len(signs))
    coefs[support[basis]] = solve_triangular(factor.T, features.T @ refit.coefs)
    return coefs, refit.bias


def _spanning(vectors: Matrix, coefs: Array, kernel: Kernel, size: int, run: Mapper) -> tuple[Array, Array]:
    """Orthogonal matching pursuit in kernel space. Returns the chosen rows and their Cholesky factor."""
    unexplained = kernel_sums(vectors, vectors, coefs, kernel, run)
    blocks = row_blocks(len(coefs), 1, 256)
    lengths = np.concatenate([kernel(vectors[block], vectors[block]).diagonal() for block in blocks])
    floor = 1e-8 * lengths.max()
    factor = np.zeros((size, len(coefs)))
    chosen = []
    for step in range(size):
        gains = np.where(lengths > floor, unexplained**2 / np.maximum(lengths, floor), -1)
        pick = int(np.argmax(gains))
        if lengths[pick] <= floor:
            break
        column = kernel(vectors, vectors[[pick]])[:, 0] - factor[:step, pick] @ factor[:step]
        factor[step] = column / np.sqrt(lengths[pick])
        unexplained -= factor[step] * unexplained[pick] / np.sqrt(lengths[pick])
        lengths -= factor[step] ** 2
        chosen.append(pick)
    return np.array(chosen), np.tril(factor[: len(chosen), chosen].T)
