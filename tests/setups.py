"""Random audits that are small enough for brute force: data, a model, its threshold and a threat model.

The oracle scores the model's whole input space and applies the rules as the manual words them. It shares no code
with the audit.
"""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, product

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn import config_context, ensemble, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import stockade

NUMBERS = ([0, 1], [0, 1], [0, 1, 2, 3], [-1, 0, 1, 2], [-2, -1, 0, 1, 2], [1, 2, 3, 4, 5])
CATEGORIES = ["com", "ml", "org", "tk"]
THREATS_PER_MODEL = 8
ACTION_SHARE = 0.3  # of threat models, with free columns and groups that overlap
N_TRAINING = 120
N_AUDITED = 12
TIERED = {"model": "tiered", "max_fpr": 0.25}


def draw_data(random, categories, blanks, varied):
    """Each class has its own chances for each value of a column, so some values are rare or never seen.

    A `varied` table has enough distinct rows for a tiered model to grow trees.
    """
    domains = {name: NUMBERS[random.integers(len(NUMBERS))] for name in "abcd"[: random.integers(3, 5)]}
    if varied:
        domains = {name: pick(random, *NUMBERS[2:]) for name in "abcd"}
    if categories:
        domains["c"] = CATEGORIES
    y = np.arange(N_TRAINING) % 2
    X = {}
    for name, values in domains.items():
        options = [*values, np.nan] if blanks and random.random() < 0.5 else values
        chances = random.dirichlet(np.full(len(options), 0.7), 2)
        if options is not values:
            chances[:, -1] = np.minimum(chances[:, -1], 0.3)
            chances /= chances.sum(axis=1, keepdims=True)
        picks = np.where(y, *(random.choice(len(options), len(y), p=own) for own in chances))
        picks[:4] = 0, 0, len(values) - 1, len(values) - 1
        X[name] = [options[pick] for pick in picks]
    return as_frame(X, domains), y, domains


def as_frame(cells, domains):
    return pd.DataFrame(
        {
            name: pd.Categorical(cells[name], CATEGORIES) if values is CATEGORIES else np.array(cells[name], float)
            for name, values in domains.items()
        }
    )


def pick(random, *options):
    return options[random.integers(len(options))]


class OwnRule(LogisticRegression):
    """Its verdicts are not those of its coefficients."""

    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.8).astype(int)


def booster(random, seed):
    name = pick(random, *["lightgbm", "xgboost"] * 3, "histogram")
    if name == "xgboost":
        from xgboost import XGBClassifier

        missing = pick(random, np.nan, np.nan, 0)
        return XGBClassifier(n_estimators=6, max_depth=3, missing=missing, enable_categorical=True, n_jobs=1)
    if name == "histogram":
        return ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=4, random_state=seed)
    settings = {"min_child_samples": 4, "min_data_per_group": 4, "zero_as_missing": random.random() < 0.3}
    return LGBMClassifier(n_estimators=6, num_leaves=6, learning_rate=0.4, verbose=-1, n_jobs=1, **settings)


def pipeline(random, seed, X):
    numbers = [name for name in X if X[name].dtype == float]
    sentinel = not X[numbers].isna().any(axis=None) and random.random() < 0.25
    imputer = SimpleImputer(
        missing_values=-1 if sentinel else np.nan,
        strategy=pick(random, "mean", "most_frequent"),
        add_indicator=random.random() < 0.3,
    )
    scaler = pick(
        random,
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(clip=True),
        preprocessing.Binarizer(threshold=0.5),
        preprocessing.FunctionTransformer(np.tanh),
        preprocessing.FunctionTransformer(np.cos),
        PCA(2),
    )
    steps = [imputer, scaler]
    if len(numbers) < X.shape[1]:
        one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        steps = [make_column_transformer((make_pipeline(*steps), numbers), (one_hot, ["c"]))]
    final = pick(
        random,
        LogisticRegression(),
        LogisticRegression(class_weight={0: 1, 1: 4}),
        OwnRule(),
        FixedThresholdClassifier(LogisticRegression(), threshold=random.uniform(0.1, 0.9)),
        SVC(C=30, gamma=0.02),
        DecisionTreeClassifier(max_depth=4, random_state=seed),
        ensemble.RandomForestClassifier(4, max_depth=3, random_state=seed),
        GaussianNB(),
    )
    return make_pipeline(*steps, final), sentinel


def detector(table, seed, settings):
    try:
        return stockade.train(table, label="y", random_state=seed, n_jobs=1, **settings)
    except stockade.StockadeError as error:
        assert "catches none" in str(error)  # the two classes were drawn too much alike
        return stockade.train(table, label="y", model="svm", random_state=seed, n_jobs=1)


