"""`stockade serve` beside SpamAssassin's spamd and rspamd with Redis (Debian's packages), through one client.

Run it as root on Linux: each peer gets a network namespace of its own, so that it can reach nothing.
"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
from corpora import spamassassin
from harness import heading, options, peak_megabytes, row, timed

import stockade
from stockade.server.reports.corrections import Corrections

N_REPORTS = 200
N_FOR_SPAMD = 300
RATE = 0.005
RSPAMD_HEADER_POINTS = 6
OFFLINE_RSPAMD = """arc asn bimi dcc dkim dkim_signing dmarc emails fuzzy_check greylist hfilter mid multimap mx_check
    once_received phishing rbl reputation rspamd_update spf surbl url_redirector whitelist""".split()


def check(path, message):
    """Whether the server calls it spam, and its points."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (len(message), message))
        reply = b""
        while b"\r\n\r\n" not in reply and (piece := connection.recv(4096)):
            reply += piece
    assert b"EX_OK" in reply, reply
    verdict = re.search(rb"Spam: (\w+) ; (\S+)", reply)
    return verdict[1] == b"True", float(verdict[2])


def load(path, messages, n_clients):
    with ThreadPoolExecutor(n_clients) as clients:
        shares = [messages[start::n_clients] for start in range(n_clients)]
        verdicts = np.empty((len(messages), 2))
        for start, own in enumerate(clients.map(lambda share: [check(path, message) for message in share], shares)):
            verdicts[start::n_clients] = own
    return verdicts


@contextmanager
def running(command, path, message):
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            for _ in range(600):
                if Path(path).exists() or process.poll() is not None:
                    break
                time.sleep(0.1)
            time.sleep(1)
            check(path, message)
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            Path(path).unlink(missing_ok=True)


