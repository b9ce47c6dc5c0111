"""Instance selection by its name on the command line."""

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
    method: str
    keep: int | float | None = None

    def selector(self, seed: int = 0, model: Any = None) -> Any:
        """The margin selector borrows the kernel settings of the `model` that will follow it."""
        require_choice("The selection method", self.method, SELECTORS)
        name, settings = SELECTORS[self.method]
        selector = getattr(import_module("stockade.instance_selection"), name)(**settings)
        accepted = selector.get_params()
        if self.keep is not None and "n_keep" not in accepted:
            raise StockadeError(f"{self.method} decides for itself how many rows to keep; leave out --keep.")
        wanted: dict[str, Any] = {"n_keep": self.keep, "random_state": seed}
        if self.method == "margin" and model is not None:
            wanted |= {"kernel": "linear"} | {
                key: value for key, value in model.get_params().items() if key in ("kernel", "C", "gamma")
            }
        return selector.set_params(
            **{key: value for key, value in wanted.items() if key in accepted and value is not None}
        )

    def rows(self, X: "Matrix", malicious: "Array", seed: int = 0, model: Any = None) -> "Array":
        return self.selector(seed, model).fit(X, malicious).sample_indices_
