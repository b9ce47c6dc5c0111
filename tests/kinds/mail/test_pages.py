"""What HTML shows and links to, against Chromium on generated pages."""

import html
import io
import random
import shutil
from itertools import product

import numpy as np
import pytest
from mail_forms import HTML, part, sent
from PIL import Image
from playwright.sync_api import sync_playwright

from stockade.formats.mail.content import read_content

WIDTH = 400
HEIGHT = 150
STYLES = """display:none|display:block|display:inline|DISPLAY : NONE|dis\\70 lay:n\\6f ne|display:none;display:bogus
|display:none!important;display:block|display:/*x*/none|display:inline-block|visibility:hidden|visibility:visible
|opacity:0|opacity:.1|opacity:90%|opacity:calc(0)|color:#fff|color:white|color:#fefefe|color:#000|color:#ffffff01
|color:rgba(0,0,0,0)|color:rgb(255 255 255)|color:hsl(0,0%,100%)|color:hsl(220 80% 30%)|color:transparent|color:bogus
|color:oklch(1 0 0)|color:inherit|color:initial|-webkit-text-fill-color:#fff|background:#000|background:navy
|background-color:hsl(0 0% 0%)|background:#fff|background:rgba(0,0,0,.02)|background:currentcolor|background:none
|background:linear-gradient(#000,#000)|background:#102060;color:#fff|--c:#fff|--c:#000|color:var(--c)
|color:var(--d,#fff)|background:var(--c)|--n:none;display:var(--n)|font-size:0|font-size:1px|font-size:14px
|font-size:1.2em|font-size:small|font-size:1rem|font:0/0 a|font:bold 14px/2 a|font:700 14px a
|display:block;height:0;overflow:hidden|display:block;max-height:0;overflow:hidden|display:block;width:50%;overflow:hidden
|position:absolute;left:-9999px|left:-9999px|position:absolute;clip:rect(0,0,0,0)|display:block;margin:0 0 0 -2000px
|display:block;text-indent:-9999px|display:block;transform:scale(0)|display:block;transform:scale(0.9)|clip-path:inset(50%)
|filter:opacity(0)|float:left""".replace("\n", "").split("|")
ATTRIBUTES = ["hidden", "color=white", "color=000000", "size=3", "bgcolor=black", "bgcolor=#fff", "href=#"]
TAGS = "div span p font a b center h3 section xyz button noscript label".split()
SELECTORS = [".a", ".b", "#c", "div .a", "p.b", ".a:not(.b)", "body > *", "[class~=b]", ".a, .b", "a:link", ".a:hover"]
CONDITIONS = [
    "@media screen",
    "@media print",
    "@media (max-width:600px)",
    "@media (min-width:900px)",
    "@supports (top:0)",
]


def read(page):
    return read_content(sent(part(page, HTML)))


@pytest.fixture(scope="module")
def browser_page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed, so nothing was compared with a browser")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": WIDTH, "height": 100})
        page.route("**/*", lambda route: route.abort())
        page.set_default_timeout(120_000)
        yield page


def generated(seed):
    """A word inside a few elements with random styles, under a few random rules."""
    chance = random.Random(seed)
    page = "agenda"
    for _ in range(chance.randint(1, 3)):
        attributes = [
            f'class="{chance.choice(["a", "b", "a b", ""])}"',
            *chance.sample(ATTRIBUTES, chance.randrange(2)),
        ]
        attributes += [f'style="{";".join(chance.sample(STYLES, chance.randrange(3)))}"', chance.choice(["", "id=c"])]
        tag = chance.choice(TAGS)
        page = f"<{tag} {' '.join(attributes)}>{page}</{tag}>"
        if chance.random() < 0.1:
            page = f"<table bgcolor={chance.choice(['black', 'white'])}><tr><td>{page}</table>"
    rules = []
    for _ in range(chance.choice([0, 0, 1, 2, 3])):
        rule = f"{chance.choice(SELECTORS)}{{{chance.choice(STYLES)}{chance.choice(['', '', '!important'])}}}"
        rules.append(f"{chance.choice(CONDITIONS)}{{{rule}}}" if chance.random() < 0.3 else rule)
    return f"<!doctype html><style>{''.join(rules)}</style><body>{page}"


