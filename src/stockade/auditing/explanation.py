"""The features behind a verdict and, for a linear model, how many edits it is proven to withstand."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from stockade.auditing.attacks.linear import member_costs
from stockade.auditing.attacks.moves import Moves
from stockade.auditing.attacks.probes import ScorerProbe
from stockade.auditing.target import detector_target
from stockade.core.arrays import Array, row_blocks
from stockade.kinds.detector import Detector
from stockade.kinds.mail.attack import MailAttack, token_limits
from stockade.kinds.mail.detector import MailDetector
from stockade.scorers.banks import LinearScorer

N_REASONS = 5


class Reason(NamedTuple):
    feature: str
    value: Any
    effect: float  # on the score, compared with the feature's value in an average training row


@dataclass(frozen=True)
class Explanation:
    reasons: list[Reason]
    edits_needed: float | None  # proven necessary to pass as benign; None for a benign row or a kernel model


def explain_rows(detector: Detector, values: Array, scores: Array) -> list[Explanation]:
    """Effects are exact for one linear model, the members' mean for a bank, and first-order for a kernel."""
    target, scorer = detector_target(detector, values, scores > 0, None), detector.scorer
    assert target.encoding is not None
    probe = ScorerProbe(scorer, target.encoding, Moves.evenly(target.columns, target.limits, 2))
    explanations = []
    for block in row_blocks(len(values), scorer.n_columns):
        rows, flagged = values[block], scores[block] > 0
        encoded = detector.recipe.encode(rows)
        effects = target.encoding.per_feature(probe.gradient(encoded, "averaged") * (encoded - detector.recipe.average))
        toward = effects * np.where(flagged, 1, -1)[:, None]
        needed = np.full(len(rows), np.nan)
        if isinstance(scorer, LinearScorer) and flagged.any():
            # Any draw of voters may come up, so the guarantee is for the easiest majority.
            majority = scorer.vote.n_voters // 2 if scorer.vote else 0
            needed[flagged] = np.sort(member_costs(probe, rows[flagged]))[:, majority]
        for row, order in enumerate(np.argsort(-toward, axis=1, kind="stable")[:, :N_REASONS]):
            reasons = [
                Reason(target.columns.names[f], target.columns.value(f, rows[row, f]), float(effects[row, f]))
                for f in order
                if toward[row, f] > 0
            ]
            explanations.append(Explanation(reasons, float(needed[row]) if needed[row] > 0 else None))
    return explanations


def explain_document(detector: Any, features: Any, score: float | None) -> Explanation:
    """`features` are what the detector's `examine` returned."""
    if features is None or score is None:
        return Explanation([], None)
    if not isinstance(detector, MailDetector):
        return explain_rows(detector, features, np.array([score]))[0]
    sign, weight = 1 if score > 0 else -1, detector.weight
    telling = sorted(
        (token for token in detector.counted(features) if sign * weight.get(token, 0) > 0),
        key=lambda token: -sign * weight[token],
    )
    reasons = [
        Reason(token, "hidden" if token in features.hidden else "present", weight[token])
        for token in telling[:N_REASONS]
    ]
    return Explanation(reasons, _attack_on(detector).lower_bound(features) if score > 0 and detector.additive else None)


@lru_cache(maxsize=1)
def _attack_on(detector: MailDetector) -> MailAttack:
    return MailAttack(detector, token_limits(detector.vocabulary, detector.threat))
