"""The recipe of the tiered and the capped model: tokens, what the site makes of the envelope, and pairs of words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import NamedTuple, Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array
from stockade.core.sparse_rows import SparseRows
from stockade.kinds.mail.authentication import Network
from stockade.kinds.mail.recipe import Cells, MailRecipe
from stockade.kinds.mail.route import Relays
from stockade.kinds.mail.site import Site
from stockade.kinds.mail.tokens import Tokens
from stockade.scorers.capped import LONGEST
from stockade.scorers.sums import HIDDEN


class Batch(NamedTuple):
    """Messages whose tokens are already columns of the vocabulary."""

    shown: Cells
    hidden: Cells
    of_site: Cells
    opening: Cells  # the first words in order, with repeats
    n_shown_in_opening: Array  # the rest are hidden
    lengths: Array


def adjacent_pairs(opening: Cells, n_tokens: int) -> tuple[Array, Array]:
    """Where each pair of known words ends, and its key."""
    rows, columns = opening
    known = columns >= 0
    ends = np.flatnonzero(known[1:] & known[:-1] & (rows[1:] == rows[:-1])) + 1
    return ends, columns[ends - 1] * n_tokens + columns[ends]


@dataclass(frozen=True, eq=False)
class SiteRecipe(MailRecipe):
    """Rows as a `SumScorer` takes them: the tokens, then the pairs, then the number of distinct shown words."""

    pairs: Array  # sorted keys, as `adjacent_pairs` gives them
    site: Site
    gaps: tuple[str, ...] = ()  # as `caveats`

    @property
    def n_columns(self) -> int:
        return len(self.vocabulary) + len(self.pairs) + 1

    @property
    def has_length(self) -> bool:
        return True

    @property
    def length_counts_header(self) -> bool:
        return False

    @property
    def caveats(self) -> tuple[str, ...]:
        return self.gaps

    def for_site(self, relays: Sequence[Network] | None, authserv_id: str | None) -> Self:
        site = self.site
        if relays is not None:
            site = replace(site, relays=Relays(tuple(relays)))
        if authserv_id is not None:
            site = replace(site, authserv_id=authserv_id)
        return replace(self, site=site)

    def token_at(self, column: int) -> str:
        if column < len(self.vocabulary):
            return self.vocabulary[column]
        return "pair:" + " ".join(self.vocabulary[word] for word in self.words_in(np.array([column]))[0])

    def words_in(self, columns: Array) -> Array:
        words = super().words_in(columns)
        is_pair = columns >= len(self.vocabulary)
        keys = self.pairs[columns[is_pair] - len(self.vocabulary)]
        words[is_pair] = np.column_stack(np.divmod(keys, len(self.vocabulary)))
        return words

    def encode_samples(self, samples: Sequence[Tokens], notes: list[str] | None = None) -> SparseRows:
        if len(samples) == 1:
            return self._encode_one(samples[0])
        site = self.site
        envelopes = [tokens.envelope for tokens in samples]
        return self.encode_batch(
            Batch(
                self.cells([tokens.shown for tokens in samples]),
                self.cells([tokens.hidden for tokens in samples]),
                self.cells([site.route_tokens(envelope) + site.sign_tokens(envelope) for envelope in envelopes]),
                self.cells([tokens.opening if len(self.pairs) else () for tokens in samples]),
                np.array([tokens.n_shown_in_opening for tokens in samples]),
                np.array([tokens.n_words for tokens in samples]),
            )
        )

    def _encode_one(self, tokens: Tokens) -> SparseRows:
        """What a batch of one would give, in a third of the calls to NumPy, which is where a server's time goes."""
        latest, row = self._latest[0]
        if latest is tokens and row is not None:  # as when a server asks for the reasons behind a score
            return row
        envelope = tokens.envelope
        column_of = self.position.get
        shown = set(
            map(column_of, chain(tokens.shown, self.site.route_tokens(envelope), self.site.sign_tokens(envelope)))
        )
        hidden = set(map(column_of, tokens.hidden))
        if len(self.pairs):
            n_tokens = len(self.vocabulary)
            words = np.fromiter(map(column_of, tokens.opening, repeat(-(n_tokens**2))), np.int64, len(tokens.opening))
            keys = words[:-1] * n_tokens + words[1:]  # negative if either word is unknown
            found = self.pairs.searchsorted(keys)
            columns = np.where(self._pairs_and_end[found] == keys, found + n_tokens, -1).tolist()
            n_shown = max(tokens.n_shown_in_opening - 1, 0)
            shown.update(columns[:n_shown])
            hidden.update(columns[n_shown:])
        shown -= {None, -1}
        hidden = hidden.difference(shown, (None, -1))
        indices = np.array([*shown, *hidden, self.n_columns - 1])
        data = np.array([1] * len(shown) + [HIDDEN] * len(hidden) + [min(tokens.n_words, LONGEST)], np.int16)
        order = indices.argsort()
        row = SparseRows(data[order], indices[order], np.array([0, len(order)]), (1, self.n_columns))
        self._latest[0] = (tokens, row)
        return row

    @cached_property
    def _latest(self) -> list[tuple[Tokens | None, SparseRows | None]]:
        return [(None, None)]

    def encode_batch(self, batch: Batch) -> SparseRows:
        """Each cell becomes one number, so that one sort orders the cells and brings repeats together, shown first."""
        n_rows = len(batch.lengths)
        width = self.n_columns
        rows = np.concatenate([batch.shown.rows, batch.of_site.rows, batch.hidden.rows])
        columns = np.concatenate([batch.shown.columns, batch.of_site.columns, batch.hidden.columns])
        codes = 2 * (rows * width + columns)
        codes[len(codes) - len(batch.hidden.rows) :] += 1
        row_starts = np.arange(n_rows + 1) * width
        codes = np.concatenate([codes[columns >= 0], self._pair_codes(batch), 2 * row_starts[1:] - 2])
        codes.sort()
        places = codes >> 1
        first = np.ones(len(codes), bool)
        np.not_equal(places[1:], places[:-1], out=first[1:])
        places = places[first]
        data = (1 - 2 * (codes[first] & 1)).astype(np.int16)
        starts = places.searchsorted(row_starts)
        data[starts[1:] - 1] = np.minimum(batch.lengths, LONGEST)
        return SparseRows(data, places % width, starts, (n_rows, width))

    def _pair_codes(self, batch: Batch) -> Array:
        ends, keys = adjacent_pairs(batch.opening, len(self.vocabulary))
        found = self.pairs.searchsorted(keys)
        known = self._pairs_and_end[found] == keys
        ends = ends[known]
        rows = batch.opening.rows[ends]
        is_hidden = ends - batch.opening.rows.searchsorted(rows) >= batch.n_shown_in_opening[rows]
        return 2 * (rows * self.n_columns + len(self.vocabulary) + found[known]) + is_hidden

    @cached_property
    def _pairs_and_end(self) -> Array:
        return np.append(self.pairs, len(self.vocabulary) ** 2)

    def store(self, archive: Archive) -> None:
        archive.put_lines("vocabulary", self.vocabulary)
        archive.put(pairs=self.pairs)
        archive.put_lines("gaps", self.gaps)
        self.site.store(archive.section("site"))

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        vocabulary = archive.lines("vocabulary")
        pairs = archive.array("pairs", "i", None)
        require(vocabulary, "vocabulary")
        require((np.diff(pairs, prepend=-1, append=len(vocabulary) ** 2) > 0).all(), "list of pairs")
        return cls(vocabulary, pairs, Site.restore(archive.section("site")), archive.lines("gaps"))
