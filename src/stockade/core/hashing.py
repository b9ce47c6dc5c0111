"""Keyed 64-bit hashes of rows: they find duplicates, deal folds and draw voters.

Model files store these hashes and depend on them for verdicts, so the recipe is part of the file format.
"""

import hashlib

import numpy as np

from stockade.core.arrays import Array, Matrix, is_sparse, row_blocks


def mix(values: Array) -> Array:
    """Scramble unsigned 64-bit integers (the SplitMix64 finaliser). Zero stays zero."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def key_stream(key: bytes, length: int) -> Array:
    """Odd 64-bit numbers that follow from the key alone, on every platform and NumPy release."""
    return np.frombuffer(hashlib.shake_256(key).digest(8 * length), dtype="<u8") | np.uint64(1)


def _cell_codes(values: Array) -> Array:
    # Adding zero turns -0.0 into 0.0. Round numbers differ only in their top bits, and a product
    # would shift those out, so they are folded down first.
    bits = np.add(values, 0.0, dtype=np.float64, order="C").view(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits ^= bits >> np.uint64(16)
    return bits


def hash_rows(X: Matrix, key: bytes = b"") -> Array:
    """One hash per row. Equal rows hash equally, whether dense or sparse, alone or in a batch."""
    multipliers = key_stream(key, X.shape[1])
    if is_sparse(X):
        terms = _cell_codes(X.data) * multipliers[X.indices]
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
        return mix(running[X.indptr[1:]] - running[X.indptr[:-1]])
    sums = np.empty(X.shape[0], np.uint64)
    for block in row_blocks(X.shape[0], X.shape[1], cells=1 << 16):
        sums[block] = np.einsum("ij,j->i", _cell_codes(X[block]), multipliers)
    return mix(sums)
