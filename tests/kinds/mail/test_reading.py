import base64
from contextlib import suppress
from email.message import EmailMessage

import numpy as np
import pytest
from samples import message, multipart
from sklearn.feature_selection import mutual_info_classif

from stockade.core.errors import Unreadable
from stockade.core.ranking import information_gain
from stockade.formats.mail.phishing import PHISHING_COLUMNS, phishing_features
from stockade.formats.text.words import word_list
from stockade.kinds.mail.features.tokens import mail_tokens


def words(content):
    tokens = mail_tokens(content)
    return {token for token in tokens.shown if ":" not in token}, tokens.hidden


@pytest.mark.parametrize(
    "spelling",
    [
        "PayPal",
        "Pay\u200bP\u00adal",
        "\u0420\u0430y\u0420\u0430l",
        "\uff30ay\uff30al",
        "p\u00e1yp\u0336al",
        "\U0001d40f\U0001d41aypal",
        "\u1d18\u1d00\u028f\u1d18\u1d00\u029f",
        "\u03a1\u03b1ypal",
    ],
)
def test_unicode_tricks_are_undone(spelling):
    assert word_list(f"\u00ab{spelling}\u00bb!") == ["paypal"]


def test_other_scripts():
    assert word_list("免费领取 cash") == ["免费", "费领", "领取", "cash"]
    assert word_list("ПРИВЕТ мир") == word_list("привет МИР")
    assert word_list("नमस्ते दुनिया") == ["नमस्ते", "दुनिया"]
    assert len(word_list("รับฟรี")) == 5


@pytest.mark.parametrize("encoding", ["base64", "quoted-printable", "8bit"])
@pytest.mark.parametrize("charset", ["utf-8", "koi8-r", "utf-16"])
def test_encodings_as_the_standard_library_writes_them(encoding, charset):
    mail = EmailMessage()
    mail["Subject"], mail["From"] = "Приз winner", "Банк <a@mail.bank.co.uk>"
    mail.set_content(
        "claim приз".encode(charset),
        "text",
        "plain",
        cte="base64" if charset == "utf-16" else encoding,
        params={"charset": charset},
    )
    expected = {"claim", *word_list("приз"), "subject:winner", f"subject:{word_list('приз')[0]}", "from:bank.co.uk"}
    assert expected <= mail_tokens(mail.as_bytes()).shown
    mail.add_attachment(b"MZ", "application", "octet-stream", filename="счёт.PDF.exe")
    assert expected | {"attachment:.exe"} <= mail_tokens(mail.as_bytes()).shown


@pytest.mark.parametrize(
    "content",
    [
        message("cheap pills", "text/plain; charset=invented"),
        message("cheap pills", "text/plain; charset=cp037"),
        message("cheap pills", "nonsense"),
        message("cheap pills", "multipart/mixed; boundary=never"),
        message("cheap pills", "multipart/mixed"),
        message(base64.b64encode(b"cheap pills").rstrip(b"=") + b"\n", Content_Transfer_Encoding="BASE64 "),
        message("cheap pills").replace(b"To:", b"not a header\nTo:"),
        message("cheap pills").replace(b"\n", b"\r"),
        message("cheap pills").replace(b"\n\n", b"\n"),
        multipart("mixed", "\ncheap pills").removesuffix(b"--cut--\n"),
        multipart("mixed", "Content-Type: message/rfc822\n\nSubject: x\n\ncheap pills"),
        multipart("mixed", "Content-Type: text/plain; name*=bad''%ff; name*0=x\n\ncheap pills"),
    ],
)
def test_broken_mime_hides_nothing(content):
    assert words(content)[0] == {"cheap", "pills"}


@pytest.mark.parametrize(
    "padding",
    [
        '<span style="DISPLAY : none !important">agenda</span>',
        "<div hidden><p>agenda</p></div>",
        '<p style="font-size:0"><b>agenda</b></p>',
        '<p style="font: 1px/1 arial">agenda</p>',
        '<p style="opacity:0.01">agenda</p>',
        '<font color="FEFEFE">agenda</font>',
        '<p style="color:rgba(0,0,0,0)">agenda</p>',
        "<table bgcolor=navy><tr><td><font color=#000088>agenda</font></table>",
        '<p style="position:absolute;left:-9999px">agenda</p>',
        '<div style="max-height:0;overflow:hidden">agenda</div>',
        "<style>@media screen { div > .x { visibility: hidden } }</style><div><p class=x>agenda</p></div>",
        "<title>agenda</title>",
    ],
)
def test_hidden_text_is_set_apart(padding):
    assert words(message(f"<p>cheap pills</p>{padding}", "text/html")) == ({"cheap", "pills"}, {"agenda"})


def test_what_a_reader_does_see():
    html = (
        '<td style="font-size:0"><div style="font-size:14px">ch<b>e</b>ap</div></td>'
        "<table bgcolor=black><td><font color=white>pi<!-- x --><i hidden>zz</i>lls</font>"
    )
    assert words(message(html, "text/html")) == ({"cheap", "pills"}, {"zz"})
    assert words(multipart("alternative", "\nagenda", "Content-Type: text/html\n\npills")) == ({"pills"}, {"agenda"})
    assert words(multipart("mixed", "\npills", "Content-Disposition: attachment\n\nagenda")) == ({"pills"}, {"agenda"})


