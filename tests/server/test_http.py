import json
import os
import shutil
import signal
import time
from contextlib import closing
from email import message_from_bytes
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families
from samples import HAM, SPAM, pdf, traffic
from serving import SMALL_LIMITS, serving, wait_until

import stockade

HTTP = ("--http", "127.0.0.1:0")
# On a busy machine, this import alone can outlast the shortened timers.
PRELUDE = f"{SMALL_LIMITS}; import stockade.kinds.mail.explanation"


@pytest.fixture(scope="module")
def server(mail_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with serving(folder, mail_model, *HTTP, "--port", 0, "--learn", folder / "told", prelude=PRELUDE) as running:
        yield running


def records(lines):
    """Without their sources, which name the file."""
    return [json.loads(line) | {"source": None} for line in lines.splitlines()]


def metrics(server):
    families = text_string_to_metric_families(server.http("GET", "/metrics")[1].decode())
    return {(own.name, *own.labels.values()): own.value for family in families for own in family.samples}


@pytest.mark.parametrize("content", [SPAM, HAM, pdf(), HAM + b"agenda " * 50_000], ids=["spam", "ham", "pdf", "long"])
@pytest.mark.parametrize("explain", [False, True])
def test_a_document_gets_what_scan_prints(server, cli, mail_model, tmp_path, content, explain):
    (tmp_path / "input").write_bytes(content)
    expected = cli("scan", mail_model, "input", "--json", *(["--explain"] if explain else []))[1]
    status, lines = server.http("POST", f"/scan?explain={explain}", content)
    assert (status, records(lines)) == (200, records(expected))
    chunked = server.http("POST", f"/scan?explain={explain}", iter([content[:50], content[50:]]))
    assert chunked == (200, lines)


def test_rows_get_what_scan_prints(cli, tmp_path):
    stockade.save(stockade.train(traffic(0), label="class", model="svm"), "model")
    lines = traffic(1, 5).drop(columns="class").to_json(orient="records", lines=True)
    (tmp_path / "rows.jsonl").write_text(lines)
    rows = [json.loads(line) for line in lines.splitlines()]
    expected = records(cli("scan", "model", "rows.jsonl", "--json")[1])
    with serving(tmp_path, tmp_path / "model", *HTTP) as server:
        for body, wanted in ((lines, expected), (json.dumps(rows), expected), (json.dumps(rows[0]), expected[:1])):
            status, answer = server.http("POST", "/scan", body)
            assert status == 200
            assert records(answer) == [own | {"score": pytest.approx(own["score"])} for own in wanted]
        assert server.http("POST", "/scan", "[]") == (200, b"")
        for body in (json.dumps(str(tmp_path / "rows.jsonl")), "[[1]]", "{", "[" * 99_999, SPAM, b"\xff", '{"a": 1}'):
            status, answer = server.http("POST", "/scan", body)
            assert (status, list(json.loads(answer))) == (400, ["error"])
        assert sum(value for (name, *_), value in metrics(server).items() if name == "stockade_verdicts_total") == 11
        assert server.log.read_text().count("listening") == 1
        assert ("stockade_drift_hint",) not in metrics(server)
        moved = traffic(2).drop(columns="class").assign(bytes=lambda rows: rows["bytes"] * 10_000)
        server.http("POST", "/scan", moved.to_json(orient="records"))
        for _ in range(4):  # whichever worker answers
            assert metrics(server)["stockade_drift_hint",] == 1
            assert metrics(server)["stockade_drift_column", "bytes"] > 0.5
        assert server.log.read_text().count("stockade adapt") == 1
    assert cli("serve", "model", "--port", 0)[0] == cli("serve", "model", *HTTP, "--learn", "told")[0] == 2


@pytest.mark.parametrize(
    ("raw", "status"),
    [
        (b"GET /other HTTP/1.0\r\n\r\n", 404),
        (b"GET /scan HTTP/1.0\r\n\r\n", 405),
        (b"POST /scan?typo=1 HTTP/1.0\r\n\r\n", 400),
        (b"CHECK SPAMC/1.5\r\n\r\n", 400),
        (b"POST /scan HTTP/1.0\r\nContent-Length: 9\r\n\r\nabc", 400),
        (b"POST /scan HTTP/1.0\r\nContent-Type: multipart/form-data; boundary=x\r\n\r\n", 400),
        (b"POST /scan HTTP/1.0\r\nContent-Encoding: gzip\r\n\r\n", 415),
        (b"POST /scan HTTP/1.0\r\nContent-Length: 99999999999\r\n\r\n", 413),
        (b"POST /scan HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n200000\r\n" + bytes(1 << 21), 413),
        (b"GET /health HTTP/1.0\r\nA: " + b"b" * 9000 + b"\r\n\r\n", 431),
        (b"GET /health HTTP/1.0\r\nA: " + b"b" * 900_000, 431),
    ],
    ids=range(11),
)
def test_bad_requests(server, raw, status):
    head, _, body = server.send(raw, server.http_address).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d " % status)
    assert json.loads(body)["error"]


def test_absolute_targets_dates_and_conflicting_lengths(server):
    health = b"GET HTTP://mx.test:80/health HTTP/1.1\r\nHost: mx.test\r\n\r\n"
    status, _, head = server.send(health, server.http_address).partition(b"\r\n")
    assert status == b"HTTP/1.1 200 OK"
    assert parsedate_to_datetime(message_from_bytes(head)["Date"]).timestamp() == pytest.approx(time.time(), abs=60)
    both = b"POST /scan HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
    reply = server.send(both + health, server.http_address)
    assert reply.startswith(b"HTTP/1.1 400")
    assert b"Connection: close" in reply
    assert reply.count(b"HTTP/1.1") == 1


def test_a_connection_is_kept_and_a_slow_one_is_not(server):
    scan = b"POST /scan HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n" % len(SPAM)
    pipelined = (scan + b"\r\n" + SPAM) * 2 + b"HEAD /health HTTP/1.1\r\nHost: x\r\n\r\n"
    assert server.send(pipelined, server.http_address).count(b"200 OK") == 3
    with server.connect(server.http_address) as slow, server.connect(server.http_address) as idle:
        idle.sendall(scan + b"\r\n" + SPAM)
        slow.sendall(scan + b"Expect: 100-continue\r\n\r\n")
        assert slow.recv(99).startswith(b"HTTP/1.1 100")
        assert slow.recv(99).startswith(b"HTTP/1.1 408")
        assert idle.makefile("rb").read().count(b"HTTP/1.1") == 1


def test_metrics_sum_over_workers_and_protocols_and_outlive_them(server):
    before = metrics(server)
    for _ in range(10):
        server.ask("CHECK", SPAM)
        server.http("POST", "/scan", HAM)
    server.ask("CHECK", b"")
    server.tell(HAM, "spam")
    assert json.loads(server.http("POST", "/scan?user=Ann+x@a.test", HAM)[1])["verdict"] == "malicious"
    server.tell(HAM, "forget")
    for worker in server.workers():
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: server.log.read_text().count("starting another") == 2)
    changes = {key: value - before[key] for key, value in metrics(server).items() if value != before[key]}
    assert changes[("stockade_latency_seconds_count",)] == changes["stockade_latency_seconds_bucket", "+Inf"] == 22
    assert (changes["stockade_scores_bucket", "0.0"], changes["stockade_scores_bucket", "+Inf"]) == (11, 21)
    assert {key: value for key, value in changes.items() if key[0].endswith("_total")} == {
        ("stockade_verdicts_total", "malicious"): 11,
        ("stockade_verdicts_total", "benign"): 10,
        ("stockade_verdicts_total", "unreadable"): 1,
        ("stockade_unreadable_total",): 1,
        ("stockade_corrections_total", "spam"): 1,
        ("stockade_corrections_total", "forget"): 1,
        ("stockade_worker_deaths_total",): 2,
    }


