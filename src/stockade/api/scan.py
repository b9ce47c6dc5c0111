"""`stockade.scan`, and the batches behind it, which the command of that name prints."""

from collections.abc import Generator, Iterator, Sequence
from contextvars import copy_context

from stockade.api.arguments import as_detector
from stockade.core.files import PathLike
from stockade.core.notes import audience
from stockade.core.parallel.processes import cluster
from stockade.detector.detector import Detector
from stockade.detector.verdicts import Verdict, Verdicts


def scan(
    detector: Detector | PathLike,
    *inputs: object,
    explain: bool = False,
    header: bool | None = None,
    n_jobs: int = -1,
    scheduler: object = None,
) -> Iterator[Verdict]:
    """Stream a `Verdict` for each row, message or PDF. Each keyword is an option of `stockade scan`.

    Parameters
    ----------
    detector : a `Detector`, or the path of a model file.
    inputs : paths; pandas, Polars or Arrow tables; a dict for one row; bytes or `email` messages; or lists of those.
    explain : add the features behind each verdict, and its guarantee.
    header : whether table files start with names; judged by the rows by default.
    n_jobs, scheduler : the cores to use; or a Dask cluster's address or `Client`.
    """
    batches = scan_batches(detector, inputs, explain=explain, header=header, n_jobs=n_jobs, scheduler=scheduler)
    # The cluster is in force only while a batch is being made, and not in the caller's loop.
    context = copy_context()
    try:
        while (batch := context.run(next, batches, None)) is not None:
            yield from batch
    finally:
        context.run(batches.close)


def scan_batches(
    detector: Detector | PathLike,
    inputs: Sequence[object],
    *,
    explain: bool = False,
    header: bool | None = None,
    n_jobs: int = -1,
    scheduler: object = None,
) -> Generator[Verdicts, None, None]:
    loaded = as_detector(detector)
    with cluster(scheduler):
        for batch in loaded.scan(inputs, header, explain, n_jobs):
            audience().notes(batch.notes)
            yield batch