@dataclass
class Model:
    """A fitted model, with every row that it can be given."""

    fitted: object
    X: pd.DataFrame
    y: np.ndarray
    domains: dict
    takes_blanks: bool
    trained_against: dict = field(default_factory=dict)  # the rules that make a tiered model try rising trees

    @property
    def is_detector(self):
        return isinstance(self.fitted, stockade.Detector)

    @property
    def has_rising_tier(self):
        return self.is_detector and any(tier.name == "rising" for tier in getattr(self.fitted.scorer, "tiers", ()))

    @cached_property
    def space(self):
        """As numbers, where a category is its position. A category is there only if training had it."""
        options = [
            np.flatnonzero(np.isin(values, self.X[name].dropna())) if values is CATEGORIES else values
            for name, values in self.domains.items()
        ]
        blankable = self.X.isna().any() | self.takes_blanks
        options = [[*values, np.nan] if blank else values for values, blank in zip(options, blankable, strict=True)]
        return np.array(list(product(*options)))

    def frame(self, numbers):
        cells = dict(zip(self.domains, numbers.T, strict=True))
        if self.domains["c"] is CATEGORIES:
            cells["c"] = [np.nan if np.isnan(code) else CATEGORIES[int(code)] for code in cells["c"]]
        return as_frame(cells, self.domains)

    def numbers(self, X):
        codes = {level: code for code, level in enumerate(CATEGORIES)}
        columns = [
            [codes.get(cell, np.nan) for cell in X[name]] if values is CATEGORIES else X[name]
            for name, values in self.domains.items()
        ]
        return np.array(columns, float).T

    def passes(self, X, threshold):
        if self.is_detector:
            return self.fitted.decision_function(X) <= 0
        if threshold is not None:
            return self.fitted.predict_proba(X)[:, 1] < threshold
        if isinstance(self.fitted, stockade.ARECClassifier):
            return self.fitted.detection_chance(X) <= 0.5
        return self.fitted.predict(X) == 0


def one_way_rules(random, X, y):
    """Most numbers may only move towards the malicious rows, so that rising trees often pay."""
    rules = {}
    for name in X:
        options = [{"fixed": True}, {}]
        if X[name].dtype == float:
            one_way = {"direction": "add" if X[name][y == 1].mean() > X[name][y == 0].mean() else "remove"}
            options += [one_way, one_way, one_way, one_way | {"blank": False}]
        rules[name] = pick(random, *options)
    return rules


def draw_model(seed):
    random = np.random.default_rng(seed)
    family = ("booster", "pipeline", "detector", "booster", "pipeline", "detector", "rising", "bank")[seed % 8]
    plain = family == "bank"
    categories = not plain and random.random() < 0.5
    blanks = not plain and random.random() < 0.6
    X, y, domains = draw_data(random, categories, blanks, varied=family == "rising")
    takes_blanks = not plain
    rules = {}
    if family == "rising":
        rules = one_way_rules(random, X, y)
        fitted = detector(X.assign(y=y), seed, TIERED | {"threat": stockade.ThreatModel(rules)})
    elif family == "detector":
        settings = pick(random, {"model": "svm"}, {"model": "hardened"}, TIERED, TIERED)
        fitted = detector(X.assign(y=y), seed, settings)
    elif family == "bank":
        fitted = stockade.ARECClassifier(n_voters=1, random_state=seed, n_jobs=1).fit(X, y)
    elif family == "booster":
        fitted = booster(random, seed).fit(X, y)
    else:
        model, sentinel = pipeline(random, seed, X)
        fitted = model.fit(X, y)
        takes_blanks = not sentinel
    return Model(fitted, X, y, domains, takes_blanks, rules)


def draw_rules(random, model):
    """Ranges are stated, apart from some that a detector has stored."""
    rules = {}
    as_trained = bool(model.trained_against) and random.random() < 0.7
    has_actions = random.random() < ACTION_SHARE
    for name, values in model.domains.items():
        chances = {"cost": 0.25, "fixed": 0.1, "group": 0.2, "blank": 0.25 * model.takes_blanks}
        settings = {"cost": pick(random, 0.5, 2, 3), "fixed": True, "group": "g", "blank": random.random() < 0.6}
        if has_actions:
            chances |= {"cost": 0.35, "group": 0.8}
            groups = pick(random, "g", "h", ["g", "h"], ["h", "i"], ["g", "h", "i"])
            settings |= {"cost": pick(random, 0, 0, 0.5, 2, 1 / 3), "group": groups}
        if values is not CATEGORIES:
            chances |= {"direction": 0.35, "max_change": 0.3, "range": 0.5 if model.is_detector else 1, "integer": 1}
            settings |= {
                "direction": pick(random, "add", "remove"),
                "max_change": pick(random, 1, 2, "50%", "100%"),
                "range": (values[0] + (random.random() < 0.2), values[-1]),
                "integer": random.random() < 0.8,
            }
        rules[name] = {key: settings[key] for key, chance in chances.items() if random.random() < chance}
        if as_trained:
            rules[name] |= model.trained_against[name]
    return rules


