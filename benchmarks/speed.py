"""Every feature through Python, the command line and the server, at three sizes, each beside a peer or a baseline.

Tables are generated, and nothing was tuned on them. Each cell has seconds, the baseline's time as a multiple of
ours, and peak memory: in Python what the job added, and for a command its whole process.
"""

import email
import email.policy
import io
import mailbox
import pickle
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pikepdf
from arec import wrapper_seconds
from corpora import archive_files, nazario, phishing_pot, spamassassin
from harness import STOCKADE, fastest, heading, options, peak_megabytes, row, script
from mail import mbox
from server import load, running
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC, LinearSVC

import stockade
from stockade.detector.selection import SELECTORS, Selection
from stockade.formats.table.reading import read_tables

SIZES = (300, 3000, 30_000)  # rows; there is a message or a PDF for every ten
WIDTH = 40
TITLES = {
    "models": "Models and attacks",
    "selectors": "Selectors",
    "tables": "Reading other formats",
    "documents": "Mail and PDFs",
    "commands": "Commands",
}
SKLEARN_TRAIN = """import pandas, pickle; from sklearn.linear_model import LogisticRegressionCV as Model
table = pandas.read_csv(sys.argv[1]); y = table.pop("class")
pickle.dump(Model().fit(table, y), open(sys.argv[2], "wb"))"""
SKLEARN_SCAN = """import pandas, pickle
model, table = pickle.load(open(sys.argv[2], "rb")), pandas.read_csv(sys.argv[1]).drop(columns="class")
pandas.Series(model.decision_function(table)).to_csv(sys.stdout)"""


def generated(n_rows, seed):
    """Half flags and half fractions, each leaning a little towards one class."""
    random = np.random.default_rng(seed)
    lean = np.random.default_rng(0).uniform(-0.2, 0.2, WIDTH)
    y = random.integers(2, size=n_rows)
    centres = 0.4 + np.outer(2 * y - 1, lean)
    return np.where(
        np.arange(WIDTH) % 2, random.random(centres.shape) < centres, random.beta(2 * centres, 2 - 2 * centres).round(3)
    ), y


def seconds(job):
    return fastest(job).wall