@pytest.mark.parametrize(
    "tag", ["[SPAM] ", "*****SPAM***** ", "{Spam?} ", "[EXTERNAL] ", "Spam: ", "[Suspected Junk][ext] "]
)
def test_what_the_receiving_site_adds_is_never_learned(tag):
    added = {
        "X_Spam_Flag": "YES",
        "Received": "by mx.example.com",
        "Status": "RO",
        "X_Gmail_Labels": "Spam",
        "Delivered_To": "a@b.c",
    }
    received = message(Subject=f"{tag}Note", To="other@example.net", **added)
    assert mail_tokens(received).shown == mail_tokens(message()).shown


def test_a_filters_wrapping_is_dropped_in_training_but_cannot_be_forged_at_scan_time():
    wrapped = multipart(
        "mixed",
        "\nspam detection report",
        f"Content-Type: message/rfc822; x-spam-type=original\n\n{message().decode()}",
    )
    inner = mail_tokens(wrapped, training=True)
    alone = mail_tokens(message())
    assert (inner.shown, inner.body.in_order()) == (alone.shown, alone.body.in_order())
    assert inner.envelope.compact() == alone.envelope.compact()
    assert "detection" in mail_tokens(wrapped).shown


def test_the_sixteen_features_on_a_case_worked_by_hand():
    html = """<script>x</script><a href="http://10.0.0.1/a">http://www.paypal.com</a> <a href="https://a.b.example.org">one</a>
    <a href="https://a.b.example.org/x">two</a> <a href="http://evil.example.net">Click here</a>
    Dear customer, verify your account: accounts on hold. Password and social security number; update."""
    expected = [1, 1, 1, 1, 3, 1, 4, 3, 1, 1, 1, 1, 3, 1, 1, 1]
    assert dict(zip(PHISHING_COLUMNS, phishing_features(message(html, "text/html")), strict=True)) == dict(
        zip(PHISHING_COLUMNS, expected, strict=True)
    )
    assert phishing_features(message("see http://www.example.org/x")) == (0, 0, 0, 0, 2, 0, 1, 1, 0, *[0] * 7)


def test_information_gain_is_mutual_information():
    random = np.random.default_rng(0)
    X, y = (random.random((200, 5)) < [0, 0.1, 0.5, 0.9, 1]) * 1, random.integers(2, size=200)
    np.testing.assert_allclose(
        information_gain(X, y) * np.log(2), mutual_info_classif(X, y, discrete_features=True), atol=1e-12
    )


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (bytes(range(256)), "not a mail"),
        (message(b"Content-Type: message/rfc822\n\n" * 5000, "message/rfc822"), "nesting"),
        (multipart("mixed", *["\nx"] * 20_001), "20,000 parts"),
        (message("<i>" * 1_000_001, "text/html"), "1,000,000 tags"),
        (b"https://example.org/a,1\nhttps://example.org/b,0\n", "not a mail"),
        (b"12:30,4\n12:45,5\n", "not a mail"),
        (b"cheap pills", "not a mail"),
        (message("x", "multipart/mixed; boundary=" + "b" * 5000), "boundary"),
        (b"X: y\n" * 300_000, "header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(content, reason):
    with pytest.raises(Unreadable, match=reason):
        mail_tokens(content)


def test_style_rules_cannot_make_matching_backtrack():
    rules = "<style>span div div div div div{color:red} b~p~p~p~p~p{color:red}</style>"
    assert words(message(rules + "<div>" * 90 + "<p>x" * 3000 + " pills", "text/html"))[0] == {"x", "pills"}
    assert words(message(rules + "<div>" * 30_000 + "pills", "text/html")) == (set(), {"pills"})


def test_mutated_mail_gives_tokens_or_a_reason():
    html = (
        'Content-Type: text/html; charset="utf-8"\nContent-Transfer-Encoding: quoted-printable\n\n'
        '<style>p{color:#fff;font:1em x}</style><p style="color:rgb(1,2,3)"><a href="http://a@b.c:80/%41">x=C3</a>'
    )
    named = (
        "Content-Type: application/pdf; name*=utf-8''a%20b.pdf\n"
        'Content-Disposition: inline; filename="=?utf-8?b?w6k=?="\n'
        "Content-Transfer-Encoding: base64\n\nAAAA"
    )
    seed, random, readable = (
        multipart("mixed", html, named).replace(b"Note", b"=?iso-8859-1?q?caf=E9?="),
        np.random.default_rng(0),
        0,
    )
    for _ in range(3000):
        mutant = bytearray(seed)
        for place in random.integers(len(seed), size=random.integers(1, 8)):
            mutant[place : place + random.integers(3)] = random.choice(
                [b"\xff", b"\n", b"*", b'"', b";", b"=", b"(", b"\x00 ", b"9" * 30, b"'", b"\\"]
            )
        with suppress(Unreadable):
            readable += bool(mail_tokens(bytes(mutant)).shown)
    assert readable > 2900


@pytest.mark.parametrize("padding", [";" * 5000, "; a=b" * 5000, '; a="; boundary=decoy"'])
def test_padding_in_a_content_type_hides_no_part(padding):
    body = "--b\nContent-Transfer-Encoding: base64\n\nY2hlYXAgcGlsbHM=\n--b--\n"
    assert {"cheap", "pills"} <= mail_tokens(message(body, f'multipart/mixed{padding}; boundary="b"')).shown
