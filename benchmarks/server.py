"""`stockade serve` beside SpamAssassin's spamd and rspamd (Debian's packages), through one client.

Run it as root on Linux: each peer gets a network namespace of its own, so that it can reach nothing.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from corpora import spamassassin
from harness import STOCKADE, heading, options, peak_megabytes, row, script, timed

import stockade

OFFLINE_RSPAMD = """arc asn bimi dcc dkim dkim_signing dmarc emails fuzzy_check greylist hfilter mid multimap mx_check
    once_received phishing rbl reputation rspamd_update spf surbl url_redirector whitelist""".split()


def check(path, message):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (len(message), message))
        reply = b""
        while b"\r\n\r\n" not in reply and (piece := connection.recv(4096)):
            reply += piece
    assert b"EX_OK" in reply, reply
    return b"Spam: True" in reply


def load(path, messages, n_clients):
    with ThreadPoolExecutor(n_clients) as clients:
        shares = [messages[start::n_clients] for start in range(n_clients)]
        verdicts = np.empty(len(messages), bool)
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


def rspamd_command(scratch, path):
    folder = Path(shutil.copytree("/etc/rspamd", f"{scratch}/rspamd"))
    settings = {f"{module}.conf": "enabled = false;" for module in OFFLINE_RSPAMD}
    settings |= {f"worker-{name}.inc": "enabled = false;" for name in ("controller", "proxy", "fuzzy")}
    settings["worker-normal.inc"] = f'bind_socket = "{path}"; count = {os.cpu_count()};'
    settings["options.inc"] = (
        'filters = "chartable,regexp"; disable_monitoring = true; dns { timeout = 0.001s; retransmits = 1; }'
    )
    settings["logging.inc"] = 'type = "console"; level = "error";'
    (folder / "override.d").mkdir(exist_ok=True)
    for name, text in settings.items():
        (folder / "override.d" / name).write_text(text)
    places = [f"--var={name}={folder}" for name in ("CONFDIR", "LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
    return ["unshare", "-n", "rspamd", "--no-fork", "--insecure", "-c", folder / "rspamd.conf", *places]


def main(folder):
    spam, ham = spamassassin(folder, "spam"), spamassassin(folder, "easy", "hard")
    messages = [(spam[1::2] + ham[1::2])[index] for index in np.random.default_rng(0).permutation(len(spam + ham) // 2)]
    with tempfile.TemporaryDirectory() as scratch:
        path, model, detector = (
            f"{scratch}/socket",
            f"{scratch}/model",
            stockade.train(malicious=spam[::2], benign=ham[::2]),
        )
        stockade.save(detector, model)
        ours = [sys.executable, "-m", "stockade", "serve", model, "--socket", path]
        spamd = [
            "unshare",
            "-n",
            "spamd",
            "--local",
            "--nouser-config",
            f"--socketpath={path}",
            "--syslog=null",
            "--max-conn-per-child=9999",
        ]
        servers = {
            "Stockade": (ours, messages * 3),
            "spamd, local rules": (spamd, messages[:400]),
            "rspamd, offline": (rspamd_command(scratch, path), messages),
        }
        heading("CHECK over a Unix socket, four clients", "Server", "Messages a second", "Stockade's ratio")
        rates = {}
        for name, (command, sent) in servers.items():
            with running(command, path, messages[0]):
                load(path, messages[-100:], 4)
                rates[name] = len(sent) / timed(load, path, sent, 4).wall
            row(name, f"{rates[name]:,.0f}", f"{rates['Stockade'] / rates[name]:.1f}x")
        heading("Stockade under load", "Measure", "Result")
        with running(ours, path, messages[0]) as process:
            delays = [1000 * timed(check, path, message).wall for message in messages]
            row(
                "One client, back to back: median / 99th percentile",
                f"{np.median(delays):.1f} / {np.quantile(delays, 0.99):.1f} ms",
            )
            with ThreadPoolExecutor(4) as clients:
                delays = [1000 * run.wall for run in clients.map(lambda message: timed(check, path, message), messages)]
            row(
                "Four clients, back to back: median / 99th percentile",
                f"{np.median(delays):.1f} / {np.quantile(delays, 0.99):.1f} ms",
            )
            workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            picks, expected, wrong, peaks = (
                np.arange(20_000) % len(messages),
                detector.predict(messages) != "benign",
                0,
                [],
            )
            for _ in range(5):
                wrong += (load(path, [messages[pick] for pick in picks], 200) != expected[picks]).sum()
                peaks.append(max(map(peak_megabytes, workers)))
            row("200 clients, 100,000 messages: replies lost or unlike `scan`", wrong)
            row("A worker's peak memory after 20,000 and 100,000", f"{peaks[0]:.0f} and {peaks[-1]:.0f} MB")
        starts = [script(STOCKADE, "filter", model, stdin=message).wall for message in messages[:20]]
        row(
            "`stockade filter` from a cold start: median / slowest of 20",
            f"{1000 * np.median(starts):.0f} / {1000 * max(starts):.0f} ms",
        )


if __name__ == "__main__":
    main(options(__doc__).data)
