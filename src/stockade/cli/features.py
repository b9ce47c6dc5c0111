"""stockade features"""

import argparse
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from stockade.cli.options import add_data_options, whole_number
from stockade.core.notes import audience

if TYPE_CHECKING:
    from stockade.detector.examples import Examples


def configure(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("-o", "--output", metavar="OUT", help="the CSV file to write (default: standard output)")
    parser.add_argument(
        "--words", type=whole_number, metavar="N", help="for mail, how many tokens get a column (default: 1000)"
    )


def run(options: argparse.Namespace) -> None:
    """Write the features that Stockade takes from a table, mail or PDFs, as a CSV table.

    Without --label, the paths are read as mail or PDFs of no known class.
    """
    from stockade.core.files import check_output
    from stockade.detector.registry import kind_of_sources
    from stockade.detector.sources import Sources
    from stockade.report.csv_files import write_csv

    given = vars(options)
    unlabelled = bool(options.tables) and not options.label
    if unlabelled:
        given = given | {"tables": [], "benign": [*(options.benign or ()), *options.tables]}
    sources = Sources.of(given)
    if options.output:
        check_output(options.output, sources.paths)
    examples = kind_of_sources(sources).read_examples(sources)
    write_csv(options.output, _feature_rows(examples, options.words, labelled=not unlabelled))
    audience().notes(examples.notes)


def _feature_rows(examples: "Examples", words: int | None, labelled: bool) -> Iterator[Sequence[object]]:
    """The header, then the rows, with a source first and a class last. Tokens and encodings are learned from them."""
    names, rows = examples.feature_table(words)
    yield ["source", *names, "class"] if labelled else ["source", *names]
    for index, row in enumerate(rows):
        line = [examples.place(index), *row]
        if labelled:
            line.append("malicious" if examples.malicious[index] else "benign")
        yield line