def edit_costs(before, after, model, rules, has_blanks):
    """What it costs to turn the row `before` into each row of `after`; inf where the rules forbid it."""
    forbidden = np.zeros(len(after), bool)
    to_pay = {}
    for (name, values), old, new in zip(model.domains.items(), before, after.T, strict=True):
        rule = rules[name]
        edited = ~np.isnan(new) if np.isnan(old) else new != old
        allowed = np.ones(len(new), bool)
        if values is not CATEGORIES:
            low, high = rule.get("range", (values[0], values[-1]))
            allowed = (new >= low) & (new <= high) & ((new == new.round()) | (not rule["integer"]))
            if not np.isnan(old):
                step = rule.get("max_change", np.inf)
                step = abs(old) * float(step[:-1]) / 100 if isinstance(step, str) else step
                allowed &= np.abs(new - old) <= step + 1e-12
                allowed &= {"add": new > old, "remove": new < old, "both": True}[rule.get("direction", "both")]
        if np.isnan(old):
            allowed &= rule.get("blank", True)
        allowed = np.where(np.isnan(new), rule.get("blank", has_blanks[name]), allowed)
        forbidden |= edited & (~allowed | rule.get("fixed", False))
        if not rule.get("fixed") and rule.get("cost", 1) > 0:
            to_pay[name] = edited
    moved_by = {}
    for name in to_pay:
        for edit in np.atleast_1d(rules[name].get("group", name)):
            moved_by.setdefault(edit, []).append(name)
    costs = np.full(len(after), np.inf)
    for chosen in product([False, True], repeat=len(moved_by)):
        edits = list(compress(moved_by.values(), chosen))
        price = sum(max(rules[name].get("cost", 1) for name in names) for names in edits)
        lacking = [edited for name, edited in to_pay.items() if not any(name in names for names in edits)]
        costs = np.where(np.any([forbidden, *lacking], axis=0), costs, np.minimum(costs, price))
    return costs


@dataclass
class Outcome:
    name: str
    n_rows: int
    n_exact: int
    n_claims: int  # bounds of more than the cheapest edit
    n_never: int  # bounds that say that the row can never evade
    has_actions: bool  # whether a column is free, or in several groups
    n_false_bounds: int
    n_false_evasions: int  # that the rules forbid, that cost more than is said, or that the model flags
    n_faults: int  # proofs that the audit itself broke and dropped


def check_audit(model, random):
    rules = draw_rules(random, model)
    threshold = None
    if hasattr(model.fitted, "predict_proba") and not model.is_detector and random.random() < 0.4:
        threshold = random.uniform(0.1, 0.9)
    rows = np.r_[1, random.choice(np.flatnonzero(model.y >= random.integers(2)), N_AUDITED)]
    X = model.X.iloc[rows]
    y = model.y[rows]
    # A bound must allow for the blanks that the audit can know of. Another library's model may recall more.
    has_blanks = (model.X if model.is_detector else X).isna().any()
    had_blanks = model.X.isna().any()
    if model.takes_blanks:  # a blank could undo such a rule
        restricted = pd.Series({name: "direction" in rule or "max_change" in rule for name, rule in rules.items()})
        has_blanks |= restricted
        had_blanks |= restricted
    valid = pick(random, None, None, None, None, lambda rows: ~(rows["a"].to_numpy() > rows["b"].to_numpy() + 2))
    if valid and not valid(X).all():
        valid = None
    result = stockade.audit(
        model.fitted,
        X,
        y,
        stockade.ThreatModel(rules),
        threshold=threshold,
        valid=valid,
        tries=(1,),
        query_budget=32,
        time_limit=0.2,
        progress=False,
    )

    space = model.frame(model.space)
    passing = model.space[model.passes(space, threshold) & (valid(space) if valid else True)]
    before = model.numbers(X)[y == 1]
    truth = np.array([edit_costs(row, passing, model, rules, has_blanks).min(initial=np.inf) for row in before])
    evaded = result.evaded
    wrong = np.zeros(len(evaded), bool)
    if len(evaded):
        edited = result.evaded_rows()
        pairs = zip(before[evaded], model.numbers(edited), strict=True)
        spent = [edit_costs(old, new[None], model, rules, had_blanks)[0] for old, new in pairs]
        wrong = ~model.passes(edited, threshold) | ~np.isclose(spent, result.hardness[evaded])
        wrong |= ~valid(edited) if valid else False
    cheapest = min(rule.get("cost", 1) for rule in rules.values())
    return Outcome(
        result.model + (" with rising trees" if model.has_rising_tier else ""),
        n_rows=len(truth),
        n_exact=int(result.exact.sum()),
        n_claims=int((result.lower_bound > cheapest).sum()),
        n_never=int(np.isinf(result.lower_bound).sum()),
        has_actions=any(rule.get("cost") == 0 or isinstance(rule.get("group"), list) for rule in rules.values()),
        n_false_bounds=int((result.lower_bound > truth + 1e-9).sum()),
        n_false_evasions=int(wrong.sum() + (result.detected == model.passes(X, threshold)[y == 1]).sum()),
        n_faults=int(result.n_refuted),
    )


def check_model(seed, n_threats=THREATS_PER_MODEL):
    """The outcomes of several audits of one random model."""
    with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
        warnings.simplefilter("ignore", UserWarning)  # notes on blank cells and on small classes
        model = draw_model(seed)
        return [check_audit(model, np.random.default_rng([seed, turn])) for turn in range(n_threats)]
