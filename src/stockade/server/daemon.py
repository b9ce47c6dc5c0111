"""The supervisor: it listens, keeps a worker on every core, and replaces them all when the model changes.

The listening socket outlives every worker, so a reload or a crash never turns a client away.
"""

import asyncio
import gc
import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stockade.core.errors import StockadeError
from stockade.core.text import printable
from stockade.server.corrections import Corrections
from stockade.server.judge import Judge
from stockade.server.worker import Worker, log

BACKLOG = 4096
POLL_SECONDS = 0.2
_WARM_UP = b"From: a@example.org\nContent-Type: text/html\n\n<a href='http://example.org'>\xd0\xb0</a>"


@contextmanager
def listening_socket(path: str | None, host: str, port: int) -> Iterator[socket.socket]:
    if path is None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
        except (OSError, OverflowError) as error:
            raise StockadeError(
                f"Cannot listen on {host}:{port} ({error}); choose another with --port or --socket."
            ) from None
        with listener:
            yield listener
        return
    with socket.socket(socket.AF_UNIX) as probe:
        if Path(path).exists() and (not Path(path).is_socket() or probe.connect_ex(path) == 0):
            raise StockadeError(f"{path} is in use; stop the other server or choose another path.")
    Path(path).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        try:
            Path(path).chmod(0o660)
            listener.listen(BACKLOG)
            yield listener
        finally:
            Path(path).unlink(missing_ok=True)


class Daemon:
    def __init__(self, model: str, config: str | None, learn: str | None, n_workers: int) -> None:
        self.model, self.config, self.n_workers = model, config, n_workers
        self.versions, self.judge = self._versions(), self._loaded()
        self.corrections = Corrections(learn) if learn else None
        self.current: set[int] = set()
        self.retiring: set[int] = set()
        self.signals: set[int] = set()

    def _versions(self) -> list[tuple[int, int, int] | None]:
        def version(path: str) -> tuple[int, int, int] | None:
            with suppress(OSError):
                status = Path(path).stat()
                return status.st_ino, status.st_size, status.st_mtime_ns
            return None

        return [version(path) for path in (self.model, self.config) if path]

    def _loaded(self) -> Judge:
        judge = Judge.load(self.model, self.config)
        judge(_WARM_UP)  # builds the look-up tables once, for all workers to share
        return judge

    def run(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self.signals.add(number))
        lifeline, address = os.pipe(), listener.getsockname()
        log(
            f"listening on {printable(address) if isinstance(address, str) else f'{address[0]}:{address[1]}'} "
            f"with {self.n_workers} workers"
        )
        while not self.signals - {signal.SIGHUP}:
            outdated = self._reload()
            while len(self.current) < self.n_workers:
                self.current.add(self._start_worker(listener, lifeline))
            self._retire(outdated)
            time.sleep(POLL_SECONDS)
            self._reap()
        listener.close()
        self._retire(self.current)
        for pid in self.retiring:
            os.waitpid(pid, 0)
        log("stopped")

    def _reload(self) -> set[int]:
        """The workers that a new model or new settings have made outdated."""
        versions = self._versions()
        if versions == self.versions and signal.SIGHUP not in self.signals:
            return set()
        self.versions = versions
        self.signals.discard(signal.SIGHUP)
        try:
            self.judge = self._loaded()
        except Exception as error:
            log(f"keeping the old model and settings: {printable(error)}")
            return set()
        log("reloaded")
        outdated, self.current = self.current, set()
        return outdated

    def _retire(self, pids: set[int]) -> None:
        self.retiring |= pids
        for pid in pids:
            os.kill(pid, signal.SIGTERM)

    def _reap(self) -> None:
        for pid in self.current | self.retiring:
            done, status = os.waitpid(pid, os.WNOHANG)
            if done and pid in self.current:
                log(f"worker {pid} ended with status {os.waitstatus_to_exitcode(status)}; starting another")
            if done:
                self.current.discard(pid)
                self.retiring.discard(pid)

    def _start_worker(self, listener: socket.socket, lifeline: tuple[int, int]) -> int:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # until the worker can handle it
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            return pid
        status = 1
        try:
            os.close(lifeline[1])
            gc.freeze()  # the model never becomes garbage, and scanning it would pause requests
            # Not asyncio.run, which would wait for a thread that is stuck.
            asyncio.new_event_loop().run_until_complete(
                Worker(listener, self.judge, self.corrections).serve(lifeline[0])
            )
            status = 0
        finally:
            os._exit(status)
