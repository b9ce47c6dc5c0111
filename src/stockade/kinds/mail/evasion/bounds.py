"""The least that it can cost to get a flagged message past a model, whatever real edits `EditRules` allows.

For a guard: hand the attacker every side effect for nothing, let each addition earn the most credit that is left and
lengthen the message too, and let each rewording take the heaviest word that is left. No real edits do more, so the
cheapest mix of those that passes is a lower bound. The whole model's bound is the best of its tiers'.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stockade.core.arrays import Array
from stockade.core.sparse_rows import SparseRows
from stockade.kinds.mail.edits import EditRules
from stockade.kinds.mail.evasion.side_effects import Reach, SideEffects
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.token_sources import TokenSource
from stockade.kinds.mail.features.tokens import Tokens
from stockade.kinds.mail.weights import summed_parts
from stockade.models.scorer import Scorer
from stockade.models.tokens import heaviest_scorer as heaviest
from stockade.models.tokens.balance_scorer import BalanceScorer
from stockade.models.tokens.capped_scorer import CONTENT, CREDIT, LENGTH, PLAIN, CappedScorer
from stockade.models.tokens.grouped_scorer import GroupedScorer, group_scale
from stockade.models.tokens.sums import SumScorer

MOST_ADDS = heaviest.LONGEST  # that are counted one by one; past them no scorer dilutes further
ROUNDING = 1e-9


class Proof:
    """What is proven about one model against one attacker."""

    def __init__(self, scorer: Scorer, recipe: MailRecipe, rules: EditRules) -> None:
        self._recipe = recipe
        self._rules = rules
        self._side_effects = SideEffects(recipe, rules)
        self._bounds = [_BOUNDS[type(tier)](tier, rules) for tier in summed_parts(scorer)]

    def cost(self, tokens: Tokens) -> float:
        """The cost that is necessary for a flagged message to pass. It is at least that of one edit."""
        rules = self._rules
        row = self._recipe.encode_samples([tokens])
        firing = [bound for bound in self._bounds if bound.scorer.scores(row)[0] > 0]
        if not firing:
            return rules.least_cost

        def hardest(forged: bool) -> float:
            reach = self._side_effects.on(tokens, row, forged)
            return max(bound.cost(row, reach) for bound in firing)

        cost = hardest(forged=False)
        if rules.may_forge:
            cost = min(cost, rules.limits.cost[rules.forged] + hardest(forged=True))
        return max(rules.least_cost, float(cost))


@dataclass(frozen=True, eq=False)
class _Bound(ABC):
    """A subclass proves what it can about one type of tier."""

    scorer: SumScorer
    rules: EditRules

    @abstractmethod
    def cost(self, row: SparseRows, reach: Reach) -> float:
        """For a message on which the tier fires; 0 if nothing is proven."""


def _worst_row(row: SparseRows, weights: Array, taken: Array, brought: Array) -> SparseRows:
    """The row without the evidence that can be taken, and showing the credit that can be brought.

    `weights` and the two masks have an entry for each token. The row's later cells stay.
    """
    is_token = row.indices < len(weights)
    columns = row.indices[is_token]
    gained = brought & (weights < 0)
    stays = ~is_token
    stays[is_token] = ~(taken[columns] & (weights[columns] > 0)) & ~gained[columns]
    cells = np.r_[row.indices[stays], np.flatnonzero(gained)]
    data = np.r_[row.data[stays], np.ones(gained.sum())]
    return SparseRows.of_cells(np.zeros(len(cells), np.int64), cells, data, row.shape)


class _GroupedBound(_Bound):
    """Enough edits outweigh anything in a linear score. So this proves only that a message which still fires, with
    every token within the attacker's reach at its worst, cannot evade at all.
    """

    @property
    def _grouped(self) -> GroupedScorer:
        assert isinstance(self.scorer, GroupedScorer)
        return self.scorer

    @cached_property
    def _is_open_to_words(self) -> bool:
        """Edits to the body move pairs of words and hide others, so a tier that reads them is given up."""
        is_of_body = np.ones(self.scorer.n_columns, bool)
        is_of_body[: len(self.rules.sources)] = self.rules.sources == TokenSource.WORD
        return self.rules.edits_body and bool(self._grouped.masses[is_of_body].any())

    def cost(self, row: SparseRows, reach: Reach) -> float:
        if self._is_open_to_words:
            return 0.0
        least = self._least_score(row, reach.taken | self.rules.removals, reach.brought | self.rules.adds)
        return np.inf if least > 1e-6 else 0.0

    def _least_score(self, row: SparseRows, taken: Array, brought: Array) -> float:
        scorer = self._grouped
        shown = row.indices[(row.data > 0) & (row.indices < len(taken))]
        pulls, _, masses, _ = scorer.sums(row)[0].reshape(4, -1)
        lost, lost_mass = self._by_group(shown[taken[shown]], 1)
        credit, gained_mass = self._by_group(np.flatnonzero(brought), -1)
        if scorer.needed is not None and masses[scorer.needed] - lost_mass[scorer.needed] <= ROUNDING:
            return -np.inf
        least = pulls - lost - credit
        worst_mass = np.where(least > 0, masses + gained_mass, masses - lost_mass)
        return scorer.bias + float(np.minimum(least * group_scale(worst_mass), scorer.ceilings).sum())

    def _by_group(self, columns: Array, sign: int) -> tuple[Array, Array]:
        """For each group, the pull of these columns in one direction, and their mass."""
        scorer = self._grouped
        groups = scorer.groups[columns]
        pulls = np.maximum(sign * scorer.pulls[columns], 0)
        n_groups = len(scorer.ceilings)
        return np.bincount(groups, pulls, n_groups), np.bincount(groups, scorer.masses[columns], n_groups)


class _BalanceBound(_GroupedBound):
    """The same, with the balance at its lowest too. It falls with each loss of evidence and each gain of credit."""

    scorer: BalanceScorer

    @property
    def _grouped(self) -> GroupedScorer:
        return self.scorer.grouped

    def _least_score(self, row: SparseRows, taken: Array, brought: Array) -> float:
        worst = _worst_row(row, self.scorer.odds[: len(taken)], taken, brought)
        balance = self.scorer.scores(worst)[0] - self._grouped.scores(worst)[0]
        return super()._least_score(row, taken, brought) + float(balance)


class _Rewordings(NamedTuple):
    """Each way to share some number of rewordings among a guard's totals."""

    counts: Array  # (ways,)
    losses: Array  # (ways, totals)


