"""stockade train"""

import argparse
from dataclasses import replace

from stockade.cli.options import (
    KINDS,
    add_data_options,
    add_keep_option,
    add_run_options,
    add_threat_option,
    base_plan,
    share,
    table_options,
)
from stockade.cli.output import note, show_notes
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
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--model", choices=KINDS, help="what to train (default: hardened)")
    parser.add_argument(
        "--test",
        action="append",
        default=[],
        metavar="PATH",
        help="measure on this table and train on all the others' rows",
    )
    parser.add_argument(
        "--holdout",
        type=share,
        default=0.2,
        metavar="SHARE",
        help="rows kept back to measure on (default: 0.2)",
    )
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
        help="hardened: set the threshold for this false-positive rate",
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
    group.add_argument("--max-support-vectors", type=int, metavar="N", help="svm: cap the cost of scanning")


def run(options: argparse.Namespace) -> None:
    """Train a detector, save it, and measure it on rows that it has not seen."""
    from stockade.core.files import check_output, replace_atomically
    from stockade.modelfile.store import save
    from stockade.report.progress import showing_progress
    from stockade.report.terminal import audit_text
    from stockade.workflows.dataset import read_test_data, read_training_data
    from stockade.workflows.starter import starter_threat
    from stockade.workflows.train import audit_detector, fit_detector

    inputs = [*options.tables, *options.test, options.threat]
    check_output(options.output, inputs)
    if options.write_threat:
        check_output(options.write_threat, [*inputs, options.output], may_replace=False)
    settings = {name: getattr(options, name) for name in SETTINGS if getattr(options, name) is not None}
    plan = replace(base_plan(options), kind=options.model or "hardened", settings=settings, tune=options.tune)
    if options.select or options.keep:
        plan = replace(plan, select=Selection(options.select, options.keep))
    plan.estimator()
    with showing_progress():
        data = read_training_data(options.tables, table_options(options))
        note(data.describe())
        train, test = data.hold_out(0 if options.test else options.holdout, plan.seed or 0)
        detector = fit_detector(train, plan)
        if options.test:
            test = read_test_data(options.test, replace(table_options(options), positive=(), negative=()), detector)
        audit = audit_detector(detector, test) if test else None
    show_notes([*data.notes, *(test.notes if test else ())])
    save(detector, options.output)
    if options.write_threat:
        with replace_atomically(options.write_threat) as file:
            file.write(starter_threat(detector.recipe.columns).encode())
    print(f"Trained {plan.kind} on {len(train):,} rows and saved it to {printable(options.output)}.")
    if audit:
        print(f"On {'the test data' if options.test else 'rows held out from training'}:\n\n{audit_text(audit)}")
