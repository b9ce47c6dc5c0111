"""Choosing which tokens to add to a message and which to reword, for each type of scorer."""

from abc import ABC, abstractmethod
from functools import cached_property, singledispatch
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.limits import Limits
from stockade.kinds.mail.recipe import MailRecipe
from stockade.kinds.mail.tokens import Tokens
from stockade.kinds.mail.weights import token_weights
from stockade.readers.words import kind_of
from stockade.scorers.banks import LinearScorer
from stockade.scorers.base import Scorer
from stockade.scorers.capped import CappedScorer

MAX_CAPPED_ADDS = 400  # by then both the credit and the dilution are used up
MAX_STEPS = 300  # for banks and kernels
STEPS_AT_ONCE = 16


class TokenEdits(NamedTuple):
    """Columns of the vocabulary."""

    added: Array
    removed: Array


class Planner(ABC):
    """Works on tokens alone, so what it plans must still be made in the real message and scanned."""

    pads_with_weightless = False  # whether a word without weight helps, by lengthening the message

    def __init__(self, scorer: Scorer, recipe: MailRecipe, limits: Limits, tries: int) -> None:
        self.scorer = scorer
        self.recipe = recipe
        self.limits = limits
        self.tries = tries
        self.weights = token_weights(scorer)

    @abstractmethod
    def cheapest(self, tokens: Tokens, adds: Array, removals: Array, excess: float) -> TokenEdits | None:
        """From these candidates, best first, the cheapest edits that bring the score plus `excess` to zero."""

    def bound(self, tokens: Tokens) -> float:
        """The cost proven necessary for a detected message; 0 if nothing is proven."""
        return 0.0

    def plan(self, tokens: Tokens, barred: Array, excess: float) -> TokenEdits | None:
        """`barred` marks the tokens that may not be edited."""
        counted = self.recipe.counted(tokens)
        present = barred.copy()
        present[[self.recipe.position[token] for token in self.recipe.position.keys() & tokens.shown]] = True
        adds = self._paddings[~present[self._paddings]]
        removable = counted[self.limits.falls[counted] & ~barred[counted] & (self.weights[counted] > 0)]
        return self.cheapest(tokens, adds, self._best_first(removable), excess)

    @cached_property
    def labelled(self) -> Array:
        """Which tokens have a prefix, and so are not plain words of the body."""
        return np.array([":" in token for token in self.recipe.vocabulary])

    @cached_property
    def _paddings(self) -> Array:
        helps = self.weights <= 0 if self.pads_with_weightless else self.weights < 0
        return self._best_first(np.flatnonzero(self.limits.rises & helps))

    def _best_first(self, columns: Array) -> Array:
        """By gain for their cost. Among equals, plain words lead."""
        tokens = [self.recipe.vocabulary[column] for column in columns.tolist()]
        short = [len(token) < 4 for token in tokens]
        odd = [not token.isalpha() for token in tokens]
        rate = np.abs(self.weights[columns]) / self.limits.cost[columns]
        return columns[np.lexsort(np.array([short, odd, -rate]))]


