"""From labelled examples to a detector."""

import secrets
from abc import ABC, abstractmethod
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from stockade.core.arrays import Array, Matrix, rows_of
from stockade.core.errors import StockadeError, quote_some, require_choice
from stockade.core.notes import audience
from stockade.core.registry import Registry
from stockade.core.splits import hold_out
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.examples import Examples
from stockade.detector.kind import EncodedExamples, Kind, Recipe, RowFormat
from stockade.detector.training import MIN_PER_CLASS, Training
from stockade.models.registry import ESTIMATORS, KIND_MODELS, TUNER, model_names
from stockade.models.scorer import Scorer
from stockade.models.tiers.joining import join_tiers, table_tail_aim
from stockade.models.tiers.thresholds import (
    DEFAULT_FPR,
    benign_rows_needed,
    cut_for_rate,
    n_counted,
    rate_notes,
    supported_rate,
)

if TYPE_CHECKING:
    from stockade.models.tiered.classifier import TieredClassifier

Data = TypeVar("Data", bound=Examples)

RESERVED_SHARE = 0.3


class Trainer(ABC, Generic[Data]):
    """One model with its options. Making it checks them, so that a slip need not wait for the data."""

    def __init__(self, training: Training) -> None:
        self.training = training

    @abstractmethod
    def fit(self, examples: Data, threat: ThreatModel) -> Detector: ...

    def detector(
        self, examples: Data, threat: ThreatModel, recipe: Recipe, scorer: Scorer, fingerprints: Array
    ) -> Detector:
        """What was learned, as a detector of the examples' kind."""
        kind = examples.kind
        trained_on = f"{examples.n_learned:,} {examples.unit}s"
        return kind.detector_type(kind, recipe, scorer, str(self.training.model), threat, fingerprints, trained_on)


_KIND_TRAINERS = Registry[type[Trainer]](KIND_MODELS)


def fit_detector(examples: Examples, training: Training) -> Detector:
    """The one way in which any model is trained on any kind of input."""
    trainer = trainer_for(examples.kind, training)
    examples.require(MIN_PER_CLASS, "five folds")
    return trainer.fit(examples, training.threat or examples.kind.default_threat)


def trainer_for(kind: Kind, training: Training) -> Trainer:
    """The trainer that the options ask for, with its settings checked."""
    training = replace(training, model=training.model or kind.default_model)
    require_choice("The model", training.model, model_names())
    if (entry := f"{kind.name}/{training.model}") in _KIND_TRAINERS:
        return _KIND_TRAINERS[entry](training)
    if training.model not in ESTIMATORS:
        owners = [other.partition("/")[0] for other in KIND_MODELS if other.endswith(f"/{training.model}")]
        raise StockadeError(
            f"--model {training.model} is for {' and '.join(owners)}; "
            f"for {kind.unit}s use one of {quote_some(model_names(kind.name), 10)}."
        )
    return EstimatorTrainer(training)


def catches_nothing(unit: str) -> StockadeError:
    return StockadeError(
        f"The model catches none of the malicious {unit}s that were held out from it, so it is of no use; "
        "check the labels and the columns, add data, or allow more false positives with --max-fpr."
    )


def require_some_caught(detection_rate: float, held_out: Examples) -> None:
    """Refuse a model that catches nothing, unless so few were held out that chance could explain it."""
    if detection_rate == 0 and len(np.unique(held_out.fingerprints()[held_out.malicious])) >= MIN_PER_CLASS:
        raise catches_nothing(held_out.unit)


