"""What each tier of a mail model reads, and fitting it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.kinds.mail.features.token_sources import FORGEABLE, TokenSource
from stockade.kinds.mail.training.folds import FoldRows, MailFolds
from stockade.models.tokens import capped_solver as capped
from stockade.models.tokens.capped_scorer import CONTENT, CREDIT, FORM, PLAIN, SENDER_CREDIT, CappedScorer, Caps
from stockade.models.tokens.grouped_scorer import NO_CEILING, GroupedScorer
from stockade.models.tokens.grouped_solver import solve_view

Groups: TypeAlias = tuple[tuple[TokenSource, ...], ...]

CAPS = Caps(credit=1.5, sender_credit=0.7, form=1.0)
MAX_CREDIT = 0.02  # for a word, or any other token that padding can add
MAX_SENDER_CREDIT = 0.3  # for the sender's domain and habits
MAX_ROUTE_CREDIT = 1.0
LEAST_LOG_ODDS = 0.2  # for a token to be evidence
# A weight's prior spread is in proportion to its token's log odds, so rare but one-sided tokens count.
WORD_SPREAD = 0.05
OTHER_SPREAD = 0.15
ROUTE_SPREAD = 0.2
CREDIT_SPREAD = 1.0
FEW_MESSAGES = 2000  # with fewer the spreads widen, or the mail could not outweigh the prior
GUARD_PSEUDO_COUNT = 0.5
VIEW_PSEUDO_COUNT = 0.2
VIEW_FORM_CEILING = 0.5

_FORMATTING = (TokenSource.FORM, TokenSource.LAYOUT, TokenSource.FIELD)
_UNGUARDED = (
    TokenSource.PAIR,
    TokenSource.ECHO,
    TokenSource.ENCODING,
    TokenSource.FIELD,
    TokenSource.SIGN,
    TokenSource.OTHER,
)
_NEVER_CREDITED = (TokenSource.MARK, TokenSource.LAYOUT, TokenSource.ADDRESSING, TokenSource.URL)

# The groups of each view. The one that holds the layout has a ceiling.
_ROUTE = (TokenSource.ROUTE,)
_LINKS = (TokenSource.LINK, TokenSource.URL)
_MARKS = (TokenSource.MARK, TokenSource.ATTACHMENT)
_SENDER = (TokenSource.CLAIM, TokenSource.DOMAIN, TokenSource.ADDRESSING)
_PADDABLE = (TokenSource.NAME, TokenSource.MAILER, TokenSource.HEADER)
TEXT_GROUPS: Groups = (
    (TokenSource.WORD,),
    (TokenSource.SUBJECT,),
    (TokenSource.PAIR,),
    _LINKS,
    (*_MARKS, TokenSource.ECHO),
    (TokenSource.LAYOUT,),
)
ENVELOPE_GROUPS: Groups = (_ROUTE, _SENDER, _PADDABLE, _LINKS, _MARKS, _FORMATTING)
WHOLE_GROUPS: Groups = ((TokenSource.WORD,), (TokenSource.SUBJECT,), *ENVELOPE_GROUPS)


def _only(X: Matrix, wanted: Array) -> Matrix:
    """The cells of the wanted columns, in a matrix of the same shape."""
    kept = wanted[X.indices]
    counts = np.add.reduceat(kept, X.indptr[:-1], dtype=np.int32)  # no row is empty: each has its length
    return sparse.csr_array((X.data[kept], X.indices[kept], np.r_[0, counts].cumsum(dtype=np.int32)), X.shape)


@dataclass(frozen=True, eq=False)
class Guard:
    """Fits the capped tier, which reads every part of a message and carries the guarantee."""

    folds: MailFolds

    @cached_property
    def _X(self) -> Matrix:
        return _only(self.folds.X, ~self._among(*_UNGUARDED))

    def _among(self, *origins: TokenSource) -> Array:
        return np.isin(self.folds.origins, origins)

    def __call__(self, part: FoldRows) -> CappedScorer:
        folds = self.folds
        counts = part.counts.sum(axis=0)
        priors = self._priors(capped.log_odds_of(part.counts, part.totals, GUARD_PSEUDO_COUNT), counts)
        priors = priors._replace(spreads=priors.spreads * max(1, (FEW_MESSAGES / len(part.rows)) ** 0.5))
        weights, bias = capped.solve_capped(
            self._X, folds.lengths, folds.malicious, part.rows, counts, priors, CAPS, folds.seed
        )
        return CappedScorer(weights[:-1], priors.roles[:-1], bias, CAPS)

    def _priors(self, odds: Array, counts: Array) -> capped.Priors:
        among = self._among
        in_route = among(TokenSource.ROUTE)
        in_header = among(*FORGEABLE)
        suspicious = np.where(in_route, odds > 0, odds > LEAST_LOG_ODDS)
        roles = np.select(
            [in_route | among(TokenSource.SIGN), ~suspicious & in_header, ~suspicious, among(*_FORMATTING), in_header],
            [PLAIN, SENDER_CREDIT, CREDIT, FORM, PLAIN],
            CONTENT,
        )
        spreads = np.select(
            [in_route, ~suspicious, among(TokenSource.WORD)],
            [ROUTE_SPREAD * np.abs(odds) + 1e-3, CREDIT_SPREAD, WORD_SPREAD * odds],
            OTHER_SPREAD * odds,
        )
        most_credit = np.select(
            [suspicious | among(*_NEVER_CREDITED), in_route, among(TokenSource.DOMAIN, TokenSource.FORM)],
            [0, MAX_ROUTE_CREDIT, MAX_SENDER_CREDIT],
            MAX_CREDIT,
        )
        seen = (counts > 0) & ~among(*_UNGUARDED)
        return capped.Priors(
            roles=roles.astype(np.int8),
            places=np.select([in_route, in_header], [capped.ROUTE, capped.HEADER], capped.BODY),
            spreads=spreads,
            lowest=np.where(seen, -most_credit, 0),
            highest=np.where(seen & suspicious, np.inf, 0),
        )


@dataclass(frozen=True, eq=False)
class GroupedTier:
    """Fits a tier that reads only some groups of tokens, so that edits to the others cannot touch it."""

    folds: MailFolds
    groups: Groups
    needs_route: bool = False

    @cached_property
    def _group_of(self) -> Array:
        """For each column; -1 if it is not read."""
        by_origin = np.full(max(TokenSource) + 1, -1, np.int8)
        for group, origins in enumerate(self.groups):
            by_origin[list(origins)] = group
        return by_origin[self.folds.origins]

    @cached_property
    def _X(self) -> Matrix:
        return _only(self.folds.X, self._group_of >= 0)

    def __call__(self, part: FoldRows) -> GroupedScorer:
        odds = capped.log_odds_of(part.counts, part.totals, VIEW_PSEUDO_COUNT)
        values = np.sqrt(np.abs(odds)) * (self._group_of >= 0) * part.counts.any(axis=0)
        groups = np.maximum(self._group_of, 0)
        pulls, bias = solve_view(self._X, self.folds.malicious, part.rows, values, groups, self.folds.seed)
        ceilings = np.array([VIEW_FORM_CEILING if TokenSource.LAYOUT in group else NO_CEILING for group in self.groups])
        needed = self.groups.index(_ROUTE) if self.needs_route else None
        return GroupedScorer(pulls.astype(np.float32), (values**2).astype(np.float32), groups, ceilings, bias, needed)


def sign_scorer(n_columns: int, weights: Mapping[int, float], bias: float) -> CappedScorer:
    """The plain sum of the signs at these columns."""
    own = np.zeros(n_columns - 1, np.float32)
    own[list(weights)] = list(weights.values())
    return CappedScorer(own, np.full(len(own), PLAIN, np.int8), bias, Caps(0, 0, 0))
