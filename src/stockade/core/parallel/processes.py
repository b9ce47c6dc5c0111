"""Spreading batches of Python work over processes: this machine's, or a Dask cluster's."""

import gc
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, Generic, Protocol, TypeVar

from stockade.core.errors import StockadeError

Shared = TypeVar("Shared")
Batch = TypeVar("Batch")
Result = TypeVar("Result")
Promised = TypeVar("Promised", covariant=True)

SOLO_SECONDS = 0.25  # starting processes takes about this long, so shorter jobs never do
WATCH_SECONDS = 0.5
_AFTER_A_LOSS = "no model file was changed. Give the workers more memory or smaller partitions, and try again."

_cluster: ContextVar[Any] = ContextVar("cluster", default=None)
_shared: Any = None  # in a local worker


@contextmanager
def cluster(scheduler: Any) -> Iterator[None]:
    """Run the enclosed searches, comparisons, audits and scans on a Dask cluster, given its address or a `Client`."""
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise StockadeError("A cluster needs Dask; install Stockade with its dask extra.") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False) if isinstance(scheduler, str) else scheduler
    except (OSError, ValueError) as error:
        raise StockadeError(
            f"No Dask scheduler answers at {scheduler} ({str(error)[:80]}); check the address."
        ) from None
    token = _cluster.set(client)
    try:
        yield
    finally:
        _cluster.reset(token)
        if client is not scheduler:
            client.close()


def on_cluster() -> bool:
    return _cluster.get() is not None


def cluster_client() -> Any:
    """The Dask client of the enclosing `cluster`."""
    return _cluster.get()


@contextmanager
def lost_work_explained() -> Iterator[None]:
    """Dask tries a task again on other workers, and gives up when it has taken several down with it."""
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker:
        raise StockadeError(f"Workers kept dying on one partition; {_AFTER_A_LOSS}") from None


def unless_a_worker_is_lost(work: Callable[[], Result]) -> Result:
    """Do work that ties all the workers together, and that would wait for a lost one for ever."""
    from concurrent.futures import Future, wait
    from threading import Thread

    client = _cluster.get()
    workers = set(client.nthreads())
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            with client.as_current():
                outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=copy_context().run, args=[run], daemon=True).start()
    while not wait([outcome], WATCH_SECONDS).done and workers <= set(client.nthreads()):
        pass
    if outcome.done() and outcome.exception() is None:
        return outcome.result()
    time.sleep(WATCH_SECONDS)  # the other workers may notice a loss before the scheduler does
    if lost := workers - set(client.nthreads()):
        raise StockadeError(f"The worker at {min(lost)} was lost during the fit; {_AFTER_A_LOSS}")
    return outcome.result()


def map_batches(
    function: Callable[[Shared, Batch], Result],
    shared: Shared,
    batches: Iterable[Batch],
    n_jobs: int = -1,
    is_long: bool = False,
) -> Iterator[Result]:
    """`function(shared, batch)` for each batch, lazily and in order. `shared` goes to each worker once.

    Workers start once the job has taken a while, or at once if it is known that it `is_long`.
    """
    if on_cluster():
        with remote(shared) as workers:
            yield from workers.map(function, batches)
        return
    batches = iter(batches)
    if is_long and n_jobs != 1:
        yield from _local(function, shared, batches, n_jobs)
    spent = 0.0
    for batch in batches:
        start = time.monotonic()
        result = function(shared, batch)
        spent += time.monotonic() - start
        yield result
        if spent > SOLO_SECONDS and n_jobs != 1:
            yield from _local(function, shared, batches, n_jobs)


class Remote(Generic[Shared]):
    """A cluster's workers, each with a copy of some shared data."""

    def __init__(self, client: Any, shared: Shared) -> None:
        self.client = client
        # Held by the scheduler as a task, so that it outlives any worker.
        self.shared = client.submit(_unboxed, _Box(shared), pure=False)

    def map(self, function: Callable[[Shared, Batch], Result], batches: Iterable[Batch]) -> Iterator[Result]:
        ahead = 4 * max(1, sum(self.client.nthreads().values()))
        from distributed import Future

        # A batch that is a future is on a worker already.
        boxes = (self.client.submit(_Box, batch) if isinstance(batch, Future) else _Box(batch) for batch in batches)
        return in_order(
            (self.client.submit(_call_boxed, function, self.shared, box, pure=False) for box in boxes),
            ahead,
        )


@contextmanager
def remote(shared: Shared) -> Iterator[Remote[Shared]]:
    """Send `shared` to the cluster for as long as the block runs."""
    import warnings

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        workers = Remote(_cluster.get(), shared)
    try:
        yield workers
    finally:
        workers.shared.release()


class _Box:
    """Keeps Dask from searching a value for tasks, and from rebuilding its tuples."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unboxed(box: _Box) -> Any:
    return box.value


def _call_boxed(function: Callable[[Any, Any], Any], shared: Any, batch: _Box) -> Any:
    return function(shared, batch.value)


def collect_garbage_seldom() -> None:
    """For a process of our own that works through batches. Their objects die by themselves, and hold few cycles."""
    gc.freeze()
    gc.set_threshold(20_000)


def _keep(shared: Any) -> None:
    import signal

    global _shared
    _shared = shared
    collect_garbage_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle


def _call(function: Callable[[Any, Any], Any], batch: Any) -> Any:
    return function(_shared, batch)


def _local(
    function: Callable[[Shared, Batch], Result], shared: Shared, batches: Iterator[Batch], n_jobs: int
) -> Iterator[Result]:
    from joblib import effective_n_jobs
    from joblib.externals.loky import ProcessPoolExecutor

    if (workers := effective_n_jobs(n_jobs)) == 1:
        yield from (function(shared, batch) for batch in batches)
        return
    pool = ProcessPoolExecutor(workers, initializer=_keep, initargs=(shared,), env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        yield from in_order((pool.submit(_call, function, batch) for batch in batches), 3 * workers)
    finally:
        pool.shutdown(kill_workers=True)


class _Future(Protocol[Promised]):
    """Dask's future, or the standard library's."""

    def result(self) -> Promised: ...


def in_order(futures: Iterator[_Future[Result]], ahead: int) -> Iterator[Result]:
    """Keeps only a few batches in flight, so memory stays flat however many there are."""
    pending: deque[_Future[Result]] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) >= ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
