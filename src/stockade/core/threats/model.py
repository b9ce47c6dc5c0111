"""What an attacker may do to each feature."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import numpy as np
import tomli_w

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some, require_choice
from stockade.core.files import PathLike, parse_toml, read_toml, replace_atomically
from stockade.core.registry import Registry
from stockade.core.text import fold_text
from stockade.core.threats.actions import Actions
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits

DIRECTIONS = ("both", "add", "remove")
SETTINGS = ("range", "direction", "integer", "cost", "fixed", "blank", "max_change", "group")
NUMERIC_SETTINGS = ("range", "integer", "direction", "max_change")  # they mean nothing for a category

Rule = dict[str, Any]

# Reading tables takes the layers above this one.
_FROM_TABLES = Registry[Callable[..., "ThreatModel"]]({"edits": "stockade.api.threat:threat_from_edits"})


class ThreatModel:
    """What an attacker may do. One edit changes one feature, or one group of them, as far as these rules allow.

    The keyword arguments apply to every feature; `features` overrides them.

    Parameters
    ----------
    features : A mapping from a name, a pattern (`*`, `?`) or a position to a mapping of the settings below.
        Patterns apply in order; a feature's own entry applies last.
    range : The lowest and the highest value that an edit can reach, in the data's own units, such as `[0, 10]`.
        Default: the column's range in training, or else in the audited rows, or [0, 1] if all of those lie in it.
    direction : `"both"`, `"add"` if values can only rise, or `"remove"` if they can only fall.
        Default: `"both"`, but `"add"` for mail and PDFs.
    integer : Whether edited values must be whole numbers.
        Default: true for flags, integer types, and table columns that held only whole numbers.
    cost : What one edit counts for. Hardness is then a total cost. At 0, the feature changes for free. Default: `1`.
    fixed : Whether the feature is out of the attacker's reach. Default: `false`.
    blank : Whether blanking a cell and filling a blank are edits. Unless this is false, an audit also counts a blank
        that could undo `direction` or `max_change`. Default: true in a column that has blanks.
    max_change : How far one edit moves a value: a number, or a share of the value such as `"20%"`. Default: no limit.
    group : A name, or a list of names, in the entries of several features. One edit then moves all the features of a
        group, for the highest of their costs. Default: none.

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
        blank: bool | None = None,
        max_change: float | str | None = None,
        group: str | Sequence[str] | None = None,
    ) -> None:
        if not isinstance(features, Mapping | None):
            raise StockadeError("The threat model's features must map each name or pattern to its settings.")
        given = zip(SETTINGS, (range, direction, integer, cost, fixed, blank, max_change, group), strict=True)
        self.default = _checked("default", {name: value for name, value in given if value is not None})
        self.features = {str(key): _checked(str(key), rule) for key, rule in (features or {}).items()}
        self._with_comments = ""

    @classmethod
    def from_edits(
        cls, edits: Mapping[str, tuple[Any, Any]], *, ignore: str | Sequence[str] = (), header: bool | None = None
    ) -> "ThreatModel":
        """The groups and directions that real changes to some samples show.

        Samples cannot prove a limit, or that a column is fixed. `write` only suggests those, in comments.

        Parameters
        ----------
        edits : mapping from each action's name to two tables or paths: the same samples before and after it.
        ignore, header : the columns that are not features, and whether files start with names, as in `train`.
        """
        return _FROM_TABLES["edits"](edits, ignore, header)

    def annotated(self, introduction: str, suggestions: Mapping[str, Rule]) -> "ThreatModel":
        """The same rules, whose file has this introduction and these settings for each feature in comments."""
        parts = [_commented(introduction), tomli_w.dumps({"default": self.default})]
        for name in {**self.features, **suggestions}:
            entry = tomli_w.dumps({"features": {name: self.features.get(name, {})}})
            suggested = _commented(tomli_w.dumps(suggestions.get(name, {})))
            parts.append((entry if name in self.features else _commented(entry)) + suggested)
        threat = ThreatModel(self.features, **self.default)
        threat._with_comments = "\n".join(parts)
        return threat

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ThreatModel) and self._rules_as_toml() == other._rules_as_toml()

    def __hash__(self) -> int:
        return hash(self._rules_as_toml())

    def __repr__(self) -> str:
        parts = [repr(self.features)] if self.features else []
        return f"ThreatModel({', '.join(parts + [f'{name}={value!r}' for name, value in self.default.items()])})"

    @property
    def has_costs(self) -> bool:
        """Whether some edit counts for more or less than one."""
        return any(rule.get("cost", 1) != 1 for rule in (self.default, *self.features.values()))

    def to_toml(self) -> str:
        """The text of a threat file with these rules."""
        return self._with_comments or self._rules_as_toml()

    def _rules_as_toml(self) -> str:
        return tomli_w.dumps({"default": self.default, "features": self.features})

    @classmethod
    def from_toml(cls, text: str) -> "ThreatModel":
        """The rules in the text of a threat file."""
        return cls._from_tables(parse_toml(text, "The threat model"))

    @classmethod
    def _from_tables(cls, tables: dict[str, Any]) -> "ThreatModel":
        if unknown := sorted(set(tables) - {"default", "features"}):
            raise StockadeError(
                f"Unknown threat entry {quote_some(unknown)}; put settings under [default] or [features.NAME]."
            )
        return cls(tables.get("features"), **_checked("default", tables.get("default", {})))

    def write(self, path: PathLike) -> None:
        """Write the rules as a threat file."""
        with replace_atomically(path) as file:
            file.write(self.to_toml().encode())

    @classmethod
    def read(cls, path: PathLike) -> "ThreatModel":
        """Read a threat file."""
        tables = read_toml(path)
        try:
            return cls._from_tables(tables)
        except StockadeError as error:
            raise StockadeError(f"{path}: {error}") from None

    def resolve(self, columns: Columns) -> Limits:
        """Apply the rules to these columns. Free and shared features are priced as `Actions` describes."""
        limits, actions = self._resolved(columns)
        return actions.priced(limits)

    def actions(self, columns: Columns) -> Actions:
        """The groups and the true prices, for these columns."""
        return self._resolved(columns)[1]

    def _resolved(self, columns: Columns) -> tuple[Limits, Actions]:
        resolution = _Resolution(columns)
        for entry, rule, matched in self._matches(columns.names):
            resolution.apply(entry, rule, matched)
        limits = resolution.limits()
        return limits, resolution.actions(limits.movable)

    def require_plain_prices(self, what: str) -> None:
        """Refuse free features and shared groups, for an attack on words, which takes each edit at one price."""
        for entry, rule in {"default": self.default, **self.features}.items():
            if rule.get("cost") == 0 or len(_group_names(rule.get("group", ""))) > 1:
                raise StockadeError(
                    f"Threat entry {entry!r} is free or in several groups, which {what} cannot have; "
                    "give it a cost above zero, and at most one group."
                )

    def among(self, names: Sequence[str], kept: Sequence[str]) -> "ThreatModel":
        """The same rules for a model that has only the `kept` ones of these features."""
        rules: dict[str, Rule] = {}
        for entry, rule, matched in self._matches(names):
            for position in matched:
                if entry is not None and names[position] in kept:
                    rules.setdefault(names[position], {}).update(rule)
        return ThreatModel(rules, **self.default)

    def _matches(self, names: Sequence[str]) -> list[tuple[str | None, Rule, Array]]:
        """Each rule with the positions it covers, in the order of application."""
        patterns: list[tuple[str | None, Rule, Array]] = [(None, self.default, np.arange(len(names)))]
        if not self.features:
            return patterns
        folded = [fold_text(name) for name in names]
        position = {name: index for index, name in enumerate(folded)}
        position |= {name: index for index, name in enumerate(names)}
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


