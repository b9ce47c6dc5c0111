"""The one way in which this package compiles a function."""

from collections.abc import Callable, Iterable
from contextlib import suppress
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


class _CompileNotice(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("stockade."):
            announce("Compiling inner loops for this machine. It takes 5 to 30 seconds; later runs reuse the result.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def compiled(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk where some folder is writable."""
    return _compile(function, _OPTIONS)


def helper(function: Function) -> Function:
    """For a function that only compiled ones call. It is built into them, which compiles faster."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """For a helper of inner loops that makes no array. Counting references would take most of its time."""
    return _compile(function, _OPTIONS | {"_nrt": False})


def compiled_exactly(function: Function, helpers: Iterable[Callable[..., Any]]) -> Function:
    """With Python's own rounding, for a function that also runs uncompiled. It may call the plain `helpers`."""
    for callee in helpers:
        register_jitable(callee)
    return _compile(function, _OPTIONS | {"fastmath": False})


class _OptionalCache(FunctionCache):
    """Numba's cache on disk, which the work goes on without if the disk is full."""

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            # The index is written first, and may now point at an older release's code.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()


def _compile(function: Function, options: dict[str, Any]) -> Function:
    dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _OptionalCache(function)
    return cast(Function, dispatcher)
