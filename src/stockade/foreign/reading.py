"""Reading another library's model against the user's rows, and checking what was read against the library."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stockade.core.arrays import Array, dense, is_sparse, row_blocks
from stockade.core.errors import NotUnderstood, StockadeError, quote_some
from stockade.core.notes import Audience, speaking_to
from stockade.foreign.base import Booster, Rows
from stockade.foreign.column_types import require_fitting_cells, spellings_in_file, without_refused_categories
from stockade.foreign.inputs import Inputs, ModelColumns
from stockade.foreign.models import check_scores, oriented
from stockade.foreign.pipelines import StepFacts, as_slopes_and_offsets
from stockade.foreign.unwrapped import UnwrappedModel
from stockade.foreign.verdict_rule import VerdictRule
from stockade.models.banks.scorer import LinearScorer
from stockade.models.base import Classifier
from stockade.models.scorer import Scorer
from stockade.models.trees.scorer import Forest

SAMPLE_CELLS = 1 << 18  # of the rows on which a model that was read must give the real one's scores
BLOCK_CELLS = 1 << 22
CLOSE_CALL = 1e-4  # a score this near the threshold may go either way, by rounding
TIE = 1e-9  # far more than rounding, and far less than one tree's vote
PARTS = 64  # of a vote, that still count as exact


class _Deaf(Audience):
    """One of our estimators remarks on blanks and new categories, which an attack makes on purpose."""

    def notes(self, texts: Iterable[str]) -> None:
        pass


class PlainModel(NamedTuple):
    """Trees or weights that stand in for a model without its library.

    The scorer takes a row as numbers, with NaN for a blank. In a column that has `categories` a cell is its place among
    them, and any other category is a blank. It scores above zero on every row that the model flags, and on others only
    within rounding of the threshold.
    """

    name: str
    scorer: Forest | LinearScorer
    names: tuple[str, ...]  # of the columns, in the scorer's order and as the user's rows spell them
    categories: dict[int, list[Any]]  # by position, as the model knows them
    takes_blanks: bool  # if not, the real model refuses a row with a blank, and the scorer may give NaN
    threshold: float | None  # in the units of the model's outputs
    malicious_class: Any


@dataclass(frozen=True, eq=False)
class ModelReading:
    """A model with its threshold and the user's rows. Methods take rows like those of `inputs.values`."""

    rule: VerdictRule
    inputs: Inputs
    facts: StepFacts
    feed: Callable[[Array], Rows]  # puts rows in the form that the model takes
    sample: Array

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, pos_label: Any = None, threshold: float | None = None) -> "ModelReading":
        """`model` is anything that `UnwrappedModel.of` takes, and y is in its own classes."""
        model = model if isinstance(model, UnwrappedModel) else UnwrappedModel.of(model)
        given = ModelColumns.of(X, model.names, model.width)
        if model.final.omitted_is_blank:
            given = given.sparse_as_in_file()
        facts = model.facts(given.width, given.marked)
        inputs = Inputs.of(given, facts, spellings_in_file(model, given, facts))
        _require_labels(inputs, y)
        if model.steps or not model.final.takes_infinity or is_sparse(inputs.values):
            _require_finite(inputs)
        require_fitting_cells(model, inputs, facts)
        inputs = without_refused_categories(model, inputs)
        feed = _feeder(model, inputs)
        sample = _sample(inputs)
        _require_accepted(model, feed(sample))
        reading = cls(VerdictRule(model, y, pos_label, threshold, feed(sample)), inputs, facts, feed, sample)
        if isinstance(model.final, Booster):
            with suppress(NotUnderstood):
                _ = reading._last_step  # refuses damaged trees, on which their library might never return
        reading._require_the_librarys_verdicts()
        return reading

    @property
    def model(self) -> UnwrappedModel:
        return self.rule.model

    @speaking_to(_Deaf())
    def flags(self, rows: Array) -> Array:
        return self.rule.flags(self.feed(rows))

    @speaking_to(_Deaf())
    def margins(self, rows: Array) -> Array:
        return self.rule.margins(self.feed(rows))

    @speaking_to(_Deaf())
    def outputs(self, rows: Array) -> Array:
        return self.rule.outputs(self.feed(rows))

    @cached_property
    def flagged(self) -> Array:
        """The library's verdict on each of the user's rows."""
        return self._over_rows(self.flags)

    @property
    def has_reversed_scores(self) -> bool:
        """Whether the model seems to speak of the other class, as a booster without labels can."""
        malicious = self.rule.malicious
        if malicious.all() or not malicious.any():
            return False
        return bool(self.flagged[malicious].mean() < self.flagged[~malicious].mean() - 0.2)

    def _over_rows(self, function: Callable[[Array], Array]) -> Array:
        values = self.inputs.values
        blocks = row_blocks(values.shape[0], values.shape[1], BLOCK_CELLS)
        return np.concatenate([function(dense(values[block])) for block in blocks])

    def _require_the_librarys_verdicts(self) -> None:
        """Rows reach the model as numbers that are turned back into cells. They must fare as the user's own do."""
        untouched = self.inputs.untouched(_category_columns(self.model, self.inputs))
        try:
            expected = self.rule.flags(untouched)
        except Exception:  # each library has its own type. The user could not have asked it in this form either
            return
        differing = np.flatnonzero(expected != self.flagged)
        if len(differing) and self.rule.has_margins:
            differing = differing[np.abs(self.margins(dense(self.inputs.values[differing]))) > CLOSE_CALL]
        if len(differing):
            raise StockadeError(
                f"{self.rule.name} gives {len(differing):,} rows of X another verdict than it gives the audit's copy "
                f"of them, first at position {differing[0]}; give each column the type that it had in training, "
                "and use a model whose verdicts are not random."
            )

    def accepts_blanks(self, wanted: Array) -> Array:
        """Marks those of the `wanted` columns in which the model takes a blank."""

        def accepts(columns: Array) -> bool:
            try:
                blanked = np.where(columns, np.nan, self.sample)
                self.flags(blanked)
                return not (self.rule.has_margins and np.isnan(self.margins(blanked)).any())
            except Exception:  # each library has its own type
                return False

        if not wanted.any() or accepts(wanted):
            return wanted
        accepted = np.zeros(len(wanted), bool)
        if self.inputs.form or self.model.steps:  # then it may treat each column in its own way
            for position in np.flatnonzero(wanted):
                accepted[position] = accepts(np.arange(len(wanted)) == position)
        return accepted

    def transform(self, rows: Array) -> Rows:
        """The rows as they reach the last step."""
        return self.model.transform(self.feed(rows))

    def encode(self, rows: Array) -> Array:
        """The rows as they reach the scorer."""
        if not self.model.steps:
            return coded(rows, self._codes)
        try:
            return dense(self.transform(rows)).astype(np.float64)
        except (TypeError, ValueError):
            if np.isnan(rows).any():
                raise
            raise NotUnderstood("its last step takes words") from None

    @cached_property
    def _codes(self) -> dict[int, Array]:
        return self.model.final.codes(self.inputs.levels)

    def scorer(self) -> Scorer:
        """The last step as arrays, with scores above zero for flagged rows. Raises `NotUnderstood`."""
        if isinstance(self.model.final.model, Classifier):
            return self._our_scorer()
        scorer = self._librarys_scorer()
        self._check_verdicts(scorer)
        return scorer

    def _our_scorer(self) -> Scorer:
        rule = self.rule
        estimator = self.model.final.model
        cut, doubt = rule.raw_cut()
        if rule.malicious_class != estimator.malicious_class_:
            raise NotUnderstood("it was trained to catch the other class")
        return estimator.scorer_.with_threshold(rule.sign * cut + doubt) if rule.cut else estimator.scorer_

    @cached_property
    def _last_step(self) -> Scorer:
        """Its raw scores as arrays, as yet unchecked."""
        levels = {} if self.model.steps else self.inputs.levels
        return self.model.final.scorer(levels, is_sparse(self.transform(self.sample)))

    def _librarys_scorer(self) -> Scorer:
        rule = self.rule
        final = self.model.final
        cut, doubt = rule.raw_cut()
        scorer = self._last_step
        encoded = self.encode(self.sample)
        check_scores(scorer, encoded, final.raw(self.transform(self.sample)))
        if rule.cut and rule.cut.of_probability and final.link:
            probabilities = final.link.probability(scorer.scores(encoded))
            if not np.allclose(probabilities, self.model.outputs(rule.sample, 1), atol=1e-4):
                raise NotUnderstood("its scores do not give its probabilities")
        scorer = oriented(scorer.with_threshold(cut), rule.sign)
        if not isinstance(scorer, Forest):
            return scorer.with_threshold(doubt)
        scorer = replace(scorer, rounding=scorer.rounding + doubt)
        return self._with_ties(scorer) if final.link and final.link.slope is None else scorer

    def _check_verdicts(self, scorer: Scorer) -> None:
        scores = self._over_rows(lambda rows: scorer.scores(self.encode(rows)))
        is_clear = np.abs(scores) > CLOSE_CALL + getattr(scorer, "rounding", 0.0)
        if ((scores > 0) != self.flagged)[is_clear].any():
            raise NotUnderstood("its scores do not give its verdicts")

    def _with_ties(self, forest: Forest) -> Forest:
        """A vote can land exactly on the threshold. Where the model flags that tie, so must the scorer.

        Whole votes, halves, quarters and so on add up without error. A tie that takes in any other leaf goes by
        rounding, so it counts as passing until the real model says otherwise.
        """
        cut = self.rule.cut
        n_trees = len(forest.nodes.roots)
        if cut is None:
            is_flagged = self.rule.position == 0  # the first class wins a tie
        else:
            nearest = round(cut.value * n_trees * 2 * PARTS) / (2 * PARTS) / n_trees
            is_flagged = cut.is_reached_by(nearest) == (cut.position == self.rule.position)
        if not is_flagged:
            return forest
        value = forest.nodes.value
        inexact = value != np.round(value * n_trees * PARTS) / PARTS / n_trees
        nodes = forest.nodes._replace(value=value - 2 * TIE * inexact)
        return replace(forest, nodes=nodes).with_threshold(-TIE)

    def linear_rounding(self, scorer: LinearScorer, lower: Array, upper: Array) -> float:
        """How far the library's sum may stray from the scorer's, on rows within these ends and on the user's."""
        seen = self.inputs.columns
        sizes = np.abs([lower, upper, seen.lower, seen.upper]).max(axis=0)
        terms = np.abs(scorer.weights[0]) @ sizes + abs(scorer.bias[0]) + 1
        return float(self.model.final.precision * (scorer.n_columns + 2) * terms)

    def _with_scalers_folded_in(self) -> LinearScorer:
        """A linear model behind scalers, as one that takes the user's own columns. Raises `NotUnderstood`."""
        steps = self.model.steps
        scalings = [scaling for step in steps if (scaling := as_slopes_and_offsets(step))]
        scorer = self.scorer() if len(scalings) == len(steps) else None
        if not isinstance(scorer, LinearScorer):
            raise NotUnderstood(f"it has the step {quote_some(type(step).__name__ for step in steps)} in front")
        columns = self.inputs.columns
        sizes = np.maximum(np.abs(columns.lower), np.abs(columns.upper))
        for slopes, offsets in scalings:
            sizes = sizes * np.abs(slopes) + np.abs(offsets)
        precision = np.finfo(dense(self.transform(self.sample)).dtype).eps  # scalers keep float32 as it is
        scorer = scorer.with_threshold(-4 * len(steps) * float(precision * np.abs(scorer.weights[0]) @ sizes))
        for slopes, offsets in reversed(scalings):
            bias = scorer.bias + (scorer.weights * offsets).sum(axis=1)
            scorer = replace(scorer, weights=scorer.weights * slopes, bias=bias)
        return scorer

    def plain(self) -> PlainModel:
        """The model as arrays that need no library. Raises `NotUnderstood` unless it is plain trees or linear."""
        model = self.model
        scorer = self._with_scalers_folded_in() if model.steps else self.scorer()
        if not isinstance(scorer, Forest | LinearScorer) or scorer.is_random:
            raise NotUnderstood("it is neither plain trees nor linear")
        if not set(self.inputs.levels) <= set(self._codes):
            raise NotUnderstood("it knows its categories only by their hashes")
        if isinstance(scorer, Forest):
            is_vote = model.final.link is not None and model.final.link.slope is None
            slack = scorer.rounding + 4 * TIE * len(scorer.nodes.roots) * is_vote
        else:
            slack = self.linear_rounding(scorer, self.inputs.columns.lower, self.inputs.columns.upper)
        return PlainModel(
            name=self.rule.name,
            scorer=scorer.with_threshold(-slack),
            names=self.inputs.columns.names,
            categories=model.final.listed,
            takes_blanks=bool(self.accepts_blanks(~self.inputs.columns.categorical).any()),
            threshold=self.rule.threshold,
            malicious_class=self.rule.malicious_class,
        )


