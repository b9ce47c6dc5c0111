"""stockade train"""

import argparse

from stockade.cli.options import (
    DEFAULT_HOLDOUT,
    add_data_options,
    add_keep_option,
    add_measuring_options,
    add_run_options,
    add_split_option,
    add_threat_option,
    keywords,
    share,
    whole_number,
)
from stockade.core.text import printable
from stockade.detector.selection import SELECTORS
from stockade.models.registry import model_names


def configure(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument(
        "--model", choices=model_names(), help="the type of model; capped is for mail only (default: tiered)"
    )
    add_measuring_options(parser)
    add_split_option(parser)
    parser.add_argument(
        "--max-fpr",
        type=share,
        metavar="SHARE",
        help="the false-positive rate to aim at, for the models tiered, lightgbm, hardened and capped "
        "(default: 1%%, or 0.5%% for mail)",
    )
    add_threat_option(parser)
    parser.add_argument(
        "--write-threat", metavar="FILE", help="also write a threat file for these columns, as a start for your own"
    )
    add_run_options(parser)
    group = parser.add_argument_group("mail models")
    group.add_argument(
        "--trusted-relays",
        metavar="LIST",
        help="the addresses or networks of the hosts that take mail in for you, with commas between, "
        "or the word none (default: learned from the mail)",
    )
    group.add_argument(
        "--words", type=whole_number, metavar="N", help="the most words and other tokens to keep (default: 100000)"
    )
    _add_paper_options(parser)


def _add_paper_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "the papers' methods", "For research: instance selection, and the models arec, afs, rse and svm."
    )
    group.add_argument(
        "--select", choices=SELECTORS, metavar="METHOD", help=f"train on fewer rows: {', '.join(SELECTORS)}"
    )
    add_keep_option(group)
    group.add_argument(
        "--tune", action="store_true", help="choose C and gamma by grid search; with svm, implies --kernel rbf"
    )
    group.add_argument(
        "--kernel",
        choices=("linear", "rbf", "poly"),
        help="the SVMs' kernel; poly is for svm only (default: linear)",
    )
    group.add_argument("-C", "--C", type=float, help="the penalty on training errors")
    group.add_argument("--gamma", type=float, help="the kernel's width")
    group.add_argument(
        "--n-voters", "--voters", type=int, metavar="N", help="arec: an odd number of voters (default: 3)"
    )
    group.add_argument(
        "--security-weight",
        type=float,
        metavar="W",
        help="arec, afs: how much hardness counts beside accuracy in choosing features (default: 0.5)",
    )
    group.add_argument(
        "--search",
        choices=("shortlist", "exact"),
        help="arec, afs: try only the most promising features at each step, or all (default: shortlist)",
    )
    group.add_argument(
        "--direction",
        choices=("forward", "backward"),
        help="arec, afs: add features one by one, or remove them (default: forward)",
    )
    group.add_argument("--checkpoint", metavar="FILE", help="arec, afs: save the search here, and resume from it")
    group.add_argument(
        "--max-support-vectors", type=int, metavar="N", help="svm: keep at most this many, which makes scanning faster"
    )


def run(options: argparse.Namespace) -> None:
    """Train a detector, save it, and measure it on data that it has not seen."""
    from stockade.api.train import train
    from stockade.core.parallel.processes import collect_garbage_seldom
    from stockade.report.progress import showing_progress

    collect_garbage_seldom()
    given = keywords(options)
    given.setdefault("holdout", 0 if options.test else DEFAULT_HOLDOUT)
    with showing_progress():
        detector = train(*options.tables, **given)
    print(f"Trained {detector.model} on {detector.trained_on} and saved it to {printable(options.output)}.")
    if audit := detector.held_out:
        rows = "the test data" if options.test else f"{audit.unit}s held out from training"
        print(f"On {rows}:\n\n{audit}")
