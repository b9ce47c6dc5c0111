"""Choosing which tokens to add to a message and which to reword. Plans are on tokens, and may fail in the message."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.sparse_rows import SparseRows
from stockade.kinds.mail.evasion.bounds import Bound, bound_for, fewest_adds, running_total
from stockade.kinds.mail.evasion.edits import EditRules
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.token_sources import TokenSource
from stockade.kinds.mail.features.tokens import Tokens
from stockade.kinds.mail.weights import summed_parts, token_weights
from stockade.models.scorer import Scorer
from stockade.models.tokens.sums import SumScorer

MAX_ADDS = 1200
MAX_STEPS = 300  # for banks and kernels
STEPS_AT_ONCE = 16
SIDE_INTEREST = 0.2  # how much the other tiers count, when edits are ranked for one


class TokenEdits(NamedTuple):
    """Columns of `edit_columns`."""

    added: Array
    removed: Array

    def then(self, other: "TokenEdits") -> "TokenEdits":
        return TokenEdits(np.concatenate([self.added, other.added]), np.concatenate([self.removed, other.removed]))


NO_EDITS = TokenEdits(np.empty(0, np.int64), np.empty(0, np.int64))


class Planner(ABC):
    """One attacker's knowledge of one model."""

    def __init__(self, scorer: Scorer, recipe: MailRecipe, rules: EditRules, tries: int = 1) -> None:
        self.scorer = scorer
        self.recipe = recipe
        self.rules = rules
        self.tries = tries
        self.n_tokens = len(recipe.vocabulary)
        self.weights = token_weights(scorer)[: self.n_tokens]
        self.costs = rules.limits.cost[: self.n_tokens]

    @abstractmethod
    def plan(self, row: SparseRows, barred: Array, excess: Array) -> TokenEdits | None:
        """Cheap edits, to none of the `barred` tokens, that bring each of the `margins` plus its `excess` to zero."""

    def margins(self, row: SparseRows) -> Array:
        """The scores that must all fall to zero."""
        return self.scorer.scores(row)

    def bound(self, tokens: Tokens, row: SparseRows) -> float:
        """The cost proven necessary for a flagged message; 0 if nothing is proven."""
        return 0.0

    def tokens_in(self, row: SparseRows) -> Array:
        return row.indices[row.indices < self.n_tokens]

    def _best_first(self, columns: Array, gains: Array) -> Array:
        """By gain for their cost. Among equals, plain words lead."""
        return columns[np.lexsort((self._awkwardness[columns], -gains[columns] / self.costs[columns]))]

    @cached_property
    def _awkwardness(self) -> Array:
        return np.array(
            [2 * (not token.isalpha()) + (not token.isascii() or len(token) < 4) for token in self.recipe.vocabulary]
        )


class _Padding(NamedTuple):
    """Additions in the order that suits one tier, and what each does to every tier's sums."""

    gains: Array  # per token, the weights by which they were ranked
    columns: Array
    changes: list[Array]


