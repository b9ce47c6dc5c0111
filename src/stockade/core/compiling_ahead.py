"""Compiling on a spare core what a first run will need next. Numba's cache on disk carries the result across."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numba.core import event

from stockade.core.jit import is_cached

LONGEST_WAIT = 60  # seconds


@contextmanager
def compiling_ahead(module: str, sign: str) -> Iterator[None]:
    """If the block has to compile something in the package `sign`, run `module` beside it, and wait for that too.

    Should the other process fail, this one compiles what it needs as usual.
    """
    starter = _Starter(module, sign)
    try:
        with event.install_listener("numba:compile", starter):
            yield
        if starter.process:
            with suppress(subprocess.TimeoutExpired):
                starter.process.wait(LONGEST_WAIT)
    finally:
        if starter.process:
            starter.process.kill()
            starter.process.wait()


class _Starter(event.Listener):
    """Starts the process at the first sign that the cache is empty."""

    def __init__(self, module: str, sign: str) -> None:
        self.module = module
        self.sign = sign
        self.process: subprocess.Popen[bytes] | None = None

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        is_sign = dispatcher.py_func.__module__.startswith(self.sign) and is_cached(dispatcher)
        if self.process or not is_sign or not sys.executable or hasattr(sys, "frozen"):
            return
        command = [sys.executable, "-P", "-m", self.module]  # -P and the path: it imports just what this process would
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        nowhere = subprocess.DEVNULL
        with suppress(OSError):
            self.process = subprocess.Popen(command, env=environment, stdin=nowhere, stdout=nowhere, stderr=nowhere)

    def on_end(self, ended: Any) -> None:
        pass
