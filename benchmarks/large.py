"""Memory and time to train on, harden for and audit with tables shaped like EMBER, beside a default LightGBM fit.

The tables are generated, once, into the folder given as --data. 200,000 rows take 1 GB of disk.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from harness import STOCKADE, heading, options, row, script

HISTOGRAM_BINS = 256  # there are two: of bytes, and of bytes by entropy
N_MEASURES = 178
N_COUNTS = 1691  # hashed names of imports, exports and sections, mostly zero
WIDTH = 2 * HISTOGRAM_BINS + N_MEASURES + N_COUNTS
N_FAMILIES = 300
GROUP_ROWS = 10_000

LIGHTGBM = """
import sys, lightgbm, numpy as np, pyarrow.parquet
file = pyarrow.parquet.ParquetFile(sys.argv[1])
X = np.empty((file.metadata.num_rows, file.metadata.num_columns - 1), np.float32)
y = np.empty(len(X))
start = 0
for batch in file.iter_batches(2000):
    X[start : start + len(batch)] = np.transpose(batch.columns[:-1])
    y[start : start + len(batch)] = batch.columns[-1]
    start += len(batch)
model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=int(sys.argv[3]) or None)
model.fit(X, y, feature_name=file.schema.names[:-1]).booster_.save_model(sys.argv[2])
"""


def generated_rows(count, seed):
    """Samples of many families, half of them malicious. A family shifts a few columns, and so does being malicious."""
    fixed = np.random.default_rng(0)
    traits = (0.6 * fixed.standard_normal((N_FAMILIES, WIDTH)) * (fixed.random((N_FAMILIES, WIDTH)) < 0.08)).astype(
        "f4"
    )
    traits[1::2] += 0.25 * fixed.standard_normal(WIDTH) * (fixed.random(WIDTH) < 0.1)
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
    path = folder / f"like-ember-{n_rows}.parquet"
    if not path.exists():
        draft = path.with_suffix(".draft")
        with pyarrow.parquet.ParquetWriter(draft, generated_rows(1, 0).schema) as writer:
            for start in range(0, n_rows, GROUP_ROWS):
                writer.write_table(generated_rows(min(GROUP_ROWS, n_rows - start), start))
        draft.rename(path)
    return path


def measure(folder, n_rows, jobs, commands):
    path = generated_table(folder, n_rows)
    booster = folder / "like-ember.txt"
    output = "-o", folder / "like-ember.stockade"
    arguments = {
        "train": ["train", path, *output],
        "harden": ["harden", booster, path, *output],
        "audit": ["audit", booster, path, "--time-limit", 0],
    }
    peer = script(LIGHTGBM, path, booster, jobs)
    size = f"{n_rows:,}", f"{4 * n_rows * WIDTH / 2**20:,.0f}"
    row(*size, "LightGBM, from a float32 array", f"{peer.result:,.0f}", "1")
    for command in commands:
        run = script(STOCKADE, *arguments[command], "--label", "label", "--jobs", jobs)
        row(*size, f"`stockade {command}`", f"{run.result:,.0f}", f"{run.wall / peer.wall:.1f}")


if __name__ == "__main__":
    given = options(__doc__, ("train", "harden", "audit"), rows="50000,200000", jobs=0)
    heading("Large tables", "Rows", "As float32, MB", "Work", "Peak memory, MB", "Time, in LightGBM fits")
    for n_rows in map(int, given.rows.split(",")):
        measure(given.data, n_rows, given.jobs, given.only)
