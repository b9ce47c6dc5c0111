"""One outer level of threads, over serial code that releases the GIL."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

from stockade.core.progress import inherit_listener

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes longer than a small fit, so it is done once."""
    import scipy.linalg  # noqa: F401 - it brings its own BLAS, which must be loaded to be found

    return ThreadpoolController()


@contextmanager
def thread_map(n_jobs: int | None) -> Iterator[Mapper]:
    """Yield an ordered `map`. BLAS stays on one thread, so results do not depend on the thread count.

    joblib's own dispatcher polls every 10 ms, which is longer than a whole step of the feature search.
    """
    workers = effective_n_jobs(n_jobs)
    with _blas().limit(limits=1, user_api="blas"):
        if workers == 1:
            yield map
            return
        pool = ThreadPoolExecutor(workers, initializer=inherit_listener())
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)
