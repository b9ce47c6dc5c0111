"""What an attacker may do to each feature."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import numpy as np
import tomli_w

from stockade.core.columns import Columns
from stockade.core.errors import StockadeError, quote_some, require_choice
from stockade.core.files import PathLike, parse_toml, read_toml, replace_atomically
from stockade.core.limits import Limits
from stockade.core.text import fold_text

DIRECTIONS = ("both", "add", "remove")
SETTINGS = ("range", "direction", "integer", "cost", "fixed")

Rule = dict[str, Any]


class ThreatModel:
    """What an attacker may do. One edit changes one feature, to any value that these rules allow.

    The keyword arguments apply to every feature; `features` overrides them.

    Parameters
    ----------
    features : mapping from a name, a pattern (`*`, `?`) or a position to a mapping of the settings below.
        Patterns apply in order; a feature's own entry applies last.
    range : (low, high), in the data's own units. By default a column of 0 and 1 flips; others span
        [0, 1] if all of X does, and otherwise the range seen.
    direction : "both" (default), "add" (values only rise) or "remove" (values only fall).
    integer : whether edited values must be whole numbers.
    cost : what one edit counts for; 1 by default.
    fixed : whether the feature is out of the attacker's reach.

    Examples
    --------
    >>> threat = ThreatModel({"word_*": {"direction": "add"}, "sender_age": {"fixed": True}})
    >>> ThreatModel.from_toml(threat.to_toml()) == threat
    True
    """

    def __init__(
        self,
        features: Mapping[Any, Mapping[str, Any]] | None = None,
        *,
        range: Sequence[float] | None = None,
        direction: str | None = None,
        integer: bool | None = None,
        cost: float | None = None,
        fixed: bool | None = None,
    ) -> None:
        if not isinstance(features, Mapping | None):
            raise StockadeError("The threat model's features must map each name or pattern to its settings.")
        given = zip(SETTINGS, (range, direction, integer, cost, fixed), strict=True)
        self.default = _checked("default", {name: value for name, value in given if value is not None})
        self.features = {str(key): _checked(str(key), rule) for key, rule in (features or {}).items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ThreatModel) and self.to_toml() == other.to_toml()

    def __hash__(self) -> int:
        return hash(self.to_toml())

    def __repr__(self) -> str:
        parts = [repr(self.features)] if self.features else []
        return f"ThreatModel({', '.join(parts + [f'{name}={value!r}' for name, value in self.default.items()])})"

    def to_toml(self) -> str:
        return tomli_w.dumps({"default": self.default, "features": self.features})

    @classmethod
    def from_toml(cls, text: str) -> "ThreatModel":
        return cls._from_tables(parse_toml(text, "The threat model"))

    @classmethod
    def _from_tables(cls, tables: dict[str, Any]) -> "ThreatModel":
        if unknown := sorted(set(tables) - {"default", "features"}):
            raise StockadeError(
                f"Unknown threat entry {quote_some(unknown)}; put settings under [default] or [features.NAME]."
            )
        return cls(tables.get("features"), **_checked("default", tables.get("default", {})))

    def write(self, path: PathLike) -> None:
        with replace_atomically(path) as file:
            file.write(self.to_toml().encode())

    @classmethod
    def read(cls, path: PathLike) -> "ThreatModel":
        tables = read_toml(path)
        try:
            return cls._from_tables(tables)
        except StockadeError as error:
            raise StockadeError(f"{path}: {error}") from None

    def resolve(self, columns: Columns) -> Limits:
        """Apply the rules to these columns."""
        count = len(columns.names)
        lower, upper, integer = columns.lower.copy(), columns.upper.copy(), columns.integer.copy()
        direction, cost, fixed = np.full(count, "both", "U6"), np.ones(count), np.zeros(count, bool)
        categorical = columns.categorical
        for entry, rule, matched in self._matches(columns.names):
            ordered = {"range", "integer"} & set(rule) or rule.get("direction", "both") != "both"
            if ordered and entry is not None and categorical[matched].all():
                raise StockadeError(f"Threat entry {entry!r} is categorical; it takes only cost and fixed.")
            numeric = matched[~categorical[matched]]
            if "range" in rule:
                lower[numeric], upper[numeric] = rule["range"]
                # A flag is a whole number by default, but not in a range that holds none.
                integer[numeric] &= math.ceil(rule["range"][0]) <= rule["range"][1]
            for name, values, where in (
                ("integer", integer, numeric),
                ("direction", direction, numeric),
                ("cost", cost, matched),
                ("fixed", fixed, matched),
            ):
                if name in rule:
                    values[where] = rule[name]
        lower, upper = np.where(integer, np.ceil(lower), lower), np.where(integer, np.floor(upper), upper)
        movable = ~fixed & (lower <= upper)
        rises, falls = movable & (direction != "remove"), movable & (direction != "add")
        return Limits(np.arange(count + 1), lower, np.maximum(lower, upper), integer, rises, falls, cost)

    def _matches(self, names: Sequence[str]) -> list[tuple[str | None, Rule, Any]]:
        """Each rule with the positions it covers, in the order of application."""
        folded = [fold_text(name) for name in names]
        position = {name: index for index, name in enumerate(folded)}
        position |= {name: index for index, name in enumerate(names)}
        patterns: list[tuple[str | None, Rule, Any]] = [(None, self.default, np.arange(len(names)))]
        singles = []
        for entry, rule in self.features.items():
            key = fold_text(entry)
            index = position.get(entry, position.get(key))
            if index is None and key.isdecimal() and len(key) < 12 and int(key) < len(names):
                index = int(key)
            if index is not None:
                singles.append((entry, rule, np.array([index])))
            elif matched := [index for index, name in enumerate(folded) if fnmatchcase(name, key)]:
                patterns.append((entry, rule, np.array(matched)))
            else:
                raise StockadeError(f"Threat entry {entry!r} matches no feature; the features are {quote_some(names)}.")
        return [*patterns, *singles]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(value) < 1e300  # type: ignore[operator]


def _checked(entry: str, rule: Any) -> Rule:
    """A plain copy of one entry's settings, or an error that names the entry."""
    where = f"Threat entry {entry!r}"
    if not isinstance(rule, Mapping):
        raise StockadeError(f"{where} must be a table of settings: {', '.join(SETTINGS)}.")
    checked: Rule = {}
    for name, value in rule.items():
        require_choice(f"{where}: a setting", name, SETTINGS)
        if name == "range":
            pair = isinstance(value, list | tuple | np.ndarray) and len(value) == 2
            if not pair or not all(map(_is_number, value)):
                raise StockadeError(f"{where}: range must be two finite numbers, such as [0, 10].")
            if value[0] > value[1]:
                raise StockadeError(f"{where}: range {list(value)} is reversed; put the lower end first.")
            checked[name] = [float(end) for end in value]
        elif name == "direction":
            checked[name] = fold_text(value)
            require_choice(f"{where}: direction", checked[name], DIRECTIONS)
        elif name == "cost":
            if not _is_number(value) or value <= 0:
                raise StockadeError(f"{where}: cost is {value!r}; use a finite number above zero.")
            checked[name] = float(value)
        elif isinstance(value, bool | np.bool_):
            checked[name] = bool(value)
        else:
            raise StockadeError(f"{where}: {name} is {value!r}; use true or false.")
    return checked
