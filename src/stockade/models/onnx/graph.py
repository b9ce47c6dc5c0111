"""Building an ONNX graph from standard operators. Values are passed around by name, and are float64 unless said."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from stockade.core.arrays import Array

ML_DOMAIN = "ai.onnx.ml"
OPSETS = {"": 17, ML_DOMAIN: 3}  # old enough for the runtimes that are in use
IR_VERSION = 8


class Graph:
    """A list of operators that grows as `add` is called."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._numbers = count()
        self.results: dict[object, str] = {}  # for callers, to find again what they have added

    def input(self, name: str, element: int, width: int) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element, ["rows", width]))
        return name

    def add(self, operator: str, *operands: str | Array | float, domain: str = "", **attributes: Any) -> str:
        """Append an operator and return its result. An operand is an earlier result, or a constant."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"{operator}_{next(self._numbers)}"
        self._nodes.append(helper.make_node(operator, names, [result], domain=domain, **attributes))
        return result

    def _constant(self, value: Array | float) -> str:
        name = f"constant_{next(self._numbers)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def columns(self, matrix: str, positions: Sequence[int] | Array) -> str:
        return self.add("Gather", matrix, np.asarray(positions, np.int64), axis=1)

    def side_by_side(self, *matrices: str) -> str:
        return matrices[0] if len(matrices) == 1 else self.add("Concat", *matrices, axis=1)

    def as_float64(self, values: str) -> str:
        return self.add("Cast", values, to=TensorProto.DOUBLE)

    def clipped(self, matrix: str, lower: Array, upper: Array) -> str:
        """With each column cut off at its own ends. NaN stays NaN, which Min and Max do not promise."""
        raised = self.add("Where", self.add("Less", matrix, lower), lower, matrix)
        return self.add("Where", self.add("Greater", raised, upper), upper, raised)

    def model(self, scores: str, metadata: dict[str, str]) -> onnx.ModelProto:
        """The finished model. `scores` has shape (rows, 1), and the output `score` has shape (rows,)."""
        flat = self.add("Reshape", scores, np.array([-1]))
        nodes = [*self._nodes, helper.make_node("Identity", [flat], ["score"])]
        output = helper.make_tensor_value_info("score", TensorProto.DOUBLE, ["rows"])
        graph = helper.make_graph(nodes, "stockade", self._inputs, [output], self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="stockade")
        helper.set_model_props(model, metadata)
        return model
