"""Plots of audits and comparisons. No text from users' data goes into them."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stockade.auditing.record import Audit, Hardness
from stockade.core.arrays import Array

COLOURS = ("#0b6e99", "#c2570c", "#7c3aed", "#15803d", "#6b7280", "#be185d", "#a16207", "#0f766e")


def wilson_interval(share: Any, count: float) -> tuple[Any, Any]:
    """The 95% interval of a share of `count` rows."""
    prior = 1.959964**2 / count
    middle = (share + prior / 2) / (1 + prior)
    half = np.sqrt(prior * (share * (1 - share) + prior / 4)) / (1 + prior)
    return middle - half, middle + half


def _axes(ax: Any, xlabel: str, ylabel: str) -> Any:
    ax = ax or Figure(figsize=(5.2, 3.5), layout="constrained").add_subplot()
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax


def plot_detection(audit: Audit, ax: Any = None) -> Any:
    """Draw detection against the edits allowed: under the strongest attack, and in thin lines the others."""
    ax = _axes(ax, "Cost allowed" if audit.has_costs else "Edits allowed", f"Malicious {audit.unit}s still caught")
    strongest = audit.strongest
    reached = strongest.credited[np.isfinite(strongest.credited)]
    last = max(5, np.ceil(np.quantile(reached, 0.99)) + 1) if len(reached) else 5
    steps = np.r_[0, reached, strongest.lower_bound, audit.credited]
    budgets = np.append(np.unique(steps[steps < last]), last)

    def curve(found: Hardness) -> Array:
        return np.array([found.detection_after(budget) for budget in budgets])

    exact = strongest.exact.all()
    ax.step(budgets, curve(strongest), where="post", color=COLOURS[0], label="exact" if exact else "best attack found")
    low, high = wilson_interval(curve(strongest), audit.sample_size)
    ax.fill_between(budgets, low, high, step="post", color=COLOURS[0], alpha=0.18, linewidth=0, label="95% interval")
    if not exact:
        proven = [strongest.proven_after(budget) for budget in budgets]
        ax.step(budgets, proven, ":", where="post", color="black", label="proven")
    others: dict[str, Hardness] = {f"tries: {tries}": found for tries, found in audit.tries.items()}
    if audit.variants:
        others |= {"stated threat model": audit} | {f"with {name}": found for name, found in audit.variants.items()}
    for colour, (name, found) in zip(COLOURS[1:], others.items(), strict=False):
        ax.step(budgets, curve(found), where="post", color=colour, linewidth=1, label=name)
    ax.set(xlim=(0, last), ylim=(0, 1.02))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax


def plot_roc(audit: Audit, ax: Any = None) -> Any:
    """Draw detection against false positives before any edit, and mark the model's own threshold."""
    ax = _axes(ax, "False positives", f"Malicious {audit.unit}s caught, unedited")
    ax.plot(*audit.roc, color=COLOURS[0])
    ax.plot(
        audit.false_positive_rate,
        audit.detection_rate,
        "o",
        color=COLOURS[1],
        label="the model's threshold",
        clip_on=False,
    )
    ax.set_xscale("symlog", linthresh=0.001, linscale=0.5)
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    ax.set_xticks([0, 0.001, 0.01, 0.1, 1], ["0", "0.1%", "1%", "10%", "100%"])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="lower right")
    return ax


def plot_comparison(points: Mapping[str, tuple[Array, Array]], rate: float, ax: Any = None) -> Any:
    """Draw one point for each model. `points` has its hardness and its accuracy on each split."""
    ax = _axes(ax, "Edits needed, mean over detected", f"Accuracy at {rate:.1%} false positives")
    for colour, (model, (x, y)) in zip(COLOURS, points.items(), strict=False):
        ax.errorbar(x.mean(), y.mean(), y.std(), x.std(), "o", color=colour, capsize=3, label=model)
    ax.set_xlim(left=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, title="mean ± s.d.")
    return ax


def rendered(ax: Any, file_format: str = "svg") -> bytes:
    buffer = io.BytesIO()
    ax.figure.savefig(buffer, format=file_format, dpi=160)
    return buffer.getvalue()


def pyplot_axes() -> Any:
    """Axes that a notebook will show. Reports do without pyplot, which keeps every figure alive."""
    from matplotlib import pyplot

    return pyplot.subplots()[1]
