"""Option records, which the command line and the Python functions fill under the same names."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")


def record_from(record: type[Record], options: Mapping[str, Any]) -> Record:
    """A dataclass filled with the options that it has fields for. An option of None keeps the field's default."""
    names = (field.name for field in fields(record))
    return record(**{name: options[name] for name in names if options.get(name) is not None})


def flag(name: str) -> str:
    """An option as it is spelled on the command line."""
    return "--" + name.replace("_", "-")
