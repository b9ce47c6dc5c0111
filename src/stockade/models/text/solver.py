"""Logistic regressions on runs of characters, for the two numbers that a text column gives.

    phrasing  = bias + X w
    evidence = sum over a text's words of softplus(word_bias + (runs w)[word]),  and the log odds are that plus a bias

Inside a word, runs may speak for either class, but a whole word never counts below zero. That makes the second problem
not convex; L-BFGS starts from zero. Both have a penalty of strength / 2 * |w|^2.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from stockade.core.arrays import Array, Matrix

PHRASING_PENALTY = 0.02
EVIDENCE_PENALTY = 10.0
EVIDENCE_BENIGN_WEIGHT = 5.0  # only the highest benign scores matter at a low false-positive rate
WORD_BIAS_STEP = 0.3
PHRASING_STEPS = 100
EVIDENCE_STEPS = 40
N_THINNED = 8  # copies of each malicious text
WORDS_DROPPED = 3  # from each copy, on average
MOST_DROPPED = 0.5  # as a share of its words


def _logistic(scores: Array, malicious: Array, weights: Array) -> tuple[float, Array]:
    """The loss, and its slope in each score."""
    losses = np.logaddexp(0, np.where(malicious, -scores, scores))
    return float(weights @ losses), weights * (expit(scores) - malicious)


def _minimum(objective: Callable[[Array], tuple[float, Array]], size: int, max_steps: int) -> Array:
    options = {"maxiter": max_steps, "maxcor": 5, "ftol": 1e-5}
    return minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", options=options).x


def solve_phrasing(X: Matrix, malicious: Array, weights: Array) -> tuple[Array, float]:
    """The weights and the bias, for rows of about unit length."""

    def objective(point: Array) -> tuple[float, Array]:
        coefs = point[1:]
        loss, slopes = _logistic(X @ coefs + point[0], malicious, weights)
        gradient = np.r_[slopes.sum(), slopes @ X + PHRASING_PENALTY * coefs]
        return loss + PHRASING_PENALTY / 2 * float(coefs @ coefs), gradient

    point = _minimum(objective, 1 + X.shape[1], PHRASING_STEPS)
    return point[1:], float(point[0])


def _with_thinned_copies(words: Matrix, malicious: Array, weights: Array) -> tuple[Matrix, Array, Array]:
    """Each malicious text shares its weight with copies that lack a few random words.

    One telling word would otherwise explain a text, and the others would learn nothing for the texts that lack it.
    """
    copied = np.tile(np.flatnonzero(malicious), N_THINNED)
    copies = words[copied]
    lengths = np.diff(copies.indptr)
    chances = np.minimum(MOST_DROPPED, WORDS_DROPPED / np.maximum(lengths, 1))
    copies.data *= np.random.default_rng(0).random(copies.nnz) >= np.repeat(chances, lengths)
    copies.eliminate_zeros()
    shared = np.where(malicious, weights / (N_THINNED + 1), weights)
    return (
        sparse.vstack([words, copies], format="csr"),
        np.r_[malicious, malicious[copied]],
        np.r_[shared, shared[copied]],
    )


def solve_evidence(
    words: Matrix, runs: Matrix, malicious: Array, weights: Array, softness: float
) -> tuple[Array, float]:
    """The runs' weights and the word bias. `words` has shape (texts, words), and `runs` (words, runs)."""
    words, malicious, weights = _with_thinned_copies(words, malicious, weights)
    weights = weights * np.where(malicious, 1.0, EVIDENCE_BENIGN_WEIGHT)

    def objective(point: Array) -> tuple[float, Array]:
        coefs = point[2:]
        leanings = (runs @ coefs + point[1] * WORD_BIAS_STEP) / softness
        loss, slopes = _logistic(words @ (softness * np.logaddexp(0, leanings)) + point[0], malicious, weights)
        by_word = (slopes @ words) * expit(leanings)
        gradient = np.r_[slopes.sum(), by_word.sum() * WORD_BIAS_STEP, by_word @ runs + EVIDENCE_PENALTY * coefs]
        return loss + EVIDENCE_PENALTY / 2 * float(coefs @ coefs), gradient

    point = _minimum(objective, 2 + runs.shape[1], EVIDENCE_STEPS)
    return point[2:], float(point[1] * WORD_BIAS_STEP)
