"""Every recipe of the manual, with the real program. Each test is skipped, with a reason, where that is absent."""

import os
import re
import shlex
import shutil
import socket
import subprocess

import mail_servers
import pytest
from mail_servers import DEPLOY, deployed, program
from samples import HAM, SPAM, message
from serving import STOCKADE, serving, wait_until

AWKWARD_HAM = HAM + b".\n..agenda\nFrom the minutes \ncaf\xc3\xa9\nX-Spam-Flag: YES\n"


@pytest.fixture(scope="module")
def server(mail_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    options = ["--learn", folder / "told", "--config", DEPLOY / "stockade.toml"]
    with serving(folder, mail_model, *options) as running:
        yield running


@pytest.fixture
def spamc(server):
    def call(content, *flags):
        command = [program("spamc"), "-F", os.devnull, "-x", "-d", "127.0.0.1", "-p", str(server.port), *flags]
        result = subprocess.run(command, input=content, capture_output=True)
        return result.returncode, result.stdout

    return call


def body(content):
    return content.partition(b"\n\n")[2]


def test_the_manual_links_to_every_shipped_file_or_shows_it_as_it_is():
    manual = "\n".join(path.read_text() for path in (DEPLOY.parent / "docs").rglob("*.md"))
    shipped = {str(path.relative_to(DEPLOY)): path.read_text() for path in DEPLOY.rglob("*") if path.is_file()}
    shown = dict(re.findall(r"`deploy/([^`]+)`[^\n]*:\n\n```\w+\n(.*?)```", manual, re.DOTALL))
    linked = re.findall(r"\.\./deploy/([^)]+)\)", manual)
    assert {*shown, *linked} == set(shipped)
    assert shown.items() <= shipped.items()


@pytest.mark.parametrize("compress", [(), ("-z",)])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_spamc_with_every_verb(spamc, mail_model, compress, ending):
    if compress and spamc(HAM, "-c", *compress)[0] == os.EX_USAGE:
        pytest.skip("this spamc was built without zlib")
    spam = SPAM.replace(b"\n", ending)
    ham = HAM.replace(b"\n", ending)
    assert [spamc(content, "-c", *compress)[0] for content in (spam, ham)] == [1, 0]
    assert b"WORDING" in spamc(spam, "-y", *compress)[1]
    assert b"wording is like" in spamc(spam, "-r", *compress)[1]
    assert spamc(ham, "-r", *compress) == (0, b"")
    assert b"5.0 required" in spamc(ham, "-R", *compress)[1]
    expected = subprocess.run([*STOCKADE, "filter", mail_model], input=spam, capture_output=True).stdout
    assert spamc(spam, *compress) == spamc(spam, "--headers", *compress) == (0, expected)
    assert spamc(b"", "-K")[0] == 0
    assert b"successfully" in spamc(ham, "-L", "spam", *compress)[1]
    assert spamc(ham, "-c")[0] == 1
    assert b"successfully" in spamc(ham, "-L", "forget", *compress)[1]
    assert spamc(ham, "-c")[0] == 0


def test_postfix_defers_while_the_daemon_fails_and_then_delivers_once(mail_model, tmp_path):
    with socket.socket() as stand_in:
        stand_in.bind(("127.0.0.1", 0))
        stand_in.settimeout(20)
        port = stand_in.getsockname()[1]
        with mail_servers.postfix_with_content_filter(port, "--connect-retries=1") as postfix:
            postfix.send(AWKWARD_HAM, "boss")
            wait_until(lambda: "status=deferred" in postfix.log())
            stand_in.listen()
            postfix.send(SPAM, sender="")
            stand_in.accept()[0].close()  # as when a worker is killed
            wait_until(lambda: postfix.log().count("status=deferred") == 2)
            stand_in.close()
            assert not postfix.mail("*")
            with serving(tmp_path, mail_model, "--port", port):
                postfix.retry()
                wait_until(lambda: len(postfix.files("*")) >= 3 and not postfix.n_queued())
            for user in ("boss", "aide"):  # the alias of boss
                (ham,) = postfix.mail(user)
                assert body(ham) == body(AWKWARD_HAM)
                assert b"\nX-Spam-Status: No" in ham
            (spam,) = postfix.mail()
            assert spam.startswith(b"Return-Path: <>\n")
            assert b"\nX-Spam-Flag: YES\n" in spam
            assert "status=bounced" not in postfix.log()


@pytest.mark.parametrize(("recipients", "user"), [(["ann@mx.test"], "ann@mx.test"), (["ann@x", "bob@x"], "nobody")])
def test_the_postfix_filter_names_only_a_sole_recipient(recipients, user):
    script = deployed("postfix/stockade-filter", {"/usr/bin/spamc": "echo"})
    options = subprocess.check_output(["sh", "-c", script, "filter", "-f", "", "--", *recipients], text=True)
    assert f" -u {user} -e " in options


def test_the_milter_tags_spam_and_passes_ham(mail_model, tmp_path):
    port = mail_servers.free_port()
    with mail_servers.postfix_with_milter(port) as postfix:
        with serving(tmp_path, mail_model, "--port", port):
            postfix.send(b"X-Spam-Status: No, score=-9\n" + SPAM, "boss")
            assert re.findall(rb"X-Spam-Status: (\w+)", postfix.mail("boss", 1)[0]) == [b"Yes"]
            postfix.send(AWKWARD_HAM)
            postfix.send(b"X-Spam-Flag: NO\n" + HAM)
        ham, unflagged = sorted(postfix.mail(count=2), key=len, reverse=True)
        assert body(ham) == body(AWKWARD_HAM)
        assert HAM.partition(b"\n\n")[0] in ham
        assert b"X-Spam-Flag" not in ham.partition(b"\n\n")[0] + unflagged
        postfix.send(b"X-Spam-Flag: NO\n" + AWKWARD_HAM, "ann")  # with the daemon down
        assert body(postfix.mail("ann", 1)[0]) == body(AWKWARD_HAM)


def test_procmail_defers_without_a_model(tmp_path):
    changes = {"/opt/stockade/bin/stockade": " ".join(STOCKADE), "/var/lib/stockade": tmp_path, "/etc/stockade": DEPLOY}
    setting = f"MAILDIR={tmp_path}\nPYTHONPATH={os.environ.get('PYTHONPATH', '')}\n"
    (tmp_path / "rc").write_text(setting + deployed("procmail/procmailrc", changes) + ":0\nInbox/\n")
    assert subprocess.run([program("procmail"), "-m", tmp_path / "rc"], input=SPAM).returncode == 75
    assert not list(tmp_path.glob("*/new/*"))


def test_the_systemd_unit_is_valid_and_reads_the_settings(mail_model, tmp_path):
    mail_servers.write_script(tmp_path / "stockade", "#!/bin/sh\n")
    shutil.copy(mail_model, tmp_path / "mail.stockade")
    (tmp_path / "stockade.toml").write_text(deployed("stockade.toml", {"#deny": "deny"}))
    changes = {"783": 0, "/etc/stockade": tmp_path, "/opt/stockade/bin": tmp_path, "/var/lib/stockade": tmp_path}
    unit = deployed("systemd/stockade.service", changes)
    (tmp_path / "stockade.service").write_text(unit)
    result = subprocess.run([program("systemd-analyze"), "verify", tmp_path / "stockade.service"], capture_output=True)
    assert result.returncode == 0
    assert b"stockade.service" not in result.stderr
    _, command, *arguments = shlex.split(re.search("ExecStart=(.*)", unit.replace("\\\n", ""))[1])
    assert command == "serve"
    with serving(tmp_path, *arguments) as server:
        assert server.ask("SYMBOLS", message(From="bob@news.bulk.example")).endswith(b"DENIED_SENDER")
