"""`stockade.scan`, and the batches behind it, which the command of that name prints."""

from collections.abc import Generator, Iterator, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING

from stockade.api.arguments import as_detector
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.core.notes import audience
from stockade.core.parallel.processes import cluster
from stockade.detector.detector import Detector
from stockade.detector.verdicts import Verdict, Verdicts
from stockade.formats.documents.finding import as_list, read_documents, require_paths

if TYPE_CHECKING:
    from stockade.server.why import ServerFinding


def scan(
    detector: Detector | PathLike,
    *inputs: object,
    explain: bool = False,
    header: bool | None = None,
    n_jobs: int = -1,
    scheduler: object = None,
    config: PathLike | None = None,
    learn: PathLike | None = None,
    user: str | None = None,
) -> Iterator[Verdict]:
    """Stream a `Verdict` for each row, message or PDF. Each keyword is an option of `stockade scan`.

    Parameters
    ----------
    detector : a `Detector`, or the path of a model file.
    inputs : paths; pandas, Polars or Arrow tables; a dict for one row; bytes or `email` messages; or lists of those.
    explain : add the features behind each verdict, and its guarantee.
    header : whether table files start with names; judged by the rows by default.
    n_jobs, scheduler : the cores to use; or a Dask cluster's address or `Client`.
    config, learn, user : a mail server's settings file, its folder of reports, and a recipient. With any of them,
        each verdict is the server's, and its `reason` says why.
    """
    if config or learn or user is not None:
        findings = server_findings(
            detector, inputs, explain=explain, header=header, scheduler=scheduler, config=config, learn=learn, user=user
        )
        yield from (finding.verdict._replace(reason=finding.why) for finding in findings)
        return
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
    """The model's own verdicts, a batch at a time. The keywords are those of `scan`."""
    loaded = as_detector(detector)
    with cluster(scheduler):
        for batch in loaded.scan(inputs, header, explain, n_jobs):
            audience().notes(batch.notes)
            yield batch


def server_findings(
    detector: Detector | PathLike,
    inputs: Sequence[object],
    *,
    explain: bool = False,
    header: bool | None = None,
    scheduler: object = None,
    config: PathLike | None = None,
    learn: PathLike | None = None,
    user: str | None = None,
) -> Iterator["ServerFinding"]:
    """Judge messages as the mail server would, one at a time."""
    from stockade.server.judge import Judge
    from stockade.server.reports.corrections import Corrections
    from stockade.server.why import ServerFinding

    if header is not None or scheduler:
        raise StockadeError("--header and --scheduler do not go with --config, --learn or --user; leave them out.")
    messages = [message for given in inputs for message in as_list(given)]
    require_paths(messages)
    judge = Judge.load(detector, config, learn)
    if learn:
        Corrections.existing(learn).ensure_index()
    for document in read_documents(messages):
        yield ServerFinding.of(judge, document, user or "", explain)
