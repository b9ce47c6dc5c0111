"""An audit in plain words, for the terminal and the HTML report alike."""

import math

import numpy as np

from stockade.auditing.record import Audit


def percent(share: float) -> str:
    return (
        "not measured" if math.isnan(share) else f"{share:.2%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.1%}"
    )


def edits(count: float) -> str:
    return "no number of edits" if math.isinf(count) else f"{count:g} edit" + ("" if count == 1 else "s")


def answer(audit: Audit) -> str:
    """The finding in one sentence."""
    median, proven = audit.median_hardness, audit.proven_median
    clean = f"the model catches {percent(audit.detection_rate)} of them unedited"
    if audit.n_benign:
        clean += f", at {percent(audit.false_positive_rate)} false positives"
    if math.isinf(median):
        return f"No allowed edits get the typical malicious {audit.unit} past this model; {clean}."
    if median == 0:
        return f"Most malicious {audit.unit}s pass without any edit; {clean}."
    if audit.unresolved.mean() >= 0.25:
        return (
            f"The search found no evasion for {percent(audit.unresolved.mean())} of the malicious {audit.unit}s, "
            f"but only {edits(proven)} could be proven necessary; {clean}."
        )
    count = edits(median) if proven == median else f"at most {edits(median)} (at least {proven:g} proven)"
    return f"An attacker needs {count} to get the typical malicious {audit.unit} past this model; {clean}."


def exactness(audit: Audit) -> str:
    count, total = int(audit.exact.sum()), len(audit.exact)
    if count == total:
        return f"exact for every {audit.unit}"
    text = (
        f"exact for {count:,} of {total:,} {audit.unit}s; "
        "the rest are the best attacks found, so the truth may be lower"
    )
    if unresolved := int(audit.unresolved.sum()):
        text += f"; {unresolved:,} with no evasion found count at their proven bound"
    return text


def figures(audit: Audit) -> list[tuple[str, str]]:
    mean = f"{audit.mean_over_detected:.2f}"
    if immovable := int(np.isinf(audit.lower_bound).sum()):
        mean += f" ({immovable:,} cannot evade at all and count as {audit.most_edits:g})"
    median = "no evasion" if math.isinf(audit.median_hardness) else f"{audit.median_hardness:g}"
    lines = [
        (f"{audit.unit.capitalize()}s", f"{len(audit.hardness):,} malicious, {audit.n_benign:,} benign"),
        ("Accuracy", percent(audit.accuracy)),
        ("False positives", percent(audit.false_positive_rate)),
        (
            "Caught after edits",
            "   ".join(f"{k}: {percent(audit.detection_after(k))}" for k in audit.budgets),
        ),
        ("Hardness, median", f"{median} (a missed {audit.unit} counts 0)"),
        (f"Mean over detected {audit.unit}s", mean),
    ]
    if len(audit.tries) > 1:
        lines.append(
            (
                "Mean with retries",
                "   ".join(
                    f"{tries} tries: {found.mean_over_detected:.2f}"
                    for tries, found in audit.tries.items()
                    if tries > 1
                ),
            )
        )
    for name, variant in audit.variants.items():
        caught = "   ".join(f"{k}: {percent(variant.detection_after(k))}" for k in audit.budgets[1:])
        lines.append((f"With {name} too", f"{caught}   ({'exact' if variant.exact.all() else 'best found'})"))
    return [
        *lines,
        ("Certainty", exactness(audit)),
        ("Attacker", audit.attacker),
        ("Threat model", audit.threat),
    ]


def trained_on(audit: Audit) -> str | None:
    if not audit.n_trained_on:
        return None
    total = len(audit.hardness) + audit.n_benign
    return (
        f"The model was trained on {audit.n_trained_on:,} of these {total:,} {audit.unit}s, "
        "so the figures flatter it; audit it on new ones."
    )


def advice(audit: Audit) -> list[str]:
    """What to do next, most pressing first."""
    steps, use = [trained_on(audit)], audit.feature_use()
    if not audit.n_benign:
        steps.append("Add benign examples: hardness means little without a false-positive rate beside it.")
    elif audit.false_positive_rate > 0.02:
        steps.append(
            f"False positives are {percent(audit.false_positive_rate)}, which flatters hardness. "
            "Set the threshold you would deploy (train --max-fpr) and audit again."
        )
    if audit.model not in ("hardened", "HardenedSVC", "capped"):
        steps.append("Train against the attacker: compare this model with HardenedSVC, the default of stockade train.")
    if use:
        steps.append(
            f"{percent(use[0][1])} of evasions edit {use[0][0]!r}. If attackers cannot really change it, say so in the "
            "threat model; if they can, add features that are costly to fake."
        )
    if not audit.exact.all():
        steps.append(
            "Some figures are upper bounds. Plan with the proven ones; "
            "for trees and banks, a longer time limit narrows the gap."
        )
    steps.append(
        "Guard against regressions in CI: "
        f"stockade audit MODEL DATA --min-hardness {min(audit.proven_median, audit.most_edits):g}"
    )
    return [step for step in steps if step]
