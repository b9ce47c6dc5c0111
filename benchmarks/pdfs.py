"""Models for PDF files, trained on the PDFMalware2022 table: what they catch, and how they treat ordinary PDFs."""

from functools import partial

import numpy as np
import pandas as pd
from corpora import archive_files
from harness import heading, options, row, spread
from lightgbm import LGBMClassifier

import stockade
from stockade.core.splits import hold_out
from stockade.formats.pdf.columns import ACTIVE_NAMES, PDF_COLUMNS
from stockade.formats.pdf.structure import read_pdfs

ACTIVE = list(ACTIVE_NAMES)
NUMERIC = [column for column in PDF_COLUMNS if column not in ("text", "header")]
ADDING = stockade.ThreatModel(direction="add", range=[0, 10**9], blank=False)
TARGETS = "Targets for the default: 78% caught, 58% never evadable, and at most 4 ordinary files flagged."


def ordinary_rows(folder):
    """The counts of the files that need no password."""
    archives = (archive_files(folder, name) for name in ("benign_pdfs", "ordinary_pdfs"))
    files = [content for archive in archives for name, content in archive.items() if name.endswith(".pdf")]
    readings = (read_pdfs([content])[0] for content in files)
    return pd.DataFrame([reading.row for reading in readings if not reading.problem], columns=PDF_COLUMNS)


def as_files(table):
    """The numbers as Stockade counts them in a file: `1(1)` is one escaped name, and -1 a failed parse."""
    leading = table[NUMERIC].apply(lambda column: column.str.extract(r"^(\d+)", expand=False))
    return leading.astype(float).fillna(0)


def never_evadable(model, rows, **settings):
    """The share of these malicious rows that provably stay flagged, however far their counts rise."""
    distinct = rows.value_counts()
    X = distinct.index.to_frame(index=False)
    audit = stockade.audit(model, X, np.ones(len(X), int), ADDING, n_jobs=1, progress=False, **settings)
    return np.average(np.isinf(audit.lower_bound), weights=distinct)


def stockade_model(X, y, test, is_malicious, **settings):
    """A function that flags rows, and the share of the malicious test rows that can never evade."""
    detector = stockade.train(X[ACTIVE].assign(Class=y.astype(int)), label="Class", n_jobs=1, **settings)
    return lambda rows: detector.decision_function(rows) > 0, never_evadable(detector, test[is_malicious][ACTIVE])


def lightgbm_model(X, y, test, is_malicious, columns=ACTIVE, **settings):
    """The same for default trees. In their favour, the threshold is set for 1% on the benign test rows themselves."""
    trees = LGBMClassifier(n_jobs=1, verbose=-1, **settings).fit(X[columns], y.astype(int))

    def chances(rows):
        return trees.predict_proba(rows[columns])[:, 1]

    threshold = np.quantile(chances(test[~is_malicious]), 0.99, method="higher") + 1e-9
    never = np.nan  # the other columns can be lowered, by packing the file
    if columns == ACTIVE:
        never = never_evadable(trees, test[is_malicious][ACTIVE], threshold=threshold)
    return lambda rows: chances(rows) > threshold, never


MODELS = {
    "Stockade": stockade_model,
    "Stockade, `--max-fpr 0.5%`": partial(stockade_model, max_fpr=0.005),
    "Monotone LightGBM": partial(lightgbm_model, monotone_constraints=[1] * len(ACTIVE)),
    "LightGBM": lightgbm_model,
    "LightGBM on all numeric columns": partial(lightgbm_model, columns=NUMERIC),
}


def main(folder, n_splits):
    table = pd.read_csv(folder / "PDFMalware2022.csv.gz", dtype=str).dropna(subset="Class")
    malicious = (table["Class"] == "Malicious").to_numpy()
    copies = pd.util.hash_pandas_object(table[list(PDF_COLUMNS)], index=False).to_numpy()
    X = as_files(table)
    ordinary = ordinary_rows(folder)
    flagged_files = f"Flagged of {len(ordinary)} ordinary files"
    heading("Models for PDF files", "Model", "Caught %", "False positives %", "Never evadable %", flagged_files)
    for name, fit in MODELS.items():
        figures = []
        for split in range(n_splits):
            held = hold_out(copies, malicious, 0.3, split)
            flags, never = fit(X[~held], malicious[~held], X[held], malicious[held])
            rates = [flags(X[held & side]).mean() for side in (malicious, ~malicious)]
            figures.append([*np.multiply([*rates, never], 100), flags(ordinary).sum()])
        row(name, *("not proven" if np.isnan(values).any() else spread(values, 1) for values in np.transpose(figures)))
    print(f"\n{TARGETS}")


if __name__ == "__main__":
    given = options(__doc__, splits=5)
    main(given.data, given.splits)
