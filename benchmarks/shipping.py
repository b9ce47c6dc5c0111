"""Hardening a tuned LightGBM, and exporting the result to ONNX."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from corpora import SECURITY_TABLES, table
from harness import heading, in_turns, options, row
from lightgbm import LGBMClassifier, early_stopping
from scipy.stats import gmean
from sklearn.metrics import log_loss

import stockade
from stockade.detector.kind import RowFormat
from stockade.detector.training import Training
from stockade.kinds.table.hardening import without_hard_tier
from stockade.kinds.table.kind import TABLE
from stockade.models.tiers.thresholds import cut_for_rate

MOST_ROWS = 30_000  # of a table
ATTACKED_ROWS = 300
EXTRA_RATES = (0.005, 0.001)
GRID = [{"num_leaves": leaves, "colsample_bytree": share} for leaves in (15, 63) for share in (0.3, 1.0)]
THREAT = stockade.ThreatModel()


def frames(train, *others):
    """Each set of examples as a dataframe of numbers and categories, with its labels."""
    recipe = TABLE.fit_encoding(train, Training(), THREAT, RowFormat(raw=True)).recipe
    for examples in (train, *others):
        columns = {}
        for position, (cells, levels) in enumerate(
            zip(recipe.values(examples.table).T, recipe.columns.levels, strict=True)
        ):
            codes = np.nan_to_num(cells, nan=-1).astype(int) if levels else None
            columns[f"c{position}"] = pd.Categorical.from_codes(codes, levels) if levels else cells
        yield pd.DataFrame(columns), examples.malicious


@cache
def shipped(folder, name):
    """A team's model: tuned, and cut at 1% false positives, on a quarter of its rows. Then its rows, and test rows."""
    data = table(folder, name)
    data = data.take(np.sort(np.random.default_rng(0).permutation(len(data))[:MOST_ROWS]))
    train, test = data.split(0.3, 0, data.fingerprints())
    everything, test, (X, y), checking = frames(train, test, *train.split(0.25, 0, train.fingerprints()))
    stop = [early_stopping(20, verbose=False)]
    fits = [
        LGBMClassifier(n_estimators=400, n_jobs=1, verbose=-1, **settings).fit(
            X, y, eval_set=[checking], callbacks=stop
        )
        for settings in GRID
    ]
    model = min(fits, key=lambda fit: log_loss(checking[1], fit.predict_proba(checking[0])))
    threshold = cut_for_rate(model.predict_proba(checking[0][~checking[1]])[:, 1], 0.01)
    return model, threshold, everything, test


@cache
def hardened(folder, name, extra_fpr):
    model, threshold, train, _ = shipped(folder, name)
    return stockade.harden(model, *train, threshold, extra_fpr, n_jobs=1)


def proven_edits(detector, X, malicious):
    attacked = X[malicious].iloc[:: max(1, malicious.sum() // ATTACKED_ROWS)]
    audit = stockade.audit(detector, attacked, np.ones(len(attacked), bool), time_limit=5, n_jobs=1)
    return audit.proven_mean, audit.exact.mean()


def hardening(folder):
    columns = "Caught %", "Caught %, after", "FP %", "FP %, after", "Flags lost", "Edits", "Exact %", "Edits, after"
    heading("Hardening a tuned LightGBM", "Extra FP %", "Table", *columns, "Gain")
    for rate in EXTRA_RATES:
        gains = []
        for name in SECURITY_TABLES:
            model, threshold, _, (X, malicious) = shipped(folder, name)
            flagged = model.predict_proba(X)[:, 1] >= threshold
            before, exact = edits_before(folder, name)
            detector = hardened(folder, name, rate)
            now = detector.decision_function(X) > 0
            after, _ = proven_edits(detector, X, malicious)
            gains.append(after / before)
            caught = (f"{100 * flags[malicious].mean():.1f}" for flags in (flagged, now))
            false = (f"{100 * flags[~malicious].mean():.2f}" for flags in (flagged, now))
            edits = f"{before:.1f}", f"{100 * exact:.0f}", f"{after:.1f}"
            row(f"{100 * rate:.1f}", name, *caught, *false, (flagged & ~now).sum(), *edits, f"{gains[-1]:.1f}x")
        row(f"{100 * rate:.1f}", "Geometric mean", *[""] * len(columns), f"{gmean(gains):.1f}x")


@cache
def edits_before(folder, name):
    return proven_edits(without_hard_tier(hardened(folder, name, EXTRA_RATES[0])), *shipped(folder, name)[3])


def sessions(folder):
    """For each table: the hardened model, its export in ONNX Runtime, and the test rows in the form of each."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    for name in SECURITY_TABLES:
        detector = hardened(folder, name, EXTRA_RATES[0])
        X, _ = shipped(folder, name)[3]
        with tempfile.TemporaryDirectory() as scratch:
            stockade.export(detector, Path(scratch, "model.onnx"))
            file = Path(scratch, "model.onnx").read_bytes()
        inputs = {"numbers": X.select_dtypes("number").to_numpy(float)}
        if (words := X.select_dtypes("category")).size:
            inputs["categories"] = words.astype(object).fillna("").to_numpy(object)
        yield name, detector, X, len(file), onnxruntime.InferenceSession(file, settings), inputs


def exporting(folder):
    columns = "Test rows", "Verdicts that differ", "Largest difference in score", "File, MB", "Speed for one row"
    heading("Exported to ONNX", "Table", *columns)
    for name, detector, X, size, session, inputs in sessions(folder):
        (found,) = session.run(None, inputs)
        expected = detector.decision_function(X)
        gap = np.abs(np.subtract(found, expected, out=np.zeros(len(X)), where=found != expected)).max()
        one_row = {key: cells[:1].copy() for key, cells in inputs.items()}
        theirs, ours = in_turns(partial(session.run, None, one_row), partial(detector.predict, X.iloc[0].to_dict()))
        n_differing = ((found > 0) != (expected > 0)).sum()
        row(name, f"{len(X):,}", n_differing, f"{gap:.0e}", f"{size / 1e6:.1f}", f"{ours / theirs:.1f}x")


if __name__ == "__main__":
    parts = {"hardening": hardening, "export": exporting}
    given = options(__doc__, tuple(parts))
    for part in given.only:
        parts[part](given.data)
