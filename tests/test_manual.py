"""Runs the examples in the docs and in docstrings, on generated data."""

import doctest
import re
import shlex
from pathlib import Path

import lightgbm
import pandas as pd
import pytest
from matplotlib import pyplot
from samples import mbox, pdf, traffic, words

import stockade
from stockade.api.generated_mail import generated_mail

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if re.search("```(sh|python)\n", page.read_text())
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def connections(seed, rows):
    """Generated traffic, under the names of NSL-KDD that the guides use."""
    names = {"bytes": "src_bytes", "logins": "num_failed_logins", "error rate": "serror_rate"}
    table = traffic(seed, rows).rename(columns=names | {"protocol": "protocol_type", "signed": "service"})
    return table.replace({"class": {"benign": "normal"}})


def write_tables():
    connections(0, 400).to_csv("traffic.csv", index=False)
    connections(1, 150).to_csv("new.csv", index=False)
    connections(2, 150).drop(columns="class").to_csv("site.csv", index=False)
    urls = pd.DataFrame({"length": [30, 45], "dots": [1, 2]})
    urls.to_csv("urls.csv", index=False)
    urls.add([4, 1]).to_csv("with-subdomain.csv", index=False)
    urls.add([5, 0]).to_csv("with-path.csv", index=False)


def write_shipped_model():
    """A LightGBM file, the rows that it was trained on, and others."""
    X, y = words(0, rows=600, features=30, contrast=0.45)
    apps = pd.DataFrame(X).add_prefix("permission_")
    model = lightgbm.LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1).fit(apps[:500], y[:500])
    model.booster_.save_model("model.txt")
    apps["class"] = y
    apps[:500].to_csv("apps.csv", index=False)
    apps[500:].to_csv("apps-test.csv", index=False)


@pytest.fixture
def files(tmp_path, monkeypatch, mail):
    """Every file that the examples read."""
    monkeypatch.chdir(tmp_path)
    write_tables()
    write_shipped_model()
    contents = {
        "Junk": mbox(mail[0]),
        "Inbox": mbox(mail[1]),
        "threat.toml": blocks(ROOT / "docs/threat-models.md", "toml")[0].encode(),
    }
    for seed, name in enumerate(("trusted/spam", "trusted/ham"), 4):
        contents[name] = mbox(generated_mail(100, name.endswith("spam"), seed))
    labelled = zip((b"X-Gmail-Labels: Spam\n", b"X-Gmail-Labels: Inbox\n"), mail, strict=True)
    contents["Takeout.mbox"] = mbox(label + own for label, messages in labelled for own in messages)
    for pages in range(1, 13):
        contents |= {f"bad-pdfs/{pages}.pdf": pdf(pages, script=True), f"good-pdfs/{pages}.pdf": pdf(pages)}
    for name, content in contents.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)


def commands(page):
    """The words of each line in the page's shell examples."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, files, cli):
    """Commands run in this process, since a new one for each would take most of the time."""
    for program, *arguments in commands(page):
        assert program == "stockade", "other programs' commands belong in a console or text block"
        status, _, messages = cli(*arguments)
        assert status == 0, messages
    exec("\n".join(blocks(page, "python")), {})
    pyplot.close("all")


@pytest.mark.parametrize("name", [name for name in stockade.__all__ if ">>>" in getattr(stockade, name).__doc__])
def test_docstring_examples(name):
    item = getattr(stockade, name)
    example = doctest.DocTestParser().get_doctest(item.__doc__, {name: item}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
