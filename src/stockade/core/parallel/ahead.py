"""Working on the next items of a stream while the caller uses the present one."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

from stockade.core.parallel.processes import in_order
from stockade.core.progress import inherit_listener

MOST_THREADS = 4  # more would wait for the one that reads the stream

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int) -> Iterator[Result]:
    """A lazy, ordered `map` on threads, for a function that releases the GIL. A single item starts none."""
    items = iter(items)
    first = [] if n_jobs == 1 else list(islice(items, 2))
    if len(first) < 2 or (n_threads := _count_threads(n_jobs)) < 2:
        yield from map(function, chain(first, items))
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(n_threads, initializer=inherit_listener())
    try:
        yield from in_order((pool.submit(function, item) for item in chain(first, items)), 2 * n_threads)
    finally:
        pool.shutdown(cancel_futures=True)


def _count_threads(n_jobs: int) -> int:
    """-1 is every core and -2 all but one, as in joblib, which takes a while to import."""
    return min(n_jobs if n_jobs > 0 else (os.cpu_count() or 1) + 1 + n_jobs, MOST_THREADS)
