"""stockade audit"""

import argparse
import json

from stockade.cli.options import (
    add_data_options,
    add_threat_option,
    add_worker_options,
    share,
    sources,
    threat_model,
    whole_number,
)
from stockade.cli.output import note, show_notes

GATE_FAILED = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a Stockade model file; audit any other model from Python")
    add_data_options(parser, training=False)
    add_worker_options(parser)
    add_threat_option(parser)
    parser.add_argument("--report", metavar="FILE.html", help="also write an offline report")
    parser.add_argument("--json", action="store_true", help="print the whole record as JSON")
    group = parser.add_argument_group("the attacker")
    group.add_argument(
        "--attack",
        choices=("best", "gradient", "greedy", "query"),
        default="best",
        help="default: the best of all",
    )
    group.add_argument(
        "--gradient",
        choices=("averaged", "minimal", "maximal"),
        default="averaged",
        help="for --attack gradient on a bank",
    )
    group.add_argument(
        "--query-budget", type=whole_number, default=2000, metavar="N", help="for each row (default: 2000)"
    )
    group.add_argument(
        "--time-limit", type=float, default=20.0, metavar="SECONDS", help="for proofs, in all (default: 20)"
    )
    group = parser.add_argument_group("the gate", "Exit with status 1 if the model falls short.")
    group.add_argument(
        "--min-hardness",
        type=float,
        metavar="N",
        help="the median, with unfinished rows at their lower bound",
    )
    group.add_argument("--min-detection", type=share, metavar="SHARE", help="without an attack")
    group.add_argument("--max-fpr", type=share, metavar="SHARE", help="the false-positive rate")


def run(options: argparse.Namespace) -> int:
    """Measure how many edits get malicious rows, messages or PDFs past a model."""
    from stockade.auditing.campaign import Attacker
    from stockade.auditing.gate import shortfalls
    from stockade.auditing.run import TRIES
    from stockade.core.files import check_output
    from stockade.core.processes import cluster
    from stockade.modelfile.store import load_detector
    from stockade.report.progress import showing_progress
    from stockade.report.result import AuditResult
    from stockade.workflows.train import audit_detector

    given = sources(options)
    if options.report:
        check_output(options.report, [options.model, options.threat, *given.paths])
    detector, threat = load_detector(options.model), threat_model(options)
    attacker = Attacker(
        options.attack, options.gradient, query_budget=options.query_budget, time_limit=options.time_limit
    )
    with cluster(options.scheduler), showing_progress():
        data = given.for_testing(detector)
        note(data.describe())
        result = AuditResult(**vars(audit_detector(detector, data, threat, attacker, TRIES)))
    show_notes(data.notes)
    failures = shortfalls(result, options.min_hardness, options.min_detection, options.max_fpr)
    if options.report:
        result.write_report(options.report)
    print(
        json.dumps(result.to_dict() | {"gate_failures": failures}, allow_nan=False) if options.json else result,
        flush=True,
    )
    for failure in failures:
        note(f"Gate failed: {failure}")
    return GATE_FAILED if failures else 0
