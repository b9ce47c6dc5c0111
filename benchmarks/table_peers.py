"""Other defences for tables, and how each model's detection and proven edits are measured.

A peer with settings is tuned on a third of its training rows, for the most proven edits among the settings that catch
nearly as much as default LightGBM does.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from lightgbm import Dataset, LGBMClassifier, train
from scipy import sparse

from stockade import ThreatModel
from stockade.auditing.search.greedy import attack_greedily
from stockade.auditing.strategy import Effort, proven_bounds, target_strategy
from stockade.core.arrays import dense
from stockade.core.threats.limits import changed
from stockade.detector.detector import Detector
from stockade.detector.kind import RowFormat
from stockade.detector.training import Training
from stockade.foreign.models import read_scorer
from stockade.kinds.table.kind import TABLE
from stockade.kinds.table.target import detector_target
from stockade.models.tiers.joining import FittedTier, level_curve
from stockade.models.tiers.thresholds import cut_for_rate

ATTACKED_ROWS = 300  # of each split's malicious rows, evenly spaced
MOST_LOSS = 0.04  # of LightGBM's detection, in tuning. It leaves a point for chance, since peers count within five
MEMBER = {"objective": "binary", "num_leaves": 8, "learning_rate": 0.4, "num_threads": 1, "verbose": -1}
MEMBER_TREES = 12  # of one member in Feature Partition Aggregation


def lightgbm(X, y, categorical=(), weights=None, **settings):
    X = sparse.csr_matrix(X) if sparse.issparse(X) else X
    model = LGBMClassifier(n_jobs=1, verbose=-1, **settings)
    return model.fit(X, y, weights, categorical_feature=np.flatnonzero(categorical).tolist())


def evenly_spaced(rows):
    return rows[np.linspace(0, len(rows) - 1, min(ATTACKED_ROWS, len(rows))).astype(int)]


class Scored:
    """A detector's scores of some examples."""

    def __init__(self, detector, examples, proof_seconds=0):
        """With `proof_seconds`, the quick bounds are followed by attacks, and by so much of the exact search."""
        self.detector = detector
        self.proof_seconds = proof_seconds
        values = detector.recipe.values(examples.table)
        scores = detector.scorer.scores(detector.recipe.encode(values))
        self.malicious = scores[examples.malicious]
        self.benign = scores[~examples.malicious]
        self.attacked = evenly_spaced(values[examples.malicious])

    def caught(self, rate):
        return np.mean(self.malicious > cut_for_rate(self.benign, rate))

    def flagged(self, threshold):
        return np.mean(self.malicious > threshold), np.mean(self.benign > threshold)

    def target(self, threshold):
        detector = self.detector.with_threshold(threshold)
        return detector_target(detector, self.attacked, np.ones(len(self.attacked), bool))

    def bounds(self, threshold):
        """The attacked rows' proven edits. A missed row counts 0, and one that can never evade is infinite."""
        target = self.target(threshold)
        flagged = target.flags(self.attacked)
        bounds = np.zeros(len(flagged))
        bounds[flagged] = np.maximum(self._proven(target, self.attacked[flagged]), 1)
        return bounds

    def _proven(self, target, rows):
        if not self.proof_seconds or not len(rows):
            return proven_bounds(target, rows)
        strategy = target_strategy(target)
        ledger = strategy.own_ledger(rows)
        effort = Effort(rows.shape[1], self.proof_seconds, np.random.default_rng(0), lambda share: None)
        strategy.attack(ledger, effort)
        strategy.settle(ledger, effort)
        return ledger.lower

    def mean_edits(self, threshold):
        """A row that can never evade counts as changing every column."""
        return np.minimum(self.bounds(threshold), self.attacked.shape[1]).mean()

    def proven_edits(self, rate=0.01):
        return self.mean_edits(cut_for_rate(self.benign, rate))

    def at(self, rate):
        """The share caught and the mean proven edits, with the threshold at this share of the benign rows."""
        return self.caught(rate), self.proven_edits(rate)


