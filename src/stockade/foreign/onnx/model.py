"""A model in an ONNX file, which ONNX Runtime runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from stockade.core.arrays import Array, Matrix, dense
from stockade.core.errors import NotUnderstood, StockadeError, quote_some
from stockade.foreign.base import Booster, ColumnFacts, Levels, ProbabilityLink, Rows, margin_of, second_class
from stockade.foreign.onnx.graph import RESHAPING, ReadGraph, attributes
from stockade.foreign.onnx.operators import SINGLE, read_operator
from stockade.formats.table.columns import cell_text
from stockade.models.scorer import Scorer

LARGEST_SCORE = 1e6  # stands for the infinite score of a row that one of our exports calls unreadable
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


class OnnxModel(Booster):
    """Its verdicts are its output of labels, if it has one. A threshold applies to its output of scores."""

    precision = SINGLE

    def __init__(self, path: Path) -> None:
        proto = onnx.load(path, format="protobuf")
        super().__init__(self)
        self._graph = ReadGraph(proto)
        self._label, self._score = _label_and_score(proto)
        self._classes = self._stated_classes()
        self._is_ours = proto.producer_name == "stockade"
        self._logits = None
        self._scorer: Scorer | None = None
        try:
            self._scorer, self.link = read_operator(self._graph)
        except NotUnderstood as error:
            self._doubt = (
                "it is an export; use the model file that it was exported from" if self._is_ours else str(error)
            )
            self._open_last_layer(proto)
        self.labels_beside_scores = self._label is not None
        self.states_its_cut = self._is_ours or self.labels_beside_scores
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1  # an audit asks about a few rows at a time
        self._session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])

    def _stated_classes(self) -> Array | None:
        for node in self._graph.nodes:
            listed = [attribute.name for attribute in node.attribute if attribute.name.startswith("classlabels_")]
            if listed:
                return np.array(attributes(node)[listed[0]])
        chooser = self._graph.producer(self._label or "", through=RESHAPING)
        if chooser and chooser.op_type == "ArrayFeatureExtractor":
            return self._graph.constant(chooser.input[0])
        return None

    def _open_last_layer(self, proto: onnx.ModelProto) -> None:
        """Probabilities round to 0 and 1, where an attack has nothing to go by. So ask for a network's logits too."""
        last = self._graph.producer(self._score, through=(*RESHAPING, "ZipMap"))
        if last and last.op_type == "Concat":  # of 1 - p and p
            last = self._graph.producer(last.input[-1], through=RESHAPING)
        if last and last.op_type in ("Sigmoid", "Softmax"):
            self.link = ProbabilityLink(1.0, 4 * SINGLE)
            self._logits = last.input[0]
            proto.graph.output.append(onnx.ValueInfoProto(name=self._logits))

    @property
    def name(self) -> str:
        return "ONNX model"

    @property
    def follows_its_scores(self) -> bool:
        return self._scorer is not None or not self.labels_beside_scores

    @property
    def classes(self) -> Array | None:
        return self._classes

    @property
    def names(self) -> Sequence[str] | None:
        return self._graph.names

    @property
    def width(self) -> int:
        return self._graph.width

    def stated(self, marked: Sequence[int]) -> ColumnFacts:
        return ColumnFacts(self._graph.categories())

    def knows_none_of(self, position: int, levels: Sequence[Any], stated: Sequence[Any]) -> bool:
        """One of our exports also takes its categories in another letter case."""
        spelled = (lambda level: cell_text(level).casefold()) if self._is_ours else cell_text
        return bool(stated) and set(map(spelled, stated)).isdisjoint(map(spelled, levels))

    def spelled(self, texts: Mapping[int, Sequence[str]]) -> Levels:
        return {position: [cell for cell in cells if cell] for position, cells in texts.items()}

    def codes(self, levels: Levels) -> dict[int, Array]:
        """In a column of strings, a category's position is its code already."""
        return super().codes({position: met for position, met in levels.items() if position not in self._strings})

    @property
    def _strings(self) -> list[int]:
        return [position for given in self._graph.inputs if given.dtype == object for position in given.positions]

    def table(self, codes: Matrix, levels: Levels) -> Rows:
        if not self._strings:
            return codes
        table = codes.astype(object)
        for position in self._strings:
            words = np.array([*levels.get(position, ()), None], object)
            table[:, position] = words[np.nan_to_num(codes[:, position], nan=-1).astype(np.int64)]
        return table

    def predict(self, X: Rows) -> Array:
        return np.ravel(self._run(self._label, X))

    def outputs(self, X: Rows) -> Array:
        scores = self._scores(self._score, X)
        if scores.ndim == 2 and not self.link and not self.labels_beside_scores:
            return margin_of(scores)
        return second_class(scores)

    def raw(self, X: Rows) -> Array:
        if self._logits:
            return margin_of(self._scores(self._logits, X))
        outputs = self.outputs(X)
        if not (self.link and self._scorer):
            return outputs
        # Probabilities in float32 hide the larger scores, so those that were read stand where they agree.
        read = self._scorer.scores(dense(X).astype(np.float64))
        return np.where(np.isclose(self.link.probability(read), outputs, rtol=0, atol=1e-5), read, outputs - 0.5)

    def _scores(self, output: str, X: Rows) -> Array:
        """An output of shape (rows,), or (rows, 2) if it has a score for each class."""
        scores = self._run(output, X).astype(np.float64).reshape(X.shape[0], -1)
        if scores.shape[1] > 2:
            raise StockadeError(f"This ONNX model has several classes ({scores.shape[1]}); use one that has two.")
        if np.isnan(scores).any():
            raise StockadeError("The ONNX model gives NaN for some rows; fill their blanks as in training.")
        return np.clip(scores if scores.shape[1] == 2 else scores[:, 0], -LARGEST_SCORE, LARGEST_SCORE)

    def _run(self, output: str | None, X: Rows) -> Array:
        rows = dense(X)
        batches = rows[:, None] if any(given.takes_one_row for given in self._graph.inputs) else [rows]
        try:
            results = [self._session.run([output], self._fed(batch))[0] for batch in batches]
        except StockadeError:
            raise
        except Exception as error:  # it has many types of its own
            reason = str(error)[:200]
            raise StockadeError(f"ONNX Runtime refuses the rows ({reason}); prepare them as in training.") from error
        if isinstance(results[0], list) and self._classes is not None:  # for each row, a map from class to score
            return np.array([[row[label] for label in self._classes.tolist()] for part in results for row in part])
        return np.concatenate([np.atleast_1d(part) for part in results])

    def _fed(self, rows: Array) -> dict[str, Array]:
        fed = {}
        for given in self._graph.inputs:
            cells = rows[:, given.positions.start : given.positions.stop]
            if given.dtype == object:
                cells = np.array([list(map(cell_text, row)) for row in cells.tolist()], object)
            elif given.dtype.kind != "f" and np.isnan(cells.astype(np.float64)).any():
                raise StockadeError(f"The ONNX input {given.name!r} takes no blank; fill it as in training.")
            fed[given.name] = (cells[:, 0] if given.is_flat else cells).astype(given.dtype)
        return fed

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        if self._scorer is None:
            raise NotUnderstood(self._doubt)
        return self._scorer


def _label_and_score(proto: onnx.ModelProto) -> tuple[str | None, str]:
    """The names of the output of labels, if there is one, and of the output of scores."""
    outputs = list(proto.graph.output)
    scores = [
        output.name
        for output in outputs
        if output.type.HasField("sequence_type") or output.type.tensor_type.elem_type in _FLOATS
    ]
    labels = [output.name for output in outputs if output.name not in scores]
    if len(scores) != 1 or len(labels) > 1:
        raise StockadeError(
            f"The ONNX model has the outputs {quote_some(output.name for output in outputs)}, and an audit needs just "
            "one of scores; in Python, pass a function that runs it and picks that one."
        )
    return (labels[0] if labels else None), scores[0]
