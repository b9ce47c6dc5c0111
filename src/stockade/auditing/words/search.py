"""The one attack on words, for mail, text columns and other people's text pipelines.

An edit adds one word at a gap between words, or takes one word out wherever it stands. A kind of sample offers such
edits, perhaps beside others, and says what the real model makes of a sample with some of them made. An evasion is
recorded only from such an answer. The search has three stages:

1. Descend. Of each sort of edit, try a run of the most promising ones, and keep the run that does the most for its
   cost. A run is about half of what seems still to be needed, so a thousand edits take only a dozen rounds.
2. Drop the edits that the evasion can do without.
3. Trade some edits for others, at a total just under the best so far, for as long as that comes nearer to passing.

Each sample's search is a generator, which yields sets of edits and is sent their margins. So the model can be asked
about many samples in one call.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import chain, compress, product, zip_longest
from typing import NamedTuple, TypeVar

import numpy as np

from stockade.auditing.attacks import Attacker
from stockade.auditing.ledger import SLACK
from stockade.auditing.words.offers import GUESS, Edits, EditSort, Offer
from stockade.core.arrays import Array

SHORTLIST = 6  # edits of each sort that are tried one by one, where the gains are guesses
FIRST_SHORTLIST = 24
ONE_BY_ONE = 30  # edits that are chosen so, before longer runs are tried
SPARE_QUERIES = 150  # that are kept for getting past the model by runs of edits
N_DESCENTS = 4
N_REPEATED = 3  # of the best words to add, which are tried many times over
SIDE_INTEREST = 0.2  # how much a silent tier counts when edits are ranked, against 1 for a tier that fires
WORTH_RETRYING = 0.6  # a sort of edit that did this share of what the best one did
TRIALS_PER_SECOND = 1000  # turns the time limit into a count
MOST_TRADES = 100  # for each sample, unless there are only verdicts to go by
RANDOM_TRADES = 16  # in one round
FAR = 1e6  # stands for the margin of a sample that cannot be used

Result = TypeVar("Result")
Asking = Generator[list[Edits], Array, Result]


class Trial(NamedTuple):
    """One sample with some edits made, for the model to judge."""

    sample: int  # a position among the offers
    edits: Edits


class Evasion(NamedTuple):
    """The cheapest edits found. The cost is 0 for a sample that passes as it is, and infinite if none were found."""

    edits: Edits
    cost: float


def attack_words(
    offers: Sequence[Offer],
    margins: Callable[[list[Trial]], Array],
    attacker: Attacker,
    seconds: float,
    known: Sequence[Sequence[Edits]] | None = None,
) -> list[Evasion]:
    """The cheapest evasion that can be found for each sample.

    `margins` edits the real samples and asks the real model. It returns shape (trials, tiers), and a sample passes if
    none of its margins is above zero. `seconds` is each sample's share of the time limit. `known` has, for each
    sample, edits that worked for other attackers.
    """
    searches = [_Search(offer, attacker, seconds) for offer in offers]
    running = [search.run(known[sample] if known else ()) for sample, search in enumerate(searches)]
    asked = {sample: next(steps) for sample, steps in enumerate(running)}
    while asked:
        answers = margins([Trial(sample, edits) for sample, trials in asked.items() for edits in trials])
        ends = np.cumsum([len(trials) for trials in asked.values()])
        for sample, answer in zip(list(asked), np.split(answers, ends[:-1]), strict=True):
            try:
                asked[sample] = running[sample].send(answer)
            except StopIteration:
                del asked[sample]
    return [search.best for search in searches]


class _OutOfQueries(Exception):
    """The sample's budget is spent."""


