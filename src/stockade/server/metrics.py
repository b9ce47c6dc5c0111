"""Counters in memory that the supervisor and all its workers share."""

import mmap
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from prometheus_client import Metric

LATENCY_BOUNDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0)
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

_SERIES = [(name, value) for name, (_, _, values) in COUNTERS.items() for value in values]
_COLUMN = {series: column for column, series in enumerate(_SERIES)}
_SECONDS = len(_SERIES)
_FIRST_BUCKET = _SECONDS + 1
_WIDTH = _FIRST_BUCKET + len(LATENCY_BOUNDS) + 1


class Metrics:
    """Each process adds to a row of its own, so none needs a lock. A row outlives its worker, so sums never fall."""

    def __init__(self, n_rows: int) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * n_rows * _WIDTH)).cast("d")
        self._failure = mmap.mmap(-1, MAX_FAILURE_BYTES)
        self._start = 0

    def use_row(self, row: int) -> None:
        self._start = row * _WIDTH

    def count(self, name: str, value: str = "", amount: int = 1) -> None:
        self._cells[self._start + _COLUMN[name, value]] += amount

    def time(self, seconds: float) -> None:
        self._cells[self._start + _SECONDS] += seconds
        self._cells[self._start + _FIRST_BUCKET + bisect_left(LATENCY_BOUNDS, seconds)] += 1

    @property
    def reload_failure(self) -> str:
        """Why the files on disk are not the ones in use; empty if they are."""
        return self._failure[:].rstrip(b"\0").decode(errors="ignore")

    @reload_failure.setter
    def reload_failure(self, cause: str) -> None:
        self._failure[:] = cause.encode()[:MAX_FAILURE_BYTES].ljust(MAX_FAILURE_BYTES, b"\0")

    def collect(self) -> Iterator["Metric"]:
        """The sums over all processes, as prometheus_client takes them."""
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        sums = np.asarray(self._cells).reshape(-1, _WIDTH).sum(axis=0).tolist()
        for name, (description, label, values) in COUNTERS.items():
            family = CounterMetricFamily(f"stockade_{name}", description, labels=[label] if label else [])
            for value in values:
                family.add_metric([value], sums[_COLUMN[name, value]])
            yield family
        bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
        buckets = list(zip(bounds, accumulate(sums[_FIRST_BUCKET:]), strict=True))
        yield HistogramMetricFamily("stockade_latency_seconds", "Time to judge a request.", buckets, sums[_SECONDS])
        yield GaugeMetricFamily("stockade_reload_failing", "1 while a reload fails.", bool(self.reload_failure))
