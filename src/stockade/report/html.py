"""An audit as one offline HTML file."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stockade.auditing.record import Audit
from stockade.core.text import printable
from stockade.report import wording
from stockade.report.plots import plot_detection, plot_roc, rendered, wilson_interval

N_FEATURES, N_EXAMPLES, N_EDITS, N_RULES = 15, 4, 30, 500


def audit_html(audit: Audit, template: str = "page.html") -> str:
    environment = Environment(loader=PackageLoader("stockade.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"percent": wording.percent, "edits": wording.edits, "cell": _cell}
    shares = {budget: audit.detection_after(budget) for budget in audit.budgets}
    return environment.get_template(template).render(
        audit=audit,
        answer=wording.answer(audit),
        warning=wording.trained_on(audit),
        figures=wording.figures(audit),
        budgets=[(budget, share, *wilson_interval(share, len(audit.rows))) for budget, share in shares.items()],
        detection_plot=_image(plot_detection(audit)),
        roc_plot=_image(plot_roc(audit)) if audit.n_benign else None,
        features=audit.feature_use()[:N_FEATURES],
        examples=[
            (found, index)
            for found in (audit, *audit.variants.values())
            for index in found.examples(N_EXAMPLES // (1 + len(audit.variants)))
        ],
        n_edits=N_EDITS,
        rules=_rules(audit),
        advice=wording.advice(audit),
    )


def _cell(value: Any) -> str:
    text = "(missing)" if value is None else f"{value:.6g}" if isinstance(value, float) else printable(value)
    return text if len(text) <= 200 else text[:200] + "…"


def _image(ax: Any) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(rendered(ax)).decode()


def _rules(audit: Audit) -> list[tuple[str, str, str, str]]:
    columns, limits = audit.columns, audit.limits
    if not audit.wording.lists_rules:
        return []
    rules, freedom = [], limits.freedom
    for feature, name in enumerate(columns.names[:N_RULES]):
        span = f"{limits.lower[feature]:g} to {limits.upper[feature]:g}" + ", whole" * int(limits.integer[feature])
        levels = columns.levels[feature]
        rules.append(
            (
                name,
                freedom[feature],
                f"{len(levels)} categories" if levels else span,
                f"{limits.cost[feature]:g}",
            )
        )
    return rules
