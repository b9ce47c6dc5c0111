"""From labelled rows to a `Detector`."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.errors import StockadeError, require_choice
from stockade.core.hashing import hash_rows
from stockade.core.threat import ThreatModel
from stockade.evaluation.auditing import run_audit
from stockade.evaluation.campaign import Attacker
from stockade.evaluation.record import Audit
from stockade.evaluation.target import detector_target
from stockade.features.suspects import giveaways
from stockade.features.table_fitting import fit_recipe
from stockade.modelfile.estimators import ESTIMATORS, estimator_class
from stockade.models.detector import Detector
from stockade.workflows.dataset import MIN_ROWS_PER_CLASS, Dataset
from stockade.workflows.selection import Selection

KINDS = {kind: name for name, (_, kind) in ESTIMATORS.items() if kind}
QUICK = Attacker(time_limit=0.0)  # for summaries: every attack but the slow proofs


@dataclass(frozen=True)
class Plan:
    """Which model to train. Without a seed the splits are still repeatable, but a vote's key is secret."""

    kind: str = "hardened"
    threat: ThreatModel | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # the estimator's own parameters
    seed: int | None = None
    n_jobs: int = -1
    select: Selection | None = None
    tune: bool = False

    def estimator(self) -> Any:
        require_choice("The model", self.kind, KINDS)
        model = estimator_class(KINDS[self.kind])()
        for name in self.settings.keys() - model.get_params().keys():
            raise StockadeError(f"--{name.replace('_', '-')} does not apply to --model {self.kind}; leave it out.")
        if self.kind == "svm":  # the paper's baseline, rather than scikit-learn's default
            model.set_params(kernel="rbf" if self.tune else "linear")
        model.set_params(random_state=self.seed or 0, n_jobs=self.n_jobs, **self.settings)
        if self.tune and ("kernel" not in model.get_params() or self.settings.keys() & {"C", "gamma"}):
            raise StockadeError("--tune chooses C and gamma for --model svm, arec, afs or rse; give neither with it.")
        model.check_parameters()
        return model


def fit_model(model: Any, X: Matrix, malicious: Array, plan: Plan, notes: list[str]) -> Any:
    """Select rows, tune and fit, as far as the plan asks."""
    if plan.select:
        kept = plan.select.rows(X, malicious, plan.seed or 0, model)
        notes.append(f"--select {plan.select.method} kept {len(kept):,} of {len(malicious):,} training rows.")
        if min(malicious[kept].sum(), (~malicious[kept]).sum()) < 2 and (plan.tune or plan.kind not in ("svm", "rse")):
            kept = np.union1d(kept, [np.flatnonzero(side)[:MIN_ROWS_PER_CLASS] for side in (malicious, ~malicious)])
            notes.append("It left one class too small to cross-validate, so a few rows were put back.")
        X, malicious = X[kept], malicious[kept]
    if plan.tune:
        from stockade.models.tuning import tuned_settings

        settings = tuned_settings(X, malicious, model.kernel, plan.seed or 0, plan.n_jobs)
        notes.append(f"--tune chose {', '.join(f'{name} = {value:g}' for name, value in settings.items())}.")
        model.set_params(**settings)
    return model.fit(X, malicious)


def fit_detector(data: Dataset, plan: Plan) -> Detector:
    model = plan.estimator()
    data.require_rows(MIN_ROWS_PER_CLASS, "five folds of training rows")
    recipe = fit_recipe(data.table, data.malicious, data.unused)
    threat = plan.threat or ThreatModel()
    values, limits = recipe.values(data.table, data.notes), threat.resolve(recipe.columns)
    for feature in giveaways(values, recipe.columns.categorical, data.malicious):
        data.notes.append(
            f"Column {recipe.columns.names[feature]!r} gives the label away on its own; "
            "if new rows will not have that information, drop it with --ignore."
        )
    if "threat" in model.get_params():
        model.set_params(threat=recipe.encode_limits(limits))
    scorer = fit_model(model, recipe.encode_compactly(values), data.malicious, plan, data.notes).scorer_
    if scorer.vote and plan.seed is None:
        scorer = replace(scorer, vote=replace(scorer.vote, key=secrets.token_bytes(32)))
    return Detector(plan.kind, scorer, recipe, threat, data.labels, np.unique(hash_rows(values)))


def audit_detector(
    detector: Detector,
    data: Dataset,
    threat: ThreatModel | None = None,
    attacker: Attacker = QUICK,
    tries: tuple[int, ...] = (1,),
) -> Audit:
    values = detector.recipe.values(data.table, data.notes)
    audit = run_audit(detector_target(detector, values, data.malicious, threat), attacker, tries)
    return replace(audit, sources=tuple(map(data.table.place, audit.rows)))