def models(n_rows, scratch):
    (X, y) = generated(n_rows, 1)
    (new, labels) = generated(n_rows, 2)
    one = LinearSVC().fit(X, y)
    rbf = fastest(partial(SVC().fit, X, y))
    wrapper = wrapper_seconds(X, y, np.arange(WIDTH), "linear", 30 if n_rows < 10_000 else 3)
    bag = BaggingClassifier(SVC(kernel="linear"), 2, bootstrap=False, max_features=0.5)
    arec = stockade.ARECClassifier()
    afs = stockade.AdversarialFeatureSelector()
    rse = stockade.RandomSubspaceSVC()
    hardened = stockade.HardenedSVC()
    fast = stockade.FastSVC()
    yield "Fit AREC", "Algorithm 1 on `SVC`, extrapolated", partial(arec.fit, X, y), wrapper
    yield "Fit AFS", "the same", partial(afs.fit, X, y), 0.75 * wrapper
    yield "Fit RSE", "bagged `SVC`, extrapolated", partial(rse.fit, X, y), 50 * seconds(partial(bag.fit, X, y))
    yield (
        "Fit hardened",
        "`LogisticRegressionCV`",
        partial(hardened.fit, X, y),
        seconds(partial(LogisticRegressionCV().fit, X, y)),
    )
    yield "Fit `FastSVC`", "`SVC`", partial(fast.fit, X, y), rbf.wall
    for name, model in {"AREC": arec, "RSE": rse, "hardened": hardened}.items():
        yield f"Predict {name}", "one `LinearSVC`", partial(model.predict, new), seconds(partial(one.predict, new))
    yield "Predict `FastSVC`", "`SVC`", partial(fast.predict, new), seconds(partial(rbf.result.predict, new))
    yield (
        "Save and load AREC",
        "pickle, without a sync",
        lambda: (stockade.save(arec, scratch / "m"), stockade.load(scratch / "m")),
        seconds(lambda: pickle.loads(pickle.dumps(arec))),
    )
    new = new[: n_rows // 10]
    labels = labels[: n_rows // 10]
    small = (X[:1000], y[:1000])
    kernel = stockade.FastSVC().fit(*small)
    forest = RandomForestClassifier(random_state=0).fit(*small)
    attacks = {
        "exact, linear": (hardened, {}),
        "Algorithm 3, RBF": (kernel, {"attack": "gradient"}),
        "greedy, RBF": (kernel, {"attack": "greedy"}),
        "query-only, linear": (one, {"attack": "query", "query_budget": 300}),
        "AREC, 1 s of MILP": (arec, {"time_limit": 1}),
        "forest, 1 s of proofs": (forest, {"time_limit": 1}),
    }
    for name, (model, settings) in attacks.items():
        # The least that a plain greedy attack asks: every single edit of every malicious row, three times.
        tries = np.repeat(new[labels == 1], 3 * WIDTH, axis=0)
        job = partial(stockade.audit, model, new, labels, progress=False, **settings)
        yield (
            f"Attack a tenth of the rows: {name}",
            "predicting three rounds of single edits",
            job,
            seconds(partial(model.predict, tries)),
        )
    result = stockade.audit(hardened, new, labels)
    yield (
        "HTML report",
        "the audit itself",
        partial(result.write_report, scratch / "r.html"),
        seconds(partial(stockade.audit, hardened, new, labels)),
    )


def selectors(n_rows, scratch):
    X, y = generated(n_rows, 1)
    baseline = seconds(NearestNeighbors(n_neighbors=4).fit(X).kneighbors)
    for method in SELECTORS:
        yield f"Select: {method}", "one exact 4-NN search", partial(Selection(method).rows, X, y), baseline


def frame_of(n_rows):
    X, y = generated(n_rows, 1)
    return pd.DataFrame(X).add_prefix("f").assign(**{"class": y})


def mail_of(n_rows, folder):
    spam = phishing_pot(folder) + nazario(folder)
    ham = spamassassin(folder, "easy_ham")
    return spam[: n_rows // 20], ham[: n_rows // 20]


def tables(n_rows, scratch):
    frame = frame_of(n_rows)
    path = scratch / "table.xlsx"

    def numbers():
        table = read_tables([path])
        return [table.numbers(position) for position in range(WIDTH)]

    formats = {
        "Parquet": (frame.to_parquet, pd.read_parquet),
        "Excel, a tenth of the rows": (frame[: n_rows // 10].to_excel, pd.read_excel),
    }
    for name, (write, read) in formats.items():
        write(path)
        yield f"Read {name}", "pandas", numbers, seconds(partial(read, path))


def documents(n_rows, scratch, folder):
    spam, ham = mail_of(n_rows, folder)
    (scratch / "box").write_bytes(mbox(spam + ham))

    def standard_mbox():
        box = mailbox.mbox(scratch / "box")
        return [box.get_bytes(key) for key in box.iterkeys()]

    yield "Read an mbox", "`mailbox`", lambda: list(stockade.read_documents(scratch / "box")), seconds(standard_mbox)
    parse = seconds(lambda: [email.message_from_bytes(message, policy=email.policy.default) for message in spam + ham])
    yield (
        "Train on mail",
        "parsing it with `email`",
        partial(stockade.train, malicious=spam, benign=ham, max_fpr=0.1),
        parse,
    )
    detector = stockade.train(malicious=spam, benign=ham, max_fpr=0.1)
    yield "Scan mail", "the same", lambda: list(stockade.scan(detector, spam + ham)), parse
    yield "Audit mail", "the same", partial(stockade.audit, detector, malicious=spam, benign=ham, progress=False), parse
    stockade.save(detector, scratch / "mail")
    with running(
        [sys.executable, "-m", "stockade", "serve", scratch / "mail", "--socket", scratch / "s"],
        str(scratch / "s"),
        ham[0],
    ):
        yield "Server: CHECK, four clients", "the same", partial(load, str(scratch / "s"), spam + ham, 4), parse

    files = [
        content
        for name, content in archive_files(folder, "benign_pdfs").items()
        if name.endswith(".pdf") and "passw" not in name and "encry" not in name
    ]
    files = [files[index % len(files)] for index in range(n_rows // 10)]
    rewrite = seconds(lambda: [pikepdf.open(io.BytesIO(file)).save(io.BytesIO()) for file in files[:300]]) * max(
        1, len(files) / 300
    )
    yield (
        "PDF features",
        "opening and saving with pikepdf",
        partial(stockade.PdfFeatures().fit([]).transform, files),
        rewrite,
    )


def commands(n_rows, scratch, folder):
    table = scratch / "table.csv"
    model = scratch / "model"
    spam_and_ham = mail_of(n_rows, folder)
    frame_of(n_rows).to_csv(table, index=False)
    for name, messages in zip(("spam", "ham"), spam_and_ham, strict=True):
        (scratch / name).write_bytes(mbox(messages))
    train, scan = (script(code, table, scratch / "pickle").wall for code in (SKLEARN_TRAIN, SKLEARN_SCAN))
    data = (table, "--label", "class")
    mail = ("--malicious", scratch / "spam", "--benign", scratch / "ham")
    training = "a pandas and scikit-learn training script"
    scanning = "a pandas and scikit-learn scoring script"
    for name, arguments, label, baseline in [
        ("train", ("train", *data, "-o", model), training, train),
        ("scan", ("scan", model, table), scanning, scan),
        ("audit --report", ("audit", model, table, "--report", scratch / "r.html"), scanning, scan),
        ("compare --splits 1", ("compare", *data, "--splits", 1), training, train),
        ("reduce", ("reduce", *data, "-o", scratch / "out.csv"), training, train),
        ("train, mail", ("train", *mail, "-o", model), training, train),
        ("scan, mail", ("scan", model, *mail[1::2]), scanning, scan),
        ("features, mail", ("features", *mail), scanning, scan),
    ]:
        yield f"Command: {name}", label, script(STOCKADE, *arguments), baseline


def measured(job):
    if not callable(job):
        return job.wall, job.result
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak at the present size
    before = peak_megabytes()
    return seconds(job), max(0, peak_megabytes() - before)


if __name__ == "__main__":
    given = options(__doc__, tuple(TITLES))
    parts = {
        "models": models,
        "selectors": selectors,
        "tables": tables,
        "documents": partial(documents, folder=given.data),
        "commands": partial(commands, folder=given.data),
    }
    for part in given.only:
        heading(TITLES[part], "Job", "Baseline", *(f"{size:,} rows" for size in SIZES))
        cells = defaultdict(list)
        for size in SIZES:
            with tempfile.TemporaryDirectory() as scratch:
                for name, label, job, baseline in parts[part](size, Path(scratch)):
                    wall, megabytes = measured(job)
                    cells[name, label].append(
                        f"{wall:.2g}; {baseline / wall:,.{0 if baseline > 10 * wall else 2}f}x; {megabytes:.0f}"
                    )
        for key, texts in cells.items():
            row(*key, *texts)
