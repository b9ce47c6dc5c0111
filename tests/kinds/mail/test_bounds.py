"""Large ordinary mail is read, and no shape of message takes time or memory out of line with its size."""

import base64
import json
import random
import subprocess
import sys

import hostile_mail
import pytest
from mail_forms import B64, HTML, encoded, mixed, part, sent

from stockade.formats.mail.content import read_content
from stockade.formats.mail.html.nesting import flattened, parsed


def forwarded(times):
    content = part("agenda")
    for level in range(times):
        attached = part(sent(content), "Content-Type: message/rfc822")
        content = mixed(f"boundary=f{level}", b"\nsee below", attached, boundary=f"f{level}")
    return content


def spreadsheet():
    rows = "".join(f"{row},north,{row * 7 % 1000}.50,paid\n" for row in range(460_000))
    file = encoded(rows, "Content-Type: text/csv; name=sales.csv", "Content-Disposition: attachment", B64)
    return mixed("boundary=cut", b"\nagenda", file)


def table():
    sheet = "<style>td { color: #333 } tr:nth-child(even) td { background: #eee }</style>"
    return part(f"{sheet}<table>{'<tr><td><b>1</b></td><td>2</td></tr>' * 12_000}</table>agenda", HTML)


ORDINARY = {
    "a long table": table,
    "an attached CSV of 11 MB": spreadsheet,
    "an image in the HTML": lambda: part(
        f'<img src="data:image/png;base64,{base64.b64encode(bytes(range(256)) * 26_000).decode()}">agenda', HTML
    ),
    "a digest": lambda: mixed("boundary=cut", *[b"\nSubject: Note\n\nagenda"] * 2000).replace(b"mixed", b"digest"),
    "forty forwards": lambda: forwarded(40),
    "a pasted log of 10 MB": lambda: part("12:00:01 worker restarted\n" * 400_000 + "agenda"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_large_ordinary_mail_is_read(name):
    content = read_content(sent(ORDINARY[name]()))
    assert "agenda" in content.visible
    assert not content.signs
    assert not content.cloaks


def test_a_page_that_nests_too_deeply_to_parse_still_gives_its_words_links_and_forms():
    ending = '<p>che<b>ap</b><div>pills</div><a href="https://evil.example">x</a><form></form>'
    content = read_content(sent(part("<span>" * 600 + "<p>x" * 150_000 + ending, HTML)))
    assert (content.visible, content.hidden) == (set(), {"x", "cheap", "pills"})
    assert [link.host for link in content.links] == ["evil.example"]
    assert (content.tags, content.signs) == ({"form"}, {"too_complex"})


def test_a_flattened_page_cannot_nest():
    chance = random.Random(0)
    names = "a button form embed title textarea style div b svg table td select template a<b br\v X".split(" ")
    pieces = [f"<{slash}{name}>" for name in names for slash in ("", "/")] + ["x", "<", "<!--", '<p a="']
    for _ in range(2000):
        html = "".join(chance.choices(pieces, k=chance.randint(1, 5))) * 40
        assert not parsed(flattened(html)).select_one(">".join("*" * 12)), html


def test_no_shape_passes_a_cap_on_memory_or_time():
    """At this size a quadratic step takes minutes, and the slowest shape takes under a second."""
    run = subprocess.run([sys.executable, hostile_mail.__file__, "200000"], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    seconds = dict(map(json.loads, run.stdout.splitlines()))
    assert seconds.keys() == hostile_mail.SHAPES.keys()
    assert max(seconds.values()) < 10, seconds
