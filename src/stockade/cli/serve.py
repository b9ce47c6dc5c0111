"""stockade serve"""

import argparse
import os

from stockade.cli.options import add_mail_server_options, whole_number


def configure(parser: argparse.ArgumentParser) -> None:
    add_mail_server_options(parser)
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--socket", metavar="PATH", help="listen on a Unix socket, open to its owner and group")
    place.add_argument("--port", type=whole_number, default=783, metavar="N", help="listen on TCP (default: 783)")
    parser.add_argument("--host", default="127.0.0.1", help="the address for TCP (default: 127.0.0.1)")
    parser.add_argument("--workers", type=whole_number, metavar="N", help="default: one for each core")
    parser.add_argument(
        "--learn", metavar="FOLDER", help="accept TELL, and keep the mail in FOLDER/spam and FOLDER/ham"
    )


def run(options: argparse.Namespace) -> None:
    """Answer the spamd protocol. The model and the settings reload when their files change, or on SIGHUP."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # workers are forked, and each has one core
    from stockade.server.daemon import Daemon, listening_socket

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    daemon = Daemon(options.model, options.config, options.learn, options.workers or cores or 1)
    with listening_socket(options.socket, options.host, options.port) as listener:
        daemon.run(listener)
