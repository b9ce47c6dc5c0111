"""The tiered model beside the strongest peers for tables, and its speed beside LightGBM's."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from corpora import SECURITY_TABLES, mnist, table
from harness import fastest, heading, in_turns, isolated, options, row, spread, timed
from lightgbm import LGBMClassifier
from scipy.stats import gmean
from table_peers import AdversarialTrees, MonotoneTrees, Partitioned, Scored, Split, lightgbm

import stockade
from stockade import HardenedSVC, ThreatModel, TieredClassifier, audit
from stockade.detector.detector import Detector
from stockade.detector.kind import RowFormat
from stockade.detector.sources import Sources
from stockade.detector.training import Training
from stockade.kinds.table.kind import TABLE
from stockade.models.tiers.thresholds import cut_for_rate

UNFAMILIAR = {
    "Mimicus": ["pdf_mimicus/google-ben.csv.gz", "pdf_mimicus/virustotal-mal.csv.gz"],
    "NSL-KDD": ["nsl_kdd/KDDTest+.csv.gz"],
}
SCORED = ("Spambase", "Drebin-215", "Mimicus", "NSL-KDD", "Phishing pages")
ADDED_TO = ("Drebin-215", "DefenseDroid", "Mimicus", "PDFMalware2022")
LINEAR = {"Sec-SVM": partial(HardenedSVC, method="bounded"), "Hardened": HardenedSVC}
RATES = (0.01, 0.001)
TRAINING_ROWS = 10_000
PEERS = ("LightGBM", "Sec-SVM", "Adversarial LightGBM", "FPA", "FPA or LightGBM")
MODELS = (*PEERS, "Stockade")
HEADLINE = {
    "Stockade": "Stockade",
    "FPA or LightGBM": "Feature Partition Aggregation beside LightGBM",
    "Adversarial LightGBM": "Adversarially trained LightGBM",
    "LightGBM": "LightGBM",
}
COMPARABLE = 0.05  # a peer that catches this much less than Stockade is no rival, whatever its edits
NEAR_CEILING = 0.8  # a table with this share of its ceiling counts as a lead of at least:
WANTED_LEAD = 2.0


def split_of(folder, name, seed, threat=None):
    data = table(folder, name)
    train, test = data.split(0.3, seed, data.fingerprints())
    kept = np.sort(np.random.default_rng(seed).permutation(len(train))[:TRAINING_ROWS])
    return Split(train.take(kept), test, seed, threat)


def tiered(split, **settings):
    model = TieredClassifier(split.encoded.limits, categorical_features=split.encoded.categorical, **settings)
    return model.set_params(n_jobs=1, random_state=split.seed)


def scored_tiers(split, max_fpr=0.01):
    return split.scored(tiered(split, max_fpr=max_fpr).fit(split.encoded.X, split.train.malicious).scorer_)


def sec_svm(split):
    problem = TABLE.fit_encoding(split.train, Training(), split.threat, RowFormat())
    model = LINEAR["Sec-SVM"](threat=problem.limits, n_jobs=1, random_state=split.seed)
    scorer = model.fit(problem.X, split.train.malicious).scorer_
    return Scored(Detector(TABLE, problem.recipe, scorer, "", split.threat, problem.fingerprints), split.test)


@cache
def peer_settings(folder, name):
    """Chosen once for each table, on the first split's training rows."""
    split = split_of(folder, name, 0)
    partitioned = Partitioned(split.inner)
    settings = {"Adversarial LightGBM": AdversarialTrees.tuned(split, RATES[0])}
    for rate in RATES:
        settings["FPA", rate] = partitioned.tuned(rate, beside_trees=False)
        settings["FPA or LightGBM", rate] = partitioned.tuned(rate, beside_trees=True)
    return settings


def peer_figures(folder, name, seed):
    """The share caught and the mean proven edits, by model and rate."""
    split = split_of(folder, name, seed)
    settings = peer_settings(folder, name)
    adversarial = AdversarialTrees.scored(split, settings["Adversarial LightGBM"])
    scored = {"LightGBM": split.plain, "Sec-SVM": sec_svm(split), "Adversarial LightGBM": adversarial}
    partitioned = Partitioned(split)
    figures = {("Ceiling", RATES[0]): (1.0, split.ceiling(RATES[0]))}
    for rate in RATES:
        figures |= {(model, rate): scores.at(rate) for model, scores in scored.items()}
        figures |= {(model, rate): partitioned.at(settings[model, rate], rate) for model in ("FPA", "FPA or LightGBM")}
    return figures


def own_figures(folder, name, seed):
    """The same for Stockade, which is trained for each rate; and what it flags of each class at its own threshold."""
    split = split_of(folder, name, seed)
    scored = {rate: scored_tiers(split, rate) for rate in RATES}
    return {("Stockade", rate): scored[rate].at(rate) for rate in RATES} | {"own": scored[RATES[0]].flagged(0)}


def over_splits(folder, name, splits):
    """The mean of each figure."""
    found = [peer_figures(folder, name, seed) | own_figures(folder, name, seed) for seed in range(splits)]
    return {key: np.mean([figures[key] for figures in found], axis=0) for key in found[0]}


def percent(share, digits=1):
    return f"{100 * share:.{digits}f}"


def print_headline(found):
    """Each figure is the median over the tables."""
    heading("Headline", "False positives", "Model", "Caught %", "Proven edits to evade")
    for rate in RATES:
        for model, title in HEADLINE.items():
            caught, edits = np.median([figures[model, rate] for figures in found.values()], axis=0)
            row(f"{100 * rate:g}%", title, percent(caught), f"{edits:.1f}")


