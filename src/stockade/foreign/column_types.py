"""The model decides what a column holds: what a file's cells stand for, and when the rows do not fit the model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stockade.core.errors import StockadeError, quote_some
from stockade.core.notes import audience
from stockade.core.text import fold_text
from stockade.foreign.base import ColumnFacts, Levels, has_words
from stockade.foreign.inputs import Inputs, ModelColumns
from stockade.foreign.pipelines import ENCODERS
from stockade.foreign.unwrapped import UnwrappedModel
from stockade.formats.table.cells import is_value
from stockade.formats.table.coding import LEAST_ROWS_TO_DOUBT
from stockade.formats.table.table import Table


def takes_categories(model: UnwrappedModel) -> bool:
    """Whether some column of a file must be kept as it is written, even if it looks like numbers."""
    try:
        return bool(model.facts(model.width or 0).categories) or any(True for _ in _encoders(model.model, set()))
    except StockadeError:  # it cannot tell which columns those are before it has seen rows
        return True


def spellings_in_file(model: UnwrappedModel, given: ModelColumns, facts: ColumnFacts) -> Levels:
    """For the columns whose categories the model does not state, those that a file's cells stand for."""
    table = given.source
    if not isinstance(table, Table) or table.given is not None:
        return {}
    unlisted = [position for position, known in facts.categories.items() if not known]
    spellings = dict(model.final.spelled({position: table.written(position).texts for position in unlisted}))
    for encoder in _encoders(model.model, set()):
        names = getattr(encoder, "feature_names_in_", [""] * len(encoder.categories_))
        for name, categories in zip(names, encoder.categories_, strict=True):
            known = categories.tolist()
            if name in table.names:
                spellings[table.names.index(name)] = known
            elif not any(set(known) <= set(stated) for stated in facts.categories.values()):
                _require_plain_words(known)
    return spellings


def _encoders(part: Any, visited: set[int]) -> Iterator[Any]:
    """Every fitted encoder of categories in a model, however deep it lies in ensembles and pipelines."""
    if id(part) in visited:
        return
    visited.add(id(part))
    if isinstance(part, ENCODERS):
        yield from [part] if hasattr(part, "categories_") else []
    elif isinstance(part, list | tuple):
        for inner in part:
            yield from _encoders(inner, visited)
    elif hasattr(part, "get_params") or type(part).__module__.startswith("sklearn.calibration"):
        for inner in vars(part).values():
            yield from _encoders(inner, visited)


def _require_plain_words(known: list[Any]) -> None:
    """An encoder whose column is not known gets a file's cells by their look, and "445" looks like a number."""
    if like_numbers := [level for level in known if isinstance(level, str) and is_value(fold_text(level))]:
        raise StockadeError(
            f"The model takes {quote_some(like_numbers)} as text, and does not say in which column of the file; "
            "audit it in Python, on a dataframe with the types of training."
        )


def require_fitting_cells(model: UnwrappedModel, inputs: Inputs, facts: ColumnFacts) -> None:
    """Refuse columns that the model would take without a word, and make nothing of."""
    names = inputs.columns.names
    worded = [
        names[position]
        for position, levels in inputs.levels.items()
        if has_words(levels) and position not in facts.categories
    ]
    if worded and model.is_booster:
        raise StockadeError(
            f"The column {quote_some(worded)} holds words, but the model was fitted on numbers there; "
            "encode it as in training."
        )
    _note_unreadable_cells(inputs)
    if inputs.values.shape[0] < LEAST_ROWS_TO_DOUBT:
        return
    present = {position: inputs.present(position) for position in facts.categories if position in inputs.levels}
    for position, found in present.items():
        known = facts.categories[position]
        if found and _knows_none(model, position, found, known):
            expected = f", but only such as {known[:3]!r:.100}" if known else ""
            raise StockadeError(
                f"The model knows none of the values in the column {names[position]!r}, such as {found[:3]!r:.100}"
                f"{expected}; spell them as in training, and give them the same type."
            )


def without_refused_categories(model: UnwrappedModel, inputs: Inputs) -> Inputs:
    """Read a file's new categories as blanks if the library would refuse them, as the user's own program must."""
    table = inputs.given.source
    if model.steps or not model.final.refuses_new_categories or not isinstance(table, Table) or table.given is not None:
        return inputs
    for position, known in model.final.listed.items():
        if new := inputs.levels[position][len(known) :]:
            name = table.names[position]
            audience().notes([f"Column {name!r}: categories that training lacked count as blank: {quote_some(new)}."])
            inputs = inputs.keeping_categories(position, len(known))
    return inputs


def _knows_none(model: UnwrappedModel, position: int, found: list[Any], known: list[Any]) -> bool:
    return set(known).isdisjoint(found) if model.steps else model.final.knows_none_of(position, found, known)


def _note_unreadable_cells(inputs: Inputs) -> None:
    table = inputs.given.source
    if not isinstance(table, Table):
        return
    for position in np.flatnonzero(~inputs.columns.categorical & np.isnan(inputs.values).any(axis=0)).tolist():
        unreadable = table.numbers(position).unreadable
        if unreadable is not None:
            where = f"{unreadable.sum():,}, the first at {table.place(int(unreadable.argmax()))}"
            audience().notes([f"Column {table.names[position]!r}: cells that are not numbers count as blank: {where}"])
