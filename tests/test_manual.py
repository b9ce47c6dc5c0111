"""Runs the examples in the docs and in docstrings, on generated data."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot
from samples import mbox, pdf, traffic

import stockade
from stockade.api.generated_mail import generated_mail
from stockade.server.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if re.search("```(sh|python)\n", page.read_text())
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def files(tmp_path, monkeypatch, mail):
    monkeypatch.chdir(tmp_path)
    traffic(0).to_csv("traffic.csv", index=False)
    traffic(1, 100).to_csv("new.csv", index=False)
    contents = {
        "Junk": mbox(mail[0]),
        "Inbox": mbox(mail[1]),
        "threat.toml": blocks(ROOT / "docs/threat-models.md", "toml")[0].encode(),
    }
    for seed, name in enumerate(("told/spam", "told/ham", "trusted/spam", "trusted/ham"), 2):
        contents[name] = mbox(generated_mail(100, name.endswith("spam"), seed))
    labelled = zip((b"X-Gmail-Labels: Spam\n", b"X-Gmail-Labels: Inbox\n"), mail, strict=True)
    contents["Takeout.mbox"] = mbox(label + own for label, messages in labelled for own in messages)
    for pages in range(1, 13):
        contents |= {f"bad-pdfs/{pages}.pdf": pdf(pages, script=True), f"good-pdfs/{pages}.pdf": pdf(pages)}
    for name, content in contents.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, files):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for commands in blocks(page, "sh"):
        result = subprocess.run(["bash", "-ec", commands], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    exec("\n".join(blocks(page, "python")), {})
    pyplot.close("all")


def test_the_example_settings_are_valid(tmp_path):
    (tmp_path / "settings").write_text(blocks(ROOT / "docs/mail-server.md", "toml")[0])
    assert Settings.read(tmp_path / "settings").allow == ("ann@example.org", "*@partner.example")


@pytest.mark.parametrize("name", [name for name in stockade.__all__ if ">>>" in getattr(stockade, name).__doc__])
def test_docstring_examples(name):
    item = getattr(stockade, name)
    example = doctest.DocTestParser().get_doctest(item.__doc__, {name: item}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