def coded(rows: Array, codes: dict[int, Array]) -> Array:
    """The rows with each category's position replaced by the model's code for it."""
    if not codes:
        return rows
    rows = rows.copy()
    for position, known in codes.items():
        places = np.nan_to_num(rows[:, position], nan=len(known)).astype(np.int64)
        rows[:, position] = np.append(known, np.nan)[places]
    return rows


def _require_finite(inputs: Inputs) -> None:
    values = inputs.values
    infinite = values.indices[np.isinf(values.data)] if is_sparse(values) else np.isinf(values).nonzero()[1]
    if len(infinite):
        names = quote_some(inputs.columns.names[position] for position in np.unique(infinite))
        raise StockadeError(f"The column {names} holds an infinite value; replace it with a finite one.")


def _require_labels(inputs: Inputs, y: Any) -> None:
    values = inputs.values
    if y is None:
        raise StockadeError("The rows have no labels; give y, or name the label column.")
    if np.size(y) != values.shape[0]:
        raise StockadeError(f"X has {values.shape[0]:,} rows and y has {np.size(y):,}; give one label for each row.")


def _require_accepted(model: UnwrappedModel, rows: Rows) -> None:
    if model.bare:
        return
    try:
        model.labels(rows)
    except (TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")[:200]
        raise StockadeError(f"The model refuses the rows of X ({reason}); prepare them as in training.") from error


def _category_columns(model: UnwrappedModel, inputs: Inputs) -> dict[int, Any]:
    """The columns to which a dataframe must give the category type, with their categories."""
    return {position: inputs.levels[position] for position in model.final.listed} if model.is_booster else {}


def _feeder(model: UnwrappedModel, inputs: Inputs) -> Callable[[Array], Rows]:
    """The function that puts rows in the form that the model takes."""
    final = model.final
    if model.steps or not model.bare:
        return inputs.feeder_for_estimators(_category_columns(model, inputs), keeps_precision=bool(model.steps))
    if not isinstance(final, Booster) or is_sparse(inputs.values):
        return inputs.feed
    codes = final.codes(inputs.levels)
    return lambda rows: final.table(coded(rows, codes), inputs.levels)


def _sample(inputs: Inputs) -> Array:
    n_rows, width = inputs.values.shape
    return dense(inputs.values[:: max(1, n_rows // max(16, min(256, SAMPLE_CELLS // width)))])
