"""Where labelled data comes from: tables with a label column, or two sets of messages or PDFs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.core.options import flag, record_from
from stockade.formats.documents.finding import as_list, is_documents, path_of
from stockade.formats.documents.takeout import split_labels
from stockade.formats.table.objects import is_table

_ALWAYS_HONOURED = ("recipe", "n_jobs")

TABLE_OPTIONS = ("tables", "label", "positive", "negative", "ignore", "header")


@dataclass(frozen=True)
class Sources:
    """The user's data, and their words on how to read it. Columns are names or positions, as text."""

    tables: Sequence[object] = ()
    label: str | None = None
    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    ignore: Sequence[str] = ()
    header: bool | None = None
    text: Sequence[str] = ()
    date: str | None = None
    group: str | None = None
    weight: str | None = None
    y: object = None  # the labels of the rows, where no column holds them
    malicious: Sequence[object] = ()
    benign: Sequence[object] = ()
    recipe: str | None = None  # the name of a kind
    n_jobs: int = -1

    def __post_init__(self) -> None:
        if not (len(self.tables) or self.documents):
            raise StockadeError("Give either tables with --label, or mail or PDFs with --malicious and --benign.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Sources":
        """From the options of a command or a function, in which one value may stand for a list of one."""
        given = {name: value for name, value in options.items() if value is not None}
        given["tables"] = [table for item in given.get("tables", ()) for table in as_tables(item)]
        for name in given.keys() & {"label", "date", "group", "weight"}:
            given[name] = str(given[name])
        for name in given.keys() & {"positive", "negative", "ignore", "text"}:
            given[name] = as_texts(given[name])
        for name in given.keys() & {"malicious", "benign"}:
            given[name] = as_list(given[name])
        return record_from(cls, given)

    @property
    def documents(self) -> list[object]:
        return [*self.malicious, *self.benign]

    @property
    def paths(self) -> list[PathLike]:
        """The inputs that no output may overwrite."""
        return paths_among([*self.tables, *self.documents])

    def honour_only(self, *names: str, reading: str) -> None:
        """Refuse every other option that was given. Each reader calls this, so that no option is silently ignored."""
        for field in fields(self):
            value = getattr(self, field.name)
            given = len(value) > 0 if field.default == () else value is not field.default
            if given and field.name not in (*names, *_ALWAYS_HONOURED):
                option = {"tables": "A table", "y": "y"}.get(field.name, flag(field.name))
                raise StockadeError(f"{option} does not apply to {reading}; leave it out.")


def as_tables(given: object) -> list[object]:
    """None, one table or path, or a list of those. A list of rows is one table."""
    if given is None:
        return []
    if isinstance(given, list | tuple) and (not given or is_documents(given) or _is_whole_table(given[0])):
        return list(given)
    return [given]


def _is_whole_table(item: object) -> bool:
    return is_table(item) and not isinstance(item, Mapping | list | tuple)


def paths_among(inputs: Iterable[object]) -> list[PathLike]:
    """The files and folders that these inputs name."""
    return [split_labels(path)[0] for path in map(path_of, inputs) if path is not None]


def as_texts(values: object) -> list[str]:
    """None, one value or several."""
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [str(values)]
    return [str(value) for value in values]
