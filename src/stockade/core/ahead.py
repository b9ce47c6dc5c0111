"""Working on the next items of a stream while the caller uses the present one."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from stockade.core.processes import in_order
from stockade.core.progress import inherit_listener

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], n_threads: int) -> Iterator[Result]:
    """A lazy, ordered `map` on threads, for a function that releases the GIL. A single item starts none."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or n_threads < 2:
        yield from map(function, chain(first, items))
        return
    pool = ThreadPoolExecutor(n_threads, initializer=inherit_listener())
    try:
        yield from in_order((pool.submit(function, item) for item in chain(first, items)), 4 * n_threads)
    finally:
        pool.shutdown(cancel_futures=True)
