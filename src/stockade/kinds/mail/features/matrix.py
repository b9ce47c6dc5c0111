"""Many messages' tokens as sparse matrices, and choosing a vocabulary from them."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.core.bulk import MESSAGES
from stockade.core.ranking import information_gain
from stockade.formats.mail.content import Content
from stockade.formats.mail.phrases import phrases_of
from stockade.formats.text.lexicon import Lexicon, as_lines, numbered, strings_in
from stockade.kinds.mail.features.tokens import SITE_PREFIXES, sender_fields, tokens_of
from stockade.kinds.mail.fingerprints import date_of, fingerprint_of, identity_of
from stockade.kinds.mail.trust.envelope import Envelope

MAX_VOCABULARY = 100_000
NUMBERED_TOGETHER = 2000  # messages
SHORTEST = 2
LONGEST = 24
LONGEST_LABEL = 80

_NOT_WORDS = ("link:", "from:", "has:", "form:", "header:", "attachment:")


class Digest(NamedTuple):
    """One message, with its tokens as lines so that they pass cheaply between processes."""

    lines: bytes  # its distinct tokens, the shown ones first
    n_shown: int  # of those
    opening: Array  # its first words, as places among the lines
    sizes: tuple[int, int, int]  # as the fields of `Sizes`
    fingerprint: int
    identity: int
    date: float
    envelope: Envelope
    header: bytes  # the fields that its sender wrote
    phrases: Array


def digest(content: Content) -> Digest:
    tokens = tokens_of(content)
    body = tokens.body
    other_lines, n_others = as_lines(dict.fromkeys(tokens.others))
    return Digest(
        lines=other_lines + body.lines,
        n_shown=n_others + body.n_visible,
        opening=tokens.opening + n_others,
        sizes=(tokens.length, tokens.n_words, body.n_shown),
        fingerprint=fingerprint_of(content),
        identity=identity_of(content),
        date=date_of(content),
        envelope=tokens.envelope.compact(),
        header=sender_fields(content.mail.fields),
        phrases=phrases_of(body),
    )


class Sizes(NamedTuple):
    """The messages' lengths, as in `Tokens`. Each array has shape (messages,)."""

    length: Array
    n_words: Array
    n_shown: Array  # words of the shown text, with repeats


class _GrowingRows:
    """Rows of column numbers, in arrays that take four bytes for each."""

    def __init__(self) -> None:
        self.columns = array("i")
        self.ends = array("i", [0])

    def add(self, columns: Array) -> None:
        self.columns.frombytes(columns.tobytes())
        self.ends.append(len(self.columns))

    def matrix(self, moved: Array, width: int) -> Matrix:
        parts = (np.ones(len(self.columns), np.int8), moved[np.asarray(self.columns)], np.asarray(self.ends))
        return sparse.csr_array(parts, shape=(len(self.ends) - 1, width))


