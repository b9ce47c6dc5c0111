"""A table detector as one ONNX model, with its categories, its rules for blanks and its thresholds inside."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
import onnxruntime
from onnx import TensorProto

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.detector.detector import Detector
from stockade.detector.verdicts import NumberedRows, Reading
from stockade.formats.table.cells import NO_NUMBER
from stockade.formats.table.forms import WRITTEN_BLANKS
from stockade.formats.table.table import Table
from stockade.kinds.table.recipe import TableRecipe
from stockade.models.onnx.graph import ML_DOMAIN, Graph
from stockade.models.onnx.probes import Probes
from stockade.models.onnx.scorers import scores_in
from stockade.models.onnx.trees import interpolated
from stockade.models.scorer import Scorer
from stockade.models.tiered.blanks import BlankRules

TOLERANCE = 1e-4  # of a score, or of its size if that is above 1
N_RANDOM_ROWS = 2000
BATCH_CELLS = 1 << 21
UNSEEN = "\N{REPLACEMENT CHARACTER} no model's category"


def exported(detector: Detector) -> bytes:
    """The model's ONNX file, once ONNX Runtime has given the detector's own scores with it."""
    recipe = detector.recipe
    if not isinstance(recipe, TableRecipe) or detector.kind.reads_documents:
        raise StockadeError(
            f"This model reads {detector.kind.unit}s, which ONNX cannot parse; only a model of table rows can be "
            "exported. Run this one with stockade serve."
        )
    if recipe.texts:
        texts = quote_some(recipe.names[text.evidence] for text in recipe.texts)
        raise StockadeError(f"ONNX cannot read the text column {texts}; train without it, with --ignore.")
    graph = Graph()
    values = _values(graph, recipe)
    scores = _scores(graph, recipe, detector.scorer, values)
    names = np.array(recipe.names, object)
    is_category = recipe.columns.categorical
    metadata = {"numbers": json.dumps(names[~is_category].tolist())}
    if is_category.any():
        metadata["categories"] = json.dumps(names[is_category].tolist())
    file = graph.model(scores, metadata).SerializeToString()
    _check(file, detector)
    return file


def _values(graph: Graph, recipe: TableRecipe) -> str:
    """From the inputs to what the recipe's `values` gives."""
    columns = recipe.columns
    numeric = np.flatnonzero(~columns.categorical)
    categorical = np.flatnonzero(columns.categorical).tolist()
    numbers = graph.input("numbers", TensorProto.DOUBLE, len(numeric))
    if not recipe.keeps_cells and len(numeric):
        at_ends = graph.clipped(numbers, columns.lower[numeric], columns.upper[numeric])
        numbers = graph.add("Where", graph.add("IsInf", numbers), at_ends, numbers)
    if not len(categorical):
        return numbers
    words = graph.input("categories", TensorProto.STRING, len(categorical))
    codes = [_codes(graph, recipe, feature, graph.columns(words, [at])) for at, feature in enumerate(categorical)]
    together = graph.side_by_side(numbers, *codes)
    return graph.columns(together, np.argsort([*numeric, *categorical]))


def _spellings(recipe: TableRecipe, feature: int) -> list[str]:
    """The usual ways to write a column's categories, and a blank."""
    levels = [str(level) for level in recipe.columns.levels[feature]]
    varied = [vary(level) for level in levels for vary in (fold_text, str.lower, str.upper, str.title, str.capitalize)]
    as_floats = [f"{level}.0" for level in levels]
    return list(dict.fromkeys([*levels, *varied, *as_floats, "0", "1", *sorted(WRITTEN_BLANKS | NO_NUMBER)]))


def _codes(graph: Graph, recipe: TableRecipe, feature: int, cells: str) -> str:
    """The code of each cell in one column of categories. The recipe says what each spelling stands for."""

    def look_up(texts: str, keys: list[str], default: float) -> str:
        codes = recipe.category_codes(feature, keys).tolist()
        settings = {"keys_strings": keys, "values_floats": codes, "default_float": default}
        return graph.as_float64(graph.add("LabelEncoder", texts, domain=ML_DOMAIN, **settings))

    spellings = _spellings(recipe, feature)
    unseen = float(recipe.category_codes(feature, [UNSEEN])[0])
    if recipe.keeps_cells:
        return look_up(cells, spellings, unseen)
    # Any other spelling is tried in lower case. The locale "C" is on every machine, and changes only A to Z.
    flat = graph.add("Reshape", cells, np.array([-1]))
    lowered = graph.add("StringNormalizer", flat, case_change_action="LOWER", is_case_sensitive=1, locale="C")
    lowered_spellings = list(dict.fromkeys(spelling.encode().lower().decode() for spelling in spellings))
    loosely = graph.add("Reshape", look_up(lowered, lowered_spellings, unseen), np.array([-1, 1]))
    exactly = look_up(cells, spellings, -1.0)
    return graph.add("Where", graph.add("Less", exactly, 0.0), loosely, exactly)