def test_health_shows_a_failed_reload_on_a_connection_that_outlasts_it(mail_model, tmp_path):
    def health():
        client.request("GET", "/health")
        response = client.getresponse()
        assert response.status == 200
        return json.load(response)

    model = shutil.copy(mail_model, tmp_path)
    os.utime(model, (0, time.time() - 3600))
    with serving(tmp_path, model, *HTTP) as server, closing(HTTPConnection(*server.http_address)) as client:
        assert health()["status"] == "ok"
        assert 3600 < metrics(server)["stockade_model_age_seconds",] < 3900
        os.truncate(model, 100)
        wait_until(lambda: health()["reload"] == "failed")
        assert model in health()["reload_error"]
        assert metrics(server)["stockade_reloads_total", "failed"] == 1
        first_workers = set(server.workers())
        stockade.save(stockade.load(mail_model), model)
        wait_until(lambda: health()["status"] == "ok" and not first_workers & set(server.workers()))
        assert metrics(server)["stockade_reloads_total", "ok"] == 1
        assert metrics(server)["stockade_model_age_seconds",] < 300


def test_health_fails_when_the_model_cannot_score(mail_model, tmp_path):
    breaking = (
        "import os; from stockade.detector.detector import Detector; "
        "os.register_at_fork(after_in_child=lambda: setattr(Detector, 'judge', None))"
    )
    with serving(tmp_path, mail_model, *HTTP, prelude=breaking) as server:
        assert server.http("GET", "/health")[0] == 503
        assert server.http("POST", "/scan", SPAM)[0] == 500
