"""Whether a row can bring a forest's score down to a goal within a budget, by depth-first branch and bound.

While the bases (see `forest_bound`) add up to more than the goal, the search branches on buying an option or doing
without it. Once they are low enough, it looks for values that reach every tree's base together. Where two trees want
different values, it branches on the test that they disagree about.
"""

import numpy as np

from stockade.auditing.trees.bound import Branch, Scratch, drop_dead_leaves, promising_option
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
    ReachableLeaves,
    pose_problem,
)
from stockade.auditing.trees.splits import Splits
from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper, inlined
from stockade.models.trees.nodes import Nodes

IMPOSSIBLE, FOUND, GAVE_UP = range(3)
STAY = -1  # in place of a move
BRANCH_WORK = 300  # a unit of work is one live leaf in one branch; this much goes on the branch itself


@compiled
def search(
    nodes: Nodes, splits: Splits, edits: Edits, row: FixedPart, budget: float, goal: float, work_limit: int
) -> tuple[int, int, Array]:
    """The outcome, the work done, and if FOUND each feature's move. `goal` is for the sum of the leaves."""
    problem = pose_problem(nodes, splits, edits, row, budget)
    n_leaves = len(problem.value)
    n_features = len(edits.edit)
    scratch = Scratch(
        np.empty(len(nodes.roots)),
        np.empty(len(problem.slot_option)),
        np.empty(2 * n_features),
        np.empty(n_leaves, np.int32),
        np.empty(n_leaves),
    )
    root = Branch(
        problem.need,
        np.arange(n_leaves).astype(np.int32),
        problem.first_leaf,
        np.zeros(2 * n_features, np.bool_),
        np.zeros(splits.first_move[-1], np.bool_),
        np.ones(n_features, np.bool_),
        budget,
    )
    free = edits.cost.min() / 2
    chosen = np.full(n_features, STAY)
    work = 2 * n_leaves + len(nodes.column) // 2
    stack = [root]  # each entry is the alternative to the one above it
    while stack:
        if work > work_limit:
            return GAVE_UP, work, chosen
        branch = stack[-1]
        work += branch.first_live[-1] + n_leaves // 8 + BRANCH_WORK
        if drop_dead_leaves(problem, branch, free, scratch.base) > goal:
            stack.pop()
            continue
        excess = scratch.base.sum() - goal
        if excess > 0:
            option = promising_option(problem, branch, edits.cost, excess, scratch)
            if option < 0:
                stack.pop()
            else:
                stack.append(_buy(problem, splits, edits, row, branch, option))
        else:
            node = _choose_moves(problem, splits, edits, row, branch, free, chosen)
            if node < 0:
                return FOUND, work, chosen
            stack.append(_divide(problem, splits, row, branch, node, chosen[splits.feature[node]]))
    return IMPOSSIBLE, work, chosen


@helper
def _copy(branch: Branch, price: float) -> Branch:
    return Branch(
        branch.need.copy(),
        branch.live[: branch.first_live[-1]].copy(),
        branch.first_live.copy(),
        branch.bought.copy(),
        branch.open_moves.copy(),
        branch.may_stay.copy(),
        branch.left - price,
    )


@helper
def _buy(problem: ReachableLeaves, splits: Splits, edits: Edits, row: FixedPart, branch: Branch, option: int) -> Branch:
    """The branch that buys the option. `branch` becomes the one that does without it."""
    forks = problem.forks
    edit = option >> 1
    buyer = _copy(branch, edits.cost[edit])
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
        _rule_out_leaves(problem, splits, row, buyer, feature)
        feature = edits.next_member[feature]
        if feature == edit:
            return buyer


@helper
def _divide(problem: ReachableLeaves, splits: Splits, row: FixedPart, branch: Branch, node: int, move: int) -> Branch:
    """The branch whose values go the way of `move` at this node. `branch` keeps those that go the other way."""
    feature = splits.feature[node]
    side = _side(splits, row, node, move)
    alike = _copy(branch, 0.0)
    for other in range(splits.first_move[feature], splits.first_move[feature + 1]):
        if _side(splits, row, node, other) == side:
            branch.open_moves[other] = False
        else:
            alike.open_moves[other] = False
    if row.ahead[node] == side:
        branch.may_stay[feature] = False
    else:
        alike.may_stay[feature] = False
    _rule_out_leaves(problem, splits, row, alike, feature)
    _rule_out_leaves(problem, splits, row, branch, feature)
    return alike