class EstimatorTrainer(Trainer[Examples]):
    """Fits one of the scikit-learn estimators on encoded rows, after selecting rows and tuning if asked to."""

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self.estimator = ESTIMATORS[str(training.model)]()
        training.require_settings_among(set(self.estimator.get_params(deep=False)))
        settings = {**self.estimator.detector_settings(training.tune), **training.settings}
        self.estimator.set_params(random_state=training.seed, n_jobs=training.n_jobs, **settings)
        self.estimator.check_parameters()
        self.max_fpr: float | None = self.estimator.get_params().get("max_fpr")
        self.held_out_scores: Array | None = None  # of each example, once a tiered model is fitted

    def fit(self, examples: Examples, threat: ThreatModel) -> Detector:
        row_format = RowFormat(self.estimator.suitable_width, self.estimator.takes_raw_values)
        encoded = examples.kind.fit_encoding(examples, self.training, threat, row_format)
        return self.fit_encoded(examples, threat, encoded)

    def fit_encoded(self, examples: Examples, threat: ThreatModel, encoded: EncodedExamples) -> Detector:
        """The rest of `fit`, for a caller that encodes the examples itself, or adds tiers to them."""
        estimator = self.estimator
        if "threat" in estimator.get_params():
            estimator.set_params(threat=encoded.limits)
        if encoded.categorical is not None:
            estimator.set_params(categorical_features=encoded.categorical)
        reserved = self._reserved_rows(examples)
        selected = self._selected_rows(examples, encoded, threat, reserved)
        if self.training.model != "tiered":
            scorer, rate = self._fit_single(examples, encoded.X, selected, reserved)
        elif encoded.tiers_suffice:
            scorer, rate = self._join_given(examples, encoded)
        else:
            scorer, rate = self._fit_tiered(examples, encoded, selected, reserved)
        if rate is not None:
            more = " more" if any(tier.fixed for tier in encoded.tiers) else ""
            audience().status(f"The threshold is set for {100 * rate:.3g}%{more} false positives.")
        if self.training.random_state is None:
            scorer = scorer.with_key(secrets.token_bytes(32))
        return self.detector(examples, threat, encoded.recipe_for(scorer, rate), scorer, encoded.fingerprints)

    def _fit_tiered(
        self, examples: Examples, encoded: EncodedExamples, selected: Array | None, reserved: Array | None
    ) -> tuple[Scorer, float]:
        """The tiered model, joined with the kind's own tiers, and the rate that its thresholds are set for."""
        estimator = cast("TieredClassifier", self.estimator)
        labelled = encoded.X, examples.malicious, examples.weights, examples.groups
        sets_threshold = examples.sets_threshold if reserved is None else reserved
        estimator.fit_beside(encoded.tiers, *labelled, learned=selected, sets_threshold=sets_threshold)
        if estimator.held_out_detection_ == 0:
            raise catches_nothing(examples.unit)
        if len(estimator.mislabelled_):
            examples.notes.append(f"{estimator.describe_mislabelled(examples.unit)} Held-out figures keep every row.")
            examples.note_each(estimator.mislabelled_, "Likely mislabelled as benign")
        self.held_out_scores = estimator.held_out_scores_
        return estimator.scorer_, estimator.fpr_

    def _join_given(self, examples: Examples, encoded: EncodedExamples) -> tuple[Scorer, float]:
        """The same, where the kind's own tiers are the whole model."""
        counted = ~examples.malicious * (1.0 if examples.weights is None else examples.weights)
        if examples.sets_threshold is not None:
            counted = counted * examples.sets_threshold
        max_fpr = self.max_fpr or DEFAULT_FPR
        examples.notes.extend(rate_notes(max_fpr, n_counted(counted)))
        rate = supported_rate(max_fpr, n_counted(counted))
        tail_aim = encoded.tail_aim or table_tail_aim(rate, counted)
        joined = join_tiers(encoded.tiers, encoded.X.shape[1], rate, counted, tail_aim=tail_aim)
        self.held_out_scores = joined.held_out_scores(encoded.tiers)
        if not (self.held_out_scores[examples.malicious] > 0).any():
            raise catches_nothing(examples.unit)
        return joined.scorer, rate

    def _fit_single(
        self, examples: Examples, X: Matrix, selected: Array | None, reserved: Array | None
    ) -> tuple[Scorer, float | None]:
        """Any other estimator's scorer, and the rate that its threshold is set for, if any."""
        estimator = self.estimator
        learned: Any = slice(None) if selected is None else np.flatnonzero(selected)
        malicious = examples.malicious[learned]
        labelled = X[learned], malicious, rows_of(examples.weights, learned), rows_of(examples.groups, learned)
        if reserved is not None and self.max_fpr:  # the reserved rows set the threshold, so few others will do
            estimator.set_params(max_fpr=supported_rate(self.max_fpr, int((~malicious).sum())))
        if self.training.tune:
            self._tune(*labelled, examples.notes)
        scorer = estimator.fit(*labelled).scorer_
        if reserved is None:
            return scorer, self.max_fpr
        benign = np.flatnonzero(reserved)
        rate = supported_rate(self.max_fpr or DEFAULT_FPR, len(benign))
        cut = cut_for_rate(scorer.scores(X[benign]), rate, rows_of(examples.weights, benign), new_rows=1)
        if not (scorer.scores(X[np.flatnonzero(examples.malicious)]) > cut).any():
            raise catches_nothing(examples.unit)
        return scorer.with_threshold(cut), rate

    def _reserved_rows(self, examples: Examples) -> Array | None:
        """Marks benign rows that selection must not see. What it keeps is no fair sample to set a threshold on."""
        if not self.training.select or self.max_fpr is None:
            return None
        benign = ~examples.malicious
        most = min(0.5, 1 - MIN_PER_CLASS / benign.sum())
        share = min(max(RESERVED_SHARE, 5 * benign_rows_needed(self.max_fpr) / benign.sum()), most)
        keys = examples.fingerprints() if examples.groups is None else examples.groups.astype(np.uint64)
        reserved = benign & hold_out(keys, examples.malicious, share, self.training.seed + 1)
        if not reserved.any() or (benign & ~reserved).sum() < MIN_PER_CLASS:
            return None
        count = reserved.sum()
        examples.notes.append(f"{count:,} benign {examples.unit}s were kept from --select, to set the threshold.")
        return reserved

    def _selected_rows(
        self, examples: Examples, encoded: EncodedExamples, threat: ThreatModel, reserved: Array | None
    ) -> Array | None:
        """Marks the rows that `--select` keeps."""
        training = self.training
        estimator = self.estimator
        if not training.select:
            return None
        if encoded.categorical is not None:  # selectors measure distances, so they need encoded rows
            encoded = examples.kind.fit_encoding(examples, training, threat, RowFormat())
        every = np.arange(len(examples))
        among = every if reserved is None else every[~reserved]
        for_folds = training.tune or estimator.cross_validates
        X = encoded.X[among]
        settings = estimator.get_params()
        kept = training.selected_rows(X, examples.malicious[among], examples.notes, settings, for_folds=for_folds)
        return np.isin(every, among[kept])

    def _tune(self, X: Matrix, malicious: Array, weights: Array | None, groups: Array | None, notes: list[str]) -> None:
        tuned_settings = resolve_name(TUNER)
        kernel = self.estimator.get_params()["kernel"]
        settings = tuned_settings(X, malicious, kernel, self.training.seed, self.training.n_jobs, weights, groups)
        notes.append(f"--tune chose {', '.join(f'{name} = {value:g}' for name, value in settings.items())}.")
        self.estimator.set_params(**settings)
