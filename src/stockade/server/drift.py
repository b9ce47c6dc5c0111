"""Telling the log and /metrics when the rows that a worker judges are far from the training rows."""

import asyncio
from collections.abc import Iterable

from stockade.detector.detector import Detector
from stockade.detector.verdicts import Verdicts
from stockade.kinds.table.detector import DriftWatch
from stockade.server.log import log
from stockade.server.metrics import DriftFigures, Metrics

PAUSE_SECONDS = 5  # between two comparisons, since one takes as long as many requests


class DriftReporter:
    """Compares a worker's latest rows with training, soon after they come. Use it only from the event loop."""

    def __init__(self, detector: Detector, metrics: Metrics) -> None:
        self._watch = DriftWatch(detector, latest=True)
        self._metrics = metrics
        self._is_pausing = False
        self._has_new_rows = False
        self._was_far = False

    def add(self, batches: Iterable[Verdicts]) -> None:
        for batch in batches:
            self._watch.add(batch)
        self._has_new_rows = True
        if not self._is_pausing:
            self._report()

    def _report(self) -> None:
        drift = self._watch.drift() if self._has_new_rows else None
        self._has_new_rows = False
        self._is_pausing = drift is not None
        if drift is None:
            return
        asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._report)
        self._metrics.drift = DriftFigures(bool(drift.is_far), float(drift.scores), self._watch.moved_columns(drift))
        if drift.is_far and not self._was_far:
            log(f"hint: {ascii(self._watch.hint())[1:-1]}")
        self._was_far = drift.is_far
