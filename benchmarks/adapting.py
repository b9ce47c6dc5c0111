"""`stockade adapt` on two pairs of public tables from different sources, and the hint of drift on each table."""

from dataclasses import replace

import numpy as np
from corpora import SECURITY_TABLES, table
from harness import heading, options, row, spread
from tiered import UNFAMILIAR

from stockade.auditing.strategy import proven_bounds
from stockade.core.arrays import evenly
from stockade.detector.sources import Sources
from stockade.detector.trainers import fit_detector
from stockade.detector.training import Training
from stockade.detector.verdicts import Reading
from stockade.kinds.table import adapting
from stockade.kinds.table.detector import DriftWatch
from stockade.kinds.table.kind import TABLE
from stockade.kinds.table.target import detector_target

LOCAL_ROWS = 1000
ATTACKED_ROWS = 300
BATCHES = 20


def trained(folder, name, seed, most_rows):
    """A default detector, its training rows, and other rows of the same table."""
    data = replace(table(folder, name), kind=TABLE)
    train, test = data.split(0.3, seed, data.fingerprints())
    train = train.take(np.sort(np.random.default_rng(seed).permutation(len(train))[:most_rows]))
    return fit_detector(train, Training(random_state=seed, n_jobs=1)), train, test


def other_site(folder, name, detector):
    examples = TABLE.read_examples(Sources([folder / file for file in UNFAMILIAR[name]]), detector)
    features = detector.recipe.locate(examples.table)
    return replace(examples, unused=tuple(np.setdiff1d(range(len(examples.table.names)), features)))


def draw(examples, count, malicious_share, random):
    """The positions of random rows, with this share of them malicious."""
    n_malicious = round(count * malicious_share)
    sides = (examples.malicious, n_malicious), (~examples.malicious, count - n_malicious)
    return np.sort(np.concatenate([random.permutation(np.flatnonzero(side))[:size] for side, size in sides]))


def figures(detector, examples):
    """False positives, the share caught, and mean proven edits, where a missed row counts 0."""
    values = detector.recipe.values(examples.table)
    flagged = detector.scorer.scores(values) > 0
    attacked = values[examples.malicious][evenly(examples.malicious.sum(), ATTACKED_ROWS)]
    target = detector_target(detector, attacked, np.ones(len(attacked), bool))
    bounds = np.clip(proven_bounds(target, attacked[target.flags(attacked)]), 1, target.limits.n_features)
    return flagged[~examples.malicious].mean(), flagged[examples.malicious].mean(), bounds.sum() / len(attacked)


def measure_adapting(folder, name, malicious_share, seed, detector, train):
    """The figures of three models on the other site's later rows, none of which is a copy of a local one."""
    pool, later = (site := other_site(folder, name, detector)).split(0.6, seed, site.fingerprints())
    local = pool.take(draw(pool, LOCAL_ROWS, malicious_share, np.random.default_rng(seed)))
    training = Training("tiered", random_state=seed, n_jobs=1)
    asked = adapting.adapted(detector, train, local.table, local.malicious.__getitem__, training)
    stacked = adapting.stacked(detector.recipe, train.table, local.table)
    labelled = adapting.refitted(detector, train, stacked, local.malicious, training).detector
    return [figures(model, later) for model in (detector, asked, labelled)]


def hints(detector, examples, count, malicious_share, random):
    """In how many random batches of these rows the hint is given."""
    n_hints = 0
    for _ in range(BATCHES):
        batch = examples.table.take(draw(examples, count, malicious_share, random))
        watch = DriftWatch(detector)
        watch.add(detector.judge(Reading([""] * len(batch), batch)))
        n_hints += watch.hint() is not None
    return f"{n_hints} of {BATCHES}"


def report_adapting(given):
    heading("Adapting", "Site", "Local rows malicious", "Model", "False positives %", "Caught %", "Proven edits")
    for name in UNFAMILIAR:
        models = [trained(given.data, name, seed, given.rows)[:2] for seed in range(given.seeds)]
        for share in (0.01, 0.05):
            runs = np.array(
                [measure_adapting(given.data, name, share, seed, *pair) for seed, pair in enumerate(models)]
            )
            for model, results in zip(("As trained", "30 labels", "Every label"), runs.swapaxes(0, 1), strict=True):
                false, caught, edits = results.T
                row(name, f"{share:.0%}", model, spread(false, 2, 100), spread(caught, 1, 100), spread(edits, 1))


def report_drift(given):
    batches = [(300, 0.0), (1000, 0.0), (1000, 0.05), (1000, 0.5)]
    heading("Hints of drift", "Rows", *(f"{count:,} rows, {share:.0%} malicious" for count, share in batches))
    random = np.random.default_rng(0)
    for name in SECURITY_TABLES:
        detector, _, familiar = trained(given.data, name, 0, given.rows)
        row(f"{name}, held out", *(hints(detector, familiar, *batch, random) for batch in batches))
        if name in UNFAMILIAR:
            site = other_site(given.data, name, detector)
            row(f"{name}, the other site", *(hints(detector, site, *batch, random) for batch in batches))


if __name__ == "__main__":
    given = options(__doc__, ("adapting", "drift"), seeds=5, rows=7000)
    if "adapting" in given.only:
        report_adapting(given)
    if "drift" in given.only:
        report_drift(given)
