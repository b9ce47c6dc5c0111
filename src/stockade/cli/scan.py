"""stockade scan"""

import argparse
import sys

from stockade.cli.options import add_header_option
from stockade.cli.output import show_notes


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files to scan, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    parser.add_argument(
        "--explain", action="store_true", help="add the features behind each verdict, and its guarantee"
    )
    add_header_option(parser)


def run(options: argparse.Namespace) -> None:
    """Print the source, verdict and score of each row. A score above zero is malicious."""
    from stockade.modelfile.store import load_detector
    from stockade.report.verdicts import verdict_lines
    from stockade.workflows.scan import scan_tables

    detector, notes = load_detector(options.model), dict[str, None]()
    for scanned in scan_tables(detector, options.inputs, options.header):
        explanations = None
        if options.explain:
            from stockade.evaluation.explanation import explain

            explanations = explain(detector, scanned.values, scanned.scores)
        sys.stdout.buffer.write(verdict_lines(scanned, options.json, explanations))
        if len(notes) < 1000:
            notes |= dict.fromkeys(scanned.notes)
    sys.stdout.flush()
    show_notes(notes)
