"""Finding one's way in an ONNX graph: its inputs as columns, and which operator a value comes from."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError

# They change a value's shape or type, and leave its cells in order.
RESHAPING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "StringNormalizer")
CATEGORY_LISTS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s")


class Input(NamedTuple):
    """One of the graph's inputs, which takes some columns of a row."""

    name: str
    dtype: np.dtype
    positions: range
    is_flat: bool  # of shape (rows,), and not (rows, columns)
    takes_one_row: bool


class ReadGraph:
    """A graph with its constants and inputs looked up. A row is the inputs side by side."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.nodes = list(graph.node)
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._producer = {output: node for node in self.nodes for output in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs: list[Input] = []
        self.width = 0
        for value in graph.input:
            if value.name not in self._constants:
                self.inputs.append(_input(value, self.width))
                self.width += len(self.inputs[-1].positions)

    def constant(self, name: str) -> Array | None:
        if name in self._constants:
            return numpy_helper.to_array(self._constants[name])
        node = self._producer.get(name)
        return attributes(node).get("value") if node and node.op_type == "Constant" else None

    def producer(self, name: str, through: Collection[str] = ()) -> onnx.NodeProto | None:
        """The operator that makes a value, looking past those in `through`. None for an input."""
        node = self._producer.get(name)
        return self.producer(node.input[0], through) if node and node.op_type in through else node

    @property
    def names(self) -> list[str] | None:
        """The columns' names: from the metadata, as Stockade writes them, or one for each of several inputs."""
        names: list[str] = []
        for given in self.inputs:
            if self.metadata.get(given.name, "").startswith("["):
                names += map(str, json.loads(self.metadata[given.name]))
            elif len(given.positions) == 1 < len(self.inputs):
                names.append(given.name)
        return names if len(names) == self.width else None

    def positions(self, name: str) -> list[int] | None:
        """The columns of a row that a value holds, if it is just some of them."""
        node = self.producer(name)
        if node is None:
            return next((list(given.positions) for given in self.inputs if given.name == name), None)
        parts = [self.positions(operand) for operand in (node.input if node.op_type == "Concat" else node.input[:1])]
        if node.op_type not in (*RESHAPING, "Concat", "Gather", "ArrayFeatureExtractor") or None in parts:
            return None
        positions = [position for part in parts for position in part or ()]
        if node.op_type not in ("Gather", "ArrayFeatureExtractor"):
            return positions
        chosen = self.constant(node.input[1])
        return None if chosen is None else np.ravel(np.array(positions)[chosen]).tolist()

    def categories(self) -> dict[int, list[Any]]:
        """The categories that the graph's encoders list, by column. Of several with one code, the first stands."""
        found: dict[int, list[Any]] = {
            position: [] for given in self.inputs if given.dtype == object for position in given.positions
        }
        for node in self.nodes:
            if node.op_type not in ("OneHotEncoder", "LabelEncoder", "CategoryMapper"):
                continue
            settings = attributes(node)
            levels: list[Any] = next((settings[name] for name in CATEGORY_LISTS if name in settings), [])
            codes = settings.get("values_floats", settings.get("values_int64s", range(len(levels))))
            first_of_code = {code: level for code, level in zip(codes[::-1], levels[::-1], strict=True) if code == code}
            positions = self.positions(node.input[0]) or []
            if len(positions) == 1 and not found.get(positions[0]):
                found[positions[0]] = list(first_of_code.values())[::-1]
        return found


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """An operator's settings, with text decoded and tensors as arrays."""

    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return list(map(plain, value))
        return value.decode() if isinstance(value, bytes) else value

    return {attribute.name: plain(helper.get_attribute_value(attribute)) for attribute in node.attribute}


def _input(value: onnx.ValueInfoProto, start: int) -> Input:
    tensor = value.type.tensor_type
    sizes = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
    width = sizes[1] if len(sizes) == 2 else 1
    if len(sizes) not in (1, 2) or width is None:
        raise StockadeError(
            f"The ONNX input {value.name!r} is not rows of a fixed number of columns; in Python, pass a function that "
            "puts rows in its shape and runs it."
        )
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return Input(value.name, dtype, range(start, start + width), len(sizes) == 1, sizes[0] == 1)
