"""Weights that tokens share through their spelling.

In training, a token's weight is the sum of its *parts*: one of its own, and for a word one for each run of four bytes
in it. So "viagra" lends weight to "viagraa", which was seen only once. A fitted scorer holds only the sums, so the
4-grams cost a scan nothing.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from stockade.core.arrays import Array, Matrix

GRAM = 4
_PADDING = b" " * (GRAM - 1)


def four_grams(words: Sequence[str]) -> Matrix:
    """Marks the 4-grams of each word, with spaces at both of its ends. Of shape (words, distinct 4-grams)."""
    encoded = [word.encode(errors="surrogatepass") for word in words]
    text = np.frombuffer(_PADDING.join([b"", *filter(None, encoded), b" "]), np.uint8)
    ends = np.cumsum([0, *(len(word) + len(_PADDING) if word else 0 for word in encoded)])
    keys = sliding_window_view(text, GRAM)[: ends[-1]].copy().view("<u4").ravel()
    distinct, columns = np.unique(keys, return_inverse=True)
    grams = sparse.csr_array((np.ones(len(keys), bool), columns, ends), shape=(len(words), len(distinct)))
    grams.sum_duplicates()
    return grams.astype(np.float64)


def parts_of(grams: Matrix, sharing: Array, used: Array) -> Matrix:
    """Marks each token's parts, in a matrix of shape (tokens, tokens + 4-grams).

    Only the tokens marked in `sharing` have 4-grams, and only the parts marked in `used` are kept.
    """
    every = sparse.hstack([sparse.eye_array(len(sharing)), sparse.diags_array(1.0 * sharing) @ grams], format="csr")
    every.data *= used[every.indices]
    every.eliminate_zeros()
    return every


def log_odds(counts: Array, totals: Array, pseudo_count: float) -> Array:
    """How much more often each token occurs in malicious messages than in benign ones.

    `counts`, of shape (2, tokens), and the numbers of messages `totals` have the malicious class first.
    """
    rates = counts / totals[:, None] + pseudo_count / totals.sum()
    return np.log(rates[0] / rates[1])
