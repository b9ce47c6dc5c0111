"""An audit in plain words, for the terminal and the HTML report alike."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from stockade.core.errors import quote_some

if TYPE_CHECKING:  # a scan needs only the first few functions
    from stockade.auditing.baseline import Baseline
    from stockade.auditing.mimicry import Mimicry
    from stockade.auditing.record import Audit, Hardness

N_GROUPS = 5  # that a line names
CHANCE_OVERLAP = 0.01  # any new table repeats a few training rows


def percent(share: float) -> str:
    if math.isnan(share):
        return "not measured"
    return f"{share:.2%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.1%}"


def edits(count: float, is_cost: bool = False) -> str:
    """A number of edits in words. Where edits have costs, a total is not a count."""
    if is_cost:
        return f"edits costing {count:g}"
    return f"{count:g} edit" + ("" if count == 1 else "s")


def hardness(cost: float) -> str:
    return "no evasion" if math.isinf(cost) else f"{cost:g}"


def _listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]


def _leading_budgets(audit: "Audit") -> list[float]:
    """Up to three small budgets, each of which pays for an edit. They stop once nothing is caught."""
    scale = audit.least_cost if 1 < audit.least_cost < math.inf else 1
    budgets = [budget * scale for budget in audit.budgets[1:4]]
    n_useful = 1 + sum(audit.strongest.detection_after(budget) > 0 for budget in budgets)
    return budgets[:n_useful]


def answer(audit: "Audit") -> str:
    """The finding in one sentence: detection after a few edits, under the strongest attack that was tried."""
    strongest = audit.strongest
    first, *others = _leading_budgets(audit)
    caught = [f"{percent(strongest.detection_after(budget))} after {budget:g}" for budget in others]
    caught.insert(0, f"{percent(strongest.detection_after(first))} of malicious {audit.unit}s")
    caught[0] += f" after {edits(first, audit.has_costs)}"
    attack = f"With {audit.strongest_name}, the" if audit.strongest_name else "The"
    clean = f"Unedited, it catches {percent(audit.detection_rate)}"
    if audit.n_benign:
        clean += f" at {percent(audit.false_positive_rate)} false positives"
    return f"{attack} model catches {_listed(caught)}. {clean}."


def standing(audit: "Audit") -> list[str]:
    """How far the answer can be trusted. These sentences stand directly beside it."""
    strongest = audit.strongest
    budgets = _leading_budgets(audit)
    proven = [strongest.proven_after(budget) for budget in budgets]
    if proven != [strongest.detection_after(budget) for budget in budgets]:
        floor = f"what is proven is {_listed(list(map(percent, proven)))}" if any(proven) else "nothing is proven"
        sentences = [f"A better attack may exist: {floor}."]
    elif (strongest.unresolved & (strongest.lower_bound <= budgets[-1])).any():
        sentences = [f"That much is proven. The truth may be higher: on some {audit.unit}s no evasion was found."]
    else:
        sentences = ["These figures are exact." if strongest.exact.all() else "These shares are proven."]
    if count := audit.n_guessed_ranges:
        columns = "1 column comes" if count == 1 else f"{count:,} columns come"
        sentences.append(
            f"The range{'s' if count > 1 else ''} of {columns} from these rows alone, and an attacker who goes beyond "
            "may need fewer edits; state the real ranges in the threat model."
        )
    if audit.actions and not audit.actions.names and audit.actions.alone.sum() > 1:
        sentences.append(
            "Each column counts as an edit here, but one real change may move several correlated columns together; "
            "put those in a group in the threat model."
        )
    if audit.weights is not None:
        sentences.append(f"In shares, means and medians, each {audit.unit} counts by its weight.")
    return [*sentences, *audit.caveats]


def warnings(audit: "Audit") -> list[str]:
    """What makes the figures unfit to rely on."""
    found = []
    if audit.n_refuted:
        found.append(
            f"Real edits beat the proven bound of {audit.n_refuted:,} {audit.unit}s, so every proof in this audit was "
            "dropped. This is a fault in Stockade; please report it."
        )
    if audit.n_trained_on:
        total = len(audit.hardness) + audit.n_benign
        overlap = f"The model was trained on {audit.n_trained_on:,} of these {total:,} {audit.unit}s"
        if audit.n_trained_on < CHANCE_OVERLAP * total:
            found.append(f"{overlap}, or on copies of them.")
        else:
            found.append(f"{overlap}, so the figures flatter it; audit it on new ones.")
    return found


def exactness(audit: "Audit") -> str:
    """For how many of the samples the hardness is proven."""
    count = int(audit.exact.sum())
    total = len(audit.exact)
    within = " within the ranges seen" if audit.n_guessed_ranges else ""
    if count == total:
        return f"exact for every {audit.unit}{within}"
    text = f"exact for {count:,} of {total:,} {audit.unit}s{within}; "
    text += "the rest are the best attacks found, so the truth may be lower"
    if unresolved := int(audit.unresolved.sum()):
        text += f"; {unresolved:,} with no evasion found count at their proven bound"
    return text


def _caught(found: "Hardness", budgets: Sequence[float]) -> str:
    return "   ".join(f"{budget}: {percent(found.detection_after(budget))}" for budget in budgets)


def _mimicry(found: "Mimicry") -> list[tuple[str, str]]:
    """What is still caught when the attacker knows nothing, and copies from a benign row."""
    shares = [f"{share:.0%}: {percent(caught)}" for share, caught in found.by_share.items()]
    lines = [("Caught after copying", f"{'   '.join(shares)}   (of a benign row, at random)")]
    if weakest := sorted(found.by_group, key=found.by_group.__getitem__)[:N_GROUPS]:
        by_group = [f"{name[:40]}: {percent(found.by_group[name])}" for name in weakest]
        lines.append(("After copying one group", "   ".join(by_group)))
    for names, caught in found.by_correlated.items():
        lines.append(("Correlated columns", f"{quote_some(names, 4)}; {percent(caught)} caught after copying them"))
    return lines


def figures(audit: "Audit") -> list[tuple[str, str]]:
    """A name and a line of text for each figure."""
    unit = audit.unit
    label = f" ({audit.malicious_class})" if audit.malicious_class else ""
    measure = "a total of costs; " if audit.has_costs else ""
    mean = f"{audit.mean_over_detected:.2f}"
    if immovable := int(np.isinf(audit.lower_bound).sum()):
        mean += f" ({immovable:,} cannot evade at all and count as {audit.most_edits:g})"
    lines = [
        (f"{unit.capitalize()}s", f"{len(audit.hardness):,} malicious{label}, {audit.n_benign:,} benign"),
        ("Accuracy", percent(audit.accuracy)),
        ("False positives", percent(audit.false_positive_rate)),
        ("Caught after a cost of" if audit.has_costs else "Caught after edits", _caught(audit, audit.budgets)),
    ]
    for name, variant in audit.variants.items():
        certainty = "exact" if variant.exact.all() else "best found"
        if n_unresolved := int(variant.unresolved.sum()):
            certainty += f"; {n_unresolved:,} with no evasion found count at their proven bound"
        lines.append(
            (
                f"With {name}" if name.endswith(" alone") else f"With {name} too",
                f"{_caught(variant, audit.budgets)}   ({certainty})",
            )
        )
    median = f"{hardness(audit.median_hardness)} ({measure}a missed {unit} counts 0)"
    if audit.strongest_name:
        median += f"; {hardness(audit.strongest.median_hardness)} with {audit.strongest_name}"
    lines += [("Hardness, median", median), (f"Mean over detected {unit}s", mean)]
    retries = [f"{tries} tries: {found.mean_over_detected:.2f}" for tries, found in audit.tries.items() if tries > 1]
    if retries:
        lines.append(("Mean with retries", "   ".join(retries)))
    if use := audit.group_use()[:N_GROUPS]:
        lines.append(("Groups most used", ", ".join(f"{name[:40]} ({percent(share)})" for name, share in use)))
    lines += _mimicry(audit.mimicry) if audit.mimicry else []
    return [*lines, ("Certainty", exactness(audit)), ("Attacker", audit.attacker), ("Threat model", audit.threat)]


def baseline_figures(baseline: "Baseline") -> list[tuple[str, str]]:
    """Both versions side by side, at the same false-positive rate."""
    lines = [
        (
            f"{name} at {percent(audit.false_positive_rate)} false positives",
            _caught(audit.strongest, baseline.new.budgets),
        )
        for name, audit in (("Baseline", baseline.old), ("This model", baseline.new))
    ]
    difference = baseline.difference
    counts = f"{(difference > 0).sum():,} harder, {(difference < 0).sum():,} easier, {(difference == 0).sum():,} level"
    verdict = "a regression" if baseline.regression else "no regression beyond chance"
    return [*lines, (f"{baseline.new.unit.capitalize()} by {baseline.new.unit}", f"{counts}: {verdict}")]


def regression(baseline: "Baseline") -> str:
    """The sentence with which a regression fails the gate."""
    change = baseline.regression
    assert change
    new = baseline.new
    when = f"after {edits(change.edits, new.has_costs)}" if change.edits else "without any edit"
    return (
        f"{when}, the model catches {percent(new.strongest.detection_after(change.edits))} where the baseline catches "
        f"{percent(baseline.old.strongest.detection_after(change.edits))} at the same false-positive rate "
        f"({change.lost:,} {new.unit}s lost, {change.gained:,} gained)."
    )
