"""The supervisor: it keeps a pool of workers, and replaces them all when the model changes.

The listening sockets outlive every worker, so a reload or a crash never turns a client away.
"""

import asyncio
import gc
import os
import signal
import time
from collections.abc import Callable, Iterable
from typing import NoReturn

from stockade.server.judge import Judge
from stockade.server.log import log
from stockade.server.metrics import Metrics
from stockade.server.protocols.service import Service
from stockade.server.reloading import Reloader
from stockade.server.worker import Listeners, Worker

POLL_SECONDS = 0.2
MAX_GENERATIONS = 16  # of workers that are still finishing their requests; a further reload waits for them


class Daemon:
    """Forks workers that share one loaded model. `load` is called again whenever one of its files changes."""

    def __init__(self, load: Callable[[], Judge], model: str, config: str | None, n_workers: int) -> None:
        self.n_workers = n_workers
        self.free_rows = list(range(1, 1 + MAX_GENERATIONS * n_workers))  # of the metrics; the first is ours
        self.metrics = Metrics(1 + len(self.free_rows), model)
        self.reloader = Reloader(load, [model, config] if config else [model], self.metrics)
        self.rows: dict[int, int] = {}  # of every living worker
        self.current: set[int] = set()  # the workers that have not been asked to stop
        self.signals: set[int] = set()
        self.lifeline, self.lifeline_holder = os.pipe()

    def run(self, listeners: Listeners, announcement: Iterable[str]) -> None:
        """Serve until SIGTERM or SIGINT, and then let open requests finish."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self.signals.add(number))
        for listener in listeners:
            listener.setblocking(False)
        for line in announcement:
            log(line)
        while not self.signals - {signal.SIGHUP}:
            outdated = self._outdated_workers()
            self.current -= outdated
            while len(self.current) < self.n_workers:
                self._start_worker(listeners)
            _ask_to_stop(outdated)
            time.sleep(POLL_SECONDS)
            self._reap()
        for listener in listeners:
            listener.close()
        _ask_to_stop(self.current)
        for pid in self.rows:
            os.waitpid(pid, 0)
        log("stopped")

    def _outdated_workers(self) -> set[int]:
        if len(self.free_rows) < 2 * self.n_workers:
            return set()
        forced = signal.SIGHUP in self.signals
        if forced:
            self.signals.remove(signal.SIGHUP)
        return set(self.current) if self.reloader.refresh(forced) else set()

    def _reap(self) -> None:
        for pid in list(self.rows):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            self.free_rows.append(self.rows.pop(pid))
            if pid in self.current:
                self.current.remove(pid)
                self.metrics.count("worker_deaths")
                log(f"worker {pid} ended with status {os.waitstatus_to_exitcode(status)}; starting another")

    def _start_worker(self, listeners: Listeners) -> None:
        row = self.free_rows.pop()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # until the worker can handle it
        pid = os.fork()
        if not pid:
            self._be_worker(listeners, row)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        self.rows[pid] = row
        self.current.add(pid)

    def _be_worker(self, listeners: Listeners, row: int) -> NoReturn:
        status = 1
        try:
            os.close(self.lifeline_holder)
            gc.freeze()  # the model never becomes garbage, and scanning it would pause requests
            self.metrics.use_row(row)
            loop = asyncio.new_event_loop()  # not asyncio.run, which would wait for a thread that is stuck
            worker = Worker(listeners, Service(self.reloader.judge, self.metrics), loop)
            loop.run_until_complete(worker.serve(self.lifeline))
            status = 0
        finally:
            os._exit(status)


def _ask_to_stop(workers: Iterable[int]) -> None:
    for pid in workers:
        os.kill(pid, signal.SIGTERM)
