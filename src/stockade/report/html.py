"""An audit as one offline HTML file."""

import base64
from collections.abc import Sequence
from datetime import datetime
from itertools import compress
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes

from stockade.auditing.baseline import Baseline
from stockade.auditing.record import Audit
from stockade.core.text import printable
from stockade.core.threats.limits import Limits
from stockade.report import wording
from stockade.report.advice import advice
from stockade.report.plots import plot_detection, plot_roc, rendered, wilson_interval

# The most that a report lists.
N_FEATURES = 10
N_EXAMPLES = 4
N_EDITS = 30
N_RULES = 500
N_FAMILIES = 40
N_WEAKENED = 10
CELL_CHARACTERS = 200


class FeatureRule(NamedTuple):
    """What the attacker may do to one feature."""

    feature: str
    freedom: str
    span: str
    cost: str


def audit_html(
    audit: Audit, gate_failures: Sequence[str], baseline: Baseline | None, date: datetime, template: str
) -> str:
    """Fill in a template: that of a whole page, or that of a notebook's cell."""
    environment = Environment(loader=PackageLoader("stockade.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters.update(percent=wording.percent, edits=wording.edits, hardness=wording.hardness, cell=_cell)
    shares = {budget: audit.strongest.detection_after(budget) for budget in audit.budgets}
    audits = (audit, *audit.variants.values())
    per_audit = max(1, N_EXAMPLES // len(audits))
    return environment.get_template(template).render(
        audit=audit,
        date=date,
        old_model=baseline and baseline.old.identity,
        answer=wording.answer(audit),
        standing=wording.standing(audit),
        warnings=[*wording.warnings(audit), *(f"Gate failed: {failure}" for failure in gate_failures)],
        figures=wording.figures(audit),
        threshold=_threshold(audit),
        budgets=[(budget, share, *wilson_interval(share, audit.sample_size)) for budget, share in shares.items()],
        detection_plot=_image(plot_detection(audit)),
        roc_plot=_image(plot_roc(audit)) if audit.n_benign else None,
        families=audit.by_family(),
        n_families=N_FAMILIES,
        baseline=wording.baseline_figures(baseline) if baseline else [],
        weakened=_weakened(baseline) if baseline else [],
        features=audit.feature_use()[:N_FEATURES],
        examples=[(found, index) for found in audits for index in found.examples(per_audit)],
        n_edits=N_EDITS,
        rules=_rules(audit),
        advice=advice(audit),
    )


def _cell(value: object) -> str:
    if value is None:
        return "(blank)"
    text = f"{value:.6g}" if isinstance(value, float) else printable(value)
    return text if len(text) <= CELL_CHARACTERS else text[:CELL_CHARACTERS] + "…"


def _image(ax: Axes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(rendered(ax)).decode()


def _threshold(audit: Audit) -> str:
    if audit.threshold is None:
        return "the model's own"
    as_trained = audit.origin == "detector" and audit.threshold == 0
    return "0, as trained" if as_trained else f"{audit.threshold:g}"


def _weakened(baseline: Baseline) -> list[tuple[str, float, float]]:
    """The rows that lost the most hardness, each with its old and its new figure."""
    difference = baseline.difference
    old = baseline.old.strongest.credited
    new = baseline.new.strongest.credited
    worst = np.argsort(difference, kind="stable")[:N_WEAKENED]
    return [(baseline.new.place(index), old[index], new[index]) for index in worst if difference[index] < 0]


def _rules(audit: Audit) -> list[FeatureRule]:
    """What the attacker may do to each of the first features."""
    if not audit.wording.lists_rules:
        return []
    columns = audit.columns
    limits = audit.limits
    freedom = limits.freedom
    rules = []
    for feature, name in enumerate(columns.names[:N_RULES]):
        cost = f"{limits.cost[feature]:g}"
        if audit.actions and (groups := list(compress(audit.actions.names, audit.actions.members[:, feature]))):
            cost += f", with {' or '.join(groups)}"
        rules.append(FeatureRule(name, freedom[feature], _span(limits, feature, columns.levels[feature]), cost))
    return rules


def _span(limits: Limits, feature: int, levels: Sequence[object]) -> str:
    """The values that an edit can give a feature, in words."""
    parts = [f"{len(levels)} categories" if levels else f"{limits.lower[feature]:g} to {limits.upper[feature]:g}"]
    if limits.integer[feature] and not levels:
        parts.append("whole")
    if np.isfinite(limits.max_change[feature]):
        parts.append(f"by at most {limits.max_change[feature]:g}")
    if np.isfinite(limits.max_ratio[feature]):
        parts.append(f"by at most {100 * limits.max_ratio[feature]:g}%")
    if limits.blank[feature]:
        parts.append("or blank")
    return ", ".join(parts)
