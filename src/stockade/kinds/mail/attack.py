"""Attacking one real message. The `Ledger` counts an evasion only once the edited message, parsed again, passes."""

from typing import NamedTuple

import numpy as np

from stockade.auditing.attacks.ledger import Ledger
from stockade.core.arrays import Array
from stockade.core.errors import Unreadable
from stockade.kinds.mail.editor import edited_message
from stockade.kinds.mail.planning import Planner, TokenEdits
from stockade.kinds.mail.tokens import Tokens, mail_tokens

ATTEMPTS = 4
NO_EDITS = TokenEdits(np.empty(0, np.int64), np.empty(0, np.int64))


class Outcome(NamedTuple):
    """What the ledger holds on one message at the end."""

    cost: float
    lower: float
    edits: TokenEdits


class _Referee:
    """Makes a proposed row of tokens in the message itself, and asks the real model."""

    def __init__(self, planner: Planner, message: bytes, tokens: Tokens) -> None:
        self.planner = planner
        self.message = message
        self.rescanned: Tokens | None = None  # the latest edited message, if it could be read
        self.row = np.zeros((1, planner.limits.n_features))
        counted = planner.recipe.counted(tokens)
        self.row[0, counted[planner.weights[counted] != 0]] = 1

    def passes(self, tokens: Tokens) -> bool:
        planner = self.planner
        return bool(planner.scorer.evaded(planner.recipe.encode_samples([tokens]), planner.tries)[0])

    def with_edits(self, edits: TokenEdits) -> Array:
        row = self.row.copy()
        row[0, edits.added] = 1
        row[0, edits.removed] = 0
        return row

    def edits_in(self, row: Array) -> TokenEdits:
        return TokenEdits(np.flatnonzero(row > self.row[0]), np.flatnonzero(row < self.row[0]))

    def evades(self, rows: Array) -> Array:
        (row,) = rows
        added, removed = (self.tokens_at(columns) for columns in self.edits_in(row))
        try:
            self.rescanned = mail_tokens(edited_message(self.message, added, removed))
        except Unreadable:
            self.rescanned = None
        return np.array([self.rescanned is not None and self.passes(self.rescanned)])

    def tokens_at(self, columns: Array) -> list[str]:
        return [self.planner.recipe.vocabulary[column] for column in columns.tolist()]


def attack_message(planner: Planner, message: bytes, tokens: Tokens) -> Outcome:
    """Plan, try, and plan again around whatever did not land in the message as intended."""
    referee = _Referee(planner, message, tokens)
    if referee.passes(tokens):
        return Outcome(0, 0, NO_EDITS)
    ledger = Ledger(referee.row, np.array([True]), planner.limits, referee.evades)
    only = np.array([0])
    ledger.prove(only, planner.bound(tokens))
    barred = np.zeros(planner.limits.n_features, bool)
    excess = 0.0
    for attempt in range(ATTEMPTS):
        edits = planner.plan(tokens, barred, excess)
        if edits is None or ledger.offer(only, referee.with_edits(edits), "message")[0]:
            break
        result = referee.rescanned
        if result is None:
            break
        stuck = _stuck(referee, edits, result)
        barred[stuck] = True
        if not attempt:  # links and headers can bring signs with them that count against the message
            barred |= planner.labelled & (referee.row[0] == 0)
        elif not stuck:
            excess += max(planner.scorer.scores(planner.recipe.encode_samples([result]))[0], 0.01)
    cost = float(ledger.cost[0])
    return Outcome(cost, min(float(ledger.lower[0]), cost), referee.edits_in(ledger.best[0]))


def _stuck(referee: _Referee, edits: TokenEdits, result: Tokens) -> list[int]:
    """The edits that the rescanned message does not show."""
    missing = set(referee.tokens_at(edits.added)) - result.shown
    remaining = set(referee.tokens_at(edits.removed)) & (result.shown | result.hidden)
    return [referee.planner.recipe.position[token] for token in missing | remaining]
