import os
import re
import shutil
import signal
import socket
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from samples import HAM, SPAM
from serving import SMALL_LIMITS, STOCKADE, request, serving, wait_until

import stockade
from stockade.server.protocols import spamd
from stockade.server.protocols.stream import Refusal


@pytest.fixture(scope="module")
def server(mail_model, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), mail_model, prelude=SMALL_LIMITS) as running:
        yield running


def test_replies_have_the_form_that_clients_parse(server):
    assert re.match(
        rb"SPAMD/1.1 0 EX_OK\r\nSpam: True ; \d+\.0 / 5\.0\r\n\r\nStockade",
        server.send(b"REPORT SPAMC/1.2\r\n\r\n" + SPAM),
    )
    status = re.findall(
        rb"X-Spam-Status: (\w+), score=([\d.]+) required=5.0 tests=[A-Z,_]+ autolearn=no",
        server.ask("HEADERS", SPAM.replace(b"To:", b"X-Spam-Status: No\nTo:")),
    )
    assert [verdict for verdict, _ in status] == [b"Yes"]
    assert server.ask("CHECK", zlib.compress(SPAM), "Compress: zlib") == server.ask("CHECK", SPAM)
    assert server.ask("REPORT_IFSPAM", HAM).endswith(b"Content-length: 0\r\n\r\n")
    assert (server.send(b"PING SPAMC/1.5\r\n\r\n"), server.send(b"SKIP SPAMC/1.5\r\n\r\n")) == (spamd.PONG, b"")
    assert server.ask("SYMBOLS", b"").endswith(b"UNREADABLE")
    assert not re.search("winner|example|agenda", server.log.read_text())


@pytest.mark.parametrize(
    ("raw", "status"),
    [
        (b"EAT SPAMC/1.5\r\n\r\n", 76),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", 76),
        (b"CHECK SPAMC/1.5\r\nContent-length: 9\r\nContent-length: 3\r\n\r\nabc", 76),
        (request("CHECK", SPAM)[:-5], 76),
        (request("CHECK", HAM) + SPAM, 76),
        (b"CHECK SPAMC/1.5\r\n" + b"A: b\r\n" * 9000, 76),
        (b"CHECK SPAMC/1.5\r\nContent-length: 99999999999\r\n\r\n", 65),
        (b"CHECK SPAMC/1.5\r\n\r\n" + b"x" * 2_000_000, 65),
        (request("CHECK", zlib.compress(bytes(10**7)), "Compress: zlib"), 65),
        (request("CHECK", b"not zlib", "Compress: zlib"), 65),
        (request("TELL", SPAM, "Message-class: spam", "Set: local"), 69),
    ],
    ids=range(11),
)
def test_bad_requests_get_the_protocols_error(server, raw, status):
    assert server.send(raw).startswith(b"SPAMD/1.0 %d " % status)
    assert b"Spam: True" in server.ask("CHECK", SPAM)


def test_slow_and_vanished_clients_hold_up_nobody(server):
    slow = [server.connect() for _ in range(20)]
    for connection in slow:
        connection.sendall(request("CHECK", SPAM)[:-3])
    slow.pop().close()
    assert b"Spam: False" in server.ask("CHECK", HAM)
    for connection in slow:
        with connection:
            assert connection.recv(99).startswith(b"SPAMD/1.0 79")


def test_mutated_requests_are_parsed_or_refused():
    seed = request("CHECK", zlib.compress(HAM), "Compress: zlib", "User: x")
    random = np.random.default_rng(0)
    outcomes = set()
    for _ in range(10_000):
        mutant = bytearray(seed)
        for place in random.integers(80, size=2):
            mutant[place : place + random.integers(3)] = random.choice(
                [b"\r", b"\n", b":", b"9" * 25, b"\xb2", b" ", b"0"]
            )
        try:
            if head := spamd.parse_head(bytes(mutant)):
                outcomes.add(spamd.message_of(head, bytes(mutant[head.head_bytes :])) == HAM)
        except Refusal as refusal:
            assert re.fullmatch("[ -~]+", str(refusal))
            outcomes.add("refused")
    assert outcomes >= {True, "refused"}


def test_many_clients_across_reloads_get_the_verdicts_of_scan(mail_model, mail, tmp_path):
    messages = (mail[0] + mail[1]) * 10
    expected = stockade.load(mail_model).predict(messages) == "malicious"
    with serving(tmp_path, mail_model, "--socket", tmp_path / "socket") as server, ThreadPoolExecutor(200) as clients:

        def ask(number):
            if number % 500 == 0:
                server.process.send_signal(signal.SIGHUP)
            return b"Spam: True" in server.ask("CHECK", messages[number])

        assert list(clients.map(ask, range(len(messages)))) == expected.tolist()
        wait_until(lambda: "reloaded" in server.log.read_text())
    assert (tmp_path / "log").read_text().count(": CHECK ") == len(messages)
    assert not (tmp_path / "socket").exists()


def test_a_new_model_is_taken_up_and_a_bad_one_is_not(mail_model, tmp_path):
    model = shutil.copy(mail_model, tmp_path)
    detector = stockade.load(mail_model)
    with serving(tmp_path, model) as server:
        os.truncate(model, 100)
        wait_until(lambda: "keeping the old model" in server.log.read_text())
        assert b"Spam: True" in server.ask("CHECK", SPAM)
        stockade.save(detector.with_threshold(99), model)
        wait_until(lambda: b"Spam: False" in server.ask("CHECK", SPAM))


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="workers are found through /proc")
def test_a_killed_worker_is_replaced_and_a_stop_finishes_open_requests(mail_model, tmp_path):
    with serving(tmp_path, mail_model, "--workers", "1") as server:
        os.kill(wait_until(server.workers)[0], signal.SIGKILL)
        assert b"Spam: True" in server.ask("CHECK", SPAM)
        with server.connect() as connection:
            connection.sendall(request("CHECK", SPAM)[:-9])
            server.process.terminate()
            with pytest.raises(Exception, match="timed out"):
                server.process.wait(0.6)
            connection.sendall(SPAM[-9:])
            assert b"Spam: True" in connection.recv(999)
        assert server.process.wait(10) == 0


