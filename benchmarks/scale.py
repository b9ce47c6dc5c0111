"""Sizes that the papers could not reach, start-up costs, and the overhead of a cluster."""

import os
import tempfile
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
from corpora import TABLES, mnist, mnist_twos_and_sixes, pu3, spamassassin
from harness import STOCKADE, fastest, heading, isolated, options, row, script, timed
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.svm import LinearSVC

import stockade
from stockade import ARECClassifier, HardenedSVC

LIGHTGBM_SCAN = """import lightgbm, pandas
booster = lightgbm.Booster(model_file=sys.argv[2])
for rows in pandas.read_csv(sys.argv[1], chunksize=200_000, dtype={"protocol": "category"}):
    pandas.Series(booster.predict(rows.drop(columns="class")), rows.index).round(4).to_csv(sys.stdout, header=False)"""


def arec_on_mnist(folder, everything):
    train = mnist_twos_and_sixes(folder, "train") if everything else mnist(folder, 0)[0]
    run = timed(ARECClassifier(random_state=0).fit, *train)
    return run.wall, run.result.score(*mnist_twos_and_sixes(folder, "t10k"))


def million_rows():
    """30 words in each row, with Zipf-like frequencies; the label follows a hidden linear rule."""
    random = np.random.default_rng(0)
    n_rows = 1_020_000
    width = 100_000
    columns = (width ** random.random(n_rows * 30, np.float32)).astype(np.int32) % width
    X = sparse.csr_array((np.ones(len(columns)), columns, np.arange(n_rows + 1, dtype=np.int32) * 30), (n_rows, width))
    X.sum_duplicates()
    X.data[:] = 1
    scores = X @ random.normal(size=width) + random.normal(size=n_rows)
    y = scores > np.median(scores)
    run = timed(HardenedSVC(random_state=0).fit, X[:1_000_000], y[:1_000_000])
    return run.wall, run.result.score(X[1_000_000:], y[1_000_000:])


def fits(folder):
    heading("Large fits", "Job", "Seconds", "Peak MB", "Held-out accuracy %")
    jobs = {
        "AREC, MNIST, 500 x 784": (arec_on_mnist, folder, False),
        "AREC, MNIST, 11,876 x 784": (arec_on_mnist, folder, True),
        "Hardened, generated, 1,000,000 x 100,000 sparse": (million_rows,),
    }
    for name, job in jobs.items():
        (seconds, accuracy), peak = isolated(*job)
        row(name, f"{seconds:.0f}", f"{peak:,.0f}", f"{100 * accuracy:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, kind in (
            ("DefenseDroid", "hardened"),
            ("DefenseDroid", "arec"),
            ("NSL-KDD", "hardened"),
            ("NSL-KDD", "arec"),
        ):
            (file,), given = TABLES[name]
            ignored = [f"--ignore={column}" for column in given.get("ignore", ())]
            run = script(
                STOCKADE,
                "train",
                folder / file,
                f"--label={given['label']}",
                *ignored,
                "--model",
                kind,
                "--holdout=0",
                "-o",
                f"{scratch}/m",
            )
            row(f"`train --model {kind}`, all of {name}, reading included", f"{run.wall:.0f}", f"{run.result:,.0f}", "")


