"""Fitting the two tiers of a table model, and sharing the false positives between them."""

from dataclasses import dataclass, replace

import numpy as np

from stockade.core.arrays import Array
from stockade.models.scorer import Scorer
from stockade.models.tiered.accurate_tier import AccurateTrainer
from stockade.models.tiered.hard_tier import Design, HardTrainer
from stockade.models.tiers.folds import ALL_ROWS, Folds, run_fits
from stockade.models.tiers.joining import FittedTier, level_curve, shared_cuts
from stockade.models.tiers.scorer import Curve
from stockade.models.tiers.thresholds import comparison_rates

ACCURATE = "accurate"
HARD = "hard"
HARD_SHARES = (0.9, 0.75, 0.6, 0.45, 0.33, 0.22)  # of the false positives
FEW_BENIGN = 1000  # with more, the first is not offered: the accurate tier would be too weak at stricter thresholds
EXCHANGE_RATE = 16.0  # one point of detection is worth about 16% more edits
MAX_LOSS = 0.015  # of detection, whatever the gain
NEARBY_RATES = (0.7, 0.85, 1.0, 1.2, 1.4)  # times the target. Their mean is steadier than any one


@dataclass(frozen=True, eq=False)
class TierFits:
    """The fits of each tier on every fold and on all rows. They are independent, so they can run anywhere."""

    hard: HardTrainer
    design: Design
    accurate: AccurateTrainer | None
    folds: Folds

    def run(self, n_jobs: int | None) -> list[FittedTier]:
        names = [HARD] if self.accurate is None else [ACCURATE, HARD]
        jobs = [(name, fold) for name in names for fold in (ALL_ROWS, *range(self.folds.count))]
        results = dict(zip(jobs, run_fits("Fitting the tiers", TierFits._fit, self, jobs, n_jobs), strict=True))
        tiers = []
        for name in names:
            scorer, fitted = results[name, ALL_ROWS]
            assert scorer is not None
            by_fold = {fold: results[name, fold][1] for fold in range(self.folds.count)}
            tiers.append(FittedTier(name, scorer, self.folds.pooled(by_fold) if by_fold else fitted, fitted=fitted))
        return tiers

    def _fit(self, job: tuple[str, int]) -> tuple[Scorer | None, Array]:
        """For all rows, the scorer and its scores. For a fold, only the scores of the rows that it holds out."""
        name, fold = job
        X = self.hard.rows.X
        accurate = self.accurate if name == ACCURATE else None
        if fold == ALL_ROWS:
            scorer = accurate.scorer() if accurate else self.hard.fit(self.design, self.folds, fold)
            return scorer, scorer.scores(X)
        if accurate:
            return None, accurate.held_out_scores(self.folds, fold)
        return None, self.hard.fit(self.design, self.folds, fold).scores(X[self.folds.held_out(fold)])


def budget_shares(tiers: list[FittedTier], malicious: Array, weights: Array, max_fpr: float) -> list[float]:
    """The division of the false positives that best trades detection for edits, on out-of-fold scores."""
    if len(tiers) == 1:
        return [1.0]
    benign_weights = weights[~malicious]
    benign = [replace(tier, fitted=None).take(~malicious) for tier in tiers]
    curves = [level_curve(tier, benign_weights) for tier in benign]
    scores = np.stack([tier.held_out[malicious] for tier in tiers], axis=1)

    def outcome(share: float) -> Array:
        """The detection rate and the mean edits."""
        shares = [1 - share, share]
        candidates = [replace(tier, share=share) for tier, share in zip(benign, shares, strict=True)]
        shifted = [
            Curve(curve.inputs, curve.outputs + np.log(share)) for curve, share in zip(curves, shares, strict=True)
        ]
        figures = []
        for rate in comparison_rates(max_fpr, NEARBY_RATES, len(benign_weights)):
            margins = scores - shared_cuts(candidates, shifted, benign_weights, rate)
            caught = (margins > 0).any(axis=1)
            edits = np.maximum(caught, np.ceil(margins[:, 1]))  # the hard tier's score counts edits
            figures.append(np.average([caught, edits], axis=1, weights=weights[malicious]))
        return np.mean(figures, axis=0)

    offered = HARD_SHARES if len(benign_weights) < FEW_BENIGN else HARD_SHARES[1:]
    detection, edits = np.transpose([outcome(share) for share in offered])
    worth = EXCHANGE_RATE * detection + np.log(edits + 1e-9)
    best = offered[np.argmax(np.where(detection >= detection.max() - MAX_LOSS, worth, -np.inf))]
    return [1 - best, best]
