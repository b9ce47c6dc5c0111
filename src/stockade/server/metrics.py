"""Counters in memory that the supervisor and all its workers share."""

import json
import math
import mmap
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.server.retraining.record import RESULTS, RetrainRecord

if TYPE_CHECKING:
    from prometheus_client import Metric

LATENCY_BOUNDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0)
SCORE_BOUNDS = (-4.0, -3.0, -2.0, -1.0, -0.5, -0.25, 0.0, 0.25, 0.5, 1.0, 2.0, 3.0, 4.0, 6.0)
# A counter's description, and its label with the values that it takes.
COUNTERS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "verdicts": ("Messages, PDFs and rows judged.", "verdict", ("malicious", "benign", "unreadable")),
    "unreadable": ("Messages and PDFs that could not be read.", "", ("",)),
    "corrections": ("Reports taken by TELL.", "action", ("spam", "ham", "forget")),
    "reloads": ("New versions of the model or the settings.", "result", ("ok", "failed")),
    "refusals": ("Requests that got an error.", "", ("",)),
    "worker_deaths": ("Workers that ended unasked.", "", ("",)),
}
MAX_FAILURE_BYTES = 1000
MAX_DRIFT_BYTES = 16_000
MAX_COLUMN_CHARACTERS = 200

_SERIES = [(name, value) for name, (_, _, values) in COUNTERS.items() for value in values]
_COLUMN = {series: column for column, series in enumerate(_SERIES)}
_SECONDS = len(_SERIES)
_LATENCIES = _SECONDS + 1  # the first bucket of a histogram
_SCORES = _LATENCIES + len(LATENCY_BOUNDS) + 1
_WIDTH = _SCORES + len(SCORE_BOUNDS) + 1


class DriftFigures(NamedTuple):
    """How far the latest rows are from the training rows. Distances run from 0 to 1."""

    is_far: bool
    scores: float
    columns: dict[str, float]  # those that moved most


class _SharedText:
    """A short text in shared memory. One that is too long is cut."""

    def __init__(self, size: int) -> None:
        self._memory = mmap.mmap(-1, size)

    def read(self) -> str:
        return self._memory[:].rstrip(b"\0").decode(errors="ignore")

    def write(self, text: str) -> None:
        size = len(self._memory)
        self._memory[:] = text.encode()[:size].ljust(size, b"\0")


class Metrics:
    """Each process adds to a row of its own, so none needs a lock. A row outlives its worker, so sums never fall."""

    def __init__(self, n_rows: int, model: str) -> None:
        self.model = model
        self.model_written = 0.0  # when the file in use was; a worker inherits this with the model
        self._cells = memoryview(mmap.mmap(-1, 8 * n_rows * _WIDTH)).cast("d")
        self._failure = _SharedText(MAX_FAILURE_BYTES)
        self._drift = _SharedText(MAX_DRIFT_BYTES)
        self._start = 0

    def use_row(self, row: int) -> None:
        self._start = row * _WIDTH

    def count(self, name: str, value: str = "", amount: int = 1) -> None:
        self._cells[self._start + _COLUMN[name, value]] += amount

    def time(self, seconds: float) -> None:
        self._cells[self._start + _SECONDS] += seconds
        self._cells[self._start + _LATENCIES + bisect_left(LATENCY_BOUNDS, seconds)] += 1

    def count_score(self, score: float) -> None:
        if math.isfinite(score):
            self._cells[self._start + _SCORES + bisect_left(SCORE_BOUNDS, score)] += 1

    def count_scores(self, scores: Array) -> None:
        buckets = np.searchsorted(SCORE_BOUNDS, scores[np.isfinite(scores)])
        row = np.asarray(self._cells)[self._start : self._start + _WIDTH]
        row[_SCORES:] += np.bincount(buckets, minlength=len(SCORE_BOUNDS) + 1)

    @property
    def reload_failure(self) -> str:
        """Why the files on disk are not the ones in use; empty if they are."""
        return self._failure.read()

    @reload_failure.setter
    def reload_failure(self, cause: str) -> None:
        self._failure.write(cause)

    @property
    def drift(self) -> DriftFigures | None:
        """The latest figures that any worker has found for the model in use."""
        try:
            written, *figures = json.loads(self._drift.read())
        except ValueError:  # there are none yet, or a worker is writing them
            return None
        return DriftFigures(*figures) if written == self.model_written else None

    @drift.setter
    def drift(self, figures: DriftFigures) -> None:
        columns = {name[:MAX_COLUMN_CHARACTERS]: distance for name, distance in figures.columns.items()}
        self._drift.write(json.dumps([self.model_written, *figures._replace(columns=columns)]))

    def collect(self) -> Iterator["Metric"]:
        """The sums over all processes, as prometheus_client takes them."""
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        sums = np.asarray(self._cells).reshape(-1, _WIDTH).sum(axis=0).tolist()
        for name, (description, label, values) in COUNTERS.items():
            family = CounterMetricFamily(f"stockade_{name}", description, labels=[label] if label else [])
            for value in values:
                family.add_metric([value], sums[_COLUMN[name, value]])
            yield family
        latencies = _buckets(LATENCY_BOUNDS, sums[_LATENCIES:_SCORES])
        yield HistogramMetricFamily("stockade_latency_seconds", "Time to judge a request.", latencies, sums[_SECONDS])
        yield HistogramMetricFamily("stockade_scores", "The model's scores.", _buckets(SCORE_BOUNDS, sums[_SCORES:]))
        yield GaugeMetricFamily("stockade_reload_failing", "1 while a reload fails.", bool(self.reload_failure))
        yield from self._of_the_model()

    def _of_the_model(self) -> Iterator["Metric"]:
        from prometheus_client.core import GaugeMetricFamily

        age = time.time() - self.model_written
        yield GaugeMetricFamily("stockade_model_age_seconds", "Since the model in use was written.", age)
        if record := RetrainRecord.of(self.model):
            yield GaugeMetricFamily("stockade_last_retrain_timestamp_seconds", "When it ended.", record.time)
            results = GaugeMetricFamily("stockade_last_retrain", "1 for its result.", labels=["result"])
            for result in RESULTS:
                results.add_metric([result], result == record.result)
            yield results
        if drift := self.drift:
            yield GaugeMetricFamily("stockade_drift_hint", "1 if the latest rows look unlike training.", drift.is_far)
            yield GaugeMetricFamily("stockade_drift_scores", "How far their scores have moved.", drift.scores)
            columns = GaugeMetricFamily("stockade_drift_column", "How far a column has moved.", labels=["column"])
            for name, distance in drift.columns.items():
                columns.add_metric([name], distance)
            yield columns


def _buckets(bounds: Sequence[float], counts: Sequence[float]) -> list[tuple[str, float]]:
    return list(zip([*map(str, bounds), "+Inf"], accumulate(counts), strict=True))
