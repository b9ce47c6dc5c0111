"""The tiered model beside default LightGBM, Sec-SVM and the linear hardened model, each with its default settings."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from corpora import SECURITY_TABLES, mnist, table
from harness import fastest, heading, in_turns, isolated, options, row, spread, timed
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.stats import gmean

import stockade
from stockade import HardenedSVC, ThreatModel, TieredClassifier, audit
from stockade.auditing.strategy import proven_bounds
from stockade.detector.detector import Detector
from stockade.detector.kind import RowFormat
from stockade.detector.sources import Sources
from stockade.detector.training import Training
from stockade.foreign.models import read_scorer
from stockade.kinds.table.kind import TABLE
from stockade.kinds.table.target import detector_target
from stockade.models.tiers.thresholds import cut_for_rate

UNFAMILIAR = {
    "Mimicus": ["pdf_mimicus/google-ben.csv.gz", "pdf_mimicus/virustotal-mal.csv.gz"],
    "NSL-KDD": ["nsl_kdd/KDDTest+.csv.gz"],
}
ATTACKED_ROWS = 500  # of each split's malicious rows, evenly spaced
SCORED = ("Spambase", "Drebin-215", "Mimicus", "NSL-KDD", "Phishing pages")
PEERS = ("LightGBM", "Sec-SVM")
MODELS = (*PEERS, "Hardened", "Tiered")
LINEAR = {"Sec-SVM": partial(HardenedSVC, method="bounded"), "Hardened": HardenedSVC}


class Figures(NamedTuple):
    """One model on one split. Rates are shares, and the last four are for the unfamiliar rows."""

    caught: float  # with the threshold at 1% of the test rows
    caught_strictly: float  # at 0.1%
    edits: float
    own_caught: float  # at the model's own threshold
    own_false: float
    seconds: float
    unfamiliar_caught: float = np.nan
    unfamiliar_edits: float = np.nan
    unfamiliar_own_caught: float = np.nan
    unfamiliar_own_false: float = np.nan


def lightgbm(X, y, categorical=()):
    X = sparse.csr_matrix(X) if sparse.issparse(X) else X
    return LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y, categorical_feature=np.flatnonzero(categorical).tolist())


def fitted(model, train, threat, seed):
    """A detector with the encoding that `stockade train` gives it, and the CPU seconds of its fit."""
    problem = TABLE.fit_encoding(train, Training(), threat, RowFormat(raw=model not in LINEAR))
    if model == "LightGBM":
        run = fastest(lambda: lightgbm(problem.X, train.malicious, problem.categorical))
        scorer = read_scorer(run.result, problem.X)
    else:
        estimator = LINEAR[model]() if model in LINEAR else TieredClassifier(categorical_features=problem.categorical)
        estimator.set_params(threat=problem.limits, n_jobs=1, random_state=seed)
        run = timed(estimator.fit, problem.X, train.malicious)
        scorer = estimator.scorer_
    recipe = problem.recipe.without_disguises(scorer, problem.limits)
    return Detector(TABLE, recipe, scorer, model, threat, problem.fingerprints), run.cpu


class Scored:
    """A detector's scores of some examples."""

    def __init__(self, detector, examples):
        self.detector = detector
        values = detector.recipe.values(examples.table)
        scores = detector.scorer.scores(detector.recipe.encode(values))
        self.malicious = scores[examples.malicious]
        self.benign = scores[~examples.malicious]
        rows = values[examples.malicious]
        self.attacked = rows[np.linspace(0, len(rows) - 1, min(ATTACKED_ROWS, len(rows))).astype(int)]

    def caught(self, rate):
        return np.mean(self.malicious > cut_for_rate(self.benign, rate))

    def flagged(self, threshold):
        return np.mean(self.malicious > threshold), np.mean(self.benign > threshold)

    def bounds(self, threshold):
        """The attacked rows' proven edits. A missed row counts 0, and one that no edits can help every feature."""
        detector = self.detector.with_threshold(threshold)
        target = detector_target(detector, self.attacked, np.ones(len(self.attacked), bool))
        flagged = target.flags(self.attacked)
        bounds = np.zeros(len(flagged))
        bounds[flagged] = np.clip(proven_bounds(target, self.attacked[flagged]), 1, target.limits.n_features)
        return bounds

    def proven_edits(self, rate=0.01):
        return self.bounds(cut_for_rate(self.benign, rate)).mean()


