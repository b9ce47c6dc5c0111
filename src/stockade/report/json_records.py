"""Audits as the records that `--json` prints."""

import math
from collections.abc import Sequence
from typing import Any

from stockade.auditing.baseline import Baseline
from stockade.auditing.mimicry import Mimicry
from stockade.auditing.record import Audit, Hardness
from stockade.report import wording


def finite(number: float) -> float | None:
    """The number, or None for infinity and NaN, which JSON lacks."""
    return float(number) if math.isfinite(number) else None


def _hardness_record(found: Hardness) -> dict[str, Any]:
    return {
        "median_hardness": finite(found.median_hardness),
        "proven_median": finite(found.proven_median),
        "mean_over_detected": found.mean_over_detected,
        "hardness": list(map(finite, found.hardness)),
        "lower_bound": list(map(finite, found.lower_bound)),
        "exact": found.exact.tolist(),
    }


def _detection(found: Hardness, budgets: Sequence[int]) -> dict[str, float]:
    return {str(budget): found.detection_after(budget) for budget in budgets}


def _summary(found: Hardness, budgets: Sequence[int]) -> dict[str, Any]:
    return {
        "n_malicious": len(found.hardness),
        "detection_after_edits": _detection(found, budgets),
        "median_hardness": finite(found.median_hardness),
        "proven_median": finite(found.proven_median),
    }


def baseline_record(baseline: Baseline) -> dict[str, Any]:
    """Each version at the shared false-positive rate, with the hardness of every malicious row."""
    record: dict[str, Any] = {
        name: {
            "identity": audit.identity,
            "false_positive_rate": finite(audit.false_positive_rate),
            **_summary(audit.strongest, baseline.new.budgets),
            "hardness": list(map(finite, audit.strongest.credited)),
        }
        for name, audit in (("old", baseline.old), ("new", baseline.new))
    }
    regression = baseline.regression
    return record | {"regression": regression._asdict() if regression else None}


def _mimicry_record(found: Mimicry) -> dict[str, Any]:
    return {
        "by_share": {f"{share:.2f}": caught for share, caught in found.by_share.items()},
        "by_group": found.by_group,
        "by_correlated": [{"columns": names, "caught": caught} for names, caught in found.by_correlated.items()],
    }


def audit_record(audit: Audit) -> dict[str, Any]:
    """The whole audit. A hardness of null means that no evasion was found; with `exact`, that there is none."""
    return {
        "answer": wording.answer(audit),
        "caveats": [*wording.standing(audit), *wording.warnings(audit)],
        "model": audit.model,
        "identity": audit.identity,
        "threshold": audit.threshold,
        "malicious_class": audit.malicious_class,
        "measure": "cost" if audit.has_costs else "edits",
        "n_guessed_ranges": audit.n_guessed_ranges,
        "n_refuted": audit.n_refuted,
        "attacker": audit.attacker,
        "threat_model": audit.threat,
        "n_malicious": len(audit.hardness),
        "n_benign": audit.n_benign,
        "n_trained_on": audit.n_trained_on,
        "accuracy": audit.accuracy,
        "detection_rate": audit.detection_rate,
        "false_positive_rate": finite(audit.false_positive_rate),
        "strongest": {"attacker": audit.strongest_name, **_summary(audit.strongest, audit.budgets)},
        "families": {name: _summary(found, audit.budgets) for name, found in audit.by_family().items()},
        "detection_after_edits": _detection(audit, audit.budgets),
        **_hardness_record(audit),
        "tries": {str(tries): _hardness_record(found) for tries, found in audit.tries.items()},
        "variants": {name: audit_record(variant) for name, variant in audit.variants.items()},
        "rows": audit.rows.tolist(),
        "sources": audit.sources,
        "attack": audit.attack.tolist(),
        "evasions": [[edit._asdict() for edit in audit.evasion(index)] for index in range(len(audit.rows))],
        "feature_use": dict(audit.feature_use()),
        "groups": [audit.groups_of(index) for index in range(len(audit.rows))],
        "group_use": dict(audit.group_use()),
        "mimicry": _mimicry_record(audit.mimicry) if audit.mimicry else None,
        "roc": {"false_positive_rate": audit.roc[0].tolist(), "detection_rate": audit.roc[1].tolist()},
    }
