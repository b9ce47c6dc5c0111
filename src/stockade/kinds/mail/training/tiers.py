"""What each tier of a mail model reads, and fitting it. A fit is called with the number of the fold to hold out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.kinds.mail.features.token_sources import FORGEABLE, TokenSource
from stockade.kinds.mail.training.automatic_mail import ELSEWHERE
from stockade.kinds.mail.training.corpus import Corpus, Counts
from stockade.models.tokens.balance_scorer import BalanceScorer
from stockade.models.tokens.capped_scorer import CONTENT, CREDIT, FORM, PLAIN, SENDER_CREDIT, Caps
from stockade.models.tokens.grouped_scorer import NO_CEILING, GroupedScorer
from stockade.models.tokens.grouped_solver import solve_grouped
from stockade.models.tokens.heaviest_scorer import UNDILUTED, HeaviestScorer
from stockade.models.tokens.heaviest_solver import BODY, HEADER, ROUTE, Priors, TokenRoles, solve_heaviest
from stockade.models.tokens.parts import log_odds, parts_of

Groups: TypeAlias = Mapping[tuple[TokenSource, ...], float]  # the sources in each, and its size

CAPS = Caps(credit=2.0, sender_credit=0.7, form=0.5)
MAX_EVIDENCE = 0.5  # for one token of the text, without its 4-grams, so that no everyday word decides
MAX_HEADER_EVIDENCE = 1.0  # for one token of the header or the route, and down to half of it with few senders
MAX_CREDIT = 0.025  # for a word, or any other token that padding can add
MAX_SENDER_CREDIT = 0.3  # for the sender's domain and habits
MAX_ROUTE_CREDIT = 1.0
LEAST_LOG_ODDS = 0.5  # for a token to be evidence
# A weight's prior spread is in proportion to its log odds, so rare but one-sided tokens count.
WORD_SPREAD = 0.07
GRAM_SPREAD = 0.035
UNDILUTED_SPREAD = 0.07
HEADER_SPREAD = 0.2
ROUTE_SPREAD = 0.3
CREDIT_SPREAD = 1.0
PRIOR_MEAN = 0.25  # of the spread, for evidence in the text
FEW_MESSAGES = 2000  # with fewer the spreads widen, or the mail could not outweigh the prior
GUARD_PSEUDO_COUNT = 0.5

SVM_PSEUDO_COUNT = 0.2
TEXT_POWER = 0.75
GRAM_VALUE = 0.5  # beside a word's own
LAYOUT_CEILING = 0.25
LINKS_CEILING = 0.5  # in the envelope, which reads no word that could speak for an ordinary link
DAEMON_PULL = -4.0  # about -0.45 of the envelope's score
BALANCE_PSEUDO_COUNT = 0.05
LEAST_BALANCED_ODDS = 1.1  # three to one
BALANCE_POWER = 1.5
BENIGN_FACTOR = 2.0  # on a benign token's odds, since rare benign tokens are not kept and rare malicious ones are
FOREIGN_CREDIT = 100.0  # for a language that the benign mail lacks: as much as three of the best benign words

FORMATTING = (TokenSource.FORM, TokenSource.LAYOUT, TokenSource.FIELD)
_UNGUARDED = (
    TokenSource.ECHO,
    TokenSource.ENCODING,
    TokenSource.FIELD,
    TokenSource.LANGUAGE,
    TokenSource.SIGN,
    TokenSource.OTHER,
)
_NEVER_CREDITED = (TokenSource.MARK, TokenSource.LAYOUT, TokenSource.ADDRESSING, TokenSource.URL)

# The groups of each SVM. The one that holds the layout has a ceiling.
_ROUTE = (TokenSource.ROUTE,)
_LINKS = (TokenSource.LINK, TokenSource.URL)
_MARKS = (TokenSource.MARK, TokenSource.ATTACHMENT)
_SENDER = (TokenSource.CLAIM, TokenSource.DOMAIN, TokenSource.ADDRESSING)
_PADDABLE = (TokenSource.NAME, TokenSource.MAILER, TokenSource.HEADER)
TEXT_GROUPS: Groups = {
    (TokenSource.WORD,): 1.4,
    (TokenSource.SUBJECT,): 0.8,
    (*_LINKS, *_MARKS, TokenSource.ECHO): 0.7,
    (TokenSource.LAYOUT,): 0.3,
}
ENVELOPE_GROUPS: Groups = dict.fromkeys([_ROUTE, _SENDER, _PADDABLE, _LINKS, _MARKS, FORMATTING], 1.0)
WHOLE_GROUPS: Groups = {(TokenSource.WORD,): 1.0, (TokenSource.SUBJECT,): 1.0, **ENVELOPE_GROUPS}
_BALANCED = (TokenSource.WORD, TokenSource.SUBJECT, TokenSource.ECHO, *_LINKS, *_MARKS)


@dataclass(frozen=True, eq=False)
class GuardFit:
    """Fits the tier that reads every part of a message and carries the guarantee."""

    corpus: Corpus
    caution: float = 0.0  # as `caution_for` gives it

    @cached_property
    def _X(self) -> Matrix:
        return self.corpus.only(~self.corpus.among(*_UNGUARDED))

    def __call__(self, fold: int) -> HeaviestScorer:
        corpus = self.corpus
        counts = corpus.counts(fold)
        seen = counts.by_class.sum(axis=0) * ~corpus.among(*_UNGUARDED)
        odds = log_odds(counts.by_class, counts.totals, GUARD_PSEUDO_COUNT)
        in_route = corpus.among(TokenSource.ROUTE)
        is_evidence = np.where(in_route, odds > 0, odds > LEAST_LOG_ODDS) & (seen > 0)
        roles = self._roles(is_evidence)
        places = np.select([in_route, corpus.among(*FORGEABLE)], [ROUTE, HEADER], BODY).astype(np.int8)
        of_tokens = self._token_priors(odds, seen, is_evidence, roles)
        priors = Priors(*map(np.concatenate, zip(of_tokens, self._gram_priors(counts, roles == CONTENT), strict=True)))
        widening = max(1, (FEW_MESSAGES / len(counts.rows)) ** 0.5)
        priors = priors._replace(means=priors.means * widening, spreads=priors.spreads * widening)
        tokens = TokenRoles(roles, places, parts_of(corpus.grams, roles == CONTENT, priors.highest > priors.lowest))
        weights, bias = solve_heaviest(self._X, corpus.malicious, counts.rows, tokens, priors, CAPS, corpus.seed)
        return HeaviestScorer(weights[:-1].astype(np.float32), roles[:-1], bias, CAPS)

    def _roles(self, is_evidence: Array) -> Array:
        among = self.corpus.among
        in_header = among(*FORGEABLE)
        at_face_value = among(TokenSource.ROUTE, *_UNGUARDED)
        roles = np.select(
            [at_face_value, ~is_evidence, among(*FORMATTING), in_header, among(TokenSource.WORD)],
            [PLAIN, np.where(in_header, SENDER_CREDIT, CREDIT), FORM, PLAIN, CONTENT],
            UNDILUTED,
        )
        return roles.astype(np.int8)

    def _token_priors(self, odds: Array, seen: Array, is_evidence: Array, roles: Array) -> Priors:
        among = self.corpus.among
        in_route = among(TokenSource.ROUTE)
        spreads = np.select(
            [in_route, ~is_evidence, roles == CONTENT, roles == UNDILUTED],
            [ROUTE_SPREAD * np.abs(odds) + 1e-3, CREDIT_SPREAD, WORD_SPREAD * odds, UNDILUTED_SPREAD * odds],
            HEADER_SPREAD * odds,
        )
        earns_nothing = is_evidence | (seen == 0) | among(*_NEVER_CREDITED)
        most_credit = np.select(
            [earns_nothing, in_route, among(TokenSource.DOMAIN, TokenSource.FORM)],
            [0, MAX_ROUTE_CREDIT, MAX_SENDER_CREDIT],
            MAX_CREDIT,
        )
        in_text = np.isin(roles, (CONTENT, UNDILUTED))
        in_header = MAX_HEADER_EVIDENCE * max(0.5, 1 - self.caution)
        most_evidence = np.select([in_text, is_evidence], [MAX_EVIDENCE, in_header], 0)
        return Priors(seen, PRIOR_MEAN * spreads * in_text, spreads, -most_credit, most_evidence)

    def _gram_priors(self, counts: Counts, is_content: Array) -> Priors:
        """A 4-gram is only ever evidence, and only in a word that is evidence itself."""
        grams = self.corpus.grams
        odds = log_odds(counts.by_class @ grams, counts.totals, GUARD_PSEUDO_COUNT)
        seen = (counts.by_class.sum(axis=0) * is_content) @ grams
        is_evidence = (odds > LEAST_LOG_ODDS) & (seen > 0)
        spreads = GRAM_SPREAD * np.maximum(odds, LEAST_LOG_ODDS)
        means = PRIOR_MEAN * spreads * is_evidence
        return Priors(seen, means, spreads, np.zeros(len(seen)), np.where(is_evidence, np.inf, 0))


@dataclass(frozen=True, eq=False)
class GroupedFit:
    """Fits an SVM that reads only some groups of tokens, so that edits to the others cannot touch it."""

    corpus: Corpus
    groups: Groups
    power: float = 0.5  # of a token's log odds, for its value
    with_grams: bool = False

    @cached_property
    def _group_of(self) -> Array:
        """For each column; -1 if it is not read."""
        by_source = np.full(max(TokenSource) + 1, -1, np.int8)
        for group, sources in enumerate(self.groups):
            by_source[list(sources)] = group
        return by_source[self.corpus.sources]

    @cached_property
    def _X(self) -> Matrix:
        return self.corpus.only(self._group_of >= 0)

    def __call__(self, fold: int) -> GroupedScorer:
        return self.fitted(self.corpus.counts(fold))

    def fitted(self, counts: Counts) -> GroupedScorer:
        corpus = self.corpus
        by_token = counts.by_class * (self._group_of >= 0)
        by_part = np.hstack([by_token, by_token @ corpus.grams])
        values = np.abs(log_odds(by_part, counts.totals, SVM_PSEUDO_COUNT)) ** self.power
        values[by_token.shape[1] :] *= GRAM_VALUE
        # A part that only one message has would let the fit learn that message by heart.
        parts = parts_of(corpus.grams, (by_token.sum(axis=0) > 0) & self.with_grams, by_part.sum(axis=0) > 1)
        groups = np.maximum(self._group_of, 0)
        sizes = np.array(list(self.groups.values()))
        pulls, masses, bias = solve_grouped(
            self._X, corpus.malicious, counts.rows, parts, values, groups, sizes, corpus.seed
        )
        ceilings = np.array([LAYOUT_CEILING if TokenSource.LAYOUT in group else NO_CEILING for group in self.groups])
        return GroupedScorer(pulls.astype(np.float32), masses.astype(np.float32), groups, ceilings, bias)


@dataclass(frozen=True, eq=False)
class EnvelopeFit:
    """Fits the tier that reads no words. It abstains on a message without a route."""

    corpus: Corpus
    daemon: int  # the column that marks a mail server's own message

    @cached_property
    def _svm(self) -> GroupedFit:
        return GroupedFit(self.corpus, ENVELOPE_GROUPS)

    def __call__(self, fold: int) -> GroupedScorer:
        """A bounce has a stranger's route and odd habits, so it gets credit, unless much spam poses as one."""
        counts = self.corpus.counts(fold)
        svm = self._svm.fitted(counts)
        if counts.by_class[0, self.daemon] < ELSEWHERE * counts.totals[0]:
            svm.pulls[self.daemon] = min(svm.pulls[self.daemon], DAEMON_PULL)
        groups = list(ENVELOPE_GROUPS)
        svm.ceilings[groups.index(_LINKS)] = LINKS_CEILING
        return replace(svm, needed=groups.index(_ROUTE))