def measure(folder, name, model, threat, seed):
    data = table(folder, name)
    train, test = data.split(0.3, seed, data.fingerprints())
    detector, seconds = fitted(model, train, threat, seed)
    familiar = Scored(detector, test)
    # Only the tiered model sets its own threshold for 1%. The others get that rate from the familiar test rows.
    own = 0.0 if model == "Tiered" else cut_for_rate(familiar.benign, 0.01)
    figures = familiar.caught(0.01), familiar.caught(0.001), familiar.proven_edits(), *familiar.flagged(own), seconds
    if name not in UNFAMILIAR:
        return Figures(*figures)
    sources = Sources([folder / file for file in UNFAMILIAR[name]])
    unfamiliar = Scored(detector, TABLE.read_examples(sources, detector))
    return Figures(*figures, unfamiliar.caught(0.01), unfamiliar.proven_edits(), *unfamiliar.flagged(own))


def over_splits(folder, name, threat, splits):
    """For each model, `Figures` that hold an array over the splits."""
    return {
        model: Figures(*np.transpose([measure(folder, name, model, threat, seed) for seed in range(splits)]))
        for model in MODELS
    }


def percentages(results, field, models=MODELS):
    return [spread(getattr(results[model], field), 1, 100) for model in models]


def print_detection(found):
    columns = *(f"{model}, 1%" for model in MODELS), "LightGBM, 0.1%", "Tiered, 0.1%"
    heading("Caught", "Data", *columns, "Tiered at its own threshold", "Its false positives")
    for name, results in found.items():
        strictly = percentages(results, "caught_strictly", ["LightGBM", "Tiered"])
        own = results["Tiered"]
        row(
            name,
            *percentages(results, "caught"),
            *strictly,
            spread(own.own_caught, 1, 100),
            spread(own.own_false, 2, 100),
        )


def print_edits(title, found):
    heading(title, "Data", *MODELS, "Tiered / harder peer", "Tiered / hardened")
    ratios = []
    for name, results in found.items():
        edits = {model: results[model].edits.mean() for model in MODELS}
        ratios.append((edits["Tiered"] / max(edits[peer] for peer in PEERS), edits["Tiered"] / edits["Hardened"]))
        row(name, *(spread(results[model].edits) for model in MODELS), *(f"{ratio:.2f}x" for ratio in ratios[-1]))
    row("Geometric mean", *[""] * len(MODELS), *(f"{ratio:.2f}x" for ratio in gmean(ratios)))


def print_headline(found):
    """Each figure is the median of the tables' means."""
    columns = "Caught %", "Proven edits to evade", "Their range over the tables"
    heading("Headline", "Model", *columns)
    for title, model in {"Stockade": "Tiered", "LightGBM": "LightGBM", "Sec-SVM, a hardened SVM": "Sec-SVM"}.items():
        caught = [results[model].caught.mean() for results in found.values()]
        edits = [results[model].edits.mean() for results in found.values()]
        row(title, f"{100 * np.median(caught):.1f}", f"{np.median(edits):.1f}", f"{min(edits):.1f} to {max(edits):.1f}")


def print_unfamiliar(found):
    columns = "Caught at 1%", "Proven edits at 1%", "Caught at the familiar threshold", "False positives there"
    heading("Unfamiliar data", "Trained on", "Model", *columns)
    for name in filter(UNFAMILIAR.__contains__, found):
        for model, own in found[name].items():
            at_own = spread(own.unfamiliar_own_caught, 1, 100), spread(own.unfamiliar_own_false, 1, 100)
            row(name, model, spread(own.unfamiliar_caught, 1, 100), spread(own.unfamiliar_edits, 1), *at_own)


def print_training(found):
    heading("Training", "Data", "Tiered, CPU seconds", "In LightGBM fits")
    for name, results in found.items():
        seconds = np.median(results["Tiered"].seconds)
        row(name, f"{seconds:.1f}", f"{seconds / np.median(results['LightGBM'].seconds):.0f}")


def print_mnist(folder, splits):
    heading("MNIST", "Model", "Accuracy %", "False positives %", "Proven edits, detected rows", "Best attack found")
    for title, model in {"LightGBM": partial(LGBMClassifier, verbose=-1), **LINEAR, "Tiered": TieredClassifier}.items():
        figures = []
        for seed in range(splits):
            train, _, (X, y) = mnist(folder, seed)
            fit = model(n_jobs=1, random_state=seed).fit(*train)
            time_limit = 10 if title == "LightGBM" else 0  # only the trees' bounds need a search
            result = audit(fit, X[y == 1][::4], y[y == 1][::4], time_limit=time_limit, progress=False)
            detected = result.hardness > 0
            edits = result.lower_bound[detected].mean(), result.hardness[detected].mean()
            figures.append((fit.score(X, y), fit.predict(X[y == 0]).mean(), *edits))
        accuracy, false, proven, found = np.transpose(figures)
        row(title, spread(accuracy, 1, 100), spread(false, 1, 100), spread(proven, 1), spread(found, 1))