class Split:
    """Training and test examples, with the values that `stockade train` gives a model that takes them raw."""

    def __init__(self, train, test, seed, threat=None):
        self.train = train
        self.test = test
        self.seed = seed
        self.threat = threat or ThreatModel()
        self.encoded = TABLE.fit_encoding(train, Training(), self.threat, RowFormat(raw=True))
        self.values = self.encoded.recipe.values(test.table)

    @cached_property
    def inner(self):
        """A split of the training rows, for tuning."""
        return Split(*self.train.split(1 / 3, self.seed, self.train.fingerprints()), self.seed, self.threat)

    def detector(self, scorer):
        return Detector(TABLE, self.encoded.recipe, scorer, "", self.threat, self.encoded.fingerprints)

    def scored(self, scorer, proof_seconds=0):
        return Scored(self.detector(scorer), self.test, proof_seconds)

    @cached_property
    def peer(self):
        """Default LightGBM."""
        return lightgbm(self.encoded.X, self.train.malicious, self.encoded.categorical)

    @cached_property
    def plain(self):
        return self.scored(read_scorer(self.peer, self.encoded.X))

    def best_setting(self, outcomes, rate):
        """`outcomes` has each setting's detection and edits on these test rows. If none catches enough, the nearest."""
        enough = min(self.plain.caught(rate) - MOST_LOSS, max(caught for caught, _ in outcomes.values()))
        return max(outcomes, key=lambda setting: (outcomes[setting][0] >= enough, outcomes[setting][1]))

    def ceiling(self, rate):
        """No model has more edits: it flags at most k benign rows, so it passes one of a row's k + 1 nearest."""
        benign = self.values[~self.test.malicious]
        allowed = int(rate * len(benign))
        distances = (changed(benign, row).sum(axis=1) for row in evenly_spaced(self.values[self.test.malicious]))
        return np.mean([np.partition(to_benign, allowed)[allowed] for to_benign in distances])


class AdversarialTrees:
    """LightGBM that also learns malicious rows with cells from benign ones, and then its own evasions, in rounds."""

    MOST_COPIED = (0.3, 0.6)  # the share of a copy's cells
    ROUNDS = (0, 4, 10)
    COPIES = 2
    PROOF_SECONDS = 3

    def __init__(self, split, most_copied):
        self.split = split
        self.random = np.random.default_rng(split.seed)
        self.n_rounds = 0
        X = split.encoded.X
        self.malicious = np.flatnonzero(split.train.malicious)
        rows = dense(X[np.tile(self.malicious, self.COPIES)])
        donors = dense(X[self.random.choice(np.flatnonzero(~split.train.malicious), len(rows))])
        copied = self.random.random(rows.shape) < self.random.uniform(0, most_copied, (len(rows), 1))
        self.X = X
        self._learn_too(np.where(copied, donors, rows))

    def _learn_too(self, malicious_rows):
        if sparse.issparse(self.X):
            self.X = sparse.vstack([self.X, sparse.csr_array(malicious_rows)], format="csr")
        else:
            self.X = np.vstack([self.X, malicious_rows])
        y = np.r_[self.split.train.malicious, np.ones(self.X.shape[0] - len(self.split.train), bool)]
        self.scorer = read_scorer(lightgbm(self.X, y, self.split.encoded.categorical), self.X[:100])

    def after(self, n_rounds):
        """Go on to this many rounds, and return the scorer."""
        X = self.split.encoded.X
        for _ in range(self.n_rounds, n_rounds):
            threshold = cut_for_rate(self.scorer.scores(X[~self.split.train.malicious]), 0.01)
            rows = dense(X[self.random.choice(self.malicious, ATTACKED_ROWS)]).astype(float)
            detector = self.split.detector(self.scorer).with_threshold(max(threshold, 0))
            strategy = target_strategy(detector_target(detector, rows, np.ones(len(rows), bool)))
            ledger = strategy.own_ledger(rows)
            strategy.probe.restarts = 0
            attack_greedily(strategy.probe, ledger, rows.shape[1], self.random)
            self._learn_too(ledger.best[np.isfinite(ledger.cost)])
        self.n_rounds = n_rounds
        return self.scorer

    @classmethod
    def tuned(cls, split, rate):
        outcomes = {}
        for most_copied in cls.MOST_COPIED:
            trees = cls(split.inner, most_copied)
            for n_rounds in cls.ROUNDS:
                outcomes[most_copied, n_rounds] = split.inner.scored(trees.after(n_rounds)).at(rate)
        return split.inner.best_setting(outcomes, rate)

    @classmethod
    def scored(cls, split, setting):
        most_copied, n_rounds = setting
        return split.scored(cls(split, most_copied).after(n_rounds), cls.PROOF_SECONDS)


@dataclass(frozen=True)
class PartitionSetting:
    n_members: int
    centre: float  # each member's log odds, less those of the classes, are clipped to this
    reach: float  # plus or minus this
    share: float  # of the false positives. Default LightGBM has the rest, and a row is flagged if either fires


