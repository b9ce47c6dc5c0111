"""From labelled examples to a detector, and from a detector to its audit."""

from dataclasses import replace
from typing import Any

import numpy as np

from stockade.auditing.campaign import Attacker
from stockade.auditing.record import Audit
from stockade.auditing.run import run_audit
from stockade.auditing.target import detector_target
from stockade.core.errors import StockadeError
from stockade.core.hashing import hash_rows
from stockade.core.ranking import most_informative
from stockade.core.threat import ThreatModel
from stockade.kinds.detector import Detector
from stockade.kinds.extractors import EXTRACTORS, recipe_behind
from stockade.kinds.table.fitting import fit_recipe
from stockade.kinds.table.suspects import giveaways
from stockade.workflows.dataset import Dataset
from stockade.workflows.documents import MailSet
from stockade.workflows.examples import MIN_PER_CLASS, Examples
from stockade.workflows.mail import audit_mail, fit_mail_detector
from stockade.workflows.plan import Plan

QUICK = Attacker(time_limit=0.0)  # for summaries: every attack but the slow proofs


def fit_detector(data: Examples, plan: Plan) -> Any:
    data.require(MIN_PER_CLASS, "five folds")
    if isinstance(data, MailSet):
        return fit_mail_detector(data, replace(plan, kind=plan.kind or "capped"))
    assert isinstance(data, Dataset)
    if plan.kind == "capped" or plan.words:
        raise StockadeError("--model capped and --words are for mail; give --malicious and --benign mailboxes.")
    return _fit_table_detector(data, replace(plan, kind=plan.kind or "hardened"))


def _fit_table_detector(data: Dataset, plan: Plan) -> Detector:
    model, recipe = plan.estimator(), fit_recipe(data.table, data.malicious, data.unused)
    extractor, threat = recipe_behind(recipe.columns.names), plan.threat or ThreatModel()
    if extractor != "table":
        threat = plan.threat or ThreatModel(direction=EXTRACTORS[extractor].direction)
    if data.recipe != "table" and (count := EXTRACTORS[data.recipe].n_kept):
        ranked = most_informative(recipe.values(data.table), data.malicious, len(recipe.fill))
        recipe = fit_recipe(data.table, data.malicious, ranked[count:].tolist())
    values, limits = recipe.values(data.table, data.notes), threat.resolve(recipe.columns)
    if data.recipe == "table":
        for feature in giveaways(values, recipe.columns.categorical, data.malicious):
            data.notes.append(
                f"Column {recipe.columns.names[feature]!r} gives the label away on its own; "
                "if new rows will not have that information, drop it with --ignore."
            )
    fingerprints, X = np.unique(hash_rows(values)), recipe.encode_compactly(values)
    del values
    scorer = plan.fit(model, X, data.malicious, recipe.encode_limits(limits), data.notes)
    return Detector(str(plan.kind), scorer, recipe, threat, data.labels, fingerprints, extractor)


def audit_detector(
    detector: Any,
    data: Examples,
    threat: ThreatModel | None = None,
    attacker: Attacker = QUICK,
    tries: tuple[int, ...] = (1,),
) -> Audit:
    if isinstance(data, MailSet):
        if attacker.attack != "best" or attacker.surrogate:
            raise StockadeError("Mail has one attack, which edits the messages themselves; leave out --attack.")
        audit = audit_mail(detector, data, threat, tries)
    else:
        assert isinstance(data, Dataset)
        values = detector.recipe.values(data.table, data.notes)
        audit = run_audit(detector_target(detector, values, data.malicious, threat), attacker, tries)
        audit = replace(audit, sources=tuple(map(data.table.place, audit.rows)), unit=data.unit)
    # In use an unreadable document is flagged, so a benign one is a false positive.
    if stray := data.unreadable.count(False):
        false_positives = np.nan_to_num(audit.false_positive_rate) * audit.n_benign + stray
        rates = {
            "false_positive_rate": false_positives / (audit.n_benign + stray),
            "accuracy": audit.accuracy * len(data) / (len(data) + stray),
        }
        audit = replace(audit, n_benign=audit.n_benign + stray, **rates)
    return audit
