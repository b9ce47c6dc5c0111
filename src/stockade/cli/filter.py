"""stockade filter"""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from stockade.cli.options import add_mail_server_options
from stockade.cli.output import fail
from stockade.core.errors import StockadeError

TRY_LATER = 75  # a mail server keeps the message and tries again
JUDGING_SECONDS = 30


def configure(parser: argparse.ArgumentParser) -> None:
    add_mail_server_options(parser)
    parser.add_argument("--learn", metavar="FOLDER", help="apply the reports that `stockade learn` keeps in FOLDER")
    parser.add_argument(
        "--user",
        default="",
        metavar="NAME",
        help="the recipient, so that their own reports and their domain's settings apply",
    )
    parser.set_defaults(failure_status=TRY_LATER)


def run(options: argparse.Namespace) -> int:
    """Copy one message from standard input to standard output, adding X-Spam headers.

    Exits 0 for spam and ham alike, and 75 on a failure of its own.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # starting its threads takes longer than the work
    if sys.stdout is None:
        raise StockadeError("Standard output is closed, so the message has nowhere to go.")
    gc.disable()  # one message makes little garbage, and looking for it among the imports is a tenth of the work
    try:
        _copy_tagged(options.model, options.config, options.learn, options.user)
    except (StockadeError, OSError):
        raise
    except Exception as error:
        fail(f"Internal error ({type(error).__name__}); the message was not scanned.")
        return TRY_LATER
    finally:
        gc.freeze()  # and the same at exit
        gc.enable()
    return 0


def _copy_tagged(model: str, config: str | None, learn: str | None, user: str) -> None:
    from stockade.formats.documents.finding import MAX_BYTES, READ_BYTES
    from stockade.server.headers import header_length, with_spam_headers
    from stockade.server.judge import Judge

    judge = Judge.load(model, config, learn)
    if judge.corrections:
        judge.corrections.ensure_index()
    message = sys.stdin.buffer.read(MAX_BYTES + 1)
    with _timer():
        tagged = with_spam_headers(message, judge(message, user).headers())
    # Not sys.stdout: under PYTHONUNBUFFERED it may write only a part, and raises nothing.
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        output.write(tagged)
        if header_length(message) > MAX_BYTES:
            output.write(b"\n\n")  # a header too long to look through ends here, so that no forged field can follow
        while piece := sys.stdin.buffer.read(READ_BYTES):
            output.write(piece)


@contextmanager
def _timer() -> Iterator[None]:
    """End the process if the block takes too long. Nothing has been written yet, so the mail server tries again."""
    if not hasattr(signal, "setitimer"):  # Windows
        yield
        return

    def give_up(*_: object) -> NoReturn:
        fail(f"Judging took over {JUDGING_SECONDS} seconds; the message was not scanned.")
        os._exit(TRY_LATER)

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, JUDGING_SECONDS)
    signal.setitimer(signal.ITIMER_PROF, JUDGING_SECONDS + 5)  # Python cannot interrupt compiled code; the kernel can
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)