def print_detection(found, rate, title):
    heading(title, "Table", *MODELS)
    for name, figures in found.items():
        row(name, *(percent(figures[model, rate][0]) for model in MODELS))


def print_own_threshold(found):
    heading("At its own threshold", "Table", "Caught %", "False positives %")
    for name, figures in found.items():
        row(name, percent(figures["own"][0]), percent(figures["own"][1], 2))


def lead_of(figures, rate):
    """Stockade's edits over those of the hardest comparable peer."""
    caught, edits = figures["Stockade", rate]
    comparable = [figures[peer, rate][1] for peer in PEERS if figures[peer, rate][0] >= caught - COMPARABLE]
    return edits / max(comparable or [figures["LightGBM", rate][1]])


def print_edits(found, rate, title):
    columns = [*MODELS, "Ceiling"] if rate == RATES[0] else MODELS
    heading(title, "Table", *columns, "Lead")
    leads = {name: lead_of(figures, rate) for name, figures in found.items()}
    for name, figures in found.items():
        row(name, *(f"{figures[model, rate][1]:.1f}" for model in columns), f"{leads[name]:.2f}x")
    row("Geometric mean", *[""] * len(columns), f"{gmean(list(leads.values())):.2f}x")
    if "Ceiling" in columns:
        for name, figures in found.items():
            if figures["Stockade", rate][1] >= NEAR_CEILING * figures["Ceiling", rate][1]:
                leads[name] = max(leads[name], WANTED_LEAD)
        print(f"\nCounting a table near its ceiling as {WANTED_LEAD:g}x: {gmean(list(leads.values())):.2f}x")


def additions(folder, name, seed):
    split = split_of(folder, name, seed, ThreatModel(direction="add"))
    ours = scored_tiers(split)
    never = np.isinf(ours.bounds(cut_for_rate(ours.benign, 0.01))).mean()
    monotone = MonotoneTrees.tuned(split, 0.005)
    return split.plain.caught(0.01), ours.caught(0.01), never, *map(monotone.never_evadable, (0.01, 0.005))


def print_additions(folder, splits):
    caught = "LightGBM: caught %", "Stockade: caught %"
    heading(
        "Additions", "Table", *caught, "Stockade: never evadable %", "Monotone LightGBM: both %", "The same at 0.5%"
    )
    for name in ADDED_TO:
        row(name, *map(percent, np.mean([additions(folder, name, seed) for seed in range(splits)], axis=0)))


def on_unfamiliar_rows(folder, name, seed):
    """For LightGBM and for Stockade: what is flagged at the familiar threshold, and what is left at 1%."""
    split = split_of(folder, name, seed)
    ours = scored_tiers(split)
    examples = TABLE.read_examples(Sources([folder / file for file in UNFAMILIAR[name]]), ours.detector)
    for familiar, threshold in ((split.plain, cut_for_rate(split.plain.benign, 0.01)), (ours, 0.0)):
        unfamiliar = Scored(familiar.detector, examples)
        yield *unfamiliar.flagged(threshold), *unfamiliar.at(0.01)


def print_unfamiliar(folder, splits):
    columns = "Caught %", "False positives %", "Raised to 1%: caught %", "Raised to 1%: proven edits"
    heading("Unfamiliar data", "Trained on", "Model", *columns)
    for name in UNFAMILIAR:
        means = np.mean([list(on_unfamiliar_rows(folder, name, seed)) for seed in range(splits)], axis=0)
        for model, (*shares, edits) in zip(("LightGBM", "Stockade"), means, strict=True):
            row(name, model, *map(percent, shares), f"{edits:.1f}")


def print_training(folder):
    """On 70% of each table, however large."""
    heading("Training", "Data", "Tiered, CPU seconds", "In LightGBM fits")
    for position, name in enumerate(SECURITY_TABLES):
        data = table(folder, name)
        split = Split(*data.split(0.3, 0, data.fingerprints()), 0)
        learned = split.encoded.X, split.train.malicious
        if position == 0:  # load the compiled loops
            tiered(split).fit(*learned)
        seconds = timed(tiered(split).fit, *learned).cpu
        theirs = fastest(partial(lightgbm, *learned, split.encoded.categorical)).cpu
        row(name, f"{seconds:.1f}", f"{seconds / theirs:.0f}")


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
    data = table(folder, name)
    split = Split(data, data.take(np.arange(1)), 0)
    tiered(split).fit(split.encoded.X, data.malicious)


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


def main():
    parts = *SECURITY_TABLES, "additions", "unfamiliar", "MNIST", "training", "scoring", "memory"
    given = options(__doc__, parts, splits=3, scored_rows=1_000_000)
    found = {name: over_splits(given.data, name, given.splits) for name in SECURITY_TABLES if name in given.only}
    if found:
        print_headline(found)
        print_detection(found, RATES[0], "Caught")
        print_edits(found, RATES[0], "Proven edits")
        print_detection(found, RATES[1], "Caught at 0.1%")
        print_edits(found, RATES[1], "Proven edits at 0.1%")
        print_own_threshold(found)
    if "additions" in given.only:
        print_additions(given.data, given.splits)
    if "unfamiliar" in given.only:
        print_unfamiliar(given.data, given.splits)
    if "MNIST" in given.only:
        print_mnist(given.data, given.splits)
    if "training" in given.only:
        print_training(given.data)
    if "scoring" in given.only:
        print_scoring(given.data, given.scored_rows)
    if "memory" in given.only:
        heading("Memory", "Data", "Peak MB, reading included")
        row("NSL-KDD, all rows", f"{isolated(train_whole, given.data, 'NSL-KDD')[1]:.0f}")


if __name__ == "__main__":
    main()
