"""Results as plain text and as JSON."""

import math
from collections.abc import Sequence
from typing import Any

from stockade.auditing.record import Audit, Hardness
from stockade.core.text import printable
from stockade.report.wording import answer, figures, percent, trained_on


def aligned(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(indent + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def audit_text(audit: Audit) -> str:
    lines = figures(audit)
    if use := audit.feature_use()[:5]:
        lines.append(("Most edited", ", ".join(f"{printable(name)[:40]} ({percent(share)})" for name, share in use)))
    for name, found in ({"": audit} | audit.variants).items():
        if example := _example(found):
            lines.append((f"Example with {name}" if name else "Example", example))
    return "\n\n".join(part for part in (answer(audit), aligned(lines), trained_on(audit)) if part)


def _example(audit: Audit) -> str | None:
    """One of the easier evasions on one line, where its edits can be put so briefly."""
    if not audit.edits.size:
        return None
    index = audit.examples(4)[:2][-1]
    words = audit.wording.in_brief(audit.evasion(index))
    if not words:
        return None
    rest = f" and {len(words) - 12} more" if len(words) > 12 else ""
    return printable(f"{audit.place(index)}: {' '.join(words[:12])}{rest}")


def finite(number: float) -> float | None:
    """JSON has no infinity or NaN."""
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


def audit_record(audit: Audit) -> dict[str, Any]:
    """A hardness of null means that no evasion was found; with `exact`, that there is none."""
    return {
        "answer": answer(audit),
        "model": audit.model,
        "attacker": audit.attacker,
        "threat_model": audit.threat,
        "n_malicious": len(audit.hardness),
        "n_benign": audit.n_benign,
        "n_trained_on": audit.n_trained_on,
        "accuracy": audit.accuracy,
        "detection_rate": audit.detection_rate,
        "false_positive_rate": finite(audit.false_positive_rate),
        "detection_after_edits": {str(budget): audit.detection_after(budget) for budget in audit.budgets},
        **_hardness_record(audit),
        "tries": {str(tries): _hardness_record(found) for tries, found in audit.tries.items()},
        "variants": {name: audit_record(variant) for name, variant in audit.variants.items()},
        "rows": audit.rows.tolist(),
        "sources": audit.sources,
        "attack": audit.attack.tolist(),
        "evasions": [[edit._asdict() for edit in audit.evasion(index)] for index in range(len(audit.rows))],
        "feature_use": dict(audit.feature_use()),
        "roc": {"false_positive_rate": audit.roc[0].tolist(), "detection_rate": audit.roc[1].tolist()},
    }
