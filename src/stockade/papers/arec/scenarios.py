"""The AREC paper's black-box attackers, who train a surrogate on the data that they have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import resample

from stockade.auditing.attacks import Attacker, scorer_probe
from stockade.auditing.record import Audit
from stockade.auditing.run import run_audit
from stockade.auditing.target import Target
from stockade.core.arrays import Array, dense
from stockade.core.threats.model import ThreatModel
from stockade.foreign.target import estimator_target
from stockade.papers.arec.correlation import gradient_correlation

SHARES = tuple(tenths / 10 for tenths in range(1, 11))


@dataclass(frozen=True)
class SurrogateAttack:
    """The outcome at one level of knowledge. Correlations are means over the rows that were evaded."""

    share: float
    gradient: str
    audit: Audit
    correlation: float  # the updated form, over the edits made
    original_correlation: float
    signed_correlation: float


def surrogate_attacks(
    model: Any,
    X_known: Any,
    y_known: Any,
    X: Any,
    y: Any,
    *,
    shares: Sequence[float] = SHARES,
    gradients: Sequence[str] = ("averaged",),
    threat: ThreatModel | None = None,
    pos_label: Any = None,
    random_state: int = 0,
) -> list[SurrogateAttack]:
    """Attack the malicious rows of X with Algorithm 3, through surrogates fitted on shares of the known rows.

    Pass the model's training rows as the known ones for the paper's subset scenario, or separate rows for its
    surrogate-data scenario. A surrogate has the model's settings but not its seed.
    """
    target = estimator_target(model, X, y, threat, pos_label)
    random = np.random.RandomState(random_state)
    outcomes = []
    for share in shares:
        size = round(share * len(y_known))
        rows, labels = resample(X_known, y_known, n_samples=size, replace=False, stratify=y_known, random_state=random)
        fitted = clone(model)
        fitted.set_params(
            **{name: random.randint(2**31) for name in fitted.get_params() if name.endswith("random_state")}
        )
        surrogate = estimator_target(fitted.fit(rows, labels), X, y, threat, pos_label)
        for gradient in gradients:
            attacker = Attacker("gradient", gradient, surrogate, max_edits=target.limits.n_features, tries=(1,))
            audit = run_audit(target, attacker)
            outcomes.append(SurrogateAttack(share, gradient, audit, *_correlations(target, surrogate, gradient, audit)))
    return outcomes


def _correlations(target: Target, surrogate: Target, gradient: str, audit: Audit) -> list[float]:
    evaded, counts = np.unique(audit.edits[0].astype(int), return_counts=True)
    if not len(evaded):
        return [np.nan] * 3
    rows = dense(target.values[audit.rows[evaded]])
    pairs = zip(_slopes(target, rows, "averaged"), _slopes(surrogate, rows, gradient), counts, strict=True)
    forms = [
        (
            gradient_correlation(true_gradient, guess, count),
            gradient_correlation(true_gradient, guess),
            gradient_correlation(true_gradient, guess, count, signed=True),
        )
        for true_gradient, guess, count in pairs
        if true_gradient.any()
    ]
    return np.mean(forms, axis=0).tolist()


def _slopes(target: Target, rows: Array, gradient: str) -> Array:
    """The first-order change in score across each feature's whole range: the gradient, for data in [0, 1]."""
    probe = scorer_probe(target)
    low, high = probe.encoding.apply(np.stack([target.limits.lower, target.limits.upper]))
    return probe.encoding.per_feature(probe.gradient(probe.encoding.apply(rows), gradient) * (high - low))
