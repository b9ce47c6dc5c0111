"""The edits that a kind of sample offers to the attack on words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from stockade.core.arrays import Array

GUESS = 1e-30  # a gain that has not been measured lies between this and its half

Edits = tuple[int, ...]  # positions in an `Offer`, sorted; a word that is added twice stands twice


class EditSort(IntEnum):
    """What an edit does, by which the search groups the edits."""

    ADDITION = 0
    REMOVAL = 1
    ADDITION_ELSEWHERE = 2  # than in the main text, such as in a header
    OTHER = 3  # such as a change to another cell; each is tried once before the search starts


@dataclass(frozen=True, eq=False, kw_only=True)
class Offer:
    """The edits that one attacker can make to one sample."""

    sorts: Array  # (edits,)
    costs: Array  # (edits,); infinite for an edit that this attacker may not make
    gains: Array  # (edits, tiers): about how far each edit lowers each margin
    bound: float  # the cost proven necessary, if the sample is flagged
    is_guessed: bool = False  # whether the gains only put the edits in a likely order, and a word may count twice
    slots: Array | None = None  # (edits,): edits with the same number exclude each other
    total_cost: Callable[[Edits], float] | None = None  # where edits together do not cost the sum of their costs

    def cost_of(self, edits: Sequence[int]) -> float:
        return self.total_cost(tuple(edits)) if self.total_cost else float(self.costs[list(edits)].sum())

    def joined(self, made: Sequence[int], more: Sequence[int]) -> list[int]:
        """The edits made, and more. Of those that share a slot, the first of the new ones stays."""
        if self.slots is None:
            return [*made, *more]
        edits = [*more, *made]
        holder = {self.slots[edit]: edit for edit in reversed(edits)}
        return [edit for edit in edits if holder[self.slots[edit]] == edit]


def guessed_gains(lists: Array) -> Array:
    """`Offer.gains` for edits that stand in order of promise within each list; `lists` numbers each edit's list.

    They are so small that any gain that the search measures goes before them.
    """
    order = np.argsort(lists, kind="stable")
    ranks = np.empty(len(lists))
    ranks[order] = np.arange(len(lists)) - np.searchsorted(lists[order], lists[order])
    return (GUESS / 2 * (1 + 1 / (1 + ranks)))[:, None]
