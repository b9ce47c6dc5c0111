"""Each table of figures in the manual has one place, and a benchmark script that writes it there."""

import ast
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HARNESS = runpy.run_path(str(ROOT / "benchmarks/harness.py"))
MANUAL = "\n".join(page.read_text() for page in HARNESS["PAGES"])
MARKER = r"<!-- (\S+): (.+) -->\n\n"
TABLE = r"(?:^\|.*\n)+"
FIGURE = r"\d+\.\d+"
MARKERS = re.findall(MARKER, MANUAL)


def title_patterns(script):
    """What a script can call a table: any of its plain strings, or a formatted one that it gives to `heading`."""
    for node in ast.walk(ast.parse((ROOT / "benchmarks" / script).read_text())):
        match node:
            case ast.Constant(value=str(text)):
                yield re.escape(text)
            case ast.Call(func=ast.Name(id="heading"), args=[ast.JoinedStr(values=parts), *_]):
                yield "".join(re.escape(part.value) if isinstance(part, ast.Constant) else ".+" for part in parts)


@pytest.mark.parametrize("script", sorted({script for script, _ in MARKERS}))
def test_each_marker_names_a_title_of_its_script(script):
    patterns = list(title_patterns(script))
    titles = [title for owner, title in MARKERS if owner == script]
    assert [title for title in titles if not any(re.fullmatch(pattern, title) for pattern in patterns)] == []


def test_each_marker_stands_once_above_a_table():
    assert [marker for marker, count in Counter(MARKERS).items() if count > 1] == []
    assert re.findall(MARKER + r"\|", MANUAL) == MARKERS


def test_no_table_of_figures_is_typed_in():
    typed = re.findall(TABLE, re.sub(MARKER + TABLE, "", MANUAL, flags=re.M), re.M)
    measured = [table for table in typed if re.search(r"\d ± \d|\| [\d.]+ \| [\d.]+ \|", table)]
    assert measured == []


def test_the_readme_quotes_figures_that_the_scripts_wrote():
    written = "".join(match[0] for match in re.finditer(MARKER + TABLE, MANUAL, re.M))
    readme = re.sub(MARKER + TABLE, "", (ROOT / "README.md").read_text(), flags=re.M)
    quoted = set(re.findall(FIGURE, "".join(re.findall(TABLE, readme, re.M))))
    assert quoted
    assert quoted - set(re.findall(FIGURE, written)) == set()


def test_a_script_replaces_its_own_table_and_nothing_else(tmp_path):
    page = tmp_path / "page.md"
    layout = "<!-- a.py: One -->\n\n{}\nText.\n\n<!-- b.py: One -->\n\n| theirs |\n"
    page.write_text(layout.format("| old |\n| older |\n"))
    HARNESS["write_tables"]("a.py", {"One": ["| new |"]}, [page])
    assert page.read_text() == layout.format("| new |\n")
