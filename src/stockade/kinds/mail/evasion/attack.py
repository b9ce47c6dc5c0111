"""Attacking one real message. The `Ledger` counts an evasion only once the edited message, parsed again, passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stockade.auditing.ledger import Ledger
from stockade.core.arrays import Array
from stockade.core.errors import Unreadable
from stockade.core.sparse_rows import SparseRows
from stockade.kinds.mail.evasion.editor import edited_message, with_forged_header
from stockade.kinds.mail.evasion.planning import NO_EDITS, Planner, TokenEdits
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.token_sources import TokenSource
from stockade.kinds.mail.features.tokens import Tokens, mail_tokens

ATTEMPTS = 5
LEAST_EXCESS = 0.01
_ONLY_ROW = np.array([0])
# Evidence that one addition takes away, whatever that addition earns itself.
_OPENINGS = {"has:undisclosed_recipients": "header:cc", "has:other_reply_domain": "header:list-id"}


class MessageOutcome(NamedTuple):
    """What the ledger holds on one message at the end."""

    cost: float
    lower: float
    edits: TokenEdits


class Scan(NamedTuple):
    tokens: Tokens
    row: SparseRows


@dataclass(frozen=True, eq=False)
class Editor:
    """Makes edits, given as columns, in real messages."""

    recipe: MailRecipe
    forged_header: bytes

    def edited(self, message: bytes, edits: TokenEdits) -> bytes:
        vocabulary = self.recipe.vocabulary
        if (edits.added > len(vocabulary)).any():
            message = with_forged_header(message, self.forged_header)
        added = [vocabulary[column] for column in edits.added.tolist() if column < len(vocabulary)]
        removed = [vocabulary[column] for column in edits.removed.tolist()]
        return edited_message(message, added, removed) if added or removed else message


class _Referee:
    """Makes proposed edits in one message, and scans the result. Several attackers can share it."""

    def __init__(self, editor: Editor, message: bytes) -> None:
        self.editor = editor
        self.message = message
        self._scans: dict[tuple[bytes, bytes], Scan | None] = {}

    def scan(self, edits: TokenEdits) -> Scan | None:
        """None if the edited message cannot be read."""
        edits = TokenEdits(np.sort(edits.added), np.sort(edits.removed))
        key = (edits.added.tobytes(), edits.removed.tobytes())
        if key not in self._scans:
            try:
                tokens = mail_tokens(self.editor.edited(self.message, edits))
                self._scans[key] = Scan(tokens, self.editor.recipe.encode_samples([tokens]))
            except Unreadable:
                self._scans[key] = None
        return self._scans[key]


class _Attack:
    """One attacker on one flagged message."""

    def __init__(self, planner: Planner, referee: _Referee, start: Scan) -> None:
        self.planner = planner
        self.referee = referee
        self.start = start
        limits = planner.rules.limits
        self.present = np.zeros((1, limits.n_features), np.int8)
        columns = planner.tokens_in(start.row)
        self.present[0, columns[planner.rules.removals[columns]]] = 1
        self.ledger = Ledger(self.present, np.array([True]), limits, self._evades)

    def run(self, known: Sequence[TokenEdits]) -> MessageOutcome:
        """`known` holds evasions that other attackers found."""
        ledger = self.ledger
        ledger.prove(_ONLY_ROW, self.planner.bound(*self.start))
        for opening in self._openings():
            if opening is NO_EDITS or len(ledger.open):
                self._search(opening)
        for edits in known:
            self._offer(edits)
        best = self._edits_in(ledger.best[0])
        if len(best.added):  # a plan can overshoot, and a proof that is wrong shows here
            self._offer(TokenEdits(np.delete(best.added, self._least_use(best.added)), best.removed))
        return MessageOutcome(float(ledger.cost[0]), float(ledger.lower[0]), self._edits_in(ledger.best[0]))

    def _least_use(self, added: Array) -> int:
        return int(np.append(self.planner.weights, [0, -np.inf])[added].argmax())

    def _openings(self) -> Iterator[TokenEdits]:
        """First edits whose effects no plan on tokens foresees."""
        planner = self.planner
        rules = planner.rules
        position = planner.recipe.position
        if rules.may_forge:
            yield TokenEdits(np.array([rules.forged]), NO_EDITS.removed)
        yield NO_EDITS
        columns = planner.tokens_in(self.start.row)
        evidence = [
            rules.vocabulary[column] for column in columns[rules.side_effects[columns] & (planner.weights[columns] > 0)]
        ]
        added = [position[_OPENINGS[token]] for token in evidence if _OPENINGS.get(token) in position]
        if any(token.startswith(("has:from=", "sign:")) for token in evidence):
            names = np.flatnonzero(rules.adds & (rules.origins == TokenSource.NAME))
            added += names[np.argsort(planner.weights[names], kind="stable")[:1]].tolist()
        added = [column for column in added if rules.adds[column] and column not in columns]
        if added and not rules.may_forge:
            yield TokenEdits(np.array(added), NO_EDITS.removed)

    def _search(self, opening: TokenEdits) -> None:
        """Plan, try, and plan again around whatever did not land in the message as intended."""
        planner = self.planner
        start = self.referee.scan(opening)
        if start is None or self._offer(opening):
            return
        barred = np.zeros(planner.n_tokens, bool)
        if "has:html" not in start.tokens.others:
            barred = np.isin(planner.rules.origins, (TokenSource.LINK, TokenSource.URL))
        excess = np.zeros(len(planner.margins(start.row)))
        for _ in range(ATTEMPTS):
            planned = planner.plan(start.row, barred, excess)
            if planned is None:
                return
            edits = opening.then(planned)
            if planner.rules.limits.cost[np.concatenate(edits)].sum() >= self.ledger.cost[0] or self._offer(edits):
                return
            result = self.referee.scan(edits)
            if result is None:
                return
            stuck = self._stuck(planned, result.tokens)
            barred[stuck] = True
            margins = planner.margins(result.row)
            if not stuck:
                excess += np.where(margins > 0, margins + LEAST_EXCESS, 0)

    def _stuck(self, edits: TokenEdits, result: Tokens) -> list[int]:
        """The edits that the rescanned message does not show."""
        vocabulary = self.planner.recipe.vocabulary
        shown = result.shown
        missing = [column for column in edits.added.tolist() if vocabulary[column] not in shown]
        remaining = shown | result.hidden
        return missing + [column for column in edits.removed.tolist() if vocabulary[column] in remaining]

    def _offer(self, edits: TokenEdits) -> bool:
        row = self.present.copy()
        row[0, edits.added] = 1
        row[0, edits.removed] = 0
        return bool(self.ledger.offer(_ONLY_ROW, row, "message")[0])

    def _edits_in(self, row: Array) -> TokenEdits:
        return TokenEdits(np.flatnonzero(row > self.present[0]), np.flatnonzero(row < self.present[0]))

    def _evades(self, rows: Array) -> Array:
        edits = self._edits_in(rows[0])
        result = self.referee.scan(edits)
        passes = result is not None and self.planner.scorer.evaded(result.row, self.planner.tries)[0]
        return np.array([passes and self._is_paid_for(edits, result)])

    def _is_paid_for(self, edits: TokenEdits, result: Scan | None) -> bool:
        """In odd HTML the editor can change more words than it was asked to. That would be more edits."""
        planner = self.planner
        rules = planner.rules
        if result is None or rules.unspaced_words(self.start.tokens):
            return result is not None
        added = edits.added[edits.added < planner.n_tokens]
        n_words = self.start.tokens.n_words + (rules.origins[added] == TokenSource.WORD).sum()
        changed = np.setxor1d(planner.tokens_in(self.start.row), planner.tokens_in(result.row), assume_unique=True)
        unpaid = np.setdiff1d(changed, np.concatenate(edits), assume_unique=True)
        return result.tokens.n_words <= n_words and not (rules.origins[unpaid] == TokenSource.WORD).any()


def attack_message(planners: Sequence[Planner], editor: Editor, message: bytes) -> list[MessageOutcome]:
    """The outcome for each attacker. Later ones are offered what the earlier ones found."""
    referee = _Referee(editor, message)
    start = referee.scan(NO_EDITS)
    outcomes: list[MessageOutcome] = []
    for planner in planners:
        if start is None:  # flagged as it is, but nothing is proven about a readable version
            outcomes.append(MessageOutcome(np.inf, planner.rules.limits.cost.min(), NO_EDITS))
        elif planner.scorer.evaded(start.row, planner.tries)[0]:
            outcomes.append(MessageOutcome(0, 0, NO_EDITS))
        else:
            known = [outcome.edits for outcome in outcomes if np.isfinite(outcome.cost)]
            outcomes.append(_Attack(planner, referee, start).run(known))
    return outcomes
