"""A mail model in which padding can earn only so much.

    score = bias + evidence * dilution(length) - min(CAP, credit)

Evidence sums the weights of a message's suspicious tokens, hidden ones included. Credit sums those of its shown
benign tokens, each of them bounded. Dilution keeps long honest mail from adding up to spam, and has a floor.
The loss is a smoothed hinge on the messages as they are, plus the same on spam that is padded with a few of the
worst words and with any number of them. It is not convex in the credit, and L-BFGS starts from zero.
"""

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from stockade.core.arrays import Array, Matrix
from stockade.scorers.capped import CAP, MAX_CREDIT, MAX_SENDER_CREDIT, dilution
from stockade.solvers.hardened import smooth_hinge

ATTACKS = ((10, 0.3), (10_000, 0.07))  # words of padding, and the weight of that loss
BENIGN_WEIGHT = 2.0
SMOOTHING, CAP_SMOOTHING = 0.75, 0.1
# A token's weight has a prior spread in proportion to its log odds, so rare but one-sided tokens count.
WORD_SPREAD, OTHER_SPREAD, CREDIT_SPREAD = 0.15, 0.3, 1.0
LEAST_LOG_ODDS = 0.7
PSEUDO_COUNT = 0.2


def log_odds(X: Matrix, malicious: Array) -> Array:
    """How much more often each token occurs in malicious messages than in benign ones."""
    rates = [(side @ X + PSEUDO_COUNT * side.mean()) / side.sum() for side in (1.0 * malicious, 1.0 * ~malicious)]
    return np.log(rates[0] / rates[1])


def solve_capped(shown: Matrix, hidden: Matrix, lengths: Array, malicious: Array, kinds: Array) -> tuple[Array, float]:
    """The weights, which are negative for credit, and the bias. `kinds` holds each token's prefix."""
    present = shown + hidden
    odds, counts = log_odds(present, malicious), np.asarray(present.sum(axis=0)).ravel()
    suspicious = np.flatnonzero((odds > LEAST_LOG_ODDS) & (counts > 0))
    benign = np.flatnonzero((odds <= LEAST_LOG_ODDS) & (counts > 0) & (kinds != "has"))
    evidence_of, credit_of, split = present[:, suspicious], shown[:, benign], len(suspicious)
    spread = np.where(kinds == "", WORD_SPREAD, OTHER_SPREAD) * odds
    most_credit = np.where(np.isin(kinds[benign], ("from", "form")), MAX_SENDER_CREDIT, MAX_CREDIT)
    precision = np.r_[spread[suspicious], np.full(len(benign), CREDIT_SPREAD)] ** -2.0
    step = 1 / np.sqrt(0.1 * counts[np.r_[suspicious, benign]] + precision)
    bias_step, signs = 3 / np.sqrt(len(malicious)), np.where(malicious, 1.0, -1.0)
    cases = [(0, np.where(malicious, 1.0, BENIGN_WEIGHT)), *((words, weight * malicious) for words, weight in ATTACKS)]

    def objective(point: Array) -> tuple[float, Array]:
        weights = point[1:] * step
        evidence, credit = evidence_of @ weights[:split], credit_of @ weights[split:]
        value, by_bias, by_evidence, by_credit = (
            precision @ weights**2 / 2,
            0.0,
            np.zeros(len(signs)),
            np.zeros(len(signs)),
        )
        for words, importance in cases:
            excess, diluted = (credit + words * MAX_CREDIT - CAP) / CAP_SMOOTHING, dilution(lengths + words)
            scores = point[0] * bias_step + evidence * diluted - CAP + CAP_SMOOTHING * np.logaddexp(0, -excess)
            losses, pulls = smooth_hinge(1 - signs * scores, SMOOTHING)
            pulls *= importance * signs
            value, by_bias = value + importance @ losses, by_bias - pulls.sum()
            by_evidence -= pulls * diluted
            by_credit += pulls * expit(-excess)
        by_weight = np.r_[evidence_of.T @ by_evidence, credit_of.T @ by_credit] + precision * weights
        return value, np.r_[by_bias * bias_step, by_weight * step]

    bounds = Bounds(np.r_[-np.inf, np.zeros(len(step))], np.r_[np.full(1 + split, np.inf), most_credit / step[split:]])
    options = {"maxiter": 300, "ftol": 1e-5, "maxcor": 5}
    point = minimize(objective, np.zeros(1 + len(step)), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    weights = np.zeros(shown.shape[1])
    weights[suspicious], weights[benign] = point[1 : 1 + split] * step[:split], -point[1 + split :] * step[split:]
    return weights, float(point[0] * bias_step)
