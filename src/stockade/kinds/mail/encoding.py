"""Labelled messages as a scorer's rows: the same that a scan of them gives."""

from collections.abc import Callable, Iterator, Sequence
from functools import singledispatch

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.core.sparse_rows import row_of_each_cell, with_scipy
from stockade.kinds.mail.features.cells import Cells, listed_cells
from stockade.kinds.mail.features.matrix import TokenMatrix
from stockade.kinds.mail.features.recipe import MailRecipe, PresenceRecipe
from stockade.kinds.mail.features.site_recipe import SiteRecipe
from stockade.kinds.mail.trust.envelope import Envelope

BLOCK_MESSAGES = 1000


def blocks_of(rows: Array) -> Iterator[Array]:
    """Work on many messages goes by blocks, so that its arrays stay small."""
    for start in range(0, len(rows), BLOCK_MESSAGES):
        yield rows[start : start + BLOCK_MESSAGES]


def scores_in_blocks(score: Callable[[Matrix], Array], X: Matrix, rows: Array | None = None) -> Array:
    X = with_scipy(X)
    blocks = blocks_of(np.arange(X.shape[0]) if rows is None else rows)
    return np.concatenate([np.empty(0), *(score(X[block]) for block in blocks)])


def _token_cells(mail: TokenMatrix, moved: Array) -> Cells:
    """`moved` holds the column that each of the mail's tokens has in a vocabulary."""
    shown = Cells.of(row_of_each_cell(mail.shown), moved[mail.shown.indices])
    hidden = Cells.of(row_of_each_cell(mail.hidden), moved[mail.hidden.indices], is_hidden=True)
    return Cells(*map(np.concatenate, zip(shown, hidden, strict=True)))


def _opening_cells(mail: TokenMatrix, moved: Array) -> Cells:
    opening = mail.opening
    rows = row_of_each_cell(opening)
    is_hidden = np.arange(len(rows)) - opening.indptr[rows] >= mail.sizes.n_shown[rows]
    return Cells.of(rows, moved[opening.indices], is_hidden)


@singledispatch
def encode_examples(recipe: MailRecipe, mail: TokenMatrix, envelopes: Sequence[Envelope]) -> Matrix:
    raise NotImplementedError


@encode_examples.register
def _with_presence(recipe: PresenceRecipe, mail: TokenMatrix, envelopes: Sequence[Envelope]) -> Matrix:
    return recipe.encode_cells(_token_cells(mail, mail.columns_in(recipe.lexicon)), mail.sizes.length)


@encode_examples.register
def _with_site(recipe: SiteRecipe, mail: TokenMatrix, envelopes: Sequence[Envelope]) -> Matrix:
    return encode_with(recipe, mail, *recipe.site_tokens(envelopes))


def encode_with(
    recipe: SiteRecipe, mail: TokenMatrix, shown: Sequence[Sequence[str]], hidden: Sequence[Sequence[str]] = ()
) -> Matrix:
    """`shown` and `hidden` hold the tokens of each message's envelope."""
    moved = mail.columns_in(recipe.lexicon)
    blocks = []
    for rows in blocks_of(np.arange(len(shown))):
        part = mail.take(rows)
        block = slice(rows[0], rows[-1] + 1)
        cells = [_token_cells(part, moved), listed_cells(shown[block], recipe.lexicon)]
        if hidden:
            cells.append(listed_cells(hidden[block], recipe.lexicon, is_hidden=True))
        X = recipe.encode_cells(cells, _opening_cells(part, moved) if len(recipe.pairs) else None, part.sizes.n_words)
        blocks.append(sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape))
    return sparse.vstack(blocks, format="csr")
