"""No way of sending a text hides it: by a list of forms, and against GMime on generated ones."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from mail_forms import B64, FORMS, HTML, PLAIN, b64, between, encoded, inner, mixed, part, sent

from stockade.formats.mail.content import read_content
from stockade.formats.mail.mime.message import parse_mail
from stockade.formats.mail.mime.writing import with_fields, with_text_part, with_texts
from stockade.formats.text.words import word_list

TEXT = "buy cheap viagra today\nfriend of mine"
WORDS = set(TEXT.split())
SYSTEM_PYTHON = "/usr/bin/python3"
WRAPPINGS = {
    "alone": lambda content: content,
    "in a multipart": lambda content: mixed("boundary=outer", b"\nhello", content, boundary="outer"),
    "forwarded": lambda content: part(sent(content), "Content-Type: message/rfc822"),
}


@pytest.mark.parametrize("name", FORMS)
def test_no_form_hides_a_word(name):
    for wrapping in WRAPPINGS.values():
        message = sent(wrapping(FORMS[name](TEXT)))
        for saved in (message, message.replace(b"\n", b"\r\n")):
            assert WORDS.issubset(read_content(saved).words)


@pytest.mark.parametrize(
    "name",
    "base64|comment after the encoding|comment before the encoding|folded encoding|padded soft breaks|UTF-7|UTF-32"
    "|base64 in padded chunks|comment before the type|spaces in the type|UTF-16 by RFC 2231|charset inside quotes|HZ"
    "|ISO-2022-KR|ISO-2022-CN|comment after the boundary|boundary by RFC 2231|small capitals|Cyrillic letters"
    "|Arabic marks|empty inline elements|empty inline blocks|hidden inputs|meta charset".split("|"),
)
def test_a_valid_form_gives_the_text_and_nothing_else(name):
    content = read_content(sent(FORMS[name](TEXT)))
    assert (content.words, content.hidden, content.signs) == (TEXT.split(), set(), set())


@pytest.mark.parametrize(
    "content",
    [
        part("pills <i hidden>agenda</i>", PLAIN, HTML),
        part("pills <i hidden>agenda</i>", HTML, PLAIN),
        part(b"agenda\n" + between("cut", b"\npills"), "Content-Type: multipart/mixed; boundary=cut"),
        mixed("boundary=cut", b"\npills") + b"agenda\n",
        mixed("boundary=cut", b"\npills") + between("cut", b"\nagenda"),
        mixed("boundary=cut", b"\npills", b"\nagenda").replace(b"mixed", b"related"),
        mixed("boundary=cut; start=b", b"\nagenda", b"Content-ID: <b>\n\npills").replace(b"mixed", b"related"),
        mixed("boundary=cut", b"\npills", part("agenda", "Content-Disposition: (x) attachment")),
        mixed("boundary=cut", b"\npills", part("agenda", PLAIN, "Content-Type: image/png")),
        mixed("boundary=cut", b"\npills", encoded("agenda", "Content-Transfer-Encoding: 7bit", B64)),
        part(b64("pills ") + b"-- \nagenda\n", B64),
    ],
)
def test_what_only_some_clients_show_earns_nothing(content):
    content = read_content(sent(content))
    assert "pills" in content.visible
    assert "agenda" in content.hidden


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("two types", "ambiguous_mime"),
        ("two encodings, base64 last", "ambiguous_mime"),
        ("quoted encoding", "ambiguous_mime"),
        ("NULs", "unexplained_bytes"),
        ("direction override", "direction_override"),
        ("reversed by bdo", "direction_override"),
    ],
)
def test_a_form_built_to_be_misread_is_a_sign(name, sign):
    assert read_content(sent(FORMS[name](TEXT))).signs == {sign}


@pytest.mark.parametrize("name", ["ASCII labelled UTF-16", "empty images", "uuencode in the text", "text/enriched"])
def test_the_wreckage_of_a_misread_text_does_not_dilute_it(name):
    text = " ".join(f"{first}{second}word" for first in "abcdefgh" for second in "abcdefgh")
    content = read_content(sent(FORMS[name](text)))
    assert set(text.split()) <= content.hidden
    assert len(content.visible) < 10


@pytest.mark.parametrize("name", [name for name in FORMS if name.startswith(("NUL", "hair", "blank"))])
def test_a_text_full_of_blanks_is_shown_as_a_reader_would_take_it(name):
    text = (
        "claim your prize today because the prize will expire\nsend your details and the bank will transfer the money\n"
        "this offer was sent only once so please reply today\nthank you for your trust and for your details"
    )
    assert read_content(sent(FORMS[name](text))).visible == set(text.split())


@pytest.mark.parametrize("name", ["Arabic marks", "empty images", "NULs", "text/enriched", "preamble"])
def test_no_form_hides_a_phone_number(name):
    assert read_content(sent(FORMS[name]("call 1-800-555-0100"))).marks == {"phone_number"}


def test_bytes_that_no_reading_explains_are_a_sign():
    assert read_content(sent(encoded(random.Random(0).randbytes(600), PLAIN, B64))).signs == {"unexplained_bytes"}
    assert not read_content(sent(part("привет мир, как дела".encode("koi8-r") * 20, PLAIN))).signs


def test_the_usual_preamble_is_not_evidence():
    body = b"This is a multi-part message in MIME format.\n" + between("cut", b"\npills")
    assert read_content(sent(part(body, "Content-Type: multipart/mixed; boundary=cut"))).words == ["pills"]


def test_a_boundary_may_begin_like_the_one_around_it():
    content = read_content(sent(mixed("boundary=cut", mixed("boundary=cut.alt", b"\npills", boundary="cut.alt"))))
    assert (content.words, len(content.mail.parts)) == (["pills"], 1)


@pytest.mark.parametrize(
    "subject",
    [
        "=?utf-8?b?Y2hlYXAgcGlsbHM?=",
        "=?utf-8?b?Y2hlYXAgcGlsbHMgA?=",
        "=?utf-8?q?che?=\n =?latin1?q?ap_pills?=",
        "=?utf-16be?b?AGMAaABlAGEAcAAgAA==?= =?utf-16be?b?cABpAGwAbABz?=",
        "=?utf-7*en?q?+AGM-heap_pills?=",
        "=?utf-8?q??= " * 1000 + "cheap pills",
        " " * 5000 + "cheap" + " " * 5000 + "pills",
    ],
)
def test_subjects(subject):
    assert word_list(read_content(sent(b"\n", subject)).subject) == ["cheap", "pills"]


def test_raw_bytes_in_a_subject():
    for subject in ("Café", "Voilà", "Done ✅"):
        mail = parse_mail(sent(b"\n", subject))
        assert (mail.header("subject"), mail.eight_bit_subject) == (subject, False)
    mail = parse_mail(
        sent(part("", "Content-Type: text/plain; charset=koi8-r")).replace(b"Note", "приз".encode("koi8-r"))
    )
    assert (mail.header("subject"), mail.eight_bit_subject) == ("приз", True)


def test_a_very_long_subject_is_a_sign_and_its_words_still_count():
    content = read_content(sent(b"\n", "x" * 5000 + " pills"))
    assert content.signs == {"long_field"}
    assert "pills" in word_list(content.subject)


def test_every_reading_of_an_attachment_is_offered():
    file = encoded(
        b"MZ", 'Content-Type: application/x; name="a.exe"', "Content-Disposition: inline; filename=a.png", B64
    )
    attachments = parse_mail(sent(encoded(sent(file), "Content-Type: message/rfc822", B64))).attachments
    assert [(own.filename, own.content()) for own in attachments] == [("a.png", b"MZ"), ("a.exe", b"MZ")]


@pytest.mark.parametrize("name", FORMS)
def test_words_can_be_written_into_any_form(name):
    for wrapping in WRAPPINGS.values():
        message = sent(wrapping(FORMS[name](TEXT)))
        mail = parse_mail(message)
        edited = with_texts(mail, [(own, f"agenda встреча\n{own.text()}") for own in mail.parts if own.shown])
        if any(own.shown and own.media_type.startswith("text/") for own in mail.parts):
            assert {"agenda", *word_list("встреча")} <= set(read_content(edited).words)
        wrapped = read_content(with_text_part(message, "agenda"))
        assert "agenda" in wrapped.visible
        assert WORDS.issubset(wrapped.words)


def test_writing_changes_nothing_else():
    message = sent(mixed("boundary=cut", part(b"caf\xe9", "Content-Type: text/plain; charset=latin1"), inner("pills")))
    mail = parse_mail(message)
    assert with_texts(mail, [(mail.parts[0], "thé")]) == message.replace(b"caf\xe9", b"th\xe9")
    assert with_fields(message, {"Subject": "Other"}) == message.replace(b"Note", b"Other")


def generated(seed):
    """One or two forms, perhaps wrapped, with a few of the characters that parsers differ on put into the structure."""
    chance = random.Random(seed)
    names = [name for name in FORMS if b"text/html" not in FORMS[name](TEXT) and name != "uuencode"]
    content = FORMS[chance.choice(names)](TEXT)
    for depth in range(chance.randrange(3)):
        if chance.random() < 0.7:
            content = mixed(f'boundary="b{depth}"', content, b"\nhello", boundary=f"b{depth}")
        else:
            content = part(b"Subject: Note\n" + content, "Content-Type: message/rfc822")
    for _ in range(chance.randrange(4)):
        places = [index + chance.randrange(2) for index, byte in enumerate(content) if byte in b':;=/"\n']
        place = chance.choice(places)
        filler = chance.choice(
            [" ", "\t", "\n", "\n ", "\r", "(x)", "(", ")", '"', ";", "=", "\\", "'", ",", "\0", "-"]
        )
        content = content[:place] + filler.encode() + content[place:]
    message = sent(content)
    return message.replace(b"\n", b"\r\n") if chance.random() < 0.3 else message


def gmime_words(messages):
    script = Path(__file__).with_name("gmime_texts.py")
    texts = json.dumps([message.decode("latin-1") for message in messages])
    try:
        run = subprocess.run([SYSTEM_PYTHON, "-I", script], input=texts, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        pytest.skip("There is no system Python, so nothing was compared with GMime")
    if "No module named 'gi'" in run.stderr or "Namespace GMime" in run.stderr:
        pytest.skip("python3-gi and gir1.2-gmime-3.0 are not installed, so nothing was compared with GMime")
    return [set(word_list(" ".join(texts))) & WORDS for texts in json.loads(run.stdout)]


def test_whatever_gmime_shows_is_read():
    messages = [generated(seed) for seed in range(3000)]
    shown = gmime_words(messages)
    assert sum(words == WORDS for words in shown) > 1000
    missed = [own for own, words in zip(messages, shown, strict=True) if not words <= set(read_content(own).words)]
    assert not missed
