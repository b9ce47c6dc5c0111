"""The hardened model beside a plain SVM and Sec-SVM, under the exact attack.

Sec-SVM gets the same rule for its strength and its bias as the hardened model. The manual has only the summary
for PU3, since `tiered.py` covers the other data.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from corpora import mnist, pu3, table
from harness import heading, isolated, options, row, spread, timed

from stockade import FastSVC, HardenedSVC, ThreatModel
from stockade.auditing.attacks import Attacker
from stockade.auditing.run import run_audit
from stockade.core.threats.columns import Columns
from stockade.detector.detector import Detector
from stockade.kinds.table.fitting import fit_recipe, plain_recipe
from stockade.kinds.table.kind import TABLE
from stockade.kinds.table.target import detector_target
from stockade.models.tiers.thresholds import cut_for_rate

BUDGETS = (0, 5, 10, 20)
THREATS = {"two-way": ThreatModel(), "add-only": ThreatModel(direction="add")}


MODELS = {
    "Plain SVM": lambda limits, seed: FastSVC(kernel="linear", max_gap=0),
    "Sec-SVM": lambda limits, seed: HardenedSVC(limits, method="bounded", random_state=seed),
    "Hardened": lambda limits, seed: HardenedSVC(limits, random_state=seed),
}


class Figures(NamedTuple):
    """One model on one split: at its own threshold, and then at 1% false positives."""

    accuracy: float
    false_positives: float
    mean_edits: float  # over detected rows
    median_edits: float
    immovable: float
    strict_edits: float  # a mean in which a missed row counts 0
    caught: list[float]  # after each of `BUDGETS`


def split_of(folder, name, seed):
    """A recipe, and training and test rows in the data's own units."""
    if name.startswith(("PU3", "MNIST")):
        train, _, test = mnist(folder, seed) if name == "MNIST" else pu3(folder, seed, int(name.split("-")[1]))
        return plain_recipe(Columns.seen_in(train[0]), np.zeros(train[0].shape[1])), train, test
    data = table(folder, name)
    parts = data.split(0.3, seed, data.fingerprints())
    recipe = fit_recipe(parts[0].table, parts[0].malicious, data.unused)
    return recipe, *((recipe.values(part.table), part.malicious) for part in parts)


def measure(scorer, recipe, threat, values, y):
    recipe = recipe.without_disguises(scorer, recipe.limits(threat))
    detector = Detector(TABLE, recipe, scorer, "linear", threat, None)

    def audited(scorer):
        result = run_audit(detector_target(replace(detector, scorer=scorer), values, y == 1), Attacker())
        assert result.exact.all()
        return result

    own = audited(scorer)
    strict = audited(scorer.with_threshold(cut_for_rate(scorer.scores(recipe.encode(values[y == 0])), 0.01)))
    figures = own.accuracy, own.false_positive_rate, own.mean_over_detected, own.median_hardness
    caught = [strict.detection_after(budget) for budget in BUDGETS]
    return Figures(*figures, np.isinf(own.hardness).mean(), strict.proven_mean, caught)


def trial(folder, name, threat_name, model, seed):
    threat = THREATS[threat_name]
    recipe, (values, y), test = split_of(folder, name, seed)
    limits = recipe.encode_limits(threat.resolve(recipe.columns))
    fit = MODELS[model](limits, seed).fit(recipe.encode_compactly(values), y)
    return measure(fit.scorer_, recipe, threat, *test)


def over_splits(folder, name, threat_name, splits):
    """For each model, `Figures` that hold an array over the splits."""
    trials = {model: [trial(folder, name, threat_name, model, seed) for seed in range(splits)] for model in MODELS}
    return {model: Figures(*map(np.array, zip(*own, strict=True))) for model, own in trials.items()}


def print_grid(found):
    columns = "Accuracy %", "FP %", "Mean edits", "Median", "No evasion %"
    heading("Every model", "Data", "Model", *columns, "Caught at 1% FP after 0 / 5 / 10 / 20 edits")
    for title, results in found.items():
        for model, own in results.items():
            rates = spread(own.accuracy, 1, 100), f"{100 * own.false_positives.mean():.1f}"
            edits = spread(own.mean_edits, 1), f"{np.median(own.median_edits):g}", f"{100 * own.immovable.mean():.0f}"
            row(title, model, *rates, *edits, " / ".join(f"{100 * share:.0f}" for share in own.caught.mean(axis=0)))


def print_summary(found):
    columns = "Sec-SVM: caught %", "Edits", "Hardened: caught %", "Edits", "Against Sec-SVM", "Against a plain SVM"
    heading("Linear models at 1% false positives", "Data", *columns)
    for title, results in found.items():
        plain, peer, ours = results.values()
        cells = [
            cell for own in (peer, ours) for cell in (spread(own.caught[:, 0], 1, 100), spread(own.strict_edits, 1))
        ]
        row(title, *cells, *(f"{ours.strict_edits.mean() / other.strict_edits.mean():.1f}x" for other in (peer, plain)))


def fit_seconds(folder, name):
    recipe, (values, y), _ = split_of(folder, name, 0)
    return timed(HardenedSVC().fit, recipe.encode_compactly(values), y).wall


if __name__ == "__main__":
    both = ("Mimicus", "Drebin-215", "DefenseDroid")
    given = options(
        __doc__, ("PU3-200", "PU3-2000", "MNIST", *both, "Spambase", "NSL-KDD", "PDFMalware2022", "speed"), splits=5
    )
    found = {
        f"{name}, {threat_name}": over_splits(given.data, name, threat_name, given.splits)
        for name in given.only
        if name != "speed"
        for threat_name in (THREATS if name in both else ["two-way"])
    }
    if found:
        print_grid(found)
    if words := {title: results for title, results in found.items() if title.startswith("PU3")}:
        print_summary(words)
    if "speed" in given.only:
        heading("Fitting, with self-tuning", "Data", "Seconds", "Peak MB, reading included")
        for name in ("PU3-200", "PU3-2000", "DefenseDroid"):
            seconds, peak = isolated(fit_seconds, given.data, name)
            row(name, f"{seconds:.1f}", f"{peak:.0f}")