def _encoded(graph: Graph, recipe: TableRecipe, values: str, fill: Array) -> str:
    """As the recipe's `encode`."""
    if recipe.raw:
        return values
    filled = graph.add("Where", graph.add("IsNaN", values), fill, values)
    ranked = [feature for feature, knots in enumerate(recipe.knots) if knots.size]
    source = recipe.owner  # of each encoded column, among the features and then the ranks
    if ranked:
        ranks = interpolated(graph, graph.columns(filled, ranked), [recipe.knots[feature] for feature in ranked])
        filled = graph.side_by_side(filled, ranks)
        source[recipe.first[ranked]] = len(fill) + np.arange(len(ranked))
    spread = graph.columns(filled, source)
    code = np.arange(recipe.n_columns, dtype=float) - recipe.first[recipe.owner]
    one_hot = graph.as_float64(graph.add("Less", graph.add("Abs", graph.add("Sub", spread, code)), 0.5))
    is_category = recipe.columns.categorical[recipe.owner]
    return graph.add("Where", is_category, one_hot, spread)


def _scores(graph: Graph, recipe: TableRecipe, scorer: Scorer, values: str) -> str:
    """The detector's scores, with infinity for a row that it calls unreadable."""
    X = _encoded(graph, recipe, values, recipe.fill)
    scores = scores_in(scorer, graph, X)
    rules = BlankRules.of(scorer)
    causes = [graph.add("Greater", scores_in(counter, graph, X), 0.0) for counter in rules.counters]
    lenient = None
    if recipe.typical is not None:
        lenient = scores_in(scorer, graph, _encoded(graph, recipe, values, recipe.typical))
    elif rules.lenient is not None:
        lenient = scores_in(rules.lenient, graph, X)
    if lenient is not None:
        causes.append(graph.add("And", graph.add("Greater", scores, 0.0), graph.add("LessOrEqual", lenient, 0.0)))
    for is_unreadable in causes:
        scores = graph.add("Where", is_unreadable, np.inf, scores)
    return scores


def _check(file: bytes, detector: Detector[TableRecipe]) -> None:
    """Raise unless the file and the detector agree on rows at every split, and on random ones."""
    recipe = detector.recipe
    is_category = recipe.columns.categorical
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for values in _batches(_probe_rows(recipe, detector.scorer)):
        cells = dict(zip(recipe.names, values.T, strict=True))
        for feature in np.flatnonzero(is_category).tolist():
            words = np.array([*map(str, recipe.columns.levels[feature]), UNSEEN, ""], object)
            lacking = -1 - np.arange(len(values)) % 2  # in turn a blank and an unseen category
            codes = np.where(np.isnan(values[:, feature]), lacking, values[:, feature])
            cells[recipe.names[feature]] = words[codes.astype(int)]
        inputs = {"numbers": values[:, ~is_category]}
        if is_category.any():
            inputs["categories"] = np.column_stack([cells[recipe.names[at]] for at in np.flatnonzero(is_category)])
        (found,) = session.run(["score"], inputs)
        expected = detector.judge(Reading(NumberedRows("", np.arange(len(values))), Table.from_python(cells))).scores
        agree = np.isclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE) & ((found > 0) == (expected > 0))
        if not agree.all():
            row = agree.argmin()
            raise StockadeError(
                f"ONNX Runtime scores a test row {found[row]:.6g}, and the model {expected[row]:.6g}, so nothing was "
                "written; upgrade onnxruntime, or run the model with stockade serve."
            )


def _probe_rows(recipe: TableRecipe, scorer: Scorer) -> Iterator[Array]:
    """Blocks of values. Most cells are middling, so that no tier outscores the one that is being tried."""
    random = np.random.default_rng(0)
    columns = recipe.columns
    middle = recipe.average if recipe.raw else recipe.fill

    def draw(n_rows: int, most_changed: float = 0.2) -> Array:
        anywhere = random.uniform(columns.lower, columns.upper, (n_rows, len(middle)))
        return np.where(random.random(anywhere.shape) < random.uniform(0, most_changed, (n_rows, 1)), anywhere, middle)

    probes = Probes(columns, draw)
    yield from probes.at_splits(scorer)
    for feature, knots in enumerate(recipe.knots):
        yield probes.at_cuts(feature, np.r_[knots[0], -np.inf, np.inf])
    rows = draw(N_RANDOM_ROWS, most_changed=1)
    yield np.where(random.random(rows.shape) < random.random((len(rows), 1)) ** 4, np.nan, rows)


def _batches(blocks: Iterable[Array]) -> Iterator[Array]:
    batch: list[Array] = []
    n_cells = 0
    for block in blocks:
        batch.append(block)
        n_cells += block.size
        if n_cells >= BATCH_CELLS:
            yield np.concatenate(batch)
            batch = []
            n_cells = 0
    if batch:
        yield np.concatenate(batch)
