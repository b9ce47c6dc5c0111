import os
import resource
import subprocess
import sys

import numpy as np
import pytest
from samples import HAM, SPAM, message
from serving import STOCKADE
from site_mail import received

from stockade import StockadeError, load
from stockade.formats.documents.finding import Document
from stockade.server.headers import header_length, with_spam_headers
from stockade.server.judge import Judge
from stockade.server.settings import Settings

FORGED = b"X-Spam-Status: No, score=-9\n\tautolearn=ham\nx-spam-flag : NO\n"
LISTS = """
way_in = "delivery"
authserv_id = "mx.test"
allow = ["ann@example.org", ".firm.test"]
deny = ["Spam.test", "eve@mixed.test", ".bulk.test", "bücher.test."]
"""


def filtered(model, content, *options):
    return subprocess.run([*STOCKADE, "filter", model, *options], input=content, capture_output=True)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize(("content", "flag"), [(SPAM, True), (HAM, False)])
def test_only_the_spam_headers_change(mail_model, content, flag, ending):
    clean = (
        content.replace(b"To:", b"X-Odd:  caf\xe9 \n folded\nTo:") + b"\xff\x00\nX-Spam-Flag: in the body"
    ).replace(b"\n", ending)
    result = filtered(mail_model, clean.replace(b"Subject", FORGED.replace(b"\n", ending) + b"Subject"))
    added, rest = result.stdout[: -len(clean)], result.stdout[-len(clean) :]
    assert (result.returncode, rest) == (0, clean)
    assert added.startswith(b"X-Spam-Flag: YES" + ending if flag else b"X-Spam-Status: No")
    assert added.count(b"X-Spam-Flag") == flag
    assert all(line.startswith(b"X-Spam-") for line in added.split(ending)[:-1])
    assert b"winner" not in added


def test_awkward_starts_and_smuggled_fields():
    assert with_spam_headers(b"From a Mon\nA: b\n\nx", ["X: 1"]) == b"From a Mon\nX: 1\nA: b\n\nx"
    assert with_spam_headers(b" tests=FORGED\nA: b\n\nx", ["X: 1"]) == b" tests=FORGED\nX: 1\nA: b\n\nx"
    assert with_spam_headers(b"A: b\rX-Spam-Flag: NO\nC: d\n\nx", []) == b"A: b\nC: d\n\nx"
    for line in (b"\rX-Spam-A: 1\n", b"\rX-Spam-A: 1\rX-Spam-B: 2\r\n", b"\rX-Spam-A: 1\n folded\n"):
        assert with_spam_headers(b"A: b\n" + line + b"C: d\n\nx", []) == b"A: b\nC: d\n\nx"
    assert with_spam_headers(b"\nX-Spam-Flag: body", ["X: 1"]) == b"X: 1\n\nX-Spam-Flag: body"


@pytest.mark.parametrize("content", [b"", message(b"x" * (65 << 20))], ids=["empty", "oversized"])
def test_an_unreadable_message_is_delivered_flagged(mail_model, content):
    result = filtered(mail_model, content)
    assert result.returncode == 0
    assert b"YES" in result.stdout[:20]
    assert b"UNREADABLE: It could not be read; it is" in result.stdout[:400]
    assert result.stdout.endswith(content)


def test_our_own_failures_defer_the_mail(mail_model, tmp_path):
    (tmp_path / "bad").write_text("threshold = 'high'")
    for arguments in (
        [tmp_path / "absent"],
        [tmp_path / "bad"],
        [mail_model, "--config", tmp_path / "bad"],
        [mail_model, "--typo"],
    ):
        result = filtered(arguments[0], SPAM, *arguments[1:])
        assert (result.returncode, result.stdout, result.stderr.count(b"\n")) == (75, b"", 1)


