"""Verdicts on messages and PDFs."""

from typing import Any, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import Unreadable
from stockade.readers.documents import Document, read_documents, require_paths

CLASSES = np.array(["benign", "malicious"])


class Verdict(NamedTuple):
    source: str
    verdict: str  # malicious, benign or unreadable
    score: float | None  # above zero is malicious
    reason: str | None = None  # why it is unreadable
    explanation: Any = None


class ScansDocuments:
    """The methods of a detector that takes paths, bytes or `email` messages."""

    classes_ = CLASSES

    def examine(self, content: bytes) -> tuple[float, Any]:
        """The score, and the features that it came from."""
        raise NotImplementedError

    def judge(self, document: Document) -> tuple[Verdict, Any]:
        """The verdict, and the features that it came from."""
        try:
            score, features = self.examine(document.read())
        except Unreadable as error:
            return Verdict(document.source, "unreadable", None, str(error)), None
        return Verdict(document.source, "malicious" if score > 0 else "benign", score), features

    def decision_function(self, X: Any) -> Array:
        """One score for each; above zero is malicious. An unreadable document scores infinity."""
        require_paths(X if isinstance(X, list | tuple) else [X])
        scores = (self.judge(document)[0].score for document in read_documents(X))
        return np.array([np.inf if score is None else score for score in scores])

    def predict(self, X: Any) -> Array:
        """Gives "benign", "malicious" or "unreadable" for each."""
        scores = self.decision_function(X)
        return np.where(np.isinf(scores), "unreadable", CLASSES[(scores > 0).astype(int)])
