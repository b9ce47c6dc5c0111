"""stockade serve"""

import argparse
import os
import signal
import socket
from contextlib import ExitStack

from stockade.cli.options import add_mail_server_options, whole_number
from stockade.core.errors import StockadeError

LOOPBACK = "127.0.0.1"
SPAMD_PORT = 783


def configure(parser: argparse.ArgumentParser) -> None:
    add_mail_server_options(parser)
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--socket", metavar="PATH", help="answer spamd on a Unix socket, open to its owner and group")
    place.add_argument("--port", type=whole_number, metavar="N", help=f"answer spamd on TCP (default: {SPAMD_PORT})")
    parser.add_argument("--host", help=f"the address for spamd on TCP (default: {LOOPBACK})")
    parser.add_argument(
        "--http",
        type=_host_and_port,
        metavar="HOST:PORT",
        help="answer POST /scan, GET /health and GET /metrics; add --port or --socket for spamd too",
    )
    parser.add_argument(
        "--workers",
        type=whole_number,
        metavar="N",
        help="how many processes judge requests (default: one for each core, within any CPU quota)",
    )
    parser.add_argument(
        "--learn",
        metavar="FOLDER",
        help="accept users' reports, as spamc -L sends them, keep them in FOLDER, and apply them at once",
    )


def _host_and_port(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or "/" in host:
        raise argparse.ArgumentTypeError(f"{text} is not an address such as {LOOPBACK}:8080")
    return host.strip("[]") or LOOPBACK, int(port)


def run(options: argparse.Namespace) -> None:
    """Run a model as a server, which speaks the protocol of SpamAssassin's spamd, HTTP or both.

    The model and the settings reload when their files change, or on SIGHUP.
    """
    if not (hasattr(os, "fork") and hasattr(signal, "SIGHUP") and hasattr(socket, "AF_UNIX")):
        raise StockadeError("serve needs a Unix system, such as Linux, macOS or WSL; here, use filter or scan.")
    if options.socket and options.host:
        raise StockadeError("--host is for TCP, and --socket is not; give one of them.")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # workers are forked, and each has one core
    from stockade.server.daemon import Daemon
    from stockade.server.judge import Judge
    from stockade.server.listening import address_of, tcp_listener, unix_listener
    from stockade.server.log import log_that_never_waits
    from stockade.server.protocols.service import OpenConversation
    from stockade.server.protocols.spamd import SpamdConversation

    spamd = not options.http or options.port is not None or bool(options.socket or options.host)

    def load() -> Judge:
        return Judge.load(options.model, options.config, options.learn, rows_too=not spamd).prepared()

    n_workers = options.workers or _n_cores()
    daemon = Daemon(load, options.model, options.config, n_workers)
    announcement = daemon.reloader.judge.settings.cautions()
    listeners: dict[socket.socket, OpenConversation] = {}
    with ExitStack() as stack:
        if spamd:
            if options.socket:
                listener = stack.enter_context(unix_listener(options.socket))
            else:
                port = SPAMD_PORT if options.port is None else options.port
                listener = stack.enter_context(tcp_listener(options.host or LOOPBACK, port, "--port or --socket"))
            listeners[listener] = SpamdConversation
            announcement.append(f"listening on {address_of(listener)} with {n_workers} workers")
        if options.http:
            from stockade.server.protocols.http import HttpConversation

            host, port = options.http
            listener = stack.enter_context(tcp_listener(host, port, "--http"))
            listeners[listener] = HttpConversation
            announcement.append(f"listening on http://{address_of(listener)} with {n_workers} workers")
        stack.enter_context(log_that_never_waits())
        daemon.run(listeners, announcement)


def _n_cores() -> int:
    """How many cores this process may use, which in a container is its CPU quota."""
    from joblib import cpu_count

    return cpu_count()
