"""From labelled examples to a detector."""

import secrets
from abc import ABC, abstractmethod
from dataclasses import replace
from pkgutil import resolve_name
from typing import Generic

import numpy as np

from stockade.core.arrays import Array, Matrix, rows_of
from stockade.core.errors import StockadeError, quote_some, require_choice
from stockade.core.notes import audience
from stockade.core.registry import Registry
from stockade.core.splits import hold_out
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.examples import Examples
from stockade.detector.kind import Data, EncodedExamples, Kind, Recipe, RowFormat
from stockade.detector.training import MIN_PER_CLASS, Training
from stockade.models.registry import ESTIMATORS, KIND_MODELS, TUNER, model_names
from stockade.models.scorer import Scorer
from stockade.models.tiers.joining import FittedTier, join_tiers
from stockade.models.tiers.thresholds import DEFAULT_FPR, benign_rows_needed, cut_for_rate, supported_rate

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
        trained_on = f"{len(examples):,} {examples.unit}s"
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
    if (own := f"{kind.name}/{training.model}") in _KIND_TRAINERS:
        return _KIND_TRAINERS[own](training)
    if training.model not in ESTIMATORS:
        owners = [entry.partition("/")[0] for entry in KIND_MODELS if entry.endswith(f"/{training.model}")]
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
    """A few distinct malicious examples may all be missed by chance, so they prove nothing."""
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

    def fit(self, examples: Examples, threat: ThreatModel) -> Detector:
        training = self.training
        estimator = self.estimator
        row_format = RowFormat(estimator.suitable_width, estimator.takes_raw_values)
        encoded = examples.kind.fit_encoding(examples, training, threat, row_format)
        X = encoded.X
        malicious = examples.malicious
        weights = examples.weights
        groups = examples.groups
        reserved = self._reserved_rows(examples)
        if training.select:
            kept = self._selected_rows(examples, encoded, threat, np.flatnonzero(~reserved))
            X = X[kept]
            malicious = malicious[kept]
            weights = rows_of(weights, kept)
            groups = rows_of(groups, kept)
        if self.max_fpr is not None and reserved.any():  # the reserved rows set the threshold, so few others will do
            estimator.set_params(max_fpr=supported_rate(self.max_fpr, int((~malicious).sum())))
        if training.tune:
            self._tune(X, malicious, weights, groups, examples.notes)
        if "threat" in estimator.get_params():
            estimator.set_params(threat=encoded.limits)
        if encoded.categorical is not None:
            estimator.set_params(categorical_features=encoded.categorical)
        scorer: Scorer = estimator.fit(X, malicious, weights, groups).scorer_
        rate = estimator.promised_fpr
        if encoded.retier and estimator.candidates_ and rate is not None:
            tiers = encoded.retier(estimator.candidates_, X, malicious)
            counted = np.ones((~malicious).sum()) if weights is None else weights[~malicious]
            scorer = join_tiers([FittedTier(**vars(tier)) for tier in tiers], X.shape[1], rate, counted).scorer
        if reserved.any():
            scorer, rate = self._reset_threshold(scorer, encoded.X, examples, np.flatnonzero(reserved))
        elif estimator.catches_nothing:
            raise catches_nothing(examples.unit)
        if rate is not None:
            audience().status(f"The threshold is set for {100 * rate:.3g}% false positives.")
        if training.random_state is None:
            scorer = scorer.with_key(secrets.token_bytes(32))
        recipe = encoded.recipe.for_scorer(scorer).without_disguises(scorer, encoded.limits)
        return self.detector(examples, threat, recipe, scorer, encoded.fingerprints)

    def _reserved_rows(self, examples: Examples) -> Array:
        """Marks benign rows that selection must not see. What it keeps is no fair sample to set a threshold on."""
        benign = ~examples.malicious
        if not self.training.select or self.max_fpr is None:
            return np.zeros(len(benign), bool)
        most = min(0.5, 1 - MIN_PER_CLASS / benign.sum())
        share = min(max(RESERVED_SHARE, 5 * benign_rows_needed(self.max_fpr) / benign.sum()), most)
        keys = examples.fingerprints() if examples.groups is None else examples.groups.astype(np.uint64)
        reserved = benign & hold_out(keys, examples.malicious, share, self.training.seed + 1)
        return reserved & ((benign & ~reserved).sum() >= MIN_PER_CLASS)

    def _selected_rows(self, examples: Examples, encoded: EncodedExamples, threat: ThreatModel, among: Array) -> Array:
        training = self.training
        estimator = self.estimator
        if encoded.categorical is not None:  # selectors measure distances, so they need encoded rows
            encoded = examples.kind.fit_encoding(examples, training, threat, RowFormat())
        for_folds = training.tune or estimator.cross_validates
        X = encoded.X[among]
        settings = estimator.get_params()
        kept = training.selected_rows(X, examples.malicious[among], examples.notes, settings, for_folds=for_folds)
        return among[kept]

    def _reset_threshold(self, scorer: Scorer, X: Matrix, examples: Examples, benign: Array) -> tuple[Scorer, float]:
        """The scorer with its threshold set on these benign rows, and the rate that they support."""
        rate = supported_rate(self.max_fpr or DEFAULT_FPR, len(benign))
        weights = np.ones(len(benign)) if examples.weights is None else examples.weights[benign]
        scorer = scorer.with_threshold(cut_for_rate(scorer.scores(X[benign]), rate, weights, new_rows=1))
        examples.notes.append(f"{len(benign):,} benign {examples.unit}s were kept from --select, to set the threshold.")
        if not (scorer.scores(X[np.flatnonzero(examples.malicious)]) > 0).any():
            raise catches_nothing(examples.unit)
        return scorer, rate

    def _tune(self, X: Matrix, malicious: Array, weights: Array | None, groups: Array | None, notes: list[str]) -> None:
        tuned_settings = resolve_name(TUNER)
        kernel = self.estimator.get_params()["kernel"]
        settings = tuned_settings(X, malicious, kernel, self.training.seed, self.training.n_jobs, weights, groups)
        notes.append(f"--tune chose {', '.join(f'{name} = {value:g}' for name, value in settings.items())}.")
        self.estimator.set_params(**settings)