@dataclass(frozen=True, eq=False)
class TextFit:
    """Fits the tier that reads what a message says, and nothing about who sent it."""

    corpus: Corpus
    familiar: Corpus  # without the spam in languages that the benign mail lacks, whose every word would count
    unfamiliar: Array  # the columns of those languages

    @cached_property
    def _svm(self) -> GroupedFit:
        return GroupedFit(self.corpus, TEXT_GROUPS, TEXT_POWER, with_grams=True)

    def __call__(self, fold: int) -> BalanceScorer:
        counts = self.corpus.counts(fold)
        by_class = self.familiar.counts(fold).by_class
        odds = log_odds(by_class, counts.totals, BALANCE_PSEUDO_COUNT)
        odds *= (np.abs(odds) >= LEAST_BALANCED_ODDS) & self.corpus.among(*_BALANCED) & by_class.any(axis=0)
        odds = np.where(odds < 0, -BENIGN_FACTOR, 1) * np.abs(odds) ** BALANCE_POWER
        odds[self.unfamiliar] = -FOREIGN_CREDIT
        svm = self._svm.fitted(counts)
        # Any spammer can attach a file, or call the text one, so a type of attachment earns nothing.
        is_attachment = self.corpus.among(TokenSource.ATTACHMENT)
        for weights in (svm.pulls, odds):
            weights[is_attachment & (weights < 0)] = 0
        return BalanceScorer(svm, odds.astype(np.float32))
