"""Offering a message's edits to the attack on words. Every trial is the edited message, parsed and scanned again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from stockade.auditing.attacks import Attacker
from stockade.auditing.words.offers import Edits, EditSort, Offer
from stockade.auditing.words.search import FAR, SIDE_INTEREST, Trial, attack_words
from stockade.core.arrays import Array
from stockade.core.errors import Unreadable
from stockade.kinds.mail.edits import FORGED, EditRules
from stockade.kinds.mail.evasion.bounds import Proof
from stockade.kinds.mail.evasion.editor import MessageEditor, with_forged_header
from stockade.kinds.mail.evasion.side_effects import unspaced_words
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.token_sources import TokenSource
from stockade.kinds.mail.features.tokens import Tokens, mail_tokens
from stockade.kinds.mail.weights import summed_parts, token_weights
from stockade.models.banks.scorer import Bank
from stockade.models.scorer import Scorer

MAX_EDITS = 1500
LENGTHENING = 1e-6  # the gain of a word without weight, which still dilutes the others
# These can take evidence away, whatever they earn themselves; so can any word in the sender's name.
_CANCELLING = ("header:cc", "header:list-id")


class MessageEdits(NamedTuple):
    """Tokens to add, among which `FORGED` may stand, and tokens to reword."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()

    def made_in(self, message: bytes, forged_header: bytes) -> bytes:
        return self.made_by(MessageEditor(with_forged_header(message, forged_header) if self.forges else message))

    @property
    def forges(self) -> bool:
        return FORGED in self.added

    def made_by(self, editor: MessageEditor) -> bytes:
        """If these edits forge, the editor must hold the message under its forged header."""
        return editor.edited([token for token in self.added if token != FORGED], self.removed)


class MessageOutcome(NamedTuple):
    edits: MessageEdits
    cost: float
    bound: float


def tier_margins(scorer: Scorer, recipe: MailRecipe, samples: Sequence[Tokens], tries: int = 1) -> Array:
    """The scores that must all fall to zero, shape (samples, tiers). Under a vote, the last member's to be fooled."""
    rows = recipe.encode_samples(samples)
    if isinstance(scorer, Bank) and scorer.vote:
        return np.sort(scorer.member_scores(rows))[:, [scorer.vote.members_to_fool(scorer.n_members, tries) - 1]]
    return np.column_stack([tier.scores(rows) for tier in summed_parts(scorer) or [scorer]])


