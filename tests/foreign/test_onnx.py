"""ONNX files from the usual converters, against asking ONNX Runtime about every possible row."""

import itertools

import catboost.utils
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import pytest
import xgboost
from onnx import TensorProto, helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import stockade
from stockade.foreign.onnx.model import OnnxModel

pytestmark = pytest.mark.filterwarnings("ignore")

GRID = np.array(list(itertools.product(range(3), repeat=4)), np.float32)
ROWS = GRID[np.random.default_rng(0).integers(len(GRID), size=400)]
LABELS = (ROWS @ [1, 1.3, 0.8, 1.1] > 3.5) * 1
MALICIOUS = (GRID.sum(axis=1) > 3) * 1
WHOLE = stockade.ThreatModel(integer=True)
QUICK = {"progress": False, "n_jobs": 1, "time_limit": 0.5, "query_budget": 200}


def to_onnx(*arguments, **options):
    """skl2onnx cannot be imported beside a scikit-learn that is newer than it knows."""
    return pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx(*arguments, **options)


def of_sklearn(model, labels=LABELS, **options):
    return to_onnx(model.fit(ROWS, labels), ROWS[:1], **options)


def of_booster(convert, model):
    return convert(model.fit(ROWS, LABELS), initial_types=[("rows", FloatTensorType([None, 4]))])


def of_catboost():
    model = catboost.CatBoostClassifier(8, 0.7, 2, verbose=0, thread_count=1, allow_writing_files=False)
    return catboost.utils.convert_to_onnx_object(model.fit(ROWS, LABELS))


PLAIN = {
    "lightgbm": lambda: of_booster(onnxmltools.convert_lightgbm, lightgbm.LGBMClassifier(n_estimators=15, verbose=-1)),
    "xgboost": lambda: of_booster(onnxmltools.convert_xgboost, xgboost.XGBClassifier(n_estimators=8, n_jobs=1)),
    "catboost": of_catboost,
    "forest": lambda: of_sklearn(ensemble.RandomForestClassifier(5, random_state=0)),
    "boosting": lambda: of_sklearn(ensemble.GradientBoostingClassifier(n_estimators=15), options={"zipmap": False}),
    "logistic": lambda: of_sklearn(make_pipeline(preprocessing.StandardScaler(), LogisticRegression())),
    "svm": lambda: of_sklearn(LinearSVC()),
}


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def run(path, rows):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: rows})


def fewest_edits(result, flagged):
    return (GRID[result.rows, None] != GRID[~flagged]).sum(axis=2).min(axis=1).tolist()


@pytest.mark.parametrize("name", PLAIN)
def test_trees_and_linear_models_are_exact(name, tmp_path):
    path = saved(PLAIN[name](), tmp_path)
    labels, scores = run(path, GRID)
    second = np.array([row[len(row) - 1] for row in scores])
    for threshold, flagged in [(None, labels == 1), (0.7, second >= 0.7)]:
        result = stockade.audit(path, GRID, MALICIOUS, WHOLE, threshold=threshold, **QUICK)
        assert not result.caveats
        assert result.lower_bound.tolist() == result.hardness.tolist() == fewest_edits(result, flagged)
        assert result.hardness.max() > 1


def test_a_linear_model_gets_no_blank_under_a_one_way_rule(tmp_path):
    path = saved(PLAIN["logistic"](), tmp_path)
    result = stockade.audit(path, GRID, MALICIOUS, stockade.ThreatModel(direction="add"), **QUICK)
    assert np.isinf(result.lower_bound[result.detected]).all()