def screenshot(browser_page, pages):
    """Each page in a frame of its own, one below the other."""
    if len(browser_page.frames) != 1 + len(pages):
        frame = f"<iframe width={WIDTH} height={HEIGHT} style=display:block;border:0 scrolling=no></iframe>"
        browser_page.set_content("<body style=margin:0>" + frame * len(pages))
    browser_page.evaluate(
        "pages => pages.forEach((page, i) => { frames[i].document.write(page); frames[i].document.close() })", pages
    )
    image = Image.open(io.BytesIO(browser_page.screenshot(full_page=True))).convert("RGB")
    return np.asarray(image, np.int16).reshape(len(pages), -1)


def ink_of_word(browser_page, pages):
    """How much the pixels change, out of 255, when the word's letters are put in another order."""
    before = screenshot(browser_page, pages)
    after = screenshot(browser_page, [page.replace("agenda", "danage") for page in pages])
    return np.abs(before - after).max(axis=1)


def disagreements(browser_page, pages):
    """Pages whose word earns credit unseen, those said to hide a word that is plainly seen, and two counts."""
    contents = [read(page) for page in pages]
    assert all("agenda" in content.words for content in contents)
    ink = ink_of_word(browser_page, pages)
    credited = [page for page, content, own in zip(pages, contents, ink, strict=True) if content.visible and own < 10]
    accused = [page for page, content, own in zip(pages, contents, ink, strict=True) if content.cloaks and own > 100]
    return credited, accused, sum(bool(content.visible) for content in contents), sum(ink > 100)


def test_text_is_shown_or_hidden_as_in_chromium(browser_page):
    credited, accused, n_shown, n_seen = disagreements(browser_page, [generated(seed) for seed in range(100)])
    assert (credited, accused) == ([], [])
    assert n_shown > 0.8 * n_seen > 10


def fillers():
    tags = "b span div p img input hr br td center wbr font xyz object svg button figure li script style title".split()
    styles = ["", "display:inline", "display:none", "display:block", "display:inline-block", "float:left"]
    styles += ["position:absolute", "font-size:0", "display:contents", "width:0;border:0;padding:0"]
    return [f'<{tag} style="{style}">{text}</{tag}>' for tag, style, text in product(tags, styles, ["", " ", "q"])]


def test_a_word_that_chromium_shows_whole_is_read_whole(browser_page):
    pages = [f"<div><span>via</span>{filler}<span>gra</span></div>" for filler in fillers()]
    browser_page.set_content("<!doctype html><body>")
    gaps = browser_page.evaluate(
        """pages => pages.map(page => {
            document.body.innerHTML = page;
            const spans = [...document.querySelectorAll("span:not([style])")].map(span => span.getBoundingClientRect());
            return spans.length == 2 && spans[0].top == spans[1].top ? Math.abs(spans[1].left - spans[0].right) : 99;
        })""",
        pages,
    )
    whole = [page for page, gap in zip(pages, gaps, strict=True) if gap < 1]
    parted = [page for page, gap in zip(pages, gaps, strict=True) if gap == 99]
    assert min(len(whole), len(parted)) > 100
    assert [page for page in whole if "viagra" not in read(page).words] == []
    assert [page for page in parted if "via" not in read(page).words] == []


def test_links_go_where_chromium_goes(browser_page):
    schemes = ["https://", "HTTP:", "https:////", "ht\ttps://", " \x01http:\\\\", "https:/\n/", "http:/"]
    users = ["", "bank.example'@", "bank.example @", "a:b@c@", "bank.example%2f@", "bank.example\\@", "bank.example#@"]
    hosts = [
        "evil.example",
        "EVIL.example.",
        "%65vil.example",
        "evil\u3002example",
        "\uff45vil.example",
        "bücher.example",
    ]
    hosts += ["0x7f.1", "3232235777", "[::1]", "ev\u00adil.example", "evil.example:8080", "a_b.evil.example"]
    addresses = ["".join(pieces) for pieces in product(schemes, users, hosts, ["", "/a?b=http://other.example"])]
    anchors = [f'<a href="{html.escape(address)}">x</a>' for address in addresses]
    browser_page.set_content("".join(anchors))
    expected = browser_page.evaluate("[...document.links].map(link => link.hostname)")
    assert all(expected)
    *links, wrapped = read("".join(anchors)).links
    assert [link.host for link in links] == [host.rstrip(".") for host in expected]
    assert wrapped.host == "other.example"


