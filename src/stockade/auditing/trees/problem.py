"""What one row can reach in a forest: the leaves that lie within a budget, and what each of them takes.

A row *turns* at a node when it is edited so as to take the other child. Turns are paid for with *options*: option
`2 e` is to make edit e downwards or in any direction, and `2 e + 1` is to make it upwards.
"""

from typing import NamedTuple

import numpy as np

from stockade.auditing.trees.splits import Splits
from stockade.core.arrays import Array
from stockade.core.jit import in_place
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


class _TreePath(NamedTuple):
    """The options on the way from a tree's root to the present node."""

    slots: Array
    spent: Array  # on each number of them
    is_on: Array  # per option
    slot_of: Array  # per option: its latest slot; -1 with none


class Poser:
    """Works out what one row after another can reach. Each answer is written over the last."""

    def __init__(self, nodes: Nodes, splits: Splits, edits: Edits) -> None:
        self.nodes = nodes
        self.splits = splits
        self.edits = edits
        size = len(nodes.column)
        n_features = len(edits.edit)
        self._is_lone = edits.next_member == np.arange(n_features)
        self._per_node = np.zeros(size, np.int64), np.empty(size, np.int64)
        self._path = _TreePath(
            slots=np.empty(2 * n_features, np.int64),
            spent=np.zeros(2 * n_features + 1),
            is_on=np.zeros(2 * n_features, bool),
            slot_of=np.empty(2 * n_features, np.int64),
        )
        self._room = ReachableLeaves(
            first_leaf=np.zeros(len(nodes.roots) + 1, np.int64),
            value=np.empty(size),
            need=np.empty(size),
            last_step=np.empty(size, np.int64),
            first_claim=np.zeros(size + 1, np.int32),
            claims=np.empty(splits.total_depth, np.int32),
            slot_option=np.empty(size, np.int32),
            options=np.empty(0, np.int64),
            forks=np.empty((size // 2 + 1, 7), np.int32),
            first_fork=np.empty(n_features, np.int64),
        )

    def fixed_part(self, cells: Array, allowed: Array, pivot: Array) -> FixedPart:
        """`cells` is the encoded row, and `allowed` marks the moves that it may make."""
        row = FixedPart(*self._per_node, np.empty(len(allowed), np.int64), pivot)
        row.option.fill(-1)
        row.move_option.fill(-1)
        tallies = np.zeros((2, len(allowed) + 1), np.int64)
        _find_options(self.nodes, self.splits, self.edits.edit, cells, allowed, self._is_lone.copy(), tallies, row)
        return row

    def reachable_leaves(self, row: FixedPart, budget: float) -> ReachableLeaves:
        room = self._room
        room.first_fork.fill(-1)
        self._path.slot_of.fill(-1)
        n_slots = _list_leaves(self.nodes, self.splits.feature, self.edits.cost, row, budget, self._path, room)
        (options,) = (self._path.slot_of >= 0).nonzero()
        return room._replace(slot_option=room.slot_option[:n_slots], options=options)


@in_place
def _find_options(
    nodes: Nodes,
    splits: Splits,
    edit: Array,
    cells: Array,
    allowed: Array,
    one_way: Array,
    tallies: Array,
    row: FixedPart,
) -> None:
    """Fill in `row`. A feature stays `one_way` if each of its turns takes a move down, or else a move up."""
    ahead, option, move_option, pivot = row
    counted = tallies[0]  # the allowed moves before each move
    turns_made = tallies[1]  # as differences from move to move
    for move in range(len(allowed)):
        counted[move + 1] = counted[move] + allowed[move]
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
            option[node] = 2 * edit[feature] + (up > 0)
        if down and up:
            one_way[feature] = False
    for node in range(len(option)):
        if option[node] >= 0 and not one_way[splits.feature[node]]:
            option[node] &= ~1
    turns = 0
    for feature in range(len(pivot)):
        for move in range(splits.first_move[feature], splits.first_move[feature + 1]):
            turns += turns_made[move]
            if turns and allowed[move]:
                move_option[move] = 2 * edit[feature] + (one_way[feature] and move >= pivot[feature])


@in_place
def _list_leaves(
    nodes: Nodes, features: Array, cost: Array, row: FixedPart, budget: float, path: _TreePath, room: ReachableLeaves
) -> int:
    """Fill in `room`, and count its slots. Each tree is walked ahead before turning, and turns only within budget."""
    first_leaf, value, need, last_step, first_claim, claims, slot_option, _, forks, first_fork = room
    slots, spent, on_path, slot_of = path
    n_leaves = 0
    n_forks = 0
    n_slots = 0
    depth = 0
    for tree in range(len(nodes.roots)):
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
                    forks[n_forks, NEXT_FORK] = first_fork[features[node]]
                    first_fork[features[node]] = n_forks
                    step = 2 * n_forks
                    n_forks += 1
                node = nodes.children[node, row.ahead[node]]
            value[n_leaves] = nodes.value[node]
            need[n_leaves] = spent[depth]
            last_step[n_leaves] = step
            start = first_claim[n_leaves]
            for place in range(depth):
                claims[start + place] = slots[place]
            n_leaves += 1
            first_claim[n_leaves] = start + depth

            node = -1
            while step >= 0 and node < 0:  # back up to the nearest fork whose turn is still to be tried
                fork = step >> 1
                option = row.option[forks[fork, NODE]]
                if step & 1 == 0:
                    forks[fork, MIDDLE] = n_leaves
                    price = spent[depth] + cost[option >> 1]
                    if not on_path[option] and price <= budget:
                        if slot_of[option] < first_slot:
                            slot_of[option] = n_slots
                            slot_option[n_slots] = option
                            n_slots += 1
                        forks[fork, CHARGED] = 1
                        on_path[option] = True
                        slots[depth] = slot_of[option]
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
    return n_slots
