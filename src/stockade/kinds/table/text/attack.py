"""Auditing and explaining a detector whose rows hold text. Every evasion is an edited text that the detector passed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from stockade.auditing.attacks import Attacker
from stockade.auditing.edited_rows import with_cells
from stockade.auditing.explanation import N_REASONS, Explanation, Reason, cell_reasons, supporting
from stockade.auditing.record import Audit
from stockade.auditing.run import clean_figures
from stockade.auditing.strategy import proven_bounds
from stockade.auditing.words.edits import EditableTexts
from stockade.auditing.words.target import MixedRows, TextTarget, audit_texts
from stockade.core.arrays import Array
from stockade.core.hashing import hash_rows
from stockade.core.threats.columns import Columns
from stockade.detector.detector import Detector
from stockade.formats.table.table import Table
from stockade.kinds.table.recipe import TableRecipe
from stockade.kinds.table.target import detector_target
from stockade.kinds.table.text.tiers import guard_costs, guards_apart
from stockade.models.banks.scorer import LinearScorer
from stockade.models.text.model import TextFeature
from stockade.models.text.words import WordSets, has_doubtful_blanks, in_both_spacings
from stockade.models.tiers.scorer import Tiers

TEXT_SLOPE = 0.2
N_WORDS_BESIDE_CELLS = 3  # of an explanation's reasons


class TextRows:
    """A table's rows as a detector with text columns reads them."""

    def __init__(self, detector: Detector[TableRecipe], table: Table, notes: list[str] | None = None) -> None:
        recipe = detector.recipe
        self.detector = detector
        self.recipe = recipe
        self.table = recipe.completed(table)
        self.positions = recipe.locate(self.table)
        self.values = recipe.values(self.table, notes)
        self.texts = [self.table.texts(self.positions[text.evidence]) for text in recipe.texts]
        self.cell_features = np.setdiff1d(np.arange(len(recipe.names)), [text.evidence for text in recipe.texts])
        self.guards, unguarded = guards_apart(detector.scorer)
        self.unguarded = replace(detector, scorer=unguarded)

    def scores(self, values: Array) -> Array:
        return self.detector.scorer.scores(self.recipe.encode(values))

    def margins(self, rows: MixedRows) -> Array:
        """A guide for the search, with the sign of the score.

        The score shows only the highest tier, so the other tiers that fire are added. Trees are flat between their
        cuts, so while they fire a little of the texts' own numbers is added too.
        """
        values = self._values(rows)
        scorer = self.detector.scorer
        if not isinstance(scorer, Tiers):
            return self.scores(values)
        levels = np.array(scorer.tier_levels(self.recipe.encode(values)))
        scores = levels.max(axis=0)
        of_texts = [feature for text in self.recipe.texts for feature in text.features]
        slope = TEXT_SLOPE * (values[:, of_texts] - self.recipe.columns.lower[of_texts]).sum(axis=1)
        is_flat = [not isinstance(tier.scorer, LinearScorer) for tier in scorer.tiers]
        slope *= (levels[is_flat] > 0).any(axis=0)
        return np.where(scores > 0, np.maximum(levels, 0).sum(axis=0) + slope, scores)

    def _values(self, rows: MixedRows) -> Array:
        """A text that was not edited is not read again."""
        values = self.values[rows.numbers]
        values[:, self.cell_features] = rows.cells
        for text, before, after in zip(self.recipe.texts, self.texts, rows.texts, strict=True):
            edited = [place for place, number in enumerate(rows.numbers.tolist()) if after[place] != before[number]]
            position = {cell: index for index, cell in enumerate(dict.fromkeys(after[place] for place in edited))}
            numbers = self.recipe.text_values(text, list(position))
            values[np.ix_(edited, text.features)] = numbers[[position[after[place]] for place in edited]]
        return values

    def whole(self, rows: MixedRows) -> Table:
        """Edited rows with every column of the table."""
        before = self.values[np.ix_(rows.numbers, self.cell_features)]
        positions = self.positions[self.cell_features]
        table = with_cells(self.table.take(rows.numbers), self._cell_columns(), positions, before, rows.cells)
        cells = list(table.cells)
        for text, edited in zip(self.recipe.texts, rows.texts, strict=True):
            cells[self.positions[text.evidence]] = pa.array(edited, pa.string())
        return replace(table, cells=cells)

    def _cell_columns(self) -> Columns:
        return self.recipe.columns.with_blanks_of(self.values).take(self.cell_features)

    def bounds(self, rows: Array) -> Array:
        """The cost proven necessary for each of these rows to pass.

        Each guard takes its own word edits. The rest of the model is proven against an attacker who rewrites a whole
        text for the cost of one word, so what it takes beyond that word is added.
        """
        target = detector_target(self.unguarded, self.values, np.ones(len(self.values), bool))
        values = self.values[rows]
        words = np.zeros(len(rows))
        paid = np.zeros(len(rows))
        for text, texts in zip(self.recipe.texts, self.texts, strict=True):
            if guard := self.guards.get(text.evidence):
                costs = guard_costs(guard, text, [texts[row] for row in rows], target.limits)
                words += costs
                paid += np.where(costs > 0, target.limits.cost[text.evidence], 0)
        rest = np.zeros(len(rows))
        # Where blanks are doubtful, an edit can move the evidence against the direction that the rules allow.
        is_doubtful = [any(has_doubtful_blanks(texts[row]) for texts in self.texts) for row in rows.tolist()]
        flagged = target.flags(values) & ~np.array(is_doubtful, bool)
        rest[flagged] = proven_bounds(target, values[flagged])
        return words + np.maximum(rest - paid, 0)

    def audit(self, malicious: Array, attacker: Attacker) -> Audit:
        lower_bound = np.zeros(len(malicious))
        lower_bound[malicious] = self.bounds(np.flatnonzero(malicious))
        target = TextTarget(
            name=self.detector.model,
            texts=[self._column(text, texts) for text, texts in zip(self.recipe.texts, self.texts, strict=True)],
            malicious=malicious,
            threat=self.detector.threat,
            flags=lambda rows: self.scores(self._values(rows)) > 0,
            margins=self.margins,
            restore=self.whole,
            cells=self.values[:, self.cell_features],
            columns=self._cell_columns(),
            lower_bound=lower_bound,
        )
        n_trained_on = int(np.isin(hash_rows(self.values), self.detector.training_fingerprints).sum())
        scores = self.scores(self.values)
        roc = clean_figures(scores > 0, scores, malicious)["roc"]
        return replace(audit_texts(target, attacker), roc=roc, n_trained_on=n_trained_on, origin="detector")

    def _column(self, text: TextFeature, texts: Sequence[str]) -> EditableTexts:
        name = self.recipe.names[text.evidence]
        return EditableTexts(name, texts, is_url=text.model.is_url, evidence=text.model.word_evidence)

    def explain(self, flagged: Array) -> list[Explanation]:
        """Words stand in for a text's numbers among the reasons."""
        bounds = np.zeros(len(flagged))
        bounds[flagged] = self.bounds(np.flatnonzero(flagged))
        of_texts = [self._word_reasons(*column, flagged) for column in zip(self.recipe.texts, self.texts, strict=True)]
        of_cells = cell_reasons(detector_target(self.unguarded, self.values, flagged), self.recipe.average)
        cell_names = {self.recipe.names[feature] for feature in self.cell_features}
        n_words = N_WORDS_BESIDE_CELLS if cell_names else N_REASONS
        explanations = []
        for bound, cells, *words in zip(bounds, of_cells, *of_texts, strict=True):
            strongest = sorted(chain(*words), key=lambda reason: -abs(reason.effect))[:n_words]
            others = (reason for reason in cells if reason.feature in cell_names)
            explanations.append(Explanation.of(chain(strongest, others), bound))
        return explanations

    def _word_reasons(self, text: TextFeature, texts: Sequence[str], flagged: Array) -> Iterator[list[Reason]]:
        """For a flagged row its words with the most evidence; for another, those whose phrasing is the most benign."""
        model = text.model
        sets = WordSets.of(list(map(in_both_spacings, texts)), model.is_url)
        against = model.word_evidence(sets.words).round(2)
        in_favour = (model.phrasing(sets.words) - model.phrasing_bias).round(2)
        name = self.recipe.names[text.evidence]
        for row, is_flagged in enumerate(flagged.tolist()):
            words = sets.in_text(row)
            effects = against if is_flagged else in_favour
            strongest = words[supporting(effects[words], is_flagged)[:N_REASONS]]
            yield [Reason(name, sets.words[word], effects[word].item()) for word in strongest]
