"""A real `stockade serve` process, and a minimal client."""

import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

STOCKADE = [sys.executable, "-m", "stockade"]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        place = wait_until(lambda: re.search(r"listening on (\S+)", log.read_text()))[1]
        self.address = place if place.startswith("/") else ("127.0.0.1", int(place.rpartition(":")[2]))

    def connect(self):
        connection = socket.socket(socket.AF_UNIX if isinstance(self.address, str) else socket.AF_INET)
        connection.connect(self.address)
        connection.settimeout(20)
        return connection

    def send(self, raw):
        with self.connect() as connection:
            connection.sendall(raw)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    def ask(self, verb, content, *headers):
        return self.send(request(verb, content, *headers))

    def workers(self):
        return [
            int(pid) for pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        ]


def request(verb, content, *headers):
    return "\r\n".join([f"{verb} SPAMC/1.5", f"Content-length: {len(content)}", *headers, "", ""]).encode() + content


@contextmanager
def serving(folder, model, *options, prelude=""):
    """`prelude` is Python that runs first in the server, to shrink a limit."""
    log, place = Path(folder, "log"), [] if "--socket" in options else ["--port", "0"]
    command = [
        sys.executable,
        "-c",
        f"{prelude}\nfrom stockade.cli.main import main; main()",
        "serve",
        model,
        *place,
        *options,
    ]
    with log.open("ab") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            yield Server(process, log)
        finally:
            process.terminate()
