"""The lowest threshold that each tier may have.

On mail that is easy to tell apart, the rate of false positives would be spent for nothing, and the kinds of wanted
mail that training lacked would pay for it. They are the more, the fewer senders the benign mail has.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stockade.core.arrays import Array
from stockade.models.scorer import Scorer
from stockade.models.tiers.joining import FittedTier
from stockade.models.tokens.balance_scorer import LEAST_BALANCE, BalanceScorer
from stockade.models.tokens.capped_scorer import FORM
from stockade.models.tokens.grouped_scorer import GroupedScorer, group_scale
from stockade.models.tokens.heaviest_scorer import HeaviestScorer

MANY_SENDERS = 200
WEAK_SPAM = 0.2  # a quantile of a tier's scores
MOST_CAUTION = 2.0  # what few senders can add to the guard's threshold
UNUSUAL_HAM = 0.96  # a quantile of the envelope's scores
ENVELOPE_ROOM = 0.4
TEXT_MARGIN = 1.0  # the SVM's own


def caution_for(n_senders: int) -> float:
    """How little the benign mail of so many senders says about strangers, from 0 to 1."""
    return max(0.0, 1 - n_senders / MANY_SENDERS)


def with_floors(tiers: Sequence[FittedTier], malicious: Array, caution: float) -> list[FittedTier]:
    return [replace(tier, floor=_floor_of(tier, malicious, caution)) for tier in tiers]


def _floor_of(tier: FittedTier, malicious: Array, caution: float) -> float:
    """Never within reach of formatting, nor below the hinge's zero unless much spam is, as when there is little."""
    halfway = float(np.quantile(tier.held_out[malicious], WEAK_SPAM, method="lower")) / 2
    floor = max(min(0.0, halfway), _formatting_alone(tier.scorer))
    if tier.name == "guard" and halfway > 0:  # the room between the ham and the spam is shared
        return max(floor, halfway + caution * min(halfway, MOST_CAUTION))
    if tier.name == "envelope":  # one sender's messages all score alike, so the tail can look far shorter than it is
        unusual = float(np.quantile(tier.held_out[~malicious], UNUSUAL_HAM, method="lower"))
        return max(floor, unusual + (1 + caution) * ENVELOPE_ROOM)
    if tier.name == "text":  # fitted to a few people's mail, it takes any other topic for spam
        return floor + min(2 * caution, TEXT_MARGIN)
    return floor


def _formatting_alone(scorer: Scorer) -> float:
    """A score that no message exceeds if it has no evidence but its formatting."""
    if isinstance(scorer, HeaviestScorer):
        return scorer.bias + min(scorer.caps.form, float(scorer.weights[scorer.roles == FORM].sum()))
    if isinstance(scorer, BalanceScorer):
        return _formatting_alone(scorer.grouped) + LEAST_BALANCE
    assert isinstance(scorer, GroupedScorer)
    raising = (scorer.groups == scorer.ceilings.argmin()) & (scorer.pulls > 0)
    return scorer.bias + float(min(scorer.ceilings.min(), scorer.pulls[raising].sum() * group_scale(0.0)))