@pytest.mark.parametrize(
    ("page", "hosts"),
    [
        ('<a href="evil.example/login">https://bank.example</a>', ["evil.example"]),
        ('<a href="//evil.example">x</a><a href="index.html">y</a><a href="#top">z</a>', ["evil.example"]),
        ('<a href="mailto:ann@example.org">x</a><a href="tel:1.2">y</a>', []),
        ('<base href="https://evil.example/"><a href="login.php">x</a>', ["evil.example"]),
        ("<meta http-equiv=refresh content=\"0; URL='https://evil.example'\">", ["evil.example"]),
        ('<form><button formaction="https://evil.example">', ["evil.example"]),
        ('<a href="https://a.example"></a>see https://evil.example, now', ["a.example", "evil.example"]),
        ('<!--[if mso]><a href="https://evil.example">x</a><![endif]-->', ["evil.example"]),
        ("https://bank.example'@evil.example/ https:evil.example https:////evil.example", ["evil.example"] * 3),
    ],
)
def test_links(page, hosts):
    assert [link.host for link in read(page).links] == hosts


@pytest.mark.parametrize(
    "page",
    [
        "<style>@media (prefers-color-scheme: dark) { p { color: #fff !important } }</style><p>agenda",
        "<style>@media print { p { display: none } }</style><p>agenda",
        "<style media=print>p { display: none }</style><p>agenda",
        '<p style="background:hsl(220,80%,20%);color:hsl(0,0%,100%)">agenda',
        '<style>:root { --brand: #102060 }</style><p style="background-color:var(--brand);color:#fff">agenda',
        '<p style="background:#102060 url(a.png);color:#fff">agenda',
        '<div style="font-size:0"><font size=3>agenda</font></div>',
        "<style>#a { display: block } p { display: none }</style><p id=a>agenda",
        "<style>p:not(.a) { display: none }</style><p class=a>agenda",
        '<p style="font-size:1px">&nbsp;&zwnj;</p>agenda',
        "<table bgcolor=black><tr><td><a href=#>agenda</a></table>",
    ],
)
def test_honest_styling_hides_nothing(page):
    content = read(page)
    assert (content.visible, content.cloaks) == ({"agenda"}, False)


@pytest.mark.parametrize(
    "page",
    [
        '<p style="background-image:url(a.png);color:#fff">agenda',
        "<table background=a.png><tr><td><font color=white>agenda</table>",
        "<style>@media (max-width: 600px) { p { display: none } }</style><p>agenda",
        "<style>p { display: none } @media (max-width: 600px) { p { display: block } }</style><p>agenda",
        '<p style="color:color-mix(in srgb, red, blue)">agenda',
        '<p style="mso-hide:all">agenda',
        "<!--[if !mso]><!--><p>agenda</p><!--<![endif]-->",
        "<style>p::before { content: 'agenda' }</style><p>",
        "<details><p>agenda</details>",
        "<input type=submit value=agenda>",
    ],
)
def test_text_that_some_clients_show_earns_nothing_and_is_no_sign(page):
    content = read(page)
    assert (content.visible, content.hidden, content.cloaks) == (set(), {"agenda"}, False)


def test_unseen_letters_between_words_may_be_a_space():
    assert {"cheap", "pills"} <= set(read("cheap<font color=white>x</font>pills").words)


def test_a_password_form_is_found_in_an_attached_page():
    file = part("<form><input type=PASSWORD></form>", "Content-Type: application/octet-stream; name=a.shtml")
    assert read_content(sent(file)).files.form_hosts == {""}
