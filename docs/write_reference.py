"""Writes the reference pages that come from the code. Run it after changing an option, a setting or a public docstring.

It reads the parsers and signatures themselves, and not what argparse or inspect would print of them, since that
differs between terminals and between versions of Python and NumPy.
"""

import argparse
import dataclasses
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import stockade
from stockade import instance_selection
from stockade.cli.main import build_parser
from stockade.core.threats.model import SETTINGS as THREAT_SETTINGS
from stockade.detector.verdicts import Verdict
from stockade.kinds.mail.delivery import SiteDetector, SiteSettings
from stockade.server.retraining.plan import RetrainPlan
from stockade.server.settings import Settings

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by docs/write_reference.py. Change the code, and run it again. -->"

# The methods and properties that are meant for users. The classes have others, which serve Stockade's own layers.
MEMBERS = """
    fit fit_resample transform predict predict_proba decision_function detection_chance contributions with_threshold
    for_site read write from_toml to_toml from_edits detection_after proven_after proven_mean evasion evaded_rows
    by_family feature_use group_use to_dict write_report write_evasions plot_detection plot_roc
""".split()
# Users are handed these, and never make one.
RESULTS = (stockade.Detector, SiteDetector, Verdict, stockade.AuditResult, stockade.StockadeError)

SECTION = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\w[^:\n]*?) : (.*(?:\n +.*)*)", re.MULTILINE)


def one_line(text: str) -> str:
    return " ".join(text.split())


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def page(title: str, blocks: Iterable[str]) -> str:
    return "\n\n".join([NOTICE, f"# {title}", *filter(None, blocks)]) + "\n"


def entries(text: str) -> Iterator[tuple[str, str]]:
    """The names and the meaning in each `names : meaning` of a docstring."""
    return ((names, one_line(meaning)) for names, meaning in ENTRY.findall(text))


def commands_page() -> str:
    commands = next(action.choices for action in build_parser()._actions if action.choices)
    summaries = [
        (f"[`{name}`](#stockade-{name})", parser.description.splitlines()[0]) for name, parser in commands.items()
    ]
    blocks = [
        "`stockade COMMAND --help` prints the same, and `stockade --version` the version. "
        "A SHARE is written as `0.01` or as `1%`.",
        table(("Command", "What it does"), summaries),
    ]
    for name, parser in commands.items():
        blocks += command_blocks(name, parser)
    return page("Commands", blocks)


