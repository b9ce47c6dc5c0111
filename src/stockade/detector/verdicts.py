"""What a scan reads, and what it says."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from stockade.core.arrays import Array, Matrix

if TYPE_CHECKING:
    from stockade.auditing.explanation import Explanation

Samples = TypeVar("Samples")


class Verdict(NamedTuple):
    """The finding on one row, message or PDF.

    Attributes
    ----------
    source : where it came from, such as `Inbox:17`.
    verdict : "malicious", "benign" or "unreadable".
    score : above zero is malicious. None if it is unreadable.
    reason : why it is unreadable, or why a mail server would give this verdict.
    explanation : with `explain=True`, its `reasons` and its guarantee.
    """

    source: str
    verdict: str
    score: float | None
    reason: str | None = None
    explanation: "Explanation | None" = None


@dataclass(frozen=True, eq=False)
class NumberedRows:
    """The names of one file's rows, which are spelled out only if someone reads them."""

    source: str
    numbers: Array

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[str]:
        return (f"{self.source}:{number}" for number in self.numbers.tolist())


@dataclass(frozen=True, eq=False)
class Reading(Generic[Samples]):
    """A batch of inputs and the samples found in them. A message may hold several PDFs, or none."""

    sources: Sequence[str] | NumberedRows  # one for each input
    samples: Samples
    owners: Array | None = None  # the input of each sample; None if each has exactly one
    problems: Mapping[int, str] = field(default_factory=dict)  # why an input is unreadable
    of_documents: bool = False

    @property
    def has_samples(self) -> bool:
        return len(self.sources if self.owners is None else self.owners) > 0

    def worst_samples(self, scores: Array) -> Array:
        """For each input, the position of its highest-scoring sample, or -1 if it has none."""
        if self.owners is None:
            return np.arange(len(scores))
        worst = np.full(len(self.sources), -1)
        order = np.argsort(scores, kind="stable")
        np.maximum.at(worst, self.owners[order], np.arange(len(order)))
        return np.append(order, -1)[worst]


@dataclass(frozen=True, eq=False)
class Verdicts:
    """The findings on a batch of inputs, as columns."""

    sources: Sequence[str] | NumberedRows
    scores: Array  # 0 for an input without a sample, and infinity for an unreadable one
    problems: Mapping[int, str]
    explanations: "list[Explanation] | None"
    notes: list[str]
    rows: "Matrix | None" = None  # the samples as the scorer took them, if asked for

    def __iter__(self) -> Iterator[Verdict]:
        for index, (source, score) in enumerate(zip(self.sources, self.scores.tolist(), strict=True)):
            explanation = None if self.explanations is None else self.explanations[index]
            if index in self.problems:
                yield Verdict(source, "unreadable", None, self.problems[index], explanation)
            else:
                yield Verdict(source, "malicious" if score > 0 else "benign", score, None, explanation)
