"""Whether a row can bring a forest's score down to a goal within a budget, by depth-first branch and bound.

While the bases (see `bound.py`) add up to more than the goal, the search branches on buying an option or doing
without it. Once they are low enough, it looks for values that reach every tree's base together. Where two trees want
different values, it branches on the test that they disagree about.
"""

from typing import Any, NamedTuple

import numpy as np

from stockade.auditing.trees.bound import BoundScratch, Branch, drop_dead_leaves, promising_option
from stockade.auditing.trees.problem import (
    CHARGED,
    MIDDLE,
    NEXT_FORK,
    NODE,
    START,
    STEP_BEFORE,
    STOP,
    Edits,
    FixedPart,
    Poser,
    ReachableLeaves,
)
from stockade.auditing.trees.splits import Splits
from stockade.core.arrays import Array
from stockade.core.jit import in_place, inlined
from stockade.models.trees.nodes import Nodes

IMPOSSIBLE, FOUND, GAVE_UP, _STACK_FULL = range(4)
FIRST_DEPTH = 16  # of the stack of branches, which doubles when it is full
STAY = -1  # in place of a move
BRANCH_WORK = 300  # a unit of work is one live leaf in one branch; this much goes on the branch itself


class _Choice(NamedTuple):
    """Room for choosing moves. A wish is a test of a bought feature on the way to a tree's base."""

    wish_node: Array
    wish_side: Array
    wish_weight: Array  # what the tree loses by its next best leaf
    steps: Array  # what each move is worth, as differences from move to move
    staying: Array  # per feature: what its present value is worth
    chosen: Array  # per feature: its move


class Searcher:
    """Searches one forest for one row after another, in arrays that it makes once."""

    def __init__(self, nodes: Nodes, splits: Splits, edits: Edits) -> None:
        self.poser = Poser(nodes, splits, edits)
        size = len(nodes.column)
        n_leaves = int(np.count_nonzero(nodes.column < 0))
        n_features = len(edits.edit)
        n_moves = splits.first_move[-1]
        self._free = float(edits.cost.min() / 2)
        self._every_leaf = np.arange(n_leaves, dtype=np.int32)
        self._counted = np.zeros(n_moves + 1, np.int64)
        self._scratch = BoundScratch(
            base=np.empty(len(nodes.roots)),
            credit=np.empty(size),
            total=np.empty(2 * n_features),
            leaves=np.empty(n_leaves, np.int32),
            advantage=np.empty(n_leaves),
        )
        self._choice = _Choice(
            wish_node=np.empty(size, np.int64),
            wish_side=np.empty(size, np.int64),
            wish_weight=np.empty(size),
            steps=np.empty(n_moves + 1),
            staying=np.empty(n_features),
            chosen=np.full(n_features, STAY),
        )
        self._stack = self._empty_stack(FIRST_DEPTH)

    def _empty_stack(self, depth: int) -> Branch:
        """Branches, one on each line of the arrays. Each is the alternative to the one above it."""
        n_features = len(self.poser.edits.edit)
        return Branch(
            need=np.empty((depth, len(self._every_leaf))),
            live=np.empty((depth, len(self._every_leaf)), np.int32),
            first_live=np.empty((depth, len(self.poser.nodes.roots) + 1), np.int64),
            bought=np.empty((depth, 2 * n_features), bool),
            open_moves=np.empty((depth, self.poser.splits.first_move[-1]), bool),
            may_stay=np.empty((depth, n_features), bool),
            left=np.empty((depth, 1)),
        )

    def search(
        self, cells: Array, allowed: Array, pivot: Array, budget: float, goal: float, work_limit: int
    ) -> tuple[int, int, Array]:
        """The outcome, the work done, and if FOUND each feature's move. `goal` is for the sum of the leaves."""
        poser = self.poser
        row = poser.fixed_part(cells, allowed, pivot)
        problem = poser.reachable_leaves(row, budget)
        posing = 2 * int(problem.first_leaf[-1]) + len(row.ahead) // 2
        while True:
            self._start(problem, budget)
            rooms = self._stack, self._scratch, self._choice, self._counted
            outcome, work = _branch_and_bound(
                problem, poser.splits, poser.edits, row, *rooms, self._free, goal, work_limit - posing
            )
            if outcome != _STACK_FULL:
                return outcome, posing + work, self._choice.chosen
            self._stack = self._empty_stack(2 * len(self._stack.left))

    def _start(self, problem: ReachableLeaves, budget: float) -> None:
        """Put the branch in which nothing is decided at the foot of the stack."""
        stack = self._stack
        n_leaves = problem.first_leaf[-1]
        stack.need[0, :n_leaves] = problem.need[:n_leaves]
        stack.live[0, :n_leaves] = self._every_leaf[:n_leaves]
        stack.first_live[0] = problem.first_leaf
        stack.bought[0] = False
        stack.open_moves[0] = False
        stack.may_stay[0] = True
        stack.left[0] = budget


