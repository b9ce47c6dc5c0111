"""How a classifier of any library reaches its verdicts: which rows it flags, and at which raw score.

The threshold is one `Cut` in the model's outputs: the user's, a wrapper's, or for a model that gives no labels the
usual one. An estimator may have none. Unless the user gives a threshold, an estimator's own `predict` decides, and the
cut only says where to look for proofs.
"""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood, StockadeError, quote_some
from stockade.foreign.base import Rows, is_customised
from stockade.foreign.pipelines import Cut
from stockade.foreign.unwrapped import Function, UnwrappedModel
from stockade.formats.table.labels import malicious_position
from stockade.models.base import Classifier

LEAST_MARGIN = 1e-6  # of a flagged row, where scores and verdicts may disagree


class VerdictRule:
    """A model with its malicious class and its threshold. Methods take rows in the form that the model takes.

    `sample` has a few such rows. They steer searches and catch mistakes, and no proof rests on them.
    """

    def __init__(self, model: UnwrappedModel, y: Any, pos_label: Any, threshold: float | None, sample: Rows) -> None:
        self.model = model
        self.sample = sample
        self.name = model.final.name
        self.caveats: list[str] = []

        y = np.asarray(y).ravel()
        self.classes = _two_classes(model, y, pos_label, sample)
        if pos_label is None and isinstance(model.final.model, Classifier):
            pos_label = model.final.model.malicious_class_
        self.position = malicious_position(self.classes, pos_label)
        self.malicious = y == self.malicious_class

        self.asks_predict = threshold is None and (not model.bare or model.final.labels_beside_scores)
        self.cut = model.cut
        if threshold is not None:
            self.cut = self._cut_at(threshold)
        elif not self.asks_predict:
            self.cut = self._usual_cut()

    @property
    def malicious_class(self) -> Any:
        return self.classes[self.position]

    @property
    def sign(self) -> int:
        """Raw scores times this favour the malicious class."""
        return 2 * self.position - 1

    @property
    def output_position(self) -> int:
        """The class that `outputs` speaks for. A model that knows no labels gives its one output as it is."""
        return 1 if self.model.knows_no_labels else self.position

    @property
    def has_outputs(self) -> bool:
        return self.model.has_outputs

    def outputs(self, X: Rows) -> Array:
        """What `threshold=` applies to: the malicious class's probability, or else its score."""
        return self.model.outputs(X, self.output_position)

    @property
    def threshold(self) -> float | None:
        """In the units of `outputs`, where it is known."""
        model = self.model
        cut = self.cut
        if cut is None and model.final.link and not model.is_customised:
            cut = self._usual_cut()
        if cut is None or cut.of_probability != model.gives_probabilities:
            return None
        return cut.value if cut.position == self.output_position else model.for_other_class(cut.value)

    def flags(self, X: Rows) -> Array:
        cut = self.cut
        if cut is None or self.asks_predict:
            return self.model.labels(X) == self.malicious_class
        return cut.is_reached_by(self.model.outputs(X, cut.position)) == (cut.position == self.position)

    def raw_cut(self) -> tuple[float, float]:
        """The raw score at which the verdict turns, and how far rounding may move it. Raises `NotUnderstood`."""
        final = self.model.final
        cut = self.cut
        if self.model.is_customised:
            raise NotUnderstood("it predicts with code of its own")
        if cut is None:
            return final.default_cut, 0.0
        if not cut.of_probability:
            return (cut.value if cut.position else -cut.value), 0.0
        if final.link is None:
            raise NotUnderstood("it does not say which score that probability stands for")
        probability = cut.value if cut.position else 1 - cut.value
        doubt = final.link.doubt(probability)
        if not np.isfinite(doubt):
            raise NotUnderstood("its threshold is within rounding of 0 or 1")
        return final.link.raw(probability), doubt

    @cached_property
    def has_margins(self) -> bool:
        return self.model.raw(self.sample) is not None

    def margins(self, X: Rows) -> Array:
        """Scores that are above zero for the flagged rows."""
        raw = np.asarray(self.model.raw(X), np.float64)
        if self._known_raw_cut is None:
            margins = self.sign * (raw - self._guessed_raw_cut)
            return np.where(self.flags(X), np.maximum(margins, LEAST_MARGIN), np.minimum(margins, 0))
        margins = self.sign * (raw - self._known_raw_cut)
        if self.cut and self.cut.flags_a_tie(self.position):  # scores that count points do land on the threshold
            return np.where(margins == 0, LEAST_MARGIN, margins)
        return margins

    @cached_property
    def _known_raw_cut(self) -> float | None:
        """None unless the verdicts are known to come from comparing the raw score with it."""
        final = self.model.final
        if not final.follows_its_scores or (is_customised(final.model) and not self.model.bare):
            return None
        try:
            return self.raw_cut()[0]
        except NotUnderstood:
            return None

    @cached_property
    def _guessed_raw_cut(self) -> float:
        """Zero if that fits the sample's verdicts, and otherwise the highest score that passes there."""
        scores = self.sign * np.asarray(self.model.raw(self.sample), np.float64)
        flagged = self.flags(self.sample)
        if ((scores > 0) == flagged).all():
            return 0.0
        return self.sign * scores[~flagged].max(initial=scores.min() - 1)

    def _cut_at(self, threshold: float) -> Cut:
        model = self.model
        if not isinstance(threshold, Real) or not np.isfinite(threshold):
            raise StockadeError(f"The threshold is {threshold!r}; give a finite number.")
        if not model.has_outputs:
            raise StockadeError(f"{self.name} gives only labels, so a threshold has nothing to apply to; leave it out.")
        reaches_one = model.final.link is None or model.final.link.reaches_one
        if model.gives_probabilities and not (0 < threshold < 1 or (threshold == 1 and reaches_one)):
            raise StockadeError(
                f"The threshold {threshold:g} is outside the model's range: it gives probabilities; "
                "use a number between 0 and 1."
            )
        if isinstance(model.final, Function) and not 0 <= threshold <= 1 and self._looks_like_probabilities():
            raise StockadeError(
                f"The threshold {threshold:g} is outside the function's range: its scores all lie between 0 and 1; "
                "use a number between those."
            )
        return Cut(self.output_position, float(threshold), model.gives_probabilities)

    def _usual_cut(self) -> Cut:
        """The output above which the second class is predicted, when nobody says otherwise."""
        final = self.model.final
        if final.link:
            return Cut(1, final.link.usual_threshold(final.default_cut), True, takes_ties=False)
        usual = final.default_cut
        if not final.states_its_cut:
            usual = 0.5 if self._looks_like_probabilities() else 0.0
            self.caveats.append(f"No threshold was given, so the scores of {self.name} were cut at {usual:g}.")
        return Cut(1, usual, False, takes_ties=False)

    def _looks_like_probabilities(self) -> bool:
        outputs = self.model.outputs(self.sample, 1)
        return bool(((outputs >= 0) & (outputs <= 1)).all())


def classes_of_scores(has_minus_one: bool) -> Array:
    """Labels for a model that knows none. High scores mean the second."""
    return np.array([-1 if has_minus_one else 0, 1])


def _two_classes(model: UnwrappedModel, y: Array, pos_label: Any, sample: Rows) -> Array:
    """The model's classes, which must cover y. If it lists none, they are those in y and those that it predicts."""
    classes = model.classes
    if classes is None and model.bare:
        classes = classes_of_scores(-1 in y.tolist())
    elif classes is None:
        classes = np.union1d(y, model.labels(sample))
        if len(classes) == 1 and classes[0] == (1 if pos_label is None else pos_label):
            classes = np.array([None, classes[0]])  # only malicious rows, and all of those tried are caught
    if len(classes) != 2:
        raise StockadeError(
            f"The audit needs two classes, but there are {quote_some(classes)}; use a binary model, or pass a "
            "function that gives one score for each row, and a threshold."
        )
    if strange := set(y.tolist()) - set(classes.tolist()):
        raise StockadeError(
            f"y holds {quote_some(strange)}, but the model's classes are {quote_some(classes)}; use those labels."
        )
    return classes
