"""Auditing a model whose rows hold text, alone or beside other columns. It is only asked about the edited rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from stockade.auditing.attacks import Attacker
from stockade.auditing.record import Audit, Deferred, Edit
from stockade.auditing.run import checked_validity, clean_figures, require_blanks_accepted, rows_to_attack
from stockade.auditing.search.moves import GRID_POINTS, Moves
from stockade.auditing.words.edits import EditableTexts, WordRanking, edited_text
from stockade.auditing.words.offers import Edits, EditSort, Offer, guessed_gains
from stockade.auditing.words.outcomes import NO_COLUMNS, Outcome, outcome_fields, with_flags
from stockade.auditing.words.search import FAR, Evasion, Trial, attack_words
from stockade.core.arrays import Array, row_blocks
from stockade.core.errors import StockadeError
from stockade.core.progress import report_progress
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import changed
from stockade.core.threats.model import ThreatModel

CARRIER_CHARACTERS = 200  # of the texts to which a word is added to measure its effect
ROWS_AT_ONCE = 128  # that are attacked together
TEXT_CELLS = 1000  # what a text counts for, in sizing the blocks that the model is asked about
SAMPLE_ROWS = 200  # of each class, by which edits are put in order


class MixedRows(NamedTuple):
    """Audited rows, perhaps edited."""

    numbers: Array  # where each stands among the audited rows
    cells: Array  # shape (rows, columns that are not text)
    texts: list[list[str]]  # for each text column, one text for each row


@dataclass(frozen=True, eq=False, kw_only=True)
class TextTarget:
    """A model under audit whose rows hold text. The functions ask the real model."""

    name: str
    texts: Sequence[EditableTexts]
    cells: Array  # the other columns, as in `Target.values`
    columns: Columns = NO_COLUMNS
    malicious: Array
    threat: ThreatModel
    flags: Callable[[MixedRows], Array]
    margins: Callable[[MixedRows], Array] | None  # above zero when flagged
    outputs: Callable[[MixedRows], Array] | None = None  # in the units of `threshold`
    restore: Callable[[MixedRows], Any]  # in the form in which the user gave X
    lower_bound: Array | None = None  # for each audited row, if the caller can prove one
    # These three are as in `Target`.
    ranges_from_rows: bool = False
    threshold: float | None = None
    caveats: tuple[str, ...] = ()

    def rows(self, numbers: Array) -> MixedRows:
        """Copies of some audited rows, unedited."""
        texts = [[column.texts[number] for number in numbers.tolist()] for column in self.texts]
        return MixedRows(numbers, self.cells[numbers], texts)

    def over_rows(self, function: Callable[[MixedRows], Array]) -> Array:
        """Apply a function to the audited rows."""
        return function(self.rows(np.arange(len(self.malicious))))


def audit_texts(target: TextTarget, attacker: Attacker) -> Audit:
    """Attack every malicious row. In the threat model a text column takes `cost`, `fixed` and `direction`."""
    if attacker.surrogate or attacker.attack == "gradient":
        raise StockadeError("Text has no gradient to follow; leave out the surrogate and the gradient attack.")
    if attacker.attack == "greedy" and target.margins is None:
        raise StockadeError(f'{target.name} gives no scores to be greedy about; use attack="query".')
    malicious = target.malicious
    rows = rows_to_attack(malicious)
    flagged = target.over_rows(target.flags)
    attack = _TextAttack(target, attacker)
    found = attack.run(rows[flagged[rows]])
    outcomes = [attack.outcome(row, found.get(row)) for row in rows.tolist()]
    limits = attack.limits
    n_cells = len(target.columns.names)
    guessed = (limits.movable & ~limits.stated)[:n_cells] & ~target.columns.categorical.astype(bool)
    audit = Audit(
        **outcome_fields(outcomes, target.columns),
        **clean_figures(flagged, target.over_rows(target.margins or target.flags).astype(float), malicious),
        model=target.name,
        attacker=attacker.describe(),
        threat=attack.abilities(),
        limits=limits,
        most_edits=attacker.max_edits * float(limits.cost.max()),
        rows=rows,
        n_trained_on=None,
        threshold=target.threshold,
        n_guessed_ranges=int(guessed.sum()) if target.ranges_from_rows else 0,
        caveats=target.caveats,
        rebuild=Deferred(partial(attack.evaded_rows, found)),
    )
    return audit.with_proofs_checked()


class _WordEdit(NamedTuple):
    """Adding one word to a text column, or removing one."""

    column: int  # among the text columns
    word: str
    adds: bool  # otherwise it removes


class _EditedRow(NamedTuple):
    """An audited row's number, and the edits to make in it."""

    number: int
    words: list[_WordEdit]
    moves: list[int]  # in the other cells