@in_place
def _branch_and_bound(
    problem: ReachableLeaves,
    splits: Splits,
    edits: Edits,
    row: FixedPart,
    stack: Branch,
    scratch: BoundScratch,
    choice: _Choice,
    counted: Array,
    free: float,
    goal: float,
    work_limit: int,
) -> tuple[int, int]:
    """The outcome and the work done. A need below `free` is none."""
    n_leaves = problem.first_leaf[-1]
    work = 0
    top: Any = np.int64(0)  # for a plain 0, Numba would compile `_branch_at` twice
    while top >= 0:
        if work > work_limit:
            return GAVE_UP, work
        if top + 1 == len(stack.left):
            return _STACK_FULL, work
        branch = _branch_at(stack, top)
        above = _branch_at(stack, top + 1)
        work += branch.first_live[-1] + n_leaves // 8 + BRANCH_WORK
        floor, bases = drop_dead_leaves(problem, branch, free, scratch.base)
        if floor > goal:
            top -= 1
        elif bases > goal:
            option = promising_option(problem, branch, edits.cost, bases - goal, scratch)
            if option < 0:
                top -= 1
            else:
                _copy_branch(branch, above, n_leaves)
                _buy(problem, splits, edits, row, branch, above, option, counted)
                top += 1
        else:
            n_wishes = _list_wishes(problem, splits.feature, edits.edit, row.ahead, branch, free, choice)
            node = _choose_moves(splits, edits.edit, row, branch, n_wishes, choice)
            if node < 0:
                return FOUND, work
            feature = splits.feature[node]
            _copy_branch(branch, above, n_leaves)
            _divide(splits, row.ahead, branch, above, node, choice.chosen[feature])
            _rule_out_leaves(problem, splits, row.ahead, above, feature, counted)
            _rule_out_leaves(problem, splits, row.ahead, branch, feature, counted)
            top += 1
    return IMPOSSIBLE, work


@inlined
def _branch_at(stack: Branch, line: int) -> Branch:
    need, live, first_live, bought, open_moves, may_stay, left = stack
    return Branch(need[line], live[line], first_live[line], bought[line], open_moves[line], may_stay[line], left[line])


@inlined
def _copy(source: Array, target: Array, count: int) -> None:
    for place in range(count):
        target[place] = source[place]


@inlined
def _copy_branch(source: Branch, target: Branch, n_leaves: int) -> None:
    _copy(source.need, target.need, n_leaves)
    _copy(source.live, target.live, source.first_live[-1])
    _copy(source.first_live, target.first_live, len(source.first_live))
    _copy(source.bought, target.bought, len(source.bought))
    _copy(source.open_moves, target.open_moves, len(source.open_moves))
    _copy(source.may_stay, target.may_stay, len(source.may_stay))
    target.left[0] = source.left[0]


@inlined
def _buy(
    problem: ReachableLeaves,
    splits: Splits,
    edits: Edits,
    row: FixedPart,
    branch: Branch,
    buyer: Branch,
    option: int,
    counted: Array,
) -> None:
    """Of two equal branches, `buyer` buys the option and `branch` does without it."""
    forks = problem.forks
    edit = option >> 1
    buyer.left[0] -= edits.cost[edit]
    buyer.bought[option] = True
    # A lone feature must now move: staying is covered by doing without.
    buyer.may_stay[edit] = edits.next_member[edit] != edit
    feature = edit
    while True:
        fork = problem.first_fork[feature]
        while fork >= 0:
            if forks[fork, CHARGED] and row.option[forks[fork, NODE]] == option:
                for leaf in range(forks[fork, MIDDLE], forks[fork, STOP]):
                    buyer.need[leaf] -= edits.cost[edit]
                    branch.need[leaf] = np.inf
            fork = forks[fork, NEXT_FORK]
        for move in range(splits.first_move[feature], splits.first_move[feature + 1]):
            buyer.open_moves[move] = row.move_option[move] == option
        _rule_out_leaves(problem, splits, row.ahead, buyer, feature, counted)
        feature = edits.next_member[feature]
        if feature == edit:
            return


@inlined
def _divide(splits: Splits, ahead: Array, branch: Branch, alike: Branch, node: int, move: int) -> None:
    """Of two equal branches, `alike` keeps the values that go the way of `move` at this node, and `branch` the rest."""
    feature = splits.feature[node]
    side = _side(splits, ahead, node, move)
    for other in range(splits.first_move[feature], splits.first_move[feature + 1]):
        if _side(splits, ahead, node, other) == side:
            branch.open_moves[other] = False
        else:
            alike.open_moves[other] = False
    if ahead[node] == side:
        branch.may_stay[feature] = False
    else:
        alike.may_stay[feature] = False


