"""How low a forest's score can go in one branch of the search.

Each tree has a *base*: its lowest leaf that needs no further option. A lower leaf needs some, and its advantage over
the base is credited to them, so that for every leaf

    base - value <= the sum of the tree's credits to the options that the leaf needs.

Then no set of options can take more off the sum of the bases than its credits over all trees, and the best set that
the budget can buy is bounded by a fractional knapsack.
"""

from typing import NamedTuple

import numpy as np

from stockade.auditing.trees.problem import ReachableLeaves
from stockade.core.arrays import Array
from stockade.core.jit import inlined


class Branch(NamedTuple):
    """What has been decided so far."""

    need: Array  # per leaf: the cost of its options that are not yet bought; inf once it is ruled out
    live: Array  # the leaves that may still be reached
    first_live: Array  # per tree
    bought: Array  # per option
    open_moves: Array  # for the features of bought options: the moves that are still possible
    may_stay: Array  # per feature: whether it may still keep its value
    left: Array  # of the budget: one number, in an array so that it can change


class BoundScratch(NamedTuple):
    """Arrays that every branch writes over."""

    base: Array  # per tree
    credit: Array  # per slot
    total: Array  # per option: its credits in all trees
    leaves: Array
    advantage: Array  # of each of `leaves`


@inlined
def drop_dead_leaves(problem: ReachableLeaves, branch: Branch, free: float, base: Array) -> tuple[float, float]:
    """Shorten `live`, fill in `base`, and add up the lowest leaves and the bases. A need below `free` is none."""
    kept = 0
    start = 0
    floor = 0.0
    bases = 0.0
    left = branch.left[0]
    for tree in range(len(base)):
        lowest = np.inf
        lowest_free = np.inf
        stop = branch.first_live[tree + 1]
        for place in range(start, stop):
            leaf = branch.live[place]
            need = branch.need[leaf]
            affordable = need <= left
            branch.live[kept] = leaf
            kept += affordable
            lowest = min(lowest, problem.value[leaf] if affordable else np.inf)
            lowest_free = min(lowest_free, problem.value[leaf] if need < free else np.inf)
        start = stop
        branch.first_live[tree + 1] = kept
        base[tree] = lowest_free
        floor += lowest
        bases += lowest_free
    return floor, bases


@inlined
def promising_option(
    problem: ReachableLeaves, branch: Branch, cost: Array, excess: float, scratch: BoundScratch
) -> int:
    """The option to branch on; -1 if what the budget can still buy cannot take `excess` off the bases."""
    n_shared = _credit_sole_options(problem, branch, scratch)
    strongest = _best_rate(problem, cost, scratch.total)
    _credit_shared_leaves(problem, n_shared, scratch)
    if strongest < 0:
        strongest = _best_rate(problem, cost, scratch.total)
    left = branch.left[0]
    while left > 0:
        option = _best_rate(problem, cost, scratch.total)
        if option < 0:
            break
        excess -= scratch.total[option] * min(1.0, left / cost[option >> 1])
        if excess <= 0:
            return strongest
        left -= cost[option >> 1]
        scratch.total[option] = 0.0
    return -1


@inlined
def _credit_sole_options(problem: ReachableLeaves, branch: Branch, scratch: BoundScratch) -> int:
    """Credit the leaves that need one option. Those that need several are listed in `scratch`, and counted."""
    count = 0
    for tree in range(len(scratch.base)):
        for place in range(branch.first_live[tree], branch.first_live[tree + 1]):
            leaf = branch.live[place]
            advantage = scratch.base[tree] - problem.value[leaf]
            scratch.leaves[count] = leaf
            scratch.advantage[count] = advantage
            count += advantage > 0
    for slot in range(len(problem.slot_option)):
        scratch.credit[slot] = 0.0
    n_shared = 0
    for place in range(count):
        leaf = scratch.leaves[place]
        n_needed = 0
        slot = 0
        for claim in range(problem.first_claim[leaf], problem.first_claim[leaf + 1]):
            needed = not branch.bought[problem.slot_option[problem.claims[claim]]]
            n_needed += needed
            slot = problem.claims[claim] if needed else slot
        if n_needed == 1:
            scratch.credit[slot] = max(scratch.credit[slot], scratch.advantage[place])
        else:
            scratch.leaves[n_shared] = leaf
            scratch.advantage[n_shared] = scratch.advantage[place]
            n_shared += 1
    for option in problem.options:
        scratch.total[option] = np.inf if branch.bought[option] else 0.0
    for slot in range(len(problem.slot_option)):
        scratch.total[problem.slot_option[slot]] += scratch.credit[slot]
    return n_shared


@inlined
def _credit_shared_leaves(problem: ReachableLeaves, count: int, scratch: BoundScratch) -> None:
    """What a leaf still lacks goes to its option with the least credit, which the knapsack is least likely to take."""
    for place in range(count):
        leaf = scratch.leaves[place]
        lacking = scratch.advantage[place]
        poorest = 0
        least = np.inf
        for claim in range(problem.first_claim[leaf], problem.first_claim[leaf + 1]):
            slot = problem.claims[claim]
            lacking -= scratch.credit[slot]
            if scratch.total[problem.slot_option[slot]] < least:
                least = scratch.total[problem.slot_option[slot]]
                poorest = slot
        if lacking > 0:
            scratch.credit[poorest] += lacking
            scratch.total[problem.slot_option[poorest]] += lacking


@inlined
def _best_rate(problem: ReachableLeaves, cost: Array, total: Array) -> int:
    """The option not yet bought that has the most credit for its cost; -1 if none has any."""
    best = -1
    best_rate = 0.0
    for option in problem.options:
        if best_rate * cost[option >> 1] < total[option] < np.inf:
            best = option
            best_rate = total[option] / cost[option >> 1]
    return best
