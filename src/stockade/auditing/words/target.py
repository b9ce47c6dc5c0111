"""Auditing a model that reads text, alone or beside other columns. One edit adds or removes one word.

Each row's word edits become 0/1 features (`Slots`) after its other cells, so the usual searches and the ledger serve.
The model is only ever asked about the edited text itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from stockade.auditing.attacks import Attacker
from stockade.auditing.record import Audit, Edit, EditWording
from stockade.auditing.run import run_audit
from stockade.auditing.search.moves import Moves
from stockade.auditing.target import Target
from stockade.auditing.words.edits import EditableTexts as EditableTexts
from stockade.auditing.words.edits import WordProbe, leading, ranked_slots
from stockade.auditing.words.edits import edited_text as edited_text
from stockade.core.arrays import Array, dense, row_blocks
from stockade.core.errors import StockadeError
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel

CARRIER_CHARACTERS = 200  # of the texts to which a word is added to measure its effect
QUERIES_AFTER_GREEDY = 64  # for each row; reading a text is slow, and the greedy search leaves little to find
NO_COLUMNS = Columns((), np.empty(0), np.empty(0), np.empty(0, bool), ())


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
    malicious: Array
    threat: ThreatModel
    flags: Callable[[MixedRows], Array]
    margins: Callable[[MixedRows], Array] | None  # above zero when flagged
    outputs: Callable[[MixedRows], Array] | None = None  # in the units of `threshold`
    restore: Callable[[MixedRows], Any]  # in the form in which the user gave X
    cells: Array | None = None  # the other columns, as in `Target.values`
    columns: Columns = NO_COLUMNS
    lower_bound: Array | None = None  # for each audited row, if the caller can prove one
    # These three are as in `Target`.
    ranges_from_rows: bool = False
    threshold: float | None = None
    caveats: tuple[str, ...] = ()

    def over_rows(self, function: Callable[[MixedRows], Array]) -> Array:
        """Apply a function to the audited rows."""
        cells = np.empty((len(self.malicious), 0)) if self.cells is None else self.cells
        return function(MixedRows(np.arange(len(cells)), cells, [list(column.texts) for column in self.texts]))


@dataclass(frozen=True)
class WordWording(EditWording):
    """Features from `n_cells` on are words."""

    n_cells: int
    lists_rules = False

    def edit(self, columns: Columns, feature: int, before: float, after: float) -> Edit:
        if feature < self.n_cells:
            return super().edit(columns, feature, before, after)
        return Edit(columns.names[feature], *(("absent", "added") if after else ("present", "removed")))

    def in_brief(self, edits: Sequence[Edit]) -> list[str]:
        signs = {"added": "+", "removed": "-"}
        return [signs[e.after] + e.feature if e.after in signs else f"{e.feature}={e.after}" for e in edits]


def audit_texts(target: TextTarget, attacker: Attacker) -> Audit:
    """In the threat model a text column is one feature, which takes `cost`, `fixed` and `direction`."""
    if attacker.surrogate or attacker.attack == "gradient":
        raise StockadeError("Text has no gradient to follow; leave out the surrogate and the gradient attack.")
    if not target.malicious.any():
        raise StockadeError("There are no malicious rows to attack; add some, or name the malicious class.")
    if target.margins and attacker.attack == "best":
        attacker = replace(attacker, query_budget=min(attacker.query_budget, QUERIES_AFTER_GREEDY))
    layout = _Layout(target, attacker.max_edits)
    audit = layout.in_words(run_audit(layout.slot_target(), attacker))
    if target.lower_bound is None:
        return audit
    proven = np.where(audit.hardness > 0, target.lower_bound[audit.rows], 0)
    return replace(audit, lower_bound=np.maximum(audit.lower_bound, proven).round(9)).with_proofs_checked()


def _flag_columns(names: Sequence[str], before: Columns) -> Columns:
    """`before`, followed by columns of 0 and 1."""
    count = len(names)
    return Columns(
        (*before.names, *names),
        np.r_[before.lower, np.zeros(count)],
        np.r_[before.upper, np.ones(count)],
        np.r_[before.integer, np.ones(count, bool)],
        before.levels + ((),) * count,
        np.r_[before.blank, np.zeros(count, bool)],
    )


class _Layout:
    """Rows of numbers that stand for edited texts: the other cells, each text column's slots, and the row's number."""

    def __init__(self, target: TextTarget, max_edits: int) -> None:
        self.target = target
        self.n_cells = len(target.columns.names)
        self.cells = np.empty((len(target.malicious), 0)) if target.cells is None else target.cells
        self.rules = target.threat.resolve(_flag_columns([column.name for column in target.texts], target.columns))
        self.place = np.cumsum(target.malicious) - 1  # of each malicious row among the slots' rows
        self.slots = []
        for index, column in enumerate(target.texts):
            rises = bool(self.rules.rises[self.n_cells + index])
            falls = bool(self.rules.falls[self.n_cells + index])
            effects = partial(self._effects, index)
            self.slots.append(ranked_slots(column, target.malicious, effects, rises, falls, max_edits))
        widths = [slots.word.shape[1] for slots in self.slots]
        self.starts = self.n_cells + np.cumsum([0, *widths])
        self.owner = np.repeat(np.arange(len(widths)), widths)  # each slot's text column

    def _effects(self, index: int, words: Sequence[str]) -> Array:
        """The change in score from adding each word to a short text of each class, summed."""
        target = self.target
        effects = np.zeros(len(words))
        if target.margins is None:
            return effects
        for row in {int(target.malicious.argmax()), int(target.malicious.argmin())}:
            carriers = [column.texts[row][:CARRIER_CHARACTERS] for column in target.texts]
            for block in row_blocks(len(words), self.n_cells + CARRIER_CHARACTERS):
                numbers = np.full(len(words[block]) + 1, row)
                texts = [[carrier] * len(numbers) for carrier in carriers]
                texts[index][1:] = [edited_text(carriers[index], target.texts[index], [w], ()) for w in words[block]]
                margins = target.margins(MixedRows(numbers, self.cells[numbers], texts))
                effects[block] += margins[1:] - margins[0]
        return effects

    def mixed(self, rows: Array) -> MixedRows:
        """The rows with their word edits made in the texts."""
        numbers = rows[:, -1].astype(np.int64)
        texts = []
        for column, slots, start in zip(self.target.texts, self.slots, self.starts, strict=False):
            made = rows[:, start : start + slots.word.shape[1]] > 0
            edited = [column.texts[number] for number in numbers.tolist()]
            for row in np.flatnonzero(made.any(axis=1)).tolist():
                place = self.place[numbers[row]]
                words = slots.word[place, made[row]]
                adds = slots.adds[place, made[row]]
                added = [slots.words[word] for word in words[adds].tolist()]
                removed = [slots.words[word] for word in words[~adds].tolist() if word >= 0]
                edited[row] = edited_text(edited[row], column, added, removed)
            texts.append(edited)
        return MixedRows(numbers, rows[:, : self.n_cells], texts)

    def slot_target(self) -> Target:
        target = self.target
        n_rows = len(target.malicious)
        numbers = np.arange(n_rows, dtype=float)[:, None]
        parts = [sparse.csr_array(self.cells), sparse.csr_array((n_rows, len(self.owner))), sparse.csr_array(numbers)]

        def on_texts(function: Callable[[MixedRows], Any]) -> Callable[[Array], Any]:
            return lambda rows: function(self.mixed(dense(rows)))

        margins = on_texts(target.margins) if target.margins else None
        heads = np.hstack([leading(slots) for slots in self.slots])
        repeats = np.hstack([slots.repeats for slots in self.slots])

        def probe(moves: Moves, rows: Array) -> WordProbe:
            assert margins
            places = self.place[rows[:, -1].astype(np.int64)]
            return WordProbe(margins, moves, rows, self.n_cells, heads[places], repeats[places])

        return Target(
            target.name,
            sparse.hstack(parts, format="csr"),
            target.malicious,
            _flag_columns([""] * (len(self.owner) + 1), target.columns),
            self._slot_limits(),
            flags=on_texts(target.flags),
            margins=margins,
            restore=on_texts(target.restore),
            probe=probe if margins else None,
            closed=False,
            ranges_from_rows=target.ranges_from_rows,
            threshold=target.threshold,
            caveats=target.caveats,
        )

    def _slot_limits(self) -> Limits:
        """A slot has its text column's cost, and can only be switched on. The row's number is fixed."""
        rules = self.rules
        source = np.r_[np.arange(self.n_cells), self.n_cells + self.owner, self.n_cells]
        is_cell = np.arange(len(source)) < self.n_cells
        rises = np.where(is_cell, rules.rises[source], rules.movable[source])
        rises[-1] = False
        group = np.where(is_cell, rules.group[source], rules.n_features + np.arange(len(source)))
        return Limits(
            first=np.arange(len(source) + 1),
            lower=np.where(is_cell, rules.lower[source], 1.0),
            upper=np.where(is_cell, rules.upper[source], 1.0),
            integer=rules.integer[source] | ~is_cell,
            rises=rises,
            falls=rules.falls[source] & is_cell,
            cost=rules.cost[source],
            blank=rules.blank[source] & is_cell,
            fills=rules.fills[source],
            max_change=np.where(is_cell, rules.max_change[source], np.inf),
            max_ratio=np.where(is_cell, rules.max_ratio[source], np.inf),
            group=np.unique(group, return_inverse=True)[1],
            stated=rules.stated[source] | ~is_cell,
        )

    def in_words(self, audit: Audit) -> Audit:
        """The audit of the slots, with each slot's edit named by its word."""
        named: dict[str, int] = {}
        edits = []
        hardness = audit.hardness.copy()
        plain = len(self.slots) == 1 and not self.n_cells
        for row, feature, before, after in audit.edits.T.tolist():
            if feature >= self.n_cells:
                index = self.owner[int(feature) - self.n_cells]
                slots = self.slots[index]
                slot = int(row), int(feature) - self.starts[index]
                if slots.word[slot] < 0:  # an empty slot changed nothing
                    hardness[int(row)] -= self.rules.cost[self.n_cells + index]
                    continue
                word = slots.words[slots.word[slot]]
                name = word if plain else f"{self.target.texts[index].name}:{word}"
                feature = self.n_cells + named.setdefault(name, len(named))
                before, after = (0, 1) if slots.adds[slot] else (1, 0)
            edits.append((row, feature, before, after))
        return replace(
            audit,
            hardness=hardness.round(9),
            edits=np.array(edits, float).reshape(-1, 4).T,
            columns=_flag_columns(list(named), self.target.columns),
            limits=self.rules,
            wording=WordWording(self.n_cells),
            threat=self._abilities(),
        )

    def _abilities(self) -> str:
        verbs = ("change no", "add", "remove", "add or remove")
        parts = []
        for feature, column in enumerate(self.target.texts, self.n_cells):
            cost = self.rules.cost[feature]
            price = "" if cost == 1 else f" at a cost of {cost:g} each"
            parts.append(
                f"may {verbs[self.rules.rises[feature] + 2 * self.rules.falls[feature]]} words in {column.name}{price}"
            )
        if self.n_cells:
            parts.append(
                f"may change {self.rules.movable[: self.n_cells].sum():,} of the {self.n_cells:,} other features"
            )
        return "; ".join(parts)
