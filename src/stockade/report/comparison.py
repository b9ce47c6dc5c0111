"""A comparison of models as text and as JSON."""

from typing import Any

from stockade.report.terminal import aligned, finite
from stockade.workflows.compare import FIGURES, Comparison


def comparison_text(comparison: Comparison) -> str:
    def spread(kind: str, name: str, factor: float = 1, digits: int = 1) -> str:
        values = comparison.figure(kind, name) * factor
        return (
            "no evasion" if values.max() == float("inf") else f"{values.mean():.{digits}f} ± {values.std():.{digits}f}"
        )

    rows = [
        [
            "Model",
            "Accuracy %",
            "False pos. %",
            "Detection %",
            "Median edits",
            "Mean over detected",
            "Exact",
            "Train s",
        ]
    ]
    for kind in comparison.runs:
        rates = [spread(kind, name, 100) for name in FIGURES[:3]]
        hardness = spread(kind, "median_hardness"), spread(kind, "mean_over_detected", digits=2)
        rows.append(
            [
                kind,
                *rates,
                *hardness,
                f"{comparison.exact_share(kind):.0%}",
                spread(kind, "seconds", digits=2),
            ]
        )
    runs = next(iter(comparison.runs.values()))
    return (
        f"Mean ± s.d. over {len(runs)} splits, each threshold moved to {comparison.false_positive_rate:.1%} false "
        f"positives on the held-out rows.\n\n{aligned(rows)}\n\nThe attacker knows the model; {runs[0].audit.threat}.\n"
        "Where a figure is not exact it is the best attack found, so the truth may be lower."
    )


def comparison_record(comparison: Comparison) -> dict[str, Any]:
    """Each figure is a list with one entry for each split."""
    models = {
        kind: {name: list(map(finite, comparison.figure(kind, name))) for name in (*FIGURES, "seconds")}
        | {"exact_share": comparison.exact_share(kind)}
        for kind in comparison.runs
    }
    threat = next(iter(comparison.runs.values()))[0].audit.threat
    return {"false_positive_rate": comparison.false_positive_rate, "threat_model": threat, "models": models}


class ComparisonResult(Comparison):
    """A comparison that can show itself."""

    def __repr__(self) -> str:
        return comparison_text(self)

    def to_dict(self) -> dict[str, Any]:
        """The record that `stockade compare --json` prints."""
        return comparison_record(self)

    def plot(self, ax: Any = None) -> Any:
        """Draw accuracy against hardness on Matplotlib axes, new ones by default, and return them."""
        from stockade.report.plots import plot_comparison, pyplot_axes

        return plot_comparison(self, ax or pyplot_axes())