def command_blocks(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    needed = [action for action in parser._actions if action.required or not action.option_strings]
    usage = [
        f"{action.option_strings[0]} {values(action)}" if action.option_strings else values(action) for action in needed
    ]
    yield f"## stockade {name}"
    yield inspect.cleandoc(parser.description)
    yield f"```text\n{' '.join(['stockade', name, *usage, '[OPTIONS]'])}\n```"
    positionals, options, *named_groups = parser._action_groups
    yield options_table([*positionals._group_actions, *options._group_actions])
    for group in named_groups:
        yield f"**{group.title[0].upper()}{group.title[1:]}.** {group.description or ''}".strip()
        yield options_table(group._group_actions)
    for exclusive in parser._mutually_exclusive_groups:
        names = ", ".join(f"`{action.option_strings[-1]}`" for action in exclusive._group_actions)
        yield f"Give at most one of {names}."


def options_table(actions: Iterable[argparse.Action]) -> str:
    rows = []
    for action in actions:
        if action.dest == "help":
            continue
        if not action.help:
            raise ValueError(f"The argument {action.dest} has no help text.")
        form = f"{', '.join(action.option_strings)} {values(action)}".strip()
        rows.append((f"`{form}`", action.help.replace("%%", "%")))
    return table(("Argument", "Meaning"), rows) if rows else ""


def values(action: argparse.Action) -> str:
    """What stands for an argument's values, such as `PATH ...`."""
    if action.nargs == 0:
        return ""
    if isinstance(action.metavar, tuple):
        return " ".join(action.metavar)
    name = action.metavar or ("{" + ", ".join(action.choices) + "}" if action.choices else action.dest.upper())
    return {"?": f"[{name}]", "*": f"[{name} ...]", "+": f"{name} ..."}.get(action.nargs, name)


def python_page() -> str:
    public = [getattr(stockade, name) for name in stockade.__all__]
    functions = [item for item in public if not inspect.isclass(item)]
    classes = [item for item in public if inspect.isclass(item) and item not in RESULTS]
    selectors = [getattr(instance_selection, name) for name in instance_selection.__all__]
    parts = {
        "Functions": ("Import these from `stockade`.", functions),
        "Results": ("What the functions return, and the error that they raise.", RESULTS),
        "Classes": ("Import these from `stockade`. All but `ThreatModel` follow scikit-learn's conventions.", classes),
        "Instance selection": (
            f"{inspect.cleandoc(instance_selection.__doc__)} Import them from `stockade.instance_selection`.",
            selectors,
        ),
    }
    blocks = ["Python's `help()` prints the same. [The guide to Python](../python.md) has examples."]
    described: dict[object, str] = {}
    for title, (introduction, items) in parts.items():
        links = ", ".join(f"[`{item.__name__}`](#{item.__name__.lower()})" for item in items)
        blocks += [f"## {title}", introduction, links]
        for item in items:
            blocks.append(f"### {item.__name__}")
            if item not in RESULTS:
                blocks.append(f"```text\n{wrapped(signature(item.__name__, item))}\n```")
            blocks += docstring_blocks(item.__doc__)
            if inspect.isclass(item):
                blocks += member_blocks(item, described)
    return page("Python reference", blocks)


def signature(name: str, item: Any) -> str:
    """The call with its defaults. Types are left out: their names depend on the versions of Python and NumPy."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"{name}{inspect.Signature(parameters)}"


def wrapped(call: str) -> str:
    return "\n".join(textwrap.wrap(call, 110, subsequent_indent="    ", break_on_hyphens=False))


def docstring_blocks(docstring: str) -> Iterator[str]:
    text = SECTION.sub(r"**\1**\n\n", inspect.cleandoc(docstring))
    for paragraph in text.split("\n\n"):
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif ENTRY.match(paragraph):
            yield "\n".join(f"- `{names}`: {meaning}" for names, meaning in entries(paragraph))
        else:
            yield paragraph


def member_blocks(owner: type, described: dict[object, str]) -> Iterator[str]:
    """A class's methods and properties. One that an earlier class shares is only named, with a link to that class."""
    shared: dict[str, list[str]] = {}
    for name in MEMBERS:
        member = inspect.getattr_static(owner, name, None)
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if not getattr(function, "__module__", "").startswith("stockade") or not function.__doc__:
            continue
        first_owner = described.setdefault(function, owner.__name__)
        if first_owner != owner.__name__:
            shared.setdefault(first_owner, []).append(f"`{name}`")
            continue
        summary, *rest = docstring_blocks(function.__doc__)
        yield f"**`.{name if isinstance(member, property) else signature(name, function)}`** {one_line(summary)}"
        yield from rest
    for first_owner, names in shared.items():
        yield f"As in [`{first_owner}`](#{first_owner.lower()}): {', '.join(names)}."


def settings_page() -> str:
    blocks = [
        "## Server",
        "`serve`, `filter`, `scan` and `retrain` read these from the TOML file that `--config` names. "
        "[`deploy/stockade.toml`](../../deploy/stockade.toml) is a file to start from. In TOML a table ends only at "
        "the next, so put all tables after the plain settings. [Trust](trust.md) and [signs](signs.md) have the rules.",
        settings_table([*setting_rows(Settings), *setting_rows(SiteSettings)]),
        "## Retraining",
        "These go in the table `[retrain]` of the same file. A relative path starts from that file's folder. "
        "[The guide](../day-to-day.md#retrain-every-night) has an example.",
        settings_table(setting_rows(RetrainPlan)),
        "## Threat files",
        "These go under `[default]`, which applies to every feature, or under `[features.NAME]`. They are also the "
        "keywords of `ThreatModel`. [Threat models](../threat-models.md) has examples.",
        settings_table(row for row in setting_rows(stockade.ThreatModel) if row[0] in THREAT_SETTINGS),
    ]
    return page("Settings", blocks)


def settings_table(rows: Iterable[tuple[str, str, str]]) -> str:
    cells = ((f"`{names.replace(', ', '`, `')}`", default, meaning) for names, default, meaning in rows)
    return table(("Setting", "Default", "Meaning"), cells)


def setting_rows(owner: type) -> Iterator[tuple[str, str, str]]:
    """The names, default and meaning of each entry in a class's docstring. "Default:" there overrides the field's."""
    for names, text in entries(inspect.cleandoc(owner.__doc__)):
        meaning, _, stated = text.partition(" Default: ")
        yield names, stated.removesuffix(".") or default_of(owner, names.split(", ")[0]), meaning


def default_of(owner: type, name: str) -> str:
    field = getattr(owner, "__dataclass_fields__", {}).get(name)
    if field is None or field.default_factory is not dataclasses.MISSING:
        return "none"
    if field.default is dataclasses.MISSING:
        return "required"
    if field.default in (None, "", (), frozenset()):
        return "none"
    return f"`{json.dumps(field.default)}`"  # which is TOML too, for these types


def pages() -> dict[Path, str]:
    return {
        FOLDER / "commands.md": commands_page(),
        FOLDER / "python.md": python_page(),
        FOLDER / "settings.md": settings_page(),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
