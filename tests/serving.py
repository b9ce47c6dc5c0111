"""A real `stockade serve` process, and minimal clients."""

import re
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path

STOCKADE = [sys.executable, "-m", "stockade"]
SMALL_LIMITS = (
    "from stockade.server.protocols import spamd, stream; spamd.MAX_BYTES = stream.MAX_BYTES = 10**6; "
    "stream.HEAD_SECONDS = stream.REQUEST_SECONDS = 1"
)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, process, log):
        self.process = process
        self.log = log
        wait_until(lambda: "listening on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()

    def _logged(self, pattern):
        return wait_until(lambda: re.search(f"listening on {pattern}", self.log.read_text()))[1]

    @cached_property
    def address(self):
        place = self._logged(r"(?!http)(\S+)")
        return place if place.startswith("/") else ("127.0.0.1", int(place.rpartition(":")[2]))

    @property
    def port(self):
        return self.address[1]

    @cached_property
    def http_address(self):
        return "127.0.0.1", int(self._logged(r"http://\S+:(\d+)"))

    def connect(self, address=None):
        address = address or self.address
        connection = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
        connection.connect(address)
        connection.settimeout(20)
        return connection

    def send(self, raw, address=None):
        with self.connect(address) as connection:
            connection.sendall(raw)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    def ask(self, verb, content, *headers):
        return self.send(request(verb, content, *headers))

    def tell(self, content, label, user="ann"):
        action = ["Remove: local"] if label == "forget" else [f"Message-class: {label}", "Set: local"]
        return self.ask("TELL", content, f"User: {user}", *action)

    def http(self, method, path, body=None, headers=None):
        with closing(HTTPConnection(*self.http_address, timeout=20)) as client:
            client.request(method, path, body, headers or {})
            response = client.getresponse()
            return response.status, response.read()

    def workers(self):
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        return [int(pid) for pid in children.read_text().split()]


def request(verb, content, *headers):
    return "\r\n".join([f"{verb} SPAMC/1.5", f"Content-length: {len(content)}", *headers, "", ""]).encode() + content


@contextmanager
def serving(folder, model, *options, prelude=""):
    """`prelude` is Python that runs first in the server, to shrink a limit."""
    log = Path(folder, "log")
    place = [] if {"--socket", "--port", "--http"} & set(options) else ["--port", "0"]
    arguments = [str(argument) for argument in ("serve", model, "--workers", 2, *place, *options)]
    command = [sys.executable, "-c", f"{prelude}\nfrom stockade.cli.main import main; main()", *arguments]
    with log.open("wb") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            yield Server(process, log)
        finally:
            process.terminate()
