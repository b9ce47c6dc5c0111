"""What to do after an audit, in words that fit the model."""

from typing import NamedTuple

from stockade.auditing.record import Audit
from stockade.report.wording import percent

HIGH_FALSE_POSITIVES = 0.02
_TIERED = ("tiered", "TieredClassifier")


class Advice(NamedTuple):
    """One thing to do next."""

    text: str
    code: str = ""  # a line to run


def advice(audit: Audit) -> list[Advice]:
    """The most pressing step comes first."""
    steps = [_false_positives(audit), _hardening(audit), _favourite_edit(audit)]
    if not audit.strongest.exact.all():
        steps.append(Advice("Some figures are upper bounds, so plan with the proven ones."))
    steps.append(_gate(audit))
    return [step for step in steps if step]


def _false_positives(audit: Audit) -> Advice | None:
    if not audit.n_benign:
        return Advice("Add benign examples: hardness means little without a false-positive rate beside it.")
    if audit.false_positive_rate <= HIGH_FALSE_POSITIVES:
        return None
    option = "train --max-fpr" if audit.origin == "detector" else "threshold= or --threshold"
    return Advice(
        f"False positives are {percent(audit.false_positive_rate)}, which flatters hardness. "
        f"Set the threshold that you would deploy ({option}) and audit again."
    )


def _hardening(audit: Audit) -> Advice | None:
    """How to get a model that is harder to evade, unless this is the tiered one already."""
    if audit.model in _TIERED:
        return None
    if audit.origin == "detector":
        return Advice("Train the tiered model, which is built to withstand edits:", "stockade train ... --model tiered")
    if audit.origin == "text":
        return Advice("Train a model that resists added words:", "stockade train TABLE --label LABEL --text COLUMN")
    lead = "If it is plain trees or linear, keep all that it flags and gain a proven bound, with a hard tier:"
    if audit.origin == "file":
        return Advice(lead, "stockade harden MODEL TABLE --label LABEL -o hardened.stockade")
    return Advice(lead, "stockade.harden(model, X_train, y_train)")


def _favourite_edit(audit: Audit) -> Advice | None:
    """Point out the feature that most evasions edit."""
    use = audit.feature_use()
    if not use or not audit.wording.lists_rules:
        return None
    name, share = use[0]
    return Advice(
        f"{percent(share)} of evasions edit {name!r}. If attackers cannot really change it, or not that far, say so "
        "in the threat model; if they can, add features that are costly to fake."
    )


def _gate(audit: Audit) -> Advice:
    bar = min(audit.strongest.proven_median, audit.most_edits)
    if audit.origin in ("detector", "file"):
        code = f"stockade audit MODEL DATA --min-hardness {bar:g} --baseline OLD_MODEL"
    else:
        code = f"assert not stockade.audit(model, X, y, min_hardness={bar:g}, baseline=old_model).gate_failures"
    return Advice("Guard against regressions in CI:", code)