class _CappedBound(_Bound):
    """The proof in the module's docstring."""

    scorer: CappedScorer | heaviest.HeaviestScorer

    def _totals(self, row: SparseRows) -> Array:
        """What `score_of` takes, for a score that is no higher than the row's."""
        return self.scorer.sums(row)[0]

    def _n_counted(self, role: int) -> int | None:
        """How many of a role's weights count, the heaviest first; None for all."""
        return None

    @cached_property
    def _weights(self) -> Array:
        return self.scorer.weights[: len(self.rules.vocabulary)]

    @cached_property
    def _paddings(self) -> Array:
        """The tokens that may be added and earn credit, the most first."""
        columns = np.flatnonzero(self.rules.adds & (self._weights < 0))
        return columns[np.argsort(self._weights[columns], kind="stable")]

    @cached_property
    def _credit_total(self) -> int:
        """Where additions do the most: outside the caps if any of them can be, as in a linear model."""
        return PLAIN if (self.scorer.roles[self._paddings] == PLAIN).any() else CREDIT

    @cached_property
    def _prices(self) -> tuple[float, float, int]:
        """The least costs of an addition and of a rewording, or 0 if there is none, and how many additions count."""
        rules = self.rules
        limits = rules.limits
        prices = [limits.cost[:-1][limits.rises[:-1]], limits.cost[limits.falls]]
        adding, rewording = (float(costs.min()) if len(costs) else 0.0 for costs in prices)
        return adding, rewording, MOST_ADDS if rules.adds_other_words else min(int(rules.adds.sum()), MOST_ADDS)

    def cost(self, row: SparseRows, reach: Reach) -> float:
        brought = reach.brought.copy()
        rivals = reach.rivals[brought[reach.rivals]]
        brought[rivals[np.argsort(self._weights[rivals])[1:]]] = False  # all but the one with the most credit
        worst = _worst_row(row, self._weights, reach.taken, brought)
        totals = self._totals(worst)
        totals[LENGTH] = min(totals[LENGTH] + reach.lengthening, MOST_ADDS)
        is_token = worst.indices < len(self._weights)
        rewordings = self._rewordings(worst.indices[is_token], len(totals))
        credits = self._credits(worst.indices[is_token & (worst.data > 0)])

        def passes(n_added: Array) -> Array:
            edited = totals - rewordings.losses
            edited[:, self._credit_total] += credits[n_added]
            edited[:, LENGTH] += n_added
            return self.scorer.score_of(edited) <= ROUNDING

        n_added = _fewest_adds(passes, len(rewordings.counts), len(credits) - 1)
        add_price, rewording_price, _ = self._prices
        costs = n_added * add_price + rewordings.counts * rewording_price
        return float(costs[n_added < len(credits)].min(initial=np.inf))

    def _credits(self, shown: Array) -> Array:
        """The most that 0, 1, 2 and more additions earn. Past `MOST_ADDS`, one more stands for all the rest."""
        most = self._prices[2]
        weights = self._weights[self._paddings[~np.isin(self._paddings, shown)]]
        credits = _running_total(np.pad(weights[:most], (0, max(most - len(weights), 0))))
        return np.append(credits, weights.sum()) if len(weights) > most else credits

    def _rewordings(self, present: Array, n_totals: int) -> _Rewordings:
        evidence = present[self._weights[present] > 0]
        evidence = evidence[np.argsort(-self._weights[evidence], kind="stable")]
        roles = self.scorer.roles[evidence]
        removable = self.rules.removals[evidence]
        counts = np.zeros(1, np.int64)
        losses = np.zeros((1, n_totals))
        for role in np.unique(roles[removable]).tolist():
            loose, fixed = (self._weights[evidence[(roles == role) & side]] for side in (removable, ~removable))
            lost = _lost_weight(loose, fixed, self._n_counted(role))
            counts = np.add.outer(np.arange(len(lost)), counts).ravel()
            losses = np.tile(losses, (len(lost), 1))
            losses[:, role] = np.repeat(lost, len(losses) // len(lost))
        return _Rewordings(counts, losses)


class _HeaviestBound(_CappedBound):
    """It rests on the reading with the hidden tokens, which loses nothing when an edit hides a word."""

    def _totals(self, row: SparseRows) -> Array:
        return self.scorer.sums(row)[0, heaviest.N_TOTALS :]

    def _n_counted(self, role: int) -> int | None:
        return {CONTENT: heaviest.HEAVIEST_CONTENT, heaviest.UNDILUTED: heaviest.HEAVIEST_UNDILUTED}.get(role)


_BOUNDS: dict[type, type[_Bound]] = {
    GroupedScorer: _GroupedBound,
    BalanceScorer: _BalanceBound,
    CappedScorer: _CappedBound,
    heaviest.HeaviestScorer: _HeaviestBound,
}


def _lost_weight(loose: Array, fixed: Array, n_counted: int | None) -> Array:
    """What a total loses with the first 0, 1, 2 and so on of the `loose` weights. Both arrays are sorted downwards."""
    if n_counted is None:
        return _running_total(loose)
    next_loose = sliding_window_view(np.pad(loose, (0, n_counted)), n_counted)
    candidates = np.hstack([next_loose, np.tile(fixed[:n_counted], (len(next_loose), 1))])
    totals = np.sort(candidates)[:, -n_counted:].sum(axis=1)
    return totals[0] - totals


def _fewest_adds(passes: Callable[[Array], Array], n_mixes: int, most: int) -> Array:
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


def _running_total(amounts: Array) -> Array:
    """The sum of the first 0, 1, 2 and so on."""
    return np.r_[0.0, np.cumsum(amounts)]
