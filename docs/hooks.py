"""MkDocs hooks: the home page is the README, and the reference is generated from the code."""

from pathlib import Path

import stockade
from stockade import instance_selection
from stockade.cli.main import COMMANDS, build_parser


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "index.md":
        return Path(__file__).parents[1].joinpath("README.md").read_text().replace("(docs/", "(")
    if page.file.src_uri != "reference.md":
        return markdown
    commands = next(action.choices for action in build_parser()._actions if action.choices)
    usage = [f"### stockade {name}\n\n```text\n{commands[name].format_help()}```" for name in COMMANDS]
    items = [getattr(package, name) for package in (stockade, instance_selection) for name in package.__all__]
    return "\n\n".join(
        [markdown, "## Commands", *usage, "## Python", *(f"::: {i.__module__}.{i.__name__}" for i in items)]
    )
