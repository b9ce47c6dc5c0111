"""stockade scan"""

import argparse
import sys

from stockade.cli.options import add_header_option, add_worker_options, keywords


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_file", metavar="MODEL")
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
    from stockade.api.scan import scan_batches
    from stockade.core.parallel.processes import collect_garbage_seldom
    from stockade.detector.file.store import load_detector
    from stockade.report.verdicts import verdict_lines

    detector = load_detector(options.model_file)
    collect_garbage_seldom()
    for batch in scan_batches(detector, options.inputs, **keywords(options)):
        sys.stdout.buffer.write(verdict_lines(batch, options.json))