class SumsPlanner(Planner):
    """For tiers whose scores follow from sums, so that any mix of edits can be tried without encoding it.

    Tiers that read no words are beaten first, each with its own best additions. The others are beaten together: for
    every number of the heaviest words reworded, the fewest additions are found by bisection.
    """

    @cached_property
    def _tiers(self) -> tuple[SumScorer, ...]:
        return summed_parts(self.scorer)

    @cached_property
    def _bounds(self) -> list[Bound]:
        return [bound_for(tier, self.recipe, self.rules) for tier in self._tiers]

    @cached_property
    def _reads_words(self) -> Array:
        is_word = self.rules.origins == TokenSource.WORD
        return np.array([tier.slopes[: self.n_tokens][is_word].any() for tier in self._tiers])

    def margins(self, row: SparseRows) -> Array:
        return np.array([tier.scores(row)[0] for tier in self._tiers])

    def bound(self, tokens: Tokens, row: SparseRows) -> float:
        firing = [bound for bound, margin in zip(self._bounds, self.margins(row), strict=True) if margin > 0]
        return max((bound.cost(tokens, row) for bound in firing), default=0.0)

    @cached_property
    def _paddings(self) -> list[_Padding]:
        paddings = []
        is_word = self.rules.origins == TokenSource.WORD
        for tier, reads_words in zip(self._tiers, self._reads_words, strict=True):
            own = tier.slopes[: self.n_tokens]
            gains = own + SIDE_INTEREST * (self.weights - own)
            helps = (own < 0) | (reads_words & is_word & (gains <= 0))  # a word without weight still lengthens
            # Where the length counts only words, no other token is as good as one.
            ranked = self._best_first(
                np.flatnonzero(self.rules.adds & helps), -gains * np.where(is_word | ~reads_words, 1, 0.5)
            )
            columns = ranked[: 2 * MAX_ADDS]
            rows = self.recipe.additions(columns, is_word[columns])
            paddings.append(_Padding(gains, columns, [other.sums(rows) for other in self._tiers]))
        return paddings

    def plan(self, row: SparseRows, barred: Array, excess: Array) -> TokenEdits | None:
        sums = [tier.sums(row)[0] for tier in self._tiers]
        unusable = barred.copy()
        unusable[self.tokens_in(row)] = True
        made = NO_EDITS
        for group in [*np.flatnonzero(~self._reads_words)[:, None], np.flatnonzero(self._reads_words)]:
            firing = [int(tier) for tier in group if self._tiers[tier].score_of(sums[tier]) + excess[tier] > 0]
            if not firing:
                continue
            plans = [self._cheapest(lead, group, sums, excess, row, barred, unusable) for lead in firing]
            best = min(filter(None, plans), key=lambda plan: self.costs[np.concatenate(plan[0])].sum(), default=None)
            if best is None:
                return None
            edits, sums = best
            unusable[edits.added] = True
            made = made.then(edits)
        return made

    def _cheapest(
        self, lead: int, group: Array, sums: list[Array], excess: Array, row: SparseRows, barred: Array, unusable: Array
    ) -> tuple[TokenEdits, list[Array]] | None:
        """Beat a group of tiers with edits ranked for the leading one. Returns the edits and every tier's new sums."""
        padding = self._paddings[lead]
        usable = np.flatnonzero(~unusable[padding.columns])[:MAX_ADDS]
        present = self.tokens_in(row)
        removable = self.rules.removals[present] & ~barred[present] & (padding.gains[present] > 0)
        removals = self._best_first(present[removable & self._reads_words[lead]], padding.gains)
        rewordings = self._rewordings(row, removals)
        kept = {tier: sums[tier] - running_total(self._tiers[tier].sums(rewordings)) for tier in group}
        gained = {tier: running_total(padding.changes[tier][usable]) for tier in group}

        def passes(n_added: Array) -> Array:
            scores = [self._tiers[tier].score_of(kept[tier] + gained[tier][n_added]) + excess[tier] for tier in group]
            return np.max(scores, axis=0) <= 0

        n_added = fewest_adds(passes, len(removals) + 1, len(usable))
        add_prices = np.append(running_total(self.costs[padding.columns[usable]]), np.inf)
        prices = running_total(self.costs[removals]) + add_prices[n_added]
        n_removed = int(prices.argmin())
        if np.isinf(prices[n_removed]):
            return None
        chosen = usable[: n_added[n_removed]]
        after = [own + changes[chosen].sum(axis=0) for own, changes in zip(sums, padding.changes, strict=True)]
        return TokenEdits(padding.columns[chosen], removals[:n_removed]), after

    def _rewordings(self, row: SparseRows, removals: Array) -> SparseRows:
        """A row for each of these words in turn, with the cells that go when it does: its own and its pairs'."""
        n_cells = len(row.indices) - self.recipe.has_length
        words = self.recipe.words_in(row.indices[:n_cells])
        turn = np.full(self.n_tokens, len(removals))
        turn[removals] = np.arange(len(removals))
        turns = turn[words].min(axis=1)
        gone = np.flatnonzero(turns < len(removals))
        return SparseRows.of_cells(turns[gone], row.indices[gone], row.data[gone], (len(removals), row.shape[1]))


class StepwisePlanner(Planner):
    """Algorithm 3, for any other scorer: edit in order of slope until the model is fooled."""

    def plan(self, row: SparseRows, barred: Array, excess: Array) -> TokenEdits | None:
        start = row.toarray()
        present = start[0, : self.n_tokens] > 0
        helps = np.where(present, self.rules.removals & (self.weights > 0), self.rules.adds & (self.weights < 0))
        columns = self._best_first(np.flatnonzero(helps & ~barred), np.abs(self.weights))[:MAX_STEPS]
        for first in range(0, len(columns), STEPS_AT_ONCE):
            counts = np.arange(first, min(first + STEPS_AT_ONCE, len(columns))) + 1
            rows = np.repeat(start, len(counts), axis=0)
            flipped = np.arange(len(columns)) < counts[:, None]
            rows[:, columns] = np.abs(rows[:, columns] - flipped)
            passing = self.scorer.evaded(rows, self.tries)
            if passing.any():
                made = columns[: counts[passing.argmax()]]
                return TokenEdits(made[~present[made]], made[present[made]])
        return None


def planner_for(scorer: Scorer, recipe: MailRecipe, rules: EditRules, tries: int = 1) -> Planner:
    planner = SumsPlanner if summed_parts(scorer) else StepwisePlanner
    return planner(scorer, recipe, rules, tries)
