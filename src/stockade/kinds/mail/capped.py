"""Fitting the capped mail model, with a threshold from out-of-fold scores."""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.progress import report_progress
from stockade.core.splits import periods
from stockade.core.threads import thread_map
from stockade.kinds.mail.matrix import TokenMatrix
from stockade.models.strength import threshold_at
from stockade.readers.words import kind_of
from stockade.scorers.banks import LinearScorer
from stockade.scorers.capped import CAP, padded_score
from stockade.solvers.capped import solve_capped

N_FOLDS, PERIODS = 10, 30
MANY_MESSAGES = 20_000  # half as many folds will do


def fit_capped(
    mail: TokenMatrix, malicious: Array, dates: Array, max_fpr: float, seed: int, n_jobs: int
) -> LinearScorer:
    """The model is the mean of the fold models, so it is on the scale of the scores that set its threshold.

    Folds are whole periods of time, so its scores show what unseen senders and topics do. The threshold is never below
    the hinge's own zero: on easy training mail that would spend false positives for nothing.
    """
    kinds = np.array(list(map(kind_of, mail.tokens)))
    n_folds = N_FOLDS if len(malicious) < MANY_MESSAGES else N_FOLDS // 2
    fold = periods(mail.fingerprints, malicious, dates, PERIODS, seed) % n_folds
    folds = [held for held in fold == np.unique(fold)[:, None] if 0 < malicious[~held].sum() < (~held).sum()]

    def fit(held: Array) -> tuple[Array, float, Array]:
        part, benign = mail.take(np.flatnonzero(~held)), mail.take(np.flatnonzero(held & ~malicious))
        weights, bias = solve_capped(part.shown, part.hidden, part.lengths, malicious[~held], kinds)
        evidence, credit = (
            (benign.shown + benign.hidden) @ np.maximum(weights, 0),
            benign.shown @ np.maximum(-weights, 0),
        )
        return weights, bias, padded_score(bias, evidence, credit, benign.lengths, CAP)

    fits = []
    with thread_map(n_jobs) as run:
        for fitted in run(fit, folds or [np.zeros(len(malicious), bool)]):
            fits.append(fitted)
            report_progress("Fitting", len(fits), max(len(folds), 1))
    weights, biases, scores = zip(*fits, strict=True)
    pooled = np.concatenate(scores)
    threshold = max(0.0, threshold_at(pooled, np.ones(len(pooled)), max_fpr)) if len(pooled) else 0.0
    return LinearScorer(weights=np.mean(weights, axis=0)[None], bias=np.array([np.mean(biases) - threshold]))
