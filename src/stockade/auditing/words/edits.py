"""Edits to text: which words are worth adding or removing, and making those edits in the text itself."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from stockade.auditing.search.moves import Moves
from stockade.auditing.search.probes import Probe
from stockade.core.arrays import Array, row_blocks

MAX_CANDIDATES = 30_000  # words of each sort whose effect is measured
N_REPEATED = 3  # of the best words to add, which may be added many times
N_MEASURED = 24  # of each row's best removals, and of its best additions


@dataclass(frozen=True, eq=False)
class EditableTexts:
    """The texts of one column, and what a word is there."""

    name: str
    texts: Sequence[str]  # one for each audited row
    vocabulary: Sequence[str] = ()  # words that the model knows; those of the benign texts are tried too
    word: str = r"\S+"  # a regular expression for what one edit removes
    joiner: str = " "  # what goes before an added word
    throughout: bool = False  # whether one edit removes every copy of a word, and not only one
    fold: Callable[[str], str] = str  # words that fold alike count as copies

    def words_of(self, text: str) -> list[str]:
        return [self.fold(match[0]) for match in re.finditer(self.word, text)]


def edited_text(text: str, column: EditableTexts, added: Sequence[str], removed: Sequence[str]) -> str:
    """The text without the `removed` words, and with the `added` ones at its end."""
    left = Counter(removed)

    def replacement(match: re.Match[str]) -> str:
        word = column.fold(match["word"])
        if not left.get(word):
            return match[0]
        if not column.throughout:
            left[word] -= 1
        return ""

    if removed:
        text = re.sub(rf"(?P<word>{column.word}) ?", replacement, text).rstrip(" ")
    return column.joiner.join([text, *added] if text else added)


@dataclass(frozen=True, eq=False)
class Slots:
    """The word edits on offer for each row of one text column; arrays have shape (rows, slots).

    A slot is one edit, so that it can be a 0/1 feature to the searches and to the ledger.
    """

    words: list[str]
    word: Array  # a position in `words`; -1 for a slot that a short text leaves empty
    adds: Array  # otherwise it removes
    repeats: Array  # whether it is a further copy of the slot before it


def ranked_slots(
    column: EditableTexts,
    malicious: Array,
    effects: Callable[[Sequence[str]], Array],
    may_add: bool,
    may_remove: bool,
    max_edits: int,
) -> Slots:
    """Slots for the malicious rows, the most promising first. `effects` measures what adding words does to a score."""
    own = [column.words_of(column.texts[row]) for row in np.flatnonzero(malicious).tolist()]
    in_malicious = Counter(chain.from_iterable(dict.fromkeys(words) for words in own))
    benign = (column.words_of(column.texts[row]) for row in np.flatnonzero(~malicious).tolist())
    in_benign = Counter(chain.from_iterable(dict.fromkeys(words) for words in benign))
    known = set(column.vocabulary)
    common = (word for word, _ in in_benign.most_common(MAX_CANDIDATES) if word.isalnum())
    addable = [word.lower() if word.lower() in known else word for word in common]
    addable = list(dict.fromkeys([*addable, *column.vocabulary[:MAX_CANDIDATES]]))
    measured = list(dict.fromkeys([*addable, *(word for word, _ in in_malicious.most_common(MAX_CANDIDATES))]))
    words = list(dict.fromkeys([*measured, *in_malicious]))
    position = {word: index for index, word in enumerate(words)}

    # Where a word has no effect on its own, as under trees, the class that it usually comes with decides.
    odds = np.log([(in_malicious[word] + 0.5) / (in_benign[word] + 0.5) for word in words])
    harm = 1e-9 * odds
    harm[: len(measured)] += effects(measured)
    additions = _additions(np.argsort(harm[: len(addable)], kind="stable").tolist(), max_edits) if may_add else []

    n_removals = min(max(map(len, own)), max_edits) if may_remove else 0
    word = np.full((len(own), max(n_removals + len(additions), 1)), -1)
    adds = np.zeros(word.shape, bool)
    for row, present in enumerate(own):
        numbers = [position[each] for each in (dict.fromkeys(present) if column.throughout else present)]
        removals = sorted(numbers, key=lambda number: (-harm[number], number))[:n_removals]
        word[row, : len(additions) + len(removals)] = additions + removals
        adds[row, : len(additions)] = True
    repeats = np.zeros(word.shape, bool)
    repeats[:, 1:] = (word[:, 1:] == word[:, :-1]) & (adds[:, 1:] == adds[:, :-1])
    return Slots(words, word, adds, repeats)


def _additions(best_first: list[int], max_edits: int) -> list[int]:
    """Copies of the very best words, for models that count them, and then distinct words, for those that do not."""
    copies = [word for rank, word in enumerate(best_first[:N_REPEATED]) for _ in range(max(1, max_edits >> 1 + rank))]
    return copies + best_first[N_REPEATED:max_edits]


class WordProbe(Probe):
    """Lazy greedy search over slots and cells: a move's promise is its effect when it was last measured.

    The last feature of a row is its number, by which the slots are looked up.
    """

    shortlist = 12
    restarts = 0

    def __init__(
        self,
        margins: Callable[[Array], Array],
        moves: Moves,
        rows: Array,
        first_slot: int,
        heads: Array,
        repeats: Array,
    ) -> None:
        """`heads` marks the slots to measure at the start and `repeats` the further copies; shape (rows, slots)."""
        self._margins = margins
        self._rows = rows
        self.moves = moves
        slot = np.maximum(moves.feature - first_slot, 0)
        is_slot = moves.feature >= first_slot
        self._heads = np.where(is_slot, heads[:, slot], True) & moves.allowed(rows)
        self._repeats = is_slot & repeats[:, slot]
        self._gains = np.tile(1e-9 / (1.0 + slot), (len(rows), 1))  # in the order of ranking, until measured
        self._started = np.zeros(len(rows), bool)
        self._asked = np.empty(0, np.int64)

    @property
    def covers_every_value(self) -> bool:
        return False

    def distance(self, rows: Array) -> Array:
        return self._margins(rows) if len(rows) else np.empty(0)

    def promise(self, which: Array, rows: Array) -> Array:
        self._start(which[~self._started[which]])
        self._asked = which
        gains = self._gains[which]
        # A further copy comes on offer once the one before it is made, and promises as much.
        row, move = np.nonzero(self._repeats[which])
        due = rows[row, self.moves.feature[move] - 1] == 1
        fresh = gains[row, move] <= 1e-9
        gains[row, move] = np.where(due, np.where(fresh, gains[row, move - 1], gains[row, move]), -np.inf)
        return gains

    def distances_after(self, rows: Array, options: Array) -> Array:
        distances = super().distances_after(rows, options)
        if len(self._asked) == len(rows):
            self._gains[self._asked[:, None], options] = self.distance(rows)[:, None] - distances
        return distances

    def _start(self, which: Array) -> None:
        self._started[which] = True
        before = self.distance(self._rows[which])
        row, move = np.nonzero(self._heads[which])
        for block in row_blocks(len(row), self._rows.shape[1]):
            numbers = which[row[block]]
            after = self.distance(self.moves.applied(self._rows[numbers], move[block, None]))
            self._gains[numbers, move[block]] = before[row[block]] - after


def leading(slots: Slots) -> Array:
    """Each row's first few distinct additions and removals."""
    distinct = ~slots.repeats & (slots.word >= 0)
    heads = np.zeros(distinct.shape, bool)
    for side in (distinct & slots.adds, distinct & ~slots.adds):
        heads |= side & (np.cumsum(side, axis=1) <= N_MEASURED)
    return heads
