"""Models of the PDFMalware2022 table on ordinary PDFs, and the speed of reading PDFs."""

import io

import numpy as np
import pandas as pd
import pikepdf
from corpora import archive_files
from harness import fastest, heading, options, row, spread
from lightgbm import LGBMClassifier

import stockade
from stockade.core.splits import hold_out
from stockade.formats.pdf.columns import ACTIVE_NAMES, PDF_COLUMNS
from stockade.formats.pdf.structure import read_pdfs

ACTIVE = list(ACTIVE_NAMES)


def ordinary_files(folder):
    """Those that need no password."""
    archives = (archive_files(folder, name) for name in ("benign_pdfs", "ordinary_pdfs"))
    files = [content for archive in archives for name, content in archive.items() if name.endswith(".pdf")]
    return [content for content in files if not read_pdfs([content])[0].problem]


def counts_of(table):
    """The active columns as Stockade counts them in a file: `1(1)` is one escaped name, and -1 a failed parse."""
    leading = table[ACTIVE].astype(str).apply(lambda column: column.str.extract(r"^(\d+)", expand=False))
    return leading.astype(float).fillna(0)


def stockade_flags(train, test, files, **settings):
    """Which test rows are flagged as rows, and as the files that they describe; and which ordinary files are."""
    detector = stockade.train(train, label="Class", n_jobs=1, random_state=0, **settings)
    as_files = test.assign(**counts_of(test))
    for_files = detector.for_documents or detector
    scores = detector.decision_function(test), for_files.decision_function(as_files), detector.decision_function(files)
    return [own > 0 for own in scores]


def lightgbm_flags(train, test, file_rows, columns):
    """Default trees. In their favour, the threshold is set for 1% on the benign test rows themselves."""

    def numbers(table):
        return table.assign(**counts_of(table))[columns].apply(pd.to_numeric, errors="coerce")

    malicious = train["Class"] == "Malicious"
    trees = LGBMClassifier(n_jobs=1, verbose=-1).fit(numbers(train).to_numpy(), malicious).booster_
    benign_scores = trees.predict(numbers(test[test["Class"] != "Malicious"]).to_numpy())
    threshold = np.quantile(benign_scores, 0.99, method="higher")
    return [trees.predict(numbers(table).to_numpy()) > threshold for table in (test, test, file_rows)]


def detection(folder, n_splits):
    table = pd.read_csv(folder / "PDFMalware2022.csv.gz", dtype=str).dropna(subset="Class").iloc[:, 1:]
    malicious = (table["Class"] == "Malicious").to_numpy()
    copies = pd.util.hash_pandas_object(table[list(PDF_COLUMNS)], index=False).to_numpy()
    files = ordinary_files(folder)
    file_rows = pd.DataFrame([reading.row for reading in read_pdfs(files)], columns=PDF_COLUMNS)
    inert = (file_rows[ACTIVE] == 0).all(axis=1).to_numpy()
    numeric = [column for column in PDF_COLUMNS if column not in ("text", "header")]
    models = {
        "Default": lambda train, test: stockade_flags(train, test, files),
        "`--max-fpr 0.01`": lambda train, test: stockade_flags(train, test, files, max_fpr=0.01),
        "`--model hardened`": lambda train, test: stockade_flags(train, test, files, model="hardened"),
        "LightGBM": lambda train, test: lightgbm_flags(train, test, file_rows, numeric),
        "LightGBM, active content": lambda train, test: lightgbm_flags(train, test, file_rows, ACTIVE),
    }
    columns = ["Rows caught %", "Rows' false positives %", "Caught as files %", "False positives as files %"]
    heading(
        "Ordinary PDFs",
        "Model",
        *columns,
        f"Flagged of {len(files)} ordinary",
        f"Of the {inert.sum()} without active content",
    )
    for name, flags in models.items():
        figures = []
        for split in range(n_splits):
            held = hold_out(copies, malicious, 0.3, split)
            as_rows, as_files, ordinary = flags(table[~held], table[held])
            sides = (malicious[held], ~malicious[held])
            rates = [100 * flagged[side].mean() for flagged in (as_rows, as_files) for side in sides]
            figures.append([*rates, ordinary.sum(), ordinary[inert].sum()])
        row(name, *(spread(values, 1) for values in np.transpose(figures)))


def speed(folder):
    files = ordinary_files(folder)

    def rewrite():
        for content in files:
            try:
                pikepdf.open(io.BytesIO(content)).save(io.BytesIO())
            except pikepdf.PdfError:
                continue

    peer = fastest(rewrite, 5).wall
    ours = fastest(lambda: [read_pdfs([content]) for content in files], 5).wall
    heading("Reading PDFs", "Job", "Files a second", "Against pikepdf")
    row("Opening and saving with pikepdf", f"{len(files) / peer:,.0f}", "1.00x")
    row("Stockade's columns and links", f"{len(files) / ours:,.0f}", f"{peer / ours:.2f}x")


if __name__ == "__main__":
    given = options(__doc__, ("detection", "speed"), splits=5)
    if "detection" in given.only:
        detection(given.data, given.splits)
    if "speed" in given.only:
        speed(given.data)
