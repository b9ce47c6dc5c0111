"""stockade scan"""

import argparse
import sys

from stockade.cli.options import add_header_option, add_worker_options, keywords


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_file", metavar="MODEL", help="the model file")
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="tables, messages, mailboxes, PDFs or folders, or - for standard input",
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each input")
    parser.add_argument(
        "--explain",
        action="store_true",
        help="add the reasons for each verdict, and how many edits are proven necessary to change it",
    )
    add_header_option(parser)
    add_worker_options(parser)
    group = parser.add_argument_group(
        "the mail server's verdict", "With any of these, scan judges a message as the server would, and says why."
    )
    group.add_argument("--config", metavar="FILE", help="the server's settings")
    group.add_argument("--learn", metavar="FOLDER", help="the server's folder of reports")
    group.add_argument(
        "--user", metavar="NAME", help="the recipient, so that their own reports and their domain's settings apply"
    )


def run(options: argparse.Namespace) -> None:
    """Print the source, verdict and score of each row, message or PDF. A score above zero is malicious."""
    if options.config or options.learn or options.user is not None:
        _scan_as_server(options)
        return
    from stockade.api.scan import scan_batches
    from stockade.core.parallel.processes import collect_garbage_seldom
    from stockade.detector.file.store import load_detector
    from stockade.report.verdicts import verdict_lines

    detector = load_detector(options.model_file)
    collect_garbage_seldom()
    for batch in scan_batches(detector, options.inputs, **keywords(options)):
        sys.stdout.buffer.write(verdict_lines(batch, options.json))


def _scan_as_server(options: argparse.Namespace) -> None:
    from stockade.api.scan import server_findings

    given = keywords(options)
    given.pop("n_jobs", None)  # the server judges one message at a time
    for finding in server_findings(options.model_file, options.inputs, **given):
        print(finding.json_line() if options.json else finding.text_line())
