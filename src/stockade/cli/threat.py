"""stockade threat"""

import argparse

from stockade.cli.options import add_header_option
from stockade.core.errors import StockadeError
from stockade.core.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--edit",
        nargs=3,
        action="append",
        required=True,
        metavar=("NAME", "BEFORE", "AFTER"),
        help="a name for one real change, and tables of the same samples before and after it, row for row; "
        "may be repeated",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column that is not a feature, such as a hash; may be repeated",
    )
    add_header_option(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE.toml", help="the threat file to write")


def run(options: argparse.Namespace) -> None:
    """Write a threat model from what real changes did to some samples."""
    from stockade.api.threat import threat_from_edits
    from stockade.core.files import check_output

    edits = {name: (before, after) for name, before, after in options.edit}
    if len(edits) < len(options.edit):
        raise StockadeError("Two edits have the same name; give each its own.")
    check_output(options.output, [path for pair in edits.values() for path in pair])
    threat = threat_from_edits(edits, options.ignore, options.header)
    threat.write(options.output)
    print(f"Saved {printable(options.output)}, with {len(threat.features):,} columns that moved. Review it before use.")
