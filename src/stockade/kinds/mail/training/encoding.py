"""Labelled messages as a scorer's rows: the same that a scan of them gives."""

from collections.abc import Callable, Iterator, Sequence
from functools import singledispatch

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.core.sparse_rows import row_of_each_cell, with_scipy
from stockade.formats.text.lexicon import Lexicon
from stockade.kinds.mail.features.cells import Batch, Cells
from stockade.kinds.mail.features.matrix import TokenMatrix, least_count
from stockade.kinds.mail.features.recipe import MailRecipe, PresenceRecipe
from stockade.kinds.mail.features.site_recipe import SiteRecipe, adjacent_pairs
from stockade.kinds.mail.trust.envelope import Envelope

BLOCK_MESSAGES = 1000
MAX_PAIRS = 100_000


def blocks_of(rows: Array) -> Iterator[Array]:
    """Work on many messages goes by blocks, so that its arrays stay small."""
    for start in range(0, len(rows), BLOCK_MESSAGES):
        yield rows[start : start + BLOCK_MESSAGES]


def scores_in_blocks(score: Callable[[Matrix], Array], X: Matrix, rows: Array | None = None) -> Array:
    X = with_scipy(X)
    blocks = blocks_of(np.arange(X.shape[0]) if rows is None else rows)
    return np.concatenate([np.empty(0), *(score(X[block]) for block in blocks)])


def _token_cells(mail: TokenMatrix, moved: Array, more: Sequence[Cells] = ()) -> Cells:
    """`moved` holds the column that each of the mail's tokens has in a vocabulary."""
    shown = Cells.of(row_of_each_cell(mail.shown), moved[mail.shown.indices])
    hidden = Cells.of(row_of_each_cell(mail.hidden), moved[mail.hidden.indices], is_hidden=True)
    return Cells(*map(np.concatenate, zip(shown, hidden, *more, strict=True)))


def _opening_cells(mail: TokenMatrix, moved: Array) -> Cells:
    opening = mail.opening
    rows = row_of_each_cell(opening)
    is_hidden = np.arange(len(rows)) - opening.indptr[rows] >= mail.sizes.n_shown[rows]
    return Cells.of(rows, moved[opening.indices], is_hidden)


def _listed_cells(token_lists: Sequence[Sequence[str]], recipe: MailRecipe) -> Cells:
    rows = np.arange(len(token_lists)).repeat(list(map(len, token_lists)))
    columns = [recipe.position.get(token, -1) for tokens in token_lists for token in tokens]
    return Cells.of(rows, np.array(columns, np.int32))


@singledispatch
def encode_examples(recipe: MailRecipe, mail: TokenMatrix, envelopes: Sequence[Envelope]) -> Matrix:
    raise NotImplementedError


@encode_examples.register
def _with_presence(recipe: PresenceRecipe, mail: TokenMatrix, envelopes: Sequence[Envelope]) -> Matrix:
    return recipe.encode_cells(_token_cells(mail, mail.columns_in(recipe.lexicon)), mail.sizes.length)


@encode_examples.register
def _with_site(recipe: SiteRecipe, mail: TokenMatrix, envelopes: Sequence[Envelope]) -> Matrix:
    site = recipe.site
    of_site = [site.route_tokens(envelope) + site.sign_tokens(envelope) for envelope in envelopes]
    return encode_with(recipe, mail, of_site)


def encode_with(recipe: SiteRecipe, mail: TokenMatrix, of_site: Sequence[Sequence[str]]) -> Matrix:
    """`of_site` holds the tokens of each message's envelope."""
    moved = mail.columns_in(recipe.lexicon)
    blocks = []
    for rows in blocks_of(np.arange(len(of_site))):
        part = mail.take(rows)
        tokens = _token_cells(part, moved, [_listed_cells(of_site[rows[0] : rows[-1] + 1], recipe)])
        X = recipe.encode_batch(Batch(tokens, _opening_cells(part, moved)), part.sizes.n_words)
        blocks.append(sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape))
    return sparse.vstack(blocks, format="csr")


def common_pairs(mail: TokenMatrix, vocabulary: Sequence[str]) -> Array:
    """The keys of the pairs of words that several distinct messages share; if too many, the commonest."""
    moved = mail.columns_in(Lexicon(vocabulary))
    n_keys = len(vocabulary) ** 2
    distinct = mail.distinct_rows()
    found = []
    for rows in blocks_of(distinct):
        opening = mail.opening[rows]
        pairs = adjacent_pairs(Cells.of(row_of_each_cell(opening), moved[opening.indices]), len(vocabulary))
        codes = np.sort(pairs.rows * n_keys + pairs.columns)
        found.append(codes[np.diff(codes, prepend=-1) > 0] % n_keys)
    keys, counts = np.unique(np.concatenate(found), return_counts=True)
    common = np.flatnonzero(counts >= least_count(len(distinct)))
    return np.sort(keys[common[np.argsort(-counts[common], kind="stable")[:MAX_PAIRS]]])
