"""Products of a kernel matrix with a vector, a cache-sized block at a time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from stockade.core.arrays import Array, Matrix, is_sparse, row_blocks, squared_norms
from stockade.core.kernels import Kernel
from stockade.core.parallel.threads import Mapper

BLOCK_CELLS = 1 << 17
BLOCKS_PER_JOB = 8


def kernel_sums(
    X: Matrix, vectors: Matrix, coefs: Array, kernel: Kernel, run: Mapper = map, dtype: DTypeLike = np.float64
) -> Array:
    """K(X, vectors) @ coefs. With float32, RBF sums on dense rows take half the time and keep about four digits."""
    if kernel.name == "linear":
        return X @ (vectors.T @ coefs)
    if not len(coefs):
        return np.zeros(X.shape[0])
    if kernel.name == "rbf" and not is_sparse(X) and not is_sparse(vectors):
        block_sums = _dense_rbf_sums(vectors, coefs, kernel.gamma, dtype)
    else:

        def block_sums(rows: Matrix) -> Array:
            return kernel(rows, vectors) @ coefs

    def job_sums(job: list[slice]) -> Array:
        return np.concatenate([block_sums(X[block]) for block in job])

    blocks = list(row_blocks(X.shape[0], min(len(coefs), 1024), BLOCK_CELLS))
    jobs = [blocks[start : start + BLOCKS_PER_JOB] for start in range(0, len(blocks), BLOCKS_PER_JOB)]
    return np.concatenate(list(run(job_sums, jobs)), dtype=np.float64)


def _dense_rbf_sums(vectors: Array, coefs: Array, gamma: float, dtype: DTypeLike) -> Callable[[Matrix], Array]:
    """A function from rows to their sums.

    Two extra columns make one matrix product give -gamma |x - v|^2. Centring keeps the digits.
    """
    centre = vectors.mean(axis=0)
    shifted = vectors - centre
    right = np.vstack([2 * shifted.T, -np.ones(len(coefs)), -squared_norms(shifted)])
    right = (gamma * right).astype(dtype)
    weights = coefs.astype(dtype)

    def block_sums(rows: Matrix) -> Array:
        left = np.ones((len(rows), len(right)), dtype)
        np.subtract(rows, centre, out=left[:, :-2], casting="same_kind")
        left[:, -2] = squared_norms(left[:, :-2])
        exponents = left @ right
        return np.exp(exponents, out=exponents) @ weights

    return block_sums
