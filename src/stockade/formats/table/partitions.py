"""Tables that come in partitions, which a Dask cluster's workers can read for themselves."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from stockade.core.parallel.processes import cluster_client, in_order, lost_work_explained, on_cluster
from stockade.core.progress import report_progress
from stockade.formats.table.files.arrow import is_parquet_folder, parquet_parts, with_partition
from stockade.formats.table.frames import is_dask_frame
from stockade.formats.table.reading import partition_table, stream_table
from stockade.formats.table.table import Table, concatenate

Result = TypeVar("Result")


def reads_on_cluster(sources: Sequence[object]) -> bool:
    """Whether there is a cluster, and each of these is a Dask dataframe or a folder of Parquet parts."""
    return on_cluster() and len(sources) > 0 and all(map(_is_partitioned, sources))


def _is_partitioned(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return Path(source).is_dir() and is_parquet_folder(str(source))
    return is_dask_frame(source)


@dataclass(frozen=True, eq=False)
class Partitions:
    """The partitions of some tables. Each is read anew on a worker whenever it is needed."""

    tables: list[Any]  # each a `Table` that Dask has delayed

    @classmethod
    def of(cls, sources: Sequence[Any]) -> "Partitions":
        from dask import delayed

        tables = []
        for source in sources:
            if is_dask_frame(source):
                tables += [delayed(partition_table)(frame, number) for number, frame in enumerate(source.to_delayed())]
            else:
                tables += [
                    delayed(partial(_of_part, path.absolute(), str(path), cells))()
                    for path, cells in parquet_parts(str(source))
                    if _has_rows(path)
                ]
        return cls(tables)

    def futures(self) -> Iterator[Any]:
        """Start reading each partition, as it is asked for."""
        return map(cluster_client().compute, self.tables)

    def map(self, function: Callable[[Table], Result], task: str) -> Iterator[Result]:
        """Apply a function to each partition on the workers, a few at a time. `task` names that in progress reports."""
        from dask import delayed

        client = cluster_client()
        with lost_work_explained():
            futures = map(client.compute, map(delayed(function), self.tables))
            for done, result in enumerate(in_order(futures, 1 + sum(client.nthreads().values())), 1):
                yield result
                report_progress(task, done, len(self.tables))


def _has_rows(path: Path) -> bool:
    import pyarrow.parquet

    return bool(pyarrow.parquet.read_metadata(path).num_rows)


def _of_part(path: Path, name: str, cells: dict[str, str]) -> Table:
    """A worker's own folder may be another, so it is given the whole path."""
    table = concatenate(list(stream_table(path)))
    return with_partition(replace(table, sources=(name,)), cells)
