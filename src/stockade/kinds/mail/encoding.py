"""Labelled messages as a scorer's rows: the same that a scan of them gives."""

from collections.abc import Callable, Iterator, Sequence
from functools import singledispatch

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.core.sparse_rows import row_of_each_cell, with_scipy
from stockade.kinds.mail.examples import MailExamples
from stockade.kinds.mail.matrix import TokenMatrix, least_count
from stockade.kinds.mail.recipe import Cells, MailRecipe, PresenceRecipe
from stockade.kinds.mail.site_recipe import Batch, SiteRecipe, adjacent_pairs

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


def _cells(matrix: Matrix, moved: Array) -> Cells:
    return Cells(row_of_each_cell(matrix), moved[matrix.indices])


@singledispatch
def encode_examples(recipe: MailRecipe, examples: MailExamples) -> Matrix:
    raise NotImplementedError


@encode_examples.register
def _with_presence(recipe: PresenceRecipe, examples: MailExamples) -> Matrix:
    mail = examples.matrix
    moved = mail.columns_in(recipe.position)
    return recipe.encode_cells(_cells(mail.shown, moved), _cells(mail.hidden, moved), mail.sizes.length)


@encode_examples.register
def _with_site(recipe: SiteRecipe, examples: MailExamples) -> Matrix:
    site = recipe.site
    of_site = [site.route_tokens(envelope) + site.sign_tokens(envelope) for envelope in examples.envelopes]
    return encode_with(recipe, examples.matrix, of_site)


def encode_with(recipe: SiteRecipe, mail: TokenMatrix, of_site: Sequence[Sequence[str]]) -> Matrix:
    """`of_site` holds the tokens of each message's envelope."""
    moved = mail.columns_in(recipe.position)
    blocks = []
    for rows in blocks_of(np.arange(len(of_site))):
        part = mail.take(rows)
        batch = Batch(
            shown=_cells(part.shown, moved),
            hidden=_cells(part.hidden, moved),
            of_site=recipe.cells(of_site[rows[0] : rows[-1] + 1]),
            opening=_cells(part.opening, moved),
            n_shown_in_opening=part.sizes.n_shown_in_opening,
            lengths=part.sizes.n_words,
        )
        X = recipe.encode_batch(batch)
        blocks.append(sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape))
    return sparse.vstack(blocks, format="csr")


def common_pairs(mail: TokenMatrix, vocabulary: Sequence[str]) -> Array:
    """The keys of the pairs of words that several distinct messages share; if too many, the commonest."""
    moved = mail.columns_in({token: column for column, token in enumerate(vocabulary)})
    n_keys = len(vocabulary) ** 2
    distinct = mail.distinct_rows()
    found = []
    for rows in blocks_of(distinct):
        opening = _cells(mail.opening[rows], moved)
        ends, keys = adjacent_pairs(opening, len(vocabulary))
        codes = np.sort(opening.rows[ends] * n_keys + keys)
        found.append(codes[np.diff(codes, prepend=-1) > 0] % n_keys)
    keys, counts = np.unique(np.concatenate(found), return_counts=True)
    common = np.flatnonzero(counts >= least_count(len(distinct)))
    return np.sort(keys[common[np.argsort(-counts[common], kind="stable")[:MAX_PAIRS]]])
