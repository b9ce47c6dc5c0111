"""stockade scan"""

import argparse
import gc
import sys

from stockade.cli.options import add_header_option, add_worker_options
from stockade.cli.output import show_notes


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="tables, messages, mailboxes, PDFs or folders, or - for standard input",
    )
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    parser.add_argument(
        "--explain", action="store_true", help="add the features behind each verdict, and its guarantee"
    )
    add_header_option(parser)
    add_worker_options(parser)


def run(options: argparse.Namespace) -> None:
    """Print the source, verdict and score of each row, message or PDF. A score above zero is malicious."""
    from stockade.core.processes import cluster
    from stockade.modelfile.store import load_detector
    from stockade.report.verdicts import verdict_lines
    from stockade.workflows.scan import scan

    detector, notes = load_detector(options.model), dict[str, None]()
    gc.freeze()  # the model is never garbage, and a scan would otherwise walk it again and again
    with cluster(options.scheduler):
        for batch in scan(detector, options.inputs, options.header, options.explain, options.jobs or -1):
            sys.stdout.buffer.write(verdict_lines(batch, options.json))
            if len(notes) < 1000:
                notes |= dict.fromkeys(getattr(batch, "notes", ()))
    sys.stdout.flush()
    show_notes(notes)
