"""Making a `Target` of any classifier but a `Detector`: an estimator, a booster, a model file or a function."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stockade.auditing.target import Target
from stockade.core.arrays import Array, dense, is_sparse
from stockade.core.errors import NotUnderstood, StockadeError, quote_some
from stockade.core.threats.columns import Columns
from stockade.core.threats.model import ThreatModel
from stockade.foreign.base import Booster, ColumnFacts, Table
from stockade.foreign.boosters.catboost_trees import PartlyNamedForest
from stockade.foreign.inputs import Inputs, ModelColumns
from stockade.foreign.internals import ModelInternals, coded
from stockade.foreign.pipelines import read_steps
from stockade.foreign.verdict_rule import UnwrappedModel, VerdictRule
from stockade.models.banks.scorer import Bank
from stockade.models.base import Classifier
from stockade.models.scorer import Scorer
from stockade.models.trees.scorer import Forest

SAMPLE_CELLS = 1 << 18  # of the rows on which a model that was read must match the real one


def estimator_target(
    model: Any, X: Any, y: Any, threat: ThreatModel | None, pos_label: Any, threshold: float | None = None
) -> Target:
    """Proofs rest on what the model states and the user gives. Where that is not enough, a caveat says why."""
    opened = model if isinstance(model, UnwrappedModel) else UnwrappedModel.of(model)
    given = ModelColumns.of(X, opened.names, opened.width)
    facts = read_steps(opened.steps, given.width)
    stated = facts if opened.steps else opened.final.stated(given.marked)
    inputs = Inputs.of(given, stated)
    _check_rows(opened, inputs, stated, y)
    feed = _feeder(opened, inputs)
    sample = _sample(inputs)
    _check_model_takes(opened, feed(sample))
    decider = VerdictRule(opened, y, pos_label, threshold, feed(sample))
    inside = ModelInternals(decider, inputs, facts, feed, sample)

    scorer = None
    doubt = None
    try:
        scorer = inside.scorer()
    except NotUnderstood as error:
        doubt = str(error)
    columns, threat, ranges_stored = _columns_and_threat(opened, inputs, stated, scorer, threat)
    limits = threat.resolve(columns)
    target = Target(
        decider.name,
        inputs.values,
        decider.malicious,
        columns,
        limits,
        flags=lambda rows: decider.flags(feed(rows)),
        margins=(lambda rows: decider.margins(feed(rows))) if decider.has_margins else None,
        outputs=(lambda rows: decider.outputs(feed(rows))) if decider.has_outputs else None,
        restore=inputs.restore,
        threshold=decider.threshold,
        ranges_from_rows=not ranges_stored,
        closed=not (decider.is_customised or decider.caveats or inputs.guessed or facts.unknown),
        malicious_class=str(decider.classes[decider.position]),
    )
    if scorer is not None:
        target, doubt = _with_inside(target, inside, scorer)
    caveats = list(decider.caveats)
    if opened.bare and has_reversed_scores(target):
        caveats.append("The model flags more benign rows than malicious ones; check which class its scores stand for.")
    if isinstance(target.core, PartlyNamedForest):
        caveats.append(
            f"The model knows categories that X lacks ({sum(target.core.n_unnamed):,}), by hash alone. "
            "The bounds allow for them, but no evasion uses one."
        )
    if doubt:
        caveats.append(f"{decider.name} was audited without proofs from its parameters, because {doubt}.")
    return replace(target, caveats=tuple(caveats))


def _check_rows(opened: UnwrappedModel, inputs: Inputs, stated: ColumnFacts, y: Any) -> None:
    values = inputs.values
    if np.isinf(values.data if is_sparse(values) else values).any():
        raise StockadeError("X holds an infinite value; replace it with a finite one.")
    if y is None:
        raise StockadeError("The rows have no labels; give y, or name the label column.")
    if np.size(y) != values.shape[0]:
        raise StockadeError(f"X has {values.shape[0]:,} rows and y has {np.size(y):,}; give one label for each row.")
    if isinstance(opened.final, Booster) and not opened.steps:
        worded = [
            inputs.columns.names[position]
            for position, levels in inputs.levels.items()
            if any(isinstance(level, str) for level in levels)
            and not any(isinstance(level, str) for level in stated.categories.get(position, [0]) or [""])
        ]
        if worded:
            raise StockadeError(
                f"The column {quote_some(worded)} holds words, but the model was fitted on numbers there; "
                "encode it as in training."
            )


def _check_model_takes(opened: UnwrappedModel, rows: Table) -> None:
    if opened.bare:
        return
    try:
        opened.model.predict(rows)
    except (TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")[:200]
        raise StockadeError(f"The model refuses the rows of X ({reason}); prepare them as in training.") from error


def _feeder(opened: UnwrappedModel, inputs: Inputs) -> Callable[[Array], Table]:
    """The function that puts rows in the form that the model takes."""
    final = opened.final
    if not opened.bare:
        as_category = {} if opened.steps else {place: inputs.levels[place] for place in final.category_columns()}
        return partial(inputs.feed_estimator, as_category=as_category, keeps_precision=bool(opened.steps))
    if not isinstance(final, Booster) or is_sparse(inputs.values):
        return inputs.feed
    codes = final.codes(inputs.levels)
    return lambda rows: final.table(coded(rows, codes), inputs.levels)


def _sample(inputs: Inputs) -> Array:
    n_rows, width = inputs.values.shape
    return dense(inputs.values[:: max(1, n_rows // max(16, min(256, SAMPLE_CELLS // width)))])


def _columns_and_threat(
    opened: UnwrappedModel, inputs: Inputs, stated: ColumnFacts, scorer: Scorer | None, threat: ThreatModel | None
) -> tuple[Columns, ThreatModel, bool]:
    """The columns and threat model, from the model where it has stored them; and whether it had the ranges."""
    columns = inputs.columns
    model = opened.final.model
    if opened.steps:
        scorer = None
    elif isinstance(model, Classifier):
        own = model.threat if isinstance(model.threat, ThreatModel) else ThreatModel()
        # The audit numbers the categories in its own way, and may have met new ones.
        levels = tuple(seen or stored for seen, stored in zip(columns.levels, model.columns_.levels, strict=True))
        columns = replace(model.columns_, names=columns.names).with_levels(levels)
        return columns.with_blanks_of(inputs.values), threat or own, True
    unstated = ~columns.categorical
    unstated[list(stated.ranges)] = False
    if isinstance(scorer, Forest):
        unstated &= np.isin(np.arange(len(unstated)), scorer.used_columns)
        # A column of 0 and 1 in these rows is no flag if the trees tell values between them apart.
        cuts = scorer.nodes.cuts
        cut_column = np.repeat(scorer.nodes.column, np.diff(scorer.nodes.first_cut))
        between = (cuts > 1e-6) & (cuts < 1 - 1e-6) & (np.abs(cuts - 0.5) > 1e-6) & opened.final.cuts_lie_between_values
        fractional = np.isin(np.arange(len(unstated)), cut_column[between]) & ~columns.categorical
        columns = replace(columns, integer=columns.integer & ~(fractional & ~inputs.given.whole_types))
    return columns, threat or ThreatModel(), not unstated.any()


def _with_inside(target: Target, inside: ModelInternals, scorer: Scorer) -> tuple[Target, str | None]:
    """The target with as much of its inside as is safe to use, and why there are no proofs, if so."""
    opened = inside.decider.opened
    model = opened.final.model
    if isinstance(model, Classifier):
        target = replace(
            target,
            bank=scorer if isinstance(scorer, Bank) and scorer.vote else None,
            bank_input=lambda rows: model.checked(inside.transform(rows)),
            training_fingerprints=None if opened.steps else model.training_fingerprints_,
        )
    if inside.facts.unknown and inside.inputs.guessed:
        names = quote_some(target.columns.names[position] for position in inside.inputs.guessed)
        return target, f"it does not state which values {names} can take"
    try:
        encoding, doubt = inside.encoding(scorer, target.columns, target.limits)
    except NotUnderstood as error:
        return target, str(error)
    return replace(target, core=scorer, encoding=encoding), doubt


def has_reversed_scores(target: Target) -> bool:
    """Whether the model seems to speak of the other class, as a booster without labels can."""
    if target.malicious.all() or not target.malicious.any():
        return False
    sides = [np.flatnonzero(side)[:256] for side in (target.malicious, ~target.malicious)]
    caught, false_alarms = (target.flags(dense(target.values[rows])).mean() for rows in sides)
    return bool(caught < false_alarms - 0.2)