class AdditivePlanner(Planner):
    """For a score that follows from sums of weights: the best additions and the best removals are both prefixes."""

    @abstractmethod
    def score_of(self, evidence: Array, credit: Array, length: Array) -> Array: ...

    @abstractmethod
    def useful_adds(self, gained: Array, score: float) -> int:
        """How many additions are worth a look, given the credit that each number of them gains."""

    def cheapest(self, tokens: Tokens, adds: Array, removals: Array, excess: float) -> TokenEdits | None:
        own = self.weights[self.recipe.counted(tokens)]
        evidence = own[own > 0].sum()
        credit = -own[own < 0].sum()
        gained = _running_total(-self.weights[adds])
        n_adds = self.useful_adds(gained, float(self.score_of(evidence, credit, np.array(tokens.length))) + excess)
        gained = gained[: n_adds + 1]
        lost = _running_total(self.weights[removals])[:, None]
        scores = self.score_of(evidence - lost, credit + gained, tokens.length + np.arange(len(gained))) + excess
        prices = _running_total(self.limits.cost[removals])[:, None] + _running_total(self.limits.cost[adds[:n_adds]])
        n_removed, n_added = np.unravel_index(np.where(scores <= 0, prices, np.inf).argmin(), scores.shape)
        if scores[n_removed, n_added] > 0:
            return None
        return TokenEdits(adds[:n_added], removals[:n_removed])

    def bound(self, tokens: Tokens) -> float:
        """With equal costs the plan is the best possible."""
        costs = self.limits.cost
        if not self._equal_costs:
            return float(costs.min())
        # Signs of structure come with other edits, so a proof must suppose that their credit is free.
        free = sum(credit for token, credit in self._credit_of_signs.items() if token not in tokens.shown)
        edits = self.plan(tokens, np.zeros(len(costs), bool), -free)
        return np.inf if edits is None else float(max(costs.min(), costs[np.concatenate(edits)].sum()))

    @cached_property
    def _equal_costs(self) -> bool:
        return len(np.unique(self.limits.cost[self.limits.rises | self.limits.falls])) <= 1

    @cached_property
    def _credit_of_signs(self) -> dict[str, float]:
        weighted = zip(self.recipe.vocabulary, self.weights.tolist(), strict=True)
        return {token: -weight for token, weight in weighted if weight < 0 and kind_of(token) == "has"}


class CappedPlanner(AdditivePlanner):
    """Additions earn credit up to the cap, and dilute the evidence."""

    scorer: CappedScorer
    pads_with_weightless = True

    def score_of(self, evidence: Array, credit: Array, length: Array) -> Array:
        return self.scorer.score_of(evidence, credit, length)

    def useful_adds(self, gained: Array, score: float) -> int:
        return MAX_CAPPED_ADDS


class LinearPlanner(AdditivePlanner):
    """Every edit takes its weight off the score."""

    scorer: LinearScorer

    def score_of(self, evidence: Array, credit: Array, length: Array) -> Array:
        return self.scorer.bias[0] + evidence - credit

    def useful_adds(self, gained: Array, score: float) -> int:
        """There is no need to look past the additions that suffice alone."""
        return int(np.searchsorted(gained, score)) + 1


class StepwisePlanner(Planner):
    """Algorithm 3, for any other scorer: edit in order of slope until the model is fooled."""

    def cheapest(self, tokens: Tokens, adds: Array, removals: Array, excess: float) -> TokenEdits | None:
        columns = np.concatenate([adds, removals])
        rate = np.abs(self.weights[columns]) / self.limits.cost[columns]
        columns = columns[np.argsort(-rate, kind="stable")][:MAX_STEPS]
        row = self.recipe.encode_samples([tokens]).toarray()
        for start in range(0, len(columns), STEPS_AT_ONCE):
            counts = np.arange(start, min(start + STEPS_AT_ONCE, len(columns))) + 1
            rows = np.repeat(row, len(counts), axis=0)
            flipped = np.arange(len(columns)) < counts[:, None]
            rows[:, columns] = np.abs(rows[:, columns] - flipped)
            passing = self.scorer.evaded(rows, self.tries)
            if passing.any():
                made = columns[: counts[passing.argmax()]]
                return TokenEdits(made[self.weights[made] < 0], made[self.weights[made] > 0])
        return None


@singledispatch
def planner_for(scorer: Scorer, recipe: MailRecipe, limits: Limits, tries: int = 1) -> Planner:
    return StepwisePlanner(scorer, recipe, limits, tries)


@planner_for.register
def _for_capped(scorer: CappedScorer, recipe: MailRecipe, limits: Limits, tries: int = 1) -> Planner:
    return CappedPlanner(scorer, recipe, limits, tries)


@planner_for.register
def _for_linear(scorer: LinearScorer, recipe: MailRecipe, limits: Limits, tries: int = 1) -> Planner:
    planner = LinearPlanner if scorer.n_members == 1 else StepwisePlanner
    return planner(scorer, recipe, limits, tries)


def _running_total(amounts: Array) -> Array:
    """The sum of the first 0, 1, 2 and so on."""
    return np.concatenate([[0.0], np.cumsum(amounts)])
