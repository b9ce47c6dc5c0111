"""Sharing the false positives among the tiers of a table model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stockade.core.arrays import Array
from stockade.models.tiered.blanks import ACCURATE, HARD, RISING
from stockade.models.tiers.joining import FittedTier, level_curve, shared_cuts, table_tail_aim
from stockade.models.tiers.scorer import Curve
from stockade.models.tiers.thresholds import DEFAULT_FPR, comparison_rates

HARD_SHARES = (0.9, 0.75, 0.6, 0.45, 0.33, 0.22)  # of the false positives that the rising tier leaves
FEW_BENIGN = 1000  # with more, the first is not offered: the accurate tier would be too weak at stricter thresholds
SMALL_SHARES = (0.12, 0.05, 0.02)  # offered too below the default rate, where a false positive is worth more to trees
RISING_SHARES = (0.1, 0.17, 0.25, 0.35, 0.5, 0.7)
EXCHANGE_RATE = 16.0  # one point of detection is worth about 16% more edits
MAX_LOSS = 0.015  # of detection, whatever the gain
NEVER_WORTH = 0.5  # of a point of detection, for each point of rows that can never evade
LEAST_NEVER = 0.02  # the share of such rows that pays for having a third tier
AMPLE_EDITS = 100  # as good as never evading
NEARBY_RATES = (0.7, 0.85, 1.0, 1.2, 1.4)  # times the target. Their mean is steadier than any one

Shares = dict[str, float]  # by the name of the tier. One that has no share is left out of the model


def with_best_shares(tiers: Sequence[FittedTier], benign: Array, malicious: Array, max_fpr: float) -> list[FittedTier]:
    """The tiers that pay, with the shares of the false positives that best trade detection for edits.

    They are judged on out-of-fold scores. `benign` and `malicious`, of shape (rows,), hold the weights of the rows to
    judge by, and 0 for all others. A fixed tier is always kept, and needs no share.
    """
    offers = _offers({tier.name for tier in tiers if not tier.fixed}, int(np.count_nonzero(benign)), max_fpr)
    best = offers[0]
    if len(offers) > 1:
        outcomes = _Outcomes(tiers, benign, malicious, max_fpr)
        detection, never, edits = np.transpose([outcomes.of(shares) for shares in offers])
        never -= LEAST_NEVER * np.array([RISING in shares for shares in offers])
        worth = EXCHANGE_RATE * (detection + NEVER_WORTH * never) + np.log(edits + 1e-9)
        best = offers[np.argmax(np.where(detection >= detection.max() - MAX_LOSS, worth, -np.inf))]
    return [
        tier
        if tier.fixed
        else replace(tier, share=best[tier.name], gives_way=ACCURATE in best and tier.name != ACCURATE)
        for tier in tiers
        if tier.fixed or tier.name in best
    ]


def _offers(names: set[str], n_benign: int, max_fpr: float) -> list[Shares]:
    """The ways to share the false positives among the tiers with these names."""
    offers = [{HARD: 1.0}]
    if ACCURATE in names:
        hard_shares = [*HARD_SHARES[n_benign >= FEW_BENIGN :], *(SMALL_SHARES if max_fpr < DEFAULT_FPR else ())]
        offers = [{ACCURATE: 1 - share, HARD: share} for share in hard_shares]
    if RISING not in names:
        return offers
    return offers + [
        {name: (1 - rising) * share for name, share in shares.items()} | {RISING: rising}
        for rising in RISING_SHARES
        for shares in offers
    ]


class _Outcomes:
    """What the tiers would achieve on the judged rows, at rates near the target."""

    def __init__(self, tiers: Sequence[FittedTier], benign: Array, malicious: Array, max_fpr: float) -> None:
        self.benign_weights = benign[benign > 0]
        self.malicious_weights = malicious[malicious > 0]
        self.malicious_scores = {tier.name: tier.held_out[malicious > 0] for tier in tiers}
        self.tiers = [replace(tier, fitted=None).take(benign > 0) for tier in tiers]
        self.tail_aim = table_tail_aim(max_fpr, self.benign_weights)
        tail_rate = max_fpr if self.tail_aim else None
        self.curves = {tier.name: level_curve(tier, self.benign_weights, tail_rate) for tier in self.tiers}
        self.rates = max_fpr * np.array(NEARBY_RATES)
        if not self.tail_aim:
            self.rates = comparison_rates(max_fpr, NEARBY_RATES, len(self.benign_weights))

    def of(self, shares: Shares) -> Array:
        """The share of malicious rows that are caught, the share that can never evade, and their mean edits."""
        kept = [tier for tier in self.tiers if tier.fixed or tier.name in shares]
        tiers = [replace(tier, share=shares.get(tier.name, 1.0)) for tier in kept]
        curves = [Curve(self.curves[t.name].inputs, self.curves[t.name].outputs + np.log(t.share)) for t in tiers]
        figures = []
        for rate in self.rates:
            cuts = shared_cuts(tiers, curves, self.benign_weights, rate, self.tail_aim)
            margins = {tier.name: self.malicious_scores[tier.name] - cut for tier, cut in zip(tiers, cuts, strict=True)}
            caught = np.any([margin > 0 for margin in margins.values()], axis=0)
            never = margins.get(RISING, np.zeros(len(caught))) > 0
            # The hard tier's score counts edits.
            edits = np.where(never, AMPLE_EDITS, np.clip(np.ceil(margins[HARD]), caught, AMPLE_EDITS))
            figures.append(np.average([caught, never, edits], axis=1, weights=self.malicious_weights))
        return np.mean(figures, axis=0)
