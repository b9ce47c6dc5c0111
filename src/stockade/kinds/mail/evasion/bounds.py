"""The least that it can cost to get a flagged message past a model, whatever real edits `EditRules` allows.

For a capped scorer: hand the attacker every side effect for nothing, let each addition earn the most credit that is
left and lengthen the message too, and let each rewording take the heaviest word that is left. No real edits do more,
so the cheapest mix of those that passes is a lower bound. The whole model's bound is the best of its tiers'.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, singledispatch

import numpy as np

from stockade.core.arrays import Array
from stockade.core.bulk import compiled_in_bulk
from stockade.core.sparse_rows import SparseRows
from stockade.kinds.mail.evasion.edits import EditRules
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.token_sources import TokenSource
from stockade.kinds.mail.features.tokens import Tokens
from stockade.models.tokens.capped_scorer import CONTENT, CREDIT, LENGTH, LONGEST, N_SUMS, PLAIN, CappedScorer
from stockade.models.tokens.grouped_scorer import GroupedScorer, group_scale
from stockade.models.tokens.sums import SumScorer

MOST_ADDS = 2000  # that are counted one by one; one more stands for all the rest


def fewest_adds(passes: Callable[[Array], Array], n_mixes: int, most: int) -> Array:
    """For each of several mixes of other edits, the fewest additions with which it passes, or `most` + 1.

    `passes` takes a number of additions for each mix. It must never turn false as a number grows.
    """
    low = np.zeros(n_mixes, np.int64)
    high = np.full(n_mixes, most + 1)
    for _ in range((most + 1).bit_length()):
        middle = (low + high) // 2
        enough = passes(np.minimum(middle, most)) | (middle > most)
        high = np.where(enough, middle, high)
        low = np.where(enough, low, middle + 1)
    return high


def running_total(amounts: Array) -> Array:
    """The sum of the first 0, 1, 2 and so on, along the first axis."""
    totals = np.zeros((len(amounts) + 1, *amounts.shape[1:]))
    width = math.prod(amounts.shape[1:])
    _accumulate(np.ascontiguousarray(amounts, np.float64).reshape(-1), width, totals.reshape(-1))
    return totals


@compiled_in_bulk()
def _accumulate(amounts: Array, width: int, totals: Array) -> None:
    """NumPy's `cumsum` is slow along any axis but the last."""
    for cell in range(len(amounts)):
        totals[cell + width] = totals[cell] + amounts[cell]


@dataclass(frozen=True, eq=False)
class Bound:
    """Proves nothing. A subclass proves what it can about one type of tier."""

    scorer: SumScorer
    recipe: MailRecipe
    rules: EditRules

    def cost(self, tokens: Tokens, row: SparseRows) -> float:
        """For a message on which the tier fires."""
        return 0.0


class GroupedBound(Bound):
    """Enough edits outweigh anything in a view. So it proves only that a message which still fires, with every token
    within the attacker's reach at its worst, cannot evade at all.
    """

    scorer: GroupedScorer

    @cached_property
    def _reach(self) -> tuple[Array, Array]:
        """Marks the columns that can be taken from a message, and those that can be brought to it."""
        rules = self.rules
        moved = rules.side_effects | (rules.forgeable & rules.may_forge)
        taken = moved | rules.removals
        brought = moved | rules.brought | rules.adds
        if rules.added_origins & {TokenSource.LINK, TokenSource.URL}:
            brought |= np.isin(rules.origins, (TokenSource.LINK, TokenSource.URL))
        pairs_move = TokenSource.WORD in rules.added_origins | rules.reworded_origins
        pairs = np.full(self.scorer.n_columns - len(moved), pairs_move)
        return np.r_[taken, pairs], np.r_[brought, pairs]

    @cached_property
    def _gain(self) -> tuple[Array, Array]:
        """By group, the most credit and the most mass that can be brought."""
        return self._by_group(np.flatnonzero(self._reach[1]), -1)

    def _by_group(self, columns: Array, sign: int) -> tuple[Array, Array]:
        view = self.scorer
        pulls = np.maximum(sign * view.pulls[columns], 0)
        groups = view.groups[columns]
        return np.bincount(groups, pulls, len(view.ceilings)), np.bincount(
            groups, view.masses[columns], len(view.ceilings)
        )

    def cost(self, tokens: Tokens, row: SparseRows) -> float:
        view = self.scorer
        if self.rules.own_side_effects(tokens):
            return 0.0
        shown = row.indices[row.data > 0]
        pulls, _, masses, _ = view.sums(row)[0].reshape(4, -1)
        lost, lost_mass = self._by_group(shown[self._reach[0][shown]], 1)
        credit, gained_mass = self._gain
        least = pulls - lost - credit
        worst_mass = np.where(least > 0, masses + gained_mass, masses - lost_mass)
        score = view.bias + np.minimum(least * group_scale(worst_mass), view.ceilings).sum()
        return np.inf if score > 1e-6 else 0.0


