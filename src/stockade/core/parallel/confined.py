"""Calling a function on hostile bytes in a child process, under limits on memory and processor time.

Native code cannot be interrupted from Python, and takes its process with it when it crashes. One child serves call
after call, and is replaced only if it dies. Bytes go to it, and JSON comes back a value at a time, so that what it
found before it died is not lost.
"""

import atexit
import importlib
import json
import os
import signal
import struct
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

_CALL = struct.Struct("<dI")  # the seconds allowed, and the number of inputs
_SIZE = struct.Struct("<Q")
_READY = b"ready\n"
_DONE = b"done\n"


class Answers(NamedTuple):
    """What the function yielded in one call."""

    values: list[Any]
    is_complete: bool  # False if the child passed one of its limits, or crashed


class Confined:
    """The function `name` of `module`, which takes a list of bytes and yields what JSON can hold.

    Only the child imports the module. The limits need a POSIX system; elsewhere only crashes are contained.
    """

    def __init__(self, module: str, name: str, max_memory: int) -> None:
        self._arguments = [module, name, str(max_memory)]
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        atexit.register(self.stop)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._disown)

    def __call__(self, inputs: Sequence[bytes], seconds: float) -> Answers:
        with self._lock:
            try:
                return self._ask(inputs, seconds)
            except BaseException:  # the caller's own timer too: the next call must not get this one's answer
                self.stop()
                raise

    def stop(self) -> None:
        child = self._child
        self._child = None
        if child is not None:
            child.kill()
            with suppress(BrokenPipeError), child:  # closes its pipes and waits for it
                pass

    def _disown(self) -> None:
        """A forked process starts a child of its own."""
        self._lock = threading.Lock()
        child = self._child
        self._child = None
        if child is not None:
            child.poll()  # finds that it is not ours to wait for

    def _ask(self, inputs: Sequence[bytes], seconds: float) -> Answers:
        if self._child is None or self._child.poll() is not None:
            self.stop()
            self._start()
        assert self._child and self._child.stdin and self._child.stdout
        with suppress(BrokenPipeError):
            self._child.stdin.write(_CALL.pack(seconds, len(inputs)))
            for content in inputs:
                self._child.stdin.write(_SIZE.pack(len(content)))
                self._child.stdin.write(content)
            self._child.stdin.flush()
        values: list[Any] = []
        while (line := self._child.stdout.readline()) != _DONE:
            if not line.endswith(b"\n"):
                self.stop()
                return Answers(values, is_complete=False)
            values.append(json.loads(line))
        return Answers(values, is_complete=True)

    def _start(self) -> None:
        command = [sys.executable, "-P", "-m", __name__, *self._arguments]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,  # Ctrl-C is the parent's to handle; the child ends when its input does
        )
        assert self._child.stdout
        if self._child.stdout.readline() != _READY:
            raise OSError(f"A process for {self._arguments[0]} did not start; check that Python can import it.")


def _limit_memory(max_memory: int) -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError, OSError):  # a lower limit is in force already, or the system has none
            resource.setrlimit(resource.RLIMIT_AS, (max_memory, max_memory))


def _limit_time(seconds: float) -> None:
    """The signal ends the process. It counts processor time, so a busy machine gives the same results."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _read_input(calls: IO[bytes]) -> bytes:
    (size,) = _SIZE.unpack(calls.read(_SIZE.size))
    return calls.read(size)


def _serve(module: str, name: str, max_memory: str) -> None:
    calls = sys.stdin.buffer
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not pass for an answer
    function = getattr(importlib.import_module(module), name)
    _limit_memory(int(max_memory))
    answers.write(_READY)
    answers.flush()
    while call := calls.read(_CALL.size):
        seconds, n_inputs = _CALL.unpack(call)
        _limit_time(seconds)
        for value in function([_read_input(calls) for _ in range(n_inputs)]):
            answers.write(json.dumps(value).encode() + b"\n")
            answers.flush()
        _limit_time(0)
        answers.write(_DONE)
        answers.flush()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
