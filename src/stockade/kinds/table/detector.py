"""A detector of table rows, which also says which rows it cannot read and when the rows have drifted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stockade.core.arrays import Array, evenly
from stockade.core.errors import quote_some
from stockade.core.notes import audience
from stockade.detector.detector import Detector
from stockade.detector.verdicts import Reading, Verdicts
from stockade.formats.table.table import Table
from stockade.kinds.table.recipe import TableRecipe
from stockade.models.drift import FAR_COLUMN, LEAST_ROWS, Drift, sample_size
from stockade.models.tiered.blanks import unreadable_cells


@dataclass(frozen=True, eq=False)
class RowVerdicts(Verdicts):
    """The findings on a table's rows, with an even sample of them for a `DriftWatch`."""

    sample: Array | None = None  # of shape (rows, columns + 1): rows as the scorer took them, then their scores


@dataclass(frozen=True, eq=False, repr=False)
class TableDetector(Detector[TableRecipe]):
    """A row that is flagged for what it lacks, and not for what it holds, is `unreadable`."""

    def with_threshold(self, threshold: float) -> Self:
        summary = self.recipe.summary and self.recipe.summary.with_threshold(threshold)
        return replace(super().with_threshold(threshold), recipe=replace(self.recipe, summary=summary))

    def scan(
        self, inputs: Sequence[object], header: bool | None = None, explain: bool = False, n_jobs: int = -1
    ) -> Iterator[Verdicts]:
        """Batches of verdicts, in the order of the inputs. After the last comes any hint that the rows have drifted."""
        watch = DriftWatch(self)
        for batch in super().scan(inputs, header, explain, n_jobs):
            watch.add(batch)
            yield batch
        if hint := watch.hint():
            audience().notes([hint])

    def judge(self, reading: Reading, explain: bool = False, keep_rows: bool = False) -> Verdicts:
        verdicts = super().judge(reading, explain, keep_rows or not reading.of_documents)
        rows = verdicts.rows
        if reading.of_documents or rows is None:
            return verdicts
        kept = evenly(len(rows), sample_size(rows.shape[1]))
        sample = np.column_stack([rows[kept], verdicts.scores[kept]])
        problems = self._problems(reading.samples, rows, verdicts.scores)
        scores = verdicts.scores
        scores[list(problems)] = np.inf
        return RowVerdicts(
            verdicts.sources,
            scores,
            problems,
            verdicts.explanations,
            verdicts.notes,
            rows if keep_rows else None,
            sample,
        )

    def _problems(self, table: Table, rows: Array, scores: Array) -> dict[int, str]:
        """Why each unreadable row is so, by its position."""
        recipe = self.recipe
        if recipe.typical is None:
            to_blame = unreadable_cells(self.scorer, rows)
        else:
            values = recipe.values(table)
            to_blame = np.isnan(values) & (recipe.typical != recipe.fill)
            lenient_scores = self.scorer.scores(recipe.encode(np.where(to_blame, recipe.typical, values)))
            to_blame &= ((scores > 0) & (lenient_scores <= 0))[:, None]
        unreadable = np.flatnonzero(to_blame.any(axis=1)).tolist()
        return {row: _lacks([recipe.columns.names[at] for at in np.flatnonzero(to_blame[row])]) for row in unreadable}


def _lacks(names: list[str]) -> str:
    count = "the column" if len(names) == 1 else f"{len(names):,} columns:"
    return f"it has no usable value in {count} {quote_some(names)}"


class DriftWatch:
    """Keeps a sample of the rows that a detector has judged, to compare with its summary of training.

    The sample is spread over all the rows, or with `latest` it is the latest ones, as a server needs. Adding is
    quick, and the work is done when the drift is asked for.
    """

    def __init__(self, detector: Detector, latest: bool = False) -> None:
        self._recipe = detector.recipe
        self._latest = latest
        self._samples: list[Array] = []
        self._n_rows = 0
        self._step = 1  # one row in so many is kept

    def add(self, verdicts: Verdicts) -> None:
        """Take note of a batch. One of documents is ignored."""
        if not isinstance(verdicts, RowVerdicts) or verdicts.sample is None:
            return
        self._samples.append(verdicts.sample[:: self._step])
        self._n_rows += len(self._samples[-1])
        size = sample_size(verdicts.sample.shape[1])
        if self._n_rows > 2 * size:
            rows = np.concatenate(self._samples)
            self._samples = [rows[-size:].copy() if self._latest else rows[::2].copy()]
            self._n_rows = len(self._samples[0])
            self._step *= 1 if self._latest else 2

    def drift(self) -> Drift | None:
        """None for too few rows, or a model without a summary."""
        if self._n_rows < LEAST_ROWS or self._recipe.summary is None:
            return None
        return self._recipe.summary.drift(np.concatenate(self._samples))

    def moved_columns(self, drift: Drift, most: int = 5) -> dict[str, float]:
        """The columns that moved most, each with its distance. Those that hardly moved are left out."""
        names = self._recipe.encoded_names
        order = np.argsort(-drift.columns, kind="stable")[:most].tolist()
        return {names[at]: float(drift.columns[at]) for at in order if drift.columns[at] >= FAR_COLUMN / 2}

    def hint(self) -> str | None:
        """What to tell the user, if the rows are far from training."""
        drift = self.drift()
        if drift is None or not drift.is_far:
            return None
        moved = self.moved_columns(drift)
        where = f"most in {quote_some(moved, len(moved))}" if moved else "in their scores"
        return (
            f"These rows look unlike the training rows, {where}. That may be an attack, or other benign traffic, "
            "on which more rows may be flagged wrongly; `stockade adapt` fits the model to your own rows."
        )
