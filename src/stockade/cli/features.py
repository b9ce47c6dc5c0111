"""stockade features"""

import argparse

from stockade.cli.options import add_data_options, sources, whole_number
from stockade.cli.output import show_notes


def configure(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("-o", "--output", metavar="OUT", help="the CSV file to write (default: standard output)")
    parser.add_argument("--words", type=whole_number, metavar="N", help="mail: how many tokens (default: 1000)")
    parser.set_defaults(jobs=None)


def run(options: argparse.Namespace) -> None:
    """Export a recipe's features as a CSV table.

    Without --label, the paths are read as mail or PDFs of no known class.
    """
    from stockade.core.files import check_output
    from stockade.report.export import write_csv
    from stockade.workflows.documents import read_examples
    from stockade.workflows.features import feature_rows

    given = sources(options)
    if options.output:
        check_output(options.output, given.paths)
    if options.label:
        data = given.for_training()
    else:
        data = read_examples(given.malicious, [*given.benign, *given.tables], given.recipe)
    write_csv(options.output, feature_rows(data, options.words, labelled=bool(options.label or not given.tables)))
    show_notes(data.notes)
