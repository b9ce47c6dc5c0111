"""Instance selection by its name on the command line."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from stockade.core.errors import StockadeError, require_choice

if TYPE_CHECKING:
    from stockade.core.arrays import Array, Matrix

SELECTORS: dict[str, tuple[str, dict[str, Any]]] = {
    "margin": ("MarginSelector", {}),
    "random": ("RandomSelector", {}),
    "eisa": ("EISA", {}),
    "firefly": ("FireflySelector", {}),
    "firefly-accuracy": ("FireflySelector", {"fitness": "accuracy"}),
    "firefly-cluster": ("FireflyClusterSelector", {}),
    "neighbor": ("NeighborBoundarySelector", {}),
    "cluster": ("ClusterBoundarySelector", {}),
    "drop3": ("DROP3", {}),
    "drop5": ("DROP5", {}),
    "gcnn": ("GCNN", {}),
    "psc": ("PSC", {}),
    "pocnn": ("POCNN", {}),
}


@dataclass(frozen=True)
class Selection:
    """A selection method, and the number or the share of rows that it should keep."""

    method: str
    keep: int | float | None = None

    def selector(self, seed: int = 0, model_settings: Mapping[str, Any] | None = None) -> Any:
        """Make the selector. That by margins borrows the kernel settings of any model that will follow it."""
        require_choice("The selection method", self.method, SELECTORS)
        class_name, own_settings = SELECTORS[self.method]
        selector = getattr(import_module("stockade.instance_selection"), class_name)(**own_settings)
        accepted = selector.get_params()
        if self.keep is not None and "n_keep" not in accepted:
            raise StockadeError(f"{self.method} decides for itself how many rows to keep; leave out --keep.")
        wanted: dict[str, Any] = {"n_keep": self.keep, "random_state": seed}
        if self.method == "margin" and model_settings:
            wanted["kernel"] = "linear"
            wanted |= {name: model_settings[name] for name in ("kernel", "C", "gamma") if name in model_settings}
        usable = {name: value for name, value in wanted.items() if name in accepted and value is not None}
        return selector.set_params(**usable)

    def rows(
        self, X: "Matrix", malicious: "Array", seed: int = 0, model_settings: Mapping[str, Any] | None = None
    ) -> "Array":
        return self.selector(seed, model_settings).fit(X, malicious).sample_indices_
