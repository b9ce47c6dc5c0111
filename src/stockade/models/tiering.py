"""Fitting the two tiers of a table model, and sharing the false positives between them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.models.accurate_tier import AccurateTrainer
from stockade.models.folds import ALL_ROWS, Folds, run_fits
from stockade.models.hard_tier import Design, HardTrainer
from stockade.models.thresholds import Candidate, rarity_curve, shared_cuts
from stockade.scorers.base import Scorer

ACCURATE = "accurate"
HARD = "hard"
HARD_SHARES = (0.75, 0.6, 0.45, 0.33, 0.2)  # of the false positives
DETECTION_TOLERANCE = 0.012
NEARBY_RATES = (0.7, 0.85, 1.0, 1.2, 1.4)  # times the target. Their mean detection is steadier than any one's


class FittedTier(NamedTuple):
    """A fit on all rows, its scores of them, and their scores from the fits that held them out."""

    name: str
    scorer: Scorer
    fitted: Array
    held_out: Array

    def candidate(self, benign: Array, share: float) -> Candidate:
        """`benign` picks the rows that set the threshold."""
        return Candidate(
            self.name,
            self.scorer,
            self.held_out[benign],
            share,
            fitted=self.fitted[benign],
            gives_way=self.name == HARD and share < 1,
        )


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
            by_fold = [results[name, fold][1] for fold in range(self.folds.count)]
            tiers.append(FittedTier(name, scorer, fitted, self.folds.pooled(by_fold) if by_fold else fitted))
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
    """Give the hard tier the largest share at which detection stays near that of the accurate tier alone."""
    if len(tiers) == 1:
        return [1.0]
    accurate, hard = tiers
    benign_weights = weights[~malicious]
    candidates = [replace(tier.candidate(~malicious, 1.0), fitted=None) for tier in tiers]
    curves = [rarity_curve(candidate.held_out, benign_weights) for candidate in candidates]
    scores = np.stack([accurate.held_out[malicious], hard.held_out[malicious]], axis=1)

    def detection(shares: list[float]) -> float:
        count = len(shares)
        shifted = [
            replace(curve, outputs=curve.outputs + np.log(share)) for curve, share in zip(curves, shares, strict=False)
        ]
        caught = []
        for factor in NEARBY_RATES:
            cuts = shared_cuts(candidates[:count], shifted, benign_weights, factor * max_fpr)
            caught.append(np.average((scores[:, :count] > cuts).any(axis=1), weights=weights[malicious]))
        return float(np.mean(caught))

    wanted = detection([1.0]) - DETECTION_TOLERANCE
    detections = {}
    for share in HARD_SHARES:
        detections[share] = detection([1 - share, share])
        if detections[share] >= wanted:
            break
    best = max(detections, key=detections.__getitem__)
    return [1 - best, best]
