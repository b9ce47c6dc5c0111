"""The default model for tables: as accurate as boosted trees, and with a proven number of edits."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit
from sklearn.utils import Tags

from stockade.core.arrays import Array, Matrix, dense, is_sparse, row_blocks
from stockade.core.errors import StockadeError
from stockade.core.notes import audience
from stockade.core.parallel.threads import thread_map
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.models.base import checked_groups, require_number
from stockade.models.drift import TrainingSummary
from stockade.models.registry import OWN_CLASSIFIER
from stockade.models.table_classifier import TableClassifier
from stockade.models.tiered.fitting import MIN_ROWS, TieredFit, TieredFitter
from stockade.models.tiered.importances import average_row, importances
from stockade.models.tiers.calibration import fit_log_odds
from stockade.models.tiers.contributions import contributions
from stockade.models.tiers.joining import FittedTier
from stockade.models.tiers.scorer import Curve, Tiers
from stockade.models.tiers.thresholds import DEFAULT_FPR, n_counted, rate_notes
from stockade.models.training_set import DistinctRows

BLOCK_CELLS = 1 << 18


class TieredClassifier(TableClassifier):
    """Flags a row if either of two tiers fires: an accurate one, or a hard one that takes many edits to evade.

    The accurate tier is gradient-boosted trees. The hard tier is a bank of additive experts, or the linear hardened
    model where cross-validation prefers that. Where the threat model has fixed or one-way columns, a third tier of
    rising trees, whose score no edit can lower, is kept if it pays. X may have blanks (NaN), and a dataframe may have
    columns of words.

    Parameters
    ----------
    threat : the `ThreatModel` to train against. By default every feature moves both ways.
    max_fpr : the false-positive rate of all tiers together, 1% by default. It is set from out-of-fold scores. With
        too few benign rows for it, the nearest rate that they support is used.
    accurate : your own scikit-learn classifier, to be cloned and fitted in place of the trees.
    categorical_features : names, positions or a mask of columns whose numbers are categories. In an array they must
        be codes from 0 up. A dataframe's columns of words or categories need no mention.
    pos_label : the malicious class. By default it is plain from labels such as "attack", or else it is `classes_[1]`.
    n_jobs : threads; all cores by default. The model does not depend on it.
    random_state : seeds the folds and the fits.

    Attributes
    ----------
    scorer_ : the `Tiers`, named "accurate", "hard" and perhaps "rising". With very few rows there is only a linear
        hard tier.
    fpr_ : the false-positive rate that the threshold was set for.
    held_out_detection_ : the share of malicious training rows that were caught out of fold.
    held_out_scores_ : each training row's score, from a fit that did not see it. Model files do not keep these.
    mislabelled_ : the positions in X of the rows that are labelled benign and are likely malicious, the most plainly
        so first. The model did not learn from them. `mislabelled_counted_` says whether they set its threshold.
    feature_importances_ : array of shape (features,), which adds up to 1. Each column's share of the absolute
        `contributions` to a sample of the training rows.
    average_ : array of shape (features,). Each column's median, or the code of its commonest category.
    hard_tier_, hard_share_ : the design that was chosen, and its share of the false positives.
    cv_results_ : a list with each design that came close, and its mean proven edits.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> TieredClassifier(pos_label=0, random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    scorer_: Tiers
    unsaved: ClassVar[tuple[str, ...]] = ("accurate", "held_out_scores_")

    def __init__(
        self,
        threat: ThreatModel | Limits | None = None,
        max_fpr: float = DEFAULT_FPR,
        accurate: Any = None,
        *,
        categorical_features: Sequence[int | str] | Array | None = None,
        pos_label: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = None,
    ) -> None:
        self.threat = threat
        self.max_fpr = max_fpr
        self.accurate = accurate
        self.categorical_features = categorical_features
        self.pos_label = pos_label
        self.n_jobs = n_jobs
        self.random_state = random_state

    def check_parameters(self) -> None:
        require_number("max_fpr", self.max_fpr, 0, 1)
        if self.accurate is not None and not hasattr(self.accurate, "fit"):
            raise StockadeError(f"accurate is {self.accurate!r}; pass a classifier, such as LGBMClassifier().")

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on X, an array, sparse matrix or dataframe of shape (rows, features), and its labels y.

        Rows with the same entry in `groups` stay in one fold, so that the rate holds for new groups.
        """
        rows, malicious = self._fit_rows((), X, y, sample_weight, groups, None, None)
        seed = self._seed()
        self.summary_ = TrainingSummary.of(rows.table, malicious, self.scorer_)
        self.average_ = average_row(rows, self.columns_.categorical, seed)
        self.feature_importances_ = importances(self.scorer_, rows, self.average_, seed)
        notes = self._notes
        if len(self.mislabelled_):
            notes = [*notes, f"{self.describe_mislabelled('row')} mislabelled_ has their positions."]
        audience().notes(notes)
        return self

    def fit_beside(
        self,
        tiers: Sequence[FittedTier],
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        learned: Array | None = None,
        sets_threshold: Array | None = None,
    ) -> Self:
        """Fit as `fit` does, and join the result with tiers that are fitted already and have a score for each row.

        One that is fixed, or named "accurate", takes the place of the trees. The masks `learned` and `sets_threshold`
        name the rows to learn from, and those whose benign ones set the thresholds; by default all. A row in both has
        a trusted label. The attributes that describe the columns are not set.
        """
        self._fit_rows(tiers, X, y, sample_weight, groups, learned, sets_threshold)
        audience().notes(self._notes)
        return self

    def _fit_rows(
        self,
        tiers: Sequence[FittedTier],
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        learned: Array | None,
        sets_threshold: Array | None,
    ) -> tuple[DistinctRows, Array]:
        """The work of `fit_beside`. Returns the distinct rows, and a mask of X's malicious ones."""
        self.check_parameters()
        values, y, levels, form = self._training_table(X, y, types_decide=self.accurate is not None)
        malicious, weights = self._labelled(y, sample_weight)
        rows, places = DistinctRows.of(values, malicious, weights, checked_groups(groups, len(y)))
        names = getattr(self, "feature_names_in_", None)
        self.columns_ = Columns.seen_in(rows.outline(), names).with_levels(levels)
        self.training_fingerprints_ = rows.fingerprints

        def weight_of(marked: Array | None) -> Array:
            return rows.weights if marked is None else np.bincount(places, weights * marked, len(rows))

        accurate = None
        if self.accurate is not None:
            given = X if form else values, y, None if sample_weight is None else weights
            accurate = resolve_name(OWN_CLASSIFIER)(self.accurate, *given, form, rows, places, self._orientation)
        left_out = weight_of(learned) == 0
        counted = weight_of(sets_threshold) * ~rows.malicious
        fitter = TieredFitter(
            rows=rows,
            n_given=len(y) if learned is None else int(learned.sum()),
            limits=self._limits(self.columns_),
            categorical=self.columns_.categorical,
            max_fpr=self.max_fpr,
            seed=self._seed(),
            n_jobs=self.n_jobs,
            left_out=left_out,
            counted=counted,
            vouched_for=(counted > 0) & ~left_out & (sets_threshold is not None),
            given_tiers=[tier.take(rows.first_row) for tier in tiers],
            accurate=accurate,
        )
        self._keep(fitter.fit(), rows, places, weights)
        self._notes = self._notes_on_size(n_counted(counted), fitter.has_few_rows)
        return rows, malicious

    def _keep(self, fit: TieredFit, rows: DistinctRows, places: Array, weights: Array) -> None:
        """Set the fitted attributes. `places` and `weights` are those of X's rows."""
        self.scorer_ = fit.scorer
        self.fpr_ = fit.fpr
        self.hard_tier_ = max(fit.proven_edits, key=fit.proven_edits.__getitem__)
        self.hard_share_ = fit.hard_share
        self.cv_results_ = [{"design": name, "proven_edits": edits} for name, edits in fit.proven_edits.items()]
        self.held_out_scores_ = np.where(weights > 0, fit.scores[places], np.nan)
        rank = np.full(len(rows), -1)
        rank[fit.mislabelled] = np.arange(len(fit.mislabelled))
        listed = np.flatnonzero((rank[places] >= 0) & (weights > 0))
        self.mislabelled_ = listed[np.argsort(rank[places[listed]], kind="stable")]
        self.mislabelled_counted_ = fit.mislabelled_counted
        self.held_out_detection_ = float(np.average(fit.scores > 0, weights=fit.judged * rows.malicious))
        judged = fit.judged > 0
        log_odds = fit_log_odds(fit.scores[judged], rows.malicious[judged], fit.judged[judged])
        self.log_odds_ = np.stack([log_odds.inputs, log_odds.outputs])

    def describe_mislabelled(self, unit: str) -> str:
        """Say what was done with the rows in `mislabelled_`."""
        found = f"{len(self.mislabelled_):,} {unit}s that are labelled benign look malicious"
        if self.mislabelled_counted_:
            return f"{found}. The model did not learn from them, but they count among its false positives."
        return f"{found}. The model did not learn from them, and its false-positive rate does not count them."

    def _notes_on_size(self, n_benign: int, has_few_rows: bool) -> list[str]:
        notes = []
        if has_few_rows:
            model = "the model" if len(self.scorer_.tiers) == 1 else "the hard tier"
            notes.append(
                f"Trees and experts need {MIN_ROWS} distinct rows of each class, so {model} is the linear hardened one."
            )
        return notes + rate_notes(self.max_fpr, n_benign)

    def _scores(self, X: Matrix, signs_only: bool) -> Array:
        """Large inputs go to the threads in blocks that stay in the processor's cache."""
        if is_sparse(X) or X.size <= BLOCK_CELLS:
            return self.scorer_.scores(X)
        judge = self.scorer_.flags if signs_only else self.scorer_.scores
        blocks = row_blocks(X.shape[0], X.shape[1], BLOCK_CELLS)
        with thread_map(self.n_jobs if self.scorer_.is_thread_safe else 1) as run:
            return np.concatenate(list(run(lambda block: judge(np.ascontiguousarray(X[block])), blocks)))

    def predict_proba(self, X: Any) -> Array:
        """The chance of each class, calibrated on out-of-fold scores for the training set's mix of classes.

        `predict` keeps to the false-positive rate, so it does not always name the likelier class.
        """
        scores = self.decision_function(X) * self._orientation
        log_odds = self._orientation * Curve(*self.log_odds_)(scores)
        return expit(log_odds[:, None] * (-1, 1))

    def contributions(self, X: Any) -> Array:
        """What each cell adds to its row's score towards malicious, as `scan --explain` gives it for the strongest.

        The shape is that of X. An entry is what the row's highest tier loses when that one cell takes its value in
        `average_`. Cells act together in trees, so a row's entries need not add up to its score.
        """
        X = self.checked(X)
        average = getattr(self, "average_", None)
        if average is None:
            raise StockadeError("This model was saved without an average row to compare cells with; fit it again.")
        return np.vstack([contributions(self.scorer_, dense(X[block]), average) for block in row_blocks(*X.shape)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # where classes overlap, accuracy gives way to the false-positive rate
        return tags