@inlined
def _side(splits: Splits, ahead: Array, node: int, move: int) -> int:
    if move == STAY:
        return ahead[node]
    side = 0
    for run in range(splits.first_run[node], splits.first_run[node + 1]):
        side |= splits.runs[run, 0] <= move < splits.runs[run, 1]
    return side


@inlined
def _rule_out_leaves(
    problem: ReachableLeaves, splits: Splits, ahead: Array, branch: Branch, feature: int, counted: Array
) -> None:
    """Rule out each side of a fork that none of the feature's remaining values takes. `counted` is scratch space."""
    forks = problem.forks
    n_open = 0
    counted[splits.first_move[feature]] = 0
    for move in range(splits.first_move[feature], splits.first_move[feature + 1]):
        n_open += branch.open_moves[move]
        counted[move + 1] = n_open
    fork = problem.first_fork[feature]
    while fork >= 0:
        node = forks[fork, NODE]
        going_right = 0
        for run in range(splits.first_run[node], splits.first_run[node + 1]):
            going_right += counted[splits.runs[run, 1]] - counted[splits.runs[run, 0]]
        turning = n_open - going_right if ahead[node] else going_right
        if turning == 0:
            for leaf in range(forks[fork, MIDDLE], forks[fork, STOP]):
                branch.need[leaf] = np.inf
        elif turning == n_open and not branch.may_stay[feature]:
            for leaf in range(forks[fork, START], forks[fork, MIDDLE]):
                branch.need[leaf] = np.inf
        fork = forks[fork, NEXT_FORK]


@inlined
def _choose_moves(splits: Splits, edit: Array, row: FixedPart, branch: Branch, n_wishes: int, choice: _Choice) -> int:
    """Give each bought feature the move that the trees want most. Returns the test that suffers most; -1 if none."""
    wish_node, wish_side, wish_weight, steps, staying, chosen = choice
    # Each value is scored by the weight of the wishes to go right that it meets, less that of the others it fails.
    for move in range(len(steps)):
        steps[move] = 0.0
    for feature in range(len(staying)):
        staying[feature] = 0.0
    for wish in range(n_wishes):
        node = wish_node[wish]
        pull = wish_weight[wish] if wish_side[wish] else -wish_weight[wish]
        staying[splits.feature[node]] += pull * row.ahead[node]
        for run in range(splits.first_run[node], splits.first_run[node + 1]):
            steps[splits.runs[run, 0]] += pull
            if splits.runs[run, 1] < splits.first_move[splits.feature[node] + 1]:
                steps[splits.runs[run, 1]] -= pull
    for feature in range(len(chosen)):
        chosen[feature] = STAY
        if _is_bought(branch.bought, edit[feature]):
            best = staying[feature] if branch.may_stay[feature] else -np.inf
            worth = 0.0
            for move in range(splits.first_move[feature], splits.first_move[feature + 1]):
                worth += steps[move]
                is_nearer = worth == best and chosen[feature] != STAY and move < row.pivot[feature]
                if branch.open_moves[move] and (worth > best or is_nearer):
                    best = worth
                    chosen[feature] = move
    worst = -1
    heaviest = 0.0
    for wish in range(n_wishes):
        node = wish_node[wish]
        if (
            wish_weight[wish] > heaviest
            and _side(splits, row.ahead, node, chosen[splits.feature[node]]) != wish_side[wish]
        ):
            worst = node
            heaviest = wish_weight[wish]
    return worst


@inlined
def _list_wishes(
    problem: ReachableLeaves, features: Array, edit: Array, ahead: Array, branch: Branch, free: float, choice: _Choice
) -> int:
    """Fill in the wishes of `choice`, and count them."""
    count = 0
    for tree in range(len(branch.first_live) - 1):
        base = -1
        lowest = np.inf
        next_lowest = np.inf
        for place in range(branch.first_live[tree], branch.first_live[tree + 1]):
            leaf = branch.live[place]
            if branch.need[leaf] < free:
                next_lowest = min(next_lowest, max(lowest, problem.value[leaf]))
                if problem.value[leaf] < lowest:
                    lowest = problem.value[leaf]
                    base = leaf
        step = problem.last_step[base] if next_lowest < np.inf else -1  # a tree with one leaf left has no wish
        while step >= 0:
            node = problem.forks[step >> 1, NODE]
            if _is_bought(branch.bought, edit[features[node]]):
                choice.wish_node[count] = node
                choice.wish_side[count] = ahead[node] ^ (step & 1)
                choice.wish_weight[count] = next_lowest - lowest + 1e-9
                count += 1
            step = problem.forks[step >> 1, STEP_BEFORE]
    return count


@inlined
def _is_bought(bought: Array, edit: int) -> bool:
    return bought[2 * edit] | bought[2 * edit + 1]