def rspamd_command(scratch, path, redis=None):
    """With the socket of a Redis server, it keeps its Bayes filter there and takes lessons at `path`.learn."""
    folder = Path(shutil.copytree("/etc/rspamd", tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True))
    settings = {f"{module}.conf": "enabled = false;" for module in OFFLINE_RSPAMD}
    settings |= {f"worker-{name}.inc": "enabled = false;" for name in ("controller", "proxy", "fuzzy")}
    settings["worker-normal.inc"] = f'bind_socket = "{path}"; count = {os.cpu_count()};'
    settings["options.inc"] = (
        'filters = "chartable,regexp"; disable_monitoring = true; dns { timeout = 0.001s; retransmits = 1; }'
    )
    settings["logging.inc"] = 'type = "console"; level = "error";'
    if redis:
        every_lesson = 'learn_condition = "return function() return true end";'  # not only those it would get wrong
        settings["classifier-bayes.conf"] = f'backend = "redis"; servers = "{redis}"; {every_lesson}'
        settings["worker-controller.inc"] = f'bind_socket = "{path}.learn";'
    (folder / "override.d").mkdir(exist_ok=True)
    for name, text in settings.items():
        (folder / "override.d" / name).write_text(text)
    places = [f"--var={name}={folder}" for name in ("CONFDIR", "LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
    return ["unshare", "-n", "rspamd", "--no-fork", "--insecure", "-c", folder / "rspamd.conf", *places]


def teach_rspamd(scratch, path, spam, ham):
    for label, messages in {"spam": spam, "ham": ham}.items():
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for number, message in enumerate(messages):
            (folder / str(number)).write_bytes(message)
        lessons = subprocess.run(["rspamc", "-h", f"{path}.learn", f"learn_{label}", folder], capture_output=True)
        assert lessons.stdout.count(b"success = true") > len(messages) / 2, lessons.stdout[-500:]


def serve_command(model, *arguments):
    return [sys.executable, "-m", "stockade", "serve", model, *arguments]


def spamd_command(path):
    arguments = ["--local", "--nouser-config", f"--socketpath={path}", "--syslog=null", "--max-conn-per-child=9999"]
    return ["unshare", "-n", "spamd", *arguments]


def beside_peers(scratch, model, messages, is_spam, training):
    path = f"{scratch}/socket"
    redis = f"{scratch}/redis"
    corrections = Corrections(f"{scratch}/told")
    corrections.prepare()
    for message in training[0][:N_REPORTS]:
        corrections.report(message, "spam", None)
    ours = serve_command(model, "--socket", path)
    with_bayes = "rspamd, rules and Bayes"
    servers = {
        "Stockade": (ours, messages),
        f"Stockade, with {N_REPORTS} reports": ([*ours, "--learn", corrections.folder], messages),
        with_bayes: (rspamd_command(scratch, path, redis), messages),
        "rspamd, rules alone": (rspamd_command(scratch, path), messages),
        f"spamd, rules alone, on {N_FOR_SPAMD}": (spamd_command(path), messages[:N_FOR_SPAMD]),
    }
    columns = ("Messages a second", "Stockade's ratio", "Caught %", "Ham lost %", f"Caught % at {RATE:.1%}")
    heading("CHECK over a Unix socket, four clients", "Server", *columns)
    warm_up = [message for pair in zip(*training, strict=False) for message in pair]
    rates = {}
    with ExitStack() as stack:
        store = ["redis-server", "--port", "0", "--unixsocket", redis, "--save", "", "--dir", scratch]
        stack.callback(stack.enter_context(subprocess.Popen(store, stdout=subprocess.DEVNULL)).terminate)
        for name, (command, sent) in servers.items():
            with running(command, path, messages[0]):
                if name == with_bayes:
                    teach_rspamd(scratch, path, *training)
                load(path, warm_up[: len(sent) // 10], 4)
                run = timed(load, path, sent, 4)  # only once, since mail that comes again would flatter the caches
            rates[name] = len(sent) / run.wall
            flagged, points = run.result.T
            spam = is_spam[: len(sent)]
            if name.startswith("rspamd"):  # over this protocol it calls spam only what it would reject
                flagged = points >= RSPAMD_HEADER_POINTS
            elif name.startswith("Stockade"):  # its points come in steps, so that they tell an attacker little
                points = stockade.load(model).decision_function(sent)
            at_rate = points[spam] > np.quantile(points[~spam], 1 - RATE, method="higher")
            shares = (f"{100 * own.mean():.1f}" for own in (flagged[spam], flagged[~spam], at_rate))
            row(name, f"{rates[name]:,.0f}", f"{rates['Stockade'] / rates[name]:.1f}x", *shares)


def under_load(scratch, model, messages, n_per_round):
    path = f"{scratch}/socket"
    expected = stockade.load(model).predict(messages) != "benign"
    heading("Stockade under load", "Measure", "Result")
    with running(serve_command(model, "--socket", path), path, messages[0]) as process:
        for name, n_clients, share in (("One client", 1, messages[::2]), ("Four clients", 4, messages[1::2])):
            with ThreadPoolExecutor(n_clients) as clients:
                delays = [1000 * run.wall for run in clients.map(partial(timed, check, path), share)]
            row(f"{name}, back to back: median ms", f"{np.median(delays):.1f}")
            row(f"{name}, back to back: 99th percentile ms", f"{np.quantile(delays, 0.99):.1f}")
        workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        picks = np.arange(n_per_round) % len(messages)
        wrong = 0
        peaks = []
        for _ in range(5):
            wrong += (load(path, [messages[pick] for pick in picks], 200)[:, 0] != expected[picks]).sum()
            peaks.append(max(map(peak_megabytes, workers)))
    row(f"200 clients, {5 * n_per_round:,} messages: replies lost or unlike `scan`", wrong)
    row(f"A worker's peak MB after {n_per_round:,} messages", f"{peaks[0]:.0f}")
    row(f"A worker's peak MB after {5 * n_per_round:,} messages", f"{peaks[-1]:.0f}")


def over_http(scratch, folder):
    """One row of Spambase, under the default table model, beside /health on the same server."""

    def ask(client, keep_alive, method, path, body=None):
        client.request(method, path, body)
        response = client.getresponse()
        assert response.read() and response.status == 200
        if not keep_alive:
            client.close()

    table = pd.read_csv(folder / "spambase.csv.gz", header=None).add_prefix("c")
    stockade.save(stockade.train(table, label="c57", positive=1), f"{scratch}/table")
    rows = [json.dumps(own).encode() for own in table.drop(columns="c57").iloc[::5].to_dict("records")]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    heading("One table row over HTTP", "Connection", "GET /health, ms", "POST /scan, ms", "Ratio")
    command = serve_command(f"{scratch}/table", "--http", f"127.0.0.1:{port}")
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            process.stderr.readline()
            for name, keep_alive in (("New for each request", False), ("Kept open", True)):
                client = HTTPConnection("127.0.0.1", port)
                send = partial(timed, ask, client, keep_alive)
                runs = [(send("GET", "/health").wall, send("POST", "/scan", own).wall) for own in rows]
                client.close()
                health, scan = 1000 * np.median(runs, axis=0)
                row(name, f"{health:.2f}", f"{scan:.2f}", f"{scan / health:.1f}x")
        finally:
            process.terminate()


def main(folder, parts, n_per_round):
    with tempfile.TemporaryDirectory() as scratch:
        if "http" in parts:
            over_http(scratch, folder)
        if set(parts) == {"http"}:
            return
        spam = spamassassin(folder, "spam")
        ham = spamassassin(folder, "easy", "hard")
        held_out = spam[1::2] + ham[1::2]
        order = np.random.default_rng(0).permutation(len(held_out))
        messages = [held_out[index] for index in order]
        model = f"{scratch}/model"
        stockade.save(stockade.train(malicious=spam[::2], benign=ham[::2]), model)
        if "peers" in parts:
            beside_peers(scratch, model, messages, order < len(spam[1::2]), (spam[::2], ham[::2]))
        if "load" in parts:
            under_load(scratch, model, messages, n_per_round)


if __name__ == "__main__":
    arguments = options(__doc__, ("peers", "load", "http"), round=4_000)
    main(arguments.data, arguments.only, arguments.round)
