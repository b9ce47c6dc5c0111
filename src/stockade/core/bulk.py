"""Deciding when compiled loops are worth loading. That takes half a second, so they pay only for work in bulk."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

Loop = TypeVar("Loop", bound=Callable[..., None])

BATCH_ROWS = 16  # fewer are a server's usual request, which must never wait for Numba
CELLS_PER_MESSAGE = 1000  # an uncompiled loop over this many loses about as much time as one message does


@dataclass
class Workload:
    """Counts one kind of work in this process. It is bulk once doing it uncompiled has cost as much as loading would.

    Work adds up over calls, because a large input often comes in small blocks.
    """

    bulk_from: float
    loops: str | None = None  # the module of the compiled loops: once it is loaded, they suit any input
    done: float = 0

    def add(self, work: float) -> None:
        self.done += work

    def add_rows(self, n_rows: int, work_per_row: int) -> None:
        if n_rows >= BATCH_ROWS:
            self.add(n_rows * work_per_row)

    def expect_bulk(self) -> None:
        """For a process that knows beforehand."""
        self.add(self.bulk_from)

    @contextmanager
    def expecting_little(self) -> Iterator[None]:
        """For a job that is known to end before compiling could pay."""
        usual = self.bulk_from
        self.bulk_from = math.inf
        try:
            yield
        finally:
            self.bulk_from = usual

    @property
    def is_bulk(self) -> bool:
        return self.done >= self.bulk_from or self.loops in sys.modules


MESSAGES = Workload(bulk_from=1000)


def compiled_in_bulk(*helpers: Callable[..., Any]) -> Callable[[Loop], Loop]:
    """Compiles a loop for mail in bulk. It runs as plain Python until then.

    The loop runs over its first argument and fills in an array.
    `helpers` are the functions of its own module that it calls. The results are the same to the bit either way.
    """

    def decorate(loop: Loop) -> Loop:
        @cache
        def compiled() -> Loop:
            from stockade.core.jit import compiled_exactly

            return compiled_exactly(loop, helpers)

        @wraps(loop)
        def run(*arguments: Any) -> None:
            if not MESSAGES.is_bulk:
                MESSAGES.add(arguments[0].size / CELLS_PER_MESSAGE)
            if MESSAGES.is_bulk:
                compiled()(*arguments)
            else:  # a memoryview gives Python's own numbers, which are faster one at a time than NumPy's
                loop(*[given.data if isinstance(given, np.ndarray) else given for given in arguments])

        return cast(Loop, run)

    return decorate
