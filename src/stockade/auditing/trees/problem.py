"""What one row can reach in a forest: the leaves that lie within a budget, and what each of them takes.

A row *turns* at a node when it is edited so as to take the other child. Turns are paid for with *options*: option
`2 e` is to make edit e downwards or in any direction, and `2 e + 1` is to make it upwards.
"""

from typing import NamedTuple

import numpy as np

from stockade.auditing.trees.splits import Splits
from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper
from stockade.models.trees.nodes import Nodes
from stockade.models.trees.scorer_loops import goes_right


class Edits(NamedTuple):
    """Features that one edit changes together form a ring, and the edit has the number of one of them."""

    edit: Array  # per feature
    next_member: Array
    cost: Array


class FixedPart(NamedTuple):
    """What does not depend on the budget."""

    ahead: Array  # per node: the side that the untouched row takes
    option: Array  # per node: what pays for a turn there; -1 if no allowed move makes one
    move_option: Array  # per move; -1 if it is not allowed, or makes no turn
    pivot: Array  # per feature: its moves before this one go down, and the rest go up


class ReachableLeaves(NamedTuple):
    """Leaves are listed depth first, so those beneath a node are neighbours. A fork is a node that allows a turn."""

    first_leaf: Array  # per tree
    value: Array  # per leaf
    need: Array  # per leaf: the cost of its options
    last_step: Array  # per leaf: twice its nearest fork, plus 1 if it lies past the turn; -1 with no fork
    first_claim: Array  # leaf l has `claims` from `first_claim[l]` up to `first_claim[l + 1]`
    claims: Array  # the slot of each option that a leaf needs
    slot_option: Array  # a slot is a pair of a tree and an option
    options: Array  # those that some leaf needs
    forks: Array  # (forks, 7); the columns follow
    first_fork: Array  # per feature; -1 with none


NODE, START, MIDDLE, STOP, CHARGED, STEP_BEFORE, NEXT_FORK = range(7)
# Leaves from START up to MIDDLE lie ahead, and from there up to STOP past the turn. CHARGED is 1 where the path first
# needs the turn's option. NEXT_FORK is another fork on the same feature, or -1.


@compiled
def fixed_part(nodes: Nodes, splits: Splits, edits: Edits, cells: Array, allowed: Array, pivot: Array) -> FixedPart:
    """`cells` is the encoded row, and `allowed` marks the moves that it may make."""
    counted = np.zeros(len(allowed) + 1, np.int64)
    for move in range(len(allowed)):
        counted[move + 1] = counted[move] + allowed[move]
    ahead = np.zeros(len(nodes.column), np.int64)
    option = np.full(len(nodes.column), -1)
    one_way = edits.next_member == np.arange(len(pivot))  # whether each turn takes a move down, or a move up
    turns_made = np.zeros(len(allowed) + 1, np.int64)  # as differences from move to move
    for node in range(len(nodes.column)):
        if nodes.column[node] < 0:
            continue
        ahead[node] = goes_right(nodes, node, cells[nodes.column[node]])
        feature = splits.feature[node]
        if feature < 0:
            continue
        first = splits.first_move[feature]
        last = splits.first_move[feature + 1]
        middle = counted[pivot[feature]]
        sign = 1 - 2 * ahead[node]
        down = ahead[node] * (middle - counted[first])
        up = ahead[node] * (counted[last] - middle)
        turns_made[first] += ahead[node]
        turns_made[last] -= ahead[node]
        for run in range(splits.first_run[node], splits.first_run[node + 1]):
            start = counted[splits.runs[run, 0]]
            stop = counted[splits.runs[run, 1]]
            down += sign * (min(stop, middle) - min(start, middle))
            up += sign * (max(stop, middle) - max(start, middle))
            turns_made[splits.runs[run, 0]] += sign
            turns_made[splits.runs[run, 1]] -= sign
        if down or up:
            option[node] = 2 * edits.edit[feature] + (up > 0)
        if down and up:
            one_way[feature] = False
    for node in range(len(option)):
        if option[node] >= 0 and not one_way[splits.feature[node]]:
            option[node] &= ~1
    move_option = np.full(len(allowed), -1)
    turns = 0
    for feature in range(len(pivot)):
        for move in range(splits.first_move[feature], splits.first_move[feature + 1]):
            turns += turns_made[move]
            if turns and allowed[move]:
                move_option[move] = 2 * edits.edit[feature] + (one_way[feature] and move >= pivot[feature])
    return FixedPart(ahead, option, move_option, pivot)