def train_whole(folder, name):
    fitted("Tiered", table(folder, name), ThreatModel(), 0)


class Contest(NamedTuple):
    """Both models, fitted on one table as a dataframe, and its benign rows, on which no tier can be skipped."""

    theirs: LGBMClassifier
    ours: TieredClassifier
    detector: Detector
    benign: pd.DataFrame


def contest(folder, name):
    data = table(folder, name)
    recipe = TABLE.fit_encoding(data, Training(), ThreatModel(), RowFormat(raw=True)).recipe
    cells = zip(recipe.values(data.table).T, recipe.columns.levels, strict=True)
    columns = [
        pd.Categorical.from_codes(np.nan_to_num(own, nan=-1).astype(int), levels) if levels else own
        for own, levels in cells
    ]
    frame = pd.DataFrame(dict(enumerate(columns))).add_prefix("f")
    learned = slice(None, None, 1 + len(frame) // 32_000)
    theirs = LGBMClassifier(n_jobs=1, verbose=-1).fit(frame[learned], data.malicious[learned])
    ours = TieredClassifier(n_jobs=1, random_state=0).fit(frame[learned], data.malicious[learned])
    detector = stockade.train(frame[learned].assign(label=data.malicious[learned]), label="label")
    return Contest(theirs, ours, detector, frame[~data.malicious])


def speeds(theirs, jobs, n_rows):
    """LightGBM's microseconds a row, and then how many times as fast each job is."""
    seconds, *others = in_turns(theirs, *jobs)
    return f"{seconds / n_rows * 1e6:,.1f}", *(f"{seconds / own:.1f}x" for own in others)


def one_row_speeds(theirs, ours, detector, benign):
    frames = [benign[start : start + 1] for start in range(50)]
    records = benign[:50].to_dict("records")

    def each(function, rows):
        return lambda: list(map(function, rows))

    jobs = [each(function, frames) for function in (ours.predict, ours.predict_proba, detector.predict)]
    jobs += [each(lambda one: list(stockade.scan(detector, one)), rows) for rows in (frames, records)]
    return speeds(each(partial(theirs.booster_.predict, num_threads=1), frames), jobs, 50)


def bulk_speeds(theirs, ours, benign, n_rows):
    frame = benign.iloc[np.arange(n_rows) % len(benign)]
    jobs = [partial(function, frame) for function in (ours.predict, ours.decision_function)]
    return speeds(partial(theirs.predict, frame), jobs, n_rows)


def print_scoring(folder, n_rows):
    contests = {name: contest(folder, name) for name in SCORED}
    ways = "`predict`", "`predict_proba`", "`Detector.predict`", "`scan`", "`scan`, a dict"
    heading("Scoring one row", "Table", "`Booster.predict`, µs", *ways)
    for name, own in contests.items():
        row(name, *isolated(one_row_speeds, *own)[0])  # as after loading a model: Numba is not in use
    heading("Scoring many rows", "Table", "LightGBM, µs a row", "`predict`", "`decision_function`")
    for name, own in contests.items():
        row(name, *bulk_speeds(own.theirs, own.ours, own.benign, n_rows))


if __name__ == "__main__":
    given = options(
        __doc__, (*SECURITY_TABLES, "add-only", "MNIST", "scoring", "memory"), splits=5, scored_rows=1_000_000
    )
    names = [name for name in given.only if name in SECURITY_TABLES]
    if names:
        found = {name: over_splits(given.data, name, ThreatModel(), given.splits) for name in names}
        print_headline(found)
        print_detection(found)
        print_edits("Proven edits", found)
        print_unfamiliar(found)
        print_training(found)
    if "add-only" in given.only:
        adding = ThreatModel(direction="add", blank=False)
        names = "Drebin-215", "Mimicus", "PDFMalware2022"
        print_edits("Proven additions", {name: over_splits(given.data, name, adding, given.splits) for name in names})
    if "MNIST" in given.only:
        print_mnist(given.data, given.splits)
    if "scoring" in given.only:
        print_scoring(given.data, given.scored_rows)
    if "memory" in given.only:
        heading("Memory", "Data", "Peak MB, reading included")
        row("NSL-KDD, all rows", f"{isolated(train_whole, given.data, 'NSL-KDD')[1]:.0f}")
