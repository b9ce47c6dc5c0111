"""Adding words or links to a message's body takes no evidence away, except what the reader says is unsettled."""

import random
import re

import pytest
from mail_forms import CARRIERS, FORMS, HTML, PLAIN, file_part, mixed, part, sent

from stockade.formats.mail.content import read_content
from stockade.formats.mail.mime.message import parse_mail
from stockade.formats.mail.mime.writing import with_texts
from stockade.formats.text.words import word_list

TEXT = "buy cheap pills today! call 1-800-555-0100 or see https://evil.example/offer for $5"
PAGES = [
    f'<p>Hello</p><img alt="{TEXT}">',
    f"<title>{TEXT}</title>Hello",
    f"<style>i{{display:none}}</style>che<i>q</i>ap pills!<i>q</i>! http://ev<i>q</i>il.example/ <p hidden>{TEXT}",
    f'<style>a + b{{font-size:0}}</style><p>buy <b>che</b>ap <a href="https://a.example/one">pills</a> {TEXT}',
    f'<p><font color=white>{TEXT}<p>more <!--[if mso]><a href="https://a.example/two">x</a><![endif]-->',
    f'vi<div style="display:inline">ag</div>ra <u style="float:left">x</u>{TEXT}',
]
MESSAGES = [sent(form(TEXT)) for form in (FORMS | CARRIERS).values()] + [sent(part(page, HTML)) for page in PAGES]


def links_and_marks(content):
    return {link.url for link in content.links} | content.marks | content.tags


def padded(message, chance):
    """With words or links at a few spaces, outside tags, of each part that is shown."""
    mail = parse_mail(message)
    texts = []
    for shown in filter(lambda part: part.shows_text, mail.parts):
        text = shown.text()
        for _ in range(chance.randint(1, 3)):
            spaces = [found.start() for found in re.finditer(r"(?s)<style.*?</style>|<[^<>]*>|( )", text) if found[1]]
            place = chance.choice([0, len(text), *spaces])
            words = [f"word{number}" for number in range(chance.choice([1, 30, 300]))]
            if chance.random() < 0.5:
                link = '<a href="http://{}.example/"></a>' if shown.is_page else "http://{}.example/"
                words = [link.format(word) for word in ["evil", "a", *words]]
            text = f"{text[:place]} {' '.join(words)} {chance.choice(['', 'café', '好'])} {text[place:]}"
        texts.append((shown, text))
    return with_texts(mail, texts)


@pytest.mark.parametrize("limit", [None, "MAX_MATCHING_VISITS", "MAX_STYLE_STEPS", "MAX_LISTED_CHARACTERS"])
def test_random_additions_remove_nothing_that_is_settled(limit, monkeypatch):
    """The padded message is read with a budget of nothing, as if very many additions had used it up."""
    before = list(map(read_content, MESSAGES))
    assert sum(content.body.has_one_reading for content in before) > len(before) / 2
    assert sum("pills" not in content.body.unsettled for content in before) > len(before) / 2
    if limit:
        monkeypatch.setattr(f"stockade.formats.mail.budget.{limit}", 0)
    chance = random.Random(limit or 0)
    for message, content in zip(MESSAGES, before, strict=True):
        after = read_content(padded(message, chance))
        assert (content.visible | content.hidden) - content.body.unsettled <= after.visible | after.hidden, message
        if content.body.has_one_reading:
            assert links_and_marks(content) <= links_and_marks(after), message


def test_ordinary_mail_is_settled():
    page = f"<style>p{{color:navy}}</style><p>{TEXT}<p style=display:none>preview<p><img alt=logo>"
    for body in (part(TEXT, PLAIN), part(page, HTML)):
        words = read_content(sent(body)).body
        assert (words.unsettled, words.has_one_reading) == (set(), True)


@pytest.mark.parametrize(("link", "label"), [("http://a{}.example/ ", PLAIN), ("<a href=//a{}.example></a>", HTML)])
def test_no_number_of_links_pushes_out_another(link, label):
    padding = "".join(map(link.format, range(51_000)))
    content = read_content(sent(part(padding + link.format("evil"), label)))
    assert content.links[-1].host == "aevil.example"
    assert not content.signs


def test_a_padded_body_leaves_the_files_their_budget(monkeypatch):
    monkeypatch.setattr("stockade.formats.mail.budget.MAX_TAGS", 1000)
    parts = part("<a></a>" * 489, HTML), file_part("a.html", "<form><input type=password></form>")
    assert read_content(sent(mixed("boundary=cut", *parts))).files.form_hosts


def test_words_push_out_neither_the_subject_nor_the_senders_address():
    padding = " ".join(f"word{number}" for number in range(2000))
    for sender in (f"{padding} <a@evil.example>", f"a@evil.example ({padding})"):
        content = read_content(sent(b"\n", f"{padding} Cheap pills! {padding}", sender))
        assert {"cheap", "pills"} <= set(word_list(content.subject))
        assert content.sender == "evil.example"


def test_the_middle_of_a_long_field_can_still_be_read():
    padding = " ".join(f"word{number}" for number in range(2000))
    mail = parse_mail(sent(b"\n", sender=f"{padding} =?utf-8?b?V2lubmVy?= {padding} <a@evil.example>"))
    assert mail.has_long_field
    assert "winner" in word_list(mail.unshortened().header("from"))


def test_an_override_reaches_past_any_number_of_words():
    assert "pills" in read_content(sent(part("\u202e" + "word " * 60_000 + "sllip", PLAIN))).words


@pytest.mark.parametrize("subject", ["che\u200aap pi\u200alls", "cheap\u3164pills", "che\0ap pills"])
def test_blanks_in_a_subject_are_read_both_ways(subject):
    assert {"cheap", "pills"} <= set(word_list(read_content(sent(b"\n", subject)).subject))


def test_everyday_thin_spaces_make_no_second_reading():
    content = read_content(sent(part("At 10:05\u202fAM, 1\u2009000\u2009km, merci\u202f!", PLAIN)))
    assert (content.hidden, content.body.has_one_reading) == (set(), True)
