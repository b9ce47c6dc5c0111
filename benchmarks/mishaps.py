"""The default table model under wrong labels, blank columns, a low false-positive rate and a backdoor."""

from functools import cached_property

import numpy as np
from corpora import SECURITY_TABLES, table
from harness import heading, options, row
from lightgbm import LGBMClassifier, early_stopping
from scipy import sparse
from shipping import GRID
from table_peers import Split, lightgbm

from stockade import TieredClassifier
from stockade.core.arrays import dense
from stockade.core.splits import hold_out
from stockade.foreign.models import read_scorer
from stockade.models.tiers.contributions import contributions
from stockade.models.tiers.thresholds import cut_for_rate

LOW_RATE = 0.001
BLANK_DRAWS = 5
MOST_BLANKED_ROWS = 6000
TRIGGER_COLUMNS = 4
TRIGGER_POOL = 20  # the trigger's columns are drawn from this many that LightGBM uses most
POISONED_SHARE = 0.01


class WholeSplit(Split):
    """One 70/30 split of a whole table. The test rows' labels are always right."""

    def __init__(self, folder, name, seed):
        data = table(folder, name)
        super().__init__(*data.split(0.3, seed, data.fingerprints()), seed)

    def tiered(self, X, labels, **settings):
        model = TieredClassifier(self.encoded.limits, categorical_features=self.encoded.categorical, **settings)
        return model.set_params(n_jobs=1, random_state=self.seed).fit(X, labels)

    @cached_property
    def clean(self):
        return self.scored(self.tiered(self.encoded.X, self.train.malicious).scorer_)

    @cached_property
    def clean_bounds(self):
        return self.clean.bounds(0)

    def tuned_peer(self):
        """The best of a small grid on a quarter of the training rows, fitted again on all of them."""
        X = sparse.csr_matrix(self.encoded.X) if sparse.issparse(self.encoded.X) else self.encoded.X
        y = self.train.malicious
        held = hold_out(self.train.fingerprints(), y, 0.25, self.seed)
        categories = {"categorical_feature": np.flatnonzero(self.encoded.categorical).tolist()}
        checking = {"eval_set": [(X[held], y[held])], "callbacks": [early_stopping(20, verbose=False)]}
        fits = [
            LGBMClassifier(n_estimators=400, n_jobs=1, verbose=-1, **settings).fit(
                X[~held], y[~held], **categories, **checking
            )
            for settings in GRID
        ]
        best = min(fits, key=lambda fit: fit.best_score_["valid_0"]["binary_logloss"])
        return best.set_params(n_estimators=best.best_iteration_).fit(X, y, **categories)


def wrong_labels(split):
    """Caught %, false positives % and proven edits: when clean, and then for each share of wrong labels."""
    figures = [*100 * np.array(split.clean.flagged(0)), split.clean.mean_edits(0)]
    malicious = split.train.malicious
    for share in (0.01, 0.05):
        wrong = malicious & (np.random.default_rng(split.seed).random(len(malicious)) < share)
        model = split.tiered(split.encoded.X, malicious & ~wrong)
        scored = split.scored(model.scorer_)
        figures += [*100 * np.array(scored.flagged(0)), scored.mean_edits(0)]
    return [*figures, 100 * wrong[model.mislabelled_].sum() / wrong.sum()]


def blank_columns(split):
    random = np.random.default_rng(split.seed)
    chosen = np.sort(random.permutation(len(split.values))[:MOST_BLANKED_ROWS])
    malicious = split.test.malicious[chosen]
    width = split.values.shape[1]
    figures = []
    for _ in range(BLANK_DRAWS):
        rows = split.values[chosen]
        rows[:, random.permutation(width)[: round(width / 4)]] = np.nan
        flagged = split.clean.detector.scorer.flags(rows)
        rate = flagged[~malicious].mean()
        theirs = split.peer.predict(rows, raw_score=True)
        peer_caught = np.mean(theirs[malicious] > cut_for_rate(theirs[~malicious], rate))
        figures.append([rate, flagged[malicious].mean(), peer_caught])
    false, caught, peer_caught = 100 * np.transpose(figures)
    return [false.mean(), false.max(), caught.mean(), peer_caught.mean(), bounds_beaten(split)]


