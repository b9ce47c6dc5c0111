"""The reference pages that a script writes are up to date, and leave nothing out."""

import re
import runpy
from dataclasses import fields
from itertools import cycle
from pathlib import Path

import pytest

import stockade
from stockade import instance_selection
from stockade.cli.main import COMMANDS, run
from stockade.core.errors import StockadeError
from stockade.core.threats.model import SETTINGS
from stockade.kinds.mail.delivery import SIGNS
from stockade.server.retraining.plan import RetrainPlan
from stockade.server.settings import Settings

DOCS = Path(__file__).parents[1] / "docs"


def section(page, heading):
    text = (DOCS / "reference" / page).read_text(encoding="utf-8")
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def test_the_pages_are_what_the_code_gives():
    pages = runpy.run_path(str(DOCS / "write_reference.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `python docs/write_reference.py`, and commit the pages that it writes."


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_in_a_commands_help_is_listed(command, capsys):
    with pytest.raises(SystemExit):
        run([command, "--help"])
    usage = capsys.readouterr().out.split("\n\n")[0]
    options = set(re.findall(r"(?<![\w-])--?[a-zA-Z][a-z-]*", usage)) - {"-h"}
    assert options <= set(re.findall(r"--?[\w-]+", section("commands.md", f"stockade {command}")))


def test_every_public_name_is_listed():
    headings = re.findall(r"^### (\w+)$", (DOCS / "reference/python.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert {*stockade.__all__, *instance_selection.__all__} <= set(headings)


def test_the_listed_settings_are_those_that_the_code_accepts(tmp_path):
    def listed(heading):
        first_cells = re.findall(r"^\| (`.*?) \|", section("settings.md", heading), re.MULTILINE)
        return set(re.findall(r"\w+", " ".join(first_cells)))

    (tmp_path / "settings").write_text("unknown = 1")
    with pytest.raises(StockadeError) as refusal:
        Settings.read(tmp_path / "settings")
    assert listed("Server") == set(re.findall(r"\w+", str(refusal.value).split("the settings are")[1]))
    assert listed("Retraining") == {field.name for field in fields(RetrainPlan)}
    assert listed("Threat files") == set(SETTINGS)


@pytest.mark.parametrize(("heading", "only_warns"), [("Signs that flag", False), ("Signs that only warn", True)])
def test_every_sign_is_listed_with_its_weight(heading, only_warns):
    listed = {}
    for names, weights in re.findall(r"^\| (`.*?) \|.*\| (.*) \|$", section("signs.md", heading), re.MULTILINE):
        listed.update(zip(re.findall(r"\w+", names), cycle(map(float, re.findall(r"[\d.]+", weights))), strict=False))
    assert listed == {name: sign.weight for name, sign in SIGNS.items() if sign.only_warns == only_warns}


def test_the_settings_in_the_guides_work_together(tmp_path):
    pages = ("mail-server.md", "reference/signs.md", "day-to-day.md")
    blocks = [
        re.search(r"```toml\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)[1] for page in pages
    ]
    (tmp_path / "settings").write_text("\n".join(blocks))
    settings = Settings.read(tmp_path / "settings")
    assert settings.site.can_prove_senders
    assert settings.site.sign_weights["macros"] == 0.4
    assert RetrainPlan.parse(settings.retrain, tmp_path / "settings").reports.endswith("told")


def test_the_shipped_settings_list_nobody_and_their_examples_are_valid(tmp_path):
    shipped = DOCS.parent / "deploy/stockade.toml"
    assert not Settings.read(shipped).lists
    (tmp_path / "settings").write_text(re.sub(r"^#(?=\S)", "", shipped.read_text(), flags=re.MULTILINE))
    settings = Settings.read(tmp_path / "settings")
    assert settings.lists
    assert settings.domains["example.net"].threshold == 7