def scanning(folder):
    train, _, (X, _) = pu3(folder, 0)
    X = np.tile(X, (75, 1))
    bank = ARECClassifier().fit(*train)
    one = LinearSVC().fit(*train)
    ratio = fastest(partial(bank.predict, X)).wall / fastest(partial(one.predict, X)).wall
    print(f"On 100,000 x 200, a linear AREC bank's `predict` takes {ratio:.1f}x the time of one `LinearSVC`.")
    heading("Scanning a CSV file of 16 columns", "Rows", "Seconds", "Peak MB", "Speed against pandas and LightGBM")
    with tempfile.TemporaryDirectory() as scratch:
        random = np.random.default_rng(0)
        path = f"{scratch}/table.csv"
        model = f"{scratch}/model"
        bad = random.random(500_000) < 0.4
        columns = {f"count{n}": np.exp(random.normal(2 + 0.3 * bad, 1.5)).astype(int) for n in range(6)}
        columns |= {f"rate{n}": random.beta(2 + bad, 4).round(3) for n in range(3)} | {
            f"flag{n}": random.binomial(1, 0.2 + 0.2 * bad) for n in range(5)
        }
        piece = pa.table(columns | {"protocol": random.choice(["tcp", "udp", "icmp"], len(bad)), "class": bad * 1})
        for millions in (1, 10):
            with pyarrow.csv.CSVWriter(
                path, piece.schema, write_options=pyarrow.csv.WriteOptions(quoting_style="none")
            ) as writer:
                for _ in range(2 * millions):
                    writer.write(piece)
            if millions == 1:
                pyarrow.csv.write_csv(piece[:5000], f"{scratch}/train.csv")
                stockade.save(stockade.train(f"{scratch}/train.csv", label="class"), model)
                rows = piece[:5000].to_pandas().astype({"protocol": "category"})
                peer = LGBMClassifier(verbose=-1).fit(rows.drop(columns="class"), rows["class"])
                peer.booster_.save_model(f"{scratch}/booster")
                script(STOCKADE, "scan", model, path)  # compiles
            scan = script(STOCKADE, "scan", model, path)
            theirs = script(LIGHTGBM_SCAN, path, f"{scratch}/booster")
            row(f"{millions} million", f"{scan.wall:.1f}", f"{scan.result:.0f}", f"{theirs.wall / scan.wall:.1f}x")


def starting(folder):
    """Each job with no compiled code on disk, and then again. The later run is the best of two."""
    print(f"`stockade --help` takes {1000 * fastest(partial(script, STOCKADE, '--help'), 5).wall:.0f} ms.")
    heading("The first run", "Job", "First run, s", "A later run, s", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        spambase = folder / "spambase.csv.gz"
        cells = np.loadtxt(spambase, delimiter=",")
        theirs = f"{scratch}/lightgbm.txt"
        LGBMClassifier(verbose=-1).fit(cells[::2, :-1], cells[::2, -1]).booster_.save_model(theirs)
        names = ",".join([*(f"Column_{number}" for number in range(cells.shape[1] - 1)), "class"])
        rest = f"{scratch}/rest.csv"
        np.savetxt(rest, cells[1::2], "%g", ",", header=names, comments="")
        output = "-o", f"{scratch}/model"
        jobs = {
            "`train` on Spambase's 4,601 rows, with its audit": ("train", spambase, "--label=-1", *output),
            "`audit` of a LightGBM file on half of them": ("audit", theirs, rest, "--label=class"),
            "`harden` of the same file": ("harden", theirs, rest, "--label=class", *output),
            "`demo`": ("demo",),
        }
        for number, (name, command) in enumerate(jobs.items()):
            environment = os.environ | {"NUMBA_CACHE_DIR": f"{scratch}/compiled{number}"}
            run = partial(script, STOCKADE, *command, env=environment)
            first = run().wall
            later = fastest(run, 2).wall
            row(name, f"{first:.1f}", f"{later:.1f}", f"{first / later:.1f}x")


def cluster(folder):
    from distributed import Client, LocalCluster

    heading("Two Dask workers on the same two cores", "Job", "Local s", "Cluster s")
    (X, y) = pu3(folder, 0)[0]
    mail = spamassassin(folder, "spam", "easy", "hard")
    detector = stockade.train(malicious=mail[-500:], benign=mail[:1000])
    jobs = {
        "AREC, shortlist, PU3": lambda: ARECClassifier(random_state=0).fit(X, y),
        "AREC, exact search, PU3": lambda: ARECClassifier(search="exact", random_state=0).fit(X, y),
        "`compare`, Spambase, 2 splits": lambda: stockade.compare(folder / "spambase.csv.gz", label=-1, n_splits=2),
        "`scan`, 18,000 messages": lambda: list(stockade.scan(detector, mail * 3)),
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers,
        Client(workers) as client,
    ):
        with stockade.cluster(client):
            ARECClassifier().fit(X[:, :9], y)
        for name, job in jobs.items():
            local = timed(job).wall
            with stockade.cluster(client):
                row(name, f"{local:.1f}", f"{timed(job).wall:.1f}")


if __name__ == "__main__":
    parts = {"fits": fits, "scanning": scanning, "starting": starting, "cluster": cluster}
    given = options(__doc__, tuple(parts))
    for part in given.only:
        parts[part](given.data)
