"""stockade harden"""

import argparse

from stockade.cli.options import (
    DEFAULT_HOLDOUT,
    add_measuring_options,
    add_run_options,
    add_table_options,
    add_threat_option,
    keywords,
    share,
)
from stockade.core.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_file", metavar="MODEL_FILE", help="the model that you ship, as its library saved it")
    add_table_options(parser, learns=False)
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="the model file to write")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="the score above which you flag, in the model's own units (default: its usual threshold)",
    )
    parser.add_argument(
        "--extra-fpr",
        type=share,
        metavar="SHARE",
        help="the share of benign rows that may be flagged on top of those that your model flags (default: 0.1%%)",
    )
    add_measuring_options(parser)
    add_threat_option(parser)
    add_run_options(parser)


def run(options: argparse.Namespace) -> None:
    """Make the model that you ship harder to evade. Whatever it flags stays flagged."""
    from stockade.api.harden import harden
    from stockade.report.progress import showing_progress

    given = keywords(options)
    given.setdefault("holdout", 0 if options.test else DEFAULT_HOLDOUT)
    with showing_progress():
        detector = harden(options.model_file, options.tables, **given)
    print(f"Trained a hard tier on {detector.trained_on}, and saved it with the model to {printable(options.output)}.")
    if options.threshold is None:
        print("It keeps the model's usual threshold, such as 0.5. If you ship another, run again with --threshold.")
    if detector.held_out and options.test:
        print(f"On the test data:\n\n{detector.held_out}")
    elif detector.held_out:
        print(f"On rows held out from the hard tier:\n\n{detector.held_out}")
        print("If your model was trained on these rows, they flatter it; give others with --test.")
