"""stockade train"""

import argparse
from dataclasses import replace
from typing import Any

from stockade.cli.options import (
    KINDS,
    add_data_options,
    add_keep_option,
    add_run_options,
    add_split_option,
    add_threat_option,
    base_plan,
    share,
    sources,
    whole_number,
)
from stockade.cli.output import note, show_notes
from stockade.core.errors import StockadeError
from stockade.core.text import printable
from stockade.workflows.selection import SELECTORS, Selection

SETTINGS = (
    "max_fpr",
    "kernel",
    "C",
    "gamma",
    "n_voters",
    "security_weight",
    "search",
    "direction",
    "max_support_vectors",
    "checkpoint",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--model", choices=KINDS, help="what to train (default: hardened; capped for mail)")
    parser.add_argument(
        "--test",
        action="append",
        default=[],
        metavar="PATH",
        help="measure on this table and train on all the others' rows; repeat it for more files",
    )
    parser.add_argument(
        "--holdout",
        type=share,
        default=0.2,
        metavar="SHARE",
        help="rows kept back to measure on (default: 0.2)",
    )
    add_split_option(parser)
    add_threat_option(parser)
    parser.add_argument("--write-threat", metavar="FILE", help="also write a commented threat file for these columns")
    parser.add_argument(
        "--select", choices=SELECTORS, metavar="METHOD", help=f"train on fewer rows: {', '.join(SELECTORS)}"
    )
    add_keep_option(parser)
    parser.add_argument(
        "--tune", action="store_true", help="choose C and gamma by grid search; with svm, implies --kernel rbf"
    )
    add_run_options(parser)
    group = parser.add_argument_group("model settings")
    group.add_argument(
        "--max-fpr",
        type=share,
        metavar="SHARE",
        help="hardened, capped: set the threshold for this false-positive rate",
    )
    group.add_argument(
        "--kernel",
        choices=("linear", "rbf", "poly"),
        help="all but hardened (default: linear; poly is for svm)",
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
        help="arec, afs: hardness against accuracy (default: 0.5)",
    )
    group.add_argument("--search", choices=("shortlist", "exact"), help="arec, afs (default: shortlist)")
    group.add_argument("--direction", choices=("forward", "backward"), help="arec, afs (default: forward)")
    group.add_argument("--checkpoint", metavar="FILE", help="arec, afs: save the search here, and resume from it")
    group.add_argument("--words", type=whole_number, metavar="N", help="mail: the most tokens to learn from")
    group.add_argument("--max-support-vectors", type=int, metavar="N", help="svm: cap the cost of scanning")


def run(options: argparse.Namespace) -> None:
    """Train a detector, save it, and measure it on rows that it has not seen."""
    from stockade.core.files import check_output, replace_atomically
    from stockade.core.processes import cluster
    from stockade.modelfile.store import save
    from stockade.readers.documents import require_paths
    from stockade.report.progress import showing_progress
    from stockade.report.terminal import audit_text
    from stockade.workflows.starter import starter_threat
    from stockade.workflows.train import audit_detector, fit_detector

    given, plan = sources(options), _plan(options)
    inputs = [*given.paths, *options.test, options.threat]
    check_output(options.output, inputs)
    if options.checkpoint:
        check_output(options.checkpoint, [*inputs, options.output])
    if options.write_threat:
        check_output(options.write_threat, [*inputs, options.output], may_replace=False)
    if options.test and not options.tables:
        raise StockadeError("--test takes a table; measure a mail or PDF model on other data with stockade audit.")
    require_paths(options.test)
    with cluster(options.scheduler), showing_progress():
        data = given.for_training()
        note(data.describe())
        train, test = data.hold_out(0 if options.test else options.holdout, plan.seed or 0, options.split == "date")
        notes = data.notes
        del data
        detector = fit_detector(train, plan)
        if options.test:
            test = replace(
                given, tables=options.test, options=replace(given.options, positive=(), negative=())
            ).for_testing(detector)
        audit = audit_detector(detector, test) if test else None
    show_notes([*notes, *(test.notes if test else ())])
    save(detector, options.output)
    if options.write_threat:
        with replace_atomically(options.write_threat) as file:
            file.write(starter_threat(detector).encode())
    print(f"Trained {detector.kind} on {len(train):,} {train.unit}s and saved it to {printable(options.output)}.")
    if audit:
        print(
            f"On {'the test data' if options.test else f'{train.unit}s held out from training'}:\n\n{audit_text(audit)}"
        )


def _plan(options: argparse.Namespace) -> Any:
    settings = {name: getattr(options, name) for name in SETTINGS if getattr(options, name) is not None}
    select = Selection(options.select, options.keep) if options.select or options.keep else None
    plan = replace(
        base_plan(options), kind=options.model, settings=settings, select=select, tune=options.tune, words=options.words
    )
    if options.model or options.tables:  # bad settings should not wait for the data
        replace(plan, kind=options.model or "hardened").estimator()
    return plan
