"""Auditing and explaining a detector whose rows hold text. Every evasion is an edited text that the detector passed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from stockade.auditing.attacks import Attacker
from stockade.auditing.explanation import N_REASONS, Explanation, Reason, explain_rows
from stockade.auditing.record import Audit
from stockade.auditing.run import clean_figures
from stockade.auditing.strategy import proven_bounds
from stockade.auditing.words.target import EditableTexts, MixedRows, TextTarget, audit_texts
from stockade.core.arrays import Array
from stockade.core.hashing import hash_rows
from stockade.core.threats.columns import Columns
from stockade.detector.detector import Detector
from stockade.formats.table.table import Table
from stockade.kinds.table.evasions import with_cells
from stockade.kinds.table.recipe import TableRecipe
from stockade.kinds.table.target import detector_target
from stockade.kinds.table.text.model import URL_PIECE, WORD, TextFeature, WordSets, fold_word
from stockade.kinds.table.text.tiers import guard_costs, guards_apart
from stockade.kinds.table.values import read_texts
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
        self.texts = [read_texts(self.table, self.positions[text.evidence]) for text in recipe.texts]
        self.cell_features = np.setdiff1d(np.arange(len(recipe.names)), [text.evidence for text in recipe.texts])
        self.guards, unguarded = guards_apart(detector.scorer)
        self.unguarded = replace(detector, scorer=unguarded)

    def scores(self, values: Array) -> Array:
        return self.detector.scorer.scores(self.recipe.encode(values))

    def margins(self, rows: MixedRows) -> Array:
        """A guide for the search, with the sign of the score.

        The score alone is flat between the trees' cuts and shows only the highest tier, so the other tiers that
        fire are added, and a little of the texts' own numbers.
        """
        values = self._values(rows)
        scorer = self.detector.scorer
        if not isinstance(scorer, Tiers):
            return self.scores(values)
        levels = np.array(scorer.tier_levels(self.recipe.encode(values)))
        scores = levels.max(axis=0)
        of_texts = [feature for text in self.recipe.texts for feature in text.features]
        slope = TEXT_SLOPE * (values[:, of_texts] - self.recipe.columns.lower[of_texts]).sum(axis=1)
        return np.where(scores > 0, np.maximum(levels, 0).sum(axis=0) + slope, scores / (1 + slope))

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
                costs = guard_costs(guard, text, [texts[row] for row in rows], values[:, text.evidence], target.limits)
                words += costs
                paid += np.where(costs > 0, target.limits.cost[text.evidence], 0)
        rest = np.zeros(len(rows))
        flagged = target.flags(values)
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
        word = URL_PIECE if text.model.is_url else WORD
        joiner = "/" if text.model.is_url else " "
        name = self.recipe.names[text.evidence]
        return EditableTexts(name, texts, word=word.pattern, joiner=joiner, throughout=True, fold=fold_word)

    def explain(self, flagged: Array) -> list[Explanation]:
        """Words stand in for a text's numbers among the reasons."""
        needed = np.zeros(len(flagged))
        needed[flagged] = self.bounds(np.flatnonzero(flagged))
        words = [self._word_reasons(*own, flagged) for own in zip(self.recipe.texts, self.texts, strict=True)]
        cell_names = {self.recipe.names[feature] for feature in self.cell_features}
        n_words = N_WORDS_BESIDE_CELLS if cell_names else N_REASONS
        plain = explain_rows(detector_target(self.unguarded, self.values, flagged), self.recipe.average)
        explanations = []
        for row, explanation in enumerate(plain):
            strongest = sorted((reason for own in words for reason in own[row]), key=lambda reason: -abs(reason.effect))
            reasons = strongest[:n_words] + [reason for reason in explanation.reasons if reason.feature in cell_names]
            explanations.append(
                replace(explanation, reasons=reasons[:N_REASONS], edits_needed=needed[row].item() or None)
            )
        return explanations

    def _word_reasons(self, text: TextFeature, texts: Sequence[str], flagged: Array) -> list[list[Reason]]:
        """For a flagged row its words with the most evidence; for another, those whose wording is the most benign."""
        model = text.model
        sets = WordSets.of(texts, model.is_url)
        against = model.word_evidence(sets.words).round(2)
        in_favour = np.maximum(model.wording_bias - model.wording(sets.words), 0).round(2)
        name = self.recipe.names[text.evidence]
        reasons = []
        for row, is_flagged in enumerate(flagged.tolist()):
            own = sets.members[sets.starts[row] : sets.starts[row + 1]]
            support = against if is_flagged else in_favour
            sign = 1 if is_flagged else -1
            best = own[np.argsort(-support[own], kind="stable")[:N_REASONS]]
            reasons.append(
                [Reason(name, sets.words[word], sign * support[word].item()) for word in best if support[word]]
            )
        return reasons
