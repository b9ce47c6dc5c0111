"""stockade reduce"""

import argparse

from stockade.cli.options import add_keep_option, add_table_options, whole_number
from stockade.cli.output import note
from stockade.core.notes import audience
from stockade.core.text import printable
from stockade.detector.selection import SELECTORS, Selection


def configure(parser: argparse.ArgumentParser) -> None:
    add_table_options(parser)
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="the CSV file to write")
    parser.add_argument(
        "--method",
        choices=SELECTORS,
        default="margin",
        metavar="METHOD",
        help=f"how to choose the rows: {', '.join(SELECTORS)} (default: margin)",
    )
    add_keep_option(parser)
    parser.add_argument(
        "--seed", type=whole_number, default=0, metavar="N", help="seeds the random choices (default: 0)"
    )


def run(options: argparse.Namespace) -> None:
    """Shrink a training table to the rows that an instance selection method keeps."""
    from stockade.core.files import check_output
    from stockade.detector.sources import Sources
    from stockade.kinds.table.reducing import read_as_written, reduced
    from stockade.report.csv_files import table_rows, write_csv
    from stockade.report.progress import showing_progress

    check_output(options.output, options.tables)
    selection = Selection(options.method, options.keep)
    selection.selector()
    data = read_as_written(Sources.of(vars(options)))
    note(data.describe())
    with showing_progress():
        kept = reduced(data, selection, options.seed)
    audience().notes(data.notes)
    write_csv(options.output, table_rows(kept.table), data.table.separator)
    print(
        f"Kept {len(kept):,} of {len(data):,} rows ({kept.malicious.sum():,} malicious) in {printable(options.output)}."
    )