def test_a_worker_stuck_on_a_message_makes_way(mail_model, tmp_path):
    hang = "import time; spamd.message_of = lambda _, body: body if len(body) < 9999 else time.sleep(99)"
    with serving(tmp_path, mail_model, "--workers", "1", prelude=f"{SMALL_LIMITS}; {hang}") as server:
        assert server.ask("CHECK", SPAM * 2000).startswith(b"SPAMD/1.0 79")
        wait_until(lambda: "starting another" in server.log.read_text())
        assert b"Spam: True" in server.ask("CHECK", SPAM)


def test_a_worker_stuck_on_a_small_message_is_ended(mail_model, tmp_path):
    spin = "spamd.message_of = lambda _, body: body or all(iter(lambda: 1, 0))"
    quick = "from stockade.server import worker; worker.HEARTBEAT_SECONDS = 0.02; stream.REQUEST_SECONDS = 0.3"
    with serving(tmp_path, mail_model, "--workers", "1", prelude=f"{SMALL_LIMITS}; {spin}; {quick}") as server:
        assert server.ask("CHECK", b"") == b""
        assert b"Spam: True" in server.ask("CHECK", SPAM)


def test_a_failed_reload_is_tried_again_though_the_file_is_unchanged(mail_model, tmp_path):
    barrier = tmp_path / "barrier"  # stands for a permission, which would not stop root
    guarded = (
        "import os; from stockade.server import judge; load = judge.load_detector; "
        f"judge.load_detector = lambda path: load('/absent' if os.path.exists('{barrier}') else path)"
    )
    model = shutil.copy(mail_model, tmp_path)
    with serving(tmp_path, model, prelude=guarded) as server:
        barrier.touch()
        stockade.save(stockade.load(mail_model).with_threshold(99), model)
        wait_until(lambda: "keeping the old model" in server.log.read_text())
        barrier.unlink()
        wait_until(lambda: b"Spam: False" in server.ask("CHECK", SPAM))


def test_a_log_line_traces_the_message_and_stays_one_line(server):
    server.ask("CHECK", b'message-id:\n <a"\x1b[2J\xe2\x80\xa8@b>\n' + HAM, 'User: Zo\u00eb" id="x\rstockade[1]:')
    line = server.log.read_text().splitlines()[-1]
    assert line.endswith(r'user="Zo\u00eb\" id=\"x\rstockade[1]:" id="<a\"\u001b[2J\u2028@b>"')


def test_a_log_that_nobody_reads_stops_no_mail(mail_model, tmp_path):
    def check():
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(20)
            client.connect(str(tmp_path / "socket"))
            client.sendall(request("CHECK", HAM, "User: " + "x" * 200))
            assert b"Spam: False" in client.recv(999)

    command = [*STOCKADE, "serve", mail_model, "--workers", "1", "--socket", tmp_path / "socket"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0) as process:
        try:
            next(line for line in process.stderr if b"listening" in line)
            for _ in range(600):
                check()
            kept = process.stderr.read(1 << 20).count(b"\n")
            check()
            assert b" %d lines were dropped" % (600 - kept) in process.stderr.readline()
        finally:
            process.terminate()


def test_what_cannot_work_is_said_at_start(cli, mail_model, tmp_path, monkeypatch):
    (tmp_path / "config").write_text('authserv_id = "mx.test"\nallow = ["example.org"]')
    with serving(tmp_path, mail_model, "--config", tmp_path / "config") as server:
        assert "the allow list matches nobody until way_in" in server.log.read_text()
        server.ask("CHECK", HAM)
        assert "allow=unauthenticated bytes=" in server.log.read_text()
    monkeypatch.delattr(os, "fork")
    status, _, errors = cli("serve", mail_model)
    assert (status, errors.count("\n"), "needs a Unix system" in errors) == (2, 1, True)


def test_tell_stores_moves_and_forgets(mail_model, tmp_path):
    def stored():
        return [
            [document.content for document in stockade.read_documents(tmp_path / "told" / label)]
            for label in ("spam", "ham")
        ]

    full_disk = "import resource, sys; sys.dont_write_bytecode = True; "
    full_disk += "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    with serving(tmp_path, mail_model, "--learn", tmp_path / "told", prelude=full_disk) as server:
        for _ in range(2):
            assert b"DidSet: local" in server.ask("TELL", SPAM, "Message-class: spam", "Set: local")
        assert stored() == [[SPAM], []]
        server.ask("TELL", b"X-Spam-Flag: YES\n" + SPAM, "Message-class: ham", "Set: local, remote")
        assert stored() == [[], [SPAM]]
        assert server.ask("TELL", HAM + b"x" * 60_000, "Message-class: ham", "Set: local").startswith(b"SPAMD/1.0 74")
        assert server.ask("TELL", HAM, "Message-class: ../x", "Set: local").startswith(b"SPAMD/1.0 76")
        assert b"DidRemove: local" in server.ask("TELL", SPAM, "Remove: local")
    assert [path.name for path in (tmp_path / "told").rglob("*") if path.is_file()] == [".index.sqlite"]
    assert (tmp_path / "told").stat().st_mode & 0o077 == 0
