"""Things by name, imported only when they are asked for."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TypeVar

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry]):
    """Maps each name to the object at a path such as "package.module:Name".

    Listing the names imports nothing, so `--help` and a mail filter start quickly. A model file can name only what a
    registry holds, so it cannot choose the code that runs.
    """

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._paths = paths

    def __getitem__(self, name: str) -> Entry:
        return resolve_name(self._paths[name])

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def name_of(self, entry: type) -> str | None:
        """The name under which exactly this class stands. A subclass has none."""
        path = f"{entry.__module__}:{entry.__qualname__}"
        return next((name for name, listed in self._paths.items() if listed == path), None)