@inlined
def _side(splits: Splits, row: FixedPart, node: int, move: int) -> int:
    if move == STAY:
        return row.ahead[node]
    side = 0
    for run in range(splits.first_run[node], splits.first_run[node + 1]):
        side |= splits.runs[run, 0] <= move < splits.runs[run, 1]
    return side


@helper
def _rule_out_leaves(problem: ReachableLeaves, splits: Splits, row: FixedPart, branch: Branch, feature: int) -> None:
    """Rule out each side of a fork that none of the feature's remaining values takes."""
    forks = problem.forks
    first = splits.first_move[feature]
    counted = np.zeros(splits.first_move[feature + 1] - first + 1, np.int64)
    for place in range(len(counted) - 1):
        counted[place + 1] = counted[place] + branch.open_moves[first + place]
    fork = problem.first_fork[feature]
    while fork >= 0:
        node = forks[fork, NODE]
        going_right = 0
        for run in range(splits.first_run[node], splits.first_run[node + 1]):
            going_right += counted[splits.runs[run, 1] - first] - counted[splits.runs[run, 0] - first]
        turning = counted[-1] - going_right if row.ahead[node] else going_right
        if turning == 0:
            for leaf in range(forks[fork, MIDDLE], forks[fork, STOP]):
                branch.need[leaf] = np.inf
        elif turning == counted[-1] and not branch.may_stay[feature]:
            for leaf in range(forks[fork, START], forks[fork, MIDDLE]):
                branch.need[leaf] = np.inf
        fork = forks[fork, NEXT_FORK]


@helper
def _choose_moves(
    problem: ReachableLeaves, splits: Splits, edits: Edits, row: FixedPart, branch: Branch, free: float, chosen: Array
) -> int:
    """Give each bought feature the move that the trees want most. Returns the test that suffers most; -1 if none."""
    wishes = _wishes(problem, splits, edits, row, branch, free)
    # Each value is scored by the weight of the wishes to go right that it meets, less that of the others it fails.
    steps = np.zeros(splits.first_move[-1] + 1)
    staying = np.zeros(len(chosen))
    for node, side, weight in wishes:
        pull = weight if side else -weight
        staying[splits.feature[node]] += pull * row.ahead[node]
        for run in range(splits.first_run[node], splits.first_run[node + 1]):
            steps[splits.runs[run, 0]] += pull
            if splits.runs[run, 1] < splits.first_move[splits.feature[node] + 1]:
                steps[splits.runs[run, 1]] -= pull
    for feature in range(len(chosen)):
        chosen[feature] = STAY
        if _is_bought(edits, branch, feature):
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
    for node, side, weight in wishes:
        if weight > heaviest and _side(splits, row, node, chosen[splits.feature[node]]) != side:
            worst = node
            heaviest = weight
    return worst


@helper
def _wishes(
    problem: ReachableLeaves, splits: Splits, edits: Edits, row: FixedPart, branch: Branch, free: float
) -> list[tuple[int, int, float]]:
    """The tests of bought features on the way to each base: node, side, and what the tree loses by its next best."""
    wishes = []
    for tree in range(len(branch.first_live) - 1):
        base = -1
        lowest = np.inf
        next_lowest = np.inf
        for leaf in branch.live[branch.first_live[tree] : branch.first_live[tree + 1]]:
            if branch.need[leaf] < free:
                next_lowest = min(next_lowest, max(lowest, problem.value[leaf]))
                if problem.value[leaf] < lowest:
                    lowest = problem.value[leaf]
                    base = leaf
        step = problem.last_step[base] if next_lowest < np.inf else -1  # a tree with one leaf left has no wish
        while step >= 0:
            node = problem.forks[step >> 1, NODE]
            if _is_bought(edits, branch, splits.feature[node]):
                wishes.append((node, row.ahead[node] ^ (step & 1), next_lowest - lowest + 1e-9))
            step = problem.forks[step >> 1, STEP_BEFORE]
    return wishes


@inlined
def _is_bought(edits: Edits, branch: Branch, feature: int) -> bool:
    return branch.bought[2 * edits.edit[feature]] | branch.bought[2 * edits.edit[feature] + 1]
