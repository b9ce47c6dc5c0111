"""The settings that the first paper's models share."""

from dataclasses import replace

from stockade.core.arrays import Array
from stockade.core.errors import require_choice
from stockade.core.files import PathLike
from stockade.core.kernels import Kernel
from stockade.models.base import Learner, require_count, require_number
from stockade.models.training_set import Task
from stockade.papers.arec.search.stepwise import SearchSettings, feature_order

PAPER_C = {"linear": 1.0, "rbf": 100.0}


class PaperSVM(Learner):
    """A learner made of linear or RBF SVMs, with the paper's penalty unless `C` is given."""

    kernel: str
    C: float | None
    gamma: float
    n_jobs: int | None
    suitable_width = 200  # the cost of these models grows quickly with the number of columns

    def check_parameters(self) -> None:
        require_choice("kernel", self.kernel, PAPER_C)
        require_number("C", self._penalty, 0)
        require_number("gamma", self.gamma, 0)

    @property
    def _kernel(self) -> Kernel:
        return Kernel(self.kernel, float(self.gamma))

    @property
    def _penalty(self) -> float:
        return PAPER_C[self.kernel] if self.C is None else self.C


class SearchingSVM(PaperSVM):
    """One that orders its features by Algorithm 1."""

    security_weight: float
    search: str
    shortlist_size: int
    direction: str
    n_folds: int
    checkpoint: PathLike | None

    def check_parameters(self) -> None:
        super().check_parameters()
        require_number("security_weight", self.security_weight, 0, closed=True)
        require_choice("search", self.search, ("shortlist", "exact"))
        require_choice("direction", self.direction, ("forward", "backward"))
        require_count("shortlist_size", self.shortlist_size)
        require_count("n_folds", self.n_folds, 2)

    def _order(self, task: Task, smallest: int, largest: int) -> Array:
        """A feature order whose prefixes are settled for every size from `smallest` to `largest`."""
        backward = self.direction == "backward"
        shortlist = self.shortlist_size if self.search == "shortlist" else None
        settings = SearchSettings(self._kernel, self._penalty, self.security_weight, shortlist, backward, self.n_folds)
        if self.checkpoint is not None and self.random_state is None:  # a resumed search needs the same folds
            task = replace(task, seed=0)
        n_steps = task.limits.n_features - smallest if backward else largest
        return feature_order(task, settings, n_steps, self.n_jobs, self.checkpoint)
