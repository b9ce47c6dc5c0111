"""Building a `Forest` from the trees of another library."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.models.trees.nodes import Nodes, check_nodes
from stockade.models.trees.scorer import Forest


@dataclass(eq=False)
class Tree:
    """One tree while it is being read. A cell above a node's threshold goes right, unless the node has `cuts`."""

    column: Array  # -1 at a leaf
    threshold: Array
    children: Array
    missing_right: Array
    value: Array
    cuts: dict[int, Array] = field(default_factory=dict)

    def send(self, node: int, stretches: Array, right: bool) -> None:
        """Send the cells in each stretch (low, high] to one side. Other cells go where they went before."""
        old = self.cuts.get(node, self.threshold[node : node + 1])
        stretches = stretches[np.argsort(stretches[:, 0])]
        edges = np.unique(np.concatenate([old, stretches.ravel(), [np.inf]]))
        # Each edge stands for the cells between the previous edge and itself.
        was_right = np.searchsorted(old, edges) % 2 == 1
        inside = np.searchsorted(stretches[:, 0], edges) > np.searchsorted(stretches[:, 1], edges)
        goes_right = np.where(inside, right, was_right)
        turns = edges[:-1][goes_right[:-1] != goes_right[1:]]
        self.cuts[node] = turns if len(turns) else np.array([np.inf])
        if goes_right[0]:
            self.swap_children(node)

    def swap_children(self, node: int) -> None:
        self.children[node] = self.children[node, ::-1].copy()
        self.missing_right[node] = not self.missing_right[node]

    def treat_as_missing(self, node: int, low: float, high: float) -> None:
        """Send the cells in (low, high] where NaN goes."""
        self.send(node, np.array([[low, high]]), bool(self.missing_right[node]))

    def split_by_set(self, node: int, stretches: Array, right: bool) -> None:
        """Send the cells in these stretches to one side, and every other number to the other."""
        self.threshold[node] = np.inf
        if not right:
            self.swap_children(node)
        self.send(node, stretches, True)


def just_below(numbers: Array | float) -> Array:
    return np.nextafter(np.asarray(numbers, np.float64), -np.inf)


def single_precision_cut(threshold: Array | float) -> Array:
    """The largest number that is still at most `threshold` once it is rounded to float32."""
    threshold = np.asarray(threshold, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        floor = threshold.astype(np.float32)
        floor = np.where(floor > threshold, np.nextafter(floor, np.float32(-np.inf)), floor)
        halfway = (floor.astype(np.float64) + np.nextafter(floor, np.float32(np.inf))) / 2
        return np.where(halfway.astype(np.float32) > floor, just_below(halfway), halfway)


def join_trees(trees: Sequence[Tree], bias: float, width: int, precision: type = np.float64) -> Forest:
    """`precision` is the type in which the library adds up its leaves."""
    if not trees:
        raise NotUnderstood("it has no trees")
    sizes = np.array([len(tree.column) for tree in trees])
    roots = np.cumsum(sizes) - sizes
    column = np.concatenate([tree.column for tree in trees]).astype(np.int64)
    leaf = column < 0
    children = np.concatenate([tree.children + root for tree, root in zip(trees, roots, strict=True)])
    special = {root + node: cuts for tree, root in zip(trees, roots, strict=True) for node, cuts in tree.cuts.items()}

    n_cuts = np.where(leaf, 0, 1)
    n_cuts[list(special)] = [len(cuts) for cuts in special.values()]
    first_cut = np.append(0, np.cumsum(n_cuts))
    all_cuts = np.repeat(np.concatenate([tree.threshold for tree in trees]).astype(np.float64), n_cuts)
    for node, cuts in special.items():
        all_cuts[first_cut[node] : first_cut[node + 1]] = cuts

    nodes = Nodes(
        roots=roots,
        column=column,
        children=np.ascontiguousarray(np.where(leaf[:, None], -1, children), np.int64),
        missing_right=np.concatenate([tree.missing_right for tree in trees]).astype(bool),
        value=np.where(leaf, np.concatenate([tree.value for tree in trees]), 0).astype(np.float64),
        first_cut=first_cut,
        cuts=all_cuts,
    )
    try:
        check_nodes(nodes, width)
    except ValueError as error:
        # Its own library might loop, or read out of bounds.
        raise StockadeError(f"The model is damaged ({error}); save it again.") from None
    # Each addition is off by at most half a unit in the last place of the running total.
    largest_totals = abs(bias) + np.cumsum(np.maximum.reduceat(np.abs(nodes.value), roots))
    rounding = float(np.finfo(precision).eps * (largest_totals.sum() / 2 + 2 * largest_totals[-1] + 2))
    return Forest(nodes=nodes, bias=float(bias), width=width, rounding=rounding)
