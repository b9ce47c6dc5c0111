"""A message's tokens as a scikit-learn transformer.

X is a list of paths, bytes or `email` messages. An unreadable document is an error.
"""

from functools import partial
from typing import Any, Self

import numpy as np

from stockade.core.arrays import Matrix
from stockade.detector.transformer import FeatureTransformer, first_samples, malicious_rows
from stockade.kinds.mail.examples import digests_in
from stockade.kinds.mail.features.matrix import MAX_VOCABULARY, TokenMatrix


def _tokens(X: object, training: bool) -> TokenMatrix:
    return TokenMatrix.of(first_samples(X, partial(digests_in, training=training)))


class MailFeatures(FeatureTransformer):
    """The presence of each token, as a sparse matrix. Text that is hidden from the reader is left out.

    Parameters
    ----------
    max_tokens : keep this many: the most informative, or without y the commonest.
    """

    def __init__(self, max_tokens: int = MAX_VOCABULARY) -> None:
        self.max_tokens = max_tokens

    def fit(self, X: Any, y: Any = None) -> Self:
        tokens = _tokens(X, training=True)
        self.names_ = np.array(tokens.vocabulary(None if y is None else malicious_rows(y), self.max_tokens), object)
        return self

    def transform(self, X: Any) -> Matrix:
        return _tokens(X, training=False).over(self.get_feature_names_out().tolist()).shown
