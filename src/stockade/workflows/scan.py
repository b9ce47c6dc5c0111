"""Scoring table files, a piece at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stockade.core.arrays import Array
from stockade.core.files import PathLike
from stockade.models.detector import Detector
from stockade.readers.table import Table
from stockade.readers.tables import stream_table


@dataclass(frozen=True, eq=False)
class Scanned:
    table: Table
    values: Array
    scores: Array
    notes: list[str]


def scan_tables(detector: Detector, paths: Sequence[PathLike], header: bool | None = None) -> Iterator[Scanned]:
    recipe = detector.recipe
    for path in paths:
        for table in stream_table(path, header, recipe.columns.names):
            notes: list[str] = []
            values = recipe.values(table, notes)
            yield Scanned(table, values, detector.scorer.scores(recipe.encode(values)), notes)