@dataclass(frozen=True, eq=False)
class MailAttack:
    """Several attackers on one model. Each is offered the evasions of those before it."""

    scorer: Scorer
    recipe: MailRecipe
    attackers: Sequence[tuple[EditRules, int]]  # what each may do, and its number of tries against a random vote
    forged_header: bytes
    effort: Attacker
    seconds: float  # of the time limit, for one attacker on one message

    def outcomes(self, messages: Array) -> list[list[MessageOutcome]]:
        """For each attacker, the outcome on each message."""
        editables = [_EditableMessage(self, message) for message in messages]
        effort = replace(self.effort, max_edits=MAX_EDITS)
        known: list[list[Edits]] = [[] for _ in messages]
        outcomes: list[list[MessageOutcome]] = []
        answers: dict[int, dict[Trial, Array]] = defaultdict(dict)  # by the number of tries
        for (rules, tries), proof in zip(self.attackers, self._proofs, strict=True):
            offers = [editable.offer(rules, proof) for editable in editables]
            margins = partial(self._remembered_margins, answers[tries], editables, tries)
            evasions = attack_words(offers, margins, effort, self.seconds, known)
            outcomes.append([])
            for editable, offer, evasion, earlier in zip(editables, offers, evasions, known, strict=True):
                outcomes[-1].append(MessageOutcome(editable.named(evasion.edits), evasion.cost, offer.bound))
                earlier.append(evasion.edits)
        return outcomes

    def _remembered_margins(
        self, answers: dict[Trial, Array], editables: Sequence["_EditableMessage"], tries: int, trials: list[Trial]
    ) -> Array:
        """Attackers often try the same edits."""
        if new := [trial for trial in trials if trial not in answers]:
            answers.update(zip(new, self._margins(editables, tries, new), strict=True))
        return np.array([answers[trial] for trial in trials])

    def _margins(self, editables: Sequence["_EditableMessage"], tries: int, trials: list[Trial]) -> Array:
        scans = [editables[sample].scan(edits) for sample, edits in trials]
        readable = [place for place, tokens in enumerate(scans) if tokens]
        margins = np.full((len(trials), self.slopes.shape[1]), FAR)
        if readable:
            margins[readable] = tier_margins(self.scorer, self.recipe, list(filter(None, scans)), tries)
        for place in np.flatnonzero(margins.max(axis=1) <= 0).tolist():
            sample, edits = trials[place]
            if not editables[sample].is_paid_for(edits, scans[place]):
                margins[place] = FAR
        return margins

    @cached_property
    def _proofs(self) -> list[Proof]:
        return [Proof(self.scorer, self.recipe, rules) for rules, _ in self.attackers]

    @cached_property
    def slopes(self) -> Array:
        """About what each token adds to each margin, shape (tokens, tiers)."""
        tiers = summed_parts(self.scorer) or [self.scorer]
        return np.column_stack([token_weights(tier)[: len(self.recipe.vocabulary)] for tier in tiers])

    @cached_property
    def sources(self) -> Array:
        return self.attackers[0][0].sources

    @cached_property
    def removable(self) -> Array:
        """Marks the tokens that some attacker may reword, and that count against a message."""
        return np.any([rules.removals for rules, _ in self.attackers], axis=0) & (self.slopes > 0).any(axis=1)

    @cached_property
    def paddings(self) -> tuple[Array, Array]:
        """The tokens that are the most use against each tier when added, and their gains, shape (those, tiers)."""
        is_word = self.sources == TokenSource.WORD
        reads_words = self.slopes[is_word].any(axis=0)
        gains = LENGTHENING * np.outer(is_word, reads_words) - self.slopes
        addable = np.any([rules.adds for rules, _ in self.attackers], axis=0)
        awkwardness = np.array([_awkwardness(token) for token in self.recipe.vocabulary])
        chosen = []
        for on_tier in gains.T:
            useful = np.flatnonzero(addable & (on_tier > 0))
            worth = on_tier[useful] + SIDE_INTEREST * (gains[useful].sum(axis=1) - on_tier[useful])
            chosen.append(useful[np.lexsort((awkwardness[useful], -worth))[: 2 * MAX_EDITS]])
        columns = np.unique(np.concatenate(chosen))
        columns = columns[np.argsort(awkwardness[columns], kind="stable")]
        return columns, gains[columns]

    @cached_property
    def openings(self) -> Array:
        """The edits whose effects no weight foretells: forging, and the additions that cancel evidence."""
        position = self.recipe.position
        names = np.flatnonzero(self.sources == TokenSource.NAME)
        best_name = names[np.argsort(self.slopes[names].sum(axis=1), kind="stable")[:1]]
        headers = [position[token] for token in _CANCELLING if token in position]
        return np.array([self.attackers[0][0].forged, *best_name, *headers])


def _awkwardness(token: str) -> int:
    """Among equally useful tokens, plain words are added first."""
    return 2 * (not token.isalpha()) + (not token.isascii() or len(token) < 4)


