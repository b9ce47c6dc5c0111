"""Which model to train, and how."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.errors import StockadeError, require_choice
from stockade.core.limits import Limits
from stockade.core.threat import ThreatModel
from stockade.modelfile.estimators import ESTIMATORS, estimator_class
from stockade.scorers.banks import Bank
from stockade.workflows.examples import MIN_PER_CLASS
from stockade.workflows.selection import Selection

KINDS = {kind: name for name, (_, kind) in ESTIMATORS.items() if kind}


@dataclass(frozen=True)
class Plan:
    """Without a seed the splits are still repeatable, but a vote's key is secret."""

    kind: str | None = None  # capped for mail, and hardened for the rest
    threat: ThreatModel | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # the estimator's own parameters
    seed: int | None = None
    n_jobs: int = -1
    select: Selection | None = None
    tune: bool = False
    words: int | None = None  # the size of a mail model's vocabulary

    def estimator(self) -> Any:
        """The unfitted estimator, with its settings checked. The capped model has none."""
        require_choice("The model", self.kind, ["capped", *KINDS])
        model = None if self.kind == "capped" else estimator_class(KINDS[self.kind or ""])()
        accepted = {"max_fpr"} if model is None else model.get_params().keys()
        for name in self.settings.keys() - accepted:
            raise StockadeError(f"--{name.replace('_', '-')} does not apply to --model {self.kind}; leave it out.")
        if self.tune and ("kernel" not in accepted or self.settings.keys() & {"C", "gamma"}):
            raise StockadeError("--tune chooses C and gamma for --model svm, arec, afs or rse; give neither with it.")
        if not 0 < self.settings.get("max_fpr", 0.5) < 1:
            raise StockadeError("--max-fpr must be above 0 and below 1.")
        if self.select:
            self.select.selector()
        if model is not None:
            if self.kind == "svm":  # the paper's baseline, rather than scikit-learn's default
                model.set_params(kernel="rbf" if self.tune else "linear")
            model.set_params(random_state=self.seed or 0, n_jobs=self.n_jobs, **self.settings).check_parameters()
        return model

    def selected(self, X: Matrix, malicious: Array, model: Any, notes: list[str]) -> Array:
        """The training rows to use."""
        if not self.select:
            return np.arange(len(malicious))
        kept = self.select.rows(X, malicious, self.seed or 0, model)
        notes.append(f"--select {self.select.method} kept {len(kept):,} of {len(malicious):,} training rows.")
        if min(malicious[kept].sum(), (~malicious[kept]).sum()) < MIN_PER_CLASS and (
            self.tune or self.kind not in ("svm", "rse")
        ):
            kept = np.union1d(kept, [np.flatnonzero(side)[:MIN_PER_CLASS] for side in (malicious, ~malicious)])
            notes.append("It left one class too small to cross-validate, so a few rows were put back.")
        return kept

    def fit(self, model: Any, X: Matrix, malicious: Array, limits: Limits, notes: list[str]) -> Bank:
        """Select rows, tune and fit, as far as the plan asks."""
        if self.select:
            kept = self.selected(X, malicious, model, notes)
            X, malicious = X[kept], malicious[kept]
        if self.tune:
            from stockade.models.tuning import tuned_settings

            settings = tuned_settings(X, malicious, model.kernel, self.seed or 0, self.n_jobs)
            notes.append(f"--tune chose {', '.join(f'{name} = {value:g}' for name, value in settings.items())}.")
            model.set_params(**settings)
        if "threat" in model.get_params():
            model.set_params(threat=limits)
        scorer = model.fit(X, malicious).scorer_
        if scorer.vote and self.seed is None:
            return replace(scorer, vote=replace(scorer.vote, key=secrets.token_bytes(32)))
        return scorer