class _Found(NamedTuple):
    """The best attempt on one row. Its cost is infinite if the model still flags it."""

    row: _EditedRow
    cost: float


@dataclass(frozen=True, eq=False)
class _RowChoices:
    """What the positions in one row's `Offer` stand for: first these words, and then these moves."""

    number: int
    words: list[_WordEdit]
    moves: list[int]

    def made(self, edits: Edits) -> _EditedRow:
        n_words = len(self.words)
        words = [self.words[edit] for edit in edits if edit < n_words]
        return _EditedRow(self.number, words, [self.moves[edit - n_words] for edit in edits if edit >= n_words])


class _TextAttack:
    """Offers each row's edits to the attack on words, and makes them in the row."""

    def __init__(self, target: TextTarget, attacker: Attacker) -> None:
        self.target = target
        self.margins = None if attacker.attack == "query" else target.margins
        self.attacker = attacker if self.margins else replace(attacker, attack="query")
        self.n_cells = len(target.columns.names)
        # Each text column is one feature, after the other cells.
        columns = with_flags(target.columns, [column.name for column in target.texts])
        target.threat.require_plain_prices("a model that reads text")
        self.limits = target.threat.resolve(columns)
        self._require_blanks_accepted(columns)
        self.valid = attacker.valid and checked_validity(
            attacker.valid, target.restore, target.over_rows, target.malicious, lambda rows: len(rows.numbers)
        )
        moves = Moves.evenly(columns, self.limits, GRID_POINTS)
        self.moves = moves.take(np.flatnonzero(moves.feature < self.n_cells))
        self.move_order = self._moves_towards_benign()
        self.rankings = [
            WordRanking(column, target.malicious, partial(self._effects, index))
            for index, column in enumerate(target.texts)
        ]

    def _require_blanks_accepted(self, columns: Columns) -> None:
        first = self.target.rows(np.array([0]))
        row = np.pad(first.cells, ((0, 0), (0, len(first.texts))))

        def ask(blanked: Array) -> Array:
            return self.target.flags(first._replace(cells=blanked[:, : self.n_cells]))

        require_blanks_accepted(columns, self.limits, row, ask)

    def run(self, rows: Array) -> dict[int, _Found]:
        """The cheapest evasion that is found for each of these flagged rows, by the row's number."""
        found: dict[int, _Found] = {}
        seconds = self.attacker.time_limit / max(len(rows), 1)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            report_progress("Attacking", start, len(rows))
            choices = list(map(self._choices, rows[start : start + ROWS_AT_ONCE].tolist()))
            offers = list(map(self._offer, choices))
            evasions = attack_words(offers, partial(self._trial_margins, choices), self.attacker, seconds)
            found |= self._confirmed(choices, evasions)
        report_progress("Attacking", len(rows), len(rows))
        return found

    def _effects(self, index: int, words: Sequence[str]) -> Array:
        """The change in score from adding each word to a short text of each class, summed."""
        target = self.target
        effects = np.zeros(len(words))
        if target.margins is None:
            return effects
        is_url = target.texts[index].is_url
        for row in self._carrier_rows:
            carriers = [column.texts[row][:CARRIER_CHARACTERS] for column in target.texts]
            for block in row_blocks(len(words), self.n_cells + CARRIER_CHARACTERS):
                numbers = np.full(len(words[block]) + 1, row)
                texts = [[carrier] * len(numbers) for carrier in carriers]
                texts[index][1:] = [edited_text(carriers[index], [word], (), is_url) for word in words[block]]
                margins = target.margins(MixedRows(numbers, target.cells[numbers], texts))
                effects[block] += margins[1:] - margins[0]
        return effects

    @cached_property
    def _carrier_rows(self) -> list[int]:
        """Of each class, the row whose opening is the nearest to the threshold. Far from it, scores can be flat."""
        target = self.target
        assert target.margins
        carriers = []
        for side in filter(np.any, (target.malicious, ~target.malicious)):
            rows = target.rows(np.flatnonzero(side)[:SAMPLE_ROWS])
            openings = [[text[:CARRIER_CHARACTERS] for text in texts] for texts in rows.texts]
            carriers.append(int(rows.numbers[np.abs(target.margins(rows._replace(texts=openings))).argmin()]))
        return carriers

    def _moves_towards_benign(self) -> Array:
        """The moves in order: first those whose value more benign rows than malicious ones are nearest to."""
        target = self.target
        moves = self.moves
        votes = np.zeros(len(moves))
        for side, sign in ((~target.malicious, 1), (target.malicious, -1)):
            cells = target.cells[side][:SAMPLE_ROWS, moves.feature]
            is_near = (cells >= (moves.start + moves.value) / 2) & (cells <= (moves.stop + moves.value) / 2)
            votes += sign * (is_near | ~changed(cells, moves.value)).sum(axis=0) / max(len(cells), 1)
        return np.argsort(-votes, kind="stable")

    def _choices(self, row: int) -> _RowChoices:
        """The most promising word edits that the rules allow in one row, and the moves in its other cells."""
        most = self.attacker.max_edits
        words = []
        for index, ranking in enumerate(self.rankings):
            if self.limits.rises[self.n_cells + index]:
                words += [_WordEdit(index, word, True) for word in ranking.additions[:most]]
            if self.limits.falls[self.n_cells + index]:
                words += [_WordEdit(index, word, False) for word in ranking.removals(row)[:most]]
        allowed = self.moves.allowed(self.target.cells[[row]])[0]
        return _RowChoices(row, words, self.move_order[allowed[self.move_order]].tolist())

    def _offer(self, choices: _RowChoices) -> Offer:
        """A row's choices with their costs, as the attack on words takes them."""
        words = choices.words
        sorts = [EditSort.ADDITION if edit.adds else EditSort.REMOVAL for edit in words]
        sorts += [EditSort.OTHER] * len(choices.moves)
        features = np.r_[[self.n_cells + edit.column for edit in words], self.moves.feature[choices.moves]].astype(int)
        lists = len(EditSort) * np.maximum(features - self.n_cells, 0) + np.array(sorts, int)
        return Offer(
            sorts=np.array(sorts, int),
            costs=self.limits.cost[features],
            gains=guessed_gains(lists),
            bound=self._bound(choices.number),
            is_guessed=True,
            slots=np.where(features < self.n_cells, features, -1 - np.arange(len(features))) if choices.moves else None,
            total_cost=(lambda edits: self._cost(choices.made(edits))) if choices.moves else None,
        )

    def _bound(self, row: int) -> float:
        """The cost proven necessary for a flagged row, which is at least that of one edit."""
        one_edit = self.limits.least_cost
        return one_edit if self.target.lower_bound is None else max(one_edit, float(self.target.lower_bound[row]))

    def _cost(self, row: _EditedRow) -> float:
        of_words = sum(self.limits.cost[self.n_cells + edit.column] for edit in row.words)
        made = np.zeros((1, self.limits.n_features), bool)
        made[0, self.moves.feature[row.moves]] = True
        return float(of_words + self.limits.cost_of(made)[0])

    def _edited(self, rows: Sequence[_EditedRow]) -> MixedRows:
        """Copies of the audited rows with these edits made."""
        mixed = self.target.rows(np.array([row.number for row in rows], np.int64))
        for place, row in enumerate(rows):
            if row.moves:
                mixed.cells[place] = self.moves.applied(mixed.cells[[place]], np.array([row.moves]))[0]
            for index in {edit.column for edit in row.words}:
                added = [edit.word for edit in row.words if edit.column == index and edit.adds]
                removed = {edit.word for edit in row.words if edit.column == index and not edit.adds}
                texts = mixed.texts[index]
                texts[place] = edited_text(texts[place], added, removed, self.target.texts[index].is_url)
        return mixed

    def _trial_margins(self, choices: Sequence[_RowChoices], trials: list[Trial]) -> Array:
        """Shape (trials, 1). A row that the user's function calls invalid is far from passing."""
        margins = []
        for block in row_blocks(len(trials), self.n_cells + TEXT_CELLS, cells=1 << 22):
            rows = self._edited([choices[sample].made(edits) for sample, edits in trials[block]])
            found = self.margins(rows) if self.margins else np.where(self.target.flags(rows), 1.0, -1.0)
            margins.append(np.where(self.valid(rows), found, FAR) if self.valid else found)
        return np.concatenate(margins)[:, None]

    def _confirmed(self, choices: Sequence[_RowChoices], evasions: Sequence[Evasion]) -> dict[int, _Found]:
        """Check the evasions with the model's own verdict, since the margins only guide the search."""
        rows = [row.made(evasion.edits) for row, evasion in zip(choices, evasions, strict=True)]
        costs = np.where(self.target.flags(self._edited(rows)), np.inf, [evasion.cost for evasion in evasions])
        return {row.number: _Found(row, cost) for row, cost in zip(rows, costs.tolist(), strict=True)}

    def outcome(self, row: int, found: _Found | None) -> Outcome:
        """The result for one row. `found` is None for a row that the model misses."""
        if found is None:
            return Outcome(0, 0)
        if np.isinf(found.cost):
            return Outcome(np.inf, self._bound(row))
        before = self.target.cells[row]
        after = self._edited([found.row]).cells[0]
        features = np.flatnonzero(changed(before, after)).tolist()
        cells = [(feature, before[feature], after[feature]) for feature in features]
        return Outcome(found.cost, self._bound(row), list(map(self._described, found.row.words)), cells)

    def _described(self, edit: _WordEdit) -> Edit:
        is_alone = len(self.target.texts) == 1 and not self.n_cells
        name = edit.word if is_alone else f"{self.target.texts[edit.column].name}:{edit.word}"
        return Edit(name, "absent", "added") if edit.adds else Edit(name, "present", "removed")

    def evaded_rows(self, found: dict[int, _Found]) -> Any:
        return self.target.restore(self._edited([row for row, cost in found.values() if np.isfinite(cost)]))

    def abilities(self) -> str:
        """The threat model in words."""
        limits = self.limits
        verbs = ("change no", "add", "remove", "add or remove")
        parts = []
        for feature, column in enumerate(self.target.texts, self.n_cells):
            verb = verbs[limits.rises[feature] + 2 * limits.falls[feature]]
            price = "" if limits.cost[feature] == 1 else f" at a cost of {limits.cost[feature]:g} each"
            parts.append(f"may {verb} words in {column.name}{price}")
        if self.n_cells:
            n_movable = limits.movable[: self.n_cells].sum()
            parts.append(f"may change {n_movable:,} of the {self.n_cells:,} other features")
        return "; ".join(parts) + ("; edited rows must be valid" if self.attacker.valid else "")
