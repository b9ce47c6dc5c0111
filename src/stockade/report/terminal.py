"""Audits as plain text."""

from collections.abc import Sequence

from stockade.auditing.baseline import Baseline
from stockade.auditing.record import Audit
from stockade.core.text import printable
from stockade.report import wording
from stockade.report.wording import percent

N_FAMILIES = 3  # the weakest are shown


def aligned(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(indent + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def hardening_text(before: Audit, after: Audit) -> str:
    """Two audits of the same rows side by side: of a model alone, and with its hard tier."""
    audits = (before, after)
    rows = [
        ["", "Before", "After"],
        [f"Caught, of {len(after.rows):,} malicious rows", *(f"{audit.detection_rate:.1%}" for audit in audits)],
        [f"False positives, of {after.n_benign:,} benign", *(f"{audit.false_positive_rate:.2%}" for audit in audits)],
        ["Proven edits to evade (mean)", *(f"{audit.proven_mean:.1f}" for audit in audits)],
        ["Rows for which that is exact", *(f"{audit.exact.mean():.0%}" for audit in audits)],
    ]
    return (
        f"{aligned(rows)}\n\nThe attacker knows the model, and a missed row counts 0. Threat: {printable(after.threat)}"
    )


def audit_text(audit: Audit, baseline: Baseline | None = None) -> str:
    """The finding, then its figures, any comparison with a baseline, and the warnings."""
    lines = [(name, printable(text)) for name, text in wording.figures(audit)]
    if use := audit.feature_use()[:5]:
        lines.append(("Most edited", ", ".join(f"{printable(name)[:40]} ({percent(share)})" for name, share in use)))
    for name, found in ({"": audit} | audit.variants).items():
        if example := _example(found):
            lines.append((f"Example with {name}" if name else "Example", example))
    if families := audit.by_family():
        weakest = sorted(families, key=lambda name: families[name].median_hardness)[:N_FAMILIES]
        medians = [f"{printable(name)[:40]} (median {families[name].median_hardness:g})" for name in weakest]
        lines.append(("Weakest families", ", ".join(medians)))
    parts = ["\n".join([wording.answer(audit), *map(printable, wording.standing(audit))]), aligned(lines)]
    if baseline:
        parts.append(aligned(wording.baseline_figures(baseline)))
    return "\n\n".join([*parts, *wording.warnings(audit)])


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