@dataclass(frozen=True, eq=False)
class TokenMatrix:
    """Presence of each token, with one row for each message."""

    lines: bytes  # the token of each column
    shown: Matrix
    hidden: Matrix
    opening: Matrix  # its cells are in reading order and repeat, so it is only ever cut into rows
    sizes: Sizes
    fingerprints: Array

    @classmethod
    def of(cls, digests: Iterable[Digest]) -> Self:
        """Tokens are numbered within each block of messages, and then the blocks' numbers are brought together."""
        shown = _GrowingRows()
        hidden = _GrowingRows()
        opening = _GrowingRows()
        sizes = []
        fingerprints = []
        lines_of_blocks = [b""]
        n_numbered = 0
        stream = iter(digests)
        while block := list(islice(stream, NUMBERED_TOGETHER)):
            MESSAGES.add(len(block))  # other processes may have read them
            numbering = numbered([message.lines for message in block])
            numbers = numbering.numbers + n_numbered
            start = 0
            for message, end in zip(block, numbering.n_lines, strict=True):
                columns = numbers[start:end]
                shown.add(columns[: message.n_shown])
                hidden.add(columns[message.n_shown :])
                opening.add(columns[message.opening])
                sizes.append(message.sizes)
                fingerprints.append(message.fingerprint)
                start = end
            lines_of_blocks.append(numbering.distinct)
            n_numbered += numbering.n_distinct[-1]
        merged = numbered(lines_of_blocks)
        matrices = [rows.matrix(merged.numbers, merged.n_distinct[-1]) for rows in (shown, hidden, opening)]
        by_size = Sizes(*np.array(sizes, np.int64).reshape(-1, 3).T)
        return cls(merged.distinct, matrices[0], matrices[1], matrices[2], by_size, np.array(fingerprints, np.uint64))

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            shown=self.shown[rows],
            hidden=self.hidden[rows],
            opening=self.opening[rows],
            sizes=Sizes(*(size[rows] for size in self.sizes)),
            fingerprints=self.fingerprints[rows],
        )

    def columns_in(self, lexicon: Lexicon) -> Array:
        """Each token's column in another vocabulary, or -1."""
        return lexicon.positions(self.lines)

    def over(self, vocabulary: Sequence[str]) -> "Presence":
        """The same messages, with exactly these tokens as columns."""
        moved = self.columns_in(Lexicon(vocabulary))
        known = np.flatnonzero(moved >= 0).astype(np.int32)
        mapping = sparse.csr_array((np.ones(len(known)), (known, moved[known])), shape=(len(moved), len(vocabulary)))
        return Presence((self.shown @ mapping).sorted_indices(), (self.hidden @ mapping).sorted_indices())

    def distinct_rows(self) -> Array:
        """One of each set of copies."""
        return np.unique(self.fingerprints, return_index=True)[1]

    def vocabulary(self, malicious: Array | None, size: int = MAX_VOCABULARY, *, for_site: bool = False) -> list[str]:
        """Tokens that several distinct messages share, in sorted order; if too many, the most informative.

        `for_site` adds the tokens that only the site's models read, and the rare ones of malicious messages. Those of
        benign messages stay out, since a password or a name would then be in the model file.
        """
        distinct = self.distinct_rows()
        present = self.shown[distinct] + self.hidden[distinct]
        tokens = strings_in(self.lines)
        counts = np.zeros(len(tokens), np.int64)
        np.add.at(counts, present.indices, 1)
        is_common = counts >= least_count(len(distinct))
        if for_site and malicious is not None:
            is_common[present[malicious[distinct]].indices] = True
        kept = [column for column in np.flatnonzero(is_common).tolist() if _is_wanted(tokens[column], for_site)]
        kept.sort(key=tokens.__getitem__)
        if len(kept) > size:
            worth = counts[kept] if malicious is None else information_gain(present[:, kept], malicious[distinct])
            kept = [kept[place] for place in np.sort(np.argsort(-worth, kind="stable")[:size])]
        return [tokens[column] for column in kept]


class Presence(NamedTuple):
    """Which tokens each message shows and hides: matrices of 0 and 1, of shape (messages, tokens)."""

    shown: Matrix
    hidden: Matrix

    def counted(self, suspicious: Array) -> Matrix:
        """What an estimator sees: the shown tokens, and the hidden ones that are `suspicious`."""
        return self.shown + self.hidden @ sparse.diags_array(1.0 * suspicious)


def least_count(n_distinct: int) -> int:
    """The number of distinct messages that a token must be in, to be learned from."""
    return min(3, 1 + n_distinct // 20)


def _is_wanted(token: str, for_site: bool) -> bool:
    """Numbers and dates change by the month, and very long words are encoded noise."""
    if token.startswith(SITE_PREFIXES):
        return for_site
    word = token.split(":", 1)[-1]
    if token.startswith(_NOT_WORDS):
        return len(word) <= LONGEST_LABEL
    is_word = SHORTEST <= len(word) <= LONGEST or (len(word) == 1 and not word.isascii())
    return (is_word or word in "$%") and not word.isdigit()