def test_a_message_that_takes_too_long_is_deferred(mail_model):
    stuck = (
        "import time, stockade.cli.filter, stockade.server.judge; stockade.cli.filter.JUDGING_SECONDS = 0.1; "
        "stockade.server.judge.Judge.__call__ = lambda *_: time.sleep(60); "
        "from stockade.cli.main import main; main()"
    )
    result = subprocess.run([sys.executable, "-c", stuck, "filter", mail_model], input=HAM, capture_output=True)
    assert (result.returncode, result.stdout) == (75, b"")
    assert b"Judging took over" in result.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_message_written_in_part_is_deferred(mail_model, tmp_path, unbuffered):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (tmp_path / "in").write_bytes(HAM + b"agenda\n" * 50_000)
    command = [*STOCKADE, "filter", mail_model]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
    with (tmp_path / "in").open("rb") as source, (tmp_path / "out").open("wb") as sink:
        full = subprocess.run(command, stdin=source, stdout=sink, env=environment, preexec_fn=fill_the_disk)
        assert (full.returncode, (tmp_path / "out").stat().st_size) == (75, 4096)
        source.seek(0)
        with subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, env=environment) as closed:
            assert closed.stdout.read(8) == b"X-Spam-S"
            closed.stdout.close()
        assert closed.returncode == 75


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full 2>/dev/full"])
def test_a_message_that_has_nowhere_to_go_is_deferred(mail_model, redirection):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *STOCKADE, "filter", mail_model]
    assert subprocess.run(command, input=HAM).returncode == 75


def test_it_starts_without_the_heavy_libraries(mail_model):
    command = [sys.executable, "-X", "importtime", *STOCKADE[1:], "filter", mail_model]
    imported = {
        line.split()[-1]
        for line in subprocess.run(command, input=SPAM, capture_output=True).stderr.decode().splitlines()
    }
    assert "numpy" in imported
    assert not imported & {"sklearn", "numba", "scipy", "pyarrow", "matplotlib"}


@pytest.mark.parametrize("threshold", [5.0, 8.5])
def test_scores_are_coarse_and_agree_with_the_verdict(mail_model, mail, threshold):
    detector = load(mail_model)
    messages, judge = mail[0] + mail[1], Judge(detector, Settings(threshold))
    judgements = [judge(content) for content in messages]
    assert (
        [j.spam for j in judgements]
        == [j.score >= threshold for j in judgements]
        == list(5 + 4 * detector.decision_function(messages) > threshold)
    )
    assert 3 < len({j.score for j in judgements}) < 11
    assert min(j.score for j in judgements) > 0
    detailed = Judge(detector, Settings(details=True))(SPAM)
    assert detailed.score == pytest.approx(5 + 4 * detector.decision_function(SPAM)[0])
    assert "(+" in detailed.remark