class _Resolution:
    """Each setting's value for every feature, while the rules are applied in turn."""

    def __init__(self, columns: Columns) -> None:
        count = len(columns.names)
        self.categorical = columns.categorical
        self.lower = columns.lower.copy()
        self.upper = columns.upper.copy()
        self.stated = np.zeros(count, bool)
        self.fills = np.ones(count, bool)
        self.max_change = np.full(count, np.inf)
        self.max_ratio = np.full(count, np.inf)
        self.plain = {
            "integer": columns.integer.copy(),
            "direction": np.full(count, "both", "U6"),
            "cost": np.ones(count),
            "fixed": np.zeros(count, bool),
            "blank": columns.blank.copy(),
        }
        self.groups: dict[str, Array] = {}

    def apply(self, entry: str | None, rule: Rule, matched: Array) -> None:
        numeric = matched[~self.categorical[matched]]
        ordered = any(rule.get(name, "both") != "both" for name in NUMERIC_SETTINGS)
        if ordered and entry is not None and not len(numeric):
            raise StockadeError(f"Threat entry {entry!r} is categorical; it takes only cost, fixed, blank and group.")
        if "range" in rule:
            low, high = rule["range"]
            self.lower[numeric] = low
            self.upper[numeric] = high
            self.stated[numeric] = True
            # A flag is a whole number by default, but not in a range that holds none.
            self.plain["integer"][numeric] &= math.ceil(low) <= high
        if "max_change" in rule:
            step = rule["max_change"]
            relative = isinstance(step, str)
            self.max_change[numeric] = np.inf if relative else step
            self.max_ratio[numeric] = float(step[:-1]) / 100 if relative else np.inf
        if "blank" in rule:
            self.fills[matched] = rule["blank"]
        if "group" in rule:
            for members in self.groups.values():
                members[matched] = False
            for name in _group_names(rule["group"]):
                self.groups.setdefault(name, np.zeros(len(self.fills), bool))[matched] = True
        for name, values in self.plain.items():
            if name in rule:
                values[numeric if name in NUMERIC_SETTINGS else matched] = rule[name]

    def limits(self) -> Limits:
        """As yet without groups."""
        integer = self.plain["integer"]
        lower = np.where(integer, np.ceil(self.lower), self.lower)
        upper = np.where(integer, np.floor(self.upper), self.upper)
        movable = ~self.plain["fixed"] & (lower <= upper)
        return Limits(
            first=np.arange(len(movable) + 1),
            lower=lower,
            upper=np.maximum(lower, upper),
            integer=integer,
            rises=movable & (self.plain["direction"] != "remove"),
            falls=movable & (self.plain["direction"] != "add"),
            cost=self.plain["cost"],
            blank=movable & self.plain["blank"],
            fills=self.fills,
            max_change=self.max_change,
            max_ratio=self.max_ratio,
            group=np.arange(len(movable)),
            stated=self.stated,
        )

    def actions(self, movable: Array) -> Actions:
        paid = movable & (self.plain["cost"] > 0)
        groups = {name: members & paid for name, members in self.groups.items() if (members & paid).any()}
        members = np.array(list(groups.values()), bool).reshape(len(groups), len(movable))
        return Actions(tuple(groups), members, self.plain["cost"], movable)


