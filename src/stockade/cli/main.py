"""The `stockade` command. Each subcommand imports what it needs when it runs, so that this starts quickly."""

import argparse
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from stockade.cli.output import Terminal, fail, note
from stockade.core.errors import StockadeError
from stockade.core.notes import speaking_to

COMMANDS = (
    "demo train scan audit harden export threat compare adapt reduce features filter serve learn retrain completion"
).split()
BAD_INPUT = 2
CLOSED_PIPE = 128 + 13
GRACE_SECONDS = 1.2  # after Ctrl-C, to save a checkpoint and clear away drafts


class Parser(argparse.ArgumentParser):
    """Reports a wrong command line in one line, and exits with the command's own status for a failure."""

    def error(self, message: str) -> NoReturn:
        fail(f"{message}; see {self.prog} --help.")
        raise SystemExit(self.get_default("failure_status") or BAD_INPUT)


def build_parser(names: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    parser = Parser(prog="stockade", description="Train detectors that are hard to evade, and measure how hard.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in names:
        module = import_module(f"stockade.cli.{name}")
        summary = module.run.__doc__
        command = commands.add_parser(name, help=summary.splitlines()[0], description=summary, allow_abbrev=False)
        command.set_defaults(run=module.run, failure_status=BAD_INPUT, root=parser, command=command)
        module.configure(command)
    return parser


def _parsed(parser: argparse.ArgumentParser, words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Options may stand between a command's files, which argparse allows only in a parser without subcommands."""
    options, unknown = parser.parse_known_args(words)
    if unknown and words[0] in COMMANDS:
        return options.command.parse_known_intermixed_args(words[1:])
    return options, unknown


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    needs_one_command = words and words[0] in COMMANDS and words[0] != "completion"
    parser = build_parser(words[:1] if needs_one_command else COMMANDS)  # a filter starts for each message
    options, unknown = _parsed(parser, words)
    if unknown:
        getattr(options, "command", parser).error(f"unrecognized arguments: {' '.join(unknown)}")
    if "run" not in options:
        print(f"stockade {import_module('stockade').__version__}" if options.version else parser.format_help())
        return 0
    terminal = Terminal()
    try:
        with warnings.catch_warnings(), speaking_to(terminal):
            warnings.showwarning = lambda message, *_: note(f"Warning: {message}")
            status = options.run(options)
        sys.stdout.flush()
        terminal.close()
        return status or 0
    except BrokenPipeError:
        _discard_output()
        return CLOSED_PIPE if options.failure_status == BAD_INPUT else options.failure_status
    except StockadeError as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}; check the path and its disk." if error.filename else f"{error}.")
    except MemoryError:
        fail("Out of memory; try fewer rows or columns.")
    return options.failure_status


def _discard_output() -> None:
    """Python flushes both streams as it exits, and would complain of a closed pipe."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)


def _bound_the_time_to_stop() -> None:
    """Python acts on a signal only between calls into compiled code, and a solver's call can be long."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))  # a worker's signals are its own

    def watch() -> None:
        while os.read(reading, 1)[0] not in (signal.SIGINT, signal.SIGTERM):
            pass
        time.sleep(GRACE_SECONDS)
        _stop()

    threading.Thread(target=watch, daemon=True).start()


def _stop() -> NoReturn:
    fail("Interrupted.")
    os._exit(128 + signal.SIGINT)  # without waiting for threads


def main() -> NoReturn:
    for stream in filter(None, (sys.stdout, sys.stderr)):  # a closed one is None
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts of files are cleared away
    if os.name == "posix" and sys.argv[1:2] != ["serve"]:  # the daemon stops in its own time
        _bound_the_time_to_stop()
    try:
        raise SystemExit(run())
    except KeyboardInterrupt:
        _stop()
