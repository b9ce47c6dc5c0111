"""Which Python objects are tables. Asking imports neither Arrow nor any dataframe library."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeGuard


class Shaped(Protocol):
    """A pandas, Polars or Arrow table, a record batch, or a dense or sparse matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Record: TypeAlias = Mapping[Any, Any]
TableLike: TypeAlias = Shaped | Record | Sequence[Record]


def is_records(item: object) -> TypeGuard[Sequence[Record]]:
    """Whether this is a list with a dict for each row."""
    return isinstance(item, list | tuple) and len(item) > 0 and all(isinstance(row, Mapping) for row in item)


def is_table(item: object) -> TypeGuard[TableLike]:
    """Whether this is a dataframe, a matrix, a dict of columns, a dict for one row or a list of such dicts."""
    if isinstance(item, Mapping) or is_records(item):
        return True
    return len(getattr(item, "shape", ())) == 2  # testing for the protocol takes longer than scoring a row