class CappedBound(Bound):
    scorer: CappedScorer

    @cached_property
    def _weights(self) -> Array:
        return self.scorer.weights[: len(self.rules.vocabulary)]

    @cached_property
    def _paddings(self) -> Array:
        """The tokens that may be added and earn credit, the most first."""
        columns = np.flatnonzero(self.rules.adds & (self._weights < 0))
        return columns[np.argsort(self._weights[columns], kind="stable")]

    @cached_property
    def _prices(self) -> tuple[float, float, int]:
        """The least costs of an addition and of a rewording, and how many additions there are to make."""
        rules = self.rules
        limits = rules.limits
        adding = limits.cost[:-1][limits.rises[:-1]].min(initial=np.inf)
        rewording = limits.cost[limits.falls].min(initial=np.inf)
        return float(adding), float(rewording), MOST_ADDS if rules.adds_other_words else int(rules.adds.sum())

    @cached_property
    def _moved(self) -> dict[bool, tuple[Array, Array]]:
        """Without and with forging: which tokens can be taken away, and those whose credit can be brought."""
        rules = self.rules
        taken = {False: rules.side_effects, True: rules.side_effects | rules.forgeable}
        return {
            forged: (own, np.flatnonzero((own | rules.brought) & (self._weights < 0))) for forged, own in taken.items()
        }

    @cached_property
    def _route_credit(self) -> Array:
        return np.flatnonzero((self.rules.origins == TokenSource.ROUTE) & (self._weights < 0))

    def cost(self, tokens: Tokens, row: SparseRows) -> float:
        position = self.recipe.position
        own = np.array(
            [position[token] for token in self.rules.own_side_effects(tokens) if token in position], np.int64
        )
        stretched = bool(self.rules.unspaced_words(tokens)) or self.rules.settles_doubts(tokens)
        cost = self._cheapest(*self._with_side_effects(row, own, stretched, forged=False))
        if self.rules.may_forge:
            forging = self.rules.limits.cost[self.rules.forged]
            cost = min(cost, forging + self._cheapest(*self._with_side_effects(row, own, stretched, forged=True)))
        return cost

    def _with_side_effects(
        self, row: SparseRows, own: Array, stretched: bool, forged: bool
    ) -> tuple[Array, Array, Array]:
        """The sums once the side effects have done their worst, the tokens left, and the shown ones."""
        weights = self._weights
        taken, credit = self._moved[forged]
        is_token = row.indices < len(weights)
        columns = row.indices[is_token]
        shown = columns[row.data[is_token] > 0]
        lost = columns[(taken[columns] | np.isin(columns, own)) & (weights[columns] > 0)]
        gained = np.union1d(credit, own[weights[own] < 0])
        if (
            forged and not (self.rules.origins[columns] == TokenSource.ROUTE).any()
        ):  # no server's line stands above its own
            gained = np.union1d(gained, self._route_credit)
        gained = np.setdiff1d(gained, shown, assume_unique=True)
        roles = self.scorer.roles
        sums = self.scorer.sums(row)[0]
        sums += np.bincount(roles[gained], weights[gained], N_SUMS) - np.bincount(roles[lost], weights[lost], N_SUMS)
        if stretched or (forged and self.recipe.length_counts_header):
            sums[LENGTH] = LONGEST
        return sums, np.setdiff1d(columns, lost, assume_unique=True), shown

    def _cheapest(self, sums: Array, left: Array, shown: Array) -> float:
        weights = self._weights
        add_price, rewording_price, most_adds = self._prices
        removable = left[self.rules.removals[left] & (weights[left] > 0)]
        lost = running_total(np.sort(weights[removable])[::-1])
        best = self._paddings[: MOST_ADDS + len(shown)]
        credits = weights[best[~np.isin(best, shown)]][:MOST_ADDS]
        gained = running_total(np.pad(credits, (0, max(min(most_adds, LONGEST) - len(credits), 0))))
        if len(credits) == MOST_ADDS:
            gained = np.append(gained, weights[self._paddings].sum())
        is_plain = not self.scorer.caps.credit  # a linear model

        def passes(n_added: Array) -> Array:
            edited = np.tile(sums, (len(lost), 1))
            edited[:, PLAIN if is_plain else CONTENT] -= lost
            edited[:, PLAIN if is_plain else CREDIT] += gained[n_added]
            edited[:, LENGTH] += n_added
            return self.scorer.score_of(edited) <= 1e-9

        n_added = fewest_adds(passes, len(lost), len(gained) - 1)
        n_reworded = np.flatnonzero(n_added < len(gained))
        costs = _priced(n_added[n_reworded], add_price) + _priced(n_reworded, rewording_price)
        return float(costs.min(initial=np.inf))


def _priced(counts: Array, price: float) -> Array:
    """An edit that is not allowed has no finite price, and is never made."""
    return counts * (price if np.isfinite(price) else 0.0)


@singledispatch
def bound_for(scorer: SumScorer, recipe: MailRecipe, rules: EditRules) -> Bound:
    return Bound(scorer, recipe, rules)


@bound_for.register
def _for_view(scorer: GroupedScorer, recipe: MailRecipe, rules: EditRules) -> Bound:
    return GroupedBound(scorer, recipe, rules)


@bound_for.register
def _for_capped(scorer: CappedScorer, recipe: MailRecipe, rules: EditRules) -> Bound:
    return CappedBound(scorer, recipe, rules)
