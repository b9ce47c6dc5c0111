"""Sharing the false positives between the two tiers of a table model."""

from dataclasses import replace

import numpy as np

from stockade.core.arrays import Array
from stockade.models.tiers.joining import FittedTier, level_curve, shared_cuts, table_tail_aim
from stockade.models.tiers.scorer import Curve
from stockade.models.tiers.thresholds import DEFAULT_FPR, comparison_rates

HARD_SHARES = (0.9, 0.75, 0.6, 0.45, 0.33, 0.22)  # of the false positives
FEW_BENIGN = 1000  # with more, the first is not offered: the accurate tier would be too weak at stricter thresholds
SMALL_SHARES = (0.12, 0.05, 0.02)  # offered too below the default rate, where a false positive is worth more to trees
EXCHANGE_RATE = 16.0  # one point of detection is worth about 16% more edits
MAX_LOSS = 0.015  # of detection, whatever the gain
NEARBY_RATES = (0.7, 0.85, 1.0, 1.2, 1.4)  # times the target. Their mean is steadier than any one


def hard_share(accurate: FittedTier, hard: FittedTier, benign: Array, malicious: Array, max_fpr: float) -> float:
    """The hard tier's share of the false positives that best trades detection for edits, on out-of-fold scores.

    `benign` and `malicious`, of shape (rows,), hold the weights of the rows to judge by, and 0 for all others.
    """
    counted = benign > 0
    attacked = malicious > 0
    weights = benign[counted]
    tiers = [replace(tier, fitted=None).take(counted) for tier in (accurate, hard)]
    tail_aim = table_tail_aim(max_fpr, weights)
    curves = [level_curve(tier, weights, max_fpr if tail_aim else None) for tier in tiers]
    rates = max_fpr * np.array(NEARBY_RATES) if tail_aim else comparison_rates(max_fpr, NEARBY_RATES, len(weights))
    scores = np.column_stack([accurate.held_out, hard.held_out])[attacked]

    def outcome(share: float) -> Array:
        """The detection rate and the mean edits."""
        shares = [1 - share, share]
        sharing = [replace(tier, share=part) for tier, part in zip(tiers, shares, strict=True)]
        pairs = zip(curves, shares, strict=True)
        shifted = [Curve(curve.inputs, curve.outputs + np.log(part)) for curve, part in pairs]
        figures = []
        for rate in rates:
            margins = scores - shared_cuts(sharing, shifted, weights, rate, tail_aim)
            caught = (margins > 0).any(axis=1)
            edits = np.maximum(caught, np.ceil(margins[:, 1]))  # the hard tier's score counts edits
            figures.append(np.average([caught, edits], axis=1, weights=malicious[attacked]))
        return np.mean(figures, axis=0)

    offered = [*HARD_SHARES[len(weights) >= FEW_BENIGN :], *(SMALL_SHARES if max_fpr < DEFAULT_FPR else ())]
    detection, edits = np.transpose([outcome(share) for share in offered])
    worth = EXCHANGE_RATE * detection + np.log(edits + 1e-9)
    return offered[np.argmax(np.where(detection >= detection.max() - MAX_LOSS, worth, -np.inf))]
