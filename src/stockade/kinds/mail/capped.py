"""Fitting the capped mail model, with a threshold from out-of-fold scores."""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.progress import report_progress
from stockade.core.splits import periods
from stockade.core.threads import thread_map
from stockade.core.threat import ThreatModel
from stockade.kinds.base import Fit, Trainer
from stockade.kinds.mail.examples import MailExamples, encode_matrix, token_limits
from stockade.kinds.mail.matrix import TokenMatrix
from stockade.kinds.mail.recipe import MailRecipe
from stockade.kinds.mail.weights import never_rewarded
from stockade.models.strength import benign_rows_needed, threshold_at
from stockade.readers.words import kind_of
from stockade.scorers.capped import CappedScorer
from stockade.solvers.capped import solve_capped
from stockade.training.options import Training

DEFAULT_FPR = 0.005
N_FOLDS = 10
PERIODS = 30
MANY_MESSAGES = 20_000  # half as many folds will do


class CappedTrainer(Trainer[MailExamples]):
    """`--model capped`."""

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        training.require_settings_among({"max_fpr"})

    def fit(self, examples: MailExamples, threat: ThreatModel) -> Fit:
        training = self.training
        mail = examples.over_vocabulary(training.words)
        rate = self._supported_rate(examples)
        kept = training.selected_rows(mail.shown, examples.malicious, examples.notes, {})
        scorer = fit_capped(
            mail.take(kept), examples.malicious[kept], examples.dates[kept], rate, training.seed, training.n_jobs
        )
        recipe = _recipe_for(mail, scorer)
        token_limits(recipe, threat)  # refuses a threat model that names no token
        return Fit(recipe, scorer, np.unique(mail.fingerprints))

    def _supported_rate(self, examples: MailExamples) -> float:
        """Too few benign messages are an error for a rate that the user asked for, and a note for the default."""
        rate = self.training.settings.get("max_fpr", DEFAULT_FPR)
        count = int((~examples.malicious).sum())
        needed = benign_rows_needed(rate)
        if count >= needed:
            return rate
        shortage = (
            f"A threshold for {rate:.2%} false positives needs at least {needed:,} benign training messages, "
            f"and there are {count:,}"
        )
        if "max_fpr" in self.training.settings:
            raise StockadeError(f"{shortage}; add some or allow a higher rate.")
        examples.notes.append(f"{shortage}, so it lies above them all.")
        return rate


class _Fold(NamedTuple):
    scorer: CappedScorer
    benign_scores: Array  # of the messages that it left out


def _recipe_for(mail: TokenMatrix, scorer: CappedScorer) -> MailRecipe:
    return MailRecipe(tuple(mail.tokens), never_rewarded(scorer), with_length=True)


def fit_capped(
    mail: TokenMatrix, malicious: Array, dates: Array, max_fpr: float, seed: int, n_jobs: int
) -> CappedScorer:
    """The model is the mean of the fold models, so it is on the scale of the scores that set its threshold.

    Folds are whole periods of time, so its scores show what unseen senders and topics do. The threshold is never below
    the hinge's own zero: on easy training mail that would spend false positives for nothing.
    """
    prefixes = np.array(list(map(kind_of, mail.tokens)))
    n_folds = N_FOLDS if len(malicious) < MANY_MESSAGES else N_FOLDS // 2
    fold = periods(mail.fingerprints, malicious, dates, PERIODS, seed) % n_folds
    held_out = [held for held in fold == np.unique(fold)[:, None] if 0 < malicious[~held].sum() < (~held).sum()]
    held_out = held_out or [np.zeros(len(malicious), bool)]

    def fit(held: Array) -> _Fold:
        part = mail.take(np.flatnonzero(~held))
        scorer = CappedScorer(*solve_capped(part.shown, part.hidden, part.lengths, malicious[~held], prefixes))
        benign = mail.take(np.flatnonzero(held & ~malicious))
        if not len(benign.lengths):
            return _Fold(scorer, np.empty(0))
        return _Fold(scorer, scorer.scores(encode_matrix(_recipe_for(mail, scorer), benign)))

    folds: list[_Fold] = []
    with thread_map(n_jobs) as run:
        for fitted in run(fit, held_out):
            folds.append(fitted)
            report_progress("Fitting", len(folds), len(held_out))
    pooled = np.concatenate([own.benign_scores for own in folds])
    threshold = max(0.0, threshold_at(pooled, np.ones(len(pooled)), max_fpr)) if len(pooled) else 0.0
    weights = np.mean([own.scorer.weights for own in folds], axis=0)
    bias = np.mean([own.scorer.bias for own in folds])
    return CappedScorer(weights, float(bias - threshold))
