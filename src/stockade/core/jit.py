"""The one way in which this package compiles a function.

A first run waits for the compiler, so prefer `in_place` and `inlined`. Code that makes arrays must count references to
all the arrays that it handles, which about doubles the time to compile it.
"""

import gc
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from stockade.core.progress import announce

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},  # lets sums vectorise while infinity and NaN keep their meaning
    # A fresh caller would otherwise use its callee's own code, and a cached one a copy that may add in another order.
    "forceinline": True,
    "no_cfunc_wrapper": True,  # unused, and slow to compile
}
_UNCOUNTED = _OPTIONS | {"_nrt": False}  # no counting of references, and so no new arrays


class _WhileCompiling(event.Listener):
    """Tells the user of the wait, and pauses the garbage collector, which would take a seventh of it."""

    depth = 0  # callees are compiled within their caller, and under Numba's one lock
    was_collecting = False

    def on_start(self, started: Any) -> None:
        if _is_ours(started):
            announce("Compiling inner loops for this machine. It takes up to 30 seconds; later runs reuse the result.")
            if not self.depth:
                self.was_collecting = gc.isenabled()
                gc.disable()
            self.depth += 1

    def on_end(self, ended: Any) -> None:
        if _is_ours(ended):
            self.depth -= 1
            if not self.depth and self.was_collecting:
                gc.enable()


def _is_ours(compiling: Any) -> bool:
    return str(compiling.data["dispatcher"].py_func.__module__).startswith("stockade.")


event.register("numba:compile", _WhileCompiling())


def compiled(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk where some folder is writable."""
    return _compile(function, _OPTIONS)


def in_place(function: Function) -> Function:
    """Like `compiled`, for a function that makes and returns no array, and calls only `inlined` or `in_place` ones."""
    return _compile(function, _UNCOUNTED)


def helper(function: Function) -> Function:
    """For a function that only compiled ones call. It is built into them, which compiles faster."""
    return _build_in(function, _OPTIONS)


def inlined(function: Function) -> Function:
    """For a helper that makes no array. Counting references would take most of its time."""
    return _build_in(function, _UNCOUNTED)


def compiled_exactly(function: Function, helpers: Iterable[Callable[..., Any]]) -> Function:
    """With Python's own rounding, for a function that also runs uncompiled. It may call the plain `helpers`."""
    for callee in helpers:
        register_jitable(callee)
    return _compile(function, _OPTIONS | {"fastmath": False})


class _OptionalCache(FunctionCache):
    """Numba's cache on disk, which the work goes on without if the disk is full or the cache cannot be read."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Numba unpickles an index before it sees that it is stale, and a type there may be gone
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            # The index is written first, and may now point at an older release's code.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()


def is_cached(dispatcher: Any) -> bool:
    """Whether this compiled function is kept on disk."""
    return isinstance(dispatcher._cache, _OptionalCache)


def _compile(function: Function, options: dict[str, Any]) -> Function:
    dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _OptionalCache(function)
    return cast(Function, dispatcher)


def _build_in(function: Function, options: dict[str, Any]) -> Function:
    """Let compiled functions call this one, and leave it plain for Python, whose way in is slow to compile.

    `register_jitable` does the same, but compiles the function again for each set of options among its callers.
    """
    options = options | {"no_cpython_wrapper": True}
    dispatcher = numba.njit(**options)(function)
    callee = update_wrapper(partial(function), function)
    vars(callee).update(_numba_type_=numba.typeof(dispatcher), dispatcher=dispatcher)  # the type's own link is weak
    return cast(Function, callee)
