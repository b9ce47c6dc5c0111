"""Making a `Target` of a scikit-learn classifier, a Pipeline, or anything else that has `predict`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from stockade.auditing.attacks.encoding import Encoding, side_by_side
from stockade.auditing.attacks.moves import Moves
from stockade.auditing.inputs import Inputs, read_inputs
from stockade.auditing.pipelines import declared_categories, keeps_order, unwrap
from stockade.auditing.target import Target
from stockade.core.arrays import Array, dense
from stockade.core.errors import StockadeError, quote_some
from stockade.core.threat import ThreatModel
from stockade.foreign.models import raw_scores, read_scorer
from stockade.foreign.trees import NotUnderstood
from stockade.models.base import Classifier, malicious_position
from stockade.scorers.forest import Forest

SAMPLE_CELLS = 1 << 18  # of the rows on which a model that was read must match the real one


def estimator_target(model: Any, X: Any, y: Any, threat: ThreatModel | None, pos_label: Any) -> Target:
    _check_model(model, X)
    *steps, final = unwrap(model)
    width = np.shape(X)[-1] if np.ndim(X) == 2 else 0
    inputs = read_inputs(X, declared_categories(steps, range(width)))
    if np.isinf(inputs.columns.upper - inputs.columns.lower).any():
        raise StockadeError("X holds an infinite value; replace it with a finite one.")
    y = np.asarray(y).ravel()
    sample = _sample(inputs)
    classes = (
        np.asarray(model.classes_)
        if hasattr(model, "classes_")
        else np.union1d(y, model.predict(inputs.restore(sample)))
    )
    if not hasattr(model, "classes_") and len(classes) == 1 and classes[0] == (1 if pos_label is None else pos_label):
        classes = np.array([None, classes[0]])  # only malicious rows were given, and all of those tried are caught
    if len(classes) != 2:
        raise StockadeError(f"The audit needs two classes, but there are {quote_some(classes)}; use a binary model.")
    if len(y) != inputs.values.shape[0]:
        raise StockadeError(f"X has {inputs.values.shape[0]:,} rows and y has {len(y):,}; give one label for each row.")
    if strange := set(y.tolist()) - set(classes.tolist()):
        raise StockadeError(f"y holds {quote_some(strange)}, but the model's classes are {quote_some(classes)}.")
    ours = isinstance(final, Classifier)
    position = malicious_position(classes, final.pos_label if ours and pos_label is None else pos_label)

    def transform(rows: Array) -> Any:
        table = inputs.restore(rows)
        for step in steps:
            table = step.transform(table.copy())  # a step with copy=False would otherwise alter the attack's rows
        return table

    def flags(rows: Array) -> Array:
        return np.asarray(model.predict(inputs.restore(rows.copy() if steps else rows))).ravel() == classes[position]

    limits = (threat or ThreatModel()).resolve(inputs.columns)
    target = Target(type(final).__name__, inputs.values, y == classes[position], inputs.columns, limits, flags)
    if (score := raw_scores(final)) is None:
        return target
    sign, encoded = 2 * position - 1, transform(sample)
    scores, flagged = sign * score(encoded), flags(sample)
    threshold = (
        0.0 if (((scores > 0) == flagged) | (scores == 0)).all() else scores[~flagged].max(initial=scores.min() - 1)
    )
    target = replace(target, margins=lambda rows: sign * score(transform(rows)) - threshold)
    if ours and classes[position] == final.malicious_class_:
        core = final.scorer_
        target = replace(
            target, bank=core if core.vote else None, bank_input=lambda rows: final.checked(transform(rows))
        )
        target = replace(target, training_fingerprints=None if steps else final.training_fingerprints_)
    elif threshold == 0 and np.asarray(dense(encoded)).dtype.kind in "biuf":
        try:
            core = read_scorer(final, dense(encoded).astype(np.float64), sign)
        except NotUnderstood:
            core = None
        if isinstance(core, Forest) and len(core.nodes.cuts) > (core.nodes.column >= 0).sum():
            core = None
        if isinstance(core, Forest) and sign < 0:
            core = core.with_threshold(-1e-8)  # a tied vote goes to the first class
    else:
        core = None
    encoding = None if core is None else _encoding(steps, transform, target)
    return replace(target, core=core, encoding=encoding) if encoding else target


def _check_model(model: Any, X: Any) -> None:
    if not hasattr(model, "predict"):
        raise StockadeError(f"{type(model).__name__} has no predict method; pass a fitted classifier.")
    if isinstance(model, BaseEstimator) and hasattr(model, "fit"):
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise NotFittedError(f"This {type(model).__name__} is not fitted; call fit before auditing it.") from None
        if is_regressor(model):
            raise StockadeError(f"{type(model).__name__} is a regressor; pass a binary classifier.")
    names, given = list(getattr(model, "feature_names_in_", ())), list(getattr(X, "columns", ()))
    if given and (missing := [name for name in names if name not in given and not name.startswith("Column_")]):
        raise StockadeError(f"X lacks the column {quote_some(missing)}, which the model was fitted on; add it.")
    if np.ndim(X) == 2 and (width := np.shape(X)[1]) != getattr(model, "n_features_in_", width):
        raise StockadeError(
            f"X has {width} columns, but the model was fitted on {model.n_features_in_}; give the same ones."
        )


def _sample(inputs: Inputs) -> Array:
    n_rows, width = inputs.values.shape
    return dense(inputs.values[:: max(1, n_rows // max(16, min(256, SAMPLE_CELLS // width)))])


def _encoding(steps: Sequence[Any], transform: Callable[[Array], Any], target: Target) -> Encoding | None:
    columns, limits = target.columns, target.limits
    if not steps and not columns.categorical.any():
        return Encoding.identity(limits.n_features)
    # Wide enough to hold both the data and every edit, for features that are fixed too.
    everything = np.ones(limits.n_features, bool)
    lower, upper = np.minimum(limits.lower, columns.lower), np.maximum(limits.upper, columns.upper)
    moves = Moves.evenly(columns, limits._replace(lower=lower, upper=upper, rises=everything), 5)
    grid, _ = side_by_side(moves.feature, moves.value, lower)
    numeric = ~columns.categorical
    return Encoding.probed(
        lambda rows: dense(transform(rows)).astype(np.float64), grid, numeric, keeps_order(steps, True)
    )
