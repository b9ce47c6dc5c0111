"""Moved to `Table.texts`."""

from stockade.formats.table.table import Table


def read_texts(table: Table, position: int) -> list[str]:
    return table.texts(position)
