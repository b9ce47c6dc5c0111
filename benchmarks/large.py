"""Memory and time to train on, harden for and audit with tables shaped like EMBER, beside a default LightGBM fit.

The tables are generated, once, into the folder given as --data. 200,000 rows take 1 GB of disk.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from distributed import LocalCluster
from harness import STOCKADE, heading, options, row, script

import stockade

HISTOGRAM_BINS = 256  # there are two: of bytes, and of bytes by entropy
N_MEASURES = 178
N_COUNTS = 1691  # hashed names of imports, exports and sections, mostly zero
WIDTH = 2 * HISTOGRAM_BINS + N_MEASURES + N_COUNTS
N_FAMILIES = 300
GROUP_ROWS = 10_000
TEST_ROWS = 20_000
N_WORKERS = 5
WORKER_SHARE = 0.9  # each worker's limit, as a share of the table's size in single precision

LIGHTGBM = """
import pathlib, sys, lightgbm, numpy as np, pyarrow.parquet
files = [pyarrow.parquet.ParquetFile(path) for path in sorted(pathlib.Path(sys.argv[1]).iterdir())]
names = files[0].schema.names[:-1]
X = np.empty((sum(file.metadata.num_rows for file in files), len(names)), np.float32)
y = np.empty(len(X))
start = 0
while files:
    part = files.pop(0).read()
    X[start : start + len(part)] = np.transpose(part.columns[:-1])
    y[start : start + len(part)] = part["label"]
    start += len(part)
model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=int(sys.argv[3]) or None)
model.fit(X, y, feature_name=names).booster_.save_model(sys.argv[2])
"""


def generated_rows(count, seed):
    """Samples of many families, half of them malicious. A family shifts a few columns, and so does being malicious."""
    fixed = np.random.default_rng(0)
    traits = (0.6 * fixed.standard_normal((N_FAMILIES, WIDTH)) * (fixed.random((N_FAMILIES, WIDTH)) < 0.08)).astype(
        "f4"
    )
    traits[1::2] += 0.5 * fixed.standard_normal(WIDTH) * (fixed.random(WIDTH) < 0.1)
    usual_counts = 10 ** fixed.uniform(-2.5, -0.5, N_COUNTS)
    random = np.random.default_rng(seed + 1)
    family = (N_FAMILIES * random.random(count) ** 2).astype(int)
    levels = np.exp(traits[family] + random.standard_normal((count, WIDTH), np.float32))
    for start in (0, HISTOGRAM_BINS):
        histogram = levels[:, start : start + HISTOGRAM_BINS]
        histogram /= histogram.sum(axis=1, keepdims=True)
    levels[:, -N_COUNTS:] = np.floor(
        levels[:, -N_COUNTS:] * usual_counts + random.random((count, N_COUNTS), np.float32)
    )
    return pa.table({f"f{number}": cells for number, cells in enumerate(levels.T.copy())} | {"label": family % 2})


def generated_table(folder, n_rows):
    """A folder of Parquet parts."""
    path = folder / f"like-ember-{n_rows}"
    if not path.exists():
        draft = path.with_suffix(".draft")
        draft.mkdir(exist_ok=True)
        for start in range(0, n_rows, GROUP_ROWS):
            rows = generated_rows(min(GROUP_ROWS, n_rows - start), start + 1)
            pyarrow.parquet.write_table(rows, draft / f"part.{start:09}.parquet")
        draft.rename(path)
    return path


def caught(model):
    """The share of new malicious rows caught at 1% false positives, and then both rates at its own threshold."""
    rows = generated_rows(TEST_ROWS, 0)
    malicious = rows["label"].to_numpy() == 1
    scores = stockade.load(model).decision_function(rows)
    at_rate = np.mean(scores[malicious] > np.quantile(scores[~malicious], 0.99))
    return f"{at_rate:.1%}", f"{np.mean(scores[malicious] > 0):.1%}", f"{np.mean(scores[~malicious] > 0):.2%}"


def measure(folder, n_rows, jobs, parts):
    path = generated_table(folder, n_rows)
    booster = folder / "like-ember.txt"
    model = folder / "like-ember.stockade"
    size = f"{n_rows:,}", f"{4 * n_rows * WIDTH / 2**20:,.0f}"
    peer = script(LIGHTGBM, path, booster, jobs) if "lightgbm" in parts else None

    def report(work, *arguments):
        run = script(STOCKADE, *arguments, "--label", "label", "--jobs", jobs)
        time = f"{run.wall / peer.wall:.1f}" if peer else ""
        row(*size, work, f"{run.result:,.0f}", time, *(caught(model) if model in arguments else ("", "", "")))

    if peer:
        row(*size, "LightGBM, from a float32 array", f"{peer.result:,.0f}", "1", "", "", "")
    if "train" in parts:
        report("`train`", "train", path, "--holdout", 0, "-o", model)
    if "harden" in parts:
        report("`harden` of that LightGBM", "harden", booster, path, "--holdout", 0, "-o", model)
    if "audit" in parts:
        report("`audit` of that LightGBM", "audit", booster, path, "--time-limit", 0)
    limit = int(WORKER_SHARE * 4 * n_rows * WIDTH)
    if "cluster" in parts and limit > 1.5e9:  # in less, a worker has no room beside its libraries
        with LocalCluster(
            n_workers=N_WORKERS, threads_per_worker=1, memory_limit=limit, host="127.0.0.1", dashboard_address=None
        ) as workers:
            work = f"`train`'s client, with {N_WORKERS} workers of {limit / 2**20:,.0f} MB"
            report(work, "train", path, "--holdout", 0, "-o", model, "--scheduler", workers.scheduler_address)


if __name__ == "__main__":
    given = options(__doc__, ("lightgbm", "train", "harden", "audit", "cluster"), rows="50000,200000", jobs=0)
    columns = "Peak memory, MB", "Time, in LightGBM fits", "Caught at 1%", "Caught, own threshold", "FP there"
    heading("Large tables", "Rows", "As float32, MB", "Work", *columns)
    for n_rows in map(int, given.rows.split(",")):
        measure(given.data, n_rows, given.jobs, given.only)
