"""What can be seen of the inside of another library's model, and whether it supports a proof."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stockade.auditing.search.encoding import Encoding, side_by_side
from stockade.auditing.search.moves import GRID_POINTS, Moves
from stockade.core.arrays import Array, Matrix, dense, is_sparse
from stockade.core.errors import NotUnderstood, quote_some
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.foreign.base import Table
from stockade.foreign.inputs import Inputs
from stockade.foreign.models import check_scores, oriented
from stockade.foreign.pipelines import StepFacts
from stockade.foreign.verdict_rule import VerdictRule
from stockade.models.banks.scorer import Bank, KernelScorer
from stockade.models.base import Classifier
from stockade.models.scorer import Scorer
from stockade.models.trees.scorer import Forest

TIE = 1e-9  # far more than rounding, and far less than one tree's vote
PARTS = 64  # of a vote, that still count as exact


@dataclass(frozen=True, eq=False)
class ModelInternals:
    """Reads a model for one audit. `feed` puts rows of `inputs.values` in the form that the model takes."""

    decider: VerdictRule
    inputs: Inputs
    facts: StepFacts
    feed: Callable[[Array], Table]
    sample: Array

    def transform(self, rows: Array) -> Table:
        """The rows as they reach the final model."""
        return self.decider.opened.transform(self.feed(rows))

    def encode(self, rows: Array) -> Array:
        """The rows as they reach the scorer."""
        if self.decider.opened.steps:
            try:
                return dense(self.transform(rows)).astype(np.float64)
            except (TypeError, ValueError):
                if np.isnan(rows).any():
                    raise
                raise NotUnderstood("its last step takes words") from None
        return coded(rows, self.decider.opened.final.codes(self.inputs.levels))

    def scorer(self) -> Scorer:
        """The final model, with scores above zero for flagged rows. Raises `NotUnderstood`."""
        decider = self.decider
        final = decider.opened.final
        cut, doubt = decider.raw_cut()
        if isinstance(final.model, Classifier):
            if decider.classes[decider.position] != final.model.malicious_class_:
                raise NotUnderstood("it was trained to catch the other class")
            return (
                final.model.scorer_.with_threshold(decider.sign * cut + doubt) if decider.rule else final.model.scorer_
            )
        reaching = self.transform(self.sample)
        scorer = final.scorer({} if decider.opened.steps else self.inputs.levels, is_sparse(reaching))
        encoded = self.encode(self.sample)
        check_scores(scorer, encoded, final.raw(reaching))
        if decider.rule and decider.rule.of_probability and final.link:
            self._check_link(final.link.probability(scorer.scores(encoded)))
        scorer = oriented(scorer.with_threshold(cut), decider.sign)
        if not isinstance(scorer, Forest):
            return scorer.with_threshold(doubt)
        scorer = replace(scorer, rounding=scorer.rounding + doubt)
        return self._with_ties(scorer) if final.link and final.link.slope is None else scorer

    def _check_link(self, second_class: Array) -> None:
        outputs = self.decider.outputs(self.feed(self.sample))
        if not np.allclose(outputs, second_class if self.decider.output_position else 1 - second_class, atol=1e-4):
            raise NotUnderstood("its scores do not give its probabilities")

    def _with_ties(self, forest: Forest) -> Forest:
        """A vote can land exactly on the threshold. Where the model flags that tie, so must the scorer.

        Whole votes, halves, quarters and so on add up without error. A tie that takes in any other leaf goes by
        rounding, so it counts as passing until the real model says otherwise.
        """
        rule = self.decider.rule
        n_trees = len(forest.nodes.roots)
        if rule is None:
            is_flagged = self.decider.position == 0  # the first class wins a tie
        else:
            nearest = round(rule.threshold * n_trees * 2 * PARTS) / (2 * PARTS) / n_trees
            is_flagged = (nearest >= rule.threshold) == (rule.position == self.decider.position)
        if not is_flagged:
            return forest
        value = forest.nodes.value
        inexact = value != np.round(value * n_trees * PARTS) / PARTS / n_trees
        nodes = forest.nodes._replace(value=value - 2 * TIE * inexact)
        return replace(forest, nodes=nodes).with_threshold(-TIE)

    def encoding(self, scorer: Scorer, columns: Columns, limits: Limits) -> tuple[Encoding, str | None]:
        """How edits reach the scorer, and why that supports no proof, if so. Raises `NotUnderstood`."""
        if not self.decider.opened.steps:
            codes = self.decider.opened.final.codes(self.inputs.levels)
            identity = Encoding.identity(limits.n_features)
            return replace(identity, apply=lambda rows: coded(rows, codes)), None
        unknown = f"its step {quote_some(self.facts.unknown)} is not understood" if self.facts.unknown else None
        if unknown and not isinstance(scorer, Bank):  # gradients still steer a search
            raise NotUnderstood(unknown)
        grid = self._grid(columns, limits)
        encoding = Encoding.probed(self.encode, grid, ~columns.categorical, False)
        if encoding is None:
            raise NotUnderstood(unknown or "its steps mix columns")
        doubt = unknown or self._disorder(scorer, encoding, grid, columns)
        return replace(encoding, monotone=doubt is None), doubt

    def _grid(self, columns: Columns, limits: Limits) -> Array:
        """Rows in which each feature takes the ends of its range, each category and sentinel, and a blank if it can."""
        values = self.inputs.values
        seen = Columns.seen_in(values)
        numeric = ~columns.categorical
        wide = limits._replace(
            lower=np.where(numeric, np.minimum(limits.lower, seen.lower), limits.lower),
            upper=np.where(numeric, np.maximum(limits.upper, seen.upper), limits.upper),
            rises=np.ones(limits.n_features, bool),
            blank=limits.blank | seen.blank,
        )
        even = Moves.evenly(columns, wide, GRID_POINTS)
        listed = np.split(even.value, even.first[1:-1])
        for feature, sentinels in self.facts.sentinels.items():
            if numeric[feature]:
                inside = [value for value in sentinels if wide.lower[feature] <= value <= wide.upper[feature]]
                listed[feature] = np.append(listed[feature], inside)
        feature_of = np.repeat(np.arange(len(listed)), list(map(len, listed)))
        return side_by_side(feature_of, np.concatenate(listed), wide.lower)[0]

    def _disorder(self, scorer: Scorer, encoding: Encoding, grid: Array, columns: Columns) -> str | None:
        """Why steps that are understood still do not keep each number in order, in one column."""
        for feature, sentinels in self.facts.sentinels.items():
            if not columns.levels[feature] and np.isin(sentinels, grid[:, feature]).any():
                return f"an imputer replaces a number in the range of {columns.names[feature]!r}"
        numbers = np.where(np.isnan(grid), grid[0], grid)
        reaching: Matrix = self.transform(numbers)
        if is_sparse(reaching) and isinstance(scorer, Forest) and (reaching.data == 0).any():
            return "its steps store zeros in a sparse matrix"  # which XGBoost tells from the ones left out
        encoded = self.encode(numbers)
        of_number = (encoding.owner >= 0) & ~columns.categorical[encoding.owner]
        if not np.isfinite(encoded[:, of_number]).all():
            return "its steps turn some numbers in range into blanks or infinities"
        # A column that only marks blanks does not count, but for a kernel.
        if not isinstance(scorer, KernelScorer):
            of_number &= (encoded != encoded[0]).any(axis=0)
        if np.bincount(encoding.owner[of_number]).max(initial=0) > 1:
            return "a number reaches the model through several columns"
        return None


def coded(rows: Array, codes: dict[int, Array]) -> Array:
    """The rows with each category's position replaced by the model's code for it."""
    if not codes:
        return rows
    rows = rows.copy()
    for position, own in codes.items():
        rows[:, position] = np.append(own, np.nan)[np.nan_to_num(rows[:, position], nan=len(own)).astype(np.int64)]
    return rows
