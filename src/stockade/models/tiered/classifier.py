"""The default model for tables: as accurate as boosted trees, and with a proven number of edits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from stockade.core.arrays import Array, Matrix, is_sparse, row_blocks
from stockade.core.errors import StockadeError
from stockade.core.hashing import hash_rows
from stockade.core.notes import audience
from stockade.core.parallel.threads import thread_map
from stockade.core.text import fold_text
from stockade.core.threats.columns import Columns, default_names
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.formats.table.label_words import BENIGN_WORDS, MALICIOUS_WORDS
from stockade.models.base import Classifier, canonical, checked_groups, require_number
from stockade.models.categories import (
    FEW_ROWS,
    FrameDecoder,
    Levels,
    code_levels,
    encode_frame,
    frame_levels,
    is_frame,
    marked_columns,
)
from stockade.models.tiered.accurate_tier import AccurateTrainer, BoostedTrees, GivenRows, OwnClassifier
from stockade.models.tiered.hard_tier import HardTrainer
from stockade.models.tiered.tiering import HARD, TierFits, budget_shares
from stockade.models.tiers.calibration import fit_log_odds
from stockade.models.tiers.folds import Folds
from stockade.models.tiers.joining import FittedTier, join_tiers
from stockade.models.tiers.scorer import Curve, Tiers
from stockade.models.tiers.thresholds import DEFAULT_FPR, Candidate, supported_rate
from stockade.models.training_set import TrainingSet

MIN_ROWS = 30  # of each class, for trees and experts
MANY_ROWS = 20_000  # fewer folds will do
FEW_PATTERNS = 500
BLOCK_CELLS = 1 << 18
_MATRIX: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}


class TieredClassifier(Classifier):
    """Flags a row if either of two tiers fires: an accurate one, or a hard one that takes many edits to evade.

    The accurate tier is gradient-boosted trees. The hard tier is a bank of additive experts, or the linear hardened
    model where cross-validation prefers that. X may have blanks (NaN), and a dataframe may have columns of words.

    Parameters
    ----------
    threat : the `ThreatModel` to train against. By default every feature moves both ways.
    max_fpr : the false-positive rate of both tiers together, 1% by default. It is set from out-of-fold scores. With
        too few benign rows for it, the nearest rate that they support is used.
    accurate : your own scikit-learn classifier, to be cloned and fitted in place of the trees.
    categorical_features : names, positions or a mask of columns whose numbers are categories. In an array they must
        be codes from 0 up. A dataframe's columns of words or categories need no mention.
    pos_label : the malicious class. By default it is plain from labels such as "attack", or else it is `classes_[1]`.
    n_jobs : threads; all cores by default. The model does not depend on it.
    random_state : seeds the folds and the fits.

    Attributes
    ----------
    scorer_ : the `Tiers`, named "accurate" and "hard". With very few rows there is only a linear hard tier.
    fpr_ : the false-positive rate that the threshold was set for.
    held_out_detection_ : the share of malicious training rows that were caught out of fold.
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
    takes_raw_values: ClassVar[bool] = True
    unsaved: ClassVar[tuple[str, ...]] = ("accurate", "candidates_")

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
        self.check_parameters()
        values, y, levels = self._validated(X, y)
        malicious, weights = self._labelled(y, sample_weight)
        rows = TrainingSet.merged(values, malicious, weights, checked_groups(groups, len(y)))
        merged = rows.places_of(hash_rows(values), malicious)
        columns = Columns.seen_in(rows.X, getattr(self, "feature_names_in_", None)).with_levels(levels)
        limits = self._limits(columns)
        seed = self._seed()
        self.fpr_ = supported_rate(self.max_fpr, rows.count(-1))

        # Where a few patterns make up all the rows, new rows repeat them. Folds would hide whole patterns.
        repetitive = len(rows) <= min(FEW_PATTERNS, len(y) / 10)
        simplest = not repetitive and min((rows.signs > 0).sum(), (rows.signs < 0).sum()) < MIN_ROWS
        accurate: AccurateTrainer | None = None
        if self.accurate is not None:
            decoder = FrameDecoder.of(X, values, levels) if is_frame(X) else None
            own_weights = None if sample_weight is None else weights
            given = GivenRows(X if is_frame(X) else values, y, own_weights, merged, decoder)
            accurate = OwnClassifier(self.accurate, given, rows, self._orientation)
        elif not simplest:
            accurate = BoostedTrees(rows, columns.categorical, seed)
        hard = HardTrainer(rows, limits, columns.categorical, self.fpr_, seed, simplest)
        tiers = self._fit_tiers(hard, accurate, repetitive)
        tiers = self._join(tiers, rows)
        # For whoever adds tiers of their own: the benign rows' scores, in the order of X.
        self.candidates_ = [
            Candidate(tier.name, tier.scorer, tier.held_out, tier.share, fitted=tier.fitted, gives_way=tier.gives_way)
            for tier in (tier.take(merged[~malicious]) for tier in tiers)
        ]
        self.columns_ = columns
        self.training_fingerprints_ = rows.fingerprints
        audience().notes(self._notes(rows, simplest))
        return self

    def _validated(self, X: Any, y: Any) -> tuple[Matrix, Array, Levels]:
        """X as a matrix of numbers, y as an array, and each column's categories."""
        if not is_frame(X):
            values, y = validate_data(self, X, y, order="C", **_MATRIX)
            marked = marked_columns(self.categorical_features, default_names(values.shape[1]))
            return canonical(values), y, code_levels(values, marked)
        levels = frame_levels(X, marked_columns(self.categorical_features, list(X.columns)))
        values, y = validate_data(self, encode_frame(X, levels), y, order="C", **_MATRIX)
        validate_data(self, X, skip_check_array=True)  # notes the columns' names
        return values, y, levels

    def _fit_tiers(self, hard: HardTrainer, accurate: AccurateTrainer | None, repetitive: bool) -> list[FittedTier]:
        """Choose the hard tier's design by short trials, and then fit both tiers in full."""
        rows = hard.rows

        def folds(count: int) -> Folds:
            keys = [rows.fold_keys, rows.fingerprints]
            return Folds.none(len(rows)) if repetitive else Folds.dealt(keys, rows.signs > 0, count, hard.seed)

        edits = hard.trials(folds(3), self.n_jobs)
        design = max(edits, key=edits.__getitem__)
        self.hard_tier_ = design.name
        self.cv_results_ = [{"design": tried.name, "proven_edits": own} for tried, own in edits.items()]
        return TierFits(hard, design, accurate, folds(3 if len(rows) > MANY_ROWS else 5)).run(self.n_jobs)

    def _join(self, tiers: list[FittedTier], rows: TrainingSet) -> list[FittedTier]:
        """Set the thresholds and calibrate. Returns each tier's share of the false positives."""
        malicious = rows.signs > 0
        shares = budget_shares(tiers, malicious, rows.weights, self.fpr_)
        tiers = [
            replace(tier, share=share, gives_way=tier.name == HARD and share < 1)
            for tier, share in zip(tiers, shares, strict=True)
        ]
        joined = join_tiers(tiers, rows.X.shape[1], self.fpr_, rows.weights * ~malicious)
        self.scorer_ = joined.scorer
        self.hard_share_ = shares[-1]
        scores = joined.held_out_scores(tiers)
        self.held_out_detection_ = float(np.average(scores[malicious] > 0, weights=rows.weights[malicious]))
        log_odds = fit_log_odds(scores, malicious, rows.weights)
        self.log_odds_ = np.stack([log_odds.inputs, log_odds.outputs])
        return tiers

    def _notes(self, rows: TrainingSet, simplest: bool) -> list[str]:
        notes = []
        if simplest:
            model = "the model" if self.accurate is None else "the hard tier"
            notes.append(
                f"Trees and experts need {MIN_ROWS} distinct rows of each class, so {model} is the linear hardened one."
            )
        if self.fpr_ > self.max_fpr:
            notes.append(
                f"{rows.count(-1):,} benign rows cannot support a false-positive rate of {100 * self.max_fpr:g}%, "
                f"so the threshold is set for {100 * self.fpr_:.2g}%."
            )
        return notes

    @property
    def _malicious_position(self) -> int:
        first, second = map(fold_text, self.classes_)
        plainly_first = first in MALICIOUS_WORDS or second in BENIGN_WORDS
        plainly_second = second in MALICIOUS_WORDS or first in BENIGN_WORDS
        return 0 if self.pos_label is None and plainly_first and not plainly_second else super()._malicious_position

    @property
    def promised_fpr(self) -> float:
        return self.fpr_

    @property
    def catches_nothing(self) -> bool:
        return self.held_out_detection_ == 0

    def checked(self, X: Any) -> Matrix:
        """scikit-learn's checks take far longer than scoring a row, so a frame gets them only if they may object."""
        if not hasattr(self, "scorer_"):
            check_is_fitted(self, "scorer_")
        if not is_frame(X):
            return canonical(validate_data(self, X, reset=False, **_MATRIX))
        names = X.columns.tolist() if hasattr(X.columns, "tolist") else list(X.columns)
        if not hasattr(self, "feature_names_in_") or names != self.feature_names_in_.tolist():
            validate_data(self, X, reset=False, skip_check_array=True)
        values = encode_frame(X, self.columns_.levels)
        if 0 < len(values) <= FEW_ROWS and not np.isinf(values).any():
            return values
        return check_array(values, input_name="X", **_MATRIX)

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.poor_score = True  # where classes overlap, accuracy gives way to the false-positive rate
        return tags
