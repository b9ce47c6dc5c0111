"""Whether this process reads mail in bulk. Compiled loops take half a second to load, so they pay only then."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

Loop = TypeVar("Loop", bound=Callable[..., None])

BULK_MESSAGES = 1000
CELLS_PER_MESSAGE = 1000  # an uncompiled loop over this many loses about as much time as one message does

_n_messages = 0.0


def count_messages(count: float = 1) -> None:
    global _n_messages
    _n_messages += count


def expect_bulk() -> None:
    """For a process that knows beforehand."""
    count_messages(BULK_MESSAGES)


def is_bulk() -> bool:
    return _n_messages >= BULK_MESSAGES


def compiled_in_bulk(*helpers: Callable[..., Any]) -> Callable[[Loop], Loop]:
    """For a loop over its first argument that fills in an array. It runs as plain Python until compiling pays.

    `helpers` are the functions of its own module that it calls. The results are the same to the bit either way.
    """

    def decorate(loop: Loop) -> Loop:
        @cache
        def compiled() -> Loop:
            from stockade.core.jit import compiled_exactly

            return compiled_exactly(loop, helpers)

        @wraps(loop)
        def run(*arguments: Any) -> None:
            if not is_bulk():
                count_messages(arguments[0].size / CELLS_PER_MESSAGE)
            if is_bulk():
                compiled()(*arguments)
            else:  # a memoryview gives Python's own numbers, which are faster one at a time than NumPy's
                loop(*[own.data if isinstance(own, np.ndarray) else own for own in arguments])

        return cast(Loop, run)

    return decorate