@helper
def pose_problem(nodes: Nodes, splits: Splits, edits: Edits, row: FixedPart, budget: float) -> ReachableLeaves:
    """Walk each tree depth first, ahead before turning, and turn only while the budget lasts."""
    size = len(nodes.column)
    n_trees = len(nodes.roots)
    first_leaf = np.zeros(n_trees + 1, np.int64)
    value = np.empty(size)
    need = np.empty(size)
    last_step = np.empty(size, np.int64)
    first_claim = np.zeros(size + 1, np.int32)
    claims = np.empty(splits.total_depth, np.int32)
    slot_option = np.empty(size, np.int32)
    forks = np.empty((size // 2 + 1, 7), np.int32)
    first_fork = np.full(len(edits.edit), -1)
    slot_of = np.full(2 * len(edits.edit), -1)
    on_path = np.zeros(2 * len(edits.edit), np.bool_)
    path = np.empty(len(edits.edit) * 2, np.int64)  # the slots of the options on the way to the present node
    spent = np.zeros(len(path) + 1)
    n_leaves = 0
    n_forks = 0
    n_slots = 0
    depth = 0
    for tree in range(n_trees):
        node = nodes.roots[tree]
        first_slot = n_slots
        step = -1
        while node >= 0:
            while nodes.column[node] >= 0:
                if row.option[node] >= 0:
                    forks[n_forks, NODE] = node
                    forks[n_forks, START] = n_leaves
                    forks[n_forks, CHARGED] = 0
                    forks[n_forks, STEP_BEFORE] = step
                    forks[n_forks, NEXT_FORK] = first_fork[splits.feature[node]]
                    first_fork[splits.feature[node]] = n_forks
                    step = 2 * n_forks
                    n_forks += 1
                node = nodes.children[node, row.ahead[node]]
            value[n_leaves] = nodes.value[node]
            need[n_leaves] = spent[depth]
            last_step[n_leaves] = step
            start = first_claim[n_leaves]
            for place in range(depth):
                claims[start + place] = path[place]
            n_leaves += 1
            first_claim[n_leaves] = start + depth

            node = -1
            while step >= 0 and node < 0:  # back up to the nearest fork whose turn is still to be tried
                fork = step >> 1
                option = row.option[forks[fork, NODE]]
                if step & 1 == 0:
                    forks[fork, MIDDLE] = n_leaves
                    price = spent[depth] + edits.cost[option >> 1]
                    if not on_path[option] and price <= budget:
                        if slot_of[option] < first_slot:
                            slot_of[option] = n_slots
                            slot_option[n_slots] = option
                            n_slots += 1
                        forks[fork, CHARGED] = 1
                        on_path[option] = True
                        path[depth] = slot_of[option]
                        depth += 1
                        spent[depth] = price
                    if on_path[option]:
                        step += 1
                        node = nodes.children[forks[fork, NODE], 1 - row.ahead[forks[fork, NODE]]]
                        continue
                if forks[fork, CHARGED]:
                    on_path[option] = False
                    depth -= 1
                forks[fork, STOP] = n_leaves
                step = forks[fork, STEP_BEFORE]
        first_leaf[tree + 1] = n_leaves
    return ReachableLeaves(
        first_leaf,
        value[:n_leaves],
        need[:n_leaves],
        last_step,
        first_claim,
        claims,
        slot_option[:n_slots],
        np.flatnonzero(slot_of >= 0),
        forks,
        first_fork,
    )