def _commented(text: str) -> str:
    return "".join(f"# {line}\n" for line in text.split("\n") if line)


def _group_names(group: str | list[str]) -> list[str]:
    return list(filter(None, [group] if isinstance(group, str) else group))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(value) < 1e300  # type: ignore[operator]


def _checked(entry: str, rule: Any) -> Rule:
    """A plain copy of one entry's settings, or an error that names the entry."""
    where = f"Threat entry {entry!r}"
    if not isinstance(rule, Mapping):
        raise StockadeError(f"{where} must be a table of settings: {', '.join(SETTINGS)}.")
    for name in rule:
        require_choice(f"{where}: a setting", name, SETTINGS)
    return {name: _CHECKS.get(name, _checked_flag)(f"{where}: {name}", value) for name, value in rule.items()}


def _checked_range(setting: str, value: Any) -> list[float]:
    pair = isinstance(value, list | tuple | np.ndarray) and len(value) == 2
    if not pair or not all(map(_is_number, value)):
        raise StockadeError(f"{setting} must be two finite numbers, such as [0, 10].")
    if value[0] > value[1]:
        raise StockadeError(f"{setting} {list(value)} is reversed; put the lower end first.")
    return [float(end) for end in value]


def _checked_direction(setting: str, value: Any) -> str:
    direction = fold_text(value)
    require_choice(setting, direction, DIRECTIONS)
    return direction


def _checked_cost(setting: str, value: Any) -> float:
    if not _is_number(value) or value < 0:
        raise StockadeError(f"{setting} is {value!r}; use a finite number above zero, or 0 for a free change.")
    return float(value)


def _checked_step(setting: str, value: Any) -> float | str:
    """A number, where inf lifts the limit of an earlier rule, or a percentage."""
    if (_is_number(value) and value > 0) or (isinstance(value, float) and value == math.inf):
        return float(value)
    percentage = re.fullmatch(r"\s*([0-9]{0,9}\.?[0-9]{1,9})\s*%\s*", value) if isinstance(value, str) else None
    if percentage and float(percentage[1]) > 0:
        return f"{percentage[1]}%"
    raise StockadeError(f'{setting} is {value!r}; use a number above zero, or a share of the value such as "20%".')


def _checked_group(setting: str, value: Any) -> str | list[str]:
    if isinstance(value, str):
        return value.strip()
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise StockadeError(
            f'{setting} is {value!r}; use a name such as "url", or a list of names, in the entry of each feature.'
        )
    return list(dict.fromkeys(name.strip() for name in value))


def _checked_flag(setting: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise StockadeError(f"{setting} is {value!r}; use true or false.")
    return bool(value)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "range": _checked_range,
    "direction": _checked_direction,
    "cost": _checked_cost,
    "max_change": _checked_step,
    "group": _checked_group,
}
