"""SpamAssassin's spamc, Exim and procmail. Each test is skipped, with a reason, where its program is absent."""

import os
import pwd
import shutil
import smtplib
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from samples import HAM, SPAM
from serving import STOCKADE, serving, wait_until

EXIM = """
primary_hostname = mx.test
spool_directory = {folder}/spool
log_file_path = {folder}/%slog
pid_file_path = {folder}/pid
local_interfaces = 127.0.0.1
daemon_smtp_ports = {port}
host_lookup =
rfc1413_hosts =
tls_advertise_hosts =
keep_environment =
spamd_address = 127.0.0.1 {spamd}
acl_smtp_rcpt = accept
acl_smtp_data = check
begin acl
check:
  warn   remove_header = X-Spam-Flag : X-Spam-Status : X-Spam-Score
  warn   spam = nobody:true
         add_header = X-Spam-Score: $spam_score
  warn   spam = nobody
         add_header = X-Spam-Flag: YES
  accept
begin routers
everyone:
  driver = accept
  transport = folder
begin transports
folder:
  driver = appendfile
  directory = {folder}/mail
  maildir_format
  user = {user}
"""


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        f"{name} is not installed, so it was not tried"
    )


@pytest.fixture(scope="module")
def server(mail_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with serving(folder, mail_model, "--learn", folder / "told") as running:
        yield running


@pytest.fixture
def spamc(server):
    def call(content, *flags):
        command = [program("spamc"), "-F", os.devnull, "-x", "-d", "127.0.0.1", "-p", str(server.address[1]), *flags]
        result = subprocess.run(command, input=content, capture_output=True)
        return result.returncode, result.stdout

    return call


@pytest.mark.parametrize("compress", [(), ("-z",)])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_spamc_with_every_verb(spamc, mail_model, compress, ending):
    if compress and spamc(HAM, "-c", *compress)[0] == os.EX_USAGE:
        pytest.skip("this spamc was built without zlib")
    spam, ham = (content.replace(b"\n", ending) for content in (SPAM, HAM))
    assert [spamc(content, "-c", *compress)[0] for content in (spam, ham)] == [1, 0]
    assert spamc(spam, "-y", *compress)[1].strip().endswith(b"WORDING")
    assert b"wording is like" in spamc(spam, "-r", *compress)[1]
    assert spamc(ham, "-r", *compress) == (0, b"")
    assert b"5.0 required" in spamc(ham, "-R", *compress)[1]
    expected = subprocess.run([*STOCKADE, "filter", mail_model], input=spam, capture_output=True).stdout
    assert spamc(spam, *compress) == spamc(spam, "--headers", *compress) == (0, expected)
    assert spamc(b"", "-K")[0] == 0
    assert b"successfully" in spamc(spam, "-L", "spam", *compress)[1]
    assert b"successfully" in spamc(spam, "-L", "forget", *compress)[1]


@pytest.mark.parametrize("listening", [False, True], ids=["daemon down", "worker dies"])
def test_the_postfix_filter_defers_on_any_failure(listening):
    script = (Path(__file__).parents[2] / "deploy/postfix/stockade-filter").read_text()
    with socket.socket() as daemon:
        daemon.bind(("127.0.0.1", 0))
        if listening:
            daemon.listen()
        spamc = f"{program('spamc')} -F {os.devnull} -d 127.0.0.1 -p {daemon.getsockname()[1]} --connect-retries=1"
        script = script.replace("/usr/bin/spamc", spamc).replace("/usr/sbin/sendmail", "/bin/true")
        with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE) as client:
            client.stdin.write(HAM)
            client.stdin.close()
            if listening:
                daemon.accept()[0].close()
    assert client.returncode == os.EX_TEMPFAIL


def test_delivery_through_exim(server):
    exim = program("exim4")
    if os.geteuid():
        pytest.skip("Exim needs root to run under a private configuration, so it was not tried")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        user = pwd.getpwnam("Debian-exim")
        os.chown(folder, user.pw_uid, user.pw_gid)
        Path(folder, "conf").write_text(
            EXIM.format(folder=folder, port=port, spamd=server.address[1], user=user.pw_name)
        )
        with subprocess.Popen([exim, "-C", f"{folder}/conf", "-bdf", "-odi"]) as daemon:
            try:
                wait_until(
                    lambda: Path(folder, "mainlog").exists() and "listening" in Path(folder, "mainlog").read_text()
                )
                with smtplib.SMTP("127.0.0.1", port, "client.test") as client:
                    for content in (SPAM, HAM):
                        client.sendmail(
                            "ann@example.org", "you@mx.test", (b"X-Spam-Flag: NO\n" + content).replace(b"\n", b"\r\n")
                        )
                wait_until(lambda: len(list(Path(folder).glob("mail/new/*"))) == 2)
            finally:
                daemon.terminate()
        delivered = sorted(
            (path.read_bytes() for path in Path(folder).glob("mail/new/*")), key=lambda content: b"agenda" in content
        )
    assert [content.count(b"X-Spam-Flag") for content in delivered] == [1, 0]
    assert b"X-Spam-Flag: YES" in delivered[0]
    assert all(b"X-Spam-Score: " in content for content in delivered)


def test_delivery_through_procmail(mail_model, tmp_path):
    recipe = (
        f"MAILDIR={tmp_path}\nDEFAULT=Inbox/\n:0fw\n| {' '.join(STOCKADE)} filter {mail_model}\n"
        f":0e\n{{ EXITCODE=75 HOST }}\n:0\n* ^X-Spam-Flag: YES\nJunk/\n:0\nInbox/\n"
    )
    (tmp_path / "rc").write_text(recipe)
    for content in (SPAM, HAM, HAM):
        subprocess.run([program("procmail"), "-m", tmp_path / "rc"], input=content, check=True)
    (tmp_path / "rc").write_text(recipe.replace(str(mail_model), "absent"))
    assert (
        subprocess.run([program("procmail"), "-m", tmp_path / "rc"], input=SPAM, capture_output=True).returncode == 75
    )
    assert [len(list(tmp_path.glob(f"{folder}/new/*"))) for folder in ("Junk", "Inbox")] == [1, 2]
