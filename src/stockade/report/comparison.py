"""A comparison of models as text and as JSON."""

from pathlib import Path
from typing import Any

from stockade.auditing.comparison import FIGURES, Comparison
from stockade.core.files import PathLike, replace_atomically
from stockade.report.terminal import aligned, finite

_HEADINGS = (
    "Model",
    "Accuracy %",
    "False pos. %",
    "Detection %",
    "Median edits",
    "Mean over detected",
    "Proven, over all",
    "Exact",
    "Train s",
)


def comparison_text(comparison: Comparison) -> str:
    def spread(model: str, name: str, factor: float = 1, digits: int = 1) -> str:
        values = comparison.figure(model, name) * factor
        if values.max() == float("inf"):
            return "no evasion"
        return f"{values.mean():.{digits}f} ± {values.std():.{digits}f}"

    rows = [list(_HEADINGS)]
    for model in comparison.runs:
        rates = [spread(model, name, 100) for name in FIGURES[:3]]
        means = [spread(model, name, digits=2) for name in ("mean_over_detected", "proven_mean")]
        exact = f"{comparison.exact_share(model):.0%}"
        rows.append(
            [model, *rates, spread(model, "median_hardness"), *means, exact, spread(model, "seconds", digits=2)]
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
        model: {name: list(map(finite, comparison.figure(model, name))) for name in (*FIGURES, "seconds")}
        | {"exact_share": comparison.exact_share(model)}
        for model in comparison.runs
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

    def write_plot(self, path: PathLike) -> None:
        """Draw the same in a .png, .svg or .pdf file."""
        from stockade.report.plots import plot_comparison, rendered

        with replace_atomically(path) as file:
            file.write(rendered(plot_comparison(self), Path(path).suffix.lower().removeprefix(".")))