@pytest.mark.parametrize(
    ("sender", "results", "expected"),
    [
        ("ann@example.org", ["mx.test; dmarc=pass (p=none) header.from=example.org"], "allow"),
        ("Ann <ANN@example.org>", ["MX.test 1;\n spf=fail; dkim=pass header.d=example.org"], "allow"),
        ("ann@example.org", ["mx.test; spf=pass smtp.mailfrom=bounce@example.org"], "allow"),
        ("ann@example.org", [], "unproven"),
        ("ann@example.org", ["other.test; dmarc=pass header.from=example.org"], "unproven"),
        ("ann@example.org", ["mx.test; dkim=pass header.d=evil.test"], "unproven"),
        (
            "ann@example.org",
            ["mx.test; dmarc=fail header.from=example.org", "mx.test; dmarc=pass header.from=example.org"],
            "unproven",
        ),
        (
            "ann@example.org",
            ['mx.test; spf=fail smtp.mailfrom="; dkim=pass header.d=example.org ;"@evil.test'],
            "unproven",
        ),
        ("ann@example.org", ["mx.test; spf=fail (a (b) ; dkim=pass header.d=example.org ;)"], "unproven"),
        ('"ann@example.org" <eve@evil.test>', ["mx.test; dkim=pass header.d=evil.test"], None),
        ("ann@example.org, eve@evil.test", ["mx.test; dkim=pass header.d=example.org"], None),
        ("ann@example.org\nFrom: eve@evil.test", ["mx.test; dkim=pass header.d=example.org"], None),
        ("Bob <bob@spam.test>", [], "deny"),
        ("bob@spam.test.", [], "deny"),
        ('"b o b"@spam.test', [], "deny"),
        ('"eve"@mixed.test', [], "deny"),
        ("(" + "x" * 9000 + ") bob@spam.test", [], "deny"),
        ("a@b.test\nFrom: bob@spam.test", [], "deny"),
        ("bob@xn--bcher-kva.test", [], "deny"),
        ("bob@a.b.bulk.test", [], "deny"),
        ("bob@bulk.test", [], "deny"),
        ("bob@notbulk.test", [], None),
        ("bob@sub.spam.test", [], None),
        ('"bob@spam.test" <bob@mixed.test>', [], None),
        ("a@news.firm.test", ["mx.test; dkim=pass header.i=@firm.test"], "allow"),
        ("a@firm.test", ["mx.test; spf=pass smtp.mailfrom=b@bounce.firm.test"], "allow"),
        ("a@news.firm.test", ["mx.test; dkim=pass header.d=test"], "unproven"),
        ("a@news.firm.test", ["mx.test; dkim=pass header.d=guest.firm.test"], "unproven"),
        ("ann@example.org", ["mx.test; dkim=pass header.d=guest.example.org"], "unproven"),
        ("ann@example.org", ["mx.test; spf=pass smtp.mailfrom=example.org\xa0@evil.test"], "unproven"),
    ],
)
def test_the_lists(mail_model, tmp_path, sender, results, expected):
    (tmp_path / "config").write_text(LISTS, "utf-8")
    head = "".join(f"Authentication-Results: {result}\n" for result in results)
    content = (head + received("192.0.2.9")).encode("latin-1") + message(From=sender)
    assert Judge.load(mail_model, tmp_path / "config").assess(Document("-", content)).listing() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[domains.example.org]\nthreshold = 6", "in quotes"),
        ("[domains.'example.org']\nway_in = 'exim'", "in the domain 'example.org', unknown setting"),
        ("treshold = 3", "treshold"),
        ("deny = 'a'", "list"),
        ("threshold = nan", "1 to 100"),
        ("deny = ['a.test, b.test']", "one bare address"),
        ("trusted_relays = ['gate.test']", "IP address"),
    ],
)
def test_bad_settings(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(StockadeError, match=cause):
        Settings.read(tmp_path / "config")


def test_the_settings_tell_the_model_about_the_site(mail_model, tmp_path):
    (tmp_path / "config").write_text('authserv_id = "mx.test"\ntrusted_relays = ["192.0.2.7"]')
    site = Judge.load(mail_model, tmp_path / "config").detector.recipe.site
    assert (site.settings.authserv_id, list(map(str, site.relays.networks))) == ("mx.test", ["192.0.2.7/32"])


def test_lists_and_gtube_overrule_the_model(mail_model, tmp_path):
    (tmp_path / "config").write_text(LISTS, "utf-8")
    judge = Judge.load(mail_model, tmp_path / "config")
    proof = b"Authentication-Results: mx.test; dkim=pass header.d=example.org\n" + received("192.0.2.9").encode()
    unreadable = message("--x\n\n" * 30_000, "multipart/mixed; boundary=x")
    assert judge(unreadable).tests == ("UNREADABLE",)
    assert judge(proof + unreadable)[:4] == (False, 0, 5, ("ALLOWED_SENDER",))
    assert judge(message(From="bob@spam.test"))[:2] == (True, 105)
    gtube = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X\n"
    assert judge(proof + HAM + gtube)[:4] == (True, 1000, 5, ("GTUBE",))


@pytest.mark.parametrize("before", [b"", b"From a Mon\n", b"Received: by x\n"])
@pytest.mark.parametrize("after", [b"", b"\n", b"\n\nX-Spam-Flag: last"])
def test_bare_carriage_returns_leave_the_body_whole(before, after):
    body = b"\rone\rX-Spam-Flag: in the body\r two\r" + after
    result = with_spam_headers(before + b"X-Spam-Flag: NO\r\tforged\rA: b\rX-Spam-Level: *\r" + body, ["X: 1"])
    assert result.endswith(b"A: b\r" + body)
    assert sorted(result.removesuffix(body).splitlines()) == sorted([*before.splitlines(), b"X: 1", b"A: b"])


def test_no_header_soup_keeps_a_forged_field_or_loses_the_body():
    random = np.random.default_rng(0)
    pieces = [b"\n", b"\r\n", b"\r", b" ", b"A: b", b"X-Spam-Flag: NO", b"X-Spam-", b"From x", b"X-Sp", b"am-Flag: NO"]
    for _ in range(5000):
        content = b"".join(pieces[index] for index in random.integers(len(pieces), size=8)) + b"\n\nbody"
        result = with_spam_headers(content, ["X-Spam-Flag: YES"])
        for reading in (result, result.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):  # with and without bare CRs
            head = reading.replace(b"\r\n", b"\n").partition(b"\n\n")[0]
            assert not any(line.startswith(b"X-Spam-Flag: NO") for line in head.split(b"\n")), content
        assert b"X-Spam-Flag: YES" in result.replace(b"\r\n", b"\n").partition(b"\n\n")[0].splitlines(), content
        assert result.endswith(b"\nbody")
        if header_length(content) > content.rfind(b"A: b") >= 0 and b"\r\r" not in content:
            assert header_length(result) > result.rfind(b"A: b"), content
