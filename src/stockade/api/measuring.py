"""Measuring a detector on labelled examples, for `audit` and for the figures of `train`, `harden` and `compare`."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
from joblib import effective_n_jobs

from stockade.auditing.attacks import Attacker
from stockade.auditing.record import Audit
from stockade.auditing.run import clean_figures
from stockade.core.arrays import Array
from stockade.detector.detector import Detector
from stockade.detector.examples import Examples
from stockade.detector.training import Training
from stockade.models.tiers.thresholds import cut_for_rate

QUICK = Attacker(time_limit=0.0, tries=(1,))  # for summaries: every attack but the slow proofs


def audit_detector(detector: Detector, examples: Examples, attacker: Attacker = QUICK) -> Audit:
    """The one way in which any detector is audited, under its own threat model."""
    audit = detector.kind.audit(detector, examples, attacker).with_proofs_checked()
    if examples.weights is not None:
        audit = _weighted(audit, detector, examples, examples.weights)
    sources = tuple(map(examples.place, audit.rows))
    variants = {name: _completed(variant, examples, sources) for name, variant in audit.variants.items()}
    return replace(_completed(audit, examples, sources), variants=variants)


def at_false_positive_rate(detector: Detector, examples: Examples, rate: float) -> Detector:
    """The detector at the lowest threshold that flags at most this share of the benign examples."""
    detector = detector.kind.judge_of(detector, examples)
    benign = examples.take(np.flatnonzero(~examples.malicious))
    scores = detector.scorer.scores(benign.encoded_by(detector.recipe))
    return detector.with_threshold(cut_for_rate(scores, rate, benign.weights))


def _weighted(audit: Audit, detector: Detector, examples: Examples, weights: Array) -> Audit:
    """The same findings, where each example counts as often in the figures as it would in training."""
    scorer = detector.scorer
    X = examples.encoded_by(detector.recipe)
    clean = clean_figures(scorer.scores(X) > 0, scorer.ranking_scores(X), examples.malicious, weights)
    attacked = weights[audit.rows]
    tries = {count: replace(found, weights=attacked) for count, found in audit.tries.items()}
    return replace(audit, weights=attacked, tries=tries, **clean)


def _completed(audit: Audit, examples: Examples, sources: tuple[str, ...]) -> Audit:
    """Name the samples, and count the benign documents that gave none as a scan would judge them."""
    audit = replace(audit, sources=sources, unit=examples.unit)
    n_flagged = examples.n_benign_unreadable
    n_passed = examples.n_benign_empty
    if not n_flagged + n_passed:
        return audit
    n_benign = audit.n_benign + n_flagged + n_passed
    false_positives = np.nan_to_num(audit.false_positive_rate) * audit.n_benign + n_flagged
    n_right = audit.accuracy * len(examples) + n_passed
    return replace(
        audit,
        n_benign=n_benign,
        false_positive_rate=false_positives / n_benign,
        accuracy=n_right / (len(examples) + n_flagged + n_passed),
    )


def preparing_audit(training: Training, wanted: bool = True) -> AbstractContextManager[None]:
    """Wraps a fit that an audit will follow. A first run then compiles the attacks on trees while the tiers train."""
    if not wanted or training.model not in (None, "tiered") or effective_n_jobs(training.n_jobs) == 1:
        return nullcontext()
    from stockade.core.compiling_ahead import compiling_ahead

    return compiling_ahead("stockade.auditing.trees.rehearsal", sign="stockade.models.experts")
