"""From labelled examples to a detector."""

import secrets
from dataclasses import replace

from stockade.core.arrays import Array, Matrix, rows_of
from stockade.core.errors import StockadeError, quote_some, require_choice
from stockade.core.registry import Registry
from stockade.core.threat import ThreatModel
from stockade.kinds.base import Fit, Kind, Trainer
from stockade.kinds.detector import Detector
from stockade.kinds.examples import Examples
from stockade.models.registry import ESTIMATORS, KIND_MODELS, model_names
from stockade.scorers.base import Scorer
from stockade.training.options import MIN_PER_CLASS, Training

_KIND_TRAINERS = Registry[type[Trainer]](KIND_MODELS)


def fit_detector(examples: Examples, training: Training) -> Detector:
    """The one way in which any model is trained on any kind of input."""
    training = replace(training, model=training.model or examples.kind.default_model)
    return examples.kind.train(examples, training, _fit)


def _fit(examples: Examples, training: Training) -> Detector:
    kind = examples.kind
    trainer = trainer_for(kind, training)
    examples.require(MIN_PER_CLASS, "five folds")
    threat = training.threat or kind.default_threat
    fit = trainer.fit(examples, threat)
    model = str(trainer.training.model)
    trained_on = f"{len(examples):,} {examples.unit}s"
    return Detector(kind, fit.recipe, fit.scorer, model, threat, fit.fingerprints, trained_on)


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


class EstimatorTrainer(Trainer[Examples]):
    """Fits one of the scikit-learn estimators on encoded rows, after selecting rows and tuning if asked to."""

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self.estimator = ESTIMATORS[str(training.model)]()
        training.require_settings_among(set(self.estimator.get_params(deep=False)))
        settings = {**self.estimator.detector_settings(training.tune), **training.settings}
        self.estimator.set_params(random_state=training.seed, n_jobs=training.n_jobs, **settings)
        self.estimator.check_parameters()

    def fit(self, examples: Examples, threat: ThreatModel) -> Fit:
        training = self.training
        estimator = self.estimator
        problem = examples.kind.problem(examples, training, threat, estimator.suitable_width)
        X = problem.X
        malicious = examples.malicious
        weights = examples.weights
        groups = examples.groups
        if training.select:
            for_folds = training.tune or estimator.cross_validates
            kept = training.selected_rows(X, malicious, examples.notes, estimator.get_params(), for_folds=for_folds)
            X = X[kept]
            malicious = malicious[kept]
            weights = rows_of(weights, kept)
            groups = rows_of(groups, kept)
        if training.tune:
            self._tune(X, malicious, weights, groups, examples.notes)
        if "threat" in estimator.get_params():
            estimator.set_params(threat=problem.limits)
        scorer: Scorer = estimator.fit(X, malicious, weights, groups).scorer_
        if training.random_state is None:
            scorer = scorer.with_key(secrets.token_bytes(32))
        return Fit(problem.recipe.for_scorer(scorer), scorer, problem.fingerprints)

    def _tune(self, X: Matrix, malicious: Array, weights: Array | None, groups: Array | None, notes: list[str]) -> None:
        from stockade.models.tuning import tuned_settings

        kernel = self.estimator.get_params()["kernel"]
        settings = tuned_settings(X, malicious, kernel, self.training.seed, self.training.n_jobs, weights, groups)
        notes.append(f"--tune chose {', '.join(f'{name} = {value:g}' for name, value in settings.items())}.")
        self.estimator.set_params(**settings)