def graph_model(nodes, constants, element=TensorProto.FLOAT, n_rows=None, width=4):
    rows = helper.make_tensor_value_info("rows", element, [n_rows, width])
    score = helper.make_tensor_value_info("score", TensorProto.FLOAT, None)
    tensors = [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(
        helper.make_graph(nodes, "g", [rows], [score], tensors), opset_imports=opsets, ir_version=8
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_kind_of_split_on_its_edge(dtype, tmp_path):
    tests = list(itertools.product(["LEQ", "LT", "GT", "GTE", "EQ", "NEQ"], [0, 1]))
    stumps = range(len(tests))
    trees = helper.make_node(
        "TreeEnsembleRegressor",
        ["rows"],
        ["score"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=np.repeat(stumps, 3).tolist(),
        nodes_nodeids=[0, 1, 2] * len(tests),
        nodes_featureids=[0, 0, 0] * len(tests),
        nodes_modes=[mode for test, _ in tests for mode in (f"BRANCH_{test}", "LEAF", "LEAF")],
        nodes_values=[0.1, 0.0, 0.0] * len(tests),
        nodes_truenodeids=[1, 0, 0] * len(tests),
        nodes_falsenodeids=[2, 0, 0] * len(tests),
        nodes_missing_value_tracks_true=[flag for _, blank in tests for flag in (blank, 0, 0)],
        target_treeids=list(stumps),
        target_nodeids=[1] * len(tests),
        target_ids=[0] * len(tests),
        target_weights=[2.0**stump for stump in stumps],
    )
    path = saved(graph_model([trees], {}, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), width=1), tmp_path)
    forest = OnnxModel(path).scorer({}, False)
    cuts = np.unique(forest.nodes.cuts)
    cells = np.r_[cuts, np.nextafter(cuts, 1), np.float32(0.1), 0.1, 0, 1, np.nan][:, None]
    assert forest.scores(cells).tolist() == run(path, cells.astype(dtype))[0].ravel().tolist()


def test_a_network_gets_the_best_attack_found(tmp_path):
    network = MLPClassifier((6,), solver="lbfgs", max_iter=60, random_state=0)
    path = saved(of_sklearn(network, np.array(["normal", "attack"])[LABELS]), tmp_path)
    result = stockade.audit(path, GRID, np.array(["normal", "attack"])[MALICIOUS], WHOLE, **QUICK)
    assert result.hardness.tolist() == fewest_edits(result, run(path, GRID)[0] == "attack")
    assert "without proofs" in result.caveats[0]
    assert (run(path, result.evaded_rows().astype(np.float32))[0] == "normal").all()


def test_a_network_that_takes_one_row_and_whose_probabilities_round_to_one(tmp_path):
    nodes = [helper.make_node("Gemm", ["rows", "w", "b"], ["logit"]), helper.make_node("Sigmoid", ["logit"], ["score"])]
    weights = np.r_[np.full(3, 200), np.ones(27)][:, None]
    path = saved(graph_model(nodes, {"w": weights, "b": [-100]}, n_rows=1, width=30), tmp_path)
    result = stockade.audit(path, np.ones((2, 30)), [1, 1], attack="greedy", **QUICK)
    assert result.hardness.tolist() == [3, 3]


def frame_with_words():
    frame = pd.DataFrame(ROWS[:, :3], columns=["link count", "b", "c"])
    return frame.assign(port=np.array(["22", "080", "?"], object)[ROWS[:, 3].astype(int)])


def test_a_pipeline_with_categories_on_a_file(tmp_path):
    frame = frame_with_words().astype({"port": object})
    encoder = make_column_transformer((preprocessing.OneHotEncoder(), ["port"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(frame, LABELS)
    path = saved(to_onnx(model, frame[:1]), tmp_path)
    frame.assign(label=LABELS)[:40].to_csv(tmp_path / "rows.csv", index=False)
    result = stockade.audit(path, tmp_path / "rows.csv", label="label", threat=WHOLE, **QUICK)
    assert sorted(result.columns.levels[3]) == ["080", "22", "?"]
    assert result.hardness.tolist() == stockade.audit(model, frame[:40], LABELS[:40], WHOLE, **QUICK).hardness.tolist()


def test_our_own_export_is_as_hard_as_its_model(tmp_path):
    frame = frame_with_words().assign(port=lambda rows: "p" + rows["port"], label=LABELS)
    detector = stockade.train(frame, label="label", model="hardened", random_state=0, n_jobs=1)
    stockade.export(detector, tmp_path / "model.onnx")
    exported = stockade.audit(tmp_path / "model.onnx", frame[:60], label="label", threat=WHOLE, **QUICK)
    assert exported.hardness.tolist() == stockade.audit(detector, frame[:60], threat=WHOLE, **QUICK).hardness.tolist()
    assert "exported from" in exported.caveats[0]


def test_what_cannot_be_audited_says_why(tmp_path):
    several = saved(of_sklearn(LogisticRegression(), np.arange(400) % 3), tmp_path)
    with pytest.raises(stockade.StockadeError, match="two classes"):
        stockade.audit(several, ROWS, LABELS)
    several.write_bytes(several.read_bytes()[:100])
    with pytest.raises(stockade.StockadeError, match="damaged"):
        stockade.audit(several, ROWS, LABELS)
    unshaped = saved(graph_model([helper.make_node("Relu", ["rows"], ["score"])], {}, width=None), tmp_path)
    with pytest.raises(stockade.StockadeError, match="fixed number of columns"):
        stockade.audit(unshaped, ROWS, LABELS)