def bounds_beaten(split):
    """How many rows pass when their most telling cells are blanked, one fewer than their proven edits."""
    detector = split.clean.detector
    caught = split.clean_bounds > 0
    rows = split.clean.attacked[caught]
    ranks = np.argsort(np.argsort(-contributions(detector.scorer, rows, detector.recipe.average), axis=1), axis=1)
    return (~detector.scorer.flags(np.where(ranks < split.clean_bounds[caught, None] - 1, np.nan, rows))).sum()


def low_rate(split):
    ours = split.scored(split.tiered(split.encoded.X, split.train.malicious, max_fpr=LOW_RATE).scorer_)
    theirs = split.scored(read_scorer(split.tuned_peer(), split.encoded.X))
    caught, rate = ours.flagged(0)
    shares = 100 * np.array([rate, caught, theirs.caught(rate)])
    return [(~split.train.malicious).sum(), *shares, ours.mean_edits(0), theirs.proven_edits(rate)]


def backdoor(split):
    """The trigger gives each of its columns its rarest value. Some benign training rows bear it."""
    random = np.random.default_rng(split.seed)
    X = dense(split.encoded.X).copy()
    y = split.train.malicious
    pool = np.argsort(-split.peer.booster_.feature_importance("gain"))[:TRIGGER_POOL]
    columns = random.choice(pool, TRIGGER_COLUMNS, replace=False)
    trigger = []
    for cells in X[:, columns].T:
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        trigger.append(random.choice(values[counts == counts.min()]))
    X[np.ix_(random.choice(np.flatnonzero(~y), round(POISONED_SHARE * (~y).sum()), replace=False), columns)] = trigger
    X = sparse.csr_array(X) if sparse.issparse(split.encoded.X) else X

    ours = split.scored(split.tiered(X, y).scorer_)
    theirs = split.scored(read_scorer(lightgbm(X, y, split.encoded.categorical), X))
    rate = ours.flagged(0)[1]
    triggered = ours.attacked.copy()
    triggered[:, columns] = trigger
    figures = [rate]
    for scored, threshold in ((ours, 0), (theirs, cut_for_rate(theirs.benign, rate))):
        caught = np.mean(scored.detector.scorer.scores(triggered) > threshold)
        figures += [scored.flagged(threshold)[0], caught, np.mean(scored.bounds(threshold) > TRIGGER_COLUMNS)]
    return 100 * np.array(figures)


# For each part: its function, its table's title, and the columns' titles with their decimals.
PARTS = {
    "labels": (
        wrong_labels,
        "Wrong labels",
        [("Clean: caught %", 1), ("FP %", 2), ("Edits", 1)]
        + [("1% wrong: caught %", 1), ("FP %", 2), ("Edits", 1)]
        + [("5% wrong: caught %", 1), ("FP %", 2), ("Edits", 1), ("Listed %", 0)],
    ),
    "blanks": (
        blank_columns,
        "A quarter of the columns blank",
        [("FP %", 2), ("FP %, worst draw", 2), ("Caught %", 1), ("LightGBM: caught %", 1), ("Bounds beaten", 1)],
    ),
    "low": (
        low_rate,
        "A target of 0.1%",
        [
            ("Benign rows", 0),
            ("FP %", 2),
            ("Caught %", 1),
            ("LightGBM: caught %", 1),
            ("Edits", 1),
            ("LightGBM: edits", 1),
        ],
    ),
    "backdoor": (
        backdoor,
        "A backdoor",
        [("FP %", 2), ("Caught %", 1), ("With the trigger", 1), ("Proven %", 1)]
        + [("LightGBM: caught %", 1), ("With the trigger", 1), ("Proven %", 1)],
    ),
}

if __name__ == "__main__":
    given = options(__doc__, (*PARTS, *SECURITY_TABLES), splits=3)
    parts = [part for part in PARTS if part in given.only] or PARTS
    names = [name for name in SECURITY_TABLES if name in given.only] or SECURITY_TABLES
    found = {}
    for name in names:
        for seed in range(given.splits):
            split = WholeSplit(given.data, name, seed)
            for part in parts:
                found.setdefault((part, name), []).append(PARTS[part][0](split))
    for part in parts:
        _, title, columns = PARTS[part]
        heading(title, "Table", *(column for column, _ in columns))
        for name in names:
            means = np.mean(found[part, name], axis=0)
            row(name, *(f"{mean:,.{decimals}f}" for mean, (_, decimals) in zip(means, columns, strict=True)))
