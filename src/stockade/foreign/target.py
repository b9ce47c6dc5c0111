"""Making a `Target` of any classifier but a `Detector`: an estimator, a booster, a model file or a function."""

from dataclasses import replace
from typing import Any

import numpy as np

from stockade.auditing.target import Target
from stockade.core.errors import NotUnderstood, quote_some
from stockade.core.threats.columns import Columns
from stockade.core.threats.model import ThreatModel
from stockade.foreign.boosters.catboost_trees import PartlyNamedForest
from stockade.foreign.reading import ModelReading
from stockade.foreign.step_encoding import encoding_of
from stockade.models.banks.scorer import Bank, LinearScorer
from stockade.models.base import Classifier
from stockade.models.scorer import Scorer
from stockade.models.trees.scorer import Forest


def estimator_target(
    model: Any, X: Any, y: Any, threat: ThreatModel | None, pos_label: Any, threshold: float | None = None
) -> Target:
    """The model as the audit sees it.

    Proofs rest on what the model states and the user gives. Where that is not enough, a caveat says why.
    """
    reading = ModelReading.of(model, X, y, pos_label, threshold)
    rule = reading.rule
    scorer = None
    doubt = None
    try:
        scorer = reading.scorer()
    except NotUnderstood as error:
        doubt = str(error)
    columns, threat, ranges_stored = _columns_and_threat(reading, scorer, threat)
    columns = columns.with_blanks(reading.accepts_blanks(threat.resolve(columns).restricted))
    target = Target(
        rule.name,
        reading.inputs.values,
        rule.malicious,
        columns,
        threat.resolve(columns),
        flags=reading.flags,
        actions=threat.actions(columns),
        margins=reading.margins if rule.has_margins else None,
        outputs=reading.outputs if rule.has_outputs else None,
        restore=reading.inputs.restore,
        threshold=rule.threshold,
        ranges_from_rows=not ranges_stored,
        closed=not (reading.model.is_customised or rule.caveats or reading.inputs.guessed or reading.facts.unknown),
        malicious_class=str(rule.malicious_class),
    )
    if scorer is not None:
        target, doubt = _with_scorer(target, reading, scorer)
    return replace(target, caveats=_caveats(target, reading, doubt))


def _caveats(target: Target, reading: ModelReading, doubt: str | None) -> tuple[str, ...]:
    caveats = list(reading.rule.caveats)
    if reading.model.bare and reading.has_reversed_scores:
        caveats.append("The model flags more benign rows than malicious ones; check which class its scores stand for.")
    if isinstance(target.core, PartlyNamedForest):
        caveats.append(
            f"The model knows categories that X lacks ({sum(target.core.n_unnamed):,}), by hash alone. "
            "The bounds allow for them, but no evasion uses one."
        )
    if doubt:
        caveats.append(f"{target.name} was audited without proofs from its parameters, because {doubt}.")
    return tuple(caveats)


def _columns_and_threat(
    reading: ModelReading, scorer: Scorer | None, threat: ThreatModel | None
) -> tuple[Columns, ThreatModel, bool]:
    """The columns and threat model, from the model where it has stored them; and whether it had the ranges."""
    inputs = reading.inputs
    columns = inputs.columns
    final = reading.model.final
    if reading.model.steps:
        scorer = None
    elif isinstance(estimator := final.model, Classifier):
        trained_with = estimator.threat if isinstance(estimator.threat, ThreatModel) else ThreatModel()
        # The audit numbers the categories in its own way, and may have met new ones.
        levels = tuple(seen or stored for seen, stored in zip(columns.levels, estimator.columns_.levels, strict=True))
        columns = replace(estimator.columns_, names=columns.names).with_levels(levels)
        return columns.with_blanks_of(inputs.values), threat or trained_with, True
    unstated = ~columns.categorical
    unstated[list(reading.facts.ranges)] = False
    if isinstance(scorer, Forest):
        unstated &= np.isin(np.arange(len(unstated)), scorer.used_columns)
        # A column of 0 and 1 in these rows is no flag if the trees tell values between them apart.
        cuts = scorer.nodes.cuts
        cut_column = np.repeat(scorer.nodes.column, np.diff(scorer.nodes.first_cut))
        between = (cuts > 1e-6) & (cuts < 1 - 1e-6) & (np.abs(cuts - 0.5) > 1e-6) & final.cuts_lie_between_values
        fractional = np.isin(np.arange(len(unstated)), cut_column[between]) & ~columns.categorical
        columns = replace(columns, integer=columns.integer & ~(fractional & ~inputs.whole_types))
    return columns, threat or ThreatModel(), not unstated.any()


def _with_scorer(target: Target, reading: ModelReading, scorer: Scorer) -> tuple[Target, str | None]:
    """The target with as much of the model's inside as is safe to use, and why there are no proofs, if so."""
    estimator = reading.model.final.model
    if isinstance(estimator, Classifier):
        target = replace(
            target,
            bank=scorer if isinstance(scorer, Bank) and scorer.vote else None,
            bank_input=lambda rows: estimator.checked(reading.transform(rows)),
            training_fingerprints=None if reading.model.steps else estimator.training_fingerprints_,
        )
    if reading.facts.unknown and reading.inputs.guessed:
        names = quote_some(target.columns.names[position] for position in reading.inputs.guessed)
        return target, f"it does not state which values {names} can take"
    try:
        encoding, doubt = encoding_of(reading, scorer, target.columns, target.limits)
    except NotUnderstood as error:
        return target, str(error)
    if isinstance(scorer, LinearScorer) and reading.model.is_booster:  # it adds up in float32
        scorer = scorer.with_threshold(reading.linear_rounding(scorer, target.limits.lower, target.limits.upper))
    return replace(target, core=scorer, encoding=encoding), doubt