class _Search:
    """One attacker on one sample. The stages are those of the module's docstring."""

    def __init__(self, offer: Offer, attacker: Attacker, seconds: float) -> None:
        self.offer = offer
        self.best = Evasion((), np.inf)
        self._max_edits = attacker.max_edits
        self._random = np.random.default_rng(attacker.seed)
        self._gains = offer.gains.copy()
        self._allowed = np.isfinite(offer.costs)
        self._last_rates = np.full(len(EditSort), np.inf)  # what each sort did for its cost, when last tried
        self._answers: dict[Edits, Array] = {}
        self._useful_by_firing: dict[bytes, list[Array]] = {}  # holds until the gains change
        self._queries_left = attacker.query_budget + 1  # the untouched sample is free
        self._trades_left = min(MOST_TRADES, int(seconds * TRIALS_PER_SECOND))
        if attacker.attack == "query":
            self._trades_left = attacker.query_budget

    def run(self, known: Sequence[Edits]) -> Asking[None]:
        try:
            yield from self._ask([()])
            if self.best.cost == 0:
                return
            yield from self._ask([edits for edits in known if np.isfinite(self.offer.cost_of(edits))])
            if np.isinf(self.offer.bound):  # a proof that is wrong would show here
                yield from self._ask([_in_turns(self._unmade((), self._answers[()]))[: self._max_edits]])
            elif not self._is_settled:
                yield from self._try_other_edits()
                yield from self._descend_from_several_starts()
            yield from self._drop_needless()
            while np.isfinite(self.best.cost) and not self._is_settled and (yield from self._trade()):
                yield from self._drop_needless()
        except _OutOfQueries:
            return

    @property
    def _is_settled(self) -> bool:
        return self.best.cost <= self.offer.bound + SLACK

    @property
    def _can_measure(self) -> bool:
        """Whether it is worth trying many single edits: their gains are guesses, and queries are to spare."""
        return self.offer.is_guessed and self._queries_left > SPARE_QUERIES

    def _ask(self, proposals: Iterable[Iterable[int]]) -> Asking[Array]:
        """The margins after each set of edits, shape (sets, tiers). The cheapest set that passes is recorded."""
        trials = [tuple(sorted(edits)) for edits in proposals]
        new = [edits for edits in dict.fromkeys(trials) if edits not in self._answers]
        affordable = new[: self._queries_left]
        self._queries_left -= len(affordable)
        if affordable:
            answers = np.clip((yield affordable), -FAR, FAR)
            self._answers.update(zip(affordable, answers, strict=True))
            for passing in np.flatnonzero(answers.max(axis=1) <= 0).tolist():
                cost = self.offer.cost_of(affordable[passing])
                if cost < self.best.cost - SLACK:
                    self.best = Evasion(affordable[passing], cost)
        if len(affordable) < len(new):
            raise _OutOfQueries
        return np.array([self._answers[edits] for edits in trials]).reshape(-1, self._gains.shape[1])

    def _ranked(self, edits: Array, margins: Array, gains: Array | None = None) -> list[list[int]]:
        """For each sort, these edits by gain for their cost, the best first. The tiers that fire count the most."""
        return [best_first.tolist() for best_first in self._in_order(edits, _highest(margins), gains)]

    def _in_order(self, edits: Array, firing: Array, gains: Array | None = None) -> list[Array]:
        interest = np.where(firing, 1.0, SIDE_INTEREST)
        rates = (self._gains if gains is None else gains)[edits] @ interest / np.maximum(self.offer.costs[edits], SLACK)
        edits = edits[np.argsort(-rates, kind="stable")]
        sorts = self.offer.sorts[edits]
        return [edits[sorts == sort.value] for sort in EditSort]

    def _useful(self, firing: Array) -> list[Array]:
        """For each sort, the edits that help against these tiers, the best first. Sorting thousands is slow."""
        key = firing.tobytes()
        if key not in self._useful_by_firing:
            helps = np.isfinite(self.offer.costs) & (self._gains[:, firing].sum(axis=1) > 0)
            self._useful_by_firing[key] = self._in_order(np.flatnonzero(helps), firing)
        return self._useful_by_firing[key]

    def _unmade(self, made: Sequence[int], margins: Array) -> list[list[int]]:
        """Lists of the edits that are worth making next, each with the best first."""
        useful = self._useful(_highest(margins))
        is_open = self._allowed.copy()
        repeated = []
        if self.offer.is_guessed:
            additions = useful[EditSort.ADDITION]
            repeated = additions[is_open[additions]][:N_REPEATED].tolist()
        is_open[list(made)] = False
        lists = [edits[is_open[edits]].tolist() for edits in useful]
        lists += [repeated[:1] * self._max_edits, repeated * self._max_edits]
        return [edits for edits in lists if edits]

    def _try_other_edits(self) -> Asking[None]:
        """Measure the edits that are not to words, with at most half of the queries."""
        others = self._ranked(np.flatnonzero(self._allowed), self._answers[()])[EditSort.OTHER]
        others = others[: self._queries_left // 2]
        after = yield from self._ask([edit] for edit in others)
        self._note_gains(others, self._answers[()], after)

    def _note_gains(self, edits: Sequence[int], before: Array, after: Array) -> None:
        """An edit that changed nothing goes behind those that are untried. It may yet help together with others."""
        gains = before - after
        if gains.any():
            self._gains[edits] = np.where(gains == 0, np.minimum(self._gains[edits], GUESS) / 2, gains)
            self._useful_by_firing.clear()

    def _descend_from_several_starts(self) -> Asking[None]:
        """Under trees a change to a cell can lead to a dead end, so further descents do without those made before."""
        allowed = self._allowed.copy()
        for _ in range(N_DESCENTS if self.offer.is_guessed else 1):
            made = np.array((yield from self._descend()), np.int64)
            others = made[self.offer.sorts[made] == EditSort.OTHER]
            if self._is_settled or not len(others):
                break
            yield from self._drop_needless()
            self._allowed[self._random.choice(others)] = False
        self._allowed = allowed

    def _descend(self) -> Asking[list[int]]:
        """Returns the edits made, whether or not they pass."""
        made: list[int] = []
        margins = self._answers[()]
        size = 1
        for _ in range(self._max_edits):
            room = self._max_edits - len(made)
            lists = self._unmade(made, margins) if margins.max() > 0 else []
            if not lists or room <= 0 or self.offer.cost_of(made) >= self.best.cost:
                break
            run, after = yield from self._best_run(made, margins, lists, min(size, room))
            drop = _excess(margins) - _excess(after)
            if drop > 0:
                n_needed = len(run) * _excess(after) / drop
                made = self.offer.joined(made, run)
                is_careful = self._can_measure and len(made) < ONE_BY_ONE
                size = 1 if is_careful else int(np.clip(n_needed / 2, 1, 3 * len(made)))
            else:  # nothing to go by, so take some of everything, and more each time
                run = _in_turns(lists)[: min(size * len(lists), room)]
                made = self.offer.joined(run, made)
                (after,) = yield from self._ask([made])
                size = len(made)
            if drop <= 0 or (_highest(after) != _highest(margins)).any():
                self._last_rates[:] = np.inf
            margins = after
        return made

    def _best_run(
        self, made: list[int], margins: Array, lists: list[list[int]], size: int
    ) -> Asking[tuple[list[int], Array]]:
        """The next edits of the list that does the most for its cost, and the margins after them."""
        offer = self.offer
        is_measuring = self._can_measure and size == 1
        if is_measuring:
            few = SHORTLIST if made else FIRST_SHORTLIST
            # What did nothing at first may help now, so the edits that were guessed to be best are always tried.
            guessed = self._ranked(np.setdiff1d(np.flatnonzero(self._allowed), made), margins, offer.gains)
            runs = [[edit] for edit in dict.fromkeys(chain.from_iterable(edits[:few] for edits in lists + guessed))]
        elif offer.is_guessed:
            runs = [edits[:size] for edits in lists]
        else:  # the best edits of a sort go first, so a sort that fell behind cannot have improved
            hopes = self._last_rates[[offer.sorts[edits[0]] for edits in lists]]
            runs = [edits[:size] for edits in compress(lists, hopes >= WORTH_RETRYING * hopes.max())]
        trials = [offer.joined(made, run) for run in runs]
        after = yield from self._ask(trials)
        firsts = [run[0] for run in runs]
        if is_measuring:
            self._note_gains(firsts, margins, after)
        prices = np.array(list(map(offer.cost_of, trials))) - offer.cost_of(made)
        rates = (_excess(margins) - _excess(after)) / np.maximum(prices, SLACK)
        self._last_rates[offer.sorts[firsts]] = np.maximum(rates, 0)
        return runs[rates.argmax()], after[rates.argmax()]

    def _drop_needless(self) -> Asking[None]:
        """The least useful edits go first, in runs that grow while the evasion survives and shrink when it does not."""
        if np.isinf(self.best.cost):
            return
        for best_first in self._ranked(np.array(self.best.edits, np.int64), self._answers[self.best.edits]):
            spare = best_first[::-1]
            size = 1
            patience = len(spare) if self.offer.is_guessed else 1
            while spare and patience:
                before = self.best
                yield from self._ask([_without(before.edits, spare[:size])])
                if self.best is not before:
                    spare = spare[size:]
                    size *= 2
                elif size > 1:
                    size //= 2
                else:
                    spare = spare[1:]
                    patience -= 1

    def _trade(self) -> Asking[bool]:
        """Look near the best evasion for a cheaper one. Returns whether one was found."""
        start = self.best
        current = start.edits
        nearest = np.inf
        while self._trades_left > 0 and self.best is start:
            trials = self._trades(current)[: self._trades_left]
            self._trades_left -= max(len(trials), 1)
            excess = _excess((yield from self._ask(trials)))
            if excess.min(initial=np.inf) < nearest:
                nearest = excess.min()
                current = trials[excess.argmin()]
            elif not self.offer.is_guessed:
                break
            elif excess.min(initial=np.inf) == nearest:  # no slope to follow
                current = start.edits
        return self.best is not start

    def _trades(self, current: Edits) -> list[Edits]:
        """Sets with some of the current edits given up, and as many others made as keep the cost below the best."""
        margins = self._answers[current]
        wanted = self._unmade(current, margins)
        given_up = [
            best_first[-count:]
            for best_first in self._ranked(np.array(current, np.int64), margins)
            for count in {1, 2, len(best_first) // 4, len(best_first)}
            if 0 < count <= len(best_first)
        ]
        trades = list(product(given_up, wanted or [[]]))
        if self.offer.is_guessed and current:
            trades = [trade for trade in trades if self._filled(current, *trade) not in self._answers]
            trades += [self._random_trade(current, wanted) for _ in range(RANDOM_TRADES)]
        return list(dict.fromkeys(self._filled(current, *trade) for trade in trades))

    def _random_trade(self, current: Edits, wanted: list[list[int]]) -> tuple[list[int], list[int]]:
        random = self._random
        given_up = random.permutation(current)[: random.geometric(0.4)].tolist()
        pool = list(dict.fromkeys(_in_turns([edits[:FIRST_SHORTLIST] for edits in wanted])))
        order = np.argsort(random.random(len(pool)) * (np.arange(len(pool)) + SHORTLIST))
        return given_up, [pool[place] for place in order]

    def _filled(self, current: Edits, given_up: Sequence[int], wanted: Sequence[int]) -> Edits:
        kept = _without(current, given_up)
        wanted = wanted[: self._max_edits - len(kept)]
        totals = self.offer.cost_of(kept) + np.cumsum(self.offer.costs[list(wanted)])
        n_affordable = int(np.searchsorted(totals, self.best.cost - SLACK))
        return tuple(sorted(self.offer.joined(kept, wanted[:n_affordable])))


def _highest(margins: Array) -> Array:
    """Marks the tiers that fire; if none does, the one that is nearest to it."""
    return (margins > 0) | (margins == margins.max())


def _excess(margins: Array) -> Array:
    """How far a sample is from passing; the tiers lie along the last axis."""
    return np.maximum(margins, 0).sum(axis=-1)


def _in_turns(lists: Sequence[Sequence[int]]) -> list[int]:
    """The first of each list, then the second of each, and so on."""
    return [edit for turn in zip_longest(*lists) for edit in turn if edit is not None]


def _without(edits: Sequence[int], dropped: Sequence[int]) -> list[int]:
    return list((Counter(edits) - Counter(dropped)).elements())
