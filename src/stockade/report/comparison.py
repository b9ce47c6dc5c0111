"""A comparison of models on the same splits, as data, text, JSON and a plot."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stockade.auditing.record import Audit
from stockade.core.arrays import Array
from stockade.core.files import PathLike, replace_atomically
from stockade.report.json_records import finite
from stockade.report.terminal import aligned

FIGURES = ("accuracy", "false_positive_rate", "detection_rate", "median_hardness", "mean_over_detected", "proven_mean")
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


@dataclass(frozen=True)
class SplitTrial:
    """One model on one split."""

    audit: Audit
    seconds: float  # of training


@dataclass(frozen=True, repr=False)
class ComparisonResult:
    """The trials of each model, in the order of the splits. It prints as a table."""

    false_positive_rate: float
    runs: dict[str, list[SplitTrial]]

    def figure(self, model: str, name: str) -> Array:
        """One of `FIGURES`, or "seconds", on each split."""
        return np.array([run.seconds if name == "seconds" else getattr(run.audit, name) for run in self.runs[model]])

    def exact_share(self, model: str) -> float:
        return float(np.mean([run.audit.exact.mean() for run in self.runs[model]]))

    def __repr__(self) -> str:
        rows = [_HEADINGS, *map(self._table_row, self.runs)]
        runs = next(iter(self.runs.values()))
        return (
            f"Mean ± s.d. over {len(runs)} splits, each threshold moved to {self.false_positive_rate:.1%} false "
            f"positives on the held-out rows.\n\n{aligned(rows)}\n\n"
            f"The attacker knows the model; {runs[0].audit.threat}.\n"
            "Where a figure is not exact it is the best attack found, so the truth may be lower."
        )

    def _table_row(self, model: str) -> tuple[str, ...]:
        def spread(name: str, factor: float = 1, digits: int = 1) -> str:
            values = self.figure(model, name) * factor
            if values.max() == float("inf"):
                return "no evasion"
            return f"{values.mean():.{digits}f} ± {values.std():.{digits}f}"

        rates = [spread(name, 100) for name in FIGURES[:3]]
        means = [spread(name, digits=2) for name in ("mean_over_detected", "proven_mean")]
        exact = f"{self.exact_share(model):.0%}"
        return model, *rates, spread("median_hardness"), *means, exact, spread("seconds", digits=2)

    def to_dict(self) -> dict[str, Any]:
        """The record that `stockade compare --json` prints. Each figure is a list with one entry for each split."""
        models = {
            model: {name: list(map(finite, self.figure(model, name))) for name in (*FIGURES, "seconds")}
            | {"exact_share": self.exact_share(model)}
            for model in self.runs
        }
        threat = next(iter(self.runs.values()))[0].audit.threat
        return {"false_positive_rate": self.false_positive_rate, "threat_model": threat, "models": models}

    def plot(self, ax: Any = None) -> Any:
        """Draw accuracy against hardness on Matplotlib axes, new ones by default, and return them."""
        from stockade.report.plots import plot_comparison, pyplot_axes

        return plot_comparison(self._points(), self.false_positive_rate, ax or pyplot_axes())

    def write_plot(self, path: PathLike) -> None:
        """Draw the same in a .png, .svg or .pdf file."""
        from stockade.report.plots import plot_comparison, rendered

        ax = plot_comparison(self._points(), self.false_positive_rate)
        with replace_atomically(path) as file:
            file.write(rendered(ax, Path(path).suffix.lower().removeprefix(".")))

    def _points(self) -> dict[str, tuple[Array, Array]]:
        return {name: (self.figure(name, "mean_over_detected"), self.figure(name, "accuracy")) for name in self.runs}