class _EditableMessage:
    """One message and its possible edits, which all attackers share. An edit is a column of `edit_columns`."""

    def __init__(self, attack: MailAttack, message: bytes) -> None:
        self._attack = attack
        self._message = message
        self._editors: dict[bool, MessageEditor] = {}  # without and with forging
        self._start = self._read(MessageEdits())
        shown = self._known(self._start.shown if self._start else set())
        padding, padding_gains = attack.paddings
        usable = ~np.isin(padding, np.r_[shown, attack.openings])
        if not (self._start and "has:html" in self._start.others):  # elsewhere a link would show its words
            usable &= ~np.isin(attack.sources[padding], (TokenSource.LINK, TokenSource.URL))
        removals = self._rewordable()
        openings = np.setdiff1d(attack.openings, shown)
        self._columns = np.r_[padding[usable], removals, openings]
        is_word = attack.sources[padding[usable]] == TokenSource.WORD
        additions = np.where(is_word, EditSort.ADDITION, EditSort.ADDITION_ELSEWHERE)
        self._sorts = np.r_[additions, [EditSort.REMOVAL] * len(removals), [EditSort.OTHER] * len(openings)].astype(int)
        unknown_gains = np.zeros((len(openings), attack.slopes.shape[1]))
        self._gains = np.vstack([padding_gains[usable], attack.slopes[removals], unknown_gains])

    def _known(self, tokens: set[str]) -> Array:
        position = self._attack.recipe.position
        return np.sort(np.array([position[token] for token in tokens if token in position], np.int64))

    def _rewordable(self) -> Array:
        """The words that count against the message and that the editor can reach, unlike those in a link's address."""
        if self._start is None:
            return np.empty(0, np.int64)
        present = self._known(self._start.shown | self._start.hidden)
        wanted = present[self._attack.removable[present]]
        vocabulary = self._attack.recipe.vocabulary
        after = self._read(MessageEdits(removed=tuple(vocabulary[column] for column in wanted.tolist())))
        return np.setdiff1d(wanted, self._known(after.shown | after.hidden)) if after else wanted

    def offer(self, rules: EditRules, proof: Proof) -> Offer:
        limits = rules.limits
        columns = self._columns
        allowed = np.where(self._sorts == EditSort.REMOVAL, limits.falls[columns], limits.rises[columns])
        # An unreadable message is flagged as it is, but nothing is proven about a readable version.
        bound = proof.cost(self._start) if self._start else rules.least_cost
        costs = np.where(allowed & bool(self._start), limits.cost[columns], np.inf)
        return Offer(sorts=self._sorts, costs=costs, gains=self._gains, bound=bound)

    def named(self, edits: Edits) -> MessageEdits:
        vocabulary = self._attack.recipe.vocabulary
        places = np.array(edits, np.int64)
        columns = self._columns[places]
        is_removal = self._sorts[places] == EditSort.REMOVAL.value
        additions = columns[~is_removal].tolist()
        added = [vocabulary[column] for column in additions if column < len(vocabulary)]
        added += [FORGED] if len(vocabulary) + 1 in additions else []
        return MessageEdits(tuple(added), tuple(map(vocabulary.__getitem__, columns[is_removal].tolist())))

    def scan(self, edits: Edits) -> Tokens | None:
        """None if the edited message cannot be read."""
        return self._read(self.named(edits)) if edits else self._start

    def _read(self, edits: MessageEdits) -> Tokens | None:
        try:
            if edits.forges not in self._editors:
                header = self._attack.forged_header
                unedited = with_forged_header(self._message, header) if edits.forges else self._message
                self._editors[edits.forges] = MessageEditor(unedited)
            return mail_tokens(edits.made_by(self._editors[edits.forges]))
        except Unreadable:
            return None

    def is_paid_for(self, edits: Edits, after: Tokens | None) -> bool:
        """In odd HTML the editor can change more words than it was asked to. That would be more edits.

        Words that depend on how the body is read may come and go, as the proof allows.
        """
        before = self._start
        assert before and after
        added, removed = self.named(edits)
        if not edits or (removed and unspaced_words(before)):
            return True
        n_added = sum(":" not in token for token in added)
        changed = (before.body.visible | before.hidden) ^ (after.body.visible | after.hidden)
        unpaid = changed.difference(added, removed)
        if len(self._known(unpaid)):  # only now are the unsettled words worth finding
            unpaid -= before.body.unsettled | after.body.unsettled
        return after.n_words <= before.body.n_distinct + n_added and not len(self._known(unpaid))