class Partitioned:
    """Feature Partition Aggregation (Hammoudeh and Lowd): a small LightGBM on each of some disjoint sets of columns.

    Their clipped log odds are added up. An edit reaches one member, and can at worst take it to its lowest score.
    """

    MOST_MEMBERS = 256
    CENTRES = (0.0, 1.0, 2.0)
    REACHES = (0.25, 0.5, 1.0, 2.0, 4.0)
    SHARES = (0.25, 0.5, 0.75)

    def __init__(self, split):
        self.split = split
        self.members = cache(self._members)

    def _members(self, count):
        """Each member's log odds of the test rows, shape (rows, members), and its lowest of any training row."""
        split = self.split
        X = dense(split.encoded.X)
        y = split.train.malicious
        prior = np.log(y.mean() / (1 - y.mean()))
        scores = []
        lowest = []
        for first in range(count):
            categories = np.flatnonzero(split.encoded.categorical[first::count]).tolist()
            cells = np.ascontiguousarray(X[:, first::count])
            member = train(MEMBER, Dataset(cells, y, categorical_feature=categories), MEMBER_TREES)
            scores.append(member.predict(np.ascontiguousarray(split.values[:, first::count]), raw_score=True))
            lowest.append(member.predict(cells, raw_score=True).min())
        return np.transpose(scores) - prior, np.array(lowest) - prior

    def at(self, setting, rate, proves_trees=True):
        """The share caught and the mean proven edits."""
        limits = setting.centre - setting.reach, setting.centre + setting.reach
        votes, lowest = (np.clip(scores, *limits) for scores in self.members(setting.n_members))
        malicious = self.split.test.malicious
        plain = self.split.plain
        cut, plain_cut = self._cuts(votes[~malicious].sum(axis=1), setting.share, rate)
        caught = (votes[malicious].sum(axis=1) > cut) | (plain.malicious > plain_cut)
        attacked = evenly_spaced(votes[malicious])
        drops = np.cumsum(-np.sort(lowest - attacked, axis=1), axis=1)
        margins = attacked.sum(axis=1) - cut
        edits = np.where(margins > 0, 1 + (drops[:, :-1] < margins[:, None]).sum(axis=1), evenly_spaced(caught))
        if proves_trees and setting.share < 1:
            edits = np.maximum(edits, np.minimum(plain.bounds(plain_cut), self.split.values.shape[1]))
        return caught.mean(), edits.mean()

    def _cuts(self, benign, share, rate):
        """Its threshold and LightGBM's. As in Stockade, a row that both flag is paid for once."""
        if share == 1:
            return cut_for_rate(benign, rate), np.inf
        tiers = FittedTier("", None, benign, share), FittedTier("", None, self.split.plain.benign, 1 - share)
        curves = [level_curve(tier, np.ones(len(benign))) for tier in tiers]
        level = cut_for_rate(np.maximum(curves[0](benign), curves[1](tiers[1].held_out)), rate)
        return [curve.inverse(level) for curve in curves]

    def tuned(self, rate, beside_trees):
        """The best setting on this split's test rows."""
        most = min(self.split.values.shape[1], self.MOST_MEMBERS)
        grid = product((most, most // 2, most // 5), self.CENTRES, self.REACHES, self.SHARES if beside_trees else [1])
        settings = [PartitionSetting(*values) for values in grid]
        return self.split.best_setting({one: self.at(one, rate, proves_trees=False) for one in settings}, rate)


class MonotoneTrees:
    """LightGBM whose score rises with every number, so that what it catches can never evade by additions."""

    GRID = tuple({"num_leaves": leaves, "scale_pos_weight": weight} for leaves in (8, 31) for weight in (1, 0.1))
    BLANK = 1e30  # a blank stands at the top, or blanking would evade. A malicious row may fill one, with the lowest

    def __init__(self, split, settings):
        numeric = ~split.encoded.categorical

        def cells(values, malicious):
            values = dense(values)[:, numeric]
            return np.where(np.isnan(values), np.where(malicious, -self.BLANK, self.BLANK)[:, None], values)

        y = split.train.malicious
        model = lightgbm(cells(split.encoded.X, y), y, monotone_constraints=[1] * numeric.sum(), **settings)
        self.malicious = split.test.malicious
        self.scores = model.predict(cells(split.values, self.malicious), raw_score=True)

    def never_evadable(self, rate):
        """The share, among the rows that other models are attacked on."""
        return np.mean(evenly_spaced(self.scores[self.malicious]) > cut_for_rate(self.scores[~self.malicious], rate))

    @classmethod
    def tuned(cls, split, rate):
        return cls(split, max(cls.GRID, key=lambda settings: cls(split.inner, settings).never_evadable(rate)))
