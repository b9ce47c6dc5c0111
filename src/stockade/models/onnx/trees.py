"""ONNX's tree operator, which here also does every table look-up: a binary search of one column is a small tree.

The operator compares and adds in float64, and only then rounds to float32. So a sum keeps its sign, and whole numbers
up to 2**24 come out exactly.
"""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, numpy_helper

from stockade.core.arrays import Array
from stockade.models.onnx.graph import ML_DOMAIN, Graph


class TreeOperator:
    """Trees whose leaves add to some of `n_outputs` sums. Each tree is written root first."""

    def __init__(self, n_outputs: int) -> None:
        self._n_outputs = n_outputs
        self._tree = -1
        self._first_node = 0
        # For each node: its tree, its number there, its column, its left and right child, and whether NaN goes left.
        self._nodes: list[list[int]] = []
        self._thresholds: list[float] = []
        self._is_leaf: list[bool] = []
        self._additions: list[tuple[int, int, int]] = []  # the tree, the leaf and the output
        self._amounts: list[float] = []

    def start_tree(self) -> None:
        self._tree += 1
        self._first_node = len(self._nodes)

    def split(self, column: int, threshold: float, missing_left: bool, children: Sequence[int] = (0, 0)) -> int:
        """Add a node at which a cell goes right if it is above the threshold. Returns the node's number."""
        number = len(self._nodes) - self._first_node
        self._nodes.append([self._tree, number, column, *children, int(missing_left)])
        self._thresholds.append(threshold)
        self._is_leaf.append(False)
        return number

    def leaf(self, outputs: Sequence[int], amounts: Sequence[float]) -> int:
        number = self.split(0, 0.0, False)
        self._is_leaf[-1] = True
        self._additions += [(self._tree, number, output) for output in outputs]
        self._amounts += amounts
        return number

    def look_up(self, column: int, cuts: Array, table: Array, outputs: Array) -> None:
        """Add a tree that adds one line of `table` to these outputs.

        `table` has shape (len(cuts) + 2, len(outputs)). Its line is the number of cuts beneath the cell, or the last
        for a blank.
        """

        def line(number: int) -> int:
            filled = np.flatnonzero(table[number]) if table[number].any() else [0]
            return self.leaf(outputs[filled].tolist(), table[number, filled].tolist())

        def search(low: int, high: int) -> int:
            if low == high:
                return line(low)
            middle = (low + high) // 2
            node = self.split(column, cuts[middle], False)
            self._set_children(node, search(low, middle), search(middle + 1, high))
            return node

        self.start_tree()
        root = self.split(column, np.inf, missing_left=False)
        self._set_children(root, search(0, len(cuts)), line(-1))

    def _set_children(self, node: int, left: int, right: int) -> None:
        self._nodes[self._first_node + node][3:5] = left, right

    def sums(self, graph: Graph, X: str, start: Array | None = None) -> str:
        """The outputs for the rows of X, of shape (rows, outputs). Each begins at `start`, or at zero."""
        trees, numbers, columns, left, right, missing_left = zip(*self._nodes, strict=True)
        leaf_trees, leaves, outputs = zip(*self._additions, strict=True)
        start = np.zeros(self._n_outputs) if start is None else start
        sums = graph.add(
            "TreeEnsembleRegressor",
            X,
            domain=ML_DOMAIN,
            n_targets=self._n_outputs,
            nodes_treeids=trees,
            nodes_nodeids=numbers,
            nodes_featureids=columns,
            nodes_modes=["LEAF" if is_leaf else "BRANCH_LEQ" for is_leaf in self._is_leaf],
            nodes_values_as_tensor=_tensor(self._thresholds),
            nodes_truenodeids=left,
            nodes_falsenodeids=right,
            nodes_missing_value_tracks_true=missing_left,
            target_treeids=leaf_trees,
            target_nodeids=leaves,
            target_ids=outputs,
            target_weights_as_tensor=_tensor(self._amounts),
            base_values_as_tensor=_tensor(start),
        )
        return graph.as_float64(sums)


def _tensor(values: Sequence[float] | Array) -> TensorProto:
    return numpy_helper.from_array(np.array(values, np.float64))


def interpolated(graph: Graph, X: str, curves: Sequence[Array]) -> str:
    """Each column of X through its own curve, as by `np.interp`. A curve has shape (2, knots): inputs and outputs."""
    pieces = TreeOperator(len(curves))
    first = 0
    slopes = []
    for column, (inputs, outputs) in enumerate(curves):
        # Piece k starts at knot k, and the last one is level.
        numbers = np.r_[first : first + len(inputs), first]
        pieces.look_up(column, np.nextafter(inputs[1:], -np.inf), numbers[:, None], np.array([column]))
        widths = np.diff(inputs)
        slopes += [np.diff(outputs) / np.where(widths > 0, widths, 1), [0.0]]
        first += len(inputs)
    inside = graph.clipped(X, np.array([curve[0, 0] for curve in curves]), np.array([curve[0, -1] for curve in curves]))
    piece = graph.add("Cast", pieces.sums(graph, inside), to=TensorProto.INT64)
    inputs, outputs = np.concatenate(curves, axis=1)
    along = graph.add("Sub", inside, graph.add("Gather", inputs, piece))
    rise = graph.add("Mul", along, graph.add("Gather", np.concatenate(slopes), piece))
    return graph.add("Add", rise, graph.add("Gather", outputs, piece))
