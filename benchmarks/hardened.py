"""The hardened model beside a plain SVM and Sec-SVM, under the exact attack.

Sec-SVM gets the same rule for its strength and its bias as the hardened model.
"""

from dataclasses import replace

import numpy as np
from corpora import mnist, pu3, table
from harness import heading, isolated, options, row, spread, timed

from stockade import FastSVC, HardenedSVC, ThreatModel
from stockade.auditing.baseline import threshold_for
from stockade.auditing.campaign import Attacker
from stockade.auditing.run import run_audit
from stockade.core.columns import Columns
from stockade.kinds.detector import Detector
from stockade.kinds.table.fitting import fit_recipe, plain_recipe
from stockade.kinds.table.kind import TABLE
from stockade.kinds.table.target import detector_target

BUDGETS = (0, 5, 10, 20)
THREATS = {"two-way": ThreatModel(), "add-only": ThreatModel(direction="add")}


MODELS = {
    "Plain SVM": lambda limits, seed: FastSVC(kernel="linear", max_gap=0),
    "Sec-SVM": lambda limits, seed: HardenedSVC(limits, method="bounded", random_state=seed),
    "Hardened": lambda limits, seed: HardenedSVC(limits, random_state=seed),
}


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
    detector = Detector(TABLE, recipe, scorer, "linear", threat, None)

    def audited(scorer):
        result = run_audit(detector_target(replace(detector, scorer=scorer), values, y == 1), Attacker())
        assert result.exact.all()
        return result

    own = audited(scorer)
    strict = audited(scorer.with_threshold(threshold_for(scorer.scores(recipe.encode(values[y == 0])), 0.01)))
    figures = own.accuracy, own.false_positive_rate, own.mean_over_detected, own.median_hardness
    return *figures, np.isinf(own.hardness).mean(), *map(strict.detection_after, BUDGETS)


def compare(folder, name, threat_name, splits):
    threat = THREATS[threat_name]
    results = {model: [] for model in MODELS}
    for seed in range(splits):
        recipe, (values, y), test = split_of(folder, name, seed)
        X = recipe.encode_compactly(values)
        limits = recipe.encode_limits(threat.resolve(recipe.columns))
        for model, make in MODELS.items():
            results[model].append(measure(make(limits, seed).fit(X, y).scorer_, recipe, threat, *test))
    for model, runs in results.items():
        accuracy, false_positives, mean, median, immovable, *caught = np.transpose(runs)
        ratio = f"{mean.mean() / np.mean(results['Plain SVM'], axis=0)[2]:.1f}x"
        rates = spread(accuracy, 1, 100), f"{100 * false_positives.mean():.1f}"
        after = " / ".join(f"{100 * share.mean():.0f}" for share in caught)
        row(
            f"{name}, {threat_name}",
            model,
            *rates,
            spread(mean, 1),
            ratio,
            f"{np.median(median):g}",
            f"{100 * immovable.mean():.0f}",
            after,
        )


def fit_seconds(folder, name):
    recipe, (values, y), _ = split_of(folder, name, 0)
    return timed(HardenedSVC().fit, recipe.encode_compactly(values), y).wall


if __name__ == "__main__":
    both = ("Mimicus", "Drebin-215", "DefenseDroid")
    given = options(
        __doc__, ("PU3-200", "PU3-2000", "MNIST", *both, "Spambase", "NSL-KDD", "PDFMalware2022", "speed"), splits=5
    )
    columns = (
        "Accuracy %",
        "FP %",
        "Mean edits",
        "Ratio",
        "Median",
        "No evasion %",
        "Caught at 1% FP after 0 / 5 / 10 / 20 edits",
    )
    heading(f"Exact attack, {given.splits} splits", "Data", "Model", *columns)
    for name in given.only:
        for threat_name in () if name == "speed" else THREATS if name in both else ["two-way"]:
            compare(given.data, name, threat_name, given.splits)
    if "speed" in given.only:
        heading("Fitting, with self-tuning", "Data", "Seconds", "Peak MB, reading included")
        for name in ("PU3-200", "PU3-2000", "DefenseDroid"):
            seconds, peak = isolated(fit_seconds, given.data, name)
            row(name, f"{seconds:.1f}", f"{peak:.0f}")
